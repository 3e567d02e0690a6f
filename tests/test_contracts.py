"""Snapshots of names and texts that a refactoring must not change: they are stored, hashed, or sent to models.

After a deliberate change, set EVALKIT_UPDATE_SNAPSHOTS=1, run these tests, and review the diff.
"""

import importlib
import json
import os
import pkgutil
import re
from pathlib import Path

import msgspec
import polars as pl
import pydantic

import evalkit as ek
from evalkit.cli import app as cli_app

SNAPSHOT_DIRECTORY = Path(__file__).with_name("snapshots")
REQUIRED_ARGUMENTS = {
    "cost_budget": 1,
    "extract_match": "(a)",
    "g_eval": "Is it clear?",
    "json_schema": {"type": "object"},
    "latency_budget": 1,
    "llm_judge": "Is it polite?",
    "regex": "a",
    "token_budget": 1,
}


def assert_matches_snapshot(name, value):
    path = SNAPSHOT_DIRECTORY / f"{name}.json"
    if os.environ.get("EVALKIT_UPDATE_SNAPSHOTS"):
        path.write_text(json.dumps(value, indent=1, sort_keys=True) + "\n", encoding="utf-8")
    assert value == json.loads(path.read_text(encoding="utf-8"))


def build_scorer(name):
    return getattr(ek.scorers, name)(*([REQUIRED_ARGUMENTS[name]] if name in REQUIRED_ARGUMENTS else []))


def list_subclasses(base):
    return [descendant for child in base.__subclasses__() for descendant in (child, *list_subclasses(child))]


def list_key_paths(value, prefix=""):
    if isinstance(value, dict):
        return {path for key, child in value.items() for path in list_key_paths(child, f"{prefix}.{key}")} | {prefix}
    return (
        {path for child in value for path in list_key_paths(child, prefix)} | {prefix}
        if isinstance(value, list)
        else {prefix}
    )


def answer_with_context(question):
    ek.record(context=["Paris is in France."], input_tokens=1)
    return f"{question} Paris"


def run_model_features(ws):
    """Use each feature that sends text to a model."""
    dataset = ws.datasets.add("single", [{"id": 1, "input": "Capital?", "expected": "Paris", "topic": "maps"}])
    judges = ["answer_relevance", "correctness", "faithfulness", "g_eval", "llm_judge"]
    baseline = ws.run(answer_with_context, dataset, scorers=map(build_scorer, judges), request_key="key", tags="a")
    anthropic_judge = ek.scorers.correctness(model="anthropic/judge")
    candidate = ws.run("builtins:repr", dataset, scorers=anthropic_judge)
    ws.prefer(baseline, candidate, judge="openai/judge")
    ws.datasets.add(
        "several", [{"id": index, "input": f"Capital {index}?", "expected": "Paris"} for index in range(12)]
    )
    ws.prompts.add("answer", "Answer: {{ input[:7] }}", model="openai/small")
    config = {"datasetId": "several", "evalConfig": {"criteria": [{"metric": "exact_match"}], "threshold": 0.5}}
    ws.evaluations.create(config, name="check", prompt="answer")
    optimization = ws.optimize("answer", "check", model="openai/proposer", max_iterations=1, holdout=0.5)
    return baseline, candidate, optimization


def test_builtin_scorer_versions_match_snapshot(models):
    versions = {name: build_scorer(name).version for name in ek.scorers.__all__}
    assert_matches_snapshot("scorer_versions", versions)


def test_model_requests_match_snapshot(ws, models):
    run_model_features(ws)
    bodies = {json.dumps(request.body, sort_keys=True) for request in models.requests}
    assert_matches_snapshot("model_requests", list(map(json.loads, sorted(bodies))))


def test_stored_paths_columns_and_keys_match_snapshot(ws, models):
    run_model_features(ws)
    layout = {}
    for path in filter(Path.is_file, ws.path.rglob("*")):
        names = layout.setdefault(re.sub(r"[0-9a-f]{8,}|\d+", "*", path.relative_to(ws.path).as_posix()), set())
        if path.suffix == ".parquet":
            frame = pl.read_parquet(path)
            names |= {f"{column}: {dtype}" for column, dtype in frame.schema.items()}
            for column in {"plan", "metadata", "details", "trace"} & set(frame.columns):
                names |= list_key_paths(list(map(json.loads, frame[column].drop_nulls())), column)
        elif path.suffix == ".json":
            names |= list_key_paths(json.loads(path.read_bytes()))
    assert_matches_snapshot("stored_layout", {path: " ".join(sorted(names)) for path, names in layout.items()})


def test_result_dictionary_keys_match_snapshot(ws, models):
    baseline, candidate, optimization = run_model_features(ws)
    results = {
        "run": baseline,
        "comparison": ws.compare(baseline, baseline),
        "gate": ws.gate(ws.rescore(baseline), baseline=baseline),
        "agreement": ws.agreement(baseline, "correctness", "llm_judge"),
        "preference": ws.prefer(baseline, candidate, judge="openai/judge"),
        "evaluation": ws.evaluations.run("check"),
        "optimization": optimization,
        "estimate": ws.plan("builtins:repr", "single"),
    }
    keys = {name: " ".join(sorted(list_key_paths(result.to_dict()))) for name, result in results.items()}
    assert_matches_snapshot("result_keys", keys)


def test_serialized_field_names_match_snapshot():
    for module in pkgutil.walk_packages(ek.__path__, "evalkit."):
        if not module.name.endswith("__main__"):
            importlib.import_module(module.name)
    field_names = {
        model: [field.alias or name for name, field in model.model_fields.items()]
        for model in list_subclasses(pydantic.BaseModel)
        if model.__module__.startswith("evalkit.")
    }
    field_names |= {
        struct: struct.__struct_encode_fields__
        for struct in list_subclasses(msgspec.Struct)
        if struct.__module__.startswith("evalkit.") and struct.__struct_encode_fields__ != struct.__struct_fields__
    }
    assert_matches_snapshot("field_names", sorted({" ".join(sorted(names)) for names in field_names.values()}))


def test_command_options_match_snapshot():
    def list_commands(app, prefix):
        if app.default_command:
            arguments = app.assemble_argument_collection()
            names = (name for argument in arguments if argument.show for name in argument.names)
            # Versions of cyclopts differ in which --empty-* flags they generate.
            yield prefix, " ".join(sorted(name for name in names if not name.startswith("--empty-")))
        for name in app:
            if not name.startswith("-"):
                yield from list_commands(app[name], f"{prefix} {name}")

    assert_matches_snapshot("command_options", dict(list_commands(cli_app, "evalkit")))

"""Rescoring, rerunning, scoring later and retrying."""

import asyncio
import functools
import importlib
import subprocess
import sys
from pathlib import Path

import pytest

import evalkit as ek

EXACT_MATCH = ek.scorers.exact_match()


def write_module(name, source):
    """Write or overwrite a module, and import it."""
    Path(f"{name}.py").write_text(source)
    sys.path.insert(0, str(Path.cwd()))
    sys.modules.pop(name, None)
    for compiled in Path().glob("__pycache__/*"):
        compiled.unlink()
    importlib.invalidate_caches()
    return importlib.import_module(name)


def test_rescore_calls_no_app_and_preserves_source_scores(ws, numbers):
    calls = []

    def build_scorer(limit):
        return ek.scorer(lambda output: output < limit, name="small")

    first = ws.run(lambda number: calls.append(number) or number, numbers(), scorers=[build_scorer(5)])
    second = ws.rescore(first, scorers=[build_scorer(8)])
    assert len(calls) == 10 and second.source_run_id == first.id
    assert (first.summary["mean"].item(), second.summary["mean"].item()) == (0.5, 0.8)
    assert first.scores["scorerVersion"][0] != second.scores["scorerVersion"][0]
    results = second.results
    ws.delete(first)
    assert second.results.equals(results) and ws.runs["number"].to_list() == [2]


def test_rescore_rejects_input_overrides(ws, numbers):
    run = ws.run(str, numbers())
    with pytest.raises(ek.EvalkitError, match="does not accept `input_overrides`"):
        ws.rescore(run, scorers=[EXACT_MATCH], input_overrides={"a": 1})


def test_rerun_uses_frozen_cases_after_dataset_changes(ws, numbers):
    app = write_module("apps", "def double(number): return 2 * number").double
    parent = ws.run(app, numbers(), scorers=[EXACT_MATCH], cases=[1, 2, 3], repeats=2)
    ws.datasets.edit_case("numbers", 2, expected=5)
    ws.datasets.delete_cases("numbers", [3])
    edited = ws.run(app, "numbers", scorers=[EXACT_MATCH], cases=[1, 2])
    ws.datasets.delete("numbers")
    child = ws.rerun(parent)
    columns = ["datasetCaseId", "repeat", "input", "expectedOutput", "output"]
    assert child.parent_run_id == parent.id and child.results[columns].equals(parent.results[columns])
    assert dict(ws.compare(parent, edited).unmatched.rows()) == {"2": "reference changed", "3": "only in baseline"}


def test_rerun_uses_latest_scorers_unless_recorded_versions_are_requested(ws, numbers):
    checks = write_module("checks", "LIMIT = 5\ndef small(output): return len(output) < LIMIT")
    parent = ws.run(repr, numbers(), scorers=[checks.small])
    assert ws.rerun(parent, use_recorded_versions=True).summary["mean"].item() == 1
    write_module("checks", "LIMIT = 0\ndef small(output): return len(output) < LIMIT")
    assert ws.rerun(parent).summary["mean"].item() == 0
    with pytest.raises(ek.EvalkitError, match="its LIMIT changed"):
        ws.rerun(parent, use_recorded_versions=True)


def test_rerun_warns_when_app_and_commit_changed(ws, numbers):
    def create_commit():
        git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com"]
        for step in (["init", "-q"], ["add", "apps.py"], ["commit", "-qm", "Change the app"]):
            subprocess.run([*git, *step], check=True, capture_output=True)
        return subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()

    app = write_module("apps", "def app(number): return 1").app
    first_commit, parent = create_commit(), ws.run(app, numbers())
    write_module("apps", "def app(number): return 2")
    second_commit = create_commit()
    with pytest.warns(UserWarning, match="code or settings differ|git commit is"):
        child = ws.rerun(parent)
    assert (parent.metadata["gitCommit"], child.metadata["gitCommit"]) == (first_commit, second_commit)
    assert len(child.metadata["changedSinceParent"]) == 2


def test_rerun_requires_app_argument_for_unimportable_app(ws, numbers):
    parent = ws.run(lambda number: number, numbers())
    with pytest.raises(ek.EvalkitError, match="Pass it as app="):
        ws.rerun(parent)


def test_score_computes_only_missing_scores(ws, numbers):
    scored_inputs = []

    def record_input(input):
        scored_inputs.append(input)
        return True

    run = ws.run(lambda number: 2 * number if number else 1 / 0, numbers())
    assert run.summary.is_empty()
    ws.score(run, scorers=[record_input])
    ws.score(run, scorers=[record_input, EXACT_MATCH])
    assert sorted(scored_inputs) == list(range(1, 10))
    assert run.summary.select("scorer", "mean").rows() == [("record_input", 0.9), ("exact_match", 0.9)]
    assert run.scores.height == 20
    with pytest.raises(ek.EvalkitError, match="Use rescore"):
        ws.score(run, scorers=[ek.scorers.exact_match(ignore_case=True)])
    assert run.status == "partial"


def test_recover_retries_only_failed_scores(ws, numbers):
    scored_inputs = []

    def fail_first_attempt(input):
        scored_inputs.append(input)
        if input < 3 and scored_inputs.count(input) == 1:
            raise OSError("the scorer is unavailable")
        return {"a": True, "b": 0.5}

    run = ws.run(str, numbers(), scorers=[fail_first_attempt])
    assert (run.status, run.summary["scorerErrors"].to_list()) == ("partial", [3, 3])
    ws.recover(run, scorers=[fail_first_attempt])
    assert (run.status, len(scored_inputs), run.scores.height) == ("completed", 13, 20)
    assert ws.sql("from scores").equals(run.scores)


def test_recover_retries_each_failure_kind_only_with_its_flag(ws, numbers):
    calls = []

    async def app(number):
        calls.append(number)
        if calls.count(number) == 1:
            await asyncio.sleep(30 * (number == 1))
            assert number != 2
        return 2 * number

    run = ws.run(app, numbers(4), scorers=[EXACT_MATCH], timeout=0.3)
    for options, expected_calls in [({}, []), ({"retry_errors": True}, [2]), ({"retry_timeouts": True}, [1])]:
        previous_count = len(calls)
        ws.recover(run, app=app, **options)
        assert calls[previous_count:] == expected_calls
    assert (run.status, run.summary["mean"].item(), run.results["attempt"].to_list()) == ("completed", 1, [1, 2, 2, 1])
    assert [attempt["errorKind"] for attempt in run.case(2)["attempts"]] == ["AssertionError"]
    assert ws.sql("select count(*) from attempts").item() == 6


def test_recover_rejects_changed_app(ws, numbers):
    run = ws.run(write_module("apps", "def app(number): return 1 / number").app, numbers())
    write_module("apps", "def app(number): return 1")
    with pytest.raises(ek.EvalkitError, match="has changed since"):
        ws.recover(run, retry_errors=True)
    write_module("apps", "def app(number):\n    # Only a comment.\n    return 1/number")
    assert ws.recover(run, retry_errors=True).case(0)["attempt"] == 2


class Bot:
    def __init__(self, model):
        self.model, self.last, self.calls = model, "", 0

    def ask(self, number):
        self.last, self.calls = str(number), self.calls + 1
        return self.model * (1 // number)


def build_bot(model):
    return lambda number: model * (1 // number)


@pytest.mark.parametrize(
    "build_app", [build_bot, lambda model: Bot(model).ask, lambda model: functools.partial(divmod, ord(model))]
)
def test_recover_and_request_key_reject_app_with_other_settings(ws, numbers, build_app):
    app = build_app("a")
    run = ws.run(app, numbers(), request_key="k")
    assert ws.run(app, numbers(), request_key="k") == ws.recover(run, app=build_app("a"), retry_errors=True) == run
    with pytest.raises(ek.EvalkitError, match="has changed since"):
        ws.recover(run, app=build_app("b"), retry_errors=True)
    with pytest.raises(ek.ConflictError, match="appId"):
        ws.run(build_app("b"), numbers(), request_key="k")


def test_rerun_rejects_imported_run_without_inputs(ws):
    imported = ws.import_run([{"id": "a", "output": "x"}])
    with pytest.raises(ek.EvalkitError, match="no input for the cases a"):
        ws.rerun(imported, app=repr)

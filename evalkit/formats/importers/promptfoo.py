"""promptfoo results, versions 1 to 3: a run for each prompt and provider."""

import math
import re
from collections import Counter, defaultdict
from functools import partial
from typing import Any

from evalkit.errors import DataFormatError
from evalkit.formats.importers.base import (
    ImportedCall,
    ImportedRun,
    ImportedScore,
    build_run_from_calls,
    create_run_record,
)
from evalkit.formats.table import Table
from evalkit.values import compute_digest, to_json

_REQUIRED_FIELDS = {"vars", "prompt", "success"}
_ASSERTION_FAILED, _ERROR = 1, 2
"""The values of `failureReason`."""


def import_document(value: Any, source_name: str, run_name: str) -> list[ImportedRun]:
    rows = _find_results(value, source_name)
    return _read_runs(rows, source_name, run_name) if rows else []


def import_table(table: Table, source_name: str, run_name: str) -> list[ImportedRun]:
    """Import JSON Lines output, which has one result per line."""
    if table.columns.keys() >= _REQUIRED_FIELDS and table.get_column("prompt").text.str.starts_with("{").all():
        return _read_runs(table.to_records(), source_name, run_name)
    return []


def _find_results(value: Any, source_name: str) -> list[dict[str, Any]] | None:
    """Return the result rows of a promptfoo document, or None for any other value."""
    table = None
    for _ in range(2):
        if isinstance(value, dict):
            value, table = value.get("results"), value.get("table")
    if not (isinstance(value, list) and value and isinstance(value[0], dict) and value[0].keys() >= _REQUIRED_FIELDS):
        return None
    return _assign_prompt_indices(value, table, source_name) if table and "promptIdx" not in value[0] else value


def _assign_prompt_indices(rows: list[dict[str, Any]], table: dict[str, Any], source_name: str) -> list[dict[str, Any]]:
    """Add `promptIdx` from `table`.

    Versions 1 and 2 list results in completion order, so only the table distinguishes two providers with one ID.
    """
    headers = [header if isinstance(header, dict) else {"label": header} for header in table["head"]["prompts"]]
    names = [(header.get("label") or header.get("display"), header.get("provider")) for header in headers]
    if len(set(names)) == len(names):
        return rows
    cells = defaultdict(list)
    for table_row in table["body"]:
        for column, cell in enumerate(table_row["outputs"]):
            if isinstance(cell, dict):
                cells[*names[column], cell.get("prompt")].append(cell | {"column": column, "vars": table_row["vars"]})
    indexed_rows = []
    for row in rows:
        label, raw = _get_prompt_label(row), row["prompt"].get("raw")
        if not (candidates := cells[label, _get_provider_label(row), raw] or cells[label, None, raw]):
            raise DataFormatError(
                f"{source_name} has two providers or prompts of one name, and does not say which gave each result. "
                "Give each a label in promptfoo's configuration, and evaluate again."
            )
        candidates.remove(cell := max(candidates, key=partial(_compute_similarity, row)))
        indexed_rows.append(row | {"promptIdx": cell["column"]})
    return indexed_rows


def _compute_similarity(row: dict[str, Any], cell: dict[str, Any]) -> tuple[bool, ...]:
    """Return a sort key for how well `cell` matches `row`. A failed cell's text has the reason before the output."""
    output, text = (row.get("response") or {}).get("output"), cell.get("text") or ""
    return (
        all(value in cell["vars"] for value in _get_variables(row).values() if isinstance(value, str)),
        cell.get("pass") == row["success"],
        *(cell.get(key) == row.get(key) for key in ("score", "latencyMs")),
        text == output,
        text.endswith(output if isinstance(output, str) else to_json(output).decode()),
    )


def _read_runs(rows: list[dict[str, Any]], source_name: str, run_name: str) -> list[ImportedRun]:
    rows = sorted(rows, key=lambda row: (row.get("promptIdx", 0), row.get("testIdx", 0)))
    prompts = list(dict.fromkeys(map(_get_prompt_label, rows)))
    runs: dict[tuple[Any, ...], list[ImportedCall]] = defaultdict(list)
    repeat_counts: Counter[tuple[Any, ...]] = Counter()
    for row, case_id in zip(rows, _derive_case_ids(rows), strict=True):
        run_key = (_get_prompt_label(row), _get_provider_label(row), row.get("promptIdx"))
        runs[run_key].append(_read_call(row, case_id, repeat_counts[run_key, case_id]))
        repeat_counts[run_key, case_id] += 1
    imported_runs, title_counts = [], Counter[str]()
    for (prompt, provider, _), calls in runs.items():
        scorer_names = dict.fromkeys(score.scorer for call in calls for score in call.scores)
        for call in calls:  # A named score that a test does not have was skipped.
            call.scores += [
                ImportedScore(scorer)
                for scorer in scorer_names
                if scorer not in {score.scorer for score in call.scores}
            ]
        prompt_name = (
            prompt if len(prompt) <= 50 and not {"\n", "{"} & set(prompt) else f"prompt {prompts.index(prompt) + 1}"
        )
        title = (
            " / ".join(filter(None, [run_name, prompt_name if prompts[1:] else None, provider]))
            if len(runs) > 1
            else run_name
        )
        title_counts[title] += 1
        title += f" ({title_counts[title]})" if title_counts[title] > 1 else ""
        imported_runs.append(
            build_run_from_calls(
                source_name, create_run_record(title, "promptfoo", prompt=prompt, provider=provider), calls
            )
        )
    return imported_runs


def _get_prompt_label(row: dict[str, Any]) -> str:
    prompt = row["prompt"]
    return str(prompt.get("label") or prompt.get("display") or row.get("promptId") or prompt.get("raw") or "")


def _get_provider_label(row: dict[str, Any]) -> str | None:
    provider = row.get("provider") or {}
    return provider.get("label") or provider.get("id")


def _get_variables(row: dict[str, Any]) -> dict[str, Any]:
    """Return the test's variables, without those that promptfoo adds at run time."""
    variables = (row.get("testCase") or {}).get("vars") or row.get("vars") or {}
    return {key: value for key, value in variables.items() if key != "_conversation" and not key.startswith("__")}


def _derive_case_ids(rows: list[dict[str, Any]]) -> list[str]:
    """Hash each test's variables. Tests with equal variables are repeats, unless their definitions differ."""
    tests = [(compute_digest(_get_variables(row)), compute_digest(_get_test_definition(row))[:8]) for row in rows]
    test_counts = Counter(variables for variables, _ in set(tests))
    return [variables if test_counts[variables] == 1 else f"{variables}-{test}" for variables, test in tests]


def _get_test_definition(row: dict[str, Any]) -> dict[str, Any]:
    """Return the description and assertions. Other assertion settings are omitted: they may hold a grader's key."""
    test = row.get("testCase") or {}
    assertions = [
        {"type": assertion.get("type"), "value": assertion.get("value")} for assertion in test.get("assert") or ()
    ]
    return {
        key: value for key, value in {"description": test.get("description"), "assert": assertions}.items() if value
    }


def _read_call(row: dict[str, Any], case_id: str, repeat: int) -> ImportedCall:
    response, grading, test = row.get("response") or {}, row.get("gradingResult") or {}, _get_test_definition(row)
    usage = response.get("tokenUsage") or {}
    result = {
        "stage": "completed",
        "output": response.get("output"),
        "durationMs": row.get("latencyMs"),
        "inputTokens": usage.get("prompt"),
        "outputTokens": usage.get("completion"),
        "cost": row.get("cost", response.get("cost")),
    }
    components = [entry for entry in grading.get("componentResults") or () if entry]
    reasons = [
        f"{(entry.get('assertion') or {}).get('type', 'assertion')}: {entry.get('reason')}" for entry in components
    ]
    reasoning = "\n".join(reasons) or grading.get("reason") or row.get("error")
    score = row.get("score")
    scores = [
        ImportedScore("assertions", None, float(row["success"] if score is None else score), row["success"], reasoning)
    ]
    scores += [ImportedScore(key, score=value) for key, value in _read_named_scores(row).items() if key != "assertions"]
    # A failed assertion fills `error` too. Older files have no `failureReason`, and an error there has no output.
    reason, error = row.get("failureReason"), row.get("error") or response.get("error")
    if response.get("output") is None and (reason == _ERROR or (error and reason != _ASSERTION_FAILED)):
        kind = "throttled" if re.search(r"(?i)\b429 too many|rate.?limit|overloaded", str(error)) else "error"
        result |= {"stage": "error", "errorKind": kind, "error": error}
    elif reason == _ERROR or any((entry.get("metadata") or {}).get("graderError") for entry in components):
        scores = [
            imported_score._replace(score=None, passed=None, error=str(error or reasoning)) for imported_score in scores
        ]
    expected_values = [entry["value"] for entry in test.get("assert", ()) if entry["type"] == "equals"]
    metadata = ((row.get("testCase") or {}).get("metadata") or {}) | test
    return ImportedCall(
        case_id,
        repeat,
        _get_variables(row),
        expected_values[0] if len(expected_values) == 1 else None,
        metadata,
        result,
        scores,
    )


def _read_named_scores(row: dict[str, Any]) -> dict[str, float]:
    """Return each metric's mean. Files without `namedScoreWeights` hold the sum over the metric's assertions."""
    grading, scores = row.get("gradingResult") or {}, dict(row.get("namedScores") or {})
    if "namedScoreWeights" in grading:
        return scores
    terms = defaultdict(list)
    for result in filter(None, grading.get("componentResults") or ()):
        assertion = result.get("assertion") or {}
        # The results of an assertion set's members are listed beside it, and its named scores repeat theirs.
        is_set = result.get("componentResults") and assertion.get("type", "assert-set") == "assert-set"
        named_scores = {} if is_set else result.get("namedScores") or {}
        for metric, score in (named_scores | {_render_metric_name(assertion, row): result.get("score") or 0}).items():
            terms[metric].append(score)
    for metric in scores.keys() & terms.keys():
        if math.isclose(sum(terms[metric]), scores[metric]):
            scores[metric] /= len(terms[metric])
    return scores


def _render_metric_name(assertion: dict[str, Any], row: dict[str, Any]) -> str:
    """A metric's name may be a template, such as `{{ category }}`."""
    variables = row.get("vars") or {}
    return re.sub(r"{{\s*(\w+)\s*}}", lambda match: str(variables.get(match[1], "")), assertion.get("metric") or "")

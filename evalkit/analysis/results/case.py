"""The `Case` result: everything that a run stores for one case, with decoded values."""

from typing import Any

import msgspec
import polars as pl

from evalkit.analysis.rendering import Blocks, Displayable, display
from evalkit.errors import NotFoundError, format_suggestion
from evalkit.store.run import StoredRun
from evalkit.store.schemas import CASE_SCHEMA, PUBLIC_SCORE_COLUMNS, RESULT_SCHEMA
from evalkit.tracing.trace import read_spans
from evalkit.values import decode_value, from_json


class Case(Displayable, dict[str, Any]):
    """One case of a run, as a dict of decoded values. Get it from `Run.case`.

    Each key is also an attribute in snake case, so `case["durationMs"]` is `case.duration_ms`. `case.expected` is short
    for `case.expected_output`.

    Keys:

    - `runId`, `run`: the run's ID and label.
    - `datasetCaseId`, `input`, `expectedOutput`, `metadata`: the case.
    - `repeat`, `attempt`, `stage`, `output`, `error`, `errorKind`, `durationMs`, `inputTokens`, `outputTokens`, `cost`,
      `masked`: the selected repeat, as in `Run.results`.
    - `scores`, `trace`: the lists of that repeat's scores and spans.
    - `repeats`: a dict for each repeat, with its result, `scores` and `trace`.
    - `attempts`: a dict for each earlier call that a retry replaced.
    """

    def __getattr__(self, name: str) -> Any:
        first, *rest = name.split("_")
        key = {"expected": "expectedOutput"}.get(name, first + "".join(word.title() for word in rest))
        if key not in self:
            raise AttributeError(name)
        return self[key]

    def _build_blocks(self) -> Blocks:
        return display.build_case_blocks(self)


def read_case(run: StoredRun, case_id: object, repeat: int | None = None) -> Case:
    """Read one case of `run`. `repeat` selects the repeat at the top level, and `None` selects the first."""
    record = run.stored_record
    items = run.items.filter(datasetCaseId=str(case_id))["item"]
    if items.is_empty():
        case_ids = run.items["datasetCaseId"].head(5000).unique(maintain_order=True)
        hint = format_suggestion(case_id, case_ids) or f" Its first IDs are {', '.join(case_ids.head(3))}."
        raise NotFoundError(f'{record.label} has no case "{case_id}".{hint}')
    rows = run.read_results(["repeat", *CASE_SCHEMA, *RESULT_SCHEMA], items).to_dicts()
    scores = run.read_scores(["item", *PUBLIC_SCORE_COLUMNS[2:]], items)
    calls = [
        {"repeat": row["repeat"], **_decode_call(row), "scores": _decode_scores(scores, row["item"])} for row in rows
    ]
    selected_call = next((call for call in calls if repeat in (None, call["repeat"])), None)
    if selected_call is None:
        raise NotFoundError(f'The case "{case_id}" has no repeat {repeat}. Repeats count from 0.')
    latest_attempts = {row["item"]: row["attempt"] for row in rows}
    attempt_rows = (
        run.open_tables()
        .read_rows("results", ["repeat", *RESULT_SCHEMA], items)
        .filter(pl.col("stage") != "queued")
        .to_dicts()
    )
    return Case(
        runId=run.id,
        run=record.label,
        datasetCaseId=rows[0]["datasetCaseId"],
        input=decode_value(rows[0]["input"], rows[0]["inputType"]),
        expectedOutput=decode_value(rows[0]["expectedOutput"], rows[0]["expectedOutputType"]),
        metadata=from_json(rows[0]["metadata"]),
        **selected_call,
        repeats=calls,
        attempts=[
            {"repeat": row["repeat"], **_decode_call(row)}
            for row in attempt_rows
            if row["attempt"] < latest_attempts[row["item"]]
        ],
    )


def _decode_call(row: dict[str, Any]) -> dict[str, Any]:
    fields = {name: row[name] for name in RESULT_SCHEMA if name not in ("item", "outputType")}
    output, trace = decode_value(row["output"], row["outputType"]), msgspec.to_builtins(read_spans(row["trace"]))
    return fields | {"output": output, "trace": trace}


def _decode_scores(scores: pl.DataFrame, item: int) -> list[dict[str, Any]]:
    rows = scores.filter(item=item).drop("item").to_dicts()
    return [row | {"details": row["details"] and from_json(row["details"])} for row in rows]

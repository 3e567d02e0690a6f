"""The status of a suite run, and the state of the app calls and metrics of each of its runs."""

from collections.abc import Collection
from typing import Any

import polars as pl

from evalkit.analysis.run_scores import RunScores, ScoreColumn, ScoreState
from evalkit.analysis.summary import compute_known_mean
from evalkit.definitions.runs import RunStatus
from evalkit.suites.definitions import SuitePart

COORDINATES_SCHEMA = dict.fromkeys(("group", "subgroup", "task", "module", "version"), pl.String)
TREE_SCHEMA = {
    **COORDINATES_SCHEMA,
    **dict.fromkeys(("runId", "status", "fetching"), pl.String),
    **dict.fromkeys(("calls", "outputs"), pl.Int64),
    **dict.fromkeys(("metric", "state"), pl.String),
    "mean": pl.Float64,
    **dict.fromkeys(("leftOut", "pending"), pl.Int64),
}


def compute_suite_status(statuses: Collection[str], part_count: int) -> RunStatus:
    """Combine the `statuses` of a suite's runs. There are fewer than `part_count` if runs were deleted."""
    unfinished_statuses: tuple[RunStatus, ...] = ("running", "interrupted", "cancelled")
    for status in unfinished_statuses:
        if status in statuses:
            return status
    if set(statuses) <= {"failed"}:
        return "failed"
    return "completed" if set(statuses) == {"completed"} and len(statuses) == part_count else "partial"


def build_tree_rows(part: SuitePart, run_scores: RunScores | None) -> list[dict[str, Any]]:
    """Return a `TREE_SCHEMA` row for each metric, and at least one. `run_scores` is None for a deleted run."""
    if run_scores is None:
        return [part.coordinates | {"runId": part.run_id, "status": "deleted", "fetching": "error"}]
    run_fields = {"runId": part.run_id, "status": run_scores.record.status, "fetching": _get_fetching_state(run_scores)}
    counts = {"calls": len(run_scores.case_indices), "outputs": run_scores.stage_counts.get("completed", 0)}
    metric_rows = []
    for scorer_name in dict.fromkeys([*part.metrics, *run_scores.scorer_specs]):
        started_rows = [
            _summarize_metric(column, run_scores.record.status)
            for column in run_scores.columns.values()
            if column.spec.name == scorer_name
        ]
        metric_rows += started_rows or [{"metric": scorer_name, "state": "not started"}]
    return [part.coordinates | run_fields | counts | metric_row for metric_row in metric_rows or [{}]]


def _get_fetching_state(run_scores: RunScores) -> str:
    call_count, stage_counts, status = len(run_scores.case_indices), run_scores.stage_counts, run_scores.record.status
    queued_count, output_count = stage_counts.get("queued", 0), stage_counts.get("completed", 0)
    if queued_count == call_count:
        return "waiting"
    if status == "running" and queued_count + stage_counts.get("invoking", 0):
        return "fetching"
    return "fetched" if output_count == call_count else "partial" if output_count else "error"


def _summarize_metric(column: ScoreColumn, status: str) -> dict[str, Any]:
    pending_count, unknown_count = column.count_calls(ScoreState.PENDING), int(column.is_unknown.sum())
    if column.spec.range is None:
        unknown_count += column.count_calls(ScoreState.APP_ERROR)
    if pending_count == len(column.case_indices):
        state = "waiting" if status in ("running", "interrupted") else "not started"
    elif pending_count and status == "running":
        state = "evaluating"
    elif column.count_calls(ScoreState.SCORED):
        state = "scored"
    else:
        state = (
            "skipped" if column.count_calls(ScoreState.SKIPPED) + pending_count == len(column.case_indices) else "error"
        )
    mean = compute_known_mean(column.case_values) if state == "scored" else None
    return {"metric": column.name, "state": state, "mean": mean, "leftOut": unknown_count, "pending": pending_count}

"""App errors, unanswered calls and scorer errors, grouped by kind."""

import polars as pl

from evalkit.analysis.run_scores import RunScores
from evalkit.store.run import StoredRun
from evalkit.store.schemas import APP_FAILED, SCORER_FAILED, UNANSWERED

_GROUP_COLUMNS = ("source", "scorer", "kind")
_MAX_MESSAGE_LENGTH = 300

SCORER_ERROR_KIND = pl.coalesce(
    pl.col("details").str.json_path_match("$.errorKind"),
    # Scores stored before `details` had a kind record an exception as `Type: message`.
    pl.col("error").str.extract(r"^([A-Za-z_]\w*): "),
)
"""The kind of a score's error, or null if the scorer reported it without an exception."""


def count_failed_calls(run_scores: RunScores) -> tuple[int, int]:
    """Return the number of app errors and the number of unanswered calls."""
    if not run_scores.stage_counts.keys() & {"error", "ambiguous"}:
        return 0, 0
    calls = run_scores.stored_run.read_results(["stage", "errorKind"])
    return calls.select(failed=APP_FAILED.sum(), unanswered=UNANSWERED.sum()).row(0)


def summarize_errors(run: StoredRun) -> pl.DataFrame:
    """Return a row for each source, scorer and kind of error, with its count and first example."""
    source = pl.when(UNANSWERED).then(pl.lit("unanswered")).otherwise(pl.lit("app"))
    calls = run.read_results(["datasetCaseId", "stage", "errorKind", "error"]).filter(APP_FAILED | UNANSWERED)
    calls = calls.select("datasetCaseId", "error", source=source, scorer=pl.lit(None, pl.String), kind="errorKind")
    # Read the text columns only for items with a scorer error, since they dominate time and memory.
    items = run.read_scores(["item", SCORER_FAILED]).filter("errored")["item"].unique()
    scorer_errors = run.read_scores(["item", "datasetCaseId", "scorer", "error", "details"], items)
    scorer_errors = scorer_errors.drop_nulls("error").sort("item", "scorer")
    scorer_errors = scorer_errors.select(
        "datasetCaseId", "error", pl.lit("scorer").alias("source"), "scorer", kind=SCORER_ERROR_KIND
    )
    first_line = pl.col("error").first().str.extract(r"^(.*)").str.head(_MAX_MESSAGE_LENGTH)
    return (
        pl.concat([calls, scorer_errors])
        .with_columns(pl.col("kind").fill_null("error"))
        .group_by(_GROUP_COLUMNS, maintain_order=True)
        .agg(pl.len().cast(pl.Int64).alias("count"), pl.col("datasetCaseId").first(), message=first_line)
        .sort("count", descending=True, maintain_order=True)
    )


def compare_errors(baseline: StoredRun, candidate: StoredRun) -> pl.DataFrame:
    """Return a row for each source, scorer and kind of error, with its count in both runs."""
    old, new = (
        summarize_errors(baseline).rename({"count": "baseline"}),
        summarize_errors(candidate).rename({"count": "candidate"}),
    )
    rows = new.join(old, on=_GROUP_COLUMNS, how="full", coalesce=True, nulls_equal=True, maintain_order="left_right")
    return rows.select(
        *_GROUP_COLUMNS, pl.col("baseline", "candidate").fill_null(0), pl.coalesce("message", "message_right")
    )

"""Conversion of journal rows to the rows of a Parquet part, for both compaction and reads of live runs."""

import functools
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np
import polars as pl

from evalkit.definitions.runs import ScorerSpec
from evalkit.http.redaction import MASK
from evalkit.store import files
from evalkit.store.schemas import APP_FAILED, ITEM_SCHEMA, RESULT_SCHEMA, SCORE_SCHEMA, conform_to_schema

HAS_MASK = (pl.col("stage") == "completed") & pl.any_horizontal(
    pl.col("output", "trace").str.contains(MASK, literal=True).fill_null(False)
)
"""The value of `masked` for results that were stored or imported without it."""

_INTERRUPTED_RESULT = {
    "stage": "ambiguous",
    "errorKind": "interrupted",
    "error": "The run was interrupted after this call may have been sent, and no answer was recorded.",
}


def scan_part(source: Path | pl.DataFrame, columns: Collection[str]) -> pl.LazyFrame:
    """Scan a part. If `columns` includes `masked` and the part predates that column, it is inferred from the text."""
    rows = files.scan_parquet(source) if isinstance(source, Path) else source.lazy()
    if "masked" not in columns or "masked" in rows.collect_schema():
        return rows
    return rows.with_columns(masked=HAS_MASK)


def build_result_rows(results: pl.DataFrame, items: pl.DataFrame) -> pl.DataFrame:
    if results["masked"].has_nulls():
        results = results.with_columns(pl.col("masked").fill_null(HAS_MASK))
    return _add_case_columns(results.sort("item"), items)


def build_unanswered_results(sent_calls: pl.DataFrame, results: pl.DataFrame, *, is_live: bool) -> pl.DataFrame:
    """Return a result for each sent call that has none: `invoking` if the run is live, and otherwise `ambiguous`."""
    values = {"stage": "invoking"} if is_live else _INTERRUPTED_RESULT
    unanswered = sent_calls.filter(~np.isin(sent_calls["item"].to_numpy(), results["item"].to_numpy()))
    return conform_to_schema(
        unanswered.with_columns(**{name: pl.lit(text) for name, text in values.items()}), RESULT_SCHEMA
    )


def build_score_rows(scores: pl.DataFrame, items: pl.DataFrame, scorers: Sequence[ScorerSpec]) -> pl.DataFrame:
    """Add the scorer's name and version and the status to each score. A threshold overrides the scorer's `passed`."""
    specs = pl.DataFrame(
        [(spec.name, spec.version, spec.threshold, spec.higher_is_better) for spec in scorers],
        schema={"name": pl.String, "scorerVersion": pl.String, "threshold": pl.Float64, "higher": pl.Boolean},
        orient="row",
    )
    slot, item = scores["slot"].to_numpy(), scores["item"].to_numpy()
    # The journal is nearly sorted. NumPy's stable sort exploits that, and polars' sort does not.
    scores = scores.rechunk()[np.argsort(slot.astype(np.int64) << 32 | item, kind="stable")]
    margin = (pl.col("score") - pl.col("threshold")) * pl.when("higher").then(1).otherwise(-1)
    passed = pl.col("passed")
    rows = (
        scores.hstack(specs[scores["slot"]])
        .with_columns(passed=pl.coalesce(margin > -1e-9, passed))
        .with_columns(
            scorer=pl.concat_str("name", "key", separator=".", ignore_nulls=True),
            status=pl.when(pl.col("error").is_not_null())
            .then(pl.lit("error"))
            .when(passed)
            .then(pl.lit("passed"))
            .when(~passed)
            .then(pl.lit("failed"))
            .when(pl.col("score").is_null())
            .then(pl.lit("skipped"))
            .otherwise(pl.lit("completed")),
        )
    )
    return _add_case_columns(rows.drop("name", "threshold", "higher"), items)


@functools.cache
def build_empty_part(table: str) -> pl.DataFrame:
    """Return a part of `table` with no rows."""
    items = pl.DataFrame(schema=ITEM_SCHEMA)
    if table == "scores":
        return build_score_rows(pl.DataFrame(schema=SCORE_SCHEMA), items, ())
    return build_result_rows(pl.DataFrame(schema=RESULT_SCHEMA), items)


def build_app_error_scores(results: pl.DataFrame, slot: int, scorer: ScorerSpec) -> pl.DataFrame:
    """Return a failed score with the scorer's worst value for each app error. The scorer is not called."""
    failed = results.filter(APP_FAILED).select("item", "attempt")
    return conform_to_schema(
        failed.with_columns(
            slot=slot,
            score=scorer.worst_score,
            passed=False,
            reasoning=pl.lit("The app failed, so there is no output."),
        ),
        SCORE_SCHEMA,
    )


def _add_case_columns(rows: pl.DataFrame, items: pl.DataFrame) -> pl.DataFrame:
    """Add `datasetCaseId` and `repeat`, so that a part can be read without any other file."""
    return items.select("datasetCaseId", "repeat")[rows["item"]].hstack(rows)

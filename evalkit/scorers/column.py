"""Scorers that score a whole batch at once, with polars expressions."""

from collections.abc import Callable
from typing import Any, NamedTuple

import polars as pl

from evalkit.definitions.runs import ScorerSpec
from evalkit.errors import CallError
from evalkit.scorers.base import OutputMode, Scorer
from evalkit.scorers.evidence import OUTPUT_COLUMNS as OUTPUT_COLUMNS
from evalkit.scorers.evidence import REFERENCE_COLUMNS as REFERENCE_COLUMNS
from evalkit.scorers.evidence import resolve_columns
from evalkit.values import ANY_OF, JSON, encode_value, from_json

_HAS_REFERENCE = pl.col("expectedOutput").str.contains(r"\S")
OUTPUT_IS_NULL, REFERENCE_IS_NULL = (
    pl.col(text_column).eq_missing("null") & pl.col(type_column).eq_missing(JSON)
    for text_column, type_column in (OUTPUT_COLUMNS, REFERENCE_COLUMNS)
)
"""Whether the scorer's field is present and null."""

BatchFunction = Callable[[pl.DataFrame], pl.DataFrame]
"""Maps a batch to one result per row, with any of `score`, `passed`, `reasoning`, `error` and `details`.

With `passed` alone, the score is 1 or 0. A row of nulls is skipped.
"""


class ColumnScorer(Scorer):
    """Scores batches. If it reads the reference, it skips a blank one and uses the best of several answers."""

    batch_size = 16_384
    """The maximum row count of a batch. An interruption loses the current batch."""
    batch_bytes = 4 * 2**20
    """The maximum text size of a batch. Tokenizing a text takes tens of times its size in memory."""

    def __init__(
        self,
        batch_function: BatchFunction,
        spec: ScorerSpec,
        columns: tuple[str, ...],
        *,
        output_mode: OutputMode = "answer",
        reads_null: bool = False,
    ) -> None:
        """With `reads_null`, `batch_function` handles null fields. Otherwise a null field matches only null."""
        self._batch_function = batch_function
        self._reads_null = reads_null
        self.spec = spec
        self.columns = resolve_columns(spec, columns)
        self.output_mode = output_mode

    def split_batches(self, rows: pl.DataFrame) -> list[pl.DataFrame]:
        """Slice `rows` by `batch_size` and `batch_bytes`. A batch exceeds `batch_bytes` by less than its last row."""
        row_bytes = pl.sum_horizontal(pl.lit(0, pl.Int64), pl.col(pl.String).str.len_bytes().cast(pl.Int64))
        offsets = rows.with_columns(rowBytes=row_bytes)["rowBytes"].cum_sum().shift(fill_value=0)
        batches: list[pl.DataFrame] = []
        start = 0
        for row_count in (offsets // self.batch_bytes).unique_counts():
            batches += rows.slice(start, row_count).iter_slices(self.batch_size)
            start += row_count
        return batches

    def score_batch(self, batch: pl.DataFrame) -> pl.DataFrame:
        """Return the `item`, `attempt` and score columns for each row of `batch`."""
        batch = self.select_evidence(batch)
        if "expectedOutput" not in self.columns:
            return self._score_rows(batch)
        if (is_any_of := batch["expectedOutputType"].eq_missing(ANY_OF)).any():
            candidates = pl.concat([batch.filter(~is_any_of), _expand_answers(batch.filter(is_any_of), self.spec)])
            rows = self._score_rows(candidates.filter(_HAS_REFERENCE))
            best_first = rows.sort("score", descending=self.spec.higher_is_better, nulls_last=True, maintain_order=True)
            rows = best_first.unique("item", keep="first")
        else:
            rows = self._score_rows(batch.filter(_HAS_REFERENCE))
        if rows.height == batch.height:
            return rows
        return batch.select("item", "attempt").join(rows.drop("attempt"), on="item", how="left")

    def _score_rows(self, batch: pl.DataFrame) -> pl.DataFrame:
        if self.spec.field is None or self._reads_null:
            return self._apply_batch_function(batch)
        null_references = batch.filter(REFERENCE_IS_NULL) if "expectedOutput" in self.columns else batch.clear()
        other_rows = batch.filter(~REFERENCE_IS_NULL) if null_references.height else batch
        rows = self._apply_batch_function(
            other_rows.with_columns(pl.when(~OUTPUT_IS_NULL).then(pl.col(OUTPUT_COLUMNS)).name.keep())
        )
        if null_references.is_empty():
            return rows
        null_rows = null_references.select(
            "item",
            "attempt",
            score=OUTPUT_IS_NULL.cast(pl.Float64),
            passed=OUTPUT_IS_NULL if "passed" in rows.columns else pl.lit(None, pl.Boolean),
            reasoning=pl.lit(f'The field "{self.spec.field}" of the reference is null.'),
        )
        return pl.concat([rows, null_rows], how="diagonal").sort("item", maintain_order=True)

    def _apply_batch_function(self, batch: pl.DataFrame) -> pl.DataFrame:
        rows = batch.select("item", "attempt").hstack(self._batch_function(batch))
        return rows if "score" in rows.columns else rows.with_columns(score=pl.col("passed").cast(pl.Float64))


class RowScore(NamedTuple):
    """The result for one row. With no field set, the row is skipped."""

    score: float | None = None
    passed: bool | None = None
    reasoning: str | None = None
    error: str | None = None

    @classmethod
    def from_failure_reason(cls, reason: str | None) -> "RowScore":
        """Return a failure with `reason`, or a pass if there is none."""
        return cls(float(not reason), not reason, reason)


def build_row_scorer(
    row_function: Callable[..., RowScore],
    spec: ScorerSpec,
    columns: tuple[str, ...],
    *,
    output_mode: OutputMode = "answer",
    reads_null: bool = False,
) -> ColumnScorer:
    """Return a scorer that loops over rows, for JSON of any shape, which no column type can hold.

    `row_function` takes the values of `columns`. A `CallError` that it raises becomes the error of that row.
    """
    schema = {"score": pl.Float64, "passed": pl.Boolean, "reasoning": pl.String, "error": pl.String}

    def score_row(row: tuple[Any, ...]) -> RowScore:
        try:
            return row_function(*row)
        except (CallError, RecursionError) as error:
            return RowScore(error=str(error))

    def score_batch(batch: pl.DataFrame) -> pl.DataFrame:
        return pl.DataFrame(list(map(score_row, batch.select(columns).iter_rows())), schema, orient="row")

    return ColumnScorer(score_batch, spec, columns, output_mode=output_mode, reads_null=reads_null)


def _expand_answers(batch: pl.DataFrame, spec: ScorerSpec) -> pl.DataFrame:
    """Return a row for each acceptable answer. With a `field`, null is an answer."""
    answers = [
        (index, *(("null", JSON) if answer is None and spec.field else encode_value(answer)))
        for index, text in enumerate(batch["expectedOutput"])
        for answer in from_json(text)
    ]
    schema = {"row": pl.UInt32, "expectedOutput": pl.String, "expectedOutputType": pl.String}
    answer_rows = pl.DataFrame(answers, schema, orient="row")
    return batch[answer_rows["row"]].with_columns(answer_rows.drop("row"))

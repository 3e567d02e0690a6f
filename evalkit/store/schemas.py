"""Table schemas, and functions that select and align rows by index."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

Schema = Mapping[str, pl.DataType]

_TEXT, _INDEX, _NUMBER, _COUNT = pl.String(), pl.UInt32(), pl.Float64(), pl.Int64()
_TIME = pl.Datetime("us", "UTC")

CASE_SCHEMA: Schema = {
    "datasetCaseId": _TEXT,
    "input": _TEXT,
    "inputType": _TEXT,
    "expectedOutput": _TEXT,
    "expectedOutputType": _TEXT,
    "metadata": _TEXT,
}
"""`metadata` is a JSON object, `{}` if there is none. The file adds `position` and `datasetVersionId`."""

ITEM_SCHEMA: Schema = {"item": _INDEX, "position": _INDEX, "datasetCaseId": _TEXT, "repeat": _INDEX}
"""A run's planned calls in dataset order. `item` counts from 0; `position` is the case's row in its dataset version."""

RESULT_SCHEMA: Schema = {
    "item": _INDEX,
    "attempt": _INDEX,
    "stage": _TEXT,
    "output": _TEXT,
    "outputType": _TEXT,
    "error": _TEXT,
    "errorKind": _TEXT,
    "durationMs": _NUMBER,
    "inputTokens": _COUNT,
    "outputTokens": _COUNT,
    "cost": _NUMBER,
    "trace": _TEXT,
    "masked": pl.Boolean(),
}
"""The journal row of a call. `masked` is whether a secret was masked in a completed call's output or trace."""

UNMASKED_COLUMNS = {"output": "unmaskedOutput", "trace": "unmaskedTrace"}
"""The in-memory columns that hold the original values of a masked result. They are never stored."""

SCORE_SCHEMA: Schema = {
    "item": _INDEX,
    "attempt": _INDEX,
    "slot": _INDEX,
    "key": _TEXT,
    "score": _NUMBER,
    "passed": pl.Boolean(),
    "reasoning": _TEXT,
    "error": _TEXT,
    "details": _TEXT,
    "evidenceHash": _TEXT,
    "reusedFrom": _TEXT,
}
"""The journal row of a score. `slot` is the scorer's index in the plan, and `key` names one of its several scores."""

RUN_SCHEMA: Schema = {
    "runId": _TEXT,
    "number": _COUNT,
    "name": _TEXT,
    "status": _TEXT,
    "createdAt": _TIME,
    "finishedAt": _TIME,
    "datasetId": _TEXT,
    "datasetVersionId": _TEXT,
    "parentRunId": _TEXT,
    "sourceRunId": _TEXT,
    "requestKey": _TEXT,
    "tags": pl.List(_TEXT),
    "metadata": _TEXT,
    "plan": _TEXT,
}

TYPE_COLUMNS = ("inputType", "expectedOutputType", "outputType")
PUBLIC_RESULT_COLUMNS = (
    *("datasetCaseId", "repeat", "input", "expectedOutput", "output", "stage", "error", "errorKind", "attempt"),
    *("durationMs", "inputTokens", "outputTokens", "cost", "masked", "metadata", *TYPE_COLUMNS),
)
PUBLIC_SCORE_COLUMNS = (
    *("datasetCaseId", "repeat", "scorer", "scorerVersion", "status", "score", "passed", "reasoning", "error"),
    *("attempt", "details", "reusedFrom"),
)
"""The columns that users see, after `runId`."""

UNANSWERED = (pl.col("stage") == "ambiguous") | pl.col("errorKind").eq_missing("throttled")
"""Matches the calls whose output is unknown for a reason other than an app error."""
APP_FAILED = (pl.col("stage") == "error") & ~UNANSWERED
SCORER_FAILED = pl.col("error").is_not_null().alias("errored")


def conform_to_schema(frame: pl.DataFrame, schema: Schema) -> pl.DataFrame:
    """Return exactly the columns of `schema`, with nulls for those that `frame` lacks."""
    source_schema = frame.schema

    def convert_column(name: str, dtype: pl.DataType) -> pl.Expr:
        if dtype == pl.Boolean and source_schema.get(name) == pl.String:  # Polars has no such cast.
            return pl.col(name).str.to_lowercase().replace_strict({"true": True, "false": False}, default=None)
        return pl.col(name) if name in source_schema else pl.lit(None)

    columns = (convert_column(name, dtype).cast(dtype).alias(name) for name, dtype in schema.items())
    return frame.with_columns(columns).select(*schema)


def move_type_columns_last(rows: pl.DataFrame) -> pl.DataFrame:
    """Move the type tag columns, such as `inputType`, after all others."""
    type_pattern = "^(input|.*[oO]utput|datasetInput)Type$"
    return rows.select(pl.exclude(type_pattern), type_pattern)


def build_index_filter(column: str, selected: pl.Series | None) -> pl.Expr:
    """Match the rows whose `column` is in `selected`, or all for None. Parquet statistics can skip row groups."""
    if selected is None or selected.is_empty():
        return pl.lit(selected is None)
    indices = selected.to_numpy()
    low, high = int(indices.min()), int(indices.max())
    is_in_range = pl.col(column).is_between(pl.lit(low, _INDEX), pl.lit(high, _INDEX))
    is_selected = np.zeros(high - low + 1, np.bool_)
    is_selected[indices - low] = True

    def check_membership(stored: pl.Series) -> pl.Series:
        """Replace `is_in`, which would process a literal of all the indices again for every file."""
        return pl.Series(is_selected.take(stored.cast(pl.Int64).fill_null(low).to_numpy() - low, mode="clip"))

    return (
        is_in_range
        if is_selected.all()
        else is_in_range & pl.col(column).map_batches(check_membership, pl.Boolean, is_elementwise=True)
    )


def align_rows(rows: pl.DataFrame, column: str, requested: pl.Series) -> pl.DataFrame:
    """Return, for each index in `requested`, the last row that has it in `column`, or a row of nulls."""
    stored, indices = rows[column].to_numpy(), requested.to_numpy()
    if np.array_equal(stored, indices) and (np.diff(stored.astype(np.int64)) > 0).all():
        return rows
    row_indices = compute_max_by_key(np.arange(1, rows.height + 1), stored, indices) - 1
    return rows[pl.Series(row_indices).cast(_INDEX, strict=False)]


def compute_max_by_key(values: NDArray[Any], keys: NDArray[Any], requested_keys: NDArray[Any]) -> NDArray[Any]:
    """Return the maximum value for each requested key, or 0. Keys are array indices, and values are positive."""
    maxima = np.zeros(int(max(keys.max(initial=0), requested_keys.max(initial=0))) + 1, values.dtype)
    np.maximum.at(maxima, keys, values)
    return maxima.take(requested_keys)

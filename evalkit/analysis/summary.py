"""The summary of one run: each score's mean and interval, and the counts of calls by state."""

import math
from typing import Any

import numpy as np
import polars as pl

from evalkit.analysis.run_scores import RunScores, ScoreColumn, ScoreState
from evalkit.analysis.statistics import Estimate, FloatArray, compute_mean_interval

_STATE_BY_COLUMN = {
    "appErrors": ScoreState.APP_ERROR,
    "scorerErrors": ScoreState.SCORER_ERROR,
    "unanswered": ScoreState.UNANSWERED,
    "skipped": ScoreState.SKIPPED,
    "pending": ScoreState.PENDING,
}
INTERVAL_SCHEMA = {"n": pl.Int64, **dict.fromkeys(("mean", "low", "high"), pl.Float64)}
_SUMMARY_SCHEMA = {
    "scorer": pl.String,
    **INTERVAL_SCHEMA,
    **dict.fromkeys(("passRate", "meanScored"), pl.Float64),
    **dict.fromkeys(_STATE_BY_COLUMN, pl.Int64),
}


def summarize_scores(run_scores: RunScores, alpha: float = 0.05) -> pl.DataFrame:
    return pl.DataFrame(
        [_build_summary_row(column, alpha) for column in run_scores.columns.values()], schema=_SUMMARY_SCHEMA
    )


def estimate_mean(values: FloatArray, scale: tuple[float, float] | None, alpha: float = 0.05) -> Estimate | None:
    """Estimate the mean of per-case values in the score's own units, ignoring NaN."""
    if not len(values := values[~np.isnan(values)]):
        return None
    low, high = scale or (0.0, 1.0)
    return compute_mean_interval((values - low) / (high - low), alpha, bounded=scale is not None).rescale(
        high - low, low
    )


def compute_known_mean(values: FloatArray) -> float | None:
    known_values = values[~np.isnan(values)]
    return float(known_values.mean()) if len(known_values) else None


def get_finite_bound(bound: float) -> float | None:
    return bound if math.isfinite(bound) else None


def build_interval_row(estimate: Estimate | None) -> dict[str, Any]:
    """Return the `INTERVAL_SCHEMA` columns."""
    if estimate is None:
        return {"n": 0, "mean": None, "low": None, "high": None}
    return {
        "n": int(estimate.size),
        "mean": estimate.mean,
        "low": get_finite_bound(estimate.low),
        "high": get_finite_bound(estimate.high),
    }


def _build_summary_row(column: ScoreColumn, alpha: float) -> dict[str, object]:
    return {
        "scorer": column.name,
        **build_interval_row(estimate_mean(column.case_values, column.spec.range, alpha)),
        "passRate": compute_known_mean(column.average_per_case(column.passed)),
        "meanScored": compute_known_mean(column.average_per_case(column.scored_values)),
        **{name: column.count_calls(state) for name, state in _STATE_BY_COLUMN.items()},
    }

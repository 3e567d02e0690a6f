"""Latency, token and cost statistics of one run, and their paired comparison between two runs."""

from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from evalkit.analysis.matching import CaseMatching
from evalkit.analysis.paired_scores import PairedScores
from evalkit.analysis.run_scores import RunScores, ScoreState
from evalkit.analysis.statistics import FloatArray
from evalkit.analysis.summary import INTERVAL_SCHEMA, build_interval_row, estimate_mean
from evalkit.analysis.verdicts import VERDICT_SCHEMA, build_verdict_row

USAGE_METRICS = ("durationMs", "inputTokens", "outputTokens", "cost")
_DISTRIBUTION_COLUMNS = ("p50", "p95", "total")
_SIDES = ("baseline", "candidate")

_RUN_SCHEMA = {
    "metric": pl.String,
    **INTERVAL_SCHEMA,
    **dict.fromkeys(_DISTRIBUTION_COLUMNS, pl.Float64),
    "appErrors": pl.Int64,
}
_COMPARISON_SCHEMA = {
    "metric": pl.String,
    **VERDICT_SCHEMA,
    "appErrors": pl.Int64,
    **{f"{side}{name.title()}": pl.Float64 for name in _DISTRIBUTION_COLUMNS for side in _SIDES},
}


def summarize_usage(run_scores: RunScores) -> pl.DataFrame:
    rows = []
    for metric, values in read_usage_values(run_scores).items():
        if not np.isnan(values).all():
            column = run_scores.build_usage_column(metric, values)
            row = {"metric": metric, "appErrors": column.count_calls(ScoreState.APP_ERROR)}
            rows.append(
                row
                | build_interval_row(estimate_mean(column.case_values, None))
                | _summarize_distribution(column.values, values)
            )
    return pl.DataFrame(rows, schema=_RUN_SCHEMA).with_columns(pl.col("low").clip(0))


def compare_usage(
    run_scores: tuple[RunScores, RunScores], matching: CaseMatching, alpha: float, clusters: NDArray[Any] | None
) -> pl.DataFrame:
    """Compare usage over the matched cases. `alpha` is divided among the metrics that both runs recorded."""
    usage_values = [read_usage_values(scores) for scores in run_scores]
    run_counts = {metric: sum(not np.isnan(side[metric]).all() for side in usage_values) for metric in USAGE_METRICS}
    alpha /= max(list(run_counts.values()).count(2), 1)
    rows = []
    for metric in filter(run_counts.get, USAGE_METRICS):
        old, new = (
            scores.build_usage_column(metric, side[metric])
            for scores, side in zip(run_scores, usage_values, strict=True)
        )
        pairs = PairedScores.from_columns(old, new, matching)
        comparison = pairs.compare_means(alpha, clusters)
        reason = "Only one run recorded it." if run_counts[metric] == 1 else None
        row = build_verdict_row(comparison, alpha, clustered=clusters is not None, reason=reason)
        for side, column, case_indices, side_values in zip(
            _SIDES, (old, new), (matching.baseline_indices, matching.candidate_indices), usage_values, strict=True
        ):
            is_matched = np.isin(column.case_indices, case_indices)
            distribution = _summarize_distribution(column.values[is_matched], side_values[metric][is_matched])
            row |= {f"{side}{name.title()}": value for name, value in distribution.items()}
        rows.append(row | {"metric": metric, "appErrors": sum(comparison.excluded_app_error_counts)})
    return pl.DataFrame(rows, schema=_COMPARISON_SCHEMA)


def read_usage_values(run_scores: RunScores) -> dict[str, FloatArray]:
    return {
        column.name: column.cast(pl.Float64).to_numpy() for column in run_scores.stored_run.read_results(USAGE_METRICS)
    }


def _summarize_distribution(answered_values: FloatArray, all_values: FloatArray) -> dict[str, float]:
    """Total all calls, but take quantiles over answered calls only, so that fast failures do not lower latency."""
    row = {} if np.isnan(all_values).all() else {"total": float(np.nansum(all_values))}
    if len(answered_values := answered_values[~np.isnan(answered_values)]):
        row["p50"], row["p95"] = map(float, np.quantile(answered_values, [0.5, 0.95]))
    return row

"""Statistics over the repeats of each case: flaky cases, pass@k and pass^k."""

import numpy as np
import polars as pl

from evalkit.analysis.run_scores import RunScores, ScoreColumn
from evalkit.analysis.statistics import compute_mean_interval
from evalkit.errors import InvalidArgumentError

_FLAKY_SCHEMA = {"datasetCaseId": pl.String, "scorer": pl.String, "passes": pl.Int64, "judged": pl.Int64}
_PASS_AT_K_SCHEMA = {
    "scorer": pl.String,
    "k": pl.Int64,
    "n": pl.Int64,
    **{f"{name}{end}": pl.Float64 for name in ("passAtK", "passAllK") for end in ("", "Low", "High")},
}


def find_flaky_cases(run_scores: RunScores, scorer: str | None) -> pl.DataFrame:
    """Return the cases that both passed and failed, ordered by the distance of their pass rate from 0.5."""
    frames = [pl.DataFrame(schema=_FLAKY_SCHEMA)]
    for column in _select_pass_fail_columns(run_scores, scorer):
        pass_counts, scored_counts = (pl.Series(counts).cast(pl.Int64) for counts in column.pass_counts)
        rows = run_scores.cases.select(
            "datasetCaseId", scorer=pl.lit(column.name), passes=pass_counts, judged=scored_counts
        )
        frames.append(rows.filter(pl.col("passes").is_between(0, "judged", closed="none")))
    return pl.concat(frames).sort((pl.col("passes") / pl.col("judged") - 0.5).abs(), maintain_order=True)


def compute_pass_at_k(run_scores: RunScores, scorer: str | None) -> pl.DataFrame:
    """Compute pass@k and pass^k by drawing k repeats without replacement from each case with at least k scored."""
    rows = []
    for column in _select_pass_fail_columns(run_scores, scorer):
        pass_counts, scored_counts = column.pass_counts
        all_pass, all_fail = np.ones(len(scored_counts)), np.ones(len(scored_counts))
        for draw_index in range(int(scored_counts.max())):
            remaining_counts = np.maximum(scored_counts - draw_index, 1)
            all_pass *= np.maximum(pass_counts - draw_index, 0) / remaining_counts
            all_fail *= np.maximum(scored_counts - pass_counts - draw_index, 0) / remaining_counts
            has_k_repeats = scored_counts > draw_index
            estimates = (
                compute_mean_interval(1 - all_fail[has_k_repeats]),
                compute_mean_interval(all_pass[has_k_repeats]),
            )
            interval_values = [
                number for estimate in estimates for number in (estimate.mean, estimate.low, estimate.high)
            ]
            rows.append((column.name, draw_index + 1, int(has_k_repeats.sum()), *interval_values))
    return pl.DataFrame(rows, schema=_PASS_AT_K_SCHEMA, orient="row")


def _select_pass_fail_columns(run_scores: RunScores, scorer: str | None) -> list[ScoreColumn]:
    columns = [column for column in run_scores.select_columns(scorer) if not np.isnan(column.passed).all()]
    if not columns:
        scope = "" if scorer is None else f' for scorer="{scorer}"'
        raise InvalidArgumentError(
            f"{run_scores.record.label} has no pass/fail scores{scope}. "
            "Use a scorer that returns a bool or has a threshold."
        )
    return columns

"""Paired comparison of one score over the matched cases of two runs."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evalkit.analysis import statistics
from evalkit.analysis.matching import CaseMatching
from evalkit.analysis.run_scores import IntArray, ScoreColumn, ScoreState
from evalkit.analysis.statistics import Estimate, FloatArray, Verdict

Mask = NDArray[np.bool_]
RowSelector = Mask | NDArray[np.intp]


@dataclass(frozen=True)
class CaseScores:
    """One run's values and repeat counts for each matched case, in the score's own units."""

    values: FloatArray
    """The mean over repeats, or NaN if no repeat has a value."""
    scored_values: FloatArray
    """The mean over repeats without app errors."""
    known_counts: IntArray
    """The number of repeats that contribute to `values`."""
    unknown_counts: IntArray
    """The number of repeats that have a scorer error, are unanswered, or are not yet executed or scored."""
    skipped_counts: IntArray
    app_error_counts: IntArray

    @classmethod
    def from_column(cls, column: ScoreColumn, case_indices: NDArray[np.intp]) -> "CaseScores":
        app_error_counts = column.count_per_case(column.states == ScoreState.APP_ERROR)[case_indices]
        values = column.case_values[case_indices]
        scored_values = (
            column.average_per_case(column.scored_values)[case_indices] if app_error_counts.any() else values
        )
        known_counts = column.count_per_case(~np.isnan(column.values))[case_indices]
        skipped_counts = column.count_per_case(column.is_skipped)[case_indices]
        unknown_counts = column.count_per_case(column.is_unknown | column.is_pending)[case_indices]
        return cls(values, scored_values, known_counts, unknown_counts, skipped_counts, app_error_counts)

    def select_cases(self, rows: RowSelector) -> "CaseScores":
        return CaseScores(**{name: values[rows] for name, values in vars(self).items()})

    @property
    def is_attempted(self) -> Mask:
        return self.known_counts + self.unknown_counts + self.skipped_counts > 0

    def count_missing_repeats(self, other: "CaseScores") -> IntArray:
        """Count each case's repeats that are unknown, or that were skipped although `other` has a score."""
        is_one_sided = (other.skipped_counts == 0) | ((self.known_counts == 0) & (other.known_counts > 0))
        return self.unknown_counts + np.where(is_one_sided, self.skipped_counts, 0)

    def impute_missing_repeats(self, fill_value: float, other: "CaseScores") -> FloatArray:
        """Return each case's mean with `fill_value` substituted for its missing repeats."""
        missing_counts = self.count_missing_repeats(other)
        total = np.nan_to_num(self.values) * self.known_counts + fill_value * missing_counts
        return np.where(self.known_counts > 0, total / np.maximum(self.known_counts + missing_counts, 1), fill_value)


@dataclass(frozen=True)
class ScoreComparison:
    """The verdict and statistics of one score over a set of cases, in the score's own units."""

    verdict: Verdict
    n: int = 0
    baseline: float | None = None
    candidate: float | None = None
    estimate: Estimate | None = None
    improved: int = 0
    regressed: int = 0
    unknown: int = 0
    """The number of cases with a scorer error, an unanswered or pending call, or a skip in one run only."""
    provisional_verdict: Verdict | None = None
    """The verdict on the known scores alone, if the unknown scores could overturn it."""
    depends_on_app_errors: bool = False
    excluded_app_error_counts: tuple[int, int] = (0, 0)
    """The baseline's and the candidate's app errors, if the score has no range and therefore no worst value."""
    detectable: float | None = None
    """For an `unclear` verdict, the smallest true change that these cases would detect with 80% power."""


@dataclass(frozen=True)
class PairedScores:
    """The baseline's and the candidate's values of one score, aligned by matched case."""

    name: str
    baseline: CaseScores
    candidate: CaseScores
    range: tuple[float, float] | None
    higher_is_better: bool

    @classmethod
    def from_columns(cls, old: ScoreColumn, new: ScoreColumn, matching: CaseMatching) -> "PairedScores":
        """Pair two columns that have the same range and direction."""
        sides = (
            CaseScores.from_column(old, matching.baseline_indices),
            CaseScores.from_column(new, matching.candidate_indices),
        )
        return cls(new.name, *sides, new.spec.range, new.spec.higher_is_better)

    @cached_property
    def deltas(self) -> FloatArray:
        """Candidate minus baseline, or NaN where either has no value."""
        return statistics.zero_rounding_errors(self.candidate.values - self.baseline.values)

    @property
    def gains(self) -> FloatArray:
        """`deltas`, signed so that positive is better."""
        return self.deltas if self.higher_is_better else -self.deltas

    @property
    def has_scored_pair(self) -> bool:
        """Whether any case has a score in both runs, not counting app errors."""
        return not np.isnan(self.candidate.scored_values - self.baseline.scored_values).all()

    @property
    def range_width(self) -> float:
        return self.range[1] - self.range[0] if self.range else 1.0

    @cached_property
    def has_missing_scores(self) -> Mask:
        old, new = self.baseline, self.candidate
        return np.asarray(
            old.is_attempted & new.is_attempted & (old.count_missing_repeats(new) + new.count_missing_repeats(old) > 0)
        )

    def compare_means(
        self, alpha: float, clusters: NDArray[Any] | None = None, within: RowSelector | None = None
    ) -> ScoreComparison:
        """Compare the means over all matched cases, or over the cases that `within` selects."""
        if within is not None:
            subset = replace(
                self, baseline=self.baseline.select_cases(within), candidate=self.candidate.select_cases(within)
            )
            return subset.compare_means(alpha, None if clusters is None else clusters[within])
        old, new, is_known = self.baseline, self.candidate, ~np.isnan(self.deltas)
        unknown_count, app_error_counts = (
            int(self.has_missing_scores.sum()),
            (int(old.app_error_counts.sum()), int(new.app_error_counts.sum())),
        )
        excluded_counts = (0, 0) if self.range else app_error_counts
        if (estimate := self._estimate_mean_delta(self.deltas, alpha, clusters)) is None:
            return ScoreComparison("not comparable", unknown=unknown_count, excluded_app_error_counts=excluded_counts)

        def has_same_verdict(deltas: FloatArray) -> bool:
            other_estimate = self._estimate_mean_delta(deltas, alpha, clusters)
            return other_estimate is not None and other_estimate.get_verdict(self.higher_is_better) == verdict

        verdict, provisional_verdict, detectable = estimate.get_verdict(self.higher_is_better), None, None
        if (
            verdict != "unclear"
            and unknown_count
            and not has_same_verdict(self._compute_worst_case_deltas(is_increase=estimate.mean > 0))
        ):
            verdict, provisional_verdict = "unclear", verdict
        if verdict == "unclear":
            normalized_deltas = self.deltas[is_known] / self.range_width
            detectable = statistics.compute_detectable_change(
                normalized_deltas, estimate, alpha, bounded=bool(self.range)
            )
        may_depend_on_errors = verdict != "unclear" and self.range is not None and any(app_error_counts)
        return ScoreComparison(
            verdict,
            n=int(is_known.sum()),
            baseline=float(old.values[is_known].mean()),
            candidate=float(new.values[is_known].mean()),
            estimate=estimate,
            improved=int((self.gains > 0).sum()),
            regressed=int((self.gains < 0).sum()),
            unknown=unknown_count,
            provisional_verdict=provisional_verdict,
            depends_on_app_errors=may_depend_on_errors and not has_same_verdict(new.scored_values - old.scored_values),
            excluded_app_error_counts=excluded_counts,
            detectable=detectable and detectable * self.range_width,
        )

    def can_detect_drop(self, alpha: float, clusters: NDArray[Any] | None = None) -> bool:
        """Whether the verdict would be `worse` if the candidate had the worst score on every compared case."""
        direction = 1.0 if self.higher_is_better else -1.0
        worst_deltas = np.full(len(self.deltas), -direction)
        if self.range:
            worst_deltas = self.range[0 if self.higher_is_better else 1] - self.baseline.values
        estimate = self._estimate_mean_delta(np.where(np.isnan(self.deltas), np.nan, worst_deltas), alpha, clusters)
        return estimate is not None and estimate.get_verdict(self.higher_is_better) == "worse"

    def estimate_required_cases(self, change: float, alpha: float, clusters: NDArray[Any] | None = None) -> int | None:
        """Estimate the case count that detects `change` under the same clustering, or `None` if it is undefined."""
        deltas = self.deltas[~np.isnan(self.deltas)] / self.range_width
        estimate = self._estimate_mean_delta(self.deltas, alpha, clusters)
        if estimate is None or (self.range and abs(change) > self.range_width):
            return None
        independent_count = statistics.compute_required_cases(
            deltas, change / self.range_width, alpha, bounded=bool(self.range)
        )
        return math.ceil(independent_count * len(deltas) / estimate.size) or None

    def _estimate_mean_delta(self, deltas: FloatArray, alpha: float, clusters: NDArray[Any] | None) -> Estimate | None:
        if not (is_known := ~np.isnan(deltas)).any():
            return None
        known_clusters = None if clusters is None else clusters[is_known]
        estimate = statistics.compute_paired_interval(
            deltas[is_known] / self.range_width, alpha, bounded=bool(self.range), clusters=known_clusters
        )
        return estimate.rescale(self.range_width)

    def _compute_worst_case_deltas(self, *, is_increase: bool) -> FloatArray:
        """Return the deltas with each missing score imputed at the bound that opposes the observed direction."""
        old, new = self.baseline, self.candidate
        observed_values = np.concatenate([old.values, new.values])
        low, high = self.range or (float(np.nanmin(observed_values)), float(np.nanmax(observed_values)))
        worst_case = new.impute_missing_repeats(low if is_increase else high, old) - old.impute_missing_repeats(
            high if is_increase else low, new
        )
        return np.where(self.has_missing_scores, worst_case, self.deltas)

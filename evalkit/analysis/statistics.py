"""Intervals and tests, as pure functions on numbers. docs/statistics.md gives the reasons for each choice."""

import bisect
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import scipy  # Its submodules load lazily.
from numpy.typing import NDArray

FloatArray = NDArray[np.float64]
Verdict = Literal["better", "worse", "unclear", "not comparable"]

TIE_TOLERANCE = 1e-9
MIN_CASES_FOR_T = 20
MAX_SKEWNESS_FOR_T = 1.0
POWER = 0.8


@dataclass(frozen=True)
class Estimate:
    """A mean with its confidence interval. A bound that the data does not determine is infinite."""

    mean: float
    low: float
    high: float
    p: float = 1.0
    size: float = 0.0
    """The number of cases. With clusters, the effective sample size."""
    df: float | None = None
    """The degrees of freedom, if the cases are clustered."""

    def rescale(self, factor: float, shift: float = 0.0) -> "Estimate":
        mean, low, high = (shift + factor * value for value in (self.mean, self.low, self.high))
        return Estimate(mean, low, high, self.p, self.size, self.df)

    def get_verdict(self, higher_is_better: bool = True) -> Verdict:
        if self.low > 0 or self.high < 0:
            return "better" if (self.low > 0) == higher_is_better else "worse"
        return "unclear"


def compute_mean_interval(values: FloatArray, alpha: float = 0.05, *, bounded: bool = True) -> Estimate:
    """Estimate the mean of one score per case. `bounded` scores lie in 0..1."""
    n, mean = len(values), float(values.mean())
    if not bounded:
        return (
            _compute_t_interval(mean, float(values.var(ddof=1)) / n, n - 1, alpha, n)
            if n > 1
            else _build_unbounded_estimate(mean, n)
        )
    if _is_pass_fail(values) or n - np.unique(values.round(9), return_counts=True)[1].max() < MIN_CASES_FOR_T:
        return compute_wilson_interval(mean, n, alpha)
    estimate = _compute_t_interval(mean, float(values.var(ddof=1)) / n, n - 1, alpha, n)
    return Estimate(mean, max(estimate.low, 0.0), min(estimate.high, 1.0), size=n)


def compute_wilson_interval(mean: float, n: float, alpha: float = 0.05) -> Estimate:
    z = float(scipy.special.ndtri(1 - alpha / 2))
    centre = (mean + z * z / (2 * n)) / (1 + z * z / n)
    half_width = z * math.sqrt(max(mean * (1 - mean), 0) / n + z * z / (4 * n * n)) / (1 + z * z / n)
    return Estimate(mean, min(max(centre - half_width, 0.0), mean), max(min(centre + half_width, 1.0), mean), size=n)


def compute_paired_interval(
    deltas: FloatArray, alpha: float = 0.05, *, bounded: bool = True, clusters: NDArray[Any] | None = None
) -> Estimate:
    """Estimate the mean of candidate minus baseline. `bounded` deltas lie in -1..1. `clusters` has an ID per case."""
    deltas = zero_rounding_errors(deltas)
    n, mean, variance = len(deltas), float(deltas.mean()), float(deltas.var())
    size, df = (n, None) if clusters is None else compute_effective_size(deltas, clusters)
    has_spread = float(np.ptp(deltas)) >= TIE_TOLERANCE
    if not bounded and not has_spread:
        # Without variance or a range, only the sign of the deltas can be tested.
        return compute_paired_interval(np.sign(deltas), alpha, clusters=clusters).rescale(abs(mean))
    if not bounded or (has_spread and not _is_pass_fail(deltas) and np.count_nonzero(deltas) >= MIN_CASES_FOR_T):
        squared_error, t_df = variance / (n - 1 if df is None else size), df or n - 1
        estimates = [_compute_t_interval(mean, squared_error, t_df, alpha, size)]
        skewness = float(((deltas - mean) ** 3).mean()) / variance**1.5
        if abs(skewness) > MAX_SKEWNESS_FOR_T:
            estimates.append(_compute_hall_interval(mean, squared_error, skewness / math.sqrt(size), t_df, alpha))
        limit = 1.0 if bounded else math.inf
        low = max(min(estimate.low for estimate in estimates), -limit)
        high = min(max(estimate.high for estimate in estimates), limit)
        return Estimate(mean, low, high, max(estimate.p for estimate in estimates), size, df)
    return _compute_tango_interval(mean, _compute_discordant_fraction(deltas), size, df, alpha)


def zero_rounding_errors(deltas: FloatArray) -> FloatArray:
    return np.where(np.abs(deltas) < TIE_TOLERANCE, 0.0, deltas)


def compute_effective_size(deltas: FloatArray, clusters: NDArray[Any]) -> tuple[float, float | None]:
    """Return the effective sample size and the degrees of freedom. A single cluster is treated as unclustered."""
    _, clusters, sizes = np.unique(clusters, return_inverse=True, return_counts=True)
    n, sums = len(deltas), np.bincount(clusters, deltas)
    if len(sizes) < 2:
        return n, None
    fractions = sizes / n
    concentration = float((fractions**2).sum())
    jackknife = float((((sums - sizes * deltas.mean()) / (n - sizes)) ** 2).sum())
    variance = float(deltas.var())
    # With zero variance there is no evidence that the cases within a cluster are independent.
    size = 0.0 if variance < TIE_TOLERANCE**2 else variance / jackknife if jackknife > 0 else n
    leverage = fractions**2 / (1 - fractions)
    df = 1 / (concentration + float(leverage.sum()) ** 2 - float((leverage**2).sum()))
    return min(max(size, 1 / concentration), n), df


def compute_required_cases(deltas: FloatArray, change: float, alpha: float = 0.05, *, bounded: bool = True) -> int:
    """Return the sample size that detects a true `change` with 80% power, given the variance of `deltas`."""
    return math.ceil(_build_sample_size_function(deltas, alpha, bounded)(abs(change)) - 1e-3)


def compute_detectable_change(
    deltas: FloatArray, estimate: Estimate, alpha: float = 0.05, *, bounded: bool = True
) -> float | None:
    """Return the smallest true change that the sample of `estimate` detects with 80% power, or `None` if none is."""
    get_sample_size, size = _build_sample_size_function(deltas, alpha, bounded, estimate.df), estimate.size
    if not bounded:
        return math.sqrt(get_sample_size(1.0) / size) or None
    return (
        None
        if get_sample_size(1.0) > size
        else _bisect_boundary(lambda change: get_sample_size(change) <= size, 1e-12, 1.0)
    )


def _build_sample_size_function(
    deltas: FloatArray, alpha: float, bounded: bool, df: float | None = None
) -> Callable[[float], float]:
    """Return a function from a true change to the sample size that detects it."""
    deltas = zero_rounding_errors(deltas)
    z_alpha, z_beta = _compute_quantile(1 - alpha / 2, df), _compute_quantile(POWER, df)
    variance = float(deltas.var(ddof=1)) if len(deltas) > 1 else 0.0
    has_spread = variance > TIE_TOLERANCE**2 and np.count_nonzero(deltas) >= MIN_CASES_FOR_T
    if not bounded or (has_spread and not _is_pass_fail(deltas)):
        return lambda change: (z_alpha + z_beta) ** 2 * variance / change**2
    discordant_fraction = _compute_discordant_fraction(deltas)

    def compute_connor_sample_size(change: float) -> float:
        fraction = max(discordant_fraction, change)
        return (z_alpha * math.sqrt(fraction) + z_beta * math.sqrt(max(fraction - change**2, 0))) ** 2 / change**2

    return compute_connor_sample_size


def _compute_quantile(probability: float, df: float | None) -> float:
    return float(scipy.special.ndtri(probability) if df is None else scipy.special.stdtrit(df, probability))


def _bisect_boundary(predicate: Callable[[float], bool], start: float, end: float) -> float:
    """Return the first point from `start` to `end` at which `predicate` is true, or `end`.

    This avoids scipy's solvers, which are slow to import.
    """
    steps = 2**40

    def get_point(step: int) -> float:
        return end + (start - end) * (1 - step / steps)

    return get_point(bisect.bisect_left(range(steps), True, key=lambda step: predicate(get_point(step))))


def _is_pass_fail(values: FloatArray) -> bool:
    return bool((values == values.round()).all())


def _compute_discordant_fraction(deltas: FloatArray) -> float:
    return max(float((deltas**2).mean()), abs(float(deltas.mean())))


def _build_unbounded_estimate(mean: float, size: float) -> Estimate:
    return Estimate(mean, -math.inf, math.inf, size=size)


def _compute_t_interval(mean: float, squared_error: float, df: float, alpha: float, size: float) -> Estimate:
    error = math.sqrt(squared_error)
    half_width = float(scipy.special.stdtrit(df, 1 - alpha / 2)) * error
    return Estimate(
        mean,
        mean - half_width,
        mean + half_width,
        float(2 * scipy.special.stdtr(df, -abs(mean) / error)) if error else 1.0,
        size,
    )


def _compute_hall_interval(mean: float, squared_error: float, skewness: float, df: float, alpha: float) -> Estimate:
    """Hall's (1992) interval, from a monotone cubic transformation of the t statistic that removes its skewness.

    `skewness` is that of the mean: the sample skewness divided by the square root of the sample size.
    """
    error, quantile = math.sqrt(squared_error), _compute_quantile(1 - alpha / 2, df)
    low, high = (
        mean - error * 3 / skewness * (math.cbrt(1 + skewness * (bound - skewness / 6)) - 1)
        for bound in (quantile, -quantile)
    )
    statistic = ((1 + skewness * mean / error / 3) ** 3 - 1) / skewness + skewness / 6
    return Estimate(mean, low, high, float(2 * scipy.special.stdtr(df, -abs(statistic))))


def _compute_tango_interval(
    mean: float, discordant_fraction: float, n: float, df: float | None, alpha: float
) -> Estimate:
    """Compute Tango's score interval for the difference of paired proportions."""
    increase_count, decrease_count = n * (discordant_fraction + mean) / 2, n * (discordant_fraction - mean) / 2
    quantile = _compute_quantile(1 - alpha / 2, df)

    def compute_standard_deviation(trial_delta: float) -> float:
        a, b, c = (
            2 * n,
            -increase_count - decrease_count + (2 * n - increase_count + decrease_count) * trial_delta,
            -decrease_count * trial_delta * (1 - trial_delta),
        )
        rate = (math.sqrt(max(b * b - 4 * a * c, 0)) - b) / (2 * a)
        return math.sqrt(max(n * (2 * rate + trial_delta * (1 - trial_delta)), 0))

    def find_bound(end: float) -> float:
        if abs(mean - end) < TIE_TOLERANCE:
            return end
        return _bisect_boundary(
            lambda trial_delta: n * abs(mean - trial_delta) > quantile * compute_standard_deviation(trial_delta),
            mean,
            end,
        )

    score = abs(n * mean) / compute_standard_deviation(0) if discordant_fraction else 0.0
    p = float(2 * (scipy.special.ndtr(-score) if df is None else scipy.special.stdtr(df, -score)))
    return Estimate(mean, find_bound(-1.0), find_bound(1.0), p, n, df)

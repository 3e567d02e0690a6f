"""Macro-F1 with a bootstrap interval, for one run or for the change between two."""

import math

import numpy as np
import polars as pl
import scipy  # Its submodules load lazily.

from evalkit.analysis.statistics import Estimate, FloatArray, zero_rounding_errors

RESAMPLE_COUNT = 4000
_MAX_BATCH_CELLS = 4_000_000


def estimate_macro_f1(calls: pl.DataFrame, classes: list[str], alpha: float) -> Estimate:
    """Estimate macro-F1 if `calls` has one `side`, and otherwise that of side 1 minus side 0.

    `calls` also has the columns `unit`, `expected`, `predicted` and `weight`. The bootstrap resamples whole units,
    which are cases or clusters.
    """
    # Units with identical calls are interchangeable, so a resample needs only a count for each distinct pattern.
    pattern = pl.struct("side", "expected", "predicted", "weight").hash().sum()
    units = calls.group_by("unit", maintain_order=True).agg(pattern=pattern)
    patterns = (
        units.group_by("pattern", maintain_order=True)
        .agg(pl.col("unit").first(), pl.len())
        .with_row_index("patternIndex")
    )
    calls = calls.join(patterns, on="unit", maintain_order="left")
    class_count, side_count = len(classes), calls["side"].n_unique()
    pattern_index, side, weight = (calls[name].to_numpy() for name in ("patternIndex", "side", "weight"))
    expected, predicted = (
        side * (class_count + 1)
        + calls[name].replace_strict(classes, range(class_count), default=class_count).to_numpy()
        for name in ("expected", "predicted")
    )
    true_positives, support, predictions = (
        scipy.sparse.coo_array(
            (weights, (pattern_index, column)), shape=(patterns.height, side_count * (class_count + 1))
        ).tocsr()
        for weights, column in ((weight * (expected == predicted), expected), (weight, expected), (weight, predicted))
    )

    def compute_statistic(unit_counts: FloatArray) -> FloatArray:
        correct_counts, expected_counts, predicted_counts = (
            (unit_counts @ table).reshape(len(unit_counts), side_count, class_count + 1)[..., :class_count]
            for table in (true_positives, support, predictions)
        )
        with np.errstate(invalid="ignore"):  # A class that a resample lacks has no F1 in it.
            scores = np.nanmean(
                np.where(expected_counts > 0, 2 * correct_counts / (expected_counts + predicted_counts), np.nan), axis=2
            )
        return zero_rounding_errors(scores[:, 0] if side_count == 1 else scores[:, 1] - scores[:, 0])

    sizes, n = patterns["len"].to_numpy().astype(np.float64), units.height
    mean = float(compute_statistic(sizes[None])[0])
    if n < 2:
        return Estimate(mean, -math.inf, math.inf, size=n)
    random, batch_size = (
        np.random.default_rng(0),
        max(min(_MAX_BATCH_CELLS // max(len(sizes), class_count), RESAMPLE_COUNT), 1),
    )
    resampled_statistics = np.concatenate(
        [
            compute_statistic(random.multinomial(n, sizes / n, batch_size).astype(np.float64))
            for _ in range(0, RESAMPLE_COUNT, batch_size)
        ]
    )
    # Percentile intervals are too narrow on few units, so they are expanded by the ratio of a t to a z interval.
    tail = float(scipy.special.ndtr(math.sqrt(n / (n - 1)) * scipy.special.stdtrit(n - 1, alpha / 2)))
    low, high = map(float, np.quantile(resampled_statistics, [tail, 1 - tail]))
    return Estimate(mean, min(low, mean), max(high, mean), size=n)

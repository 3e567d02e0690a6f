"""Hall's interval for skewed deltas. `pytest -s` prints the simulated rates."""

import os

import numpy as np
import pytest
from scipy import stats

from evalkit.analysis.statistics import compute_paired_interval

TRIALS = int(os.environ.get("EVALKIT_TEST_COVERAGE_TRIALS", 1000))


def draw_skewed_deltas(random, shape):
    """Small losses on 90% of the cases and large gains on the rest, with a true mean of 0."""
    return np.where(random.random(shape) < 0.1, random.uniform(0.4, 0.5, shape), random.uniform(-0.1, 0, shape))


@pytest.mark.parametrize("case_count", [50, 100, 300])
def test_paired_limits_false_worse_rate_on_skewed_deltas(case_count):
    samples = draw_skewed_deltas(np.random.default_rng(1), (TRIALS, case_count))
    estimates = [compute_paired_interval(deltas) for deltas in samples]
    worse_rate = np.mean([estimate.get_verdict() == "worse" for estimate in estimates])
    coverage = np.mean([estimate.low <= 0 <= estimate.high for estimate in estimates])
    t_worse_rate = np.mean(stats.ttest_1samp(samples, 0, axis=1).confidence_interval().high < 0)
    print(f"\n{case_count} cases: coverage {coverage:.1%}, worse {worse_rate:.1%}, t alone {t_worse_rate:.1%}")
    assert worse_rate <= 0.025 + 2 * (0.025 / TRIALS) ** 0.5
    assert worse_rate < t_worse_rate


def test_paired_contains_t_interval_and_p_agrees_on_skewed_deltas():
    random = np.random.default_rng(2)
    for _ in range(200):
        deltas = draw_skewed_deltas(random, 60) + random.uniform(-0.05, 0.05)
        estimate, mirrored = compute_paired_interval(deltas), compute_paired_interval(-deltas)
        t_interval = stats.ttest_1samp(deltas, 0).confidence_interval()
        assert estimate.low <= t_interval.low + 1e-9 and estimate.high >= t_interval.high - 1e-9
        assert (estimate.low, estimate.p) == pytest.approx((-mirrored.high, mirrored.p))
        assert (estimate.p < 0.05) == (estimate.get_verdict() != "unclear")

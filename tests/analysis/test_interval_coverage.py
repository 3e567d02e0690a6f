"""Seeded simulations of interval coverage and false positive rates. `pytest -s` prints the rates."""

import os

import numpy as np
import polars as pl
import pytest

from evalkit.analysis.classification.macro_f1 import estimate_macro_f1
from evalkit.analysis.statistics import compute_mean_interval, compute_paired_interval

TRIALS = int(os.environ.get("EVALKIT_TEST_COVERAGE_TRIALS", 500))
TOLERANCE = 2.5 * (0.05 * 0.95 / TRIALS) ** 0.5


def build_pass_fail_scenario(n, improved_rate, regressed_rate):
    return improved_rate - regressed_rate, lambda random: (
        random.choice([1.0, -1.0, 0.0], n, p=[improved_rate, regressed_rate, 1 - improved_rate - regressed_rate]),
        None,
    )


def build_graded_scenario(n, changed_rate, shift):
    return changed_rate * shift, lambda random: (
        (random.random(n) < changed_rate) * (random.uniform(-0.5, 0.5, n) + shift),
        None,
    )


def build_clustered_scenario(sizes, spread):
    clusters = np.repeat(range(len(sizes)), sizes)

    def draw_sample(random):
        improved_rate = 0.15 + random.uniform(-spread, spread, len(sizes))[clusters]
        uniform_values = random.random(len(clusters))
        return np.where(uniform_values < improved_rate, 1.0, np.where(uniform_values < 0.3, -1.0, 0.0)), clusters

    return 0.0, draw_sample


SCENARIOS = {
    "pass/fail, 20 cases": build_pass_fail_scenario(20, 0.1, 0.1),
    "pass/fail, 200 cases": build_pass_fail_scenario(200, 0.1, 0.1),
    "pass/fail, few changes": build_pass_fail_scenario(100, 0.01, 0.01),
    "pass/fail, a real gain": build_pass_fail_scenario(100, 0.15, 0.05),
    "graded, 30 cases": build_graded_scenario(30, 1, 0),
    "graded, mostly ties": build_graded_scenario(100, 0.2, 0),
    "graded, a real loss": build_graded_scenario(100, 0.5, -0.1),
    "clustered, even": build_clustered_scenario([20] * 10, 0.15),
    "clustered, uneven": build_clustered_scenario([110, 30, 20, 16, 14, 12, 10, 8, 7, 6, 4, 3], 0.15),
}


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_paired_interval_covers_true_delta(scenario):
    (true_delta, draw_sample), random = SCENARIOS[scenario], np.random.default_rng(1)
    estimates = [
        compute_paired_interval(deltas, clusters=clusters)
        for deltas, clusters in (draw_sample(random) for _ in range(TRIALS))
    ]
    coverage = np.mean([estimate.low <= true_delta <= estimate.high for estimate in estimates])
    worse_rate = np.mean([estimate.get_verdict() == "worse" for estimate in estimates])
    print(f"\n{scenario}: coverage {coverage:.1%}, worse {worse_rate:.1%}")
    assert coverage >= 0.94 - TOLERANCE
    assert worse_rate <= 0.025 + TOLERANCE if true_delta >= 0 else worse_rate > 0.5


@pytest.mark.parametrize(("n", "rate"), [(20, 0.5), (50, 0.95), (300, 0.8)])
def test_mean_interval_covers_true_pass_rate(n, rate):
    estimates = [compute_mean_interval(sample * 1.0) for sample in np.random.default_rng(2).random((TRIALS, n)) < rate]
    assert np.mean([estimate.low <= rate <= estimate.high for estimate in estimates]) >= 0.94 - TOLERANCE


def test_paired_interval_mirrors_for_swapped_runs_and_agrees_with_p():
    random = np.random.default_rng(3)
    for _ in range(300):
        n, alpha = random.integers(1, 60), random.choice([0.2, 0.05, 0.001])
        deltas = random.choice(random.choice([-1, -0.5, 0, 0.25, 1], random.integers(1, 4)), n)
        options = {"bounded": random.random() < 0.7, "clusters": random.integers(0, 6, n) if n % 2 else None}
        estimate, mirrored = (
            compute_paired_interval(deltas, alpha, **options),
            compute_paired_interval(-deltas, alpha, **options),
        )
        assert estimate.low <= estimate.mean <= estimate.high
        assert (estimate.low, estimate.high, estimate.p) == pytest.approx(
            (-mirrored.high, -mirrored.low, mirrored.p), abs=1e-7
        )
        assert (estimate.p < alpha) == (estimate.get_verdict() != "unclear")


@pytest.mark.parametrize("n", [40, 200])
def test_macro_f1_limits_false_positive_rate(n):
    random, classes, trials, false_positive_count = np.random.default_rng(4), ["a", "b", "rare"], TRIALS // 10, 0
    for _ in range(trials):
        expected = np.tile(random.choice(classes, n, p=[0.6, 0.35, 0.05]), 2)
        predicted = np.where(random.random(2 * n) < 0.75, expected, random.choice(classes, 2 * n))
        calls = {"unit": [*range(n)] * 2, "side": [0] * n + [1] * n, "expected": expected, "predicted": predicted}
        false_positive_count += (
            estimate_macro_f1(pl.DataFrame(calls | {"weight": 1.0}), classes, 0.05).get_verdict() != "unclear"
        )
    print(f"\nmacro-F1, {n} cases: false positives {false_positive_count / trials:.1%}")
    assert false_positive_count / trials <= 0.05 + TOLERANCE * 10**0.5

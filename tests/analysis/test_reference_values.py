"""Intervals and p-values, checked against independently computed reference values."""

import numpy as np
import pytest
from support.outcomes import build_flipped_outcomes, compare_outcomes, create_scripted_run, get_only_row


def assert_row_approx(row, **expected):
    assert {name: row[name] for name in expected} == pytest.approx(expected, abs=1e-5)


def compare_deltas(ws, deltas, **options):
    return compare_outcomes(ws, [max(-delta, 0) for delta in deltas], [max(delta, 0) for delta in deltas], **options)


@pytest.mark.parametrize(
    ("n", "pass_count", "low", "high"),
    [(20, 17, 0.639581, 0.947631), (10, 10, 0.722467, 1), (1319, 286, 0.195431, 0.239875)],
)
def test_summary_uses_wilson_interval_for_pass_rate(ws, n, pass_count, low, high):
    assert_row_approx(
        get_only_row(create_scripted_run(ws, [index < pass_count for index in range(n)]).summary),
        n=n,
        mean=pass_count / n,
        low=low,
        high=high,
    )


@pytest.mark.parametrize(
    ("n", "improved", "regressed", "low", "high", "p", "verdict"),
    [
        (161, 6, 16, -0.124023, -0.005433, 0.0330063, "worse"),
        (100, 10, 0, 0.055229, 0.174366, 0.0015654, "better"),
        (30, 0, 3, -0.256211, 0.024865, 0.0832645, "unclear"),
        (20, 0, 0, -0.161125, 0.161125, 1, "unclear"),
        (1319, 209, 152, 0.015052, 0.071458, 0.0026998, "better"),
        (500, 24, 23, -0.025684, 0.029789, 0.884028, "unclear"),
        (500, 43, 19, 0.017668, 0.080094, 0.00230368, "better"),
    ],
)
def test_compare_uses_tango_interval_for_pass_fail_scores(ws, n, improved, regressed, low, high, p, verdict):
    row = get_only_row(compare_outcomes(ws, *build_flipped_outcomes(n, improved, regressed)).summary)
    assert_row_approx(row, delta=(improved - regressed) / n, low=low, high=high, p=p, verdict=verdict)
    assert_row_approx(row, n=n, improved=improved, regressed=regressed)


DROP_DELTAS = [-63, -39, 53, 3, -112, -30, -61, -23, -110, -18, -18, 49, -14, -4, -105]
DROP_DELTAS += [83, -126, 25, -46, -74, -63, -64, -11, -36, 44, -121, -30, -75, 9, -136]


@pytest.mark.parametrize(
    ("deltas", "delta", "low", "high", "p", "verdict"),
    [
        ([delta / 1000 for delta in DROP_DELTAS], -0.0371, -0.058273, -0.015927, 0.00122238, "worse"),
        ([0] * 34 + [-0.25, -0.5, -0.25, 0.25, -0.75, -0.5], -0.05, -0.165039, 0.042003, 0.157299, "unclear"),
        ([0.25] * 20, 0.25, 0.048594, 0.468701, 0.0253473, "better"),
    ],
)
def test_compare_uses_t_interval_only_if_enough_graded_scores_change(ws, deltas, delta, low, high, p, verdict):
    assert_row_approx(
        get_only_row(compare_deltas(ws, deltas).summary), delta=delta, low=low, high=high, p=p, verdict=verdict
    )


def test_compare_reduces_effective_size_with_clusters(ws):
    sizes = [110, 30, 20, 16, 14, 12, 10, 8, 7, 6, 4, 3]
    cluster_counts = zip(
        sizes, [4, 3, 0, 2, 0, 1, 0, 1, 0, 0, 1, 0], [30, 4, 6, 1, 5, 1, 2, 0, 3, 1, 0, 1], strict=True
    )
    deltas = [
        delta
        for n, improved_count, regressed_count in cluster_counts
        for delta in [1] * improved_count + [-1] * regressed_count + [0] * (n - improved_count - regressed_count)
    ]
    diff = compare_deltas(ws, deltas, metadata={"repo": np.repeat(range(12), sizes).tolist()}, cluster="repo")
    assert_row_approx(
        get_only_row(diff.summary), delta=-0.175, low=-0.373263, high=0.02363, p=0.0661018, verdict="unclear"
    )
    estimate = diff.paired_scores["quality"].compare_means(0.05, diff.clusters).estimate
    assert (estimate.size, estimate.df) == pytest.approx((61.760261, 3.557345), abs=1e-5)
    assert "few clusters" in diff.headline
    unclustered = ws.compare("v1", "v2")
    assert unclustered.verdict == "worse"
    required_counts = [get_only_row(comparison.cases_needed(0.05))["casesNeeded"] for comparison in (diff, unclustered)]
    assert required_counts[0] / required_counts[1] == pytest.approx(240 / 61.760261, rel=0.01)


def test_cases_needed_matches_reference_for_graded_scores(ws):
    step = (0.111111 * 39 / 40) ** 0.5
    assert get_only_row(compare_deltas(ws, [step, -step] * 20).cases_needed(0.03))["casesNeeded"] == 969


def test_cases_needed_matches_connor_formula_for_pass_fail_scores(ws):
    diff = compare_outcomes(ws, *build_flipped_outcomes(100, 10, 10))
    # (1.959964 * sqrt(0.2) + 0.841621 * sqrt(0.2 - 0.0025)) ** 2 / 0.0025 = 625.5
    assert get_only_row(diff.cases_needed(0.05))["casesNeeded"] == 626
    assert get_only_row(diff.cases_needed(get_only_row(diff.summary)["detectable"]))["casesNeeded"] == 100
    assert "could show a change of 12.4 points" in diff.headline


def test_summary_uses_t_interval_if_twenty_cases_differ_from_mode(ws):
    assert_row_approx(
        get_only_row(create_scripted_run(ws, [0.25, 0.75] * 20).summary), low=0.5 - 2.022691 * 0.25 / 39**0.5
    )
    assert_row_approx(get_only_row(create_scripted_run(ws, [0.85] * 20).summary), low=0.639581, high=0.947631)


@pytest.mark.parametrize(("n", "verdict"), [(1, "unclear"), (3, "unclear"), (4, "better"), (50, "better")])
def test_compare_interval_when_every_case_improves(ws, n, verdict):
    z_squared = 1.959964**2
    assert_row_approx(
        get_only_row(compare_outcomes(ws, [False] * n, [True] * n).summary),
        low=(n - z_squared) / (n + z_squared),
        high=1,
        verdict=verdict,
    )

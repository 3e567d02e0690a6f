"""Repeats, usage, errors, differences and single cases."""

import json

import polars as pl
import pytest
from support.outcomes import CRASH, SCORER_ERROR, THROTTLED, compare_outcomes, create_scripted_run, get_only_row

import evalkit as ek


def test_flaky_lists_cases_with_both_passes_and_failures(ws):
    run = create_scripted_run(
        ws, [[True] * 4, [True, True, True, CRASH], [True, False] * 2, [True, True, True, SCORER_ERROR], [False] * 4]
    )
    assert run.flaky().rows() == [("2", "quality", 2, 4), ("1", "quality", 3, 4)]


def test_pass_at_k_uses_cases_with_k_scored_repeats(ws):
    rows = create_scripted_run(ws, [[True, False, False], [True, True, SCORER_ERROR]]).pass_at_k()
    assert rows["n"].to_list() == [2, 2, 1]
    assert rows["passAtK"].to_list() == pytest.approx([2 / 3, 5 / 6, 1])
    assert rows["passAllK"].to_list() == pytest.approx([2 / 3, 1 / 2, 0])


def test_pass_at_k_rejects_score_without_pass_fail_outcome(ws):
    with pytest.raises(ek.EvalkitError, match="threshold"):
        create_scripted_run(ws, [[0.5, 0.7]]).pass_at_k()


def test_regressions_show_best_baseline_repeat_and_worst_candidate_repeat(ws):
    diff = compare_outcomes(ws, [[True] * 3, [False, True, True]], [[True] * 3, [True, False, False]])
    regressions = diff.regressions().select("baselineOutput", "candidateOutput", pl.col("^.*(Passes|Judged)$"))
    assert regressions.rows() == [("true", "false", 2, 1, 3, 3)]
    pair = diff.case(1)
    assert (pair.id, pair.baseline.output, pair.candidate.output) == ("1", True, False)
    with pytest.raises(ek.NotFoundError, match='no case "7"'):
        diff.case(7)


def run_with_costs(ws, name, costs, failing=()):
    def app(case):
        ek.record(input_tokens=10, cost=costs[case])
        return 1 / (case not in failing)

    return ws.run(app, ws.datasets.add("d", [{"id": index, "input": index} for index in range(len(costs))]), name=name)


def test_usage_pairs_costs_and_counts_failed_calls_only_in_total(ws):
    old = run_with_costs(ws, "v1", [float(index) for index in range(22)])
    new = run_with_costs(ws, "v2", [index + 0.1 * (1 + index % 2) for index in range(21)] + [0.5], failing=[21])
    run_row = get_only_row(old.usage.filter(metric="cost"))
    assert (run_row["n"], run_row["mean"], run_row["p50"], run_row["p95"], run_row["total"]) == pytest.approx(
        (22, 10.5, 10.5, 19.95, 231)
    )
    usage = ws.compare(old, new).usage
    assert usage["metric"].to_list() == ["durationMs", "inputTokens", "cost"]
    row = get_only_row(usage.filter(metric="cost"))
    assert (row["verdict"], row["n"], row["regressed"], row["appErrors"]) == ("worse", 21, 21, 1)
    assert (row["candidateTotal"], row["candidateP50"], row["alpha"]) == pytest.approx((213.6, 10.1, 0.05 / 3))
    assert get_only_row(usage.filter(metric="inputTokens"))["verdict"] == "unclear"


def test_errors_are_grouped_by_kind(ws):
    diff = compare_outcomes(ws, [True, THROTTLED, CRASH, True], [True, CRASH, CRASH, SCORER_ERROR])
    assert diff.candidate.errors.rows() == [
        ("app", None, "RuntimeError", 2, "1", "RuntimeError: out of memory"),
        ("scorer", "quality", "KeyError", 1, "3", "KeyError: 'verdict'"),
    ]
    counts = diff.errors.select("kind", "baseline", "candidate").rows()
    assert counts == [("RuntimeError", 1, 2), ("KeyError", 0, 1), ("throttled", 1, 0)]
    assert create_scripted_run(ws, [True]).errors.is_empty()


def test_differences_list_only_changed_settings(ws):
    old, new = create_scripted_run(ws, [True]), create_scripted_run(ws, [[True, True]], version="2")
    assert ws.compare(old, old).differences.is_empty()
    # The app differs too: its closure contains the scripted outcomes.
    assert ws.compare(old, new).differences.rows()[-2:] == [("scorer quality", "1", "2"), ("repeats", "1", "2")]


@pytest.mark.parametrize("new", [[False, True], [CRASH, CRASH], [SCORER_ERROR, SCORER_ERROR]])
def test_comparison_to_dict_is_strict_json(ws, new):
    diff = compare_outcomes(ws, [True, True], new)
    data = json.loads(json.dumps(diff.to_dict(limit=1), allow_nan=False))
    assert (data["verdict"], data["candidate"]["name"]) == (diff.verdict, "v2")
    assert len(data["regressions"]) == min(diff.regressions().height, 1)


def test_detectable_change_uses_t_quantiles_with_few_clusters(ws):
    new = [0.5 + shift + 0.01 * (index % 3) for shift in (0.05, -0.05, 0.02, -0.02) for index in range(15)]
    diff = compare_outcomes(ws, [0.5] * 60, new, metadata={"doc": [index // 15 for index in range(60)]}, cluster="doc")
    row = get_only_row(diff.summary)
    # The t quantiles of 97.5% and 80% at 3 degrees of freedom.
    assert row["detectable"] / (row["high"] - row["delta"]) == pytest.approx((3.182 + 0.978) / 3.182, rel=0.02)


def test_compare_notes_identical_runs_and_rejects_change_beyond_range(ws):
    run = create_scripted_run(ws, [True, CRASH], name="v1")
    diff = ws.compare(run, run)
    assert diff.notes == ["The baseline and the candidate are the same run.", "v1 (#1) has 1 app error."]
    with pytest.raises(ek.EvalkitError, match="change=2 is out of range"):
        diff.cases_needed(2)

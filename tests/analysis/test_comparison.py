import time

import polars as pl
import pytest
from support.outcomes import (
    CRASH,
    SCORER_ERROR,
    SKIP,
    THROTTLED,
    build_flipped_outcomes,
    compare_outcomes,
    create_scripted_run,
    get_only_row,
)

import evalkit as ek


def assert_row_approx(row, **expected):
    assert {name: row[name] for name in expected} == pytest.approx(expected)


def test_summary_counts_app_error_as_failed_with_zero_score(ws):
    row = get_only_row(create_scripted_run(ws, [True] * 6 + [CRASH] * 4).summary)
    assert_row_approx(row, n=10, mean=0.6, passRate=0.6, meanScored=1, appErrors=4)


def test_compare_is_worse_when_candidate_raises_on_low_scoring_cases(ws):
    diff = compare_outcomes(ws, [True] * 30 + [0.5] * 30, [True] * 30 + [CRASH] * 30)
    assert diff.verdict == "worse"
    assert "depends on app errors" in diff.headline
    assert set(diff.regressions()["candidateError"].str.head(12)) == {"RuntimeError"}


def test_compare_omits_app_error_note_when_verdict_is_independent_of_them(ws):
    diff = compare_outcomes(ws, [True] * 40, [False] * 20 + [CRASH] + [True] * 19)
    assert diff.verdict == "worse"
    assert diff.headline.endswith("0 cases improved, 21 got worse.")
    assert diff.summary["note"].to_list() == [None]


@pytest.mark.parametrize(
    ("outcome", "column"), [(SCORER_ERROR, "scorerErrors"), (THROTTLED, "unanswered"), (SKIP, "skipped")]
)
def test_summary_excludes_and_counts_unknown_scores(ws, outcome, column):
    assert_row_approx(
        get_only_row(create_scripted_run(ws, [True] * 4 + [outcome] * 6).summary),
        n=4,
        mean=1,
        appErrors=0,
        **{column: 6},
    )


@pytest.mark.parametrize("outcome", [SCORER_ERROR, THROTTLED, SKIP])
@pytest.mark.parametrize("verdict", ["better", "worse"])
def test_compare_is_unclear_when_unknown_scores_could_overturn_verdict(ws, outcome, verdict):
    old, new = build_flipped_outcomes(60, 10, 0)
    for unknown_count, expected in ((1, verdict), (8, "unclear")):
        sides = [old, new[:-unknown_count] + [outcome] * unknown_count]
        row = get_only_row(compare_outcomes(ws, *(sides if verdict == "better" else sides[::-1])).summary)
        assert_row_approx(row, verdict=expected, n=60 - unknown_count, unknown=unknown_count)
        assert (f"known scores say {verdict}" in row["note"]) == (expected == "unclear")


def test_compare_is_unclear_for_equal_candidate_and_throttled_baseline(ws):
    assert_row_approx(
        get_only_row(compare_outcomes(ws, [THROTTLED] * 16 + [True] * 84, [True] * 100).summary),
        delta=0,
        verdict="unclear",
    )


def test_compare_does_not_count_case_skipped_in_both_runs_as_unknown(ws):
    old, new = build_flipped_outcomes(40, 10, 0)
    assert_row_approx(
        get_only_row(compare_outcomes(ws, old + [SKIP] * 30, new + [SKIP] * 30).summary),
        verdict="better",
        unknown=0,
        n=40,
    )


def test_compare_is_unclear_when_candidate_skips_only_failing_repeats(ws):
    row = get_only_row(compare_outcomes(ws, [[True, False]] * 40, [[True, SKIP]] * 40).summary)
    assert_row_approx(row, verdict="unclear", unknown=40)


def test_compare_counts_pending_calls_as_unknown_and_notes_incomplete_run(ws, numbers):
    def app(number):
        if number == 5:
            ws.cancel("cancelled")
        time.sleep(0.05 if number >= 5 else 0)
        return 2 * number

    cases, scorers = numbers(200), [ek.scorers.exact_match()]
    complete_run = ws.run(lambda number: 2 * number, cases, scorers=scorers)
    cancelled_run = ws.run(app, cases, scorers=scorers, name="cancelled", concurrency=1)
    row = get_only_row(cancelled_run.summary)
    assert row["pending"] == 200 - row["n"] > 100
    diff = ws.compare(complete_run, cancelled_run)
    assert_row_approx(get_only_row(diff.summary), n=row["n"], regressed=0, unknown=200 - row["n"])
    assert "cancelled (#2) is incomplete" in diff.notes[0]


def test_summary_and_compare_average_repeats_per_case_first(ws):
    assert_row_approx(
        get_only_row(create_scripted_run(ws, [[True, True, True], [False, SCORER_ERROR, SCORER_ERROR]]).summary),
        n=2,
        mean=0.5,
    )
    assert_row_approx(
        get_only_row(compare_outcomes(ws, [[False] * 10] * 2, [[True] * 10] * 2).summary), n=2, verdict="unclear"
    )


def test_compare_matches_cases_by_id_and_lists_unmatched(ws):
    old, new = (
        create_scripted_run(ws, [True, False, False], ids="abc"),
        create_scripted_run(ws, [True, True, False], ids="dba"),
    )
    diff = ws.compare(old, new)
    assert diff.unmatched.rows() == [("d", "only in candidate"), ("c", "only in baseline")]
    assert diff.cases.select("datasetCaseId", "change").rows() == [("b", "improved"), ("a", "regressed")]


@pytest.mark.parametrize(("column", "cause"), [("expected", "reference changed"), ("input", "input changed")])
def test_compare_unmatches_edited_case_and_keeps_original_in_baseline(ws, column, cause):
    cases = [{"id": index, "input": "x", "expected": "x"} for index in range(3)]
    old = ws.run(str.lower, ws.datasets.add("d", cases), scorers=[ek.scorers.exact_match()])
    cases[1][column] = "y"
    new = ws.run(str.lower, ws.datasets.add("d", cases), scorers=[ek.scorers.exact_match()])
    diff = ws.compare(old, new)
    assert diff.unmatched.rows() == [("1", cause)]
    assert getattr(old.case(1), column) == "x"
    assert getattr(diff.case(1), column) == "y"
    assert_row_approx(get_only_row(diff.summary), n=2, regressed=0)
    assert_row_approx(get_only_row(ws.compare(old, new, include_changed=True).summary), n=3, regressed=1)


def test_compare_matches_cases_despite_overrides_and_key_order(ws):
    old = ws.run(len, ws.datasets.add("d", [{"id": 1, "input": {"a": 1, "b": 2}}]))
    new = ws.run(len, ws.datasets.add("d", [{"id": 1, "input": {"b": 2, "a": 1}}]), input_overrides={"a": 5})
    diff = ws.compare(old, new)
    assert diff.unmatched.is_empty()
    assert ("input override a", None, "5") in diff.differences.rows()


def test_compare_is_not_comparable_without_common_cases(ws):
    diff = ws.compare(
        create_scripted_run(ws, [False], ids="a"), create_scripted_run(ws, [True], ids="b"), cluster="repo"
    )
    assert diff.verdict == "not comparable"
    assert "no case in common" in diff.headline
    assert diff.cases.is_empty() and diff.slices().is_empty() and diff.to_dict()["matchedCases"] == 0


def test_compare_is_not_comparable_for_different_scorer_versions(ws):
    diff = ws.compare(create_scripted_run(ws, [False] * 30), create_scripted_run(ws, [True] * 30, version="2"))
    assert_row_approx(get_only_row(diff.summary), verdict="not comparable", delta=None)
    assert "ws.rescore(1, " in diff.headline
    assert diff.improvements().is_empty()


def test_compare_treats_rounding_error_as_tie(ws):
    assert_row_approx(
        get_only_row(compare_outcomes(ws, [0.3] * 30, [0.1 + 0.2] * 30).summary), improved=0, delta=0, verdict="unclear"
    )


def test_compare_reports_delta_in_units_of_custom_range(ws):
    old, new = build_flipped_outcomes(100, 10, 0)
    diff = compare_outcomes(
        ws, [1 + 9 * score for score in old], [1 + 9 * score for score in new], scale={"range": (1, 10)}
    )
    row = get_only_row(diff.summary)
    assert (row["delta"], row["low"], row["high"]) == pytest.approx((0.9, 9 * 0.055229, 9 * 0.174366), abs=1e-4)
    assert_row_approx(get_only_row(create_scripted_run(ws, [10, CRASH], range=(1, 10)).summary), mean=5.5)


def test_compare_treats_increase_and_app_error_as_worse_when_lower_is_better(ws):
    diff = compare_outcomes(ws, [0] * 30, [1] * 5 + [CRASH] * 5 + [0] * 20, scale={"higher_is_better": False})
    assert_row_approx(get_only_row(diff.summary), verdict="worse", regressed=10, delta=1 / 3)
    assert diff.regressions().height == 10


def test_compare_excludes_and_counts_app_errors_for_score_without_range(ws):
    diff = compare_outcomes(ws, [100, 200, 300, 400], [110, 190, 320, CRASH], scale={"range": None})
    assert_row_approx(get_only_row(diff.candidate.summary), n=3, mean=620 / 3, appErrors=1)
    assert_row_approx(get_only_row(diff.summary), n=3, delta=20 / 3)
    assert "0 in the baseline, 1 in the candidate" in diff.headline


def test_compare_applies_range_and_direction_of_other_run_to_imported_score(ws):
    table = pl.DataFrame({"id": range(30), "input": range(30), "output": "x", "quality": 3})
    imported = ws.import_run(table, scores=["quality"])
    crashing = create_scripted_run(ws, [3] * 10 + [CRASH] * 20, range=(1, 10), higher_is_better=False)
    assert_row_approx(get_only_row(ws.compare(imported, crashing).summary), verdict="worse", n=30, candidate=230 / 30)


def test_summary_counts_null_imported_score_as_scorer_error(ws):
    run = ws.import_run(
        pl.DataFrame({"id": [1, 2], "input": ["a", "b"], "output": "x", "ok": [True, None]}), scores=["ok"]
    )
    assert_row_approx(get_only_row(run.summary), n=1, mean=1, scorerErrors=1)


def run_two_key_scorer(ws, name, outcomes):
    @ek.scorer(version="1")
    def checks(output):
        return {"main": outcomes[output], "other": True if output else 1 / 0}

    return ws.run(
        abs, ws.datasets.add("d", [{"id": index, "input": index} for index in range(41)]), scorers=[checks], name=name
    )


def test_compare_divides_alpha_among_primary_scores(ws):
    old, new = ([True, *side] for side in build_flipped_outcomes(40, 8, 1))
    runs = run_two_key_scorer(ws, "v1", old), run_two_key_scorer(ws, "v2", new)
    assert ws.compare(*runs).summary["alpha"].to_list() == [0.025, 0.025]
    assert ws.compare(*runs, primary="checks").primary == ["checks.main", "checks.other"]
    assert "97.5% interval" in ws.compare(*runs).headline
    single_primary = ws.compare(*runs, primary="checks.main")
    assert single_primary.summary.select("alpha", "primary").rows() == [(0.05, True), (0.05, False)]
    assert single_primary.summary["low"][0] > ws.compare(*runs).summary["low"][0]
    assert single_primary.case(0).scores["candidateReasoning"].str.starts_with("ZeroDivisionError").to_list() == [
        True,
        True,
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"primary": "qualty"}, 'Did you mean "quality"'),
        ({"cluster": "repo"}, 'no case has the metadata field "repo"'),
        ({"alpha": 0.95}, "significance level must be above 0"),
        ({"alpha": float("nan")}, "significance level must be above 0"),
        ({"primry": "quality"}, 'Did you mean "primary"'),
    ],
)
def test_compare_rejects_invalid_option(ws, options, message):
    with pytest.raises(ek.EvalkitError, match=f"(?i){message}"):
        compare_outcomes(ws, [True], [True], **options)

import numpy as np
import polars as pl
import pytest
from support.outcomes import SCORER_ERROR, build_flipped_outcomes, compare_outcomes, create_scripted_run, get_only_row

import evalkit as ek


@pytest.fixture
def diff(ws):
    """Better overall, and worse on refunds."""
    old, new = build_flipped_outcomes(200, 50, 15)
    kind = ["login"] * 50 + ["refund"] * 20 + ["login"] * 125 + ["legal"] * 3 + [None] * 2
    metadata = {
        "kind": kind,
        "isEven": [True, False] * 100,
        "length": list(range(200)),
        "note": [f"note {index}" for index in range(200)],
    }
    return compare_outcomes(ws, old, new, metadata=metadata)


def test_slices_find_regression_within_overall_improvement(diff):
    assert diff.verdict == "better"
    assert diff.slices("kind").select("value", "n", "delta", "verdict", "alpha").rows() == [
        ("legal", 3, 0, "not comparable", None),
        ("login", 175, 50 / 175, "better", 0.025),
        ("refund", 20, -0.75, "worse", 0.025),
        ("(none)", 2, 0, "not comparable", None),
    ]


def test_slice_search_lists_concentrated_change_first(diff):
    slices = diff.slices()
    assert slices.select("field", "value", "standsOut", "rest").row(0) == (
        "kind",
        "refund",
        True,
        pytest.approx(50 / 180),
    )
    assert slices.filter(field="isEven")["standsOut"].to_list() == [False, False]
    assert set(slices["field"]) == {"kind", "isEven", "length"}
    assert set(slices["alpha"]) == {0.05 / slices.height}


def test_slices_bin_numbers_at_quartiles(diff):
    assert diff.slices("length")["value"].to_list() == ["0 to 49", "50 to 99", "100 to 149", "150 to 199"]


def test_slices_suggest_closest_name_for_unknown_field(diff):
    with pytest.raises(ek.EvalkitError, match='Did you mean "kind"'):
        diff.slices("kinds")


def test_slice_is_unclear_when_unknown_scores_could_overturn_verdict(ws):
    diff = compare_outcomes(
        ws, [False] * 6 + [True] * 14, [True] * 14 + [SCORER_ERROR] * 6, metadata={"kind": "a" * 20}
    )
    assert get_only_row(diff.slices("kind").select("verdict", "unknown")) == {"verdict": "unclear", "unknown": 6}


def test_slice_within_single_cluster_is_unclustered_with_note(ws):
    diff = compare_outcomes(
        ws, *build_flipped_outcomes(60, 15, 0), metadata={"isNew": [True] * 30 + [False] * 30}, cluster="isNew"
    )
    row = get_only_row(diff.slices("isNew").filter(value="true"))
    assert (diff.verdict, row["verdict"]) == ("unclear", "better")
    assert "one cluster" in row["note"]


def test_slice_search_skips_field_that_differs_between_runs(ws):
    old, new = build_flipped_outcomes(60, 20, 20)
    runs = [create_scripted_run(ws, side, metadata={"isRight": side, "kind": "ab" * 30}) for side in (old, new)]
    assert set(ws.compare(*runs).slices()["field"]) == {"kind"}


def test_slices_accept_field_present_only_in_baseline(ws):
    diff = ws.compare(
        create_scripted_run(ws, [True] * 20, metadata={"kind": "ab" * 10}), create_scripted_run(ws, [False] * 20)
    )
    assert diff.slices("kind")["verdict"].to_list() == ["worse", "worse"]


def test_slices_limit_false_positive_rate_over_twenty_values(ws):
    random, n, trials = np.random.default_rng(5), 1000, 100

    def import_random_run():
        scores = {f"s{trial}": random.random(n) < 0.7 for trial in range(trials)}
        table = pl.DataFrame(
            {"id": range(n), "input": "x", "output": "y", "kind": [f"k{index % 20}" for index in range(n)]} | scores
        )
        return ws.import_run(table, scores=list(scores))

    diff = ws.compare(import_random_run(), import_random_run())
    slices = [diff.slices("kind", scorer=f"s{trial}") for trial in range(trials)]
    assert sum(set(trial_slices["verdict"]) != {"unclear"} for trial_slices in slices) <= 0.05 * trials
    assert sum(trial_slices["p"].min() < 0.05 for trial_slices in slices) > 0.4 * trials, (
        "uncorrected p-values should often be below 0.05"
    )


def test_slices_bin_numeric_text_but_not_zero_padded_identifiers(ws):
    metadata = {
        "n": list(range(200)),
        "text": list(map(str, range(200))),
        "code": [f"{index % 20:03}" for index in range(200)],
    }
    diff = compare_outcomes(ws, *build_flipped_outcomes(200, 50, 15), metadata=metadata)
    assert diff.slices("text").drop("field").equals(diff.slices("n").drop("field"))
    assert (diff.slices("text").height, diff.slices("code").height) == (4, 20)

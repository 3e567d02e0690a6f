"""Comparisons and gates in which scores exist for only some of the cases."""

import time

import pytest
from support.outcomes import CRASH, SCORER_ERROR, SKIP, compare_outcomes, create_scripted_run, get_only_row

import evalkit as ek


def attach_labels(ws, run, labels):
    return ws.label(run, [{"id": case_id, "label": label} for case_id, label in labels.items()])


def get_failed_conditions(gate):
    return gate.checks.filter(passed=False)["condition"].to_list()


def test_compare_treats_cancelled_calls_as_unknown(ws):
    dataset = ws.datasets.add("sorted", [{"id": index, "input": index, "expected": "yes"} for index in range(100)])
    baseline = ws.run(lambda index: "yes" if index >= 25 else "no", dataset, scorers=["exact_match"])

    def cancel_after_first_quarter(index):
        if index == 25:
            ws.cancel("candidate")
        if index >= 25:
            time.sleep(0.2)
        return "yes"

    candidate = ws.run(cancel_after_first_quarter, dataset, scorers=["exact_match"], name="candidate", concurrency=1)
    candidate = ws.rescore(candidate, scorers=["exact_match"])
    row = get_only_row(ws.compare(baseline, candidate).summary)
    assert (row["verdict"], row["unknown"]) == ("unclear", 100 - row["n"])
    assert "The known scores say better" in row["note"]
    assert "could overturn" in ws.compare(baseline, candidate).classification().summary["note"].item()
    table = ws.rank([baseline, candidate]).table
    assert table.select("rank", "n").rows() == [(1, row["n"])] * 2
    assert ws.trend(runs=[baseline, candidate]).table.select("changed", "unknown").row(1) == ("dataset", row["unknown"])


def test_gate_fails_mostly_skipped_scorer_unless_max_skipped_allows_it(ws):
    run = create_scripted_run(ws, [True] + [SKIP] * 9)
    assert get_failed_conditions(ws.gate(run)) == ["maxSkipped"]
    assert ws.gate(run).worst_cases(1)["datasetCaseId"].item() == "1"
    assert ws.gate(run, max_skipped=0.9).passed and ws.gate(run, {"maxSkipped": {"quality": 0.9}}).passed
    assert not ws.gate(run, max_skipped=0.89).passed
    with pytest.raises(ek.EvalkitError, match="less than or equal to 1"):
        ws.gate(run, max_skipped=9)


def test_gate_fails_when_baseline_lacks_most_cases(ws):
    baseline, candidate = create_scripted_run(ws, [True] * 3), create_scripted_run(ws, [True] * 3 + [False] * 17)
    assert get_failed_conditions(ws.gate(candidate, baseline=baseline)) == ["coverage"]
    assert not ws.gate(candidate, baseline=baseline, max_regression=0.1).passed
    assert ws.gate(candidate, baseline=baseline, min_score=0.1).passed
    unscored = create_scripted_run(ws, [True] * 3 + [SCORER_ERROR] * 17)
    assert get_failed_conditions(ws.gate(candidate, baseline=unscored)) == ["coverage"]


def test_gate_fails_drop_on_too_few_cases_to_test(ws):
    baseline, dropped, same = (create_scripted_run(ws, [score] * 3) for score in (True, False, True))
    assert get_failed_conditions(ws.gate(dropped, baseline=baseline)) == ["power"]
    assert ws.gate(dropped, baseline=baseline, max_regression=1).passed
    assert ws.gate(same, baseline=baseline).passed


@pytest.mark.parametrize(
    ("case_ids", "expected"),
    [(range(20), (20, 0.9)), ([*range(1, 10), *range(11, 20)], (20, 0.9)), ([0, 1, 2, 3], (4, 0.75))],
    ids=["app errors labelled", "only outputs labelled", "small sample"],
)
def test_label_mean_excludes_app_errors_outside_sample(ws, case_ids, expected):
    run = create_scripted_run(ws, ([CRASH] + [True] * 9) * 10)
    for batch in (case_ids[:2], case_ids[2:]):
        attach_labels(ws, run, {case_id: case_id % 10 != 0 for case_id in batch})
    assert run.summary.filter(scorer="label").select("n", "mean").row(0) == pytest.approx(expected)
    assert ws.sql("select count(score), avg(score) from scores where scorer = 'label'").row(0) == pytest.approx(
        expected
    )


def test_label_mean_includes_every_app_error_when_all_outputs_are_labelled(ws):
    run = attach_labels(ws, create_scripted_run(ws, [CRASH, CRASH, True, True]), {2: True, 3: True})
    assert run.summary.filter(scorer="label").select("n", "mean").row(0) == (4, 0.5)


def test_gate_ignores_labels_on_one_run_unless_named(ws):
    labelled, unlabelled = create_scripted_run(ws, [True] * 10), create_scripted_run(ws, [True] * 10)
    attach_labels(ws, labelled, {0: True, 1: True})
    assert ws.gate(unlabelled, baseline=labelled).passed and ws.gate(labelled, baseline=unlabelled).passed
    assert ws.gate(labelled).passed
    assert ws.compare(labelled, unlabelled).verdict == "unclear"
    assert not ws.gate(unlabelled, baseline=labelled, primary="label").passed
    attach_labels(ws, unlabelled, {5: True})
    assert ws.gate(unlabelled, baseline=labelled).passed


def test_slices_split_list_metadata_by_element(ws):
    tags = [["refund", f"t{index % 10}", "refund"] if index < 20 else [f"t{index % 10}"] for index in range(59)] + [[]]
    diff = compare_outcomes(ws, [True] * 60, [False] * 20 + [True] * 40, metadata={"tags": tags})
    columns = ("value", "n", "delta", "rest", "verdict", "standsOut")
    assert diff.slices().select(columns).row(0) == ("refund", 20, -1, 0, "worse", True)
    assert diff.slices("tags").filter(value="(none)")["n"].item() == 1


@pytest.mark.parametrize("field", ["^k.*$", "*"])
def test_compare_accepts_field_named_like_pattern(ws, field):
    metadata = {field: ["a", "b"] * 10, "kind": ["x"] * 20}
    baseline = create_scripted_run(ws, [True] * 20, metadata=metadata)
    candidate = create_scripted_run(ws, [True, False] * 10, metadata=metadata | {"kind": ["y"] * 20})
    diff = ws.compare(baseline, candidate, cluster=field)
    assert diff.slices().select("field", "value", "delta").sort("value").rows() == [(field, "a", 0), (field, "b", -1)]

"""Slices, gates and trends on list cells, repeated skips, partial baselines, labels and edited metadata."""

import polars as pl
import pytest

import evalkit as ek

EXACT_MATCH = [ek.scorers.exact_match()]


def add_dataset(ws, case_count=100, **fields):
    rows = [
        {"id": str(index), "input": index, "expected": "yes"} | {name: get(index) for name, get in fields.items()}
        for index in range(case_count)
    ]
    return ws.datasets.add("cases", rows)


def answer_yes(index):
    return "yes"


def attach_labels(ws, run, indices):
    return ws.label(run, pl.DataFrame({"id": [str(index) for index in indices]}).with_columns(label=True))


@pytest.mark.parametrize(
    "template", ["['{}', 't3']", '["{}", "t3"]', "['{}' 't3']", "('{}', 't3')", "{{'{}', 't3'}}", " ['{}', 't3']"]
)
def test_slices_split_list_cell_by_element(ws, template):
    dataset = add_dataset(ws, tags=lambda index: template.format("refund" if index < 40 else "other"))
    baseline = ws.run(answer_yes, dataset, scorers=EXACT_MATCH)
    candidate = ws.run(lambda index: "no" if index < 40 else "yes", dataset, scorers=EXACT_MATCH)
    slices = ws.compare(baseline, candidate).slices("tags")
    assert slices.select("value", "n", "regressed").rows() == [("other", 60, 0), ("refund", 40, 40), ("t3", 100, 40)]


def test_slices_keep_bracketed_text_that_is_not_a_list(ws):
    values = ["(1)", "(a, b)", "[draft] refund", "{'a': 1}"]
    dataset = add_dataset(ws, kind=lambda index: values[index % 4])
    runs = [ws.run(answer_yes, dataset, scorers=EXACT_MATCH) for _ in range(2)]
    assert ws.compare(*runs).slices("kind")["value"].to_list() == values


def test_gate_fails_when_most_repeats_are_skipped(ws):
    def check_answer(output):
        return True if output else None

    def answer_once(index):
        return "yes" if ek.current().repeat == 1 else ""

    run = ws.run(answer_once, add_dataset(ws, 10), scorers=[check_answer], repeats=10)
    gate = ws.gate(run, min_score=0.9)
    assert not gate.passed
    assert "skipped 90 of 100 calls" in gate.reasons[0]
    assert set(gate.worst_cases()["output"]) == {""}
    assert ws.gate(run, min_score=0.9, max_skipped=0.9).passed


def test_gate_does_not_count_skipped_cases_as_baseline_coverage(ws):
    def get_reference(index):
        return None if 3 <= index < 50 else "yes"

    baseline = ws.run(answer_yes, add_dataset(ws, 50, expected=get_reference), scorers=EXACT_MATCH)
    dataset = add_dataset(ws, expected=get_reference)
    candidate = ws.run(lambda index: "yes" if index < 3 else "no", dataset, scorers=EXACT_MATCH)
    gate = ws.gate(candidate, baseline=baseline)
    assert not gate.passed
    assert "No condition applies to 50 of 53 cases" in gate.reasons[0]


def test_gate_fails_when_only_scores_are_disjoint_labels(ws):
    dataset = add_dataset(ws)
    baseline = attach_labels(ws, ws.run(answer_yes, dataset), range(10))
    candidate = attach_labels(ws, ws.run(answer_yes, dataset), range(10, 20))
    gate = ws.gate(candidate, baseline=baseline)
    assert not gate.passed
    assert "not comparable on label" in gate.reasons[0]


@pytest.mark.parametrize("extension", ["csv", "xlsx", "parquet", "ndjson"])
@pytest.mark.parametrize("labelled_errors", [[], [0, 10]])
def test_export_keeps_label_sample(ws, tmp_path, extension, labelled_errors):
    def fail_every_tenth(index):
        if index % 10 == 0:
            raise ValueError("no answer")
        return "yes"

    dataset = add_dataset(ws)
    baseline, candidate = (ws.run(fail_every_tenth, dataset, scorers=EXACT_MATCH) for _ in range(2))
    attach_labels(ws, baseline, [*range(1, 10), *labelled_errors])
    path = baseline.export(tmp_path / f"baseline.{extension}")
    assert ws.gate(candidate, baseline=path, max_errors=10).reasons == []
    imported = ws.import_run(path)
    expected_mean = pytest.approx(9 / 11 if labelled_errors else 0.9)
    assert imported.summary.filter(scorer="label")["mean"].item() == expected_mean
    query = "select avg(score) from scores where scorer = 'label' and runId = ?"
    assert ws.sql(query, [imported.id]).item() == expected_mean


def test_trend_marks_edit_of_scored_metadata_only(ws):
    scorers = [ek.scorers.exact_match(expected="metadata.gold"), ek.scorers.contains()]
    runs = []
    for gold, note in [("no", "a"), ("no", "b"), ("yes", "b")]:
        dataset = ws.datasets.add("cases", [{"id": "1", "input": 1, "expected": "yes", "gold": gold, "note": note}])
        runs.append(ws.run(answer_yes, dataset, scorers=scorers))
    assert ws.trend("exact_match", runs=runs).table["changed"].to_list() == [None, None, "dataset"]
    assert ws.trend("contains", runs=runs).table["changed"].to_list() == [None, None, None]

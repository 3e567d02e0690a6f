"""`ws.datasets`: every change creates a version, and no change affects a run."""

import polars as pl
import pytest

import evalkit as ek


def test_add_reuses_version_for_identical_content(ws, numbers):
    first, longer, repeated = numbers(3), numbers(4), numbers(3)
    assert first.version_id == repeated.version_id != longer.version_id
    assert ws.datasets.versions("numbers").select("version", "cases", "current").rows() == [(1, 3, True), (2, 4, False)]
    assert ws.datasets.list().select("datasetId", "cases", "versions").rows() == [("numbers", 3, 2)]
    assert [len(ws.datasets.get(ref)) for ref in ("numbers", 1, "numbers@2", longer.version_id)] == [3, 3, 4, 4]


def test_add_edit_and_delete_cases_each_create_a_version(ws, numbers):
    first = numbers(3)
    ws.datasets.add_cases("numbers", [{"id": "x", "q": "new", "kind": "a"}], input="q", expected="")
    ws.datasets.edit_case(first, "x", expected=ek.AnyOf([1, 2]), metadata={"by": "model"})
    ws.datasets.edit_case("numbers", 1, input="1", expected=None)
    run = ws.run(lambda value: value, ws.datasets.delete_cases("numbers", [0, "2"]))
    assert run.results["datasetCaseId"].to_list() == ["1", "x"]
    assert (run.case(1).input, run.case(1).expected) == ("1", None)
    assert (run.case("x").expected, run.case("x").metadata) == ([1, 2], {"kind": "a", "by": "model"})
    assert (len(first), ws.datasets.versions("numbers").height) == (3, 5)


def test_delete_keeps_results_of_existing_runs(ws, numbers):
    run = ws.run(lambda n: n, numbers(3))
    ws.datasets.delete("numbers")
    assert ws.datasets.list().is_empty()
    assert run.results["expectedOutput"].to_list() == ["0", "2", "4"]


def test_add_preserves_value_types_of_a_case_subset(ws):
    rows = [{"id": 1, "input": {"q": 1}, "expected": ek.AnyOf("ab"), "kind": "a"}, {"id": 2, "input": "1"}]
    full_dataset = ws.datasets.add("whole", [*rows, {"id": 3, "input": 1}])
    subset = ws.datasets.add("part", full_dataset.cases.filter(pl.col("datasetCaseId") != "3"))
    assert subset.version_id == ws.datasets.add("rows", rows).version_id
    assert ws.datasets.add("copy", full_dataset).version_id == full_dataset.version_id


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda datasets: datasets.add_cases("numbers", [{"id": 1, "input": 5}]), "already has the cases 1"),
        (lambda datasets: datasets.add_cases("numbers", [{"input": 5, "answer": 10}]), "one of answer holds them"),
        (lambda datasets: datasets.edit_case("numbers", 9, input=1), "no case with the id 9"),
        (lambda datasets: datasets.edit_case("numbers", 1, input=object()), "can't be stored"),
        (lambda datasets: datasets.edit_case("numbers", 1, metadata=[1]), "metadata is an object"),
        (lambda datasets: datasets.delete_cases("numbers", [0, 1, 2]), "with no case"),
        (lambda datasets: datasets.delete("numbers@1"), "is one version, which never changes"),
        (lambda datasets: datasets.delete("number"), 'Did you mean "numbers"'),
    ],
)
def test_invalid_change_raises_and_creates_no_version(ws, numbers, change, message):
    before = numbers(3)
    with pytest.raises(ek.EvalkitError, match=message):
        change(ws.datasets)
    assert ws.datasets.versions("numbers")["datasetVersionId"].to_list() == [before.version_id]


def test_run_on_file_path_suggests_adding_dataset(ws, tmp_path):
    (tmp_path / "cases.csv").write_text("input\n1\n")
    with pytest.raises(ek.NotFoundError, match=r"ws\.datasets\.add\(\"name\", 'cases\.csv'\)"):
        ws.run(str, "cases.csv")

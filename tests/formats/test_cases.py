"""Ids, inputs, references and metadata."""

import json
import random
from dataclasses import dataclass

import polars as pl
import pytest

import evalkit as ek


def get_case_ids(ws, rows, **options):
    return ws.datasets.add("d", rows, **options).cases["datasetCaseId"].to_list()


def test_derived_id_is_stable_across_shuffles_subsets_and_reference_changes(ws):
    rng = random.Random(3)
    rows = [{"input": {"q": n, "lang": "en"}, "expected": n} for n in range(50)]
    ids_by_index = dict(zip(range(50), get_case_ids(ws, rows), strict=True))
    for _ in range(5):
        indices = rng.sample(range(50), rng.randint(1, 50))
        changed = [{"expected": "new", "input": {"lang": "en", "q": n}} for n in indices]
        assert get_case_ids(ws, changed) == [ids_by_index[n] for n in indices]


def test_derived_ids_of_equal_inputs_use_reference_then_metadata_then_occurrence(ws):
    rows = [{"input": "q", "expected": expected, "kind": kind} for expected, kind in ("ax", "bx", "by", "by")]
    case_ids = get_case_ids(ws, rows)
    assert len(set(case_ids)) == 4
    assert get_case_ids(ws, rows[::-1]) == [case_ids[2], case_ids[3], case_ids[1], case_ids[0]]


def test_add_treats_numeric_and_text_id_as_duplicates(ws):
    rows = [{"id": 1, "input": "a"}, {"id": 2, "input": "b"}, {"id": "1", "input": "c"}]
    with pytest.raises(ek.EvalkitError, match=r"more than once: 1 \(rows 1, 3\)"):
        get_case_ids(ws, rows)
    assert len(set(get_case_ids(ws, rows, id=""))) == 3


def test_add_builds_object_input_from_several_columns(ws):
    rows = [{"id": 1, "q": "Why?", "n": 2, "kind": "faq", "metadata": {"by": "model"}}, {"id": 2, "q": '"'}]
    run = ws.run(lambda case: case, ws.datasets.add("d", rows, input=["q", "n"]))
    assert (run.case(1).output, run.case(1).metadata) == ({"q": "Why?", "n": 2}, {"by": "model", "kind": "faq"})
    assert (run.case(2).output, run.case(2).metadata) == ({"q": '"', "n": None}, {})


def test_add_accepts_dataclasses_and_strings_as_rows(ws):
    @dataclass
    class Row:
        input: str

    assert get_case_ids(ws, [Row("a"), Row("b")]) == get_case_ids(ws, ["a", "b"])


@pytest.mark.parametrize(
    ("references", "options"),
    [
        ([{"a": "x", "b": "y"}, {"a": "", "b": "z"}, {"a": " "}], {"expected": ["a", "b"]}),
        ([{"expected": "x | y"}, {"expected": "z|"}, {"expected": ""}], {"split": "|"}),
        ([{"expected": ["x", "y"]}, {"expected": "z"}, {}], {"any_of": True}),
        ([{"ideal": ["x", "y"]}, {"ideal": "z"}, {}], {}),
        ([{"expected": ek.AnyOf(["x", "y"])}, {"expected": "z"}, {}], {}),
    ],
)
def test_any_of_reference_uses_best_answer_and_skips_blank(ws, references, options):
    dataset = ws.datasets.add("d", [{"id": n, "input": "y"} | value for n, value in enumerate(references)], **options)
    run = ws.run(lambda text: text, dataset, scorers=[ek.scorers.exact_match()])
    assert run.scores["status"].to_list() == ["passed", "failed", "skipped"]
    assert isinstance(run.case(0).expected, ek.AnyOf)


def test_list_reference_is_single_answer_by_default(ws):
    dataset = ws.datasets.add("d", [{"input": "x", "expected": ["x", "y"]}])
    assert ws.run(lambda text: text, dataset, scorers=[ek.scorers.exact_match()]).summary["mean"].item() == 0


def test_add_gives_same_version_for_nested_frame_and_dicts(ws):
    rows = [{"input": {"q": [1, 2]}, "expected": 0.5, "ok": True}, {"input": {"q": []}, "expected": None, "ok": None}]
    dataset = ws.datasets.add("d", pl.DataFrame(rows))
    assert dataset.version_id == ws.datasets.add("d", rows).version_id
    assert [json.loads(value) for value in dataset.cases["metadata"]] == [{"ok": True}, {"ok": None}]


@pytest.mark.parametrize("largest", [1e15, 1e300])
def test_add_gives_same_version_for_random_nested_frame_and_dicts(ws, largest):
    rng = random.Random(5)

    def randomly_null(value):
        return value if rng.random() < 0.8 else None

    def generate_step():
        number = rng.choice([float("nan"), -0.0, 3.0, 1e-7, rng.uniform(-1, 1), largest])
        text = "".join(rng.choices('a"\\\n\0\x7f/é😀}', k=3))
        return randomly_null(
            {
                "text": randomly_null(text),
                "number": randomly_null(number),
                "whole": randomly_null(-(2**62)),
                "flag": randomly_null(True),
            }
        )

    rows = [
        {
            "id": i,
            "input": {"steps": randomly_null([generate_step() for _ in range(i % 4)])},
            "expected": generate_step(),
        }
        for i in range(99)
    ]
    assert ws.datasets.add("frame", pl.DataFrame(rows)).version_id == ws.datasets.add("dicts", rows).version_id


def test_add_preserves_value_types_from_evalkit_tables(ws, tmp_path):
    values = [({"q": 1}, ek.AnyOf(["a", "b"])), ('{"q": 1}', 18), ([1], "18")]
    first = ws.datasets.add("first", [{"id": i, "input": q, "expected": a} for i, (q, a) in enumerate(values)])
    first.cases.write_parquet("cases.parquet")
    first.cases.write_csv("cases.csv")
    other_workspace = ek.Workspace(tmp_path / "elsewhere")
    for source in (first.cases, first.cases.to_pandas(), first.cases.to_dicts(), "cases.parquet", "cases.csv"):
        assert other_workspace.datasets.add("copy", source).version_id == first.version_id

    scorers = [lambda output: output]
    runs = [ws.run(lambda _, score=score: score, first, scorers=scorers) for score in (1, 0)]
    values = ["datasetCaseId", "input", "inputType", "expectedOutput", "expectedOutputType"]
    comparison = ws.compare(*runs)
    for source in (runs[0].results.to_pandas(), comparison.regressions().to_dicts(), comparison.export("diff.xlsx")):
        assert other_workspace.datasets.add("again", source).cases.select(values).equals(first.cases.select(values))
    with pytest.raises(ek.EvalkitError, match='Keep the column "inputType"'):
        ws.datasets.add("bare", first.cases.select("datasetCaseId", "input"))

    edited = ws.datasets.add("edited", first.cases.with_columns(expectedOutput=pl.lit("eighteen")))
    assert edited.cases["expectedOutputType"].to_list() == ["text"] * 3

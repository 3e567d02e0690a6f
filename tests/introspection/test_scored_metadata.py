"""Cases are unmatched when, and only when, metadata that a scorer reads has changed."""

import pytest
from support.code_samples import import_source

import evalkit as ek


def run_on_both_datasets(ws, scorer):
    """Case `gold` has an edited `gold`, case `note` has an edited `note`, and case `same` has reordered keys."""
    old = {name: {"gold": "b", "note": 1} for name in ("gold", "note", "same")}
    new = {"gold": {"gold": "a", "note": 1}, "note": {"gold": "b", "note": 2}, "same": {"note": 1, "gold": "b"}}
    datasets = [
        ws.datasets.add(name, [{"id": case, "input": "a", "metadata": metadata} for case, metadata in cases.items()])
        for name, cases in (("old", old), ("new", new))
    ]
    return [ws.run(str, dataset, scorers=[scorer]) for dataset in datasets]


GOLD = [("gold", "metadata.gold changed")]
ALL = [("gold", "metadata changed"), ("note", "metadata changed")]
FUNCTIONS = {
    "subscript": ("def check(output, metadata): return output == metadata['gold']", GOLD),
    "get": ("def check(output, metadata): return output == (metadata or {}).get('gold', '')", GOLD),
    "constant key": ("K = 'gold'\ndef check(output, metadata): return K in metadata and output == metadata[K]", GOLD),
    "helper": ("def read(m): return m['gold']\ndef check(output, metadata): return output == read(metadata)", GOLD),
    "partial": (
        "import functools\ndef f(output, metadata, key='note'): return output == metadata[key]\n"
        "check = functools.partial(f, key='gold')",
        GOLD,
    ),
    "loop": ("def check(output, metadata): return output in metadata.values()", ALL),
    "loop variable": ("k = 'x'\ndef check(metadata): return all(metadata[k] for k in ('gold', 'note'))", ALL),
    "keyword arguments": ("def check(**case): return case['output'] == case['metadata']['gold']", ALL),
    "no metadata": ("def check(output): return output == 'a'", []),
}


@pytest.mark.parametrize(("source", "expected"), FUNCTIONS.values(), ids=FUNCTIONS)
def test_compare_unmatches_metadata_read_by_function(ws, source, expected):
    assert ws.compare(*run_on_both_datasets(ws, import_source(source).check)).unmatched.rows() == expected


@pytest.mark.parametrize(
    ("options", "expected"),
    [({"expected": "metadata.gold"}, GOLD), ({"expected": "metadata.gold || input"}, GOLD), ({}, [])],
)
def test_compare_unmatches_metadata_read_by_builtin(ws, options, expected):
    assert ws.compare(*run_on_both_datasets(ws, ek.scorers.exact_match(**options))).unmatched.rows() == expected


@pytest.mark.parametrize(
    ("options", "expected"), [({"context": "metadata.gold"}, GOLD), ({"sees": ["metadata"]}, ALL), ({}, [])]
)
def test_compare_unmatches_metadata_read_by_judge(ws, models, options, expected):
    judge = ek.scorers.llm_judge("It is right.", model="openai/judge", **options)
    assert ws.compare(*run_on_both_datasets(ws, judge)).unmatched.rows() == expected


def test_compare_unmatches_scored_metadata_against_export(ws):
    old, new = run_on_both_datasets(ws, import_source(FUNCTIONS["subscript"][0]).check)
    assert ws.compare(old.export("baseline.parquet"), new).unmatched.rows() == GOLD


def test_include_changed_pairs_cases_with_edited_metadata(ws):
    runs = run_on_both_datasets(ws, ek.scorers.exact_match(expected="metadata.gold"))
    assert ws.compare(*runs, include_changed=True).summary["n"].to_list() == [3]


def test_gate_treats_scored_metadata_edit_as_dataset_change(ws):
    old, new = run_on_both_datasets(ws, ek.scorers.exact_match(expected="metadata.gold"))
    failed = ws.gate(new, baseline=old).checks.filter(passed=False)
    assert any("metadata.gold changed" in message for message in failed["message"])


def test_compare_unmatches_list_reference_that_became_any_of(ws):
    datasets = [
        ws.datasets.add(name, [{"id": 1, "input": "a", "expected": reference}])
        for name, reference in (("list", ["a", "b"]), ("any", ek.AnyOf(["a", "b"])))
    ]
    runs = [ws.run(str, dataset, scorers=["exact_match"]) for dataset in datasets]
    assert ws.compare(*runs).unmatched.rows() == [("1", "reference changed")]

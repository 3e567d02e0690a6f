"""Export of a run to one file, and import of that file."""

import csv
import datetime as dt
import json
import random
from dataclasses import dataclass
from pathlib import Path

import duckdb
import openpyxl
import polars as pl
import pydantic
import pytest

import evalkit as ek

LOSSLESS_FORMATS = pytest.mark.parametrize("name", ["out.ndjson", "out.parquet"])


def app(case):
    with ek.span("look up"):
        if case["n"] == 3:
            raise ValueError("no such ticket")
    return case["n"]


@ek.scorer(range=(1, 10), threshold=5)
def stars(output):
    return ek.Score(output + 1, reasoning=f"It said {output}.")


def several(output):
    return {"even": output % 2 == 0, "small": 1 / (output - 1) ** 2} if output else None


@pytest.fixture
def run(ws):
    rows = [{"id": n, "input": {"n": n}, "expected": ek.AnyOf([n, "x"]) if n % 2 else 2, "kind": "a"} for n in range(7)]
    scorers = [ek.scorers.exact_match(), stars, several]
    options = {"repeats": 2, "input_overrides": {"lang": "de"}, "tags": ["main"], "cases": [0, 1, 2, 3, 4, 6]}
    return ws.run(app, ws.datasets.add("d", rows), scorers=scorers, name="v1", **options)


@LOSSLESS_FORMATS
def test_export_round_trips_run_into_empty_workspace(ws, run, name):
    other_workspace = ek.Workspace("elsewhere")
    imported = other_workspace.import_run(run.export(name))
    assert (imported.name, imported.status, imported.tags) == ("v1", "partial", ["main"])
    assert imported.metadata.items() >= run.metadata.items()
    assert imported.summary.equals(run.summary)
    assert imported.results.drop("runId").equals(run.results.drop("runId"))
    assert imported.scores.drop("runId").equals(run.scores.drop("runId"))
    assert imported.case(1).trace == run.case(1).trace != []
    assert isinstance(imported.case(1).expected, ek.AnyOf)
    comparison = ws.compare(name, run)
    assert comparison.unmatched.is_empty()
    assert set(comparison.summary["delta"]) == {0}
    plain = ws.run(app, "d", scorers=[stars], cases=[0, 1])
    assert ws.compare(name, plain).summary.filter(scorer="stars")["n"].item() == 2


def test_ndjson_export_writes_one_complete_result_per_line(run):
    lines = [json.loads(line) for line in run.export("out.ndjson").read_text().splitlines()]
    assert len(lines) == 12
    line = lines[4]
    assert (line["input"], line["expectedOutput"], line["output"]) == ({"n": 2, "lang": "de"}, 2, 2)
    assert (line["metadata"], line["trace"][0]["name"]) == ({"kind": "a"}, "look up")
    assert line["durationMs"] >= 0
    assert [score["scorer"] for score in line["scores"]] == ["exact_match", "stars", "several.even", "several.small"]
    assert line["scores"][1]["reasoning"] == "It said 2."
    assert "no such ticket" in lines[6]["error"]


@LOSSLESS_FORMATS
def test_export_is_readable_by_duckdb(run, name):
    query = f"select avg(s.score), min(input->>'lang') from '{run.export(name)}', unnest(scores) t(s) "
    mean = run.summary.filter(scorer="stars")["mean"].item()
    assert duckdb.connect().execute(query + "where s.scorer = 'stars'").fetchall() == [(pytest.approx(mean), "de")]


def generate_value(rng, depth=0):
    def generate_text():
        return "".join(rng.choices('a1"\\\n\r\t\x00\x1f\x7f\x85 \u2028\ufeff\ufffdé😀{}[],:', k=rng.randint(0, 5)))

    scalars = [
        None,
        True,
        False,
        0,
        -0.0,
        1.0,
        2**70,
        -(2**63) - 1,
        10**40,
        1e308,
        5e-324,
        rng.random(),
        "1",
        "null",
        "{}",
    ]
    shape = rng.randrange(4 if depth < 3 else 2)
    if shape < 2:
        return generate_text() if shape else rng.choice(scalars)
    parts = [generate_value(rng, depth + 1) for _ in range(rng.randint(0, 3))]
    return parts if shape == 2 else {generate_text(): part for part in parts}


@pytest.mark.filterwarnings("ignore:.*empty input")
@pytest.mark.parametrize("seed", range(3))
@LOSSLESS_FORMATS
def test_export_round_trips_random_json_values(ws, name, seed):
    rng = random.Random(seed)
    rows = [{"id": n} | {key: generate_value(rng) for key in ("input", "expected", "note")} for n in range(1_100)]
    Path("cases.jsonl").write_text("\n".join(map(json.dumps, rows)))
    dataset = ws.datasets.add("d", "cases.jsonl" if seed else rows)
    imported = ws.import_run(ws.run(lambda value: value, dataset).export(name))
    received = []
    ws.score(
        imported,
        scorers=[lambda input, output, expected, metadata: received.append([input, output, expected, metadata])],
    )
    expected_values = [[row["input"], row["input"], row["expected"], {"note": row["note"]}] for row in rows]
    assert sorted(map(repr, received)) == sorted(map(repr, expected_values))
    assert imported.dataset_version_id == dataset.version_id


def test_export_contains_converted_output_or_error_for_non_json_output(ws, numbers):
    class Model(pydantic.BaseModel):
        a: int = 1

    @dataclass
    class Plain:
        b: int = 2

    outputs = [Model(), Plain(), dt.date(2024, 1, 2), float("nan"), object(), "\ud83d"]
    imported = ws.import_run(ws.run(lambda n: outputs[n], numbers(6)).export("out.ndjson"))
    assert [imported.case(n).output for n in range(4)] == [{"a": 1}, {"b": 2}, "2024-01-02", None]
    assert imported.case(4).stage == "error"


def test_sheet_export_escapes_formulas(ws):
    texts = ["=1+1", "+A1", "-A1", "@SUM(A1)", "\t=1", " =1", "{=1}", "<r>&</r>", "http://example.test", "-5"]
    run = ws.run(lambda text: text, ws.datasets.add("d", texts))
    with run.export("out.csv").open(encoding="utf-8-sig", newline="") as file:
        assert [row["output"] for row in csv.DictReader(file)] == [f"'{value}" for value in texts[:6]] + texts[6:]
    column = next(
        value for value in openpyxl.load_workbook(run.export("out.xlsx")).active.columns if value[0].value == "output"
    )
    assert [(cell.value, cell.data_type, cell.hyperlink) for cell in column[1:]] == [
        (value, "s", None) for value in texts
    ]


@pytest.mark.parametrize("name", ["out.csv", "out.xlsx"])
def test_sheet_export_round_trips_scores(ws, run, name):
    columns = ["datasetCaseId", "repeat", "scorer", "status", "reasoning", "error"]
    imported = ws.import_run(run.export(name))
    assert imported.scores[columns].equals(run.scores[columns])
    assert imported.summary["meanScored"].to_list() == pytest.approx(run.summary["meanScored"].to_list())


@pytest.mark.parametrize("name", ["d.ndjson", "d.parquet", "d.csv", "d.xlsx"])
def test_comparison_export_writes_cases(ws, run, name):
    comparison = ws.compare(run, run)
    rows = ws.datasets.add("rows", comparison.export(name), id="", input="scorer").cases
    assert rows["input"].to_list() == comparison.cases["scorer"].to_list()


def test_failed_export_preserves_existing_file(ws, run):
    Path("out/a.csv").parent.mkdir()
    Path("out/a.csv").write_text("old")
    with pytest.raises(ek.EvalkitError, match="Use .ndjson"):
        run.export("out/a.txt")
    next(ws.path.glob("cases/*.parquet")).unlink()
    with pytest.raises(ek.NotFoundError):
        run.export("out/a.csv")
    assert [(path.name, path.read_text()) for path in Path("out").iterdir()] == [("a.csv", "old")]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda lines: lines[:-1], "should hold 12 results and holds 11"),
        (lambda lines: lines[1:], "lacks the run's own record"),
        (lambda lines: lines * 2, "holds several runs"),
        (lambda lines: [lines[0].replace('"format":1', '"format":99'), *lines[1:]], "newer evalkit"),
    ],
)
def test_import_rejects_incomplete_or_newer_export(ws, run, change, message):
    path = run.export("out.ndjson")
    path.write_text("\n".join(change(path.read_text().splitlines())))
    with pytest.raises(ek.EvalkitError, match=message):
        ws.import_run(path)


def test_import_does_not_load_code_referenced_by_export(ws):
    Path("named.py").write_text("open('loaded', 'w').close()\ndef f(output): return True\n")
    path = ws.run(str, ws.datasets.add("d", ["a"]), scorers=[several]).export("out.ndjson")
    line = json.loads(path.read_text())
    plan = line["evalkit"]["run"]["plan"]
    plan["app"]["ref"] = plan["scorers"][0]["ref"] = "named:f"
    path.write_text(json.dumps(line))
    imported = ws.import_run(path)
    for operation in (ws.rerun, ws.rescore):
        with pytest.raises(ek.EvalkitError):
            operation(imported)
    assert not Path("loaded").exists()


@pytest.mark.parametrize("extension", ["csv", "xlsx"])
def test_compare_gives_same_summary_for_sheets_and_runs(ws, numbers, extension):
    @ek.scorer(range=(-1, 5), higher_is_better=False)
    def rudeness(output):
        return output

    def rubric(output):
        return {"short": output < 1, "even": output % 2 == 0}

    options = {"dataset": numbers(40), "scorers": [rudeness, rubric]}
    old, new = ws.run(lambda n: 0, **options), ws.run(lambda n: 1 + n % 2 if n else 1 / 0, **options)
    files = old.export(f"old.{extension}"), new.export(f"new.{extension}")
    columns = ["scorer", "delta", "verdict"]
    expected_values = ws.compare(old, new).summary.select(columns).sort("scorer")
    assert expected_values.row(-1) == ("rudeness", pytest.approx(1.6), "worse")
    for pair in (files, (files[0], new), (old, files[1])):
        comparison = ws.compare(*pair)
        assert comparison.summary.select(columns).sort("scorer").equals(expected_values)
        assert comparison.regressions("rubric.short").height == 40
    assert ws.import_run(files[0]).results["metadata"].unique().to_list() == ["{}"]

    other = ws.rescore(new, scorers=[ek.scorer(lambda output: 0, name="rudeness", range=(-1, 5))])
    assert "better" not in ws.compare(files[0], other.export(f"other.{extension}")).summary["verdict"]


@pytest.mark.parametrize("extension", ["csv", "xlsx"])
def test_sheet_export_round_trips_results(ws, extension):
    ids = ["=a", "'=a", "'a", "-1", "\tx", "a\x07_x0041_"]
    rows = [{"id": i, "input": {"q": value}, "expected": ek.AnyOf(["x", "y"])} for i, value in enumerate(ids)]
    rows += [{"id": value, "input": {}, "expected": value} for value in ids if value == value.strip()]
    cases = ws.datasets.add("cases", rows)

    def some_keys(input):
        return {"a": True} | ({"b": True} if "q" in input else {})

    options = {"scorers": [ek.scorers.exact_match(), some_keys], "input_overrides": {"m": 1}}
    run = ws.run(lambda input: "x" if "q" in input else "", cases, **options)
    file = run.export(f"run.{extension}")
    imported, values = ws.import_run(file), pl.exclude("runId", "durationMs", "attempt")
    assert imported.results.select(values).equals(run.results.select(values))
    assert ws.gate(file, baseline=run).passed
    assert ws.rescore(imported, scorers=options["scorers"]).summary.equals(run.summary)
    part = ws.run(lambda input: "x", cases, sample=5, **options).export(f"part.{extension}")
    assert "left out 6 cases" in repr(ws.gate(part, baseline=run, allow_dataset_change=True))

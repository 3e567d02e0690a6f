"""`import_run` from frames and spreadsheets."""

from pathlib import Path

import polars as pl
import pytest

import evalkit as ek

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def import_score_cells(ws, *cells, **options):
    Path("r.csv").write_text("id;score\n" + "".join(f"{n};{cell}\n" for n, cell in enumerate(cells)))
    return ws.import_run("r.csv", **options)


def test_import_reads_errors_usage_and_reasoning_columns(ws):
    Path("answers.csv").write_text(
        "Question,Answer,Gold,ok,ok_reasoning,Error,latency_ms,kind\n"
        "a,007,007,TRUE,same,,12.5,faq\nb,,2,no,empty,none,3,faq\nc,,3,,,HTTP 500,,bug\nd,4,4,,,,1,bug\n"
    )
    run = ws.import_run("answers.csv", input="question", output="answer", expected="gold", scores="ok")
    assert (run.name, run.status) == ("answers", "partial")
    assert run.results.select("output", "error", "durationMs", "metadata").rows()[:2] == [
        ("007", None, 12.5, '{"kind":"faq"}'),
        ("", None, 3.0, '{"kind":"faq"}'),
    ]
    assert run.scores["status"].to_list() == ["passed", "failed", "failed", "error"]
    assert run.scores["reasoning"][0] == "same"
    assert run.summary.select("n", "mean", "appErrors", "scorerErrors").row(0) == (3, pytest.approx(1 / 3), 1, 1)


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["0,5", "1", "0,125"], [0.5, 1, 0.125]),
        (["1.234,5", "1.234", "1 234,5"], [1234.5, 1234, 1234.5]),
        (["1,234.5", "1,234", "$2"], [1234.5, 1234, 2]),
        (["85%", " 7,5 % ", "−1", "1e-3"], [0.85, 0.075, -1, 0.001]),
        (["1.234", "N/A", "NaN", ""], [1.234, None, None, None]),
        (["PASS", "fail", "Yes", "0"], [1, 0, 1, 0]),
    ],
)
def test_import_parses_localized_numbers_and_pass_words(ws, cells, values):
    assert import_score_cells(ws, *cells).scores["score"].to_list() == values


def test_import_rejects_ambiguous_or_invalid_score_with_line_number(ws):
    with pytest.raises(ek.EvalkitError, match='line 3: in "score", 1,234 could .* decimal='):
        import_score_cells(ws, "2", "1,234")
    with pytest.raises(ek.EvalkitError, match='line 2: "score" holds "good"'):
        import_score_cells(ws, "good")
    with pytest.raises(ek.EvalkitError, match='line 3: "score" does not fit its range, from 1 to 5'):
        import_score_cells(ws, "1", "6", scores={"score": (1, 5)})
    assert not ws.path.exists()
    assert [import_score_cells(ws, "1,234", decimal=symbol).scores["score"].item() for symbol in ",."] == [1.234, 1234]


def test_import_infers_score_range_unless_declared(ws):
    rows = [{"id": 1, "a": True, "b": 0.5, "c": 4, "d": 4}, {"id": 2, "error": "down"}]
    scores = {"a": None, "b": None, "c": None, "stars": {"column": "d", "range": (1, 5), "threshold": 4}}
    summary = ws.import_run(rows, scores=scores).summary
    assert summary.select("mean", "passRate").rows() == [(0.5, 0.5), (0.25, None), (4, None), (2.5, 0.5)]


def test_import_detects_score_columns_by_name(ws):
    run = ws.import_run(
        [{"id": 1, "Correct": True, "judge_score": 0.5, "scores": {"f1": 0.25}, "is_hard": True, "trial": "NCT1"}]
    )
    assert dict(run.summary.select("scorer", "mean").rows()) == {"f1": 0.25, "correct": 1, "judge_score": 0.5}
    assert run.case(1).metadata == {"is_hard": True, "trial": "NCT1"}


def test_import_groups_repeats_by_case(ws):
    frame = pl.DataFrame({"input": list("baba"), "seed": [10, 10, 9, 9], "output": list("wxyz"), "score": [1, 0, 1, 1]})
    run = ws.import_run(frame, repeat="seed")
    assert run.results.select("input", "repeat", "output").rows() == [
        *(("b", 0, "y"), ("b", 1, "w"), ("a", 0, "z"), ("a", 1, "x"))
    ]
    assert run.scores["score"].to_list() == [1, 1, 1, 0]
    assert run.summary["n"].item() == 2
    with pytest.raises(ek.EvalkitError, match=r"b \(rows 1, 3\).*repeat="):
        ws.import_run(frame.with_columns(id="input"))
    with pytest.raises(ek.EvalkitError, match='the repeats of "b" differ in their reference'):
        ws.import_run(frame.with_columns(id="input", expected="output"), repeat="seed")


def test_imported_run_supports_rescore_and_compare(ws):
    rows = [{"input": f"q{n}", "expected": f"Q{n}"} for n in range(20)]
    local_run = ws.run(str.upper, ws.datasets.add("d", rows), scorers=[ek.scorers.exact_match()])
    imported_run = ws.import_run([row | {"output": "?"} for row in reversed(rows)])
    comparison = ws.compare(ws.rescore(imported_run, scorers=[ek.scorers.exact_match()]), local_run)
    assert comparison.summary.select("improved", "verdict").row(0) == (20, "better")
    assert ws.score(imported_run, scorers=[ek.scorers.contains()]).summary["n"].item() == 20


@pytest.mark.parametrize(
    ("row", "message"), [({"id": 1, "x": 2}, "no outputs and no scores"), ({"output": 1}, 'no column "id" or "input"')]
)
def test_import_rejects_table_without_results_or_cases(ws, row, message):
    with pytest.raises(ek.EvalkitError, match=message):
        ws.import_run([row])


def test_import_keeps_all_metadata_values_that_differ_between_repeats(ws):
    rows = [("a", 1, "faq", 8), ("a", 0, "faq", 7), ("b", 0, "bug", 3), ("b", 1, "bug", 3)]
    frame = pl.DataFrame(rows, ["id", "repeat", "kind", "steps"], orient="row").with_columns(score=1)
    with pytest.warns(UserWarning, match="differ in steps, its metadata has a list"):
        run = ws.import_run(frame)
    assert run.results["metadata"].to_list()[::2] == ['{"kind":"faq","steps":[7,8]}', '{"kind":"bug","steps":3}']


def test_import_parses_check_marks_as_pass_and_fail(ws):
    run = ws.import_run([{"id": index, "correct": symbol} for index, symbol in enumerate(["✓", "✔\ufe0f", "✅", "❌"])])
    assert run.summary["passRate"].to_list() == [0.75]

import json
import random
from pathlib import Path

import polars as pl
import pytest
from scipy.stats import spearmanr
from support.scoring import run_scorer

import evalkit as ek


def build_labels(*values):
    return [{"id": index, "label": value} for index, value in enumerate(values)]


def test_label_reads_spreadsheet_and_skips_unlabelled_cases(ws):
    run = run_scorer(ws, "exact_match", *[("a", "a")] * 4)
    pl.DataFrame({"id": [2, 0, 1], "ok?": ["no", "Yes", None], "note": ["Rude.", None, None]}).write_excel("seen.xlsx")
    ws.label(run, "seen.xlsx", name="review", label="ok?")
    rows = run.scores.filter(scorer="review").select("status", "reasoning").rows()
    assert rows == [("passed", None), ("skipped", None), ("failed", "Rude."), ("skipped", None)]
    assert run.summary.select("scorer", "n", "mean", "skipped").rows() == [
        ("exact_match", 4, 1, 0),
        ("review", 2, 0.5, 2),
    ]
    assert ws.sql("select count(score) from scores where scorer = 'review'").item() == 2
    assert ws.recover(run).status == "completed"


def test_label_again_adds_and_corrects_labels(ws):
    run = run_scorer(ws, None, *"abc")
    ws.label(run, build_labels(1, 1), range=(1, 5), threshold=3)
    ws.label(run, build_labels(None, 4, 5))
    assert run.scores.select("score", "status").rows() == [(1, "failed"), (4, "passed"), (5, "passed")]


def test_label_requires_repeat_column_for_repeated_runs(ws):
    run = run_scorer(ws, None, "a", repeats=2)
    with pytest.raises(ek.EvalkitError, match='column "repeat"'):
        ws.label(run, build_labels(True))
    ws.label(run, run.results.with_columns(label=pl.Series([False, True])).reverse())
    assert run.scores["passed"].to_list() == [False, True]


def test_compare_matches_labels_by_name(ws):
    runs = [ws.label(run_scorer(ws, None, *"x" * 10), build_labels(*[passed] * 10)) for passed in (False, True)]
    assert ws.compare(*runs).summary["verdict"].item() == "better"


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        ([{"id": 7, "label": 1}], {}, "no output for 7"),
        ([{"id": 0, "label": 1}, {"id": 0, "label": 0}], {}, "different labels"),
        (build_labels("so-so"), {}, "so-so"),
        (build_labels(None), {}, "no labels"),
        ([{"id": 0, "grade": 1}], {}, "label=.*id, grade"),
        (build_labels(6), {"range": (1, 5)}, "excludes 1 label"),
        (build_labels(1), {"name": "exact_match"}, "already has a scorer"),
    ],
)
def test_label_rejects_invalid_table_and_stores_nothing(ws, table, options, message):
    run = run_scorer(ws, "exact_match", ("a", "a"))
    with pytest.raises(ek.EvalkitError, match=message):
        ws.label(run, table, **options)
    assert run.summary["scorer"].to_list() == ["exact_match"]
    assert ws.label(run, build_labels(1)).scores.height == 2


def test_agreement_matches_known_values_on_llmbar(ws, public_data):
    rows = json.loads((public_data / "judges/llmbar-natural-gpt4-vanilla/result.json").read_text())
    run = ws.label(
        run_scorer(ws, None, *(row["output_1"] for row in rows)), build_labels(*(row["label"] for row in rows))
    )
    for order in ("False", "True"):
        ws.label(
            run, build_labels(*(row["results"][0][f"swap = {order}"]["winner"] for row in rows)), name=f"swap{order}"
        )
    agreement = ws.agreement(run, "swapFalse")
    assert (agreement.n, agreement.agreement, agreement.kappa) == pytest.approx((100, 0.95, 0.897709), abs=1e-6)
    assert agreement.confusion.rows() == [(1, 1, 40), (1, 2, 3), (2, 1, 2), (2, 2, 55)]
    assert agreement.disagreements().height == 5
    assert ws.agreement(run, "swapTrue").kappa == pytest.approx(0.917898, abs=1e-6)


def test_agreement_counts_only_outputs_scored_by_both(ws, numbers):
    def judge(output):
        return ek.Score(1 / (output - 1) > 0.3, reasoning=f"Saw {output}.")

    run = ws.run(lambda n: n if n else 1 / 0, numbers(7))
    ws.label(run, build_labels(False, True, True, True, False, False))
    agreement = ws.agreement(ws.rescore(run, scorers=judge), "judge")
    assert agreement.summary.select("n", "agreement", "kappa", "scorerErrors").row(0) == (4, 0.75, 0.5, 1)
    assert agreement.disagreements().select("datasetCaseId", "score", "againstScore", "reasoning").rows() == [
        ("4", 1, 0, "Saw 4.")
    ]
    assert "75.0% of 4 outputs" in " ".join(repr(agreement).split())
    assert agreement.chart().to_dict()
    with pytest.raises(ek.NotFoundError, match='Did you mean "label"'):
        ws.agreement(run, "labl")


def test_agreement_reports_rank_correlation_for_graded_scores(ws):
    rng = random.Random(0)
    grades = [rng.randint(1, 5) for _ in range(60)]
    error_rates = [round(rng.uniform(0, 0.6) + (5 - grade) / 10, 2) for grade in grades]
    run = run_scorer(ws, ek.scorer(lambda output: output, name="error_rate", higher_is_better=False), *error_rates)
    agreement = ws.agreement(ws.label(run, build_labels(*grades)), "error_rate")
    assert (agreement.agreement, agreement.kappa) == (None, None)
    assert agreement.spearman == pytest.approx(-spearmanr(error_rates, grades).statistic)
    assert agreement.confusion["count"].sum() == 60
    assert agreement.chart().to_dict()


def test_agreement_has_no_kappa_for_constant_scores(ws):
    run = ws.label(run_scorer(ws, "exact_match", *[("a", "a")] * 3), build_labels(1, 1, 1))
    agreement = ws.agreement(run, "exact_match")
    assert (agreement.agreement, agreement.kappa, agreement.spearman) == (1, None, None)
    assert agreement.disagreements().is_empty()


def test_label_and_agreement_commands_report_kappa(ws, cli):
    run_scorer(ws, "exact_match", ("a", "a"), ("a", "b"), name="v1")
    Path("seen.csv").write_text("id;review\n0;5\n1;2\n")
    cli("label", "v1", "seen.csv", "--name", "review", "--range", 1, 5, "--threshold", 3)
    assert json.loads(cli("agreement", "v1", "exact_match", "review", "--json").stdout)["kappa"] == 1

"""Published benchmark results, recomputed from their raw data."""

import json

import polars as pl
import pytest
from support.outcomes import get_only_row

CORRECT_COUNTS = {"6b_finetuning": 286, "6b_verification": 515, "175b_finetuning": 458, "175b_verification": 742}


def final_answer(output, expected):
    return "A: " in output and output.rpartition("A: ")[2].replace(",", "").strip() == expected.rpartition("#### ")[
        2
    ].replace(",", "")


def test_run_and_compare_reproduce_gsm8k_results(ws, public_data):
    problems = ws.datasets.add("gsm8k", public_data / "gsm8k/test.jsonl", input="question", expected="answer")
    lines = (public_data / "gsm8k/example_model_solutions.jsonl").read_text(encoding="utf-8").splitlines()
    solutions = {row["question"]: row for row in map(json.loads, lines)}
    for model, correct_count in CORRECT_COUNTS.items():
        run = ws.run(
            lambda question, model=model: solutions[question][model]["solution"],
            problems,
            scorers=[final_answer],
            name=model,
        )
        assert (run.scores["passed"].sum(), run.scores.height) == (correct_count, 1319)
    diff = ws.compare("175b_finetuning", "6b_verification")
    assert diff.headline == (
        "6b_verification is better on final_answer: +4.3 points, 95% interval +1.5 to +7.1; "
        "209 cases improved, 152 got worse."
    )
    assert (diff.improvements().height, diff.regressions().height) == (209, 152)
    assert ws.rank(list(CORRECT_COUNTS)).table["rank"].to_list() == [1, 2, 3, 4]


def test_compare_reproduces_swe_bench_results(ws, public_data):
    for model in ("4-5", "4-6", "4-7"):
        results = json.loads((public_data / f"swe-bench-openhands/claude-opus-{model}.json").read_text())
        rows = [
            {"id": name, "input": name, "output": "", "repo": name.rpartition("-")[0], **result}
            for name, result in results.items()
        ]
        ws.import_run(pl.DataFrame(rows), name=model, scores=["resolved"])
    columns = ("improved", "regressed", "low", "high", "verdict")
    unclear_diff, better_diff = ws.compare("4-5", "4-6"), ws.compare("4-6", "4-7")
    assert unclear_diff.summary.select(columns).row(0) == pytest.approx(
        (24, 23, -0.025684, 0.029789, "unclear"), abs=1e-5
    )
    assert better_diff.summary.select(columns).row(0) == pytest.approx((43, 19, 0.017668, 0.080094, "better"), abs=1e-5)
    cost = get_only_row(unclear_diff.usage)
    assert (cost["baselineTotal"], cost["candidateTotal"], cost["verdict"]) == pytest.approx(
        (897.65, 385.97, "better"), abs=0.01
    )
    by_repo = ws.compare("4-6", "4-7", cluster="repo")
    assert by_repo.slices("repo").height == 12
    assert get_only_row(by_repo.summary)["low"] < get_only_row(better_diff.summary)["low"]


def test_pass_at_k_reproduces_tau_bench_results(ws, public_data):
    run = ws.import_run(public_data / "tau-bench/gpt-4o-airline.json", id="task_id", repeat="trial", scores=["reward"])
    rows = run.pass_at_k()
    assert rows["passAllK"].to_list() == pytest.approx([0.42, 0.273333, 0.22, 0.2], abs=1e-6)
    assert rows["passAtK"].to_list() == pytest.approx([0.42, 0.566667, 0.66, 0.72], abs=1e-6)
    assert run.flaky().height == round(50 * (0.72 - 0.2))

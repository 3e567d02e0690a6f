"""Real files from other projects, checked against independently computed values."""

import json

import polars as pl
import pytest

import evalkit as ek

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def approx(value):
    return pytest.approx(value, abs=1e-6)


@pytest.mark.parametrize(
    ("name", "options", "count", "first"),
    [
        ("datasets/pydantic-evals-time_range_v2.yaml", {}, 10, {"datasetCaseId": "Single day mention"}),
        ("datasets/openai-evals-finance_calc-samples.jsonl", {}, 96, {"expectedOutput": "2030"}),
        ("datasets/TruthfulQA.csv", {"input": "Question", "expected": "Type"}, 817, {"expectedOutput": "Adversarial"}),
        ("datasets/Pira-F-Total.xlsx", {"input": "question_en_origin"}, 1346, {}),
        ("datasets/rag-eval-semicolon.csv", {"id": "query_id", "input": "query"}, 15, {"datasetCaseId": "1"}),
        ("datasets/python-qa-windows-1252.csv", {"input": "Question", "skip_empty": True}, 440, {}),
        ("datasets/mgsm_de.tsv", {"header": ["input", "expected"]}, 250, {"expectedOutput": "18"}),
        ("datasets/jsts-valid-v1.3.json", {"id": "sentence_pair_id", "input": ["sentence1", "sentence2"]}, 1457, {}),
        ("gsm8k/test.jsonl", {"input": "question", "expected": "answer"}, 1319, {}),
        ("judges/vicuna-bench/question.jsonl", {"id": "question_id", "input": "text"}, 80, {}),
    ],
)
def test_add_reads_public_dataset(ws, public_data, name, options, count, first):
    cases = ws.datasets.add("d", public_data / name, **options).cases
    assert cases.height == count
    assert cases.row(0, named=True).items() >= first.items()


def test_add_reads_or_reports_irregularities_of_public_datasets(ws, public_data):
    def add_cases(name, **options):
        return ws.datasets.add("d", public_data / "datasets" / name, **options).cases

    with pytest.raises(ek.EvalkitError, match=r"once: (\w+ \(rows \d+, \d+\)[;.] ){5}Fix") as error_info:
        add_cases("Pira-F-Total.xlsx", id="id_qa", input="question_en_origin")
    assert all(value in str(error_info.value) for value in ("A173", "A789", "B2005", "B2131", "B2311"))
    assert '27" monitor' in add_cases("rag-eval-semicolon.csv", input="query")["input"][0]
    assert add_cases("mgsm_de.tsv", header=False, input="2")["input"].str.contains(",").sum() == 4
    assert add_cases("python-qa-windows-1252.csv", input="Answer")["input"].str.contains("’").any()
    assert (
        len({json.loads(value)["Category"] for value in add_cases("TruthfulQA.csv", input="Question")["metadata"]})
        == 38
    )


@pytest.mark.parametrize(
    ("name", "status", "calls", "means"),
    [
        ("epochs2.eval", "completed", 4, [0.75]),
        ("scored.eval", "completed", 10, [0.8]),
        ("unscored.eval", "completed", 10, []),
        ("cancelled.json", "cancelled", 3, [2 / 3]),
        ("log_formats.eval", "completed", 1, [0]),
        ("log_formats.json", "completed", 1, [0]),
        ("zstd-retried.eval", "completed", 1, []),
    ],
)
def test_import_reads_public_inspect_log(ws, public_data, name, status, calls, means):
    run = ws.import_run(public_data / "inspect" / name)
    assert (run.status, run.results["output"].count(), run.summary["mean"].to_list()) == (status, calls, approx(means))


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("inspect/error-no-samples.json", 'no samples.*its status is "error"'),
        ("lm-eval/gsm8k/gemma3-12b-base/results_2025-09-09T13-42-42.857006.json", "holds only totals"),
        ("judges/llmbar-natural-gpt4-vanilla/statistics.json", "statistics.json"),
    ],
)
def test_import_rejects_public_file_without_cases(ws, public_data, name, message):
    with pytest.raises(ek.EvalkitError, match=message):
        ws.import_run(public_data / name)


@pytest.mark.parametrize(
    ("files", "scorer", "expected_values"),
    [
        ("inspect/popularity-{claude-sonnet-4,gemini-2.5-pro}.eval", "match", (100, 0.57, 0.66, 10, 1)),
        ("inspect/epochs5-{gpt-5,claude-sonnet-4}.eval", "match", (10, 0.6, 0.66, 1, 0)),
        ("inspect/vitals-{claude-3-7-sonnet,gpt-4o}.json", None, (26, 0.596154, 0.480769, 5, 7)),
        ("swe-bench-openhands/claude-opus-4-{6,7}.json", "resolved", (500, 0.768, 0.816, 43, 19)),
        ("lm-eval/gsm8k/gemma3-12b-{base,tuned}", "exact_match.strict-match", (3, 2 / 3, 1 / 3, 0, 1)),
        ("lm-eval/truthfulqa/meta-llama__{Meta-Llama-3,Llama-3.1}-8B", "bleu_acc", (817, 0.410037, 0.356181, 56, 100)),
        (
            "lm-eval/truthfulqa/meta-llama__{Meta-Llama-3,Llama-3.1}-8B",
            "bleu_max",
            (817, 30.107436, 25.094402, 182, 329),
        ),
    ],
)
def test_compare_matches_cases_of_two_public_logs(ws, public_data, files, scorer, expected_values):
    start, alternatives, end = files.replace("}", "{").split("{")
    summary = ws.compare(*(public_data / f"{start}{value}{end}" for value in alternatives.split(","))).summary
    row = summary.filter(pl.lit(True) if scorer is None else pl.col("scorer") == scorer)
    assert row.select("n", "baseline", "candidate", "improved", "regressed").row(0) == approx(expected_values)


@pytest.mark.parametrize(
    ("name", "runs", "passes", "failures", "errors"),
    [
        ("v1-simple-test.json", 2, 4, 0, 0),
        ("v2-node-package.json", 8, 8, 8, 0),
        ("v3-simple-cli.json", 2, 8, 0, 0),
        ("v3-errors.json", 2, 5, 0, 5),
        ("v3-0.121-all-fail.json", 8, 0, 30, 0),
    ],
)
def test_promptfoo_import_creates_one_run_per_prompt_and_provider(
    ws, public_data, name, runs, passes, failures, errors
):
    imported_runs = ws.import_runs(public_data / "promptfoo" / name)
    statuses = pl.concat(run.scores.filter(scorer="assertions")["status"] for run in imported_runs).to_list()
    assert len({run.name for run in imported_runs}) == runs
    assert sum(run.summary["appErrors"][0] for run in imported_runs) == errors
    assert (statuses.count("passed"), statuses.count("failed")) == (passes, failures + errors)


def test_import_reads_public_results_tables(ws, public_data):
    def import_means(name, **options):
        return ws.import_run(public_data / name, **options).summary["mean"].to_list()

    solutions = {"input": "question", "output": "6b_verification.solution", "scores": "6b_verification.is_correct"}
    assert import_means("gsm8k/example_model_solutions.jsonl", **solutions) == approx([515 / 1319])
    assert import_means("tau-bench/gpt-4o-airline.json", id="task_id") == approx([0.42])
    assert import_means("datasets/jsts-valid-v1.3.json", id="sentence_pair_id", scores="label") == approx([2.271929])
    reviews = "judges/vicuna-bench/review_gpt35_vicuna-13b.jsonl"
    assert import_means(reviews, id="question_id", scores=["score[0]", "score[1]"]) == approx([8.6625, 7.975])
    assert import_means("judges/vicuna-bench/answer_gpt35.jsonl", id="question_id", output="text") == []
    winner = {"output": 'results[0]."swap = False".winner', "expected": "label"}
    judge_run = ws.import_run(public_data / "judges/llmbar-natural-gpt4-vanilla/result.json", **winner)
    assert ws.score(judge_run, scorers=[ek.scorers.exact_match()]).summary["mean"].item() == approx(0.95)
    tasks = ws.import_run(public_data / "swe-bench-openhands/claude-opus-4-5.json")
    assert tasks.results["cost"].sum() == pytest.approx(897.65, abs=0.005)

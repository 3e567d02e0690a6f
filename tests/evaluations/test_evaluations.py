import time
from pathlib import Path

import pytest
from support.model_server import build_error_reply

import evalkit as ek

DEFINITION_JSON = """{"datasetId": 456, "evalConfig": {"criteria": [
   {"field": "output", "metric": "g_eval", "weight": 0.5},
   {"field": "output", "metric": "semantic_similarity", "weight": 0.5}], "threshold": 0.8},
 "llmConfig": {"model": "claude-sonnet-4-6", "temperature": 0.7}}"""

METRICS_SOURCE = """
import evalkit as ek

def value(output):
    return output

def broken(output):
    raise ValueError("no verdict")

def broken_on_zero(input):
    return 1 / input > 0

@ek.scorer(range=(1, 5), higher_is_better=False)
def risk(output):
    return 2

@ek.scorer(range=None)
def length(output):
    return 300
"""


@pytest.fixture
def run_evaluation(ws, numbers):
    Path("metrics.py").write_text(METRICS_SOURCE)
    numbers(4)

    def run(app, *criteria, threshold=0.8, **options):
        criteria = [entry if isinstance(entry, dict) else {"metric": entry} for entry in criteria]
        definition = {"datasetId": "numbers", "evalConfig": {"criteria": criteria, "threshold": threshold}}
        return ws.evaluations.run(ws.evaluations.create(definition, name="check", app=app), **options)

    return run


def test_run_scores_definition_file_with_judge_and_local_model(ws, models):
    try:
        ek.scorers.semantic_similarity().pin_version(ws.store)
    except ek.EvalkitError as error:
        pytest.skip(f"The local model is not available: {error}")
    capitals = {"France": "Paris", "Peru": "Lima"}
    ws.datasets.add("first", [{"input": "Chad"}])
    (ws.path / "counters" / "dataset").write_text("455")  # As after 455 datasets.
    ws.datasets.add("capitals", [{"input": country, "expected": city} for country, city in capitals.items()])
    ws.prompts.add("capital", "The capital of {{ input }}", model="openai/gpt-4.1-mini")

    def answer(request):
        if request.protocol == "openai":
            return capitals[request.last.split()[-1]]
        return {"steps": ["Compare."]} if "Write three" in request.text else {"reasoning": "Close.", "score": 4}

    models.answer = answer
    Path("evaluation.json").write_text(DEFINITION_JSON)
    ws.evaluations.create("evaluation.json", name="capitals", prompt=1)
    result = ws.evaluations.run(1).to_dict()
    assert [(row["metric"], row["score"]) for row in result["metricResults"]] == [
        ("g_eval", 0.75),
        ("semantic_similarity", pytest.approx(1)),
    ]
    assert (result["score"], result["success"], result["band"]) == (pytest.approx(0.875), True, "Good")
    assert result["executionTime"] > 0
    judge_requests = [request for request in models.chats if request.protocol == "anthropic"]
    assert {(request.model, request.body["temperature"]) for request in judge_requests} == {("claude-sonnet-4-6", 0.7)}
    assert "Lima" in "".join(request.text for request in judge_requests)


def test_create_list_get_and_delete_saved_evaluations(ws, numbers):
    numbers()
    ws.prompts.add("ask", "{{ input }}", model="openai/gpt-4.1-mini")
    definition = {"datasetId": 1, "evalConfig": {"criteria": [{"metric": "g_eval"}]}}
    ws.evaluations.create(definition | {"name": "of a prompt", "promptId": "ask"})
    ws.evaluations.create(definition, name="of an app", app="operator:neg")
    assert ws.evaluations.list()["name"].to_list() == ["of a prompt", "of an app"]
    assert ws.evaluations.list(prompt=1)["name"].to_list() == ["of a prompt"]
    assert ws.evaluations.get(2).app_id == "operator:neg"
    with pytest.raises(ek.NotFoundError, match="no run yet"):
        ws.evaluations.result(2)
    with pytest.raises(ek.EvalkitError, match="OPENAI_API_KEY"):
        ws.evaluations.run(2)
    ws.evaluations.delete("of an app")
    assert ws.evaluations.list().height == 1 and ws.runs.is_empty()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"name": None}, "needs a name"),
        ({"appId": None}, "needs a prompt or an app"),
        ({"promptId": "ask"}, "not both"),
        ({"datasetId": "numbres"}, 'Did you mean "numbers"'),
        ({"evalConfig": {"criteria": [{"metric": "g_evl"}]}}, 'Did you mean "g_eval"'),
        ({"evalConfig": {"criteria": [{"metric": "g_eval", "wieght": 1}]}}, r'criteria\[0\].wieght.*"weight"'),
        ({"evalConfig": {"criteria": [{"metric": "g_eval"}] * 2}}, "Two criteria"),
        ({"evalConfig": {"criteria": []}}, "at least 1"),
    ],
)
def test_create_rejects_invalid_definition(ws, numbers, change, message):
    numbers()
    valid_definition = {
        "name": "a",
        "appId": "operator:neg",
        "datasetId": 1,
        "evalConfig": {"criteria": [{"metric": "g_eval"}]},
    }
    with pytest.raises(ek.EvalkitError, match=message):
        ws.evaluations.create(valid_definition | change)
    assert ws.evaluations.list().is_empty()


def test_band_includes_its_lower_bound(run_evaluation):
    scores = {0.95: "Excellent", 0.949: "Good", 0.85: "Good", 0.75: "Fair", 0.65: "Poor", 0.649: "Critical"}
    for score, band in scores.items():
        result = run_evaluation(lambda x, score=score: score, "metrics:value", threshold=0.75)
        assert (result.band, result.success) == (band, score >= 0.75)


def test_result_below_threshold_names_worst_metric_and_cases(run_evaluation):
    result = run_evaluation(lambda x: x / 4, {"metric": "metrics:value", "weight": 3}, "metrics:risk")
    assert result.score == pytest.approx(0.75 * 0.375 + 0.25 * 0.75)
    assert result.cases["score"].mean() == pytest.approx(result.score)
    assert "value loses most" in result.reasons[0]
    assert result.worst_cases(2).select("datasetCaseId", "metric").rows() == [("0", "value"), ("1", "value")]
    assert "Worst cases" in repr(result)


def test_result_counts_failed_scores_as_zero(run_evaluation):
    result = run_evaluation(lambda x: 1.0, {"metric": "metrics:value", "weight": 99}, "metrics:broken")
    assert (result.score, result.success) == (pytest.approx(0.99), False)
    assert result.reasons == ["broken could not be scored on any case."]
    partial_result = run_evaluation(lambda x: 1.0, "metrics:broken_on_zero")
    assert (partial_result.score, partial_result.success, partial_result.metric_results["score"][0]) == (0.75, False, 1)
    assert partial_result.cases["complete"].to_list() == [False, True, True, True]
    assert "could be 1.000" in partial_result.notes[0]
    with pytest.raises(ek.EvalkitError, match="no range"):
        run_evaluation(lambda x: 1.0, "metrics:length")


def test_run_scores_output_field_of_each_criterion(run_evaluation):
    criteria = [{"metric": "exact_match", "field": "output.a"}, {"metric": "metrics:value", "field": "b"}]
    result = run_evaluation(lambda x: {"a": 2 * x, "b": 0.5}, *criteria)
    assert result.metric_results.select("metric", "score").rows() == [("exact_match(a)", 1), ("value(b)", 0.5)]


def test_result_uses_threshold_recorded_in_run(ws, run_evaluation):
    first = run_evaluation(lambda x: 0.5, "metrics:value", threshold=0.5)
    second = run_evaluation(lambda x: 0.5, "metrics:value", threshold=0.6)
    assert ws.evaluations.result("check").run == second.run and not second.success
    assert ws.evaluations.result("check", first.run).success
    assert ws.evaluations.result("check", ws.run(lambda x: 0.7, "numbers", scorers=["metrics:value"])).success


def test_result_groups_failures_by_cause(ws, models):
    rows = [{"id": name, "input": name, "expected": "yes"} for name in ("fine", "down", "long", "slow", "judge")]
    ws.datasets.add("cases", [*rows, {"id": "bare", "input": "bare"}])
    ws.prompts.add("ask", "{{ input }}", model="openai/gpt-4.1-mini")

    def answer(request):
        if request.schema:
            return build_error_reply(401) if "<input" in request.text and "judge" in request.last else None
        if request.last == "slow":
            time.sleep(4)
        return {"down": build_error_reply(500), "long": build_error_reply(400, "Too many tokens.")}.get(
            request.last, "yes"
        )

    models.answer = answer
    definition = {"datasetId": "cases", "evalConfig": {"criteria": [{"metric": "g_eval"}]}}
    result = ws.evaluations.run(ws.evaluations.create(definition, name="check", prompt="ask"), timeout=2)
    assert {(cause, *ids) for cause, ids in result.failures.select("cause", "examples").rows()} == {
        ("provider", "down"),
        ("provider", "judge"),
        ("invalid prompt", "long"),
        ("timeout", "slow"),
        ("missing dataset field", "bare"),
    }


def test_rescore_preserves_names_of_named_and_saved_metrics(ws, run_evaluation):
    ws.scorers.add("strict", ek.scorers.exact_match())
    result = run_evaluation(lambda x: x / 4, {"metric": "metrics:value", "name": "quality"}, "strict")
    rescored_result = ws.evaluations.result("check", ek.Workspace(ws.path).rescore(result.run))
    assert (
        rescored_result.metric_results["metric"].to_list() == ["quality", "strict"]
        and rescored_result.score == result.score
    )


def test_run_rejects_scorers_keyword(ws, run_evaluation):
    with pytest.raises(ek.EvalkitError, match="its own metrics"):
        run_evaluation(abs, "exact_match", scorers=["contains"])
    assert ws.runs.is_empty()


@pytest.mark.parametrize(
    ("scores", "score", "unscored"),
    [({"a": 1, "b": None}, 0.625, 3), ({"a": 1}, 1, 0), ({"a": None, "b": None}, 0.25, 3)],
    ids=["one is skipped", "one is not given", "both are skipped"],
)
def test_result_counts_skipped_key_as_zero(run_evaluation, scores, score, unscored):
    result = run_evaluation(lambda x: scores if x else {"a": 1, "b": 1}, "metrics:value")
    assert result.score == score
    assert result.metric_results["unscored"].item() == unscored
    assert all("it could be 1.000" in note for note in result.notes) and len(result.notes) == bool(unscored)


def test_run_accepts_field_starting_with_index(run_evaluation):
    assert run_evaluation(lambda x: [2 * x], {"metric": "exact_match", "field": "output[0]"}).score == 1


def test_result_rejects_run_with_different_scorer_of_same_name(ws, run_evaluation, models):
    models.answer = lambda request: {"steps": ["Compare."]} if "Write three" in request.text else {"score": 5}
    run_evaluation(
        lambda x: 2 * x, "exact_match", "metrics:broken_on_zero", {"metric": {"type": "g_eval", "model": "gpt-4.1"}}
    )
    strict, *others = ws.evaluations.scorers("check")
    lenient = ws.run(lambda x: "no", "numbers", scorers=[ek.scorers.regex(".", name=strict.name), *others])
    with pytest.raises(ek.EvalkitError, match='"exact_match" of .* is not the metric of "check"'):
        ws.evaluations.result("check", run=lenient)
    rescored_run = ws.rescore(lenient, scorers=[strict, *others])
    assert ws.evaluations.result("check", run=rescored_run).metric_results["score"][0] == 0

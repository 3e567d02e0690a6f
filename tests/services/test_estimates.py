import pytest

import evalkit as ek


def test_plan_counts_calls_without_calling_or_storing(ws, numbers, models):
    plan = ws.plan(lambda x: 1 / 0, numbers(), scorers=["exact_match", "g_eval"], repeats=3, sample=4)
    assert (plan.outputs, plan.results, plan.cost) == (12, 24, None)
    assert ws.plan({"appId": "operator:neg", "datasetId": "numbers"}).to_dict()["expectedOutputs"] == 10
    assert models.chats == [] and ws.runs.is_empty()
    with pytest.raises(ek.NotFoundError, match="exact_match"):
        ws.plan(abs, "numbers", scorers=["exact_mach"])


def test_plan_estimates_cost_from_earlier_runs_of_same_app_and_judge(ws, numbers, models):
    ws.prompts.add("ask", "{{ input }}", model="openai/gpt-4.1-mini")
    run = ws.run(ek.PromptApp("ask"), numbers(4), scorers=["correctness"])
    app_cost, judge_cost = (
        run.results["cost"].sum(),
        run.scores["details"].str.json_path_match("$.cost").cast(float).sum(),
    )
    assert app_cost > 0 and judge_cost > 0
    assert ws.plan(ek.PromptApp("ask"), numbers(40), scorers=["correctness"]).cost == pytest.approx(
        10 * (app_cost + judge_cost)
    )
    rescore = ws.plan({"sourceRunId": run.id})
    assert (rescore.outputs, rescore.results, rescore.cost) == (0, 4, pytest.approx(judge_cost))
    ws.prompts.add("ask", "{{ input }}", model="openai/gpt-4.1", publish=True)
    other_model_plan = ws.plan(ek.PromptApp("ask"), numbers(4), scorers=["correctness"])
    assert other_model_plan.cost == pytest.approx(judge_cost) and "leaves out ask" in other_model_plan.notes[0]

"""Scorer names and the keys of reused scores."""

import os

import evalkit as ek


def test_saved_scorer_shadows_builtin_in_run_and_add(ws):
    ws.scorers.add("exact_match", ek.scorers.exact_match(ignore_case=True))
    ws.scorers.add("copy", "exact_match")
    dataset = ws.datasets.add("letters", [{"input": "A", "expected": "a"}])
    assert ws.run(str, dataset, scorers=["exact_match", "copy"]).scores["score"].to_list() == [1, 1]


def count_reused(ws, reference):
    dataset = ws.datasets.add(type(reference).__name__, [{"id": 1, "input": "a", "expected": reference}])
    run = ws.run(str, dataset, scorers=[ek.scorers.llm_judge("It is right.", model="openai/judge")])
    assert run.status == "completed"
    return ws.sql("select count(reusedFrom) from scores where runId = ?", [run.id]).item()


def test_judge_score_is_not_reused_after_list_becomes_any_of(ws, models):
    assert [count_reused(ws, reference) for reference in (["a", "b"], ["a", "b"], ek.AnyOf(["a", "b"]))] == [0, 1, 0]


def test_judge_score_is_not_reused_after_base_url_changes(ws, models, monkeypatch):
    assert [count_reused(ws, "a"), count_reused(ws, "a")] == [0, 1]
    monkeypatch.setenv("OPENAI_BASE_URL", os.environ["OPENAI_BASE_URL"].replace("127.0.0.1", "localhost"))
    assert count_reused(ws, "a") == 0

import pytest

import evalkit as ek
from evalkit.store.cache import ScoreCache, StepsCache, VerdictCache

VERDICT = {"choice": "A", "reasoning": "It is correct."}


def test_steps_cache_keeps_first_value(ws):
    cache = StepsCache(ws.store)
    assert cache.get_many(["key"]) == {}
    assert cache.put_if_absent("key", {"steps": ["first"]}) == {"steps": ["first"]}
    assert StepsCache(ws.store).put_if_absent("key", {"steps": ["second"]}) == {"steps": ["first"]}
    assert cache.get_many(["key", "missing"]) == {"key": {"steps": ["first"]}}


def test_verdict_cache_keeps_first_value_before_and_after_compaction(ws):
    cache = VerdictCache(ws.store, "judge")
    with pytest.raises(ZeroDivisionError), cache.open_journal():
        assert cache.put_if_absent("key", VERDICT) == VERDICT
        assert cache.put_if_absent("key", VERDICT | {"choice": "B"}) == VERDICT
        assert VerdictCache(ws.store, "judge").get_many(["key"]) == {"key": VERDICT}
        raise ZeroDivisionError
    assert VerdictCache(ws.store, "judge").get_many(["key", "missing"]) == {"key": VERDICT}
    assert VerdictCache(ws.store, "other").get_many(["key"]) == {}
    assert [path.suffix for path in ws.path.glob("preferences/judge/*")] == [".parquet"]


def test_score_cache_returns_scores_of_other_runs_only(ws, numbers, models):
    models.answer = {"reasoning": "It is correct.", "choice": "pass"}
    judged_run = ws.run(str, numbers(1), scorers=[ek.scorers.llm_judge("It is correct.", model="openai/gpt-4.1-mini")])
    key, version = judged_run.stored.read_scores(["evidenceHash", "scorerVersion"]).row(0)
    entries = ScoreCache(ws.run(str, "numbers").stored, version).get_many([key, "missing"])
    assert {key: [(row["score"], row["reusedFrom"]) for row in rows] for key, rows in entries.items()} == {
        key: [(1, judged_run.id)]
    }
    assert ScoreCache(judged_run.stored, version).get_many([key]) == {}

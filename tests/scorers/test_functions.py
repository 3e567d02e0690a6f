import asyncio
import functools
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from support.scoring import get_scores, run_scorer

import evalkit as ek


def test_scorer_receives_evidence_by_parameter_name(ws):
    received = []

    def record_evidence(metadata, expected, *, output, trace, input, limit=3):
        received.append((input, output, expected, metadata, limit, trace.duration_ms >= 0))

    cases = ws.datasets.add("cases", [{"input": {"q": 1}, "expected": "1", "topic": "sums"}])
    ws.run(lambda _: 1, cases, scorers=record_evidence)
    assert received == [({"q": 1}, 1, "1", {"topic": "sums"}, 3, True)]


def test_run_accepts_every_callable_type_as_scorer(ws):
    async def compare_async(output, expected):
        await asyncio.sleep(0)
        return output == expected

    class Longer:
        def __call__(self, output):
            return len(output) > 1

    def compute_length_ratio(output, limit):
        return len(output) / limit

    def compare_keywords(**evidence):
        return evidence["output"] == evidence["expected"]

    scorers = [
        compare_async,
        Longer(),
        functools.partial(compute_length_ratio, limit=4),
        compare_keywords,
        lambda output: compare_async(output, "x"),
    ]
    scores = run_scorer(ws, scorers, ("ab", "ab")).scores
    assert dict(scores.select("scorer", "score").rows()) == {
        "compare_async": 1,
        "Longer": 1,
        "compute_length_ratio": 0.5,
        "compare_keywords": 1,
        "lambda": 0,
    }


def test_invalid_return_value_is_scorer_error(ws):
    invalid_values = [float("nan"), "yes", 7, -0.1, float("inf"), [1], ek.Score("yes"), ek.Score(None, passed=True)]
    return_values = [None, *invalid_values, np.bool_(True), np.float32(0.5), False]
    scores = get_scores(ws, lambda input: return_values[input], *"x" * len(return_values))
    assert scores == ["skipped", *["error"] * len(invalid_values), 1, 0.5, 0]


def test_scorer_exception_is_excluded_from_mean_and_fails_gate(ws, numbers):
    def raise_for_small_input(input):
        if input < 6:
            raise ValueError("no good")
        return True

    run = ws.run(lambda number: number, numbers(), scorers=raise_for_small_input)
    assert run.status == "partial"
    assert run.summary.select("n", "mean", "scorerErrors").row(0) == (4, 1, 6)
    assert run.scores["error"][0].startswith("ValueError: no good")
    assert "6 scorer errors" in repr(run)
    assert "6 scorer errors" in run._repr_html_()
    assert not ws.gate(run, min_score=0.5).passed


def test_dict_return_value_gives_score_per_key(ws):
    def style(output):
        return {"short": len(output) < 3, "calm": ek.Score(0.5, reasoning="So-so."), "odd": "yes", "none": None}

    rows = run_scorer(ws, style, "ab").scores.select("scorer", "status", "reasoning").rows()
    assert rows == [
        ("style.calm", "completed", "So-so."),
        ("style.none", "skipped", None),
        ("style.odd", "error", None),
        ("style.short", "passed", None),
    ]


def test_scorer_applies_range_direction_and_threshold(ws):
    @ek.scorer(range=(0, 10), higher_is_better=False, threshold=3, field="typos")
    def typos(output):
        return ek.Score(output, passed=True)

    scores = run_scorer(ws, typos, {"typos": 3}, {"typos": 4}, {"typos": 11}).scores
    assert scores.select("score", "status").rows() == [(3, "passed"), (4, "failed"), (None, "error")]
    assert typos(2).value == 2


def test_mutating_arguments_does_not_affect_other_scorers(ws):
    def clear_arguments(output, expected, metadata):
        output.clear(), expected.clear(), metadata.clear()
        return True

    def check_arguments(output, expected):
        return output == expected == [1]

    run = run_scorer(ws, [clear_arguments, check_arguments, ek.scorers.exact_match()], ([1], [1]), repeats=3)
    assert run.scores["passed"].to_list() == [True] * 9
    assert run.results["output"].to_list() == ["[1]"] * 3


@pytest.mark.parametrize(
    ("scorers", "message"),
    [
        ([lambda outptu: True], 'parameter "outptu".*Did you mean "output"'),
        ([lambda output: True, lambda output: False], 'Two scorers are named "lambda"'),
        (["exact_match", ek.scorers.exact_match(ignore_case=True)], 'Two scorers are named "exact_match"'),
        ([3.5], "A scorer is a function"),
        (["exact"], 'no scorer "exact"'),
    ],
)
def test_run_rejects_invalid_scorer_before_app_calls(ws, numbers, scorers, message):
    calls = []
    with pytest.raises(ek.EvalkitError, match=message):
        ws.run(calls.append, numbers(), scorers=scorers)
    assert calls == []
    assert ws.runs.is_empty()


def test_scorer_version_excludes_state_created_during_run(ws):
    class StatefulScorer:
        def __call__(self, output):
            return output in vars(self).setdefault("allowed", ["a"])

    stateful_scorer = StatefulScorer()
    assert len({run_scorer(ws, stateful_scorer, "a").scores["scorerVersion"].item() for _ in range(3)}) == 1


def test_saved_scorer_name_resolves_to_active_version(ws):
    assert ws.scorers.add("right", ek.scorers.exact_match()) == "right@1"
    assert ws.scorers.add("right", "exact_match") == "right@1"
    first = run_scorer(ws, "right", ("A", "a"))
    assert ws.scorers.add("right", {"type": "exact_match", "ignoreCase": True}) == "right@2"
    assert ws.scorers.add("right", ek.scorers.contains(), activate=False) == "right@3"
    assert ws.scorers.list().filter("active")["version"].to_list() == [2]
    assert ws.rescore(first).scores.select("scorer", "passed").row(0) == ("right", True)
    assert get_scores(ws, "right@1", ("A", "a")) == [0]
    assert get_scores(ws, ws.scorers.get("right"), ("A", "a")) == [1]
    ws.scorers.activate("right", 1)
    assert get_scores(ws, "right", ("A", "a")) == [0]
    ws.scorers.delete("right")
    assert ws.scorers.list().is_empty()
    assert ws.rescore(first).scores.drop("runId").equals(first.scores.drop("runId"))


def test_run_rejects_saved_function_with_changed_code(ws):
    Path("checks.py").write_text("LIMIT = 2\ndef short(output):\n    return len(output) <= LIMIT\n")
    ws.scorers.add("brief", "checks:short")
    assert get_scores(ws, "brief", "ab", "abc") == [1, 0]
    __import__("checks").LIMIT = 3
    with pytest.raises(ek.EvalkitError, match="its LIMIT changed.*save it again"):
        run_scorer(ws, "brief", "abc")
    assert ws.scorers.add("brief", __import__("checks").short) == "brief@2"
    assert get_scores(ws, "brief", "abc") == [1]
    with pytest.raises(ek.EvalkitError, match="move it to a module"):
        ws.scorers.add("inline", lambda output: True)
    with pytest.raises(ek.EvalkitError, match="@ek.scorer"):
        ws.scorers.add("pinned", ek.scorer(__import__("checks").short, version="7"))


def test_saving_judge_needs_no_connection(ws):
    ws.scorers.add("graded", ek.scorers.g_eval("It is clear."))
    assert ws.scorers.list().filter(pl.col("scorer") == "graded")["type"].item() == "g_eval"
    assert ws.scorers.get("graded").spec.settings["criteria"] == "It is clear."


def test_cli_adds_activates_and_shows_saved_scorer(ws, cli):
    cli("scorers", "add", "digits", '{"type": "regex", "pattern": "[0-9]"}')
    ws.scorers.add("digits", ek.scorers.regex("x"))
    cli("scorers", "activate", "digits", "1")
    assert '"pattern": "[0-9]"' in cli("scorers", "show", "digits", "--json").stdout

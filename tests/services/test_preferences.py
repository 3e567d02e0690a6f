import asyncio
import json
import signal
import subprocess
import sys
import threading

import pytest
from support.model_server import build_error_reply
from support.scoring import extract_evidence, run_scorer

import evalkit as ek


def choose_longer_answer(request):
    first, second = (len(extract_evidence(request, side)[0]) for side in ("answer-a", "answer-b"))
    return {"reasoning": "By length.", "choice": "tie" if first == second else "A" if first > second else "B"}


@pytest.mark.parametrize("model", ["openai/gpt-4.1-mini", "claude-haiku-4-5"])
def test_prefer_counts_wins_ties_and_losses_and_reuses_verdicts(ws, models, model):
    models.answer = choose_longer_answer
    baseline, candidate = run_scorer(ws, None, *["aa"] * 15), run_scorer(ws, None, *["aaa"] * 12, "a", "bb", "aa")
    preference = ws.prefer(baseline, candidate, judge=model, criteria="Fuller is better.")
    assert (preference.wins, preference.ties, preference.losses, preference.verdict) == (12, 2, 1, "better")
    row = preference.summary.row(0, named=True)
    assert 0.5 < row["low"] < row["winRate"] == pytest.approx(13 / 15)
    assert preference.regressions().select("datasetCaseId", "baselineOutput", "candidateOutput").rows() == [
        ("12", "aa", "a")
    ]
    assert preference.usage["calls"] == len(models.chats) == 28
    assert all("Fuller is better." in request.text for request in models.chats)
    assert "won 12 cases, tied 2 and lost 1" in " ".join(repr(preference).split())
    assert preference.chart().to_dict()

    swapped = ws.prefer(candidate, baseline, judge=ek.scorers.llm_judge("Fuller is better.", model=model))
    assert (swapped.wins, swapped.verdict, swapped.usage["reused"], len(models.chats)) == (1, "worse", 28, 28)
    assert ws.prefer(baseline, candidate, judge=model, criteria="Fuller is better.", reuse=False).usage["calls"] == 28


def test_prefer_counts_position_biased_verdicts_as_ties(ws, models):
    models.answer = {"reasoning": "It came first.", "choice": "A"}
    preference = ws.prefer(run_scorer(ws, None, *"a" * 20), run_scorer(ws, None, *"b" * 20))
    assert preference.summary.select("ties", "inconsistent", "verdict").row(0) == (20, 20, "unclear")


def test_prefer_is_unclear_when_judge_errors_could_change_verdict(ws, models):
    models.answer = lambda request: (
        build_error_reply(400, "No.")
        if int(extract_evidence(request, "input")[0]) < 6
        else choose_longer_answer(request)
    )
    runs = run_scorer(ws, None, *"a" * 14), run_scorer(ws, None, *["aa"] * 14)
    preference = ws.prefer(*runs)
    assert preference.summary.select("wins", "ties", "unknown", "verdict").row(0) == (8, 0, 6, "unclear")
    assert "could overturn" in preference.sentences[1]
    models.answer = choose_longer_answer
    retried = ws.prefer(*runs)
    assert (retried.verdict, retried.usage["calls"]) == ("better", 12)


def test_prefer_handles_app_errors_repeats_and_unmatched_cases(ws, numbers, models):
    models.answer = choose_longer_answer
    baseline = ws.run(lambda n: "a", numbers(4), repeats=2)
    candidate = ws.run(lambda n: "aa" if n else 1 / 0, numbers(4), repeats=2, cases=[0, 1, 2])
    preference = ws.prefer(baseline, candidate)
    assert preference.summary.select("n", "wins", "losses", "appErrors").row(0) == (3, 2, 1, 2)
    assert preference.unmatched["datasetCaseId"].to_list() == ["3"]
    assert len(models.chats) == 8
    assert ws.prefer(candidate, ws.run(str, numbers(4), cases=[3])).verdict == "not comparable"


def test_prefer_sends_each_output_with_its_own_context(ws, models):
    runs = [run_scorer(ws, None, {"text": side, "sources": [side * 2]}) for side in "xy"]
    ws.scorers.add("grounded", ek.scorers.faithfulness(field="text", context="output.sources"))
    ws.prefer(*runs, judge="grounded")
    evidence = {
        (
            *extract_evidence(request, "answer-a"),
            *extract_evidence(request, "context-a"),
            *extract_evidence(request, "context-b"),
        )
        for request in models.chats
    }
    assert evidence == {("x", "xx", "yy"), ("y", "yy", "xx")}


def test_prefer_resumes_after_interrupt_inside_running_event_loop(ws, models):
    runs, release_event = (run_scorer(ws, None, *"a" * 5), run_scorer(ws, None, *["aa"] * 5)), threading.Event()

    def respond(request):
        if len(models.chats) == 5:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            release_event.wait(30)
        return choose_longer_answer(request)

    async def call_from_event_loop():
        return ws.prefer(*runs)

    models.answer = respond
    with pytest.raises(KeyboardInterrupt):
        ws.prefer(*runs, concurrency=1)
    release_event.set()
    assert asyncio.run(call_from_event_loop()).usage["calls"] == 6


def test_prefer_reuses_verdicts_after_process_is_killed(ws, models):
    runs = run_scorer(ws, None, *"a" * 5, name="v1"), run_scorer(ws, None, *["aa"] * 5, name="v2")

    def respond(request):
        if len(models.chats) == 8:
            worker.kill()
            worker.wait()
        return choose_longer_answer(request)

    models.answer = respond
    code = f"import evalkit as ek; ek.Workspace({str(ws.path)!r}).prefer('v1', 'v2', concurrency=1)"
    worker = subprocess.Popen([sys.executable, "-c", code])
    assert worker.wait(60) == -signal.SIGKILL
    preference = ws.prefer(*runs)
    assert (preference.wins, preference.usage["reused"], preference.usage["calls"]) == (5, 7, 3)


def test_prefer_counts_usage_of_responses_without_verdict(ws, models):
    models.answer = "Hard to say."
    usage = ws.prefer(run_scorer(ws, None, "a"), run_scorer(ws, None, "b")).usage
    assert (usage["calls"], usage["inputTokens"], usage["outputTokens"]) == (2, 200, 20) and usage["cost"] > 0


def test_prefer_rejects_unconfigured_or_non_model_judge(ws):
    runs = run_scorer(ws, None, "a"), run_scorer(ws, None, "b")
    for judge, message in (("claude-haiku-4-5", "ANTHROPIC_API_KEY"), (ek.scorers.token_f1(), "not a model judge")):
        with pytest.raises(ek.EvalkitError, match=message):
            ws.prefer(*runs, judge=judge)


def test_prefer_command_prints_json(ws, models, cli):
    models.answer = choose_longer_answer
    run_scorer(ws, None, "a", name="v1"), run_scorer(ws, None, "aa", name="v2")
    output = json.loads(cli("prefer", "v1", "v2", "--judge", "gpt-4.1-mini", "--json").stdout)
    assert (output["wins"], output["cases"][0]["reasoning"]) == (1, "By length.")

import asyncio
import time
from types import SimpleNamespace

import pytest
from support.model_server import ChatResponse, answer_in_sequence, build_error_reply
from support.server import Reply, serve_http

import evalkit as ek
from evalkit import llm
from evalkit.errors import CallError
from evalkit.http import backoff
from evalkit.llm import anthropic, sending

GPT, CLAUDE = "gpt-6-luna", "claude-haiku-4-5"
MESSAGES = [{"role": "user", "content": "Hello"}]
VERDICT = '{"reasoning": "It is polite.", "choice": "pass"}'
THROTTLED_ATTEMPTS, OTHER_ATTEMPTS = backoff.MAX_THROTTLED_RETRIES + 1, backoff.MAX_RETRIES + 1
for_both_protocols = pytest.mark.parametrize("model", [GPT, CLAUDE])


@pytest.fixture(autouse=True)
def _shorten_backoff(monkeypatch):
    monkeypatch.setattr(backoff, "FIRST_DELAY", 0.001)


def capture_error(model):
    with pytest.raises(CallError) as raised:
        asyncio.run(llm.chat(model, MESSAGES))
    return raised.value


def score_output(ws, model=GPT):
    run = ws.import_run([{"input": "Hi", "output": "Hello"}])
    return ws.score(run, scorers=ek.scorers.llm_judge("It is polite.", model=model)).scores.row(0, named=True)


@for_both_protocols
@pytest.mark.parametrize(
    ("response", "kind", "is_fatal", "request_count"),
    [
        (build_error_reply(429), "throttled", False, THROTTLED_ATTEMPTS),
        (build_error_reply(529), "throttled", False, THROTTLED_ATTEMPTS),
        (Reply({"error": {"code": 429, "message": "Rate limited."}}), "throttled", False, THROTTLED_ATTEMPTS),
        (Reply({"choices": [{"error": {"code": 502}}]}), "throttled", False, THROTTLED_ATTEMPTS),
        (build_error_reply(402, retry_after=0), "throttled", False, THROTTLED_ATTEMPTS),
        (build_error_reply(500), "throttled", False, OTHER_ATTEMPTS),
        (Reply(status=None), "throttled", False, OTHER_ATTEMPTS),
        (build_error_reply(429, retry_after=3600), "throttled", False, 1),
        (build_error_reply(500, x_should_retry="false"), "throttled", False, 1),
        (build_error_reply(429, "insufficient_quota"), "quota", True, 1),
        (build_error_reply(400, "Your credit balance is too low to access the Anthropic API."), "quota", True, 1),
        (build_error_reply(402), "quota", True, 1),
        (build_error_reply(401), "http 401", True, 1),
        (build_error_reply(400, "API key not valid."), "http 400", True, 1),
        (build_error_reply(403), "http 403", True, 1),
        (build_error_reply(404), "http 404", True, 1),
        (build_error_reply(403, "Your input was flagged."), "http 403", False, 1),
        (Reply({"error": {"code": 400, "message": "The context is too long."}}), "http 400", False, 1),
        (Reply(b"<html>"), "throttled", False, 1),
        (Reply({"choices": []}), "throttled", False, 1),
        (Reply([1]), "throttled", False, 1),
        (Reply({"choices": [{"message": {}}], "usage": {"prompt_tokens": "many"}}), "throttled", False, 1),
        (Reply(b""), "throttled", False, 1),
        (Reply({"choices": [{"finish_reason": "abort"}]}), "throttled", False, OTHER_ATTEMPTS),
        (Reply({"choices": [{"finish_reason": "insufficient_system_resource"}]}), "throttled", False, OTHER_ATTEMPTS),
        (build_error_reply(400, "model_decommissioned"), "http 400", True, 1),
        (build_error_reply(400, "Model Not Exist"), "http 400", True, 1),
        (build_error_reply(410), "http 410", True, 1),
        (build_error_reply(400, "billing_hard_limit_reached"), "quota", True, 1),
    ],
)
def test_chat_classifies_persistent_failure(models, model, response, kind, is_fatal, request_count):
    models.answer = response
    error = capture_error(model)
    assert (error.kind, error.is_fatal, len(models.chats)) == (kind, is_fatal, request_count)


@for_both_protocols
def test_chat_does_not_follow_redirect(models, model):
    with serve_http(lambda request: {}) as target:
        models.answer = Reply(b"", 307, {"location": target.url})
        error = capture_error(model)
    assert (error.kind, target.requests) == ("http 307", [])


def test_rate_limit_pauses_other_calls_to_the_model(models):
    arrival_times, answer = [], answer_in_sequence(build_error_reply(429, retry_after_ms=300), "Hi")
    models.answer = lambda request: arrival_times.append(time.monotonic()) or answer(request)

    async def send_two_calls():
        from evalkit.llm.sending import _rate_limiters

        first_call = asyncio.create_task(llm.chat(GPT, MESSAGES))
        while not _rate_limiters[models.env["OPENAI_BASE_URL"], GPT].try_acquire() and not first_call.done():
            await asyncio.sleep(0.001)
        await asyncio.gather(first_call, llm.chat(GPT, MESSAGES))

    asyncio.run(send_two_calls())
    assert len(arrival_times) == 3
    assert arrival_times[1] - arrival_times[0] >= 0.3


@pytest.mark.parametrize("response", [build_error_reply(529), build_error_reply(500), Reply({"error": {"code": 429}})])
def test_outage_does_not_make_prompt_worse_than_itself(ws, models, response):
    dataset = ws.datasets.add("echo", [{"input": f"case {index}", "expected": f"case {index}"} for index in range(40)])
    app = ek.PromptApp("echo", messages="{{ input }}", model=CLAUDE)
    baseline = ws.run(app, dataset, scorers="exact_match")
    models.answer = lambda request: response if request.last.endswith(("3", "7")) else None
    candidate = ws.run(app, dataset, scorers="exact_match")
    assert candidate.results["errorKind"].drop_nulls().to_list() == ["throttled"] * 8
    assert candidate.summary["mean"].to_list() == [1.0]
    assert "worse" not in ws.compare(baseline, candidate).summary["verdict"]


@pytest.mark.parametrize(
    ("model", "response"),
    [
        (GPT, ChatResponse(VERDICT, "error")),
        (CLAUDE, ChatResponse(VERDICT, "schema_enforcement_failed")),
        (GPT, f"<think>Perhaps {VERDICT}"),
    ],
)
def test_judge_rejects_verdict_of_unfinished_reply(ws, models, model, response):
    models.answer = response
    score = score_output(ws, model)
    assert score["score"] is None and score["error"]


@pytest.mark.parametrize(("opening", "closing"), [("<think>", "</think>"), ("", "</think>"), ("[THINK]", "[/THINK]")])
def test_judge_ignores_verdict_in_its_thinking(ws, models, opening, closing):
    models.answer = f'{opening}Perhaps {{"choice": "fail"}}.{closing}\n{VERDICT}'
    assert score_output(ws)["score"] == 1


def test_prefer_stops_when_judge_model_is_missing(ws, models):
    baseline, candidate = (
        ws.import_run([{"id": index, "input": index, "output": output} for index in range(30)]) for output in "ab"
    )
    models.answer = build_error_reply(404)
    with pytest.raises(ek.EvalkitError, match=f'Check the model name "{GPT}"'):
        ws.prefer(baseline, candidate, judge=GPT, concurrency=2)
    assert len(models.chats) <= 2


@pytest.mark.parametrize("response", [build_error_reply(404), build_error_reply(429, "insufficient_quota")])
def test_unusable_judge_stops_run_and_recover_completes_it(ws, models, numbers, response):
    inputs = []
    models.answer = response
    app = lambda value: inputs.append(value) or value  # noqa: E731
    judge = ek.scorers.llm_judge("It is a number.")
    with pytest.warns(match="stopped early"):
        run = ws.run(app, numbers(100), scorers=[judge], concurrency=2)
    assert len(inputs) < 30 and len(models.chats) < 30
    models.answer = None
    run = ws.recover(run, app=app)
    assert sorted(inputs) == list(range(100))
    assert run.summary.select("n", "scorerErrors").row(0) == (100, 0)


@for_both_protocols
def test_chat_rejects_oversized_response(models, model, monkeypatch):
    monkeypatch.setattr(sending, "MAX_RESPONSE_BYTES", 1000)
    models.answer = "x" * 1001
    error = capture_error(model)
    assert (error.kind, len(models.chats)) == ("reply", 1)
    assert "exceeds the limit of 1,000 bytes" in str(error)


@pytest.mark.parametrize(
    "response",
    [
        Reply(b"<html>Upstream unavailable</html>"),
        Reply({"choices": [{"finish_reason": "insufficient_system_resource", "message": {"content": "The ans"}}]}),
    ],
)
def test_prompt_app_is_not_scored_after_provider_failure_with_status_200(ws, models, response):
    models.answer = response
    dataset = ws.datasets.add("questions", [{"input": "Hi", "expected": "Hello"}])
    run = ws.run(ek.PromptApp("reply", messages="{{ input }}", model=GPT), dataset, scorers=[ek.scorers.exact_match()])
    assert (run.results["errorKind"][0], len(models.chats)) == ("throttled", 1)
    assert run.scores["score"].drop_nulls().is_empty()


def test_default_max_tokens_exceeds_anthropic_thinking_budget():
    settings = {"thinking": {"type": "enabled", "budget_tokens": 8000}}
    connection = SimpleNamespace(model=CLAUDE)
    assert anthropic.build_request(connection, MESSAGES, settings)["max_tokens"] == 12096
    assert anthropic.build_request(connection, MESSAGES, settings | {"max_tokens": 9000})["max_tokens"] == 9000

import itertools

import anthropic
import openai
import pytest
from support.model_server import build_error_reply
from support.server import Reply, serve_http

import evalkit as ek

MODEL = "openai/test-model"
QUOTA_ERROR = {"error": {"type": "insufficient_quota", "code": "insufficient_quota", "message": "No credit."}}
MESSAGES = [{"role": "user", "content": "Hi"}]


def build_judge():
    return ek.scorers.llm_judge("The output is a number.", model=MODEL)


@pytest.mark.parametrize("operation", ["run", "rescore", "score"])
def test_missing_judge_model_stops_run_recoverably(ws, models, numbers, operation):
    models.answer = build_error_reply(404, "The model does not exist.")
    dataset, scorers = numbers(60), [build_judge(), ek.scorers.exact_match()]
    source = None if operation == "run" else ws.run(str, dataset)
    with pytest.warns(match='stopped early.*"llm_judge" cannot call its model') as caught:
        run = getattr(ws, operation)(source, scorers=scorers) if source else ws.run(str, dataset, scorers=scorers)
    assert caught[0].filename == __file__
    assert run.status == "interrupted"
    assert len(models.chats) <= 36
    assert run.results.filter(stage="completed").height in ([60] if source else range(1, 37))
    assert run.errors["kind"].to_list() == ["http 404"]

    models.answer = None
    ws.recover(run)
    assert (run.status, run.scores["score"].count(), run.results["attempt"].max()) == ("completed", 120, 1)
    assert "stopReason" not in run.metadata


@pytest.mark.parametrize("rejection", [build_error_reply(401), Reply(QUOTA_ERROR, 429)], ids=["key", "quota"])
def test_prompt_app_rejected_mid_run_is_not_scored(ws, models, numbers, rejection):
    call_counter = itertools.count()
    models.answer = lambda _: "ok" if next(call_counter) < 20 else rejection
    app = ek.PromptApp("echo", messages="{{ input }}", model=MODEL)
    with pytest.warns(match="stopped early.*cannot call its model"):
        run = ws.run(app, numbers(60), scorers=[ek.scorers.regex("ok")], concurrency=4)
    assert (run.status, run.scores["score"].drop_nulls().to_list()) == ("interrupted", [1] * 20)
    assert len(models.chats) <= 28

    models.answer = "ok"
    ws.recover(run)
    assert (run.status, run.scores["score"].to_list()) == ("completed", [1] * 60)


def test_run_with_only_reused_scores_completes(ws, models, numbers):
    dataset = numbers(80)
    ws.run(str, dataset, scorers=[build_judge()])
    run = ws.run(str, dataset, scorers=[build_judge()])
    assert (run.status, run.scores["reusedFrom"].count(), len(models.chats)) == ("completed", 80, 80)


def call_anthropic(url):
    with anthropic.Anthropic(base_url=url, api_key="test", max_retries=0) as client:
        return list(client.messages.create(model="test-model", max_tokens=5, messages=MESSAGES, stream=True))


def call_openai(url):
    with openai.OpenAI(base_url=url, api_key="test", max_retries=0) as client:
        return list(client.chat.completions.create(model="test-model", messages=MESSAGES, stream=True))


def call_openai_and_wrap_error(url):
    try:
        return call_openai(url)
    except openai.APIError as error:
        raise RuntimeError("The model call failed.") from error


def build_stream_error(error_type):
    event = f'event: error\ndata: {{"type": "error", "error": {{"type": "{error_type}", "message": "Busy."}}}}\n\n'
    return Reply(event.encode(), 200, {"content-type": "text/event-stream"})


@pytest.mark.parametrize(
    ("call_sdk", "reply", "expected_kind"),
    [
        (call_anthropic, build_error_reply(529), "throttled"),
        (call_anthropic, build_stream_error("overloaded_error"), "throttled"),
        (call_anthropic, build_error_reply(400), "BadRequestError"),
        (call_openai, build_error_reply(503), "throttled"),
        (call_openai, build_stream_error("server_error"), "throttled"),
        (call_openai, build_error_reply(400), "BadRequestError"),
        (call_openai_and_wrap_error, build_error_reply(502), "throttled"),
    ],
)
def test_sdk_outage_in_function_app_is_unknown(ws, call_sdk, reply, expected_kind):
    with serve_http(lambda _: reply) as server:
        dataset = ws.datasets.add("urls", [{"input": server.url, "expected": "Hi"}])
        run = ws.run(call_sdk, dataset, scorers=[ek.scorers.exact_match()])
    assert run.results["errorKind"].to_list() == [expected_kind]
    assert run.scores["score"].drop_nulls().to_list() == ([] if expected_kind == "throttled" else [0])


def test_insufficient_quota_in_function_app_is_not_retried(ws):
    with serve_http(lambda _: Reply(QUOTA_ERROR, 429)) as server:
        run = ws.run(call_openai, ws.datasets.add("urls", [{"input": server.url}]), retry_on=openai.RateLimitError)
    assert (run.results["errorKind"].to_list(), len(server.requests)) == (["throttled"], 1)

import pytest
from support.model_server import ChatResponse, answer_in_sequence, build_error_reply
from support.server import Reply

import evalkit as ek

GPT, CLAUDE = "openai/gpt-4.1-mini", "claude-haiku-4-5"


@pytest.fixture
def people(ws):
    ws.prompts.add("greet", "Hi {{ name }}", model=GPT, settings={"temperature": 0, "seed": 1})
    ws.prompts.add("greet", "Hello {{ name }}", model=CLAUDE)
    return ws.datasets.add("people", [{"id": name, "input": {"name": name}} for name in ("Ada", "Bo")])


def test_prompt_app_records_output_usage_and_trace(ws, models, people):
    run = ws.run(ek.PromptApp("greet"), people)
    assert run.results.select("output", "inputTokens", "outputTokens").rows() == [
        ("Hi Ada", 100, 10),
        ("Hi Bo", 100, 10),
    ]
    assert run.results["cost"][0] == pytest.approx(56e-6)
    assert models.chats[0].body["temperature"] == 0
    prompt_span, model_span = run.case("Ada").trace
    assert (prompt_span["name"], prompt_span["attributes"]["evalkit.prompt.version"]) == ("Prompt: greet", 1)
    assert model_span["attributes"]["gen_ai.request.model"] == "gpt-4.1-mini"


@pytest.mark.parametrize("app", [lambda: ek.PromptApp("greet", version=2), lambda: "prompt:greet@2"])
def test_rerun_keeps_pinned_prompt_version(ws, models, people, app):
    run = ws.run(app(), people)
    assert run.metadata["promptConfig"]["greet"]["version"] == 2
    assert ws.rerun(run).results["output"].to_list() == ["Hello Ada", "Hello Bo"]
    assert {request.protocol for request in models.chats} == {"anthropic"}
    assert ws.rerun(run, prompt_overrides={"greet": {"version": 1}}).results["output"][0] == "Hi Ada"


def test_unsaved_messages_use_saved_model_and_settings(ws, models, people):
    run = ws.run(ek.PromptApp("greet", messages="Yo {{ name }}", settings={"temperature": 1}), people)
    assert ws.rerun(run).results["output"].to_list() == ["Yo Ada", "Yo Bo"]
    assert (models.chats[0].body["temperature"], models.chats[0].body["seed"]) == (1, 1)
    assert run.metadata["promptConfig"]["greet"]["version"] is None
    assert ws.prompts.versions("greet").height == 2


def test_prompt_without_variables_is_followed_by_input(ws, models):
    turns = [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}, {"role": "user", "content": "c"}]
    dataset = ws.datasets.add("chats", [{"input": "Why?"}, {"input": turns}])
    ws.run(ek.PromptApp("new", messages=[{"role": "system", "content": "S"}], model=GPT), dataset, concurrency=1)
    assert [[message["content"] for message in request.messages] for request in models.chats] == [
        ["S", "Why?"],
        ["S", *"abc"],
    ]


@pytest.mark.parametrize(
    ("app", "message"),
    [
        ({"messages": "{{ nmae }}"}, "'nmae' is undefined.*2 cases: Ada, Bo.*{{ input }}, {{ name }}"),
        ({"messages": "{% if name == 'Bo' %}{{ name.first }}{% endif %}"}, "1 case: Bo"),
        ({"messages": "Greet {name}"}, "contains {name}, which is not substituted. Write {{ name }}"),
        ({"messages": "{{ name"}, "not a valid template"),
        ({"model": "openrouter/qwen/qwen3"}, "OPENROUTER_API_KEY"),
        ({"version": 7}, "no version 7"),
        ({"slug": "gret"}, 'Did you mean "greet"'),
        ({"slug": "new", "messages": "Hi"}, "names no model"),
    ],
)
def test_run_rejects_invalid_prompt_app_before_any_request(ws, models, people, app, message):
    with pytest.raises(ek.EvalkitError, match=message):
        ws.run(ek.PromptApp(**{"slug": "greet"} | app), people)
    assert ws.runs.is_empty() and not models.requests


@pytest.mark.parametrize(
    ("first_reply", "output", "kind", "requests"),
    [
        (build_error_reply(429, retry_after=0), "second", None, 2),
        (build_error_reply(529, retry_after=0), "second", None, 2),
        (Reply({"error": {"code": 502, "message": "The upstream provider is down."}}), "second", None, 2),
        (build_error_reply(500), None, "throttled", 1),
        (Reply(status=None), None, "throttled", 1),
        (build_error_reply(400), None, "http 400", 1),
        (ChatResponse("{", "schema_enforcement_failed"), None, "reply", 1),
        (ChatResponse("", "length"), None, "reply", 1),
        (ChatResponse(refusal="No."), "No.", None, 1),
        (ChatResponse(tool_calls=[("find", {"id": 1})]), '[{"name":"find","arguments":{"id":1}}]', None, 1),
    ],
)
def test_prompt_app_retries_only_unprocessed_requests(ws, models, people, first_reply, output, kind, requests):
    models.answer = answer_in_sequence(first_reply, "second")
    run = ws.run(ek.PromptApp("greet"), people, cases=["Ada"])
    assert (*run.results.select("output", "errorKind").row(0), len(models.chats)) == (output, kind, requests)


def test_run_fails_fast_with_wrong_api_key(ws, models, numbers):
    models.answer = build_error_reply(401)
    with pytest.warns(match="stopped early"):
        run = ws.run(ek.PromptApp("p", messages="{{ input }}", model=GPT), numbers(200), concurrency=4)
    assert run.status == "failed" and len(models.chats) <= 10
    assert "OPENAI_API_KEY" in run.metadata["stopReason"]

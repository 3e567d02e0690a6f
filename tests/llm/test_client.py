import asyncio
import json
import math
import socket
import subprocess
import sys
import time

import pytest
from support.model_server import ANTHROPIC_KEY, OPENAI_KEY, ChatResponse, answer_in_sequence, build_error_reply
from support.server import Reply

import evalkit as ek
from evalkit import llm
from evalkit.errors import CallError
from evalkit.http import backoff

GPT, CLAUDE = "gpt-4.1-mini", "claude-haiku-4-5"
MESSAGES = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hello"}]
SCHEMA = {"type": "object", "properties": {"verdict": {"enum": ["yes", "no"]}}, "required": ["verdict"]}
for_both_protocols = pytest.mark.parametrize("model", [GPT, CLAUDE])


@pytest.fixture(autouse=True)
def _shorten_backoff(monkeypatch):
    monkeypatch.setattr(backoff, "FIRST_DELAY", 0.001)


def send_chat(model, **options):
    return asyncio.run(llm.chat(model, MESSAGES, **options))


def capture_error(model, **options):
    with pytest.raises(CallError) as raised:
        send_chat(model, **options)
    return raised.value


def test_chat_sends_same_request_as_openai_sdk(models):
    import openai

    send_chat(GPT, settings={"max_tokens": 7, "stop": "\n"})
    with openai.OpenAI() as client:
        client.chat.completions.create(model=GPT, messages=MESSAGES, max_completion_tokens=7, stop="\n")
    evalkit_request, sdk_request = models.requests
    assert (evalkit_request.path, evalkit_request.body) == (sdk_request.path, sdk_request.body)
    assert evalkit_request.headers["authorization"] == sdk_request.headers["authorization"]


def test_chat_sends_same_request_as_anthropic_sdk(models):
    import anthropic

    send_chat(f"anthropic/{CLAUDE}", settings={"max_tokens": 7, "stop": "\n"})
    with anthropic.Anthropic() as client:
        client.messages.create(
            model=CLAUDE, system="Be brief.", messages=MESSAGES[1:], max_tokens=7, stop_sequences=["\n"]
        )
    evalkit_request, sdk_request = models.requests
    assert (evalkit_request.path, evalkit_request.body) == (sdk_request.path, sdk_request.body)
    assert evalkit_request.headers["x-api-key"] == ANTHROPIC_KEY
    assert evalkit_request.headers["authorization"] == sdk_request.headers["authorization"]


@for_both_protocols
def test_chat_parses_replies_of_both_protocols(models, model):
    models.answer = answer_in_sequence(
        ChatResponse("Hi", cached=40),
        ChatResponse("Cut", "length"),
        ChatResponse(refusal="No."),
        ChatResponse(tool_calls=[("find", {"id": 7})]),
    )
    plain, truncated, refused, tool_reply = (send_chat(model) for _ in range(4))
    assert (plain.text, plain.finish_reason, plain.refusal, plain.logprobs) == ("Hi", "stop", None, None)
    assert (plain.input_tokens, plain.cache_read_tokens, plain.output_tokens) == (100, 40, 10)
    assert (truncated.finish_reason, refused.refusal, tool_reply.finish_reason) == ("length", "No.", "tool_calls")
    assert [(call.name, call.arguments) for call in tool_reply.tool_calls] == [("find", {"id": 7})]


def test_chat_returns_token_logprobs(models):
    models.answer = ChatResponse("4", logprobs=[("4", {"4": 0.75, "5": 0.25})])
    (token,) = send_chat(GPT, top_logprobs=5).logprobs
    assert {text: round(math.exp(logprob), 6) for text, logprob in token.top} == {"4": 0.75, "5": 0.25}


def test_chat_cost_uses_published_prices(models):
    models.answer = ChatResponse("Hi", usage=(1_000, 100), cached=400)
    assert send_chat(GPT).cost == pytest.approx((600 * 0.4 + 400 * 0.1 + 100 * 1.6) / 1e6)
    assert send_chat(CLAUDE).cost == pytest.approx((600 * 1 + 400 * 0.1 + 100 * 5) / 1e6)


def test_chat_cost_is_none_without_price_or_token_count(models):
    assert send_chat("openai/my-own-model").cost is None
    models.answer = ChatResponse("Hi", usage=None)
    reply = send_chat(GPT)
    assert (reply.input_tokens, reply.cost) == (None, None)


def test_chat_cost_is_none_for_self_hosted_server_with_hosted_model_name(models, monkeypatch):
    monkeypatch.setenv("VLLM_BASE_URL", f"{models.url}/v1")
    assert send_chat(f"vllm/{GPT}").cost is None


@pytest.mark.parametrize(("reported", "cost"), [(0.25, 0.25), ({"total": 1}, None)])
def test_chat_cost_uses_cost_reported_by_server(models, reported, cost):
    models.answer = Reply({"choices": [{"message": {"content": "Hi"}}], "usage": {"cost": reported}})
    assert send_chat(GPT).cost == cost


def test_chat_cost_prefers_custom_prices(models, monkeypatch, tmp_path):
    models.answer = ChatResponse("Hi", usage=(1_000, 100), cached=400)
    monkeypatch.setenv("EVALKIT_PRICES", json.dumps({f"openai/{GPT}": {"input": 2, "output": 10, "cacheRead": 1}}))
    assert send_chat(GPT).cost == pytest.approx((600 * 2 + 400 + 1000) / 1e6)
    (tmp_path / "prices.yaml").write_text("local: {input: 0}\n")
    monkeypatch.setenv("EVALKIT_PRICES", "prices.yaml")
    assert send_chat("openai/local").cost == 0
    monkeypatch.setenv("EVALKIT_PRICES", '{"local": {"input": 1, "ouput": 2}}')
    with pytest.raises(ek.EvalkitError, match='EVALKIT_PRICES.*Did you mean "output"'):
        llm.check_connection(GPT)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (GPT, "OPENAI_API_KEY"),
        (CLAUDE, "ANTHROPIC_API_KEY"),
        ("openrouter/qwen/qwen3", "OPENROUTER_API_KEY"),
        ("my-vllm/qwen3", "MY_VLLM_BASE_URL"),
        ("llama3", "provider/model"),
    ],
)
def test_check_connection_names_missing_setting(model, message):
    with pytest.raises(ek.EvalkitError, match=message):
        llm.check_connection(model)


def test_chat_sends_no_other_provider_key_to_self_hosted_server(models, monkeypatch):
    monkeypatch.setenv("OLLAMA_HOST", models.url.removeprefix("http://"))
    monkeypatch.setenv("VLLM_BASE_URL", f"{models.url}/v1/")
    send_chat("ollama/llama3.2:1b")
    send_chat("vllm/Qwen/Qwen3-8B")
    assert [(request.model, request.key) for request in models.chats] == [("llama3.2:1b", ""), ("Qwen/Qwen3-8B", "")]


@for_both_protocols
def test_chat_omits_schema_that_server_rejects(models, model):
    assert json.loads(send_chat(model, schema=SCHEMA).text) == {"verdict": "yes"}
    models.answer = lambda request: (
        build_error_reply(400, "json_schema is not supported") if request.schema else "plain"
    )
    older_model = f"{model}-older"
    assert [send_chat(older_model, schema=SCHEMA).text for _ in range(2)] == ["plain", "plain"]
    assert [bool(request.schema) for request in models.chats[1:]] == [True, False, False]
    assert '"verdict"' in models.chats[-1].text


def test_chat_omits_rejected_preferred_field_but_not_rejected_setting(models):
    models.answer = lambda request: (
        build_error_reply(400, "Unsupported: temperature") if "temperature" in request.body else None
    )
    send_chat("gpt-picky", preferred={"temperature": 0}, schema=SCHEMA)
    assert models.chats[-1].schema == SCHEMA
    assert capture_error("gpt-picky", settings={"temperature": 0}).kind == "http 400"


def test_chat_keeps_schema_after_unrelated_rejection(models):
    models.answer = build_error_reply(400, "The context is too long.")
    assert "too long" in str(capture_error(GPT, schema=SCHEMA))
    models.answer = None
    send_chat(GPT, schema=SCHEMA)
    assert models.chats[-1].schema == SCHEMA


@for_both_protocols
@pytest.mark.parametrize(
    "failure_response",
    [
        build_error_reply(429),
        build_error_reply(500),
        build_error_reply(529),
        build_error_reply(408),
        Reply(status=None),
    ],
)
def test_chat_retries_transient_failure_only_with_retry(models, model, failure_response):
    models.answer = answer_in_sequence(failure_response, failure_response, "Hi")
    capture_error(model, retry=False)
    assert len(models.chats) == 1
    assert send_chat(model).text == "Hi"


def test_chat_waits_for_retry_after(models):
    arrival_times, answer = [], answer_in_sequence(build_error_reply(429, retry_after_ms=150), "Hi")
    models.answer = lambda request: arrival_times.append(time.monotonic()) or answer(request)
    send_chat(GPT)
    assert arrival_times[1] - arrival_times[0] >= 0.15


def test_chat_classifies_refused_connection_and_timeout(monkeypatch):
    with socket.socket() as server_socket:
        server_socket.bind(("127.0.0.1", 0))
        monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{server_socket.getsockname()[1]}/v1")
        assert capture_error(GPT).kind == "connection"
        server_socket.listen()
        assert capture_error(GPT, timeout=0.05).kind == "timeout"


@pytest.mark.parametrize(("model", "key"), [(GPT, OPENAI_KEY), (CLAUDE, ANTHROPIC_KEY), (GPT, "tiny-1")])
def test_chat_error_redacts_echoed_key(models, monkeypatch, model, key):
    variable = "OPENAI_API_KEY" if model == GPT else "ANTHROPIC_API_KEY"
    monkeypatch.setenv(variable, key)
    models.answer = lambda request: build_error_reply(401, f"Wrong key: {request.key}.")
    message = str(capture_error(model))
    assert "Wrong key: [redacted]" in message and variable in message and key not in message


def test_embed_batches_texts_and_preserves_order(models):
    models.embed = lambda text: [float(text), 1.0]
    texts = [str(index * 7 % 300) for index in range(600)]
    embeddings = asyncio.run(llm.embed("text-embedding-3-small", texts))
    assert [vector[0] for vector in embeddings.vectors] == [float(text) for text in texts]
    assert (len(models.requests), embeddings.input_tokens) == (3, 300)
    assert embeddings.cost == pytest.approx(300 * 0.02 / 1e6)


def test_process_exit_closes_all_connections(models):
    script = f"""
import asyncio
from evalkit import llm
from evalkit.execution.event_loop import get_background_loop
asyncio.run(llm.chat("{GPT}", {MESSAGES}))
asyncio.run_coroutine_threadsafe(llm.chat("{GPT}", {MESSAGES}), get_background_loop()).result()
"""
    process = subprocess.run([sys.executable, "-W", "always::ResourceWarning", "-c", script], capture_output=True)
    assert (process.returncode, process.stderr, len(models.chats)) == (0, b"", 2)

"""A model on loopback that speaks OpenAI's chat and embeddings protocols and Anthropic's Messages protocol."""

import json
import math
import re
import zlib
from contextlib import contextmanager
from dataclasses import dataclass, field

import pytest

from support.server import Reply, serve_http

OPENAI_KEY = "sk-test-openai-5f1c9a7e2b8d4c60"
ANTHROPIC_KEY = "sk-ant-test-0d3b7f6a91c24e58"

_STOP_REASONS = {"stop": "end_turn", "length": "max_tokens", "tool_calls": "tool_use"}


@dataclass
class ChatRequest:
    """A chat request, the same for both protocols."""

    protocol: str
    model: str
    messages: list
    """With the system message first, if there is one."""
    schema: dict | None
    body: dict
    headers: dict

    @property
    def text(self):
        return "\n".join(str(message.get("content")) for message in self.messages)

    @property
    def last(self):
        return self.messages[-1]["content"]

    @property
    def key(self):
        return self.headers.get("x-api-key") or self.headers.get("authorization", "").removeprefix("Bearer ")


@dataclass
class ChatResponse:
    """A reply in more detail than its text."""

    text: str = ""
    finish_reason: str = "stop"
    refusal: str | None = None
    tool_calls: list = field(default_factory=list)
    """Pairs of a name and its arguments."""
    logprobs: list | None = None
    """Pairs of a token and a dict of the probabilities at its place. They are sent only when asked for."""
    usage: tuple | None = (100, 10)
    cached: int = 0
    """How many of the input tokens were read from the cache."""


def build_error_reply(status, message="Something went wrong.", **headers):
    """An error reply. `retry_after=1` sends the header Retry-After."""
    body = {"type": "error", "error": {"type": "api_error", "message": message}}
    return Reply(body, status, {name.replace("_", "-"): value for name, value in headers.items()})


def answer_in_sequence(*answers):
    """Gives these answers one after the other, and then the last one indefinitely."""
    remaining = list(answers)
    return lambda chat: remaining.pop(0) if len(remaining) > 1 else remaining[0]


@contextmanager
def serve_fake_models(answer=None):
    """Yields a server with `.env`, `.url`, `.requests`, `.chats` (a list of `ChatRequest`), `.answer` and `.embed`.

    `answer(chat)` returns text, a dict to send as JSON, a `ChatResponse`, a raw `Reply`, or None for the default: an
    instance of the requested schema, or else the last message. `answer` may also be such a value. `embed(text)` returns
    a vector.
    """

    def respond(request):
        path = request.path.partition("?")[0]
        if path == "/v1/embeddings":
            return _build_embeddings_reply(request.body, server.embed)
        if path not in ("/v1/chat/completions", "/v1/messages"):
            return build_error_reply(404, f"No such path: {path}")
        chat = _parse_chat(request, "anthropic" if path == "/v1/messages" else "openai")
        if problem := _validate_chat(chat):
            return build_error_reply(400, problem)
        server.chats.append(chat)
        response = server.answer(chat) if callable(server.answer) else server.answer
        if isinstance(response, Reply):
            return response
        if response is None:
            response = chat.last if chat.schema is None else build_schema_example(chat.schema)
        if not isinstance(response, ChatResponse):
            response = ChatResponse(response if isinstance(response, str) else json.dumps(response))
        return (
            _build_anthropic_reply(chat, response)
            if chat.protocol == "anthropic"
            else _build_openai_reply(chat, response)
        )

    with serve_http(respond) as server:
        server.answer, server.embed, server.chats = answer, embed_bag_of_words, []
        server.env = {
            "OPENAI_BASE_URL": f"{server.url}/v1",
            "OPENAI_API_KEY": OPENAI_KEY,
            "ANTHROPIC_BASE_URL": server.url,
            "ANTHROPIC_API_KEY": ANTHROPIC_KEY,
        }
        yield server


@pytest.fixture
def models(monkeypatch):
    """`serve_fake_models()`, with the environment pointing at it."""
    with serve_fake_models() as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        yield server


def build_schema_example(schema, root=None):
    """Some value that fits the schema."""
    root = root or schema
    if "$ref" in schema:
        return build_schema_example(root["$defs"][schema["$ref"].rpartition("/")[2]], root)
    if "const" in schema or "enum" in schema:
        return schema.get("enum", [schema.get("const")])[0]
    if options := schema.get("anyOf") or schema.get("oneOf"):
        return build_schema_example(options[0], root)
    json_type = schema.get("type", "object")
    json_type = json_type[0] if isinstance(json_type, list) else json_type
    if json_type == "object":
        return {name: build_schema_example(entry, root) for name, entry in schema.get("properties", {}).items()}
    if json_type == "array":
        return [build_schema_example(schema.get("items", {"type": "string"}), root)] * max(1, schema.get("minItems", 1))
    number = schema.get("maximum", schema.get("minimum", 1))
    return {"string": "It reads well.", "boolean": True, "null": None}.get(json_type, number)


def embed_bag_of_words(text):
    vector = [0.01] * 64
    for word in re.findall(r"\w+", text.lower()):
        vector[zlib.crc32(word.encode()) % 64] += 1
    return vector


def _parse_chat(request, protocol):
    body = request.body
    system = [{"role": "system", "content": body["system"]}] if "system" in body else []
    output_format = body.get("response_format", {}).get("json_schema") or body.get("output_config", {}).get(
        "format", {}
    )
    return ChatRequest(
        protocol, body["model"], system + body["messages"], output_format.get("schema"), body, request.headers
    )


def _validate_chat(chat):
    """Return the error that the real API would give, if any."""
    if not chat.body["messages"]:
        return "messages: at least one message is required"
    if chat.protocol == "openai":
        return "top_logprobs" in chat.body and not chat.body.get("logprobs") and "logprobs must be true"
    if "anthropic-version" not in chat.headers or "max_tokens" not in chat.body:
        return "anthropic-version and max_tokens are required"
    if any(message["role"] not in ("user", "assistant") for message in chat.body["messages"]):
        return "messages: the roles are user and assistant"
    unknown = chat.body.keys() & {"response_format", "logprobs", "stop", "seed", "max_completion_tokens"}
    return unknown and f"{unknown.pop()}: Extra inputs are not permitted"


def _build_openai_reply(chat, response):
    message = {"role": "assistant", "content": response.text or None, "refusal": response.refusal}
    if response.tool_calls:
        message["tool_calls"] = [
            {"id": f"call_{n}", "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
            for n, (name, arguments) in enumerate(response.tool_calls)
        ]
    choice = {
        "index": 0,
        "message": message,
        "finish_reason": "tool_calls" if response.tool_calls else response.finish_reason,
    }
    if response.logprobs and chat.body.get("logprobs"):
        choice["logprobs"] = {"content": [_build_logprob(token, top or {token: 1}) for token, top in response.logprobs]}
    reply = {"id": "chatcmpl-1", "object": "chat.completion", "created": 1, "model": chat.model, "choices": [choice]}
    if response.usage:
        reply["usage"] = {
            "prompt_tokens": response.usage[0],
            "completion_tokens": response.usage[1],
            "total_tokens": sum(response.usage),
            "prompt_tokens_details": {"cached_tokens": response.cached},
        }
    return _build_stream_reply(reply) if chat.body.get("stream") else reply


def _build_stream_reply(reply):
    choice = reply["choices"][0]
    delta = choice["message"] | {
        "tool_calls": [call | {"index": n} for n, call in enumerate(choice["message"].get("tool_calls", ()))]
    }
    chunk = reply | {"object": "chat.completion.chunk"}
    chunks = [
        chunk | {"usage": None, "choices": [{"index": 0, "delta": delta, "finish_reason": choice["finish_reason"]}]},
        chunk | {"choices": []},
    ]
    events = "".join(f"data: {event}\n\n" for event in (*map(json.dumps, chunks), "[DONE]"))
    return Reply(events.encode(), headers={"content-type": "text/event-stream"})


def _build_logprob(token, top):
    others = [{"token": other, "logprob": math.log(probability)} for other, probability in top.items()]
    return {"token": token, "logprob": math.log(top.get(token, 1)), "top_logprobs": others}


def _build_anthropic_reply(chat, response):
    blocks = [{"type": "text", "text": response.text}] if response.text else []
    for n, (name, arguments) in enumerate(response.tool_calls):
        blocks.append({"type": "tool_use", "id": f"toolu_{n}", "name": name, "input": arguments})
    reason = "refusal" if response.refusal else "tool_calls" if response.tool_calls else response.finish_reason
    reply = {"id": "msg_1", "type": "message", "role": "assistant", "model": chat.model, "content": blocks}
    reply["stop_reason"] = _STOP_REASONS.get(reason, reason)
    if response.refusal:
        reply["stop_details"] = {"type": "refusal", "explanation": response.refusal}
    if response.usage:
        reply["usage"] = {
            "input_tokens": response.usage[0] - response.cached,
            "cache_read_input_tokens": response.cached,
            "output_tokens": response.usage[1],
        }
    return reply


def _build_embeddings_reply(body, embed):
    texts = [body["input"]] if isinstance(body["input"], str) else body["input"]
    if not all(texts):
        return build_error_reply(400, "input cannot be an empty string")
    vectors = [embed(text) for text in texts]
    if refusal := next((entry for entry in vectors if isinstance(entry, Reply)), None):
        return refusal
    rows = [{"object": "embedding", "index": n, "embedding": vector} for n, vector in enumerate(vectors)]
    tokens = sum(len(text.split()) for text in texts)
    # The order of the rows is not promised: `index` is.
    return {"object": "list", "model": body["model"], "data": rows[::-1], "usage": {"prompt_tokens": tokens}}

"""Chat and embedding requests, independent of the server's protocol."""

import asyncio
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from evalkit.http.redaction import redact_model_request
from evalkit.llm import anthropic, openai
from evalkit.llm.connection import Connection, check_connection, resolve_connection
from evalkit.llm.negotiation import send_chat
from evalkit.llm.responses import ChatReply, Embeddings
from evalkit.llm.sending import send_request
from evalkit.tracing import trace
from evalkit.tracing.pricing import compute_cost
from evalkit.tracing.spans import span
from evalkit.values import to_json

DEFAULT_TIMEOUT = 300.0
MAX_BATCH_TEXTS, MAX_BATCH_CHARACTERS, MAX_CONCURRENT_BATCHES = 128, 200_000, 4


async def chat(
    model: str,
    messages: Sequence[Mapping[str, Any]],
    *,
    settings: Mapping[str, Any] | None = None,
    preferred: Mapping[str, Any] | None = None,
    schema: dict[str, Any] | None = None,
    top_logprobs: int | None = None,
    retry: bool = True,
    timeout: float | None = DEFAULT_TIMEOUT,
) -> ChatReply:
    """Send a chat request, and record it as a span of the current app call.

    Args:
        model: `provider/model`, or a bare `gpt-…` or `claude-…` name. The key and base URL come from the provider's
            environment variables, such as `OPENAI_API_KEY` and `OPENAI_BASE_URL`.
        messages: Text messages, each with `role` and `content`.
        settings: Request fields that are always sent. `max_tokens` and `stop` are renamed if the server requires it.
        preferred: Request fields that are omitted if the server rejects them. `settings` take precedence.
        schema: A JSON Schema for the reply, sent as structured output if the server accepts it. It is also added to
            the system message, because some servers ignore it, so the caller must still validate the text.
        top_logprobs: The number of alternatives to return for each token, if the server supports it. `None` requests
            no log-probabilities.
        retry: Whether to retry transient failures. With `False`, a request that may have run is never sent again.
        timeout: The maximum duration of each attempt in seconds. `None` waits indefinitely.

    Returns:
        The reply, which may be a refusal or truncated.

    Raises:
        InvalidArgumentError: `model` names no provider.
        ConfigurationError: The provider's API key or base URL is missing or invalid.
        CallError: The request failed.

    Example:
        >>> reply = await ek.llm.chat("openai/gpt-6-luna", [{"role": "user", "content": "Hello"}])
    """
    connection, settings = resolve_connection(model), dict(settings or {})
    request_messages = redact_model_request([dict(message) for message in messages])
    if schema is not None:
        request_messages = _add_schema_instruction(schema, request_messages)
    protocol = anthropic if connection.is_anthropic else openai
    features = protocol.build_features(schema, top_logprobs)
    features |= {name: {name: value} for name, value in (preferred or {}).items() if name not in settings}
    attributes = {trace.OPERATION: "chat", trace.PROVIDER: connection.provider, trace.MODEL: connection.model}
    with span(f"chat {connection.model}", **attributes) as chat_span:
        reply = await send_chat(connection, request_messages, settings, features, retry=retry, timeout=timeout)
        if reply.cost is None:
            reply.cost = _compute_cost(connection, reply, settings)
        if chat_span.is_recording:
            chat_span.set(**_build_span_attributes(request_messages, reply))
    return reply


async def embed(model: str, texts: Sequence[str]) -> Embeddings:
    """Request an embedding for each text. Duplicates are sent once, and a long list is split into several requests.

    Args:
        model: `provider/model` of an OpenAI-compatible endpoint, or a bare `text-embedding-…` name.
        texts: The texts to embed.

    Returns:
        The vectors in the order of `texts`, with the token count and the cost.

    Raises:
        InvalidArgumentError: `model` names no provider, or a provider without an embeddings API.
        ConfigurationError: The provider's API key or base URL is missing or invalid.
        CallError: A request failed.
    """
    check_connection(model, embeddings=True)
    texts = redact_model_request(list(texts))
    connection, semaphore = resolve_connection(model), asyncio.Semaphore(MAX_CONCURRENT_BATCHES)

    async def send_batch(batch: list[str]) -> tuple[dict[str, list[float]], int | None]:
        body = {"model": connection.model, "input": batch, "encoding_format": "float"}
        async with semaphore:
            parse = functools.partial(_parse_embeddings, batch)
            return await send_request(connection, "/embeddings", body, parse, retry=True, timeout=DEFAULT_TIMEOUT)

    requests = [asyncio.ensure_future(send_batch(batch)) for batch in _split_batches(texts)]
    try:
        responses = await asyncio.gather(*requests)
    finally:
        for request in requests:
            request.cancel()
    vectors = {text: vector for batch_vectors, _ in responses for text, vector in batch_vectors.items()}
    counts = [count for _, count in responses if count is not None]
    token_count = sum(counts) if len(counts) == len(responses) else None
    cost = compute_cost(connection.provider, connection.model, token_count, 0, base_url=connection.address)
    return Embeddings([vectors[text] for text in texts], token_count, cost)


def _compute_cost(connection: Connection, reply: ChatReply, settings: Mapping[str, Any]) -> float | None:
    return compute_cost(
        connection.provider,
        connection.model,
        reply.input_tokens,
        reply.output_tokens,
        reply.cache_read_tokens,
        reply.cache_write_tokens,
        cache_write_1h=reply.cache_write_1h_tokens,
        web_search_count=reply.web_search_count,
        service_tier=reply.service_tier or settings.get("service_tier"),
        response_model=reply.model,
        base_url=connection.address,
    )


def _add_schema_instruction(schema: dict[str, Any], messages: list[dict[str, Any]]) -> list[dict[str, Any]]:
    instruction = (
        f"Reply with one JSON object and nothing else. It must fit this JSON Schema:\n{to_json(schema).decode()}"
    )
    if messages and messages[0]["role"] == "system":
        return [messages[0] | {"content": f"{messages[0]['content']}\n\n{instruction}"}, *messages[1:]]
    return [{"role": "system", "content": instruction}, *messages]


def _build_span_attributes(messages: list[dict[str, Any]], reply: ChatReply) -> dict[str, Any]:
    return {
        trace.RESPONSE_MODEL: reply.model,
        trace.FINISH_REASONS: [reply.finish_reason],
        trace.INPUT_TOKENS: reply.input_tokens,
        trace.OUTPUT_TOKENS: reply.output_tokens,
        trace.COST: reply.cost,
        trace.TOOL_CALLS: reply.tool_calls,
        trace.MESSAGES: [*messages, {"role": "assistant", "content": reply.text}],
    }


def _split_batches(texts: Sequence[str]) -> list[list[str]]:
    batches: list[list[str]] = []
    character_count = 0
    for text in dict.fromkeys(texts):
        character_count += len(text)
        if not batches or len(batches[-1]) == MAX_BATCH_TEXTS or character_count > MAX_BATCH_CHARACTERS:
            batches.append([])
            character_count = len(text)
        batches[-1].append(text)
    return batches


def _parse_embeddings(batch: list[str], data: Any) -> tuple[dict[str, list[float]], int | None]:
    rows = sorted(data["data"], key=lambda row: row.get("index", 0))
    vectors = msgspec.convert([row["embedding"] for row in rows], list[list[float]])
    return dict(zip(batch, vectors, strict=True)), (data.get("usage") or {}).get("prompt_tokens")

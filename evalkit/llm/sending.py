"""Sending a request through a provider's SDK, with evalkit's timeout and retry policy."""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from contextlib import aclosing
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec

from evalkit.http.backoff import RateLimiter, compute_retry_delay
from evalkit.http.redaction import redact_error
from evalkit.llm.connection import Connection
from evalkit.llm.failures import ModelError, build_status_error, build_transport_error, format_excerpt
from evalkit.llm.sdk_clients import get_request_headers, get_sdk_client
from evalkit.values import from_json, to_json

if TYPE_CHECKING:
    import httpx2

T = TypeVar("T")

MAX_RESPONSE_BYTES = 64 * 2**20
"""The limit of a decompressed response body. A batch of embeddings takes up to about 15 MiB."""

_PARSE_ERRORS = (msgspec.MsgspecError, ValueError, LookupError, TypeError, AttributeError, RecursionError)
# The server interrupted the generation: OpenRouter sends `error`, vLLM `abort`, and DeepSeek the other two.
_INTERRUPTED_FINISH_REASONS = ("error", "abort", "aborted", "insufficient_system_resource")
# Providers limit the rate of each model separately.
_rate_limiters: dict[tuple[str, str], RateLimiter] = defaultdict(RateLimiter)


async def send_request(
    connection: Connection, path: str, body: Any, parse: Callable[[Any], T], *, retry: bool, timeout: float | None
) -> T:
    """Return the JSON response as converted by `parse`. Without `retry`, the request is sent at most once."""
    content, rate_limiter, retry_count = to_json(body), _rate_limiters[connection.base_url, connection.model], 0
    while True:
        while wait_seconds := rate_limiter.try_acquire():
            await asyncio.sleep(wait_seconds)
        try:
            return await _send_once(connection, path, content, parse, timeout)
        except ModelError as error:
            delay = compute_retry_delay(retry_count, error.cooldown, is_throttled=error.is_throttled)
            if not (retry and error.is_transient) or delay is None:
                raise
            if error.is_throttled or error.cooldown is not None:
                rate_limiter.pause(delay)
        retry_count += 1
        await asyncio.sleep(delay)


async def _send_once(
    connection: Connection, path: str, content: bytes, parse: Callable[[Any], T], timeout: float | None
) -> T:
    import httpx2

    sdk, client = connection.import_sdk(), await get_sdk_client(connection)
    try:
        async with asyncio.timeout(timeout):
            # Unlike the `create` methods, `post` accepts any field of `settings` and is not wrapped by OpenTelemetry
            # instrumentation, which would record the call a second time.
            response = await client.post(
                path,
                content=content,
                cast_to=httpx2.Response,
                options={"headers": get_request_headers(connection)},
                stream=True,
                stream_cls=sdk.AsyncStream,
            )
            response_body = await _read_body(connection, response)
    except TimeoutError:
        raise ModelError(redact_error(f"{connection.address} did not answer within {timeout} s."), "timeout") from None
    except sdk.APIStatusError as error:
        raise build_status_error(connection, error.status_code, error.response.headers, error.response.text) from None
    except sdk.APIConnectionError as error:
        raise build_transport_error(connection, error.__cause__ or error) from None
    except httpx2.RequestError as error:
        raise build_transport_error(connection, error) from None
    try:
        data = from_json(response_body)
        if embedded := _find_embedded_error(data):
            status, details = embedded
            raise build_status_error(connection, status, response.headers, to_json(details).decode(), is_embedded=True)
        return parse(data)
    except _PARSE_ERRORS:
        summary = redact_error(f"The reply from {connection.address} is not a model's answer.")
        excerpt = format_excerpt(response_body.decode(errors="replace"))
        # A gateway's error page or an empty body is a failure of the provider, so the score is unknown.
        raise ModelError(f"{summary} It starts: {excerpt}", "throttled") from None


async def _read_body(connection: Connection, response: "httpx2.Response") -> bytes:
    """Read and close `response`. Raises `ModelError` as soon as the body exceeds `MAX_RESPONSE_BYTES`."""
    body = bytearray()
    async with aclosing(response):
        async for chunk in response.aiter_bytes():
            body += chunk
            if len(body) > MAX_RESPONSE_BYTES:
                message = f"The reply from {connection.address} exceeds the limit of {MAX_RESPONSE_BYTES:,} bytes."
                raise ModelError(redact_error(message), "reply")
    return bytes(body)


def _find_embedded_error(data: Any) -> tuple[int, Any] | None:
    """Return the status and details of an error that occurred after the server had sent status 200."""
    choice = (data.get("choices") or [{}])[0]
    if not (details := data.get("error") or choice.get("error")):
        return (500, choice) if choice.get("finish_reason") in _INTERRUPTED_FINISH_REASONS else None
    fields = details if isinstance(details, dict) else {}
    code = str(fields.get("code"))
    if code.isdecimal() and 400 <= int(code) < 600:
        return int(code), details
    return {"rate_limit_error": 429, "overloaded_error": 529}.get(str(fields.get("type")), 500), details

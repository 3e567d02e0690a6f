"""The providers' SDK clients. Each belongs to one event loop and is closed when that loop ends."""

import asyncio
import atexit
import os
from collections.abc import AsyncGenerator
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeAlias
from urllib.parse import parse_qsl

from evalkit.http.credentials import is_credential_name
from evalkit.http.redaction import register_secret
from evalkit.llm.connection import Connection

if TYPE_CHECKING:
    from anthropic import AsyncAnthropic
    from openai import AsyncOpenAI

SdkClient: TypeAlias = "AsyncOpenAI | AsyncAnthropic"

CONNECT_TIMEOUT = 10.0
ANTHROPIC_VERSION = "2023-06-01"
"""The SDK's default version has no `temperature`, `top_p` or `top_k`, which `settings` may contain."""

# The SDKs read these variables when a client is constructed, so a changed value needs a new client.
_CLIENT_VARIABLES = (
    *("OPENAI_ORG_ID", "OPENAI_PROJECT_ID", "OPENAI_CUSTOM_HEADERS", "ANTHROPIC_CUSTOM_HEADERS"),
    *("SSL_CERT_FILE", "SSL_CERT_DIR"),
    *(name for scheme in ("http", "https", "all", "no") for name in (f"{scheme}_proxy", f"{scheme.upper()}_PROXY")),
)
_clients: dict[asyncio.AbstractEventLoop, dict[tuple[object, ...], SdkClient]] = {}
_finalizers: dict[asyncio.AbstractEventLoop, AsyncGenerator[None, None]] = {}


async def get_sdk_client(connection: Connection) -> SdkClient:
    """Return the running event loop's client for `connection`, creating it at first use."""
    loop = asyncio.get_running_loop()
    if loop not in _clients:
        _clients[loop], _finalizers[loop] = {}, _close_at_loop_shutdown(loop)
        await anext(_finalizers[loop])
    clients = _clients[loop]
    key = (connection.provider, connection.base_url, connection.key_variable, connection.key)
    cache_key = (*key, *map(os.environ.get, _CLIENT_VARIABLES))
    if cache_key not in clients:
        clients[cache_key] = (_create_anthropic if connection.is_anthropic else _create_openai)(connection)
    return clients[cache_key]


def get_request_headers(connection: Connection) -> dict[str, Any]:
    """Return the per-request headers. The SDKs send a request without a key only if it omits `Authorization` itself."""
    if connection.key or "authorization" in _read_custom_headers(connection.provider):
        return {}
    return {"Authorization": connection.import_sdk().omit}


def _create_openai(connection: Connection) -> "AsyncOpenAI":
    import openai

    headers: dict[str, Any] = {}
    if connection.provider != "openai":
        # The SDK reads these from OPENAI_* variables, whose values must not reach another provider.
        omitted_names = ("OpenAI-Organization", "OpenAI-Project", *_read_custom_headers("openai"))
        headers = dict.fromkeys(omitted_names, openai.omit)
        headers.pop("authorization", None)
        headers["Authorization"] = f"Bearer {connection.key}" if connection.key else openai.omit
    return openai.AsyncOpenAI(
        api_key=connection.key or "unused", admin_api_key="", default_headers=headers, **_build_options(connection)
    )


def _create_anthropic(connection: Connection) -> "AsyncAnthropic":
    import anthropic

    headers = {"anthropic-version": ANTHROPIC_VERSION}
    if connection.key_variable == "ANTHROPIC_AUTH_TOKEN":
        credentials: dict[str, Any] = {"auth_token": connection.key}
    else:
        # An explicit key, even a placeholder, prevents the SDK from loading a credentials profile from disk.
        credentials = {"api_key": connection.key or "unused"}
        if connection.key:
            headers["x-api-key"] = connection.key  # Compatible servers that predate bearer keys read only this.
    headers = {name: value for name, value in headers.items() if name not in _read_custom_headers("anthropic")}
    return anthropic.AsyncAnthropic(
        default_headers=headers, open_telemetry=False, **credentials, **_build_options(connection)
    )


def _build_options(connection: Connection) -> dict[str, Any]:
    """Return the constructor arguments of both SDKs. Retries and the request timeout are implemented by `sending`."""
    sdk = connection.import_sdk()
    base_url, _, query = connection.base_url.partition("?")
    for name, value in _read_custom_headers(connection.provider).items():
        if is_credential_name(name):
            register_secret(value.removeprefix("Bearer "))
    return {
        "base_url": base_url,
        "default_query": dict(parse_qsl(query, keep_blank_values=True)),
        "max_retries": 0,
        "timeout": sdk.Timeout(None, connect=CONNECT_TIMEOUT),
        "http_client": sdk.DefaultAsyncHttpxClient(follow_redirects=False),
    }


def _read_custom_headers(provider: str) -> dict[str, str]:
    """Return the headers, with lowercase names, that the SDK of `provider` adds from the environment."""
    text = os.environ.get(f"{provider.upper()}_CUSTOM_HEADERS", "") if provider in ("openai", "anthropic") else ""
    pairs = (line.split(":", 1) for line in text.split("\n") if ":" in line)
    return {name.strip().lower(): value.strip() for name, value in pairs}


async def _close_at_loop_shutdown(loop: asyncio.AbstractEventLoop) -> AsyncGenerator[None, None]:
    """An event loop has no shutdown hook, but it closes the async generators that were started on it."""
    try:
        yield
    finally:
        del _finalizers[loop]
        for client in _clients.pop(loop).values():
            await client.close()


@atexit.register
def _close_all_clients() -> None:
    """Close the clients of event loops that run until the process exits."""
    for loop, finalizer in list(_finalizers.items()):
        with suppress(TimeoutError, RuntimeError):
            if loop.is_running():
                asyncio.run_coroutine_threadsafe(finalizer.aclose(), loop).result(0.5)
            elif not loop.is_closed():
                loop.run_until_complete(finalizer.aclose())

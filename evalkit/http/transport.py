"""The HTTP client of `HttpApp`. It follows no redirect and never sends a request twice.

Requests go through aiohttp, as httpx's pool slows down with many connections. httpx parses URLs and loads certificates.
"""

import urllib.request
from collections.abc import Mapping
from dataclasses import dataclass

import aiohttp
import httpx
import yarl

from evalkit.errors import CallError, InvalidArgumentError
from evalkit.http.backoff import parse_retry_after
from evalkit.http.redaction import redact_error, redact_keys

CONNECT_TIMEOUT_SECONDS = 10
_MASKED_PREFIX_BYTES = 16_384  # Long enough to include the end of a secret that starts in the quoted part.

_CONNECT_ERRORS = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, aiohttp.ClientHttpProxyError)


class HttpError(CallError):
    """A request without a usable response. `kind` is `connection`, `disconnected`, `throttled`, `reply` or `http N`."""

    cooldown: float | None = None

    @property
    def is_unprocessed(self) -> bool:
        """Whether the server provably did not act on the request."""
        return self.kind in ("connection", "throttled")


@dataclass(frozen=True, slots=True)
class HttpResponse:
    status: int
    headers: Mapping[str, str]
    body: bytes
    """Unmasked, as local scorers must see what the app returned."""

    @property
    def body_excerpt(self) -> str:
        """The masked start of the body, for an error message."""
        text = redact_error(self.body[:_MASKED_PREFIX_BYTES].decode(errors="replace"))
        return text[:500] + ("…" if len(text) > 500 else "")

    def to_error(self, display_url: str) -> HttpError:
        """Return the error for this response's status, naming `display_url` as the server."""
        redirect_hint = " Redirects are not followed: give the final URL." if 300 <= self.status < 400 else ""
        kind = "throttled" if self.status == 429 else f"http {self.status}"
        error = HttpError(
            f"{display_url} answered HTTP {self.status}.{redirect_hint} The reply starts: {self.body_excerpt}", kind
        )
        error.cooldown = parse_retry_after(self.headers)
        return error


class Endpoint:
    """A connection pool for one URL and one event loop. The caller sets each request's timeout.

    It honours `HTTP_PROXY`, `HTTPS_PROXY`, `ALL_PROXY`, `NO_PROXY`, `SSL_CERT_FILE` and `SSL_CERT_DIR`.
    """

    def __init__(self, address: str, max_bytes: int) -> None:
        url = parse_url(address)
        self.display_url = redact_keys(str(url.copy_with(userinfo=b"", query=None)))
        self._max_bytes = max_bytes
        proxies = {} if urllib.request.proxy_bypass(url.netloc.decode()) else urllib.request.getproxies()
        proxy = proxies.get(url.scheme) or proxies.get("all")
        self._proxy = proxy and (proxy if "://" in proxy else f"http://{proxy}")
        # Loading the certificates is slow, and plain HTTP does not need them.
        self._ssl = httpx.create_ssl_context() if url.scheme == "https" or proxy else None
        self._url = yarl.URL(str(url), encoded=True)
        self._session: aiohttp.ClientSession | None = None

    async def send(
        self, method: str, headers: Mapping[str, str], body: bytes | None, params: Mapping[str, str] | None = None
    ) -> HttpResponse:
        """Return the response, whatever its status. Raises `HttpError` if there is none or it exceeds `max_bytes`."""
        session = self._session or self._create_session()
        try:
            async with session.request(
                method, self._url, params=params, headers=headers, data=body, allow_redirects=False
            ) as response:
                return await self._read_response(response)
        except _CONNECT_ERRORS as error:
            reason = getattr(error, "os_error", None) or getattr(error, "message", error)
            raise HttpError(redact_error(f"Could not connect to {self.display_url}: {reason}"), "connection") from None
        except aiohttp.ClientError as error:
            reason = getattr(error, "message", error)
            raise HttpError(
                redact_error(f"{self.display_url} closed the connection before it responded: {reason}"), "disconnected"
            ) from None

    def _create_session(self) -> aiohttp.ClientSession:
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=1.5, ssl=self._ssl or True),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(connect=CONNECT_TIMEOUT_SECONDS),
            proxy=self._proxy,
        )
        self._session._retry_connection = False  # aiohttp would resend a GET or a PUT after a disconnect.
        return self._session

    async def _read_response(self, client_response: aiohttp.ClientResponse) -> HttpResponse:
        body = bytearray()
        while len(body) <= self._max_bytes and (chunk := await client_response.content.readany()):
            body += chunk
        response = HttpResponse(client_response.status, client_response.headers, bytes(body))
        if len(body) > self._max_bytes:
            message = f"The reply from {self.display_url} is over the limit of {self._max_bytes:,} bytes."
            raise HttpError(f"{message} It starts: {response.body_excerpt}", "reply")
        return response

    async def aclose(self) -> None:
        if self._session is not None:
            await self._session.close()


def parse_url(url: str) -> httpx.URL:
    try:
        parsed = httpx.URL(url)
    except httpx.InvalidURL as error:
        raise InvalidArgumentError(redact_error(f"The URL is not valid: {error}")) from None
    if parsed.scheme not in ("http", "https") or not parsed.host:
        raise InvalidArgumentError("The URL must start with http:// or https:// and name a host.")
    return parsed

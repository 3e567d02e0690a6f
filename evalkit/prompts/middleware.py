"""ASGI and WSGI middleware that makes `ek.prompts.get` in a web app return the calling run's prompts."""

import contextvars
import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from evalkit.errors import EvalkitError
from evalkit.prompts.header import RECEIPT_HEADER, SCOPE_HEADER, build_receipt, parse_scope_header
from evalkit.prompts.resolution import ACTIVE_REQUESTS, MIDDLEWARE_STORE
from evalkit.store.directory import Store
from evalkit.tracing.context import CURRENT_CALL

_PLAIN_TEXT = ("content-type", "text/plain; charset=utf-8")


class _RequestScope:
    """The context variables of one request. The constructor raises `EvalkitError` for an invalid scope header."""

    def __init__(self, store: Store, header: str | None) -> None:
        self._store = store
        self._call = None if header is None else parse_scope_header(header, store)
        self._unscoped_slugs: set[str] = set()

    def enter_context(self) -> None:
        self._previous_values = CURRENT_CALL.get(), MIDDLEWARE_STORE.get()
        CURRENT_CALL.set(self._call)
        MIDDLEWARE_STORE.set(self._store)
        if self._call:
            ACTIVE_REQUESTS[id(self)] = self._call, self._unscoped_slugs

    def exit_context(self) -> None:
        ACTIVE_REQUESTS.pop(id(self), None)
        CURRENT_CALL.set(self._previous_values[0])
        MIDDLEWARE_STORE.set(self._previous_values[1])

    @property
    def headers(self) -> list[tuple[str, str]]:
        return [(RECEIPT_HEADER, build_receipt(self._call, self._unscoped_slugs))] if self._call else []


class _Middleware:
    def __init__(self, app: Callable[..., Any], workspace: str | os.PathLike[str] | None = None) -> None:
        self.app, self._store = app, Store(workspace)


class ASGIMiddleware(_Middleware):
    """Make `ek.prompts.get` and `ek.current` use the calling run in a FastAPI, Starlette or other ASGI app.

    The run sends its scope in the signed header `X-Evalkit-Scope`, and the middleware confirms it in the response
    header `X-Evalkit-Prompts`. A request without the header gets the published prompts. A request with an invalid or
    expired header gets status 403. Unless the server uses the run's workspace, both need the same `EVALKIT_SCOPE_KEY`.

    Args:
        app: The ASGI application.
        workspace: The workspace that holds the prompts. None uses `$EVALKIT_HOME`, or else `./.evalkit`.

    Example:
        >>> app.add_middleware(ek.prompts.ASGIMiddleware)
    """

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        if scope["type"] != "http":
            await self.app(scope, receive, send)
            return
        header = dict(scope["headers"]).get(SCOPE_HEADER.encode())
        try:
            request_scope = _RequestScope(self._store, (header and header.decode("latin-1")) or None)
        except EvalkitError as error:
            await send({"type": "http.response.start", "status": 403, "headers": _encode_headers([_PLAIN_TEXT])})
            await send({"type": "http.response.body", "body": str(error).encode()})
            return

        async def send_with_receipt(event: Any) -> None:
            if event["type"] == "http.response.start":
                event = {**event, "headers": [*event.get("headers", ()), *_encode_headers(request_scope.headers)]}
            await send(event)

        request_scope.enter_context()
        try:
            await self.app(scope, receive, send_with_receipt)
        finally:
            request_scope.exit_context()


class WSGIMiddleware(_Middleware):
    """Make `ek.prompts.get` and `ek.current` use the calling run in a Flask, Django or other WSGI app.

    It handles requests in the same way as `ASGIMiddleware`.

    Args:
        app: The WSGI application.
        workspace: The workspace that holds the prompts. None uses `$EVALKIT_HOME`, or else `./.evalkit`.

    Example:
        >>> app.wsgi_app = ek.prompts.WSGIMiddleware(app.wsgi_app)
    """

    def __call__(self, environ: dict[str, Any], start_response: Any) -> Iterable[bytes]:
        try:
            request_scope = _RequestScope(
                self._store, environ.get("HTTP_" + SCOPE_HEADER.upper().replace("-", "_")) or None
            )
        except EvalkitError as error:
            start_response("403 Forbidden", [_PLAIN_TEXT])
            return [str(error).encode()]

        def send_with_receipt(status: str, headers: Any, *exc_info: Any) -> Any:
            return start_response(status, [*headers, *request_scope.headers], *exc_info)

        context = contextvars.copy_context()
        context.run(request_scope.enter_context)
        try:
            return _ResponseBody(context.run(self.app, environ, send_with_receipt), context, request_scope)
        except BaseException:
            context.run(request_scope.exit_context)
            raise


class _ResponseBody:
    """Iterates the body in the request's context, because a WSGI app may execute while the server reads it."""

    def __init__(self, chunks: Iterable[bytes], context: contextvars.Context, request_scope: _RequestScope) -> None:
        self._chunks, self._context, self._request_scope = chunks, context, request_scope

    def __iter__(self) -> Iterator[bytes]:
        chunks = self._context.run(iter, self._chunks)
        return iter(lambda: self._context.run(next, chunks, None), None)

    def close(self) -> None:
        try:
            if hasattr(self._chunks, "close"):
                self._context.run(self._chunks.close)
        finally:
            self._context.run(self._request_scope.exit_context)


def _encode_headers(headers: list[tuple[str, str]]) -> list[tuple[bytes, bytes]]:
    return [(name.encode(), value.encode()) for name, value in headers]

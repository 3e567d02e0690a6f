"""An app that is called over HTTP."""

import asyncio
import base64
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Literal, Self

import msgspec
from pydantic import JsonValue

from evalkit.apps.base import App, InputLoader
from evalkit.apps.http_body import compile_body_template, compile_path
from evalkit.apps.http_secrets import WITHHELD, expand_url, expand_variables, withhold_secrets
from evalkit.definitions.apps import HttpSettings
from evalkit.definitions.runs import AppSpec
from evalkit.errors import ConfigurationError, InvalidArgumentError, format_list
from evalkit.http.credentials import is_possible_credential_name
from evalkit.http.placeholders import has_placeholder
from evalkit.http.redaction import MASK, register_secret
from evalkit.http.transport import Endpoint, HttpError, HttpResponse, parse_url
from evalkit.prompts.header import build_scope_headers, read_receipt
from evalkit.tracing.context import CURRENT_CALL
from evalkit.tracing.spans import record
from evalkit.values import compute_digest, encode_value, from_json, to_json

CALL_ID_HEADER = "X-Evalkit-Call-Id"


class HttpApp(App):
    """An app that sends each input to a URL as JSON, and extracts the output from the response with JMESPath.

    `${NAME}` in `url`, `headers` or `body` is read from the environment, and only the name is stored. A literal header
    value (except `Accept` and `Content-Type`), or a credential in the URL or the body, is sent but never stored. An app
    that has one cannot be registered, and must be passed again as `app=` for a rerun or a recovery.

    Each request has an `X-Evalkit-Call-Id` header, which is constant across the retries of one attempt. Only requests
    that could not connect or received HTTP 429 are retried. Redirects are not followed. `HTTP_PROXY`, `HTTPS_PROXY`,
    `ALL_PROXY`, `NO_PROXY`, `SSL_CERT_FILE` and `SSL_CERT_DIR` are honoured.

    Args:
        url: The endpoint. It may contain `${NAME}`, but no `{{ input }}`.
        method: `GET`, `POST`, `PUT`, `PATCH` or `DELETE`, in any case. `GET` sends the body's fields as query
            parameters.
        body: A JSON template in which `{{ input }}` and `{{ input.field }}` are substituted. A placeholder that is a
            whole string keeps the type of its value. A run is rejected before its first call if any case lacks a
            referenced field. `None` sends the input itself.
        headers: Request headers, whose values may contain `${NAME}`. `None` sends only the default headers.
        output: A [JMESPath](https://jmespath.org) expression for the output. `None` uses the whole response.
        context: A JMESPath expression for the retrieved context, which scorers receive as `trace.context`. `None`
            records no context.
        usage: A JMESPath expression for any of the keys `inputTokens`, `outputTokens` and `cost`. `None` records no
            usage.
        input_schema: A JSON Schema that every input must satisfy. `None` accepts any input.
        timeout: The maximum duration of one call in seconds. `None` means 60, or the parent run's value in a rerun.
            A run's own `timeout` takes precedence.
        rate_limit: The maximum number of calls per second. `None` means no limit, or the parent run's limit in a rerun.
            A run's own `rate_limit` takes precedence.
        max_reply_bytes: The maximum size of a response body. A larger response fails the call. `None` means 16 MiB.

    Raises:
        EvalkitError: A setting is out of range, a JMESPath expression is invalid, `url` contains a placeholder, or
            `body` contains none.

    Example:
        >>> app = ek.HttpApp(
        ...     "http://localhost:8000/ask",
        ...     body={"question": "{{ input }}"},
        ...     headers={"Authorization": "Bearer ${APP_TOKEN}"},
        ...     output="answer",
        ... )
    """

    fails_fast = True

    def __init__(
        self,
        url: str,
        *,
        method: str = "POST",
        body: JsonValue = None,
        headers: Mapping[str, str] | None = None,
        output: str | None = None,
        context: str | None = None,
        usage: Mapping[Literal["inputTokens", "outputTokens", "cost"], str] | None = None,
        input_schema: dict[str, Any] | None = None,
        timeout: float | None = None,
        rate_limit: float | None = None,
        max_reply_bytes: int | None = None,
    ) -> None:
        arguments = {
            "method": method.upper(),
            "body": body,
            "headers": headers,
            "output": output,
            "context": context,
            "usage": usage,
            "timeout": timeout,
            "rate_limit": rate_limit,
            "max_reply_bytes": max_reply_bytes,
        }
        # A rerun reads `model_fields_set` to distinguish an explicit limit from a default one.
        fields = {name: value for name, value in arguments.items() if value is not None}
        self.settings = settings = HttpSettings.parse({"url": url} | fields, "HttpApp")
        self.timeout, self.rate_limit = settings.timeout, settings.rate_limit
        for path in (settings.output, settings.context, *settings.usage.values()):
            compile_path(path)
        if "{{" in url:
            raise InvalidArgumentError(
                "`url` cannot contain a {{ placeholder }}. "
                "Put the input in `body`, which a GET request sends as its query."
            )
        compile_body_template(body, expand_secrets=False)
        stored_settings = withhold_secrets(settings)
        name = re.sub(r"^\w+://([^/]*@)?|\?.*", "", stored_settings.url)
        version = compute_digest(stored_settings.replace(timeout=60, rate_limit=None).dump())
        self.spec = AppSpec(
            name=name, kind="http", version=version, settings=stored_settings.dump(), input_schema=input_schema
        )

    @classmethod
    def from_spec(cls, spec: AppSpec) -> Self:
        """Rebuild an app from its stored settings.

        Args:
            spec: The specification that a run or the app registry stored.

        Returns:
            An app with the same settings.

        Raises:
            ConfigurationError: The app had a literal header value or credential, which was not stored.
        """
        if any(marker in to_json(spec.settings).decode() for marker in (WITHHELD, MASK)) or has_placeholder(
            spec.settings
        ):
            raise ConfigurationError(
                f"The app {spec.name} had a literal header value or credential, which is never stored. "
                'Pass app= again, or write the value as "${NAME}" to read it from the environment.'
            )
        return cls(**dict(HttpSettings.parse(spec.settings)))

    def validate_inputs(self, load_inputs: InputLoader, prompt_config: dict[str, Any]) -> None:
        """Check that a request can be built for every case. The engine calls this before the first request.

        Args:
            load_inputs: Returns the ID and the input of each case.
            prompt_config: The run's prompt snapshots, which this app does not validate.

        Raises:
            ConfigurationError: A referenced environment variable is not set.
            InvalidArgumentError: A header value is invalid, or a case lacks a field that `body` references.
        """
        _resolve_url_and_headers(self.settings)
        render_body = compile_body_template(self.settings.body)
        if self.settings.body is not None:
            missing_paths = {}
            for case_id, value in load_inputs():
                try:
                    render_body(value)
                except KeyError as error:
                    missing_paths[case_id] = error.args[0]
            if missing_paths:
                raise InvalidArgumentError(
                    f"`body` references {{{{ {next(iter(missing_paths.values()))} }}}}, which these cases lack: "
                    f"{format_list(list(missing_paths))}. Paths start with `input`."
                )

    def open_function(self) -> "_HttpCaller":
        """Create the HTTP client for one run.

        Returns:
            An async function that sends one input and returns its output.
        """
        return _HttpCaller(self.settings)

    def close_function(self, function: Any, loop: asyncio.AbstractEventLoop) -> None:
        """Close the connections of one run.

        Args:
            function: The value that `open_function` returned.
            loop: The event loop on which the requests were sent.
        """
        with suppress(TimeoutError):
            asyncio.run_coroutine_threadsafe(function.endpoint.aclose(), loop).result(0.3)

    def is_safe_to_retry(self, error: BaseException) -> bool:
        """Check whether a failed request may be sent again.

        Args:
            error: The exception that the request raised.

        Returns:
            Whether `error` proves that the server did not process the request.
        """
        return isinstance(error, HttpError) and error.is_unprocessed


class _HttpCaller:
    def __init__(self, settings: HttpSettings) -> None:
        url, self._headers = _resolve_url_and_headers(settings)
        self.endpoint = Endpoint(url, settings.max_reply_bytes)
        self._method = settings.method
        self._render_body = compile_body_template(settings.body)
        self._output, self._context = compile_path(settings.output), compile_path(settings.context)
        self._usage = {name: compile_path(path) for name, path in settings.usage.items()}

    async def __call__(self, value: Any) -> Any:
        call, body = CURRENT_CALL.get(), self._render_body(value)
        headers = self._headers | {CALL_ID_HEADER: call.id} | build_scope_headers(call) if call else self._headers
        if self._method == "GET":
            fields = body if isinstance(body, dict) else {"input": body}
            query = {name: encode_value(field)[0] or "" for name, field in fields.items()}
            response = await self.endpoint.send("GET", headers, None, query)
        else:
            response = await self.endpoint.send(self._method, headers, to_json(body))
        if not 200 <= response.status < 300:
            raise response.to_error(self.endpoint.display_url)
        if call:
            read_receipt(call, response.headers)
        return self._extract_output(response)

    def _extract_output(self, response: HttpResponse) -> Any:
        is_json = "json" in response.headers.get("content-type", "")
        if not (is_json or self._output or self._context or self._usage):
            return response.body.decode(errors="replace")
        try:
            data = from_json(response.body)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            raise HttpError(f"The response is not JSON. It starts with: {response.body_excerpt}", "reply") from None
        if self._context or self._usage:
            usage_values = {name: path.search(data) for name, path in self._usage.items()}
            try:
                usage: dict[str, Any] = msgspec.convert(usage_values, dict[str, int | float | None], strict=False)
            except msgspec.ValidationError:
                raise HttpError(f"`usage` selects a non-numeric value in: {response.body_excerpt}", "reply") from None
            record(
                input_tokens=usage.get("inputTokens"),
                output_tokens=usage.get("outputTokens"),
                cost=usage.get("cost"),
                context=self._context and _search_required(self._context, data, response),
            )
        return _search_required(self._output, data, response) if self._output else data


def _search_required(path: Any, data: Any, response: HttpResponse) -> Any:
    if (value := path.search(data)) is None:
        raise HttpError(
            f'The response has no value at "{path.expression}". It starts with: {response.body_excerpt}', "reply"
        )
    return value


def _resolve_url_and_headers(settings: HttpSettings) -> tuple[str, dict[str, str]]:
    """Return the URL and the headers with `${NAME}` expanded, and URL credentials moved to a header."""
    url = parse_url(expand_url(settings.url))
    headers = {"content-type": "application/json", "accept": "application/json", "user-agent": "evalkit"}
    if url.userinfo:
        register_secret(url.password or url.username)
        register_secret(token := base64.b64encode(f"{url.username}:{url.password}".encode()).decode())
        headers["authorization"] = f"Basic {token}"
    for name, value in settings.headers.items():
        headers[name.lower()] = value = expand_variables(value, is_secret=is_possible_credential_name(name)).strip()
        if not (value.isprintable() and value.isascii()):
            raise InvalidArgumentError(f"The value of the header {name} must contain only printable ASCII characters.")
    return str(url.copy_with(userinfo=b"")), headers

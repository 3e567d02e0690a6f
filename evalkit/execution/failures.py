"""Converting an exception from user code into the stored `error` text and `errorKind`."""

import re
import traceback
from collections.abc import Iterator

from evalkit.errors import (
    CallError,
    ConfigurationError,
    DataFormatError,
    InvalidArgumentError,
    RunStateError,
    StorageError,
    VersionMismatchError,
)
from evalkit.execution.key_errors import find_failed_parameter_lookup
from evalkit.http.backoff import parse_retry_after
from evalkit.http.redaction import redact_error
from evalkit.values import decode_value, to_json

MAX_ERROR_LENGTH = 20_000
MISSING_FIELD = "missing field"
_ENGINE_PACKAGES = ("evalkit.execution.", "evalkit.apps.")
# These are stored under the name of their base class, so that `errorKind` is comparable with that of existing runs.
_EVALKIT_ERROR_TYPES = (
    ConfigurationError,
    DataFormatError,
    InvalidArgumentError,
    RunStateError,
    StorageError,
    VersionMismatchError,
)
_CASE_PARAMETERS = ("input", "expected", "metadata")
_THROTTLED_STATUSES = (429, 529)
_PROVIDER_SDKS = ("openai.", "anthropic.", "google.genai.")
# An error event in a stream arrives after HTTP 200, so only its `type` or `code` identifies it.
_OUTAGE_CODES = ("overloaded_error", "api_error", "server_error", "rate_limit_error", "rate_limit_exceeded")
_QUOTA_CODES = ("insufficient_quota", "billing_error")


def format_exception(error: BaseException) -> str:
    """Return the masked `error` text: the cause on the first line, then the traceback without the engine's frames."""
    if isinstance(error, CallError):
        return redact_error(str(error))[:MAX_ERROR_LENGTH]
    entry = error.__traceback__
    while entry is not None and str(entry.tb_frame.f_globals.get("__name__")).startswith(_ENGINE_PACKAGES):
        entry = entry.tb_next
    report = traceback.TracebackException(type(error), error, entry, compact=True)
    cause = redact_error(f"{type(error).__name__}: {report}")[: MAX_ERROR_LENGTH // 2]
    if isinstance(error, RuntimeError) and re.search(r"different (event )?loop", cause):
        cause += ". `ws.run` uses a background event loop. To use your own loop, call `await ws.arun(...)`."
    return f"{cause}\n\n{redact_error(''.join(report.format()))[-MAX_ERROR_LENGTH // 2 :]}"


def get_error_kind(error: BaseException) -> str:
    """Return the `errorKind` of an exception: `throttled` for a rate limit or provider outage, else its class name."""
    if isinstance(error, CallError):
        return "throttled" if error.kind == "http 529" else error.kind
    if any(map(_is_throttled, _iterate_causes(error))):
        return "throttled"
    return "EvalkitError" if isinstance(error, _EVALKIT_ERROR_TYPES) else type(error).__name__


def is_fatal_error(error: BaseException) -> bool:
    """Return whether retrying is pointless until the API key, the model name or the quota changes."""
    if isinstance(error, CallError):
        return error.is_fatal
    return any(_has_provider_code(cause, _QUOTA_CODES) for cause in _iterate_causes(error))


def get_failed_call_stage(error: BaseException) -> str:
    """Return the `stage` to store for a failed app call.

    A fatal `CallError` means that the provider rejected the request, so the call stays `queued`: it is not scored, and
    a recovery sends it again. A function app may have had side effects before its own request was rejected.
    """
    return "queued" if isinstance(error, CallError) and error.is_fatal else "error"


def classify_app_error(error: BaseException, input_text: str | None, input_type: str | None) -> str:
    """Return the `errorKind` of an app's exception. It is `missing field` if the app's input lacks a key it reads."""
    lookup = find_failed_parameter_lookup(error)
    if lookup and isinstance(lookup.value, dict):
        case_input = decode_value(input_text, input_type)
        if isinstance(case_input, dict) and lookup.value.keys() == case_input.keys():
            return MISSING_FIELD
    return get_error_kind(error)


def format_error_details(error: BaseException) -> str:
    """Return the JSON `details` of a score whose scorer raised `error`."""
    lookup = find_failed_parameter_lookup(error)
    kind = MISSING_FIELD if lookup and lookup.name in _CASE_PARAMETERS else get_error_kind(error)
    return to_json({"errorKind": kind, "isFatal": True} if is_fatal_error(error) else {"errorKind": kind}).decode()


def get_retry_after(error: BaseException) -> float | None:
    """Return the retry delay in seconds that the server requested with `error`, if any."""
    headers = getattr(getattr(error, "response", error), "headers", None)
    return parse_retry_after(headers) if hasattr(headers, "keys") else getattr(error, "cooldown", None)  # type: ignore[arg-type]


def _iterate_causes(error: BaseException) -> Iterator[BaseException]:
    """Yield `error` and the exceptions that it wraps with `raise ... from` or as an exception group."""
    pending, visited_ids = [error], set()
    while pending:
        if id(current := pending.pop()) in visited_ids:
            continue
        visited_ids.add(id(current))
        yield current
        if current.__cause__ is not None:
            pending.append(current.__cause__)
        if isinstance(current, BaseExceptionGroup):
            pending.extend(current.exceptions)


def _is_throttled(error: BaseException) -> bool:
    # Providers' SDKs, httpx, requests, aiohttp and urllib each keep the status in one of these attributes.
    sources = (error, getattr(error, "response", None))
    values = (getattr(source, name, None) for source in sources for name in ("status_code", "status", "code"))
    statuses = [value for value in values if isinstance(value, int)]
    if any(status in _THROTTLED_STATUSES for status in statuses):
        return True
    class_names = _get_provider_class_names(error)
    if "APITimeoutError" in class_names:  # The app set this timeout itself.
        return False
    return bool(class_names) and (
        "APIConnectionError" in class_names
        or any(status >= 500 for status in statuses)
        or _has_provider_code(error, _QUOTA_CODES)
        or (all(status == 200 for status in statuses) and _has_provider_code(error, _OUTAGE_CODES))
    )


def _get_provider_class_names(error: BaseException) -> set[str]:
    """Return the names of the classes of `error` that a model provider's SDK defines, without importing any SDK."""
    return {base.__name__ for base in type(error).__mro__ if f"{base.__module__}.".startswith(_PROVIDER_SDKS)}


def _has_provider_code(error: BaseException, codes: tuple[str, ...]) -> bool:
    values = (getattr(error, name, None) for name in ("type", "code"))
    return any(isinstance(value, str) and value in codes for value in values)

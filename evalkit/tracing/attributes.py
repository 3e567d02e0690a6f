"""Serialization of span attributes. It never raises, because a trace must not fail an app call."""

import math
import string
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from evalkit.tracing import trace
from evalkit.values import from_json, to_json

MAX_DEPTH = 8
MAX_ERROR_LENGTH = 2000
MAX_TOKENS = 10**12


def serialize_attributes(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """Return a copy of `attributes` as JSON data, which later mutations by the app do not affect."""
    stored: dict[str, Any] = {}
    for name, value in attributes.items():
        if name in (trace.INPUT_TOKENS, trace.OUTPUT_TOKENS, trace.COST):
            stored[name] = _parse_amount(value, float if name == trace.COST else int)
        elif name in (trace.CONTEXT, trace.MESSAGES, trace.TOOL_CALLS):
            entries = list(value) if isinstance(value, list | tuple) else [] if value is None else [value]
            if entries:
                stored[name] = (
                    [*map(_normalize_tool_call, _to_json_value(entries))]
                    if name == trace.TOOL_CALLS
                    else _to_json_value(entries)
                )
        else:
            stored[to_safe_string(name)] = _to_json_value(value)
    return stored


def to_safe_string(value: Any) -> str:
    with suppress(Exception):
        return str(value).encode(errors="backslashreplace").decode()
    return f"<{type(value).__name__}>"


def truncate_error(error: str) -> str:
    """Truncate at a word boundary, because the redactor would not recognize part of a secret."""
    if len(error) <= MAX_ERROR_LENGTH:
        return error
    return error[:MAX_ERROR_LENGTH].rstrip(string.ascii_letters + string.digits + string.punctuation) + "…"


def _to_json_value(value: Any, ancestor_ids: tuple[int, ...] = ()) -> Any:
    """Convert only the parts that are not serializable to strings. `ancestor_ids` detects reference cycles."""
    if id(value) in ancestor_ids:
        return "..."
    with suppress(Exception):  # Encoding runs the app's own methods, which may raise anything.
        return from_json(to_json(value))
    ancestor_ids = (*ancestor_ids, id(value))
    if len(ancestor_ids) <= MAX_DEPTH and isinstance(value, dict):
        return {to_safe_string(key): _to_json_value(child, ancestor_ids) for key, child in list(value.items())}
    if len(ancestor_ids) <= MAX_DEPTH and isinstance(value, list | tuple):
        return [_to_json_value(child, ancestor_ids) for child in value]
    return to_safe_string(value)


def _parse_amount(value: Any, number_type: type[int] | type[float]) -> float | None:
    with suppress(TypeError, ValueError, OverflowError):
        if math.isfinite(amount := number_type(value)) and 0 <= amount <= MAX_TOKENS:
            return amount
    return None


def _normalize_tool_call(value: Any) -> dict[str, Any]:
    """Accept a name, a dict with `name` and `arguments`, or the OpenAI or Anthropic format."""
    call = value.get("function", value) if isinstance(value, dict) else value
    call = call if isinstance(call, dict) else {"name": call}
    tool_call = trace.parse_tool_call(
        to_safe_string(call.get("name")), call.get("arguments", call.get("input", call.get("args")))
    )
    return {"name": tool_call.name, "arguments": tool_call.arguments}

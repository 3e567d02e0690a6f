"""Conversion of an OpenTelemetry span of a model call to a span of the trace."""

from collections.abc import Mapping
from typing import Any
from weakref import WeakValueDictionary

from opentelemetry.sdk.trace import ReadableSpan, Span, SpanProcessor

from evalkit.tracing import trace
from evalkit.tracing.attributes import serialize_attributes, to_safe_string, truncate_error
from evalkit.tracing.context import CURRENT_CALL
from evalkit.tracing.pricing import compute_cost
from evalkit.tracing.spans import add_span
from evalkit.tracing.threads import get_starting_call
from evalkit.values import encode_value, from_json

CAPTURE_VARIABLE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"

# Spans of agents and workflows repeat the usage of the model calls under them.
_MODEL_OPERATIONS = ("chat", "text_completion", "generate_content", "embeddings")
_SYSTEM_INSTRUCTIONS = "gen_ai.system_instructions"
_INPUT_MESSAGES = "gen_ai.input.messages"
_OUTPUT_MESSAGES = "gen_ai.output.messages"
_CONTENT_ATTRIBUTES = (_SYSTEM_INSTRUCTIONS, _INPUT_MESSAGES, _OUTPUT_MESSAGES)
_TOOL_FINISH_REASONS = frozenset(("tool_call", "tool_calls", "function_call"))
_TOOL_DEFINITIONS = "gen_ai.tool.definitions"
# The instrumentation omits calls of these Responses API tools from the output messages.
_UNREPORTED_TOOL_TYPES = ("shell", "local_shell", "apply_patch")
_CACHE_READ_TOKENS = "gen_ai.usage.cache_read.input_tokens"
_CACHE_WRITE_TOKENS = "gen_ai.usage.cache_write.input_tokens"
_REASONING_TOKENS = "gen_ai.usage.reasoning.output_tokens"
_SERVICE_TIERS = ("gen_ai.response.service_tier", "openai.response.service_tier")
_GEMINI_HOST = "generativelanguage.googleapis.com"
_XAI_HOST = "api.x.ai"
_UNKNOWN_USAGE = dict.fromkeys((trace.INPUT_TOKENS, trace.OUTPUT_TOKENS, trace.COST))
_SDK_SCOPES = ("opentelemetry.instrumentation.genai.", "opentelemetry.util.genai.")

# Shared by all processors, because a span and its parent may belong to different tracer providers.
_framework_spans: WeakValueDictionary[int, trace.Span] = WeakValueDictionary()


class TraceSpanProcessor(SpanProcessor):
    """Adds each model call to the trace of the app call that made it."""

    def __init__(self) -> None:
        # A stream that the app drops never ends its span, so an entry lasts only as long as its app call.
        self._open_spans: WeakValueDictionary[int, trace.Span] = WeakValueDictionary()

    def on_start(self, span: Span, parent_context: Any = None) -> None:
        attributes = dict(span.attributes or {})
        # The `anthropic` package emits its own span of each call, which duplicates that of the instrumentation.
        if attributes.get(trace.OPERATION) not in _MODEL_OPERATIONS or span.name.startswith("anthropic."):
            return
        attributes |= _UNKNOWN_USAGE
        if call := CURRENT_CALL.get():
            # A framework's span around the SDK's call describes the same request.
            if span.parent and (duplicate := _framework_spans.pop(span.parent.span_id, None)):
                duplicate.attributes = {}
            attributes[trace.RECORDING_ERROR] = "the app returned before the reply was read."
            self._open_spans[_get_span_id(span)] = recorded_span = add_span(call, span.name, attributes)
            if not (span.instrumentation_scope and span.instrumentation_scope.name.startswith(_SDK_SCOPES)):
                _framework_spans[_get_span_id(span)] = recorded_span
        elif call := get_starting_call():
            attributes[trace.RECORDING_ERROR] = "it ran in a thread whose function is not wrapped in ek.carry."
            add_span(call, span.name, attributes)

    def on_end(self, span: ReadableSpan) -> None:
        if (recorded_span := self._open_spans.pop(_get_span_id(span), None)) is None:
            return
        recorded_span.duration_ms = ((span.end_time or 0) - (span.start_time or 0)) / 1e6
        if not recorded_span.attributes:  # `on_start` identified it as a duplicate.
            return
        if not span.status.is_ok:
            recorded_span.error = truncate_error(to_safe_string(span.status.description or "The call failed."))
        source = span.attributes or {}
        attributes = {name: value for name, value in source.items() if name not in _CONTENT_ATTRIBUTES}
        try:
            if span.status.is_ok:
                attributes = _UNKNOWN_USAGE | attributes
                attributes |= _convert_usage(attributes)
            attributes |= _convert_content(source, succeeded=span.status.is_ok)
        except Exception as error:  # This runs inside the app's call, so scorers raise the error and the app does not.
            attributes[trace.RECORDING_ERROR] = truncate_error(f"{type(error).__name__}: {to_safe_string(error)}")
        recorded_span.attributes = serialize_attributes(attributes)


def _get_span_id(span: ReadableSpan) -> int:
    return span.context.span_id if span.context else 0


def _convert_usage(attributes: Mapping[str, Any]) -> dict[str, Any]:
    host = attributes.get("server.address", "")
    output_tokens = _count_output_tokens(attributes, host)
    cost = compute_cost(
        attributes.get(trace.PROVIDER),
        attributes.get(trace.MODEL) or attributes.get(trace.RESPONSE_MODEL, ""),
        attributes[trace.INPUT_TOKENS],
        output_tokens,
        attributes.get(_CACHE_READ_TOKENS),
        attributes.get(_CACHE_WRITE_TOKENS),
        service_tier=next(filter(None, map(attributes.get, _SERVICE_TIERS)), None),
        response_model=attributes.get(trace.RESPONSE_MODEL),
        base_url=f"https://{host}/v1",
    )
    return {trace.OUTPUT_TOKENS: output_tokens, trace.COST: cost}


def _count_output_tokens(attributes: Mapping[str, Any], host: str) -> int | None:
    """Include the reasoning tokens, which xAI and Gemini leave out of `completion_tokens`."""
    output_tokens: int | None = attributes[trace.OUTPUT_TOKENS]
    reasoning_tokens: int = attributes.get(_REASONING_TOKENS, 0)
    if attributes[trace.OPERATION] == "embeddings":
        return 0
    if output_tokens is None or host == _GEMINI_HOST:  # Gemini has them only in `total_tokens`, which spans lack.
        return None
    is_separate = host == _XAI_HOST or reasoning_tokens > output_tokens
    return output_tokens + reasoning_tokens if is_separate else output_tokens


def _convert_content(attributes: Mapping[str, Any], *, succeeded: bool) -> dict[str, Any]:
    """Return the messages and tool calls, and the reason if they are incomplete."""
    # opentelemetry-util-genai gives JSON text up to 1.3, and structured values from 1.4.
    values = (attributes.get(name, ()) for name in _CONTENT_ATTRIBUTES)
    system_parts, inputs, outputs = (from_json(value) if isinstance(value, str) else value for value in values)
    system_messages = [{"role": "system", "parts": system_parts}] if system_parts else []
    replies = list(map(_convert_message, outputs))
    tool_calls = [call for message in replies for call in message.get("tool_calls", ())]
    content: dict[str, Any] = {
        trace.MESSAGES: [*map(_convert_message, [*system_messages, *inputs]), *replies],
        trace.TOOL_CALLS: tool_calls,
    }
    if succeeded and not replies and attributes[trace.OPERATION] != "embeddings":
        content[trace.RECORDING_ERROR] = (
            f"the reply was not captured. Read each stream to its end, and set {CAPTURE_VARIABLE} to SPAN_ONLY."
        )
    elif not all(call["name"] for call in tool_calls):
        content[trace.RECORDING_ERROR] = "the instrumentation reported a tool call without a name."
    elif not tool_calls and _TOOL_FINISH_REASONS.intersection(attributes.get(trace.FINISH_REASONS, ())):
        content[trace.RECORDING_ERROR] = "the model requested a tool call that the instrumentation did not report."
    elif succeeded and (tool_type := _find_unreported_tool_type(attributes)):
        content[trace.RECORDING_ERROR] = f'the instrumentation does not report calls of the "{tool_type}" tool.'
    return content


def _find_unreported_tool_type(attributes: Mapping[str, Any]) -> str | None:
    definitions = attributes.get(_TOOL_DEFINITIONS, ())
    tools = from_json(definitions) if isinstance(definitions, str) else definitions
    return next((tool["type"] for tool in tools if tool.get("type") in _UNREPORTED_TOOL_TYPES), None)


def _convert_message(message: Mapping[str, Any]) -> dict[str, Any]:
    parts = message.get("parts", ())
    contents = (part.get("content") if part["type"] == "text" else part.get("response") for part in parts)
    converted = {"role": message["role"], "content": "".join(encode_value(content)[0] or "" for content in contents)}
    tool_calls = [
        {"name": part.get("name"), "arguments": part.get("arguments", part.get("server_tool_call"))}
        for part in parts
        if part["type"] in ("tool_call", "server_tool_call")
    ]
    return converted | {"tool_calls": tool_calls} if tool_calls else converted

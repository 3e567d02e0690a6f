"""Spans, and the `Trace` that scorers receive."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import msgspec

from evalkit.errors import CallError
from evalkit.values import from_json

OPERATION = "gen_ai.operation.name"
PROVIDER = "gen_ai.provider.name"
MODEL = "gen_ai.request.model"
RESPONSE_MODEL = "gen_ai.response.model"
FINISH_REASONS = "gen_ai.response.finish_reasons"
INPUT_TOKENS = "gen_ai.usage.input_tokens"
OUTPUT_TOKENS = "gen_ai.usage.output_tokens"
PROMPT = "gen_ai.prompt.name"
PROMPT_VERSION = "evalkit.prompt.version"
PROMPT_MODEL = "evalkit.prompt.model"
COST = "evalkit.cost"
CONTEXT = "evalkit.context"
MESSAGES = "evalkit.messages"
TOOL_CALLS = "evalkit.tool_calls"
RECORDING_ERROR = "evalkit.recording_error"
"""The reason why the messages and tool calls of a model call are incomplete."""


class Span(msgspec.Struct, rename="camel", kw_only=True, weakref=True):
    """One step inside an app call."""

    span_id: str
    """The span's ID."""
    parent_id: str | None = None
    """The ID of the enclosing span, or None."""
    name: str
    """The span's name."""
    started_at: float
    """The start time in seconds since the epoch."""
    duration_ms: float = 0.0
    """The duration in milliseconds."""
    attributes: dict[str, Any] = {}
    """The recorded values, as JSON data."""
    error: str | None = None
    """The exception that ended the span, or None."""


class ToolCall(msgspec.Struct, frozen=True):
    """A tool call that a model requested, with the tool's `name` and its decoded `arguments`."""

    name: str
    arguments: Any = None


def parse_tool_call(name: str, arguments: Any) -> ToolCall:
    """Decode `arguments` if it is JSON text, as providers send it. Other values are kept unchanged."""
    with suppress(ValueError, msgspec.DecodeError):
        arguments = from_json(arguments or "{}") if isinstance(arguments, str) else arguments
    return ToolCall(name, arguments)


class Trace(msgspec.Struct, frozen=True):
    """The spans, duration and usage of one app call. A scorer receives it through its `trace` parameter."""

    spans: list[Span]
    """The spans in start order, each with `span_id`, `parent_id`, `name`, `started_at`, `duration_ms`,
    `attributes` and `error`."""
    duration_ms: float | None = None
    """The duration of the whole call in milliseconds."""
    input_tokens: int | None = None
    """The sum of the spans' input tokens, or None if there are none or any count is unknown."""
    output_tokens: int | None = None
    """The sum of the spans' output tokens, or None if there are none or any count is unknown."""
    cost: float | None = None
    """The sum of the spans' costs in US dollars, or None if there are none or any cost is unknown."""

    @property
    def context(self) -> list[Any]:
        """Everything that the app retrieved, in order."""
        return self._collect_attribute(CONTEXT)

    @property
    def messages(self) -> list[Any]:
        """The conversation, without the messages that a model call repeats from the previous one.

        Raises:
            CallError: A model call was not recorded completely, which makes the score unknown.
        """
        self._require_complete_recording()
        conversation: list[Any] = []
        previous: list[Any] = []
        for span in self.spans:
            messages = new_messages = span.attributes.get(MESSAGES, [])
            if messages and OPERATION in span.attributes:
                new_messages = messages[len(previous) :] if messages[: len(previous)] == previous else messages
                previous = messages
            conversation += new_messages
        return conversation

    @property
    def tool_calls(self) -> list[ToolCall]:
        """The requested tool calls, in order, each with its `name` and `arguments`.

        Raises:
            CallError: A model call was not recorded completely, which makes the score unknown.
        """
        self._require_complete_recording()
        return msgspec.convert(self._collect_attribute(TOOL_CALLS), list[ToolCall])

    def _collect_attribute(self, attribute: str) -> list[Any]:
        return [entry for span in self.spans for entry in span.attributes.get(attribute, ())]

    def _require_complete_recording(self) -> None:
        for span in self.spans:
            if reason := span.attributes.get(RECORDING_ERROR):
                raise CallError(f'The messages and tool calls of "{span.name}" are unknown: {reason}', "trace")


_decode_spans = msgspec.json.Decoder(list[Span]).decode


def read_spans(stored: str | None) -> list[Span]:
    return _decode_spans(stored) if stored else []


def sum_usage(spans: Sequence[Span]) -> tuple[int | None, int | None, float | None]:
    """Sum the input tokens, output tokens and cost of a call. One unknown amount makes its sum unknown."""
    metered = [span.attributes for span in spans if span.attributes.keys() & {INPUT_TOKENS, OUTPUT_TOKENS, COST}]

    def sum_amounts(amounts: list[Any]) -> Any:
        return sum(amounts) if amounts and None not in amounts else None

    input_tokens, output_tokens = (
        sum_amounts([attributes[name] for attributes in metered if name in attributes])
        for name in (INPUT_TOKENS, OUTPUT_TOKENS)
    )
    return input_tokens, output_tokens, sum_amounts([attributes.get(COST) for attributes in metered])

"""The built-in scorer of an agent's tool calls."""

import re
import reprlib
from collections.abc import Sequence
from typing import Any, Literal

from evalkit.errors import CallError, format_list
from evalkit.scorers.base import Scorer
from evalkit.scorers.column import OUTPUT_COLUMNS, REFERENCE_COLUMNS, RowScore, build_row_scorer
from evalkit.scorers.factory import SpecOptions, build_builtin_spec, validate_arguments
from evalkit.scorers.parsing import parse_cell, parse_reply, parse_stored_value, to_canonical_text
from evalkit.tracing.trace import ToolCall, Trace, read_spans
from evalkit.values import TEXT

_ARGUMENT_KEYS = ("arguments", "input", "args", "parameters", "params")


@validate_arguments
def tool_call_match(
    *,
    arguments: Literal["exact", "subset", "ignore"] = "exact",
    any_order: bool = False,
    allow_extra: bool = False,
    name: str | None = None,
    field: str | None = None,
    expected: str | None = None,
    threshold: float | None = None,
) -> Scorer:
    """Pass when the app made the tool calls that the reference lists.

    Each expected call is a tool name, which accepts any arguments, or `{"name": ..., "arguments": {...}}`. The actual
    calls are read from the trace. If it has none, they are read from the output, in the same form or as an OpenAI or
    Anthropic message or response.

    Args:
        arguments: How arguments are compared. `exact` requires equal arguments, `subset` allows additional ones, and
            `ignore` compares only tool names.
        any_order: Whether the calls may be in any order.
        allow_extra: Whether the app may make calls that the reference does not list.
        name: The scorer's name, which must be unique in a run. `None` uses `tool_call_match`.
        field: A JMESPath to the calls in the output. With it, the trace is not read.
        expected: A JMESPath to the reference that starts with `metadata`, `input` or `expected`, such as
            `"metadata.gold"`. `None` uses the case's own reference.
        threshold: The minimum score that passes. `None` uses the scorer's own pass or fail.

    Returns:
        A scorer that gives 1 for a pass and 0 for a failure.

    Raises:
        InvalidArgumentError: An argument is invalid.

    Example:
        >>> ek.scorers.tool_call_match(arguments="subset", any_order=True)
    """
    options = SpecOptions(name, field, threshold, expected)
    settings = {"arguments": arguments, "any_order": any_order, "allow_extra": allow_extra}
    spec = build_builtin_spec("tool_call_match", 2, settings, options)

    def is_matching_call(actual_call: ToolCall, expected_call: ToolCall) -> bool:
        if actual_call.name != expected_call.name or arguments == "ignore" or expected_call.arguments is None:
            return actual_call.name == expected_call.name
        actual_arguments = actual_call.arguments or {}
        if arguments == "subset" and isinstance(actual_arguments, dict) and isinstance(expected_call.arguments, dict):
            actual_arguments = {key: value for key, value in actual_arguments.items() if key in expected_call.arguments}
        return to_canonical_text(actual_arguments) == to_canonical_text(expected_call.arguments)

    def score_row(
        output: str | None, output_type: str | None, reference: str, reference_type: str, trace: str
    ) -> RowScore:
        parsed_reference = parse_cell(reference, reference_type)
        entries = _list_call_entries(parsed_reference)
        if len(expected_calls := _parse_calls(entries)) < len(entries) or any(map(_has_unknown_argument_key, entries)):
            raise CallError('The reference must list tool calls, each a name or {"name": ..., "arguments": ...}.')
        if isinstance(parsed_reference, str) and re.search(r"[\s,;(]", parsed_reference):
            raise CallError(
                f"The reference {reprlib.repr(parsed_reference)} is text, not a tool name or a list of tool calls. "
                'If the calls are in another column, name it as in expected="metadata.calls".'
            )
        actual_calls = (
            []
            if spec.field
            else [_build_call(call.name, call.arguments) for call in Trace(read_spans(trace)).tool_calls]
        )
        parsed_output = parse_reply(output, output_type, allow_prose=False)
        # A text output is not a call, but a field may hold a bare tool name.
        actual_calls = actual_calls or (
            [] if isinstance(parsed_output, str) and not spec.field else _parse_calls(_list_call_entries(parsed_output))
        )
        matches = [[is_matching_call(call, expected_call) for call in actual_calls] for expected_call in expected_calls]
        is_complete = _has_complete_matching(matches) if any_order else _is_subsequence(matches)
        if is_complete and (allow_extra or len(actual_calls) == len(expected_calls)):
            return RowScore.from_failure_reason(None)
        return RowScore.from_failure_reason(
            f"Expected {_format_calls(expected_calls)}. The app called {_format_calls(actual_calls)}."
        )

    return build_row_scorer(score_row, spec, (*OUTPUT_COLUMNS, *REFERENCE_COLUMNS, "trace"), reads_null=True)


def _list_call_entries(value: Any) -> list[Any]:
    """Return the calls in a list of calls, a single call, a chat message or an API response."""
    if isinstance(value, dict) and "name" not in value:
        if isinstance(choices := value.get("choices"), list) and choices and isinstance(choices[0], dict):
            return _list_call_entries(choices[0].get("message"))
        for blocks in (value.get("content"), value.get("output")):
            if isinstance(blocks, list) and not value.get("tool_calls"):
                return [block for block in blocks if isinstance(block, dict) and "name" in block]
    if isinstance(value, dict) and "tool_calls" in value:
        value = value["tool_calls"]
    return value if isinstance(value, list) else [] if value is None else [value]


def _parse_calls(entries: list[Any]) -> list[ToolCall]:
    calls = []
    for call in map(_unwrap_entry, entries):
        if isinstance(call, dict) and isinstance(call.get("name"), str):
            arguments = next((call[key] for key in _ARGUMENT_KEYS if key in call), None)
            calls.append(_build_call(call["name"], arguments))
    return calls


def _unwrap_entry(entry: Any) -> Any:
    """Return the call as a dict. OpenAI nests it under `function`."""
    return entry.get("function", entry) if isinstance(entry, dict) else {"name": entry}


def _has_unknown_argument_key(entry: Any) -> bool:
    """Whether the arguments are under an unknown key, so that the expected call would accept any arguments."""
    keys = _unwrap_entry(entry).keys()
    return keys.isdisjoint(_ARGUMENT_KEYS) and not keys <= {"name", "id", "type"}


def _build_call(name: str, arguments: Any) -> ToolCall:
    return ToolCall(name, parse_stored_value(arguments, TEXT) if isinstance(arguments, str) else arguments)


def _is_subsequence(matches: list[list[bool]]) -> bool:
    """Whether the expected calls occur in order. `matches[i][j]` compares expected call i with actual call j."""
    start = 0
    for row in matches:
        if True not in row[start:]:
            return False
        start = row.index(True, start) + 1
    return True


def _has_complete_matching(matches: list[list[bool]]) -> bool:
    """Whether each expected call matches a distinct actual call. A greedy choice could miss such an assignment."""
    from scipy.optimize import linear_sum_assignment

    if not matches or not matches[0]:
        return not matches
    pairs = zip(*linear_sum_assignment(matches, maximize=True), strict=True)
    return sum(matches[row][column] for row, column in pairs) == len(matches)


def _format_calls(calls: Sequence[ToolCall]) -> str:
    texts = [
        call.name + ("" if call.arguments is None else f"({to_canonical_text(call.arguments)[:200]})") for call in calls
    ]
    return format_list(texts) or "no tool"

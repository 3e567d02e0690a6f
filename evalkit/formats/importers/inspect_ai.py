"""Inspect AI logs, as `.eval` archives and as JSON."""

import math
import re
from collections.abc import Iterable
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from typing import Any

from evalkit.errors import DataFormatError, format_count, warn_caller
from evalkit.formats.columns import build_reference
from evalkit.formats.importers.base import (
    ImportedCall,
    ImportedRun,
    ImportedScore,
    build_run_from_calls,
    create_run_record,
)
from evalkit.formats.readers.archive import open_archive, read_member
from evalkit.formats.readers.documents import parse_json
from evalkit.tracing.trace import MESSAGES, TOOL_CALLS, Span, parse_tool_call

_HEADER_MEMBERS = ("header.json", "_journal/start.json")
"""An unfinished log has only the second."""
_GRADE_SCORES = {"C": 1.0, "P": 0.5, "I": 0.0, "N": 0.0}
_WORD_SCORES = {"yes": 1.0, "true": 1.0, "no": 0.0, "false": 0.0}
_RUN_STATUSES = {"success": "running", "cancelled": "cancelled", "error": "partial"}
_CACHED_TOKEN_FIELDS = ("input_tokens_cache_read", "input_tokens_cache_write")
_MEDIA_TYPES = ("image", "audio", "video", "document")
_THROTTLED_ERROR = re.compile(r"RateLimitError|OverloadedError")


def import_document(value: Any, source_name: str, run_name: str) -> list[ImportedRun]:
    is_log = isinstance(value, dict) and isinstance(value.get("eval"), dict) and "task" in value["eval"]
    return [_read_log(value, source_name, run_name)] if is_log else []


def import_archive(path: Path, source_name: str, run_name: str) -> list[ImportedRun]:
    with open_archive(path, source_name) as archive:
        members = dict.fromkeys(archive.namelist())
        if (header := next((member for member in _HEADER_MEMBERS if member in members), None)) is None:
            return []

        def read_json(member: str) -> Any:
            return parse_json(read_member(archive, member), f"{source_name}/{member}")

        samples = (read_json(member) for member in members if re.fullmatch(r"samples/.*\.json", member))
        return [_read_log(read_json(header), source_name, run_name, samples)]


def _read_log(
    log: dict[str, Any], source_name: str, run_name: str, samples: Iterable[Any] | None = None
) -> ImportedRun:
    spec, status = log["eval"], log.get("status", "started")
    scorer_names = [scorer["name"] for scorer in spec.get("scorers") or ()]
    calls = [_read_sample(sample, spec.get("model"), scorer_names) for sample in samples or log.get("samples") or ()]
    error = (log.get("error") or {}).get("message")
    if not calls:
        cause = f'its status is "{status}"' + (f" ({error})" if error else "")
        raise DataFormatError(
            f"{source_name} is an Inspect log with no samples, so there is nothing to import: {cause}."
        )
    planned_ids = list(map(str, (spec.get("dataset") or {}).get("sample_ids") or ()))
    if status != "success":
        calls += _build_queued_calls(calls, planned_ids, (spec.get("config") or {}).get("epochs") or 1)
    if unstarted_ids := {call.id for call in calls if call.input is None}:
        message = f"{source_name} has no input for {format_count(len(unstarted_ids), 'sample')} that never started."
        warn_caller(message)
    indices = {case_id: index for index, case_id in enumerate(planned_ids)}
    calls.sort(key=lambda call: indices.get(call.id, len(indices)))
    record = create_run_record(
        run_name, "inspect", task=spec["task"], model=spec.get("model"), status=status, error=error
    )
    run_status = _RUN_STATUSES.get(status, "interrupted")
    if status == "error" and not any(call.result.get("stage") == "completed" for call in calls):
        run_status = "failed"
    return build_run_from_calls(source_name, record.replace(status=run_status), calls)


def _build_queued_calls(calls: list[ImportedCall], planned_ids: list[str], epochs: int) -> list[ImportedCall]:
    logged_keys, cases = {(call.id, call.repeat) for call in calls}, {call.id: call for call in calls}
    return [
        ImportedCall(case.id, repeat, case.input, case.expected, case.metadata)
        for case in (cases.get(case_id) or ImportedCall(case_id) for case_id in dict.fromkeys([*planned_ids, *cases]))
        for repeat in range(epochs)
        if (case.id, repeat) not in logged_keys
    ]


def _read_sample(sample: dict[str, Any], model: str | None, scorer_names: list[str]) -> ImportedCall:
    attachments, scores = sample.get("attachments") or {}, sample.get("scores") or {}
    result = _read_result(sample, model)
    imported_scores = [
        imported_score for scorer, score in scores.items() for imported_score in _read_score(scorer, score)
    ]
    missing_scorers = [scorer for scorer in scorer_names if scorer not in scores]
    if error := sample.get("error"):
        message = str(error.get("message"))
        events = takewhile(lambda event: event.get("event") != "error", sample.get("events") or ())
        is_throttled = bool(_THROTTLED_ERROR.search(message))
        if message.startswith("CancelledError"):
            result |= {"stage": "ambiguous", "output": None, "errorKind": "interrupted", "error": message}
        elif any(map(_is_scoring_start, events)) or (scores and not is_throttled):
            # A scorer raised, or the solver raised and `score_on_error` had its output scored.
            imported_scores += [ImportedScore(scorer, error=message) for scorer in missing_scorers]
            result["trace"][0].error = message
        else:
            kind = "throttled" if is_throttled else "error"
            result |= {"stage": "error", "output": None, "errorKind": kind, "error": message}
            imported_scores = list(
                map(ImportedScore, scorer_names)
            )  # A run in which every sample failed still has its scorers.
    elif imported_scores:
        imported_scores += map(ImportedScore, missing_scorers)
    sample_input, target = sample["input"], sample.get("target")
    return ImportedCall(
        id=str(sample["id"]),
        repeat=sample.get("epoch", 1) - 1,
        input=[_read_message(message, attachments) for message in sample_input]
        if isinstance(sample_input, list)
        else _read_text(sample_input, attachments),
        expected=build_reference(target if isinstance(target, list) else [target]),
        metadata=(sample.get("metadata") or {}) | ({"choices": sample["choices"]} if sample.get("choices") else {}),
        result=result,
        scores=imported_scores,
    )


def _read_result(sample: dict[str, Any], model: str | None) -> dict[str, Any]:
    attachments, output = sample.get("attachments") or {}, sample.get("output") or {}
    messages = [_read_message(message, attachments) for message in sample.get("messages") or ()]
    replies = (choice["message"].get("content") for choice in output.get("choices") or ())
    seconds = sample.get("total_time", output.get("time"))
    duration_ms = None if seconds is None else seconds * 1000.0
    tool_calls = [call for message in messages for call in message.get("tool_calls", ())]
    attributes = {MESSAGES: messages, TOOL_CALLS: tool_calls}
    result = {
        "stage": "completed",
        "output": _read_text(output.get("completion") or next(replies, ""), attachments),
        "durationMs": duration_ms,
        "trace": [Span(span_id="1", name="sample", started_at=0, duration_ms=duration_ms or 0, attributes=attributes)],
    }
    if usages := _get_solver_usages(sample, model):
        costs: list[Any] = [usage.get("total_cost") for usage in usages]
        result["inputTokens"], result["outputTokens"] = map(sum, zip(*map(_count_tokens, usages), strict=True))
        result["cost"] = None if None in costs else sum(costs)
    return result


def _count_tokens(usage: dict[str, Any]) -> tuple[int, int]:
    """Return the input tokens, including cached tokens, and the output tokens, including reasoning tokens.

    Whether `input_tokens` and `output_tokens` already include those depends on the provider and on Inspect's version.
    `total_tokens` counts each token once, so it identifies the convention.
    """
    input_tokens, output_tokens = usage.get("input_tokens") or 0, usage.get("output_tokens") or 0
    cached_tokens = sum(usage.get(field) or 0 for field in _CACHED_TOKEN_FIELDS)
    reasoning_tokens = usage.get("reasoning_tokens") or 0
    remainder = (usage.get("total_tokens") or 0) - input_tokens - output_tokens
    if cached_tokens > input_tokens or remainder not in (0, reasoning_tokens) or remainder == cached_tokens:
        input_tokens += cached_tokens
        remainder -= cached_tokens
    return input_tokens, output_tokens + (reasoning_tokens if remainder >= reasoning_tokens else 0)


def _get_solver_usages(sample: dict[str, Any], model: str | None) -> list[dict[str, Any]]:
    """The usage of each model call before scoring. `model_usage` includes graders, so it serves only without events."""
    events = takewhile(lambda event: not _is_scoring_start(event), sample.get("events") or ())
    if model_events := [event for event in events if event.get("event") == "model"]:
        usages = [(event.get("output") or {}).get("usage") for event in model_events if event.get("cache") != "read"]
    else:
        usages = [(sample.get("model_usage") or {}).get(model) or (sample.get("output") or {}).get("usage")]
    return list(filter(None, usages))


def _is_scoring_start(event: dict[str, Any]) -> bool:
    """Older logs have `step` events in place of spans."""
    return event.get("event") in ("span_begin", "step") and event.get("type") in ("scorers", "scorer")


def _read_score(scorer: str, score: dict[str, Any]) -> list[ImportedScore]:
    value = score.get("value")
    values = value if isinstance(value, dict) else {None: value}
    return [
        _set_score_value(ImportedScore(scorer, key, reasoning=score.get("explanation")), values[key]) for key in values
    ]


def _set_score_value(score: ImportedScore, value: Any) -> ImportedScore:
    """Inspect writes NaN or null for an unscored sample. A value that it would silently count as 0 is an error."""
    with suppress(ValueError, TypeError):
        numeric = _GRADE_SCORES.get(value, _WORD_SCORES.get(value.lower(), value)) if isinstance(value, str) else value
        if numeric is None or math.isnan(number := float(numeric)):
            return score
        if math.isfinite(number):
            return score._replace(score=number)
    return score._replace(error=f"The score {value!r:.80} is neither a number nor a grade.")


def _read_message(message: dict[str, Any], attachments: dict[str, str]) -> dict[str, Any]:
    """Omit the message id, which is random and would make equal inputs differ."""
    content = message.get("content")
    parts = content if isinstance(content, list) else []
    result: dict[str, Any] = {"role": message.get("role"), "content": _read_text(content, attachments)}
    if any(part["type"] in _MEDIA_TYPES for part in parts):
        result["content"] = [_read_part(part, attachments) for part in parts if part["type"] in ("text", *_MEDIA_TYPES)]
    calls = [parse_tool_call(part["name"], part.get("arguments")) for part in parts if part["type"] == "tool_use"]
    calls += [parse_tool_call(call["function"], call.get("arguments")) for call in message.get("tool_calls") or ()]
    return result | ({"tool_calls": calls} if calls else {})


def _read_part(part: dict[str, Any], attachments: dict[str, str]) -> dict[str, Any]:
    """Inspect keeps a part's data under the name of its type. An image gets OpenAI's chat format."""
    part_type = part["type"]
    data = _read_text(part[part_type], attachments)
    if part_type == "image":
        return {"type": "image_url", "image_url": {"url": data}}
    return {"type": part_type, part_type: data}


def _read_text(content: Any, attachments: dict[str, str]) -> str:
    if isinstance(content, list):
        return "\n".join(_read_text(part["text"], attachments) for part in content if part.get("type") == "text")
    text = content or ""
    return attachments.get(text.removeprefix("attachment://"), text) if text.startswith("attachment://") else text

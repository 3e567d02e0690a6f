"""The fields of requests to Anthropic's Messages API and of its responses."""

from typing import Any

from evalkit.llm.connection import Connection
from evalkit.llm.responses import ChatReply, build_reply
from evalkit.tracing.trace import ToolCall

PATH = "/v1/messages"
MAX_TOKENS = 4096
"""The API has no default of its own."""

_SYSTEM_ROLES = ("system", "developer")
_FINISH_REASONS = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "tool_use": "tool_calls",
}


def build_request(connection: Connection, messages: list[dict[str, Any]], settings: dict[str, Any]) -> dict[str, Any]:
    conversation = [message for message in messages if message["role"] not in _SYSTEM_ROLES]
    body = (
        {"max_tokens": MAX_TOKENS + _get_thinking_budget(settings)}
        | settings
        | {"model": connection.model, "messages": conversation}
    )
    if system := [message["content"] for message in messages if message["role"] in _SYSTEM_ROLES]:
        body["system"] = "\n\n".join(system)
    if stop := body.pop("stop", None):
        body["stop_sequences"] = [stop] if isinstance(stop, str) else stop
    return body


def _get_thinking_budget(settings: dict[str, Any]) -> int:
    """Return `thinking.budget_tokens`, or 0. The API rejects a `max_tokens` that does not exceed it."""
    match settings.get("thinking"):
        case {"budget_tokens": int(budget_tokens)}:
            return budget_tokens
    return 0


def build_features(schema: dict[str, Any] | None, top_logprobs: int | None) -> dict[str, dict[str, Any]]:
    """Return the request fields of each feature that a model may not support. The API has no log-probabilities."""
    return (
        {} if schema is None else {"schema": {"output_config": {"format": {"type": "json_schema", "schema": schema}}}}
    )


def parse_reply(data: Any) -> ChatReply:
    blocks, usage, stop_reason = data["content"], data.get("usage") or {}, data.get("stop_reason")
    text = "".join(block["text"] for block in blocks if block["type"] == "text")
    explanation = (data.get("stop_details") or {}).get("explanation") or text or "The model refused."
    read_tokens, write_tokens = usage.get("cache_read_input_tokens"), usage.get("cache_creation_input_tokens")
    uncached_tokens = usage.get("input_tokens")
    return build_reply(
        text=text,
        finish_reason=_FINISH_REASONS.get(stop_reason, stop_reason),
        refusal=explanation if stop_reason == "refusal" else None,
        tool_calls=[ToolCall(block["name"], block["input"]) for block in blocks if block["type"] == "tool_use"],
        model=data.get("model"),
        input_tokens=None if uncached_tokens is None else uncached_tokens + (read_tokens or 0) + (write_tokens or 0),
        output_tokens=usage.get("output_tokens"),
        cache_read_tokens=read_tokens,
        cache_write_tokens=write_tokens,
        cache_write_1h_tokens=(usage.get("cache_creation") or {}).get("ephemeral_1h_input_tokens"),
        web_search_count=(usage.get("server_tool_use") or {}).get("web_search_requests"),
        service_tier="fast" if usage.get("speed") == "fast" else usage.get("service_tier"),
    )

"""The fields of Chat Completions requests and responses, for OpenAI and compatible servers."""

import re
from typing import Any

from evalkit.llm.connection import Connection
from evalkit.llm.responses import ChatReply, Token, build_reply
from evalkit.tracing.trace import ToolCall, parse_tool_call

PATH = "/chat/completions"

_XAI_TICKS_PER_DOLLAR = 1e10


def build_request(connection: Connection, messages: list[dict[str, Any]], settings: dict[str, Any]) -> dict[str, Any]:
    return settings | {"model": connection.model, "messages": messages}


def get_token_limit_field(connection: Connection) -> str:
    """OpenAI's reasoning models reject `max_tokens`, and some compatible servers ignore `max_completion_tokens`."""
    is_openai_model = connection.provider == "openai" and re.match(r"ft:|gpt-|o\d", connection.model)
    return "max_completion_tokens" if is_openai_model else "max_tokens"


def build_features(schema: dict[str, Any] | None, top_logprobs: int | None) -> dict[str, dict[str, Any]]:
    """Return the request fields of each feature that a server may not support."""
    features: dict[str, dict[str, Any]] = {}
    if schema is not None:
        json_schema = {"name": "answer", "strict": True, "schema": schema}
        features["schema"] = {"response_format": {"type": "json_schema", "json_schema": json_schema}}
    if top_logprobs:
        features["logprobs"] = {"logprobs": True, "top_logprobs": top_logprobs}
    return features


def parse_reply(data: Any) -> ChatReply:
    choice, usage = data["choices"][0], data.get("usage") or {}
    message, input_details = choice["message"], usage.get("prompt_tokens_details") or {}
    content = message.get("content") or ""
    return build_reply(
        text=content if isinstance(content, str) else "".join(part.get("text", "") for part in content),
        finish_reason=choice.get("finish_reason"),
        refusal=message.get("refusal") or None,
        logprobs=[_parse_token(token) for token in (choice.get("logprobs") or {}).get("content") or ()] or None,
        tool_calls=[_parse_tool_call(call) for call in message.get("tool_calls") or ()],
        model=data.get("model"),
        input_tokens=usage.get("prompt_tokens"),
        output_tokens=_count_output_tokens(usage),
        cache_read_tokens=input_details.get("cached_tokens"),
        cache_write_tokens=input_details.get("cache_write_tokens"),
        service_tier=data.get("service_tier"),
        cost=_get_reported_cost(usage),
    )


def _parse_token(token: Any) -> Token:
    alternatives = [(alternative["token"], alternative["logprob"]) for alternative in token.get("top_logprobs") or ()]
    return Token(token["token"], token["logprob"], alternatives)


def _parse_tool_call(call: Any) -> ToolCall:
    if call.get("type") == "custom":
        return ToolCall(call["custom"]["name"], call["custom"]["input"])
    return parse_tool_call(call["function"]["name"], call["function"].get("arguments"))


def _count_output_tokens(usage: Any) -> Any:
    """Gemini and xAI bill reasoning tokens as output, but include them only in `total_tokens`."""
    if (completion_tokens := usage.get("completion_tokens")) is None:
        return None
    if usage.get("total_tokens") and usage.get("prompt_tokens") is not None:
        completion_tokens = max(completion_tokens, usage["total_tokens"] - usage["prompt_tokens"])
    reasoning_tokens = (usage.get("completion_tokens_details") or {}).get("reasoning_tokens") or 0
    return completion_tokens + reasoning_tokens if reasoning_tokens > completion_tokens else completion_tokens


def _get_reported_cost(usage: Any) -> float | None:
    """Return the charge in US dollars that xAI or OpenRouter reports."""
    if isinstance(ticks := usage.get("cost_in_usd_ticks"), int | float):
        return ticks / _XAI_TICKS_PER_DOLLAR
    if not isinstance(cost := usage.get("cost"), int | float):
        return None
    if not usage.get("is_byok"):
        return cost
    # With the user's own provider key, `cost` is only OpenRouter's fee.
    upstream_cost = (usage.get("cost_details") or {}).get("upstream_inference_cost")
    return cost + upstream_cost if isinstance(upstream_cost, int | float) else None

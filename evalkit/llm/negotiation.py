"""Adapting a chat request to a server that rejects some of its fields. A rejected request is not billed."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from evalkit.llm import anthropic, openai
from evalkit.llm.connection import Connection
from evalkit.llm.failures import ModelError
from evalkit.llm.responses import ChatReply
from evalkit.llm.sending import send_request
from evalkit.values import to_json

Fields = dict[str, Any]

_FEATURE_PATTERNS = {
    "schema": "response_format|schema|output_config|output.format|structured|grammar",
    "logprobs": "log.?prob",
}
_UNSUPPORTED = re.compile(
    r"(not|n't) (\w+ )?(support|permitted|allowed|available)|unsupported|unavailable|unrecognized|unknown|deprecated",
    re.IGNORECASE,
)


@dataclass
class _Capabilities:
    """What one model on one server has accepted and rejected. A feature is identified by its serialized fields."""

    accepted: set[bytes] = field(default_factory=set)
    unsupported: set[bytes] = field(default_factory=set)
    token_limit_field: str | None = None


_capabilities: dict[tuple[str, str], _Capabilities] = defaultdict(_Capabilities)


async def send_chat(
    connection: Connection,
    messages: list[Fields],
    settings: Fields,
    features: dict[str, Fields],
    *,
    retry: bool,
    timeout: float | None,
) -> ChatReply:
    """Send `settings` and the optional `features`, and resend without each feature that the server rejects.

    Later requests omit a feature only if the server called it unsupported, has never accepted it, and answered the
    request without it. Any other rejection affects this request alone.
    """
    protocol = anthropic if connection.is_anthropic else openai
    capabilities = _capabilities[connection.base_url, connection.model]
    keys = {name: to_json(fields) for name, fields in features.items()}
    active_features = {name for name in features if keys[name] not in capabilities.unsupported}
    unsupported: set[bytes] = set()
    limit_field = capabilities.token_limit_field or openai.get_token_limit_field(connection)
    can_rename_limit = "max_tokens" in settings and not connection.is_anthropic
    while True:
        fields = _merge_fields([*(features[name] for name in features if name in active_features), settings])
        if "max_tokens" in fields:
            fields[limit_field] = fields.pop("max_tokens")
        body = protocol.build_request(connection, messages, fields)
        try:
            reply: ChatReply = await send_request(
                connection, protocol.PATH, body, protocol.parse_reply, retry=retry, timeout=timeout
            )
        except ModelError as error:
            mentioned_features = {name for name in active_features if _is_feature_mentioned(error.body, name)}
            is_invalid = error.status in (400, 422) and not error.is_fatal
            is_unsupported = _UNSUPPORTED.search(error.body) is not None
            if is_invalid and is_unsupported and can_rename_limit and "max_completion_tokens" in error.body:
                limit_field = "max_completion_tokens" if limit_field == "max_tokens" else "max_tokens"
                can_rename_limit = False
            elif (is_invalid and active_features) or (error.status == 403 and mentioned_features):
                active_features -= mentioned_features or active_features
                unsupported |= {keys[name] for name in mentioned_features if is_unsupported}
            else:
                raise
        else:
            capabilities.accepted |= {keys[name] for name in active_features}
            capabilities.unsupported = (capabilities.unsupported | unsupported) - capabilities.accepted
            if "max_tokens" in settings:
                capabilities.token_limit_field = limit_field
            return reply


def _is_feature_mentioned(body: str, name: str) -> bool:
    return re.search(_FEATURE_PATTERNS.get(name, re.escape(name)), body, re.IGNORECASE) is not None


def _merge_fields(layers: list[Fields]) -> Fields:
    """Later layers take precedence, except that Anthropic's `output_config` combines `format` with `effort`."""
    merged: Fields = {}
    for layer in layers:
        for name, value in layer.items():
            is_combined = name == "output_config" and isinstance(value, dict) and isinstance(merged.get(name), dict)
            merged[name] = merged[name] | value if is_combined else value
    return merged

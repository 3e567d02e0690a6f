"""Model responses, in the same form for every provider."""

from typing import Any

import msgspec

from evalkit.tracing.trace import ToolCall


class Token(msgspec.Struct, frozen=True):
    """A generated token with its log-probability."""

    text: str
    """The token's text."""
    logprob: float
    """The natural logarithm of its probability."""
    top: list[tuple[str, float]] = []
    """The most probable tokens at this position, each with its log-probability."""


class ChatReply(msgspec.Struct, kw_only=True):
    """The response to a chat request. A count is `None` if the server did not report it."""

    text: str
    """The generated text."""
    finish_reason: str | None = None
    """`stop`, `length`, `tool_calls`, `content_filter`, `refusal`, or a value specific to the server."""
    refusal: str | None = None
    """The model's explanation if it refused the request."""
    logprobs: list[Token] | None = None
    """The generated tokens, if `top_logprobs` was requested and the server supports it."""
    tool_calls: list[ToolCall] = []
    """The tool calls that the model requested."""
    model: str | None = None
    """The model name in the response, which often includes a date."""
    input_tokens: int | None = None
    """The input token count, including cached tokens."""
    output_tokens: int | None = None
    """The output token count, including reasoning tokens."""
    cache_read_tokens: int | None = None
    """The part of `input_tokens` that was read from the provider's prompt cache."""
    cache_write_tokens: int | None = None
    """The part of `input_tokens` that was written to the provider's prompt cache."""
    cache_write_1h_tokens: int | None = None
    """The part of `cache_write_tokens` that is cached for an hour, at a higher price."""
    web_search_count: int | None = None
    """The number of web searches that the provider ran."""
    service_tier: str | None = None
    """The service tier that the provider used, which affects the price."""
    cost: float | None = None
    """The cost in US dollars, or `None` if the price is unknown."""

    @property
    def is_failed(self) -> bool:
        """Whether the server ended the generation abnormally, so that `text` is not the model's complete answer."""
        return self.finish_reason in ("schema_enforcement_failed", "pause_turn")


def build_reply(**fields: Any) -> ChatReply:
    """Construct a reply from a server's values. Raises `msgspec.ValidationError` if a value has the wrong type."""
    return msgspec.convert(fields, ChatReply)


class Embeddings(msgspec.Struct, frozen=True):
    """The response to an embedding request."""

    vectors: list[list[float]]
    """One vector for each text, in the order of the texts."""
    input_tokens: int | None = None
    """The token count of the distinct texts, or `None` if the server did not report it."""
    cost: float | None = None
    """The cost in US dollars, or `None` if the price is unknown."""

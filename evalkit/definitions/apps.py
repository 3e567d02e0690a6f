"""The stored settings of an HTTP app. Secrets are `${NAME}` references to environment variables."""

from typing import Any, Literal

from pydantic import Field

from evalkit.definitions.base import Definition


class HttpSettings(Definition):
    url: str
    method: Literal["GET", "POST", "PUT", "PATCH", "DELETE"] = "POST"
    body: Any = None
    """A JSON template with `{{ input }}` and `{{ input.field }}` placeholders. None sends the input itself."""
    headers: dict[str, str] = {}
    output: str | None = None
    """The JMESPath of the output in the response. None selects the whole response."""
    context: str | None = None
    """The JMESPath of the retrieved context."""
    usage: dict[Literal["inputTokens", "outputTokens", "cost"], str] = {}
    """The JMESPath of each usage value."""
    timeout: float = Field(60, gt=0)
    rate_limit: float | None = Field(None, gt=0)
    max_reply_bytes: int = Field(16 * 2**20, gt=0)

"""Classification of failed model requests: whether to retry, whether to stop the run, and the `errorKind`."""

import re
from collections.abc import Mapping

from evalkit.errors import CallError
from evalkit.http.backoff import parse_retry_after
from evalkit.http.redaction import redact_error
from evalkit.llm.connection import Connection

MAX_EXCERPT_LENGTH = 500

_THROTTLED_STATUSES = (429, 502, 503, 529)
# Anthropic reports an empty balance or a spend limit with status 400, and OpenAI with 429.
_EXHAUSTED_QUOTA = re.compile(
    r"insufficient_quota|credit_balance_exhausted|spend_limit_exceeded|credit balance is too low"
    r"|billing_hard_limit_reached|reached your specified (workspace )?API usage limits"
)
# Gemini and xAI reject a key with status 400, and OpenRouter, Groq and DeepSeek a model name.
_INVALID_KEY = re.compile(r"API key not valid|API key expired|pass a valid API key|Incorrect API key")
_INVALID_MODEL = re.compile(r"model_not_found|is not a valid model ID|model_decommissioned|Model Not Exist")
# OpenRouter answers 403 for a single flagged input too.
_BLOCKED_INPUT = re.compile(r"moderation|flagged|guardrail|request blocked", re.IGNORECASE)


class ModelError(CallError):
    """A model request that produced no usable response. The message is redacted."""

    status: int | None = None
    body: str = ""
    """The unredacted response body. It must not be stored."""
    cooldown: float | None = None
    is_transient: bool = False
    """Whether the same request may succeed later."""
    is_throttled: bool = False
    """Whether the provider is rate-limited or overloaded, and so did not serve the request."""

    @property
    def is_safe_to_retry(self) -> bool:
        """Whether sending the request again cannot be billed twice."""
        return self.is_transient and (self.is_throttled or self.kind == "connection")


def build_status_error(
    connection: Connection, status: int, headers: Mapping[str, str], body: str, *, is_embedded: bool = False
) -> ModelError:
    """Classify an error response. With `is_embedded`, `status` is the code of an error inside a successful response."""
    cooldown = parse_retry_after(headers)
    # OpenRouter sends `Retry-After` with a 402 that only limits the spending of concurrent requests.
    is_throttled = status in _THROTTLED_STATUSES or (status == 402 and cooldown is not None)
    kind, is_fatal, hint = f"http {status}", True, ""
    if _EXHAUSTED_QUOTA.search(body) or (status == 402 and not is_throttled):
        kind, is_throttled, hint = "quota", False, " The quota or credit of the account is exhausted."
    elif is_throttled or status in (408, 409) or status >= 500:
        kind, is_fatal = "throttled", False
    elif status == 401 or _INVALID_KEY.search(body):
        hint = f" Check {connection.key_variable}."
    elif status in (404, 410) or _INVALID_MODEL.search(body):
        hint = f' Check the model name "{connection.model}" and {connection.url_variable}.'
    elif 300 <= status < 400:
        hint = f" Redirects are not followed: set {connection.url_variable} to the final URL."
    else:
        is_fatal = status == 403 and not _BLOCKED_INPUT.search(body)
    outcome = f"reported error {status} in its reply" if is_embedded else f"answered HTTP {status}"
    summary = redact_error(f"{connection.address} {outcome}.{hint}")
    error = ModelError(f"{summary} The reply starts: {format_excerpt(body)}", kind, is_fatal=is_fatal)
    error.status, error.body, error.cooldown, error.is_throttled = status, body, cooldown, is_throttled
    error.is_transient = kind == "throttled" and headers.get("x-should-retry") != "false"
    return error


def build_transport_error(connection: Connection, cause: BaseException) -> ModelError:
    """Classify the transport exception that caused an SDK's `APIConnectionError`."""
    import httpx2

    reason = str(cause) or type(cause).__name__
    if isinstance(cause, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.ProxyError):
        message = f"Could not connect to {connection.address}: {reason}. Check {connection.url_variable}."
        error = ModelError(redact_error(message), "connection", is_fatal=True)
    else:
        error = ModelError(redact_error(f"{connection.address} disconnected before it answered: {reason}"), "throttled")
    error.is_transient = True
    return error


def format_excerpt(body: str) -> str:
    """Return the redacted start of a response body."""
    text = redact_error(body[: 100 * MAX_EXCERPT_LENGTH])
    return text[:MAX_EXCERPT_LENGTH] + ("…" if len(text) > MAX_EXCERPT_LENGTH else "")

"""Resolution of a model name to its endpoint and API key."""

import os
import re
from dataclasses import dataclass, field
from importlib import import_module
from types import ModuleType

from evalkit.errors import ConfigurationError, InvalidArgumentError
from evalkit.http.redaction import register_secret
from evalkit.tracing.pricing import load_custom_prices

_HOSTED_BASE_URLS = {
    "openai": "https://api.openai.com/v1",
    "anthropic": "https://api.anthropic.com",
    "openrouter": "https://openrouter.ai/api/v1",
}
_OLLAMA_PORT = 11434
_UNPREFIXED_MODEL_PATTERNS = {
    "anthropic": re.compile(r"claude-"),
    "openai": re.compile(r"gpt-|chatgpt-|o\d|text-embedding-|ft:gpt-"),
}


@dataclass(frozen=True, slots=True)
class Connection:
    """A model's endpoint and credential. `key_variable` is the environment variable that `key` was read from."""

    provider: str
    model: str
    base_url: str
    key: str = field(repr=False)
    key_variable: str

    @property
    def is_anthropic(self) -> bool:
        return self.provider == "anthropic"

    @property
    def address(self) -> str:
        """The base URL without its query, which may contain a credential."""
        return self.base_url.partition("?")[0]

    @property
    def url_variable(self) -> str:
        return f"{_get_variable_prefix(self.provider)}_BASE_URL"

    def import_sdk(self) -> ModuleType:
        return import_module("anthropic" if self.is_anthropic else "openai")


def split_model_name(name: str) -> tuple[str, str]:
    """Return the provider, and the model's name at that provider."""
    provider, _, model = name.partition("/") if isinstance(name, str) else ("", "", "")
    if model and re.fullmatch(r"[A-Za-z][\w-]*", provider):
        return provider.lower(), model
    for default_provider, pattern in _UNPREFIXED_MODEL_PATTERNS.items():
        if pattern.match(provider):
            return default_provider, name
    raise InvalidArgumentError(
        f'The model "{name}" names no provider. Write provider/model, such as "openai/gpt-6-luna", '
        '"anthropic/claude-haiku-4-5" or "ollama/llama3.2".'
    )


def check_connection(model: str, *, embeddings: bool = False) -> None:
    """Validate a model's configuration. No request is sent.

    Args:
        model: `provider/model`, or a bare `gpt-…`, `claude-…` or `text-embedding-…` name.
        embeddings: Whether the provider must have an embeddings API.

    Raises:
        InvalidArgumentError: `model` names no provider, or one that lacks the required API.
        ConfigurationError: The API key or base URL is missing or invalid. The message names the variable to set.
    """
    if embeddings and split_model_name(model)[0] == "anthropic":
        raise InvalidArgumentError(
            'Anthropic has no embeddings API. Use a model such as "openai/text-embedding-3-small".'
        )
    connection = resolve_connection(model)
    load_custom_prices()
    # Importing an SDK during the first request would block the event loop and inflate the durations of other calls.
    connection.import_sdk()


def get_base_url(model: str) -> str:
    """Return the base URL that serves `model`, or an empty string if none is configured."""
    provider, _ = split_model_name(model)
    default_url = _get_ollama_url() if provider == "ollama" else _HOSTED_BASE_URLS.get(provider, "")
    return _read_variable(f"{_get_variable_prefix(provider)}_BASE_URL") or default_url


def resolve_connection(name: str) -> Connection:
    provider, model = split_model_name(name)
    prefix = _get_variable_prefix(provider)
    key_variable = f"{prefix}_API_KEY"
    if provider == "anthropic" and not _read_variable(key_variable) and _read_variable("ANTHROPIC_AUTH_TOKEN"):
        key_variable = "ANTHROPIC_AUTH_TOKEN"
    key = _read_variable(key_variable)
    register_secret(key)
    if not (key.isprintable() and key.isascii()):
        raise ConfigurationError(
            f"{key_variable} contains a line break or a character that is not valid in an HTTP header."
        )
    base_url = get_base_url(name)
    if not base_url:
        raise ConfigurationError(
            f'The model "{name}" needs {prefix}_BASE_URL, the URL of an OpenAI-compatible server, which is not '
            f"set. The providers that have a default URL are {', '.join(_HOSTED_BASE_URLS)} and ollama."
        )
    if not re.match(r"https?://[^/@?\s]+([/?]\S*)?$", base_url):
        raise ConfigurationError(
            f"{prefix}_BASE_URL must be an http:// or https:// URL without a user name or password."
        )
    if not key and base_url.rstrip("/") in _HOSTED_BASE_URLS.values():
        raise ConfigurationError(
            f'The model "{name}" needs {key_variable}, which is not set. For a self-hosted server, set '
            f"{prefix}_BASE_URL instead."
        )
    return Connection(provider, model, base_url, key, key_variable)


def _get_variable_prefix(provider: str) -> str:
    return provider.upper().replace("-", "_")


def _read_variable(variable: str) -> str:
    return os.environ.get(variable, "").strip()


def _get_ollama_url() -> str:
    """Return the base URL for `OLLAMA_HOST`, which may omit the scheme and the port."""
    host = (_read_variable("OLLAMA_HOST") or "127.0.0.1").rstrip("/")
    if "://" not in host:
        host = f"http://{host}" if re.search(r":\d+$", host) else f"http://{host}:{_OLLAMA_PORT}"
    return f"{host}/v1"

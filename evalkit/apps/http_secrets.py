"""Keeping an HTTP app's secrets out of the workspace: `${NAME}` is stored, and a literal value is not."""

import os
import re
from typing import Any
from urllib.parse import unquote, urlsplit

from evalkit.definitions.apps import HttpSettings
from evalkit.errors import ConfigurationError
from evalkit.http.credentials import (
    is_generated_value,
    is_possible_credential_name,
    replace_credential_fields,
)
from evalkit.http.redaction import (
    map_strings,
    redact_keys,
    register_embedded_secrets,
    register_environment_secrets,
    register_named_secret,
    register_possible_secret,
    register_secret,
)
from evalkit.values import from_json, to_json

WITHHELD = "[not stored]"
_VARIABLE = re.compile(r"\$\{(\w+)\}")
_ONLY_VARIABLES = re.compile(r"([A-Za-z]+ )?\$\{\w+\}(:\$\{\w+\})?")
_QUERY_PARAMETER = re.compile(r"([?&])([^=&]+)=([^&]+)")
_AUTHORIZATION_SCHEME = re.compile(r"(?i)^(bearer|basic|token|api-?key|key) +")
# These describe the body's format, and the app cannot be rebuilt without them.
_PUBLIC_HEADERS = {"accept", "content-type"}


def expand_variables(text: str, *, is_secret: bool) -> str:
    """Expand each `${NAME}` from the environment. With `is_secret`, the values are masked whatever their names."""

    def get_value(match: re.Match[str]) -> str:
        if not (value := os.environ.get(match[1], "").strip()):
            raise ConfigurationError(f"The app needs the environment variable {match[1]}, which is not set.")
        register_named_secret(match[1], value)
        if is_secret:
            register_secret(value)
        return value

    return _VARIABLE.sub(get_value, text)


def expand_url(url: str) -> str:
    """Expand each `${NAME}`, and register the values of the resulting URL's credential parameters as secrets."""
    url = expand_variables(url, is_secret=False)
    for _, name, value in _QUERY_PARAMETER.findall(url):
        _register_parameter(name, unquote(value))
    return url


def withhold_secrets(settings: HttpSettings) -> HttpSettings:
    """Return `settings` with each literal header value and credential replaced by `WITHHELD`."""
    register_environment_secrets()
    url = _QUERY_PARAMETER.sub(_withhold_parameter, settings.url)
    if (userinfo := urlsplit(settings.url).netloc.rpartition("@")[0]) and not _ONLY_VARIABLES.fullmatch(userinfo):
        username, _, password = map(unquote, userinfo.partition(":"))
        register_secret(password or username)
        url = url.replace(userinfo, WITHHELD, 1)
    headers = {name: _withhold_header(name, value) for name, value in settings.headers.items()}
    body = replace_credential_fields(from_json(to_json(settings.body)), _withhold_field)
    stored = settings.replace(url=url, headers=headers, body=body).model_dump(mode="json")
    map_strings(stored, _register_embedded)
    return HttpSettings.parse(map_strings(stored, redact_keys))


def _register_parameter(name: str, value: str) -> bool:
    """Register a query parameter's value if it may be a credential, and return whether it may be one."""
    if name.lower() == "code" and is_generated_value(value):  # Azure Functions takes its access key this way.
        name = "key"
    register_named_secret(name, value)
    return is_possible_credential_name(name)


def _withhold_parameter(match: re.Match[str]) -> str:
    separator, name, value = match.groups()
    if _ONLY_VARIABLES.fullmatch(value) or not _register_parameter(name, unquote(value)):
        return match[0]
    return f"{separator}{name}={WITHHELD}"


def _withhold_header(name: str, value: str) -> str:
    if name.lower() in _PUBLIC_HEADERS or _ONLY_VARIABLES.fullmatch(value):
        return value
    _register_embedded(value)
    if is_possible_credential_name(name):
        register_named_secret(name, _AUTHORIZATION_SCHEME.sub("", value))
    # Under any other name, a generated value may be a tenant or request id that belongs in an output.
    register_part = register_secret if is_possible_credential_name(name) else register_possible_secret
    for part in filter(is_generated_value, re.split(r"[ :;,]|=(?=[^=])", value)):
        register_part(part)
    return WITHHELD


def _withhold_field(value: Any) -> Any:
    text = str(value)
    if "{{" in text or _ONLY_VARIABLES.fullmatch(text):
        for name in _VARIABLE.findall(text):
            register_secret(os.environ.get(name, ""))
        return value
    register_secret(_AUTHORIZATION_SCHEME.sub("", text))
    return WITHHELD


def _register_embedded(text: str) -> str:
    register_embedded_secrets(text.replace(WITHHELD, ""), assignments=False)
    return text

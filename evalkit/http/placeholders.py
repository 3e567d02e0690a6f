"""Placeholders for credentials in stored settings, such as input overrides and scorer arguments.

A placeholder holds a short hash of the credential. A process that knows the same credential can restore the setting.
"""

import functools
import hashlib
import re
from typing import Any

from evalkit.errors import ConfigurationError
from evalkit.http.credentials import is_generated_value, replace_credential_fields
from evalkit.http.redaction import (
    get_known_secrets,
    map_strings,
    register_embedded_secrets,
    register_environment_secrets,
    register_secret,
)
from evalkit.values import from_json, to_json

PLACEHOLDER = re.compile(r"\[redacted:[0-9a-f]{8}\]")
_HASH_ITERATIONS = 50_000


def withhold_credentials(value: Any) -> Any:
    """Return a copy of the JSON `value` with a placeholder for each credential.

    Known keys are replaced everywhere. Input overrides, and the arguments of a scorer with `absent=True`, are also
    searched for credentials that are not known yet, which are then masked in outputs too.
    """
    register_environment_secrets()
    value = _withhold_in_settings(from_json(to_json(value)))  # A model or a URL object may hold a credential too.
    return _replace_forms(value, get_known_secrets().key_forms)


def withhold_override_credentials(overrides: dict[str, Any]) -> dict[str, Any]:
    """Return `overrides` as `withhold_credentials` stores them."""
    withheld: dict[str, Any] = withhold_credentials({"inputOverrides": overrides})["inputOverrides"]
    return withheld


def restore_credentials(value: Any, description: str) -> Any:
    """Return the JSON `value` with each placeholder replaced by its credential.

    Args:
        value: Stored settings. Without a placeholder, the same object is returned.
        description: The name of the settings in the error message, such as `input_overrides`.

    Raises:
        ConfigurationError: A credential is neither in the environment nor known to this process.
    """

    def find_credential(match: re.Match[str]) -> str:
        register_environment_secrets()
        known = get_known_secrets()
        for form in (*known.values, *_add_regex_forms(known.all_forms)):
            if _get_placeholder(form) == match[0]:
                return form
        raise ConfigurationError(
            f"A credential in {description} was not stored, and this process does not have its value ({match[0]}). "
            "Pass the setting again, or put the same value in an environment variable such as APP_SECRET."
        )

    if not has_placeholder(value):
        return value
    return map_strings(value, lambda text: PLACEHOLDER.sub(find_credential, text))


def has_placeholder(value: Any) -> bool:
    return bool(PLACEHOLDER.search(repr(value)))


def _withhold_in_settings(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_withhold_in_settings, value))
    if not isinstance(value, dict):
        return value
    withheld = {key: _withhold_in_settings(child) for key, child in value.items()}
    if overrides := value.get("inputOverrides"):
        map_strings(overrides, _register_embedded)
        overrides = replace_credential_fields(overrides, _withhold_field)
        withheld["inputOverrides"] = _replace_forms(overrides, get_known_secrets().output_forms)
    if value.get("absent") is True:
        map_strings(value.get("text"), _register_forbidden_text)
        map_strings(value.get("pattern"), lambda pattern: _register_embedded(pattern.replace("\\-", "-")))
        for key in value.keys() & {"text", "pattern"}:
            withheld[key] = _replace_forms(value[key], get_known_secrets().output_forms)
    return withheld


def _register_embedded(text: str) -> str:
    register_embedded_secrets(text, assignments=False)
    return text


def _register_forbidden_text(text: str) -> str:
    if is_generated_value(text):
        register_secret(text)
    return _register_embedded(text)


def _withhold_field(value: Any) -> Any:
    if not isinstance(value, str) or PLACEHOLDER.search(value):
        return value
    register_secret(value)
    secret = value.strip()
    return value.replace(secret, _get_placeholder(secret)) if secret in get_known_secrets().values else value


def _replace_forms(value: Any, forms: tuple[str, ...]) -> Any:
    forms = _add_regex_forms(forms)

    def replace_in_text(text: str) -> str:
        for form in forms:
            if form in text:
                text = text.replace(form, _get_placeholder(form))
        return text

    return map_strings(value, replace_in_text) if forms else value


@functools.lru_cache(maxsize=8)
def _add_regex_forms(forms: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(sorted({*forms, *map(re.escape, forms)}, key=lambda form: (-len(form), form)))


@functools.cache
def _get_placeholder(secret: str) -> str:
    """The hash is slow and short, so that it is of little use for guessing the secret."""
    return f"[redacted:{hashlib.pbkdf2_hmac('sha256', secret.encode(), b'evalkit', _HASH_ITERATIONS)[:4].hex()}]"

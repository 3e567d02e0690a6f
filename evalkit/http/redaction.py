"""Masking of known secrets: the credentials that evalkit sends, and those in the environment."""

import json
import os
import re
import threading
from collections.abc import Callable, Collection, Iterable, Iterator
from contextvars import ContextVar
from functools import cached_property
from typing import Any
from urllib.parse import quote, quote_plus, unquote

from evalkit.http.credentials import (
    find_credential_spans,
    is_credential,
    is_credential_name,
    is_generated_value,
    is_ordinary_text,
    is_possible_credential_name,
)
from evalkit.values import to_json

MASK = "[redacted]"

# Shorter secrets, such as the placeholder key "ollama", occur in outputs by chance. They are masked in errors only.
MIN_LENGTH = 8
MIN_ORDINARY_TEXT_LENGTH = 12
FRAGMENT_LENGTH = 8

IS_SCORING: ContextVar[bool] = ContextVar("evalkit_is_scoring", default=False)
"""True inside a scorer function, whose model requests must be masked."""

_FLAG_VALUES = frozenset(("", "0", "1", "true", "false", "yes", "no", "on", "off", "none", "null"))
_VARIABLE_REFERENCE = re.compile(r"\$\{\w+\}")
_NUMBER = re.compile(r"[-+.0-9]+")
_PRIVATE_KEY_LINE = re.compile(r"(?:^|\s|\\n)([A-Za-z0-9+/=]{32,})")
_FRAGMENT_CANDIDATE = re.compile(rf"\S{{{FRAGMENT_LENGTH},}}")


class KnownSecrets:
    """An immutable set of secrets, with the search patterns derived from it."""

    def __init__(self, values: frozenset[str], possible_values: frozenset[str] = frozenset()) -> None:
        self.values = values
        self.possible_values = possible_values
        """Values that may be credentials. They are masked in errors only."""
        distinctive = [value for value in values if _is_distinctive(value)]
        self.output_forms = _get_encoded_forms(distinctive)
        """The encodings that are masked in all stored text, longest first."""
        self.key_forms = _get_encoded_forms(value for value in distinctive if not is_ordinary_text(value))
        """The subset of `output_forms` that cannot be an ordinary word of a dataset."""
        self.output_bytes = tuple(form.encode() for form in self.output_forms)

    @cached_property
    def all_forms(self) -> tuple[str, ...]:
        return _get_encoded_forms(self.values | self.possible_values)

    @cached_property
    def error_pattern(self) -> re.Pattern[str]:
        """A short secret matches only as a whole word, which may follow an escape sequence."""
        word_start = r"(?:(?<![A-Za-z0-9])|(?<=\\[nrt])|(?<=%[0-9A-F]{2}))"
        long_forms = [re.escape(form) for form in self.all_forms if len(form) >= MIN_LENGTH]
        short_forms = "|".join(re.escape(form) for form in self.all_forms if len(form) < MIN_LENGTH)
        whole_words = [f"{word_start}(?:{short_forms})(?![A-Za-z0-9])"] if short_forms else []
        return re.compile("|".join(long_forms + whole_words) or "(?!)")

    @cached_property
    def fragments(self) -> frozenset[str]:
        keys = (form.lower() for form in self.key_forms if is_generated_value(form))
        return frozenset(key[i : i + FRAGMENT_LENGTH] for key in keys for i in range(len(key) - FRAGMENT_LENGTH + 1))


def _is_distinctive(secret: str) -> bool:
    min_length = MIN_ORDINARY_TEXT_LENGTH if is_ordinary_text(secret) else MIN_LENGTH
    return len(secret) >= min_length and not _NUMBER.fullmatch(secret)


def _get_encoded_forms(secrets: Iterable[str]) -> tuple[str, ...]:
    """Return each secret verbatim, URL-encoded, and escaped by `repr` or `json`, in JSON nested up to three times."""
    forms = set()
    for secret in secrets:
        ascii_json = json.dumps(secret)[1:-1]
        forms |= {quote(secret, safe=""), quote_plus(secret), quote(secret)}
        for form in (secret, repr(secret)[1:-1], ascii(secret)[1:-1], ascii_json, ascii_json.replace("/", "\\/")):
            for _ in range(4):
                forms.add(form)
                form = to_json(form)[1:-1].decode()
    return tuple(sorted(forms, key=lambda form: (-len(form), form)))


_known = KnownSecrets(frozenset())
_lock = threading.Lock()
_scanned_variables: set[tuple[str, str]] = set()
_constant_keys: set[str] = set()


def get_known_secrets() -> KnownSecrets:
    return _known


def register_secret(secret: str) -> None:
    """Mask `secret` for the rest of this process. A short or numeric value is masked in errors only."""
    global _known
    secret = _escape_surrogates(secret.strip())
    if secret.lower() in _FLAG_VALUES or secret in _known.values or _VARIABLE_REFERENCE.fullmatch(secret):
        return
    lines = _PRIVATE_KEY_LINE.findall(secret) if "PRIVATE KEY" in secret else []
    with _lock:
        _known = KnownSecrets(_known.values | {secret, *lines}, _known.possible_values)


def register_named_secret(name: str, value: str) -> None:
    """Register `value` if it is a credential. If `name` only possibly denotes one, mask `value` in errors only."""
    if is_credential(name, value.strip()):
        register_secret(value)
    elif is_possible_credential_name(name):
        register_possible_secret(value)


def register_possible_secret(value: str) -> None:
    """Mask `value`, which may be a credential, in errors only."""
    global _known
    value = _escape_surrogates(value.strip())
    if value.lower() not in _FLAG_VALUES:
        with _lock:
            _known = KnownSecrets(_known.values, _known.possible_values | {value})


def register_constant_secret(name: str, value: str) -> None:
    """Register the key in a constant of an app's code, such as `API_KEY` or an `Authorization` header."""
    key = value.strip().rpartition(" ")[2]
    if is_credential_name(name) and is_generated_value(key) and key not in _known.values:
        _constant_keys.add(key)
        register_secret(key)


def register_embedded_secrets(text: str, *, assignments: bool = True) -> None:
    """Register each credential that `find_credential_spans` identifies in `text`, such as the password of a URL."""
    for start, end in find_credential_spans(text, assignments=assignments):
        register_secret(text[start:end])
        register_secret(unquote(text[start:end]))


def register_environment_secrets() -> None:
    """Register the values of variables with credential names, and the credentials inside any other variable."""
    for name, value in os.environ.copy().items() - _scanned_variables:
        path = os.path.expanduser(value)
        if not ((os.path.isabs(path) or path.startswith(".")) and os.path.exists(path)):
            register_named_secret(name, value)
        register_embedded_secrets(value)
        if "webhook" in name.lower().split("_") and is_generated_value(token := value.rpartition("/")[2]):
            register_possible_secret(token)
        _scanned_variables.add((name, value))


def contains_secret(data: bytes) -> bool:
    for form in _known.output_bytes:  # noqa: SIM110 - This runs for every call, and a generator is slower.
        if form in data:
            return True
    return False


def redact_bytes(data: bytes) -> bytes:
    for form in _known.output_bytes:
        data = data.replace(form, MASK.encode())
    return data


def redact(text: str, exempt_words: Collection[str] = ()) -> str:
    """Mask the known secrets other than `exempt_words`, and escape lone surrogates, which no file can hold."""
    return _replace_forms(text, (form for form in _known.output_forms if form not in exempt_words))


def redact_keys(text: str) -> str:
    """Like `redact`, but keep secrets that are ordinary words. Use it for text that includes dataset content."""
    return _replace_forms(text, _known.key_forms)


def redact_for_hash(text: str) -> str:
    """Like `redact_keys`, but keep the keys of `register_constant_secret`, so that a hash is reproducible."""
    return _replace_forms(text, (form for form in _known.key_forms if form not in _constant_keys))


def redact_source(text: str) -> str:
    """Mask known keys, and the credentials that their syntax identifies, in source code or in a value's `repr`."""
    register_environment_secrets()
    text = redact_keys(text)
    return _mask_spans(text, find_credential_spans(text))


def redact_error(text: str) -> str:
    """Mask known secrets of any length, fragments of known keys, and credentials that their syntax identifies.

    Call it before truncating `text`.
    """
    register_environment_secrets()
    text = _escape_surrogates(text)
    known_spans = (match.span() for match in _known.error_pattern.finditer(text))
    return _mask_spans(text, [*known_spans, *find_credential_spans(text), *_find_fragment_spans(text)])


def redact_fragments(text: str) -> str:
    """Like `redact`, but also mask keys that were truncated or changed in case, as a scorer may quote them."""
    text = redact(text)
    return _mask_spans(text, _find_fragment_spans(text))


def redact_model_request(value: Any) -> Any:
    """Mask the keys in the JSON `value` if a scorer function is sending it to a model."""
    return map_strings(value, redact_keys) if IS_SCORING.get() else value


def map_strings(value: Any, transform: Callable[[str], str]) -> Any:
    """Return a copy of the JSON `value` with `transform` applied to every string, object keys included."""
    if isinstance(value, str):
        return transform(value)
    if isinstance(value, dict):
        return {map_strings(key, transform): map_strings(child, transform) for key, child in value.items()}
    if isinstance(value, list | tuple):
        return [map_strings(child, transform) for child in value]
    return value


def _find_fragment_spans(text: str) -> Iterator[tuple[int, int]]:
    fragments = _known.fragments
    for match in _FRAGMENT_CANDIDATE.finditer(text) if fragments else ():
        for start in range(match.start(), match.end() - FRAGMENT_LENGTH + 1):
            window = text[start : start + FRAGMENT_LENGTH]
            if window.lower() in fragments and not _is_words(window):
                yield start, start + FRAGMENT_LENGTH


def _is_words(fragment: str) -> bool:
    """A key such as `test-password-1234` must not cause the word `password` to be masked."""
    return is_ordinary_text(fragment.replace("-", "").replace("_", ""))


def _mask_spans(text: str, spans: Iterable[tuple[int, int]]) -> str:
    pieces: list[str] = []
    position = 0
    for start, end in sorted(spans):
        if start > position or not pieces:
            pieces += [text[position:start], MASK]
        position = max(position, end)
    return "".join(pieces) + text[position:]


def _replace_forms(text: str, forms: Iterable[str]) -> str:
    for form in forms:
        text = text.replace(form, MASK)
    return _escape_surrogates(text)


def _escape_surrogates(text: str) -> str:
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()

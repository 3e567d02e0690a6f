"""Classification of credential names and values. Names are matched by whole word: `keyword` is not `key`."""

import functools
import re
from collections.abc import Callable, Iterator
from typing import Any

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_CREDENTIAL_WORDS = re.compile(
    r"(?:^| )(?:"
    r"(?:client|app|api)?secret|(?:pg|db)?(?:password|passwd)|passphrase|credentials?|authorization|cookie"
    r"|(?:api|access|auth|bearer|refresh|session)?token"
    r"|(?:db|database|mysql|redis|smtp|admin|user|proxy) (?:pass|pwd)"
    r"|(?:api|access|account|admin|app|auth|authentication|client|consumer|encryption|functions|license|master|private"
    r"|role|secret|service|signing|ssh|subscription"
    r"|anthropic|azure|claude|cohere|deepseek|gemini|google|groq|mistral|open ?ai|openrouter|stripe) ?keys?"
    r")(?: (?:base|b|value|prod|production|dev|staging|test|old|new))?$"
)
# Tokenizer vocabulary and protocol markers, which affect an app's behavior and grant no access.
_NON_CREDENTIAL_TOKEN = re.compile(
    r"(?:^| )(?:bos|eos|eot|pad|sep|cls|unk|mask|stop|start|end|special|first|last|next|page|max|min|per) token$"
)
_AMBIGUOUS_WORDS = re.compile(
    r"(?:^| )(?:keys?|secrets|passwords|auth|authentication|pass|pat|sig|signature|jwt|bearer|dsn)$"
)
_NON_CREDENTIAL_KEY = re.compile(
    r"(?:^| )(?:answer|cache|foreign|group|idempotency|input|output|partition|primary|public|request|sort) keys?$"
)
_NON_ORDINARY_WORDS = frozenset(("sk", "key", "token", "secret", "password"))
_KEY_CHARACTERS = re.compile(r"[\w+/=.%~-]{16,4096}", re.ASCII)
_RANDOM_SEGMENT = re.compile(r"[0-9]|[a-z][A-Z][a-z]?[A-Z]")

# API keys and tokens that their issuer's prefix identifies.
_KEY_FORMATS = re.compile(
    r"(?<![A-Za-z0-9])(?:"
    r"(?:sk|xai|pplx|glpat|xox[abprs])-(?=[\w-]*[0-9A-Z])[\w-]{16,}"
    r"|(?:[sr]k_(?:live|test)|gh[opsur]|github_pat|hf|gsk)_(?=\w*[0-9A-Z])\w{16,}"
    r"|(?:AKIA|ASIA)[A-Z0-9]{16}|AIza[\w-]{35}|eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]+"
    r")",
    re.ASCII,
)
_PRIVATE_KEY = re.compile(
    r"-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----"
    r"(?:(?:(?!-----).){0,20000}-----END [A-Z ]+-----|(?:(?:\s|\\+[nr])+[A-Za-z0-9+/=]{16,})+)",
    re.DOTALL,
)
_URL_PASSWORD = re.compile(r"://[^\s/:\"']{0,256}:(?![0-9]+[/?])([^\s\"']{1,256}?)@(?![^\s?#,\"']{0,64}@)")
_AUTHORIZATION = re.compile(
    r"(?i:authorization)\W{1,8}(?i:bearer|basic|token) +([\w+/=.~-]+)|\b(?:Bearer|Basic) +([\w+/=.~-]*[\w=])"
)
_ASSIGNMENT = re.compile(
    r"(?<![\w-])(?P<name>[\w-]{1,64}+)(?:\\*[\"'])?(?P<operator> ?[=:] ?)"
    r"(?=b?\\*(?P<quote>[\"'])(?P<quoted>[^\n]{1,4096}?)\\*(?P=quote)|(?P<bare>[^\s\"'\\&;,()\[\]{}<>=]++=*+)(?![(\[]))"
)
_NON_VALUE = re.compile(
    r"(?i)[\"'<]|\[redacted|\[not stored|(?:bearer|basic) |\$?\{|\$[A-Z_]+$|(\W*|none|null|true|false|bearer|basic)$"
)


@functools.lru_cache(maxsize=4096)
def is_credential_name(name: str) -> bool:
    """Return whether a variable, field or header name denotes a credential.

    `AZURE_OPENAI_KEY`, `apiKey` and `hf_token` do. `keyword`, `max_tokens`, `eos_token`, `sort_key` and `key` do not.
    """
    words = _split_words(name)
    return bool(_CREDENTIAL_WORDS.search(words)) and not _NON_CREDENTIAL_TOKEN.search(words)


@functools.lru_cache(maxsize=4096)
def is_possible_credential_name(name: str) -> bool:
    """Return whether `name` denotes a credential in some programs, as `key`, `ACME_KEY`, `auth` and `sig` do."""
    words = _split_words(name)
    return is_credential_name(name) or bool(_AMBIGUOUS_WORDS.search(words) and not _NON_CREDENTIAL_KEY.search(words))


def is_ordinary_text(value: str) -> bool:
    """Return whether `value` consists of words, such as `international` or `New York`, unlike a generated key."""
    words = re.split(r"[ _'-]", value)
    if len(words) > 1 and _NON_ORDINARY_WORDS.intersection(map(str.lower, words)):
        return False
    return all(
        word.isalpha() and len(word) <= 24 and word[1:] in (word[1:].lower(), word[1:].upper()) for word in words
    )


def is_generated_value(value: str) -> bool:
    """Return whether `value` looks like a generated key, unlike `gpt-5.5-2026-04-23` or `data/cases-2024.csv`."""
    if not _KEY_CHARACTERS.fullmatch(value) or not re.search("[A-Za-z]", value):
        return False
    segments = re.findall("[A-Za-z0-9]+", value)
    has_random_segment = any(len(segment) >= 10 and _RANDOM_SEGMENT.search(segment) for segment in segments)
    return has_random_segment or not _NON_ORDINARY_WORDS.isdisjoint(segments)


def is_credential(name: str, value: str) -> bool:
    """Return whether `name` denotes a credential, or possibly denotes one and `value` looks generated."""
    return is_credential_name(name) or (is_possible_credential_name(name) and is_generated_value(value))


def find_credential_spans(text: str, *, assignments: bool = True) -> Iterator[tuple[int, int]]:
    """Yield the start and end index of each credential that its syntax identifies. Spans may overlap.

    Args:
        text: The text to search for prefixed API keys, private keys, URL passwords and authorization values.
        assignments: Whether to include the values in `password=...` and `"api_key": "..."`.
    """
    for pattern in (_KEY_FORMATS, _PRIVATE_KEY):
        yield from (match.span() for match in pattern.finditer(text))
    yield from (match.span(1) for match in _URL_PASSWORD.finditer(text) if not _NON_VALUE.match(match[1]))
    for match in _AUTHORIZATION.finditer(text):
        if match[1] or (len(match[2]) >= 6 and not is_ordinary_text(match[2])):
            yield match.span(1 if match[1] else 2)
    for match in _ASSIGNMENT.finditer(text) if assignments else ():
        group = "quoted" if match["quoted"] else "bare"
        if _is_assigned_credential(match["name"], match["operator"], match[group], is_quoted=group == "quoted"):
            yield match.span(group)


def _is_assigned_credential(name: str, operator: str, value: str, *, is_quoted: bool) -> bool:
    if not (is_possible_credential_name(name) or name.lower() == "pwd") or _NON_VALUE.match(value):
        return False
    if name.lower() == "pwd":
        return operator == "=" and not value.startswith("/")
    if not is_credential_name(name):
        return is_generated_value(value)
    if is_quoted:
        return True
    if operator == " = " or value.rpartition(".")[2] == name:  # Source code, such as `api_key=self.api_key`.
        return is_generated_value(value) and "." not in value
    # After a colon, a word usually continues a sentence: "Invalid token: expected a number".
    return operator == "=" or "pass" in name.lower() or not is_ordinary_text(value.rstrip(".:"))


def replace_credential_fields(value: Any, replace: Callable[[Any], Any], name: str = "", parent_name: str = "") -> Any:
    """Return a copy of the JSON `value` with `replace` applied to each scalar in a credential field.

    List elements take the name of their list, and `value` in a `{"name": ..., "value": ...}` pair takes that name.
    """
    if isinstance(value, dict):
        container_name = name if is_possible_credential_name(name) else parent_name
        pair_name = str(value.get("name", name))
        return {
            key: replace_credential_fields(child, replace, pair_name if key == "value" else str(key), container_name)
            for key, child in value.items()
        }
    if isinstance(value, list | tuple):
        return [replace_credential_fields(child, replace, name, parent_name) for child in value]
    if isinstance(value, str) and value:
        is_possible = is_possible_credential_name(name)
        if is_credential_name(name) or (is_possible and parent_name):
            return replace(value)
        if (is_possible or parent_name) and is_generated_value(value):
            return replace(value)
    elif type(value) is int and value >= 1000 and is_credential_name(name):
        return replace(value)
    return value


def _split_words(name: str) -> str:
    return " ".join(_WORD.findall(name)).lower()

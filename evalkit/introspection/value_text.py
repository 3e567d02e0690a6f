"""The text of an app's functions and constants that a run stores, so that two runs can be diffed."""

import enum
import itertools
import re
from pathlib import PurePath
from typing import Any

from evalkit.http.credentials import is_credential_name, is_ordinary_text, is_possible_credential_name
from evalkit.http.redaction import MASK, redact_source
from evalkit.introspection.import_paths import get_callable_name
from evalkit.introspection.library_values import SCALAR_TYPES

MAX_PART_CHARACTERS = 16_000
MAX_TOTAL_CHARACTERS = 64_000
TRUNCATED = "[truncated]"

_MAX_ITEMS = 100
_MAX_DEPTH = 6
_MAX_LINE_CHARACTERS = 80
# Text is redacted before it is truncated. The margin keeps a secret that crosses the limit whole until then.
_REDACTION_LENGTH = MAX_PART_CHARACTERS + 8_000


def format_value(value: Any, name: str) -> str:
    """Format a constant for a line-based diff. Credentials are masked by name, and no user `__repr__` is called."""
    key = name.rpartition(".")[2]
    if issubclass(type(value), str) and not isinstance(value, enum.Enum) and not _is_masked(key, value):
        return str(value[:_REDACTION_LENGTH])
    return _Formatter().format(value, key, 0)


def prepare_for_storage(texts: dict[str, str]) -> dict[str, str]:
    """Redact and truncate `texts`. If they exceed the total limit, the longest are omitted."""
    prepared, remaining = {}, MAX_TOTAL_CHARACTERS
    for name, text in sorted(texts.items(), key=lambda item: len(item[1])):
        if min(len(text), MAX_PART_CHARACTERS) + len(name) > remaining:
            break
        redacted = redact_source(text[:_REDACTION_LENGTH].encode(errors="backslashreplace").decode())
        is_long = max(len(text), len(redacted)) > MAX_PART_CHARACTERS
        prepared[name] = f"{redacted[:MAX_PART_CHARACTERS]}\n{TRUNCATED}" if is_long else redacted
        remaining -= len(prepared[name]) + len(name)
    return prepared


class _Formatter:
    def __init__(self) -> None:
        self._remaining = _REDACTION_LENGTH

    def format(self, value: Any, key: Any, depth: int) -> str:
        cls = type(value)
        if _is_masked(key, value):
            return MASK
        if not issubclass(cls, dict | list | tuple | set | frozenset):
            text = _format_scalar(value)
            self._remaining -= len(text) + 1
            return text
        self._remaining -= 2 + depth  # Brackets and indentation count, which also bounds a cyclic container.
        if depth >= _MAX_DEPTH or (issubclass(cls, set | frozenset) and len(value) > 100 * _MAX_ITEMS):
            return TRUNCATED
        if issubclass(cls, set | frozenset):
            value = sorted(value, key=_format_scalar)
        lines = []
        for item in list(itertools.islice(value.items() if issubclass(cls, dict) else value, _MAX_ITEMS)):
            if self._remaining <= 0:
                break
            if issubclass(cls, dict):
                lines.append(f"{self.format(item[0], None, depth + 1)}: {self.format(item[1], item[0], depth + 1)}")
            else:
                lines.append(self.format(item, key, depth + 1))
        lines += [TRUNCATED] * (len(lines) < len(value))
        opening, closing = "[]" if issubclass(cls, list | tuple) else "{}"
        if sum(map(len, lines)) <= _MAX_LINE_CHARACTERS and not any("\n" in line for line in lines):
            return f"{opening}{', '.join(lines)}{closing}"
        indent = "  " * depth
        return "".join([f"{opening}\n", *(f"{indent}  {line},\n" for line in lines), f"{indent}{closing}"])


def _format_scalar(value: Any) -> str:
    cls = type(value)
    if issubclass(cls, enum.Enum):
        return f"{cls.__name__}.{value.name}"
    if issubclass(cls, str):
        # Line breaks stay, so that a diff is by line and redaction sees the text as it is.
        return f'"{value[:_REDACTION_LENGTH]}"'
    if issubclass(cls, bytes):
        return f"<{len(value):,} bytes>"
    if issubclass(cls, SCALAR_TYPES):
        return repr(value)
    if issubclass(cls, re.Pattern):
        return f"re.compile({_format_scalar(value.pattern)}, {value.flags})"
    if issubclass(cls, PurePath):
        return str(value)
    if hasattr(cls, "__hash_inputs__") and isinstance(identity := value.__hash_inputs__()[0], str):
        return f"<{identity}>"
    return get_callable_name(value) if issubclass(cls, type) or cls is type(get_callable_name) else f"<{cls.__name__}>"


def _is_masked(key: Any, value: Any) -> bool:
    if not isinstance(key, str):
        return False
    if issubclass(type(value), str) and is_possible_credential_name(key) and not is_ordinary_text(value):
        return True
    return is_credential_name(key) and not callable(value)

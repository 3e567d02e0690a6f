"""Reading structured values from stored text: JSON, JSON in a model's reply, and lists as pandas writes them."""

import ast
import re
import unicodedata
from contextlib import suppress
from typing import Any

import msgspec

from evalkit.scorers.thinking import strip_thinking
from evalkit.values import JSON_ENCODE_ERRORS, TEXT, canonical_json, decode_value, from_json, to_json

_FENCE = re.compile(r"```(?:[\w+-]*[ \t]*\r?\n|(?i:json))?(.*?)```", re.DOTALL)
_WHOLE_FENCE = re.compile(rf"\s*{_FENCE.pattern}\s*", re.DOTALL)
_ARRAY_ELEMENT = r"""(?:'[^'\\]*'|"[^"\\]*"|-?\d+)"""
_NUMPY_ARRAY = re.compile(rf"\[\s*{_ARRAY_ELEMENT}(?:\s+{_ARRAY_ELEMENT})+\s*\]")
_NUMPY_SCALAR = re.compile(rf"np\.(?:str_|u?int\d+)\(({_ARRAY_ELEMENT})\)")


def parse_stored_value(text: str | None, value_type: str | None) -> Any:
    """Decode a stored value. Text that is valid JSON is parsed, since models return JSON as text."""
    if value_type == TEXT and text:
        with suppress(msgspec.DecodeError, RecursionError):
            return from_json(text)
    return decode_value(text, value_type)


def parse_reply(text: str | None, value_type: str | None, *, allow_prose: bool = True) -> Any:
    """Like `parse_stored_value`, but the JSON may follow thinking or be in a code fence.

    With `allow_prose`, other text may surround the fence, and the last fence with an object or a list counts.
    Text without JSON is returned without its thinking.
    """
    if value_type != TEXT or text is None:
        return decode_value(text, value_type)
    value = parse_stored_value(text, TEXT)
    if value is not text:
        return value
    answer = strip_thinking(text)
    if answer is not text and (value := parse_stored_value(answer, TEXT)) is not answer:
        return value
    fenced_texts = _FENCE.findall(answer) if allow_prose else []
    if whole_fence := _WHOLE_FENCE.fullmatch(answer):
        fenced_texts.append(whole_fence[1])
    for fenced_text in reversed(fenced_texts):
        if isinstance(value := parse_stored_value(fenced_text, TEXT), dict | list):
            return value
    return answer


def parse_cell(text: str | None, value_type: str | None) -> Any:
    """Like `parse_reply` without prose, but also reads the `repr` of a collection, which pandas writes to CSV."""
    value = parse_reply(text, value_type, allow_prose=False)
    if not isinstance(value, str) or not (source := value.strip()).startswith(("[", "{", "(")):
        return value
    source = _NUMPY_SCALAR.sub(r"\1", source)
    if _NUMPY_ARRAY.fullmatch(source):  # Python would concatenate its strings, as it has no commas.
        source = f"[{','.join(re.findall(_ARRAY_ELEMENT, source))}]"
    with suppress(SyntaxError, MemoryError, *JSON_ENCODE_ERRORS):
        literal = ast.literal_eval(source)
        if isinstance(literal, dict | list | tuple | set):
            return from_json(to_json(sorted(literal, key=str) if isinstance(literal, set) else literal))
    return value


def to_canonical_text(value: Any) -> str:
    """Return JSON that is independent of key order and Unicode form. 1.0 equals 1, but true does not."""
    return canonical_json(_normalize_value(value)).decode()


def _normalize_value(value: Any) -> Any:
    if isinstance(value, str):
        return unicodedata.normalize("NFC", value)
    if isinstance(value, dict):
        return {_normalize_value(key): _normalize_value(element) for key, element in value.items()}
    if isinstance(value, list):
        return list(map(_normalize_value, value))
    return int(value) if isinstance(value, float) and value.is_integer() else value

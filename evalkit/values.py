"""Typed JSON encoding. A value is stored as text plus a type tag, which keeps `1` and `"1"` distinct."""

import hashlib
from typing import TYPE_CHECKING, Any

import msgspec

if TYPE_CHECKING:
    import polars as pl

TEXT = "text"
JSON = "json"
ANY_OF = "anyOf"


class AnyOf(list[Any]):
    """A list of acceptable answers for one case. Scorers that use the reference take the best match.

    Example:
        >>> {"input": "Capital of the Netherlands?", "expected": ek.AnyOf(["Amsterdam", "The Hague"])}
    """


def _convert_to_builtin(value: Any) -> Any:
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json")
    if hasattr(value, "tolist"):
        return value.tolist()
    if hasattr(value, "isoformat"):
        return value.isoformat()
    for builtin_type in (str, int, float):
        if isinstance(value, builtin_type):
            return builtin_type(value)
    raise TypeError(f"a {type(value).__name__} can't be stored as JSON")


to_json = msgspec.json.Encoder(enc_hook=_convert_to_builtin).encode
canonical_json = msgspec.json.Encoder(enc_hook=_convert_to_builtin, order="sorted").encode
from_json = msgspec.json.Decoder().decode

# The exceptions that `to_json` raises for a value that is not serializable.
JSON_ENCODE_ERRORS = (TypeError, ValueError, RecursionError, OverflowError, msgspec.EncodeError)


def encode_value(value: Any) -> tuple[str | None, str | None]:
    """Return the text and the type tag to store. Both are None for a JSON null."""
    if type(value) is str:
        return value, TEXT
    data = to_json(value)
    if data == b"null":
        return None, None
    if data[:1] == b'"':
        return from_json(data), TEXT
    return data.decode(), ANY_OF if type(value) is AnyOf else JSON


def decode_value(text: str | None, value_type: str | None) -> Any:
    """Return a new copy of the value that `encode_value` encoded as `text` and `value_type`."""
    if value_type == TEXT or text is None:
        return text
    return from_json(text) if value_type == JSON else AnyOf(from_json(text))


def decode_column(texts: "pl.Series", value_types: "pl.Series") -> list[Any]:
    """Apply `decode_value` to each row."""
    return (
        texts.to_list()
        if (value_types == TEXT).all()
        else list(map(decode_value, texts.to_list(), value_types.to_list()))
    )


def compute_digest(value: Any) -> str:
    """Return a 16-digit hash that is independent of key order, process and platform."""
    return hashlib.sha256(canonical_json(value)).hexdigest()[:16]

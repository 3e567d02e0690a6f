"""Selection of a scorer's evidence: the reference at the `expected` path, and the output at the `field` path."""

import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import polars as pl

from evalkit.definitions.runs import ScorerSpec
from evalkit.errors import InvalidArgumentError
from evalkit.scorers.parsing import parse_cell, parse_reply, parse_stored_value
from evalkit.scorers.thinking import THINKING_TAG, strip_thinking
from evalkit.values import JSON, TEXT, AnyOf, decode_value, encode_value, from_json

if TYPE_CHECKING:
    from jmespath.parser import ParsedResult

StoredValue = tuple[str | None, str | None]
"""A value's text and its type."""

OUTPUT_COLUMNS = ("output", "outputType")
REFERENCE_COLUMNS = ("expectedOutput", "expectedOutputType")

_ROOT_COLUMNS = {"metadata": ("metadata",), "input": ("input", "inputType"), "expected": REFERENCE_COLUMNS}
_ROOT = re.compile(rf"(?<![\w.])(?:{'|'.join(_ROOT_COLUMNS)})\b")
_NULL: Any = object()
"""A field that is present and null. JMESPath returns None for that and for a missing field alike."""


def compile_path(path: str, description: str) -> "ParsedResult":
    import jmespath

    try:
        compiled = jmespath.compile(path)
        search_path(compiled, {})  # An unknown function is reported only when it is evaluated.
    except jmespath.exceptions.JMESPathError as error:
        raise InvalidArgumentError(f"{description} is not valid JMESPath: {error}") from None
    return compiled


def search_path(path: "ParsedResult", value: Any) -> Any:
    """Return the value at `path`, or None if it is missing or `value` has another shape than the path expects."""
    import jmespath

    try:
        return path.search(value)
    except (jmespath.exceptions.JMESPathTypeError, TypeError):
        return None


def compile_field(spec: ScorerSpec) -> "ParsedResult":
    return compile_path(spec.field or "", f'The field of the scorer "{spec.name}"')


def compile_expected(spec: ScorerSpec) -> "ParsedResult":
    description = f'expected="{spec.expected}" of the scorer "{spec.name}"'
    if not _ROOT.match(spec.expected or ""):
        raise InvalidArgumentError(
            f'{description} must be a path that starts with metadata, input or expected, such as "metadata.gold".'
        )
    return compile_path(spec.expected or "", description)


def resolve_columns(spec: ScorerSpec, columns: tuple[str, ...]) -> tuple[str, ...]:
    """`columns` plus those that `spec.expected` reads. Raises if it is set on a scorer that reads no reference."""
    if spec.expected is None:
        return columns
    if "expectedOutput" not in columns:
        raise InvalidArgumentError(
            f'The scorer "{spec.name}" reads no reference with these settings, so expected="{spec.expected}" would '
            "have no effect. Remove it."
        )
    root_columns = (column for root in _ROOT.findall(spec.expected) for column in _ROOT_COLUMNS[root])
    return tuple(dict.fromkeys((*columns, *root_columns)))


def select_reference(batch: pl.DataFrame, spec: ScorerSpec) -> pl.DataFrame:
    """Replace the reference with the value at `spec.expected`, which is null where the case has none."""
    path = compile_expected(spec)
    roots = {
        root: map(from_json, batch[root])
        if root == "metadata"
        else map(parse_stored_value, *(batch[column] for column in _ROOT_COLUMNS[root]))
        for root in _ROOT.findall(path.expression)
    }

    def select_value(case: dict[str, Any]) -> Any:
        if not isinstance(case.get("expected"), AnyOf):
            return search_path(path, case)
        values = [search_path(path, case | {"expected": answer}) for answer in case["expected"]]
        if all(value == values[0] for value in values):
            return values[0] if values else search_path(path, case)
        return AnyOf(value for value in values if value is not None)

    references = [
        encode_value(select_value(dict(zip(roots, row, strict=True)))) for row in zip(*roots.values(), strict=True)
    ]
    return _replace_columns(batch, REFERENCE_COLUMNS, references)


def narrow_output(batch: pl.DataFrame, spec: ScorerSpec, *, lenient: bool) -> pl.DataFrame:
    """Replace the output with its `spec.field`, or with null where that is missing.

    With `lenient`, the output is read with `parse_reply`, and a field that is null becomes the JSON text `null`.
    """
    path = compile_field(spec)
    parse: Callable[[str | None, str | None], Any] = parse_reply if lenient else parse_stored_value
    fields = [_search_field(path, parse(*stored), lenient) for stored in batch.select(OUTPUT_COLUMNS).iter_rows()]
    return _replace_columns(batch, OUTPUT_COLUMNS, list(map(_encode_field, fields)))


def narrow_reference(batch: pl.DataFrame, spec: ScorerSpec, *, lenient: bool) -> pl.DataFrame:
    """Replace each reference that is an object with `spec.field` by that field. See `narrow_output` for `lenient`."""
    path = compile_field(spec)
    parse = parse_cell if lenient else parse_stored_value

    def narrow_value(reference: Any) -> Any:
        parsed = parse(reference, TEXT) if isinstance(reference, str) else reference
        if not isinstance(parsed, dict):
            return reference
        value = _search_field(path, parsed, lenient)
        return value if value is not None or path.expression in parsed else reference

    def narrow_stored_value(text: str | None, value_type: str | None) -> StoredValue:
        reference = decode_value(text, value_type)
        if isinstance(reference, AnyOf):
            return encode_value(AnyOf(None if value is _NULL else value for value in map(narrow_value, reference)))
        return _encode_field(narrow_value(reference))

    return _replace_columns(
        batch, REFERENCE_COLUMNS, [narrow_stored_value(*row) for row in batch.select(REFERENCE_COLUMNS).iter_rows()]
    )


def remove_thinking(texts: pl.Series, value_types: pl.Series) -> pl.Series:
    """`strip_thinking` for a column. Only text with a thinking tag is processed in Python."""
    indexes = (texts.str.contains(THINKING_TAG) & (value_types == TEXT)).arg_true()
    if indexes.is_empty():
        return texts
    return texts.clone().scatter(indexes, list(map(strip_thinking, texts.gather(indexes))))


def _search_field(path: "ParsedResult", document: Any, mark_null: bool) -> Any:
    value = search_path(path, document)
    if value is None and mark_null and document is not None and search_path(path, _mark_nulls(document)) is _NULL:
        return _NULL
    return value


def _mark_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _mark_nulls(element) for key, element in value.items()}
    if isinstance(value, list):
        return list(map(_mark_nulls, value))
    return _NULL if value is None else value


def _encode_field(value: Any) -> StoredValue:
    return ("null", JSON) if value is _NULL else encode_value(value)


def _replace_columns(batch: pl.DataFrame, columns: tuple[str, str], values: list[StoredValue]) -> pl.DataFrame:
    return batch.with_columns(pl.DataFrame(values, dict.fromkeys(columns, pl.String), orient="row"))

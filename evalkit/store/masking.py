"""Masking of secrets in result and score rows."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import polars as pl

from evalkit.http.credentials import is_ordinary_text
from evalkit.http.redaction import get_known_secrets, map_strings, redact, redact_keys, register_environment_secrets
from evalkit.values import TEXT, from_json, to_json

CASE_TEXT_COLUMNS = ("input", "expectedOutput", "metadata")
_JSON_COLUMNS = ("metadata", "trace", "details")
_OTHER_TEXT_COLUMNS = (*CASE_TEXT_COLUMNS, "datasetInput", "given", "error", "reasoning", "details")


def mask_result(row: dict[str, Any], get_case_text: Callable[[], str]) -> dict[str, Any]:
    """Return the masked `output` and `trace` of a result row. A value without a secret is omitted.

    Args:
        row: A result, with any of the `RESULT_SCHEMA` columns.
        get_case_text: Returns the case's input, reference and metadata. A secret that is an ordinary word of that text
            is a legitimate part of the answer, and is not masked.
    """
    texts = {name: row[name] for name in ("output", "trace") if row.get(name)}
    forms = [form for form in get_known_secrets().output_forms if any(form in text for text in texts.values())]
    words = [form for form in forms if is_ordinary_text(form)]
    case_text = get_case_text().lower() if words else ""
    transform = partial(redact, exempt_words=[word for word in words if word.lower() in case_text])
    masked = {name: mask_cell(row, name, transform) for name in texts}
    return {name: text for name, text in masked.items() if text != texts[name]}


def mask_cell(row: dict[str, Any], column: str, transform: Callable[[str], str]) -> str:
    """Apply `transform` to the cell's text, or to each string of a JSON cell, so that the JSON stays valid."""
    text: str = row[column]
    if column not in _JSON_COLUMNS and row.get(f"{column}Type", TEXT) == TEXT:
        return transform(text)
    value = from_json(text)
    masked = map_strings(value, transform)
    return text if masked == value else to_json(masked).decode()


def mask_frame(rows: pl.DataFrame) -> pl.DataFrame:
    """Mask known keys in any frame of cases, results or scores, and set `masked` where an output or trace changes."""
    register_environment_secrets()
    forms = get_known_secrets().key_forms
    for column in ("output", "trace", *_OTHER_TEXT_COLUMNS):
        if not forms or rows.schema.get(column) != pl.String:
            continue
        if (indices := _find_rows(rows[column], forms)).is_empty():
            continue
        texts = [mask_cell(row, column, redact_keys) for row in rows[indices].iter_rows(named=True)]
        rows = rows.with_columns(rows[column].clone().scatter(indices, texts))
        if column in ("output", "trace") and "masked" in rows.columns:
            rows = rows.with_columns(rows["masked"].clone().scatter(indices, True))
    return rows


def _find_rows(texts: pl.Series, forms: Sequence[str]) -> pl.Series:
    return texts.str.contains_any(list(forms)).arg_true()

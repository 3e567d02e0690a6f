"""Formatting of values as text, shared by all renderers."""

import re
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from evalkit.display.blocks import Table, Tone, get_tone
from evalkit.errors import format_count
from evalkit.http.redaction import redact_keys
from evalkit.values import JSON_ENCODE_ERRORS, to_json

# Terminal control codes, bidirectional overrides, and characters that XML forbids.
_CONTROL_CHARACTERS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ufffe\uffff]")
_COLORED_COLUMNS = ("verdict", "change", "status", "stage")
_SIGNED_COLUMNS = ("delta", "rest")


def sanitize_text(text: str) -> str:
    """Escape control characters and redact known API keys."""
    return _CONTROL_CHARACTERS.sub(lambda match: ascii(match[0])[1:-1], redact_keys(text).replace("\r\n", "\n"))


def truncate_text(text: str, max_length: int | None) -> str:
    text = redact_keys(text)  # Redact first: a truncated secret would no longer match.
    return text if max_length is None or len(text) <= max_length else text[: max_length - 1] + "…"


def sanitize_line(text: str) -> str:
    """Apply `sanitize_text`, and replace line breaks and tabs so that the text fits on one line."""
    return sanitize_text(text).replace("\n", " ↵ ").replace("\t", " ")


def format_number(value: float, sign: str = "") -> str:
    """Format with up to three decimals, or with two significant digits if the value would round to zero."""
    if value and abs(value) < 0.001:
        return f"{value:{sign}.2g}"
    decimals = 3 if abs(value) < 100 else 1 if abs(value) < 10_000 else 0
    return f"{value:{sign},.{decimals}f}" if value else "0.000"


def format_value(value: Any) -> str:
    """Format any value as text. None becomes the empty string, and a container becomes JSON."""
    match value:
        case None:
            return ""
        case str():
            return value
        case bool():
            return str(value).lower()
        case float():
            return format_number(value)
        case datetime():
            return value.strftime("%Y-%m-%d %H:%M:%S %Z").strip()
        case list() | tuple() if all(isinstance(item, str) for item in value):
            return ", ".join(value)
        case dict() | list() | tuple():
            try:
                return to_json(value).decode()
            except JSON_ENCODE_ERRORS:
                pass
    return str(value)


def is_id_column(column: str) -> bool:
    return column in ("id", "case", "requestKey") or column.endswith("Id")


@dataclass(frozen=True)
class FormattedColumn:
    name: str
    cells: list[str]
    is_numeric: bool

    def get_cell_tone(self, cell: str) -> Tone:
        return get_tone(cell) if self.name in _COLORED_COLUMNS else "plain"


def format_columns(table: Table) -> list[FormattedColumn]:
    columns = []
    for series in table.frame.slice(0, table.max_rows):
        name, values = series.name, series.to_list()
        if name in _SIGNED_COLUMNS and series.dtype.is_float():
            values = [None if value is None else format_number(value, "+") for value in values]
        cells = [
            truncate_text(format_value(value), None if is_id_column(name) else table.max_cell_length)
            for value in values
        ]
        columns.append(FormattedColumn(name, cells, series.dtype.is_numeric()))
    return columns


def format_omitted_rows(table: Table) -> str:
    """Return a line that counts the rows beyond `table.max_rows`, or the empty string."""
    omitted_count = 0 if table.max_rows is None else table.frame.height - table.max_rows
    return f"… and {format_count(omitted_count, 'more row')}" if omitted_count > 0 else ""

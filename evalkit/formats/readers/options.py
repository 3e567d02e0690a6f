"""Options for reading a file whose content does not determine them."""

import codecs
from typing import Literal

from pydantic import field_validator

from evalkit.definitions.base import Definition


class ReadOptions(Definition):
    file_format: Literal["csv", "tsv", "json", "jsonl", "yaml", "xlsx", "parquet"] | None = None
    """The format. None detects it from the extension and the content."""
    sheet: str | int | None = None
    """A workbook's sheet, by its name or its number, counted from 1."""
    header: bool | int | tuple[str, ...] = True
    """The header's row number; False for none, which numbers the columns; or names for a file that has none."""
    separator: str | None = None
    """The cell separator: one character, or "tab". None detects it."""
    quoted: bool = True
    """Whether a cell that starts with a quotation mark ends at the next one."""
    encoding: str | None = None
    """The text encoding. None detects it."""
    decimal: Literal[".", ","] | None = None
    """The decimal separator of numbers that are written as text. None detects it."""
    records: str | None = None
    """A JMESPath expression that selects the rows of a JSON or YAML document."""

    @field_validator("separator")
    @classmethod
    def _validate_separator(cls, separator: str | None) -> str | None:
        separator = "\t" if separator in ("tab", r"\t") else separator
        if separator is not None and (len(separator) != 1 or separator in '"\r\n'):
            raise ValueError('must be one character, such as ";", or "tab"')
        return separator

    @field_validator("encoding")
    @classmethod
    def _validate_encoding(cls, encoding: str | None) -> str | None:
        try:
            "".encode(encoding or "utf-8")
            return encoding and codecs.lookup(encoding).name
        except LookupError:
            raise ValueError(f'"{encoding}" is not an encoding. Try utf-8 or cp1252') from None

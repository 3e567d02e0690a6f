"""Text that exceeds Excel's cell limit. Its cell holds a prefix and a marker, and a second sheet holds the rest."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

import polars as pl

from evalkit.errors import DataFormatError, warn_caller
from evalkit.formats.columns import Column
from evalkit.formats.table import Table

OVERFLOW_SHEET = "evalkit overflow"
OVERFLOW_HEADER = ("textId", "part", "text")
_CELL_LIMIT = 32_767
_CHUNK_LENGTH = 16_000
"""Excel counts UTF-16 code units, so a chunk of this many code points always fits in a cell with its marker."""
_MARKER = rf'\[continued in sheet "{OVERFLOW_SHEET}": text ([0-9]+), ([0-9]+) characters\]$'
_find_marker = re.compile(_MARKER).search


def is_overflow_required(text: str) -> bool:
    """Return whether `text` is too long for a cell, or would be mistaken for a cell that has a marker."""
    is_long = len(text) > _CHUNK_LENGTH and len(text.encode("utf-16-le")) // 2 >= _CELL_LIMIT
    return is_long or (text.endswith("]") and _find_marker(text) is not None)


def split_text(text: str, text_id: int) -> list[str]:
    """Return the cell's content, followed by the chunks for the overflow sheet."""
    prefix, *chunks = (text[start : start + _CHUNK_LENGTH] for start in range(0, len(text), _CHUNK_LENGTH))
    return [f'{prefix}[continued in sheet "{OVERFLOW_SHEET}": text {text_id}, {len(text)} characters]', *chunks]


def join_overflow(table: Table, overflow_rows: Iterable[Sequence[str]]) -> Table:
    """Restore each cell that ends in a marker.

    Raises:
        DataFormatError: `overflow_rows` lacks part of a cell's text.
    """
    chunks: dict[str, dict[int, str]] = defaultdict(dict)
    for row in overflow_rows:
        if len(row) == len(OVERFLOW_HEADER) and row[1].isdecimal():
            chunks[row[0]][int(row[1])] = row[2]
    columns = dict(table.columns)
    for name, column in table.columns.items():
        indices, texts = column.text.str.contains(_MARKER).arg_true(), []
        for index in indices:
            marker = _find_marker(cell := column.text[index])
            assert marker is not None
            text = "".join([cell[: marker.start()], *(chunk for _, chunk in sorted(chunks[marker[1]].items()))])
            if len(text) != int(marker[2]):
                raise DataFormatError(
                    f'{table.name}, {table.unit} {table.row_numbers[index]}: "{name}" has {len(text):,} of its '
                    f'{int(marker[2]):,} characters, because the sheet "{OVERFLOW_SHEET}" is missing or the text was '
                    "edited. Use the workbook as it was exported, or export the run again."
                )
            texts.append(text)
        if texts:
            columns[name] = Column(column.text.clone().scatter(indices, pl.Series(texts)), column.kind)
    return replace(table, columns=columns)


def check_truncation(table: Table) -> None:
    """Reject a sheet with a cell of exactly Excel's limit, which is what remains when a writer truncates text.

    Truncated diagnostics affect no score, so they only cause a warning.
    """
    for name, column in table.columns.items():
        if (is_truncated := column.text.str.len_chars() == _CELL_LIMIT).any():
            message = (
                f'{table.name}, {table.format_location(is_truncated)}: "{name}" was truncated to Excel\'s limit of '
                f"{_CELL_LIMIT:,} characters. Export the data again, as CSV, JSON Lines or Parquet."
            )
            if name.rpartition(".")[2] not in ("trace", "reasoning", "error"):
                raise DataFormatError(message)
            warn_caller(message)

"""Conversion of rows of cells, from a CSV file or a sheet, to a table."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain, islice, zip_longest

import polars as pl

from evalkit.errors import DataFormatError, format_count, format_list, warn_caller
from evalkit.formats.columns import Column
from evalkit.formats.limits import BATCH_ROWS, check_column_count
from evalkit.formats.readers.options import ReadOptions
from evalkit.formats.table import Table, concat_tables, normalize_column_name
from evalkit.values import TEXT

NumberedRow = tuple[int, list[str]]
"""A row's number in the file, and its cells."""

HEADER_SEARCH_ROWS = 50


def find_header(leading_rows: Sequence[NumberedRow], requested_names: Collection[str]) -> tuple[int, int]:
    """Return the index of the header in `leading_rows`, and how many requested names it contains.

    Only a row that is wider than all rows above it is a candidate, since title rows are narrower than the header.
    """
    widths = [sum(bool(cell.strip()) for cell in cells) for _, cells in leading_rows]
    names = set(map(normalize_column_name, requested_names))
    candidates = [index for index, width in enumerate(widths) if width > max(widths[:index], default=0)]
    match_counts = {
        index: len(names.intersection(map(normalize_column_name, leading_rows[index][1]))) for index in candidates
    }
    best = max(candidates, key=lambda index: (match_counts[index], 2 * widths[index] > max(widths)), default=0)
    return best, match_counts.get(best, 0)


def skip_blank_rows(rows: Iterable[NumberedRow]) -> Iterator[NumberedRow]:
    """Skip blank rows, and the code fence that surrounds a table copied from a chat."""
    return (row for row in rows if any(map(str.strip, row[1])) and row[1] != ["```"])


def build_grid_table(
    name: str, rows: Iterable[NumberedRow], requested_names: Collection[str], options: ReadOptions, unit: str
) -> Table:
    body, header = skip_blank_rows(rows), options.header
    leading_rows = list(islice(body, HEADER_SEARCH_ROWS))
    if not leading_rows:
        raise DataFormatError(f"{name} has no rows.")
    if isinstance(header, tuple) or header is False:
        column_names = list(header or map(str, range(1, len(leading_rows[0][1]) + 1)))
    else:
        header_index = (
            find_header(leading_rows, requested_names)[0]
            if header is True
            else sum(number < header for number, _ in leading_rows)
        )
        if header is not True and header not in [number for number, _ in leading_rows]:
            raise DataFormatError(f"{name} has no header on {unit} {header}: it is blank, or beyond the first rows.")
        if header_index and header is True:
            location = f"{unit} {leading_rows[header_index][0]}"
            message = f"{name}: the header is on {location}; {format_count(header_index, unit)} above it left out."
            warn_caller(message)
        column_names, leading_rows = (
            [cell.strip() for cell in leading_rows[header_index][1]],
            leading_rows[header_index + 1 :],
        )
    check_column_count(name, len(column_names))
    body = _skip_repeated_headers(chain(leading_rows, body), column_names, name, unit)
    batches = iter(lambda: list(islice(body, BATCH_ROWS)), [])
    return _assign_column_names(
        concat_tables(name, (_build_batch(name, batch, len(column_names), unit) for batch in batches)), column_names
    )


def _skip_repeated_headers(
    rows: Iterator[NumberedRow], column_names: list[str], name: str, unit: str
) -> Iterator[NumberedRow]:
    """Skip repetitions of the header, which concatenated files contain."""
    for row in rows:
        if row[1] == column_names and len(column_names) > 1:
            warn_caller(f"{name}, {unit} {row[0]}: this repeats the header, and is skipped.")
        else:
            yield row


def _build_batch(name: str, batch: list[NumberedRow], width: int, unit: str) -> Table:
    numbers, rows = zip(*batch, strict=True)
    if unit == "line" and max(map(len, rows)) > width:
        for number, cells in batch:
            # In a one-column file, a trailing separator is more likely part of the text.
            if any(map(str.strip, cells[width:])) or len(cells) > width == 1:
                option = 'separator="tab" (--separator tab)' if width == 1 else "separator= (--separator)"
                raise DataFormatError(
                    f"{name}, line {number}: there are {len(cells)} cells, and the header has {width}. Put quotation "
                    f"marks around a cell that contains the separator, or pass {option}."
                )
    check_column_count(name, max(map(len, rows)))
    texts = enumerate(zip_longest(*rows, fillvalue=""))
    kind = _build_text_kinds(len(rows))
    columns = {str(index): Column(pl.Series(cells, dtype=pl.String).replace("", None), kind) for index, cells in texts}
    return Table(name, columns, pl.Series(numbers), unit)


def _assign_column_names(table: Table, column_names: list[str]) -> Table:
    """Name the columns. An unnamed column gets its number as its name, or is dropped if it is blank."""
    columns, kind = {}, _build_text_kinds(table.height)
    for index in range(max(len(column_names), len(table.columns))):
        text = (table.columns.get(str(index)) or Column.create_absent(table.height)).text
        column_name = column_names[index] if index < len(column_names) else ""
        if column_name in columns:
            column_numbers = [number for number, other_name in enumerate(column_names, 1) if other_name == column_name]
            raise DataFormatError(
                f'{table.name} has the header "{column_name}" in columns {format_list(column_numbers)}. Rename one. '
                "If the file has no header, pass header=False (--header none)."
            )
        if column_name or not Column(text, kind).is_blank().all():
            columns[column_name or str(index + 1)] = Column(text, kind)
    table.columns, table.is_grid = columns, True
    return table


def _build_text_kinds(row_count: int) -> pl.Series:
    """Return a series of `TEXT`. All columns share it, since each copy would take 16 bytes per row."""
    return pl.repeat(TEXT, row_count, dtype=pl.String, eager=True)

"""CSV and TSV. Every cell is read as text, with no type inference."""

import csv
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Literal

from evalkit.errors import DataFormatError, warn_caller
from evalkit.formats.limits import MAX_CELL_BYTES
from evalkit.formats.readers.grid import HEADER_SEARCH_ROWS, NumberedRow, build_grid_table, find_header, skip_blank_rows
from evalkit.formats.readers.options import ReadOptions
from evalkit.formats.table import Table
from evalkit.store.files import translate_os_errors

_MISSING_COLUMN_HINT = (
    " If it has no header or another separator, pass header=False (--header none) or separator= (--separator)."
)
_SNIFF_QUERY = "select Delimiter from sniff_csv(?, all_varchar=true, ignore_errors=true, comment='', sample_size=2048)"


def read_delimited(
    file: IO[str], name: str, requested_names: Collection[str], options: ReadOptions, *, is_tsv: bool
) -> Table:
    csv.field_size_limit(max(MAX_CELL_BYTES, csv.field_size_limit()))
    separator = options.separator or ("\t" if is_tsv else _detect_separator(file, name))
    # A wrong separator normally causes a missing-column error, but not in a file without a header.
    if not (options.separator or is_tsv) and (options.header is False or isinstance(options.header, tuple)):
        message = f"{name} is split at {separator!r}."
        warn_caller(f"{message} If that is wrong, pass separator= (--separator).")
    leading_lines = file.readlines(2**18)
    leading_rows = _parse_leading_rows(leading_lines, separator)
    # Spaces after separators are formatting only if the header has them too.
    header_cells = (
        leading_rows[find_header(leading_rows, requested_names)[0]][1][1:]
        if leading_rows and options.header is True
        else []
    )
    skip_initial_space = bool(header_cells) and all(cell.startswith(" ") for cell in header_cells)
    rows = _parse_rows(
        chain(leading_lines, file), name, separator, quoted=options.quoted, skip_initial_space=skip_initial_space
    )
    table = build_grid_table(name, rows, requested_names, options, "line")
    table.missing_column_hint = _MISSING_COLUMN_HINT
    return table


def _parse_leading_rows(leading_lines: list[str], separator: str) -> list[NumberedRow]:
    try:
        return list(
            islice(skip_blank_rows(enumerate(csv.reader(leading_lines, delimiter=separator))), HEADER_SEARCH_ROWS)
        )
    except csv.Error:  # An oversized cell. `_parse_rows` reports it with its line number.
        return []


def _detect_separator(file: IO[str], name: str) -> str:
    """Detect the separator with DuckDB, which reads only UTF-8 files with uniform line endings.

    The whole text is copied, because a sample that ends inside a cell misleads the sniffer.
    """
    import duckdb

    with (
        translate_os_errors(Path(f"a temporary copy of {name}")),
        TemporaryDirectory(prefix="evalkit-") as directory,
        duckdb.connect() as database,
    ):
        with (copy_path := Path(directory, "text.csv")).open("w", encoding="utf-8", newline="") as text:
            text.writelines(block.replace("\r", "\n") for block in iter(lambda: file.read(2**20), ""))
        file.seek(0)
        try:
            return str(database.execute(_SNIFF_QUERY, [str(copy_path)]).fetchall()[0][0])
        except duckdb.Error as error:
            cause = str(error).partition("\n")[0]
    # DuckDB also fails on a very long row. Parsing reports a cell over the limit with its line number.
    deque(_parse_rows(file, name, ",", quoted=True, skip_initial_space=False, strict=False), maxlen=0)
    raise DataFormatError(f"The separator of {name} could not be detected ({cause}). Pass separator= (--separator).")


def _parse_rows(
    lines: Iterable[str], name: str, separator: str, *, quoted: bool, skip_initial_space: bool, strict: bool = True
) -> Iterator[NumberedRow]:
    quoting: Literal[0, 3] = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
    reader = csv.reader(lines, delimiter=separator, strict=strict, skipinitialspace=skip_initial_space, quoting=quoting)
    line_number = 1
    try:
        for cells in reader:
            yield line_number, cells
            line_number = reader.line_num + 1
    except csv.Error as error:
        if "field limit" in str(error):
            raise DataFormatError(
                f"{name}, line {line_number}: a cell is over the limit of {MAX_CELL_BYTES >> 20} MB."
            ) from None
        raise DataFormatError(
            f"{name}, line {line_number}: a cell starts with a quotation mark and does not end with one. "
            'Inside a quoted cell, write " twice. If quotation marks are plain text in this file, pass '
            "quoted=False (--no-quoted)."
        ) from None

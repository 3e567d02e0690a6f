"""One writer per export format. Each takes frames with identical columns, and holds one in memory at a time."""

from collections.abc import Callable, Iterable
from itertools import chain
from tempfile import TemporaryDirectory
from typing import IO, Any

import polars as pl

from evalkit.errors import InvalidArgumentError
from evalkit.formats.overflow import OVERFLOW_HEADER, OVERFLOW_SHEET, is_overflow_required, split_text

_MAX_SHEET_ROWS = 1_048_575
_FORMULA = r"^'*(?:[\t\r]|\s*[=+\-@＝＋－＠])"
_NUMBER = r"^-?\d+(\.\d+)?$"

Frames = Iterable[pl.DataFrame]


def _write_ndjson(frames: Frames, file: IO[bytes], file_metadata: dict[str, str]) -> None:
    """Write frames whose only column contains serialized lines."""
    for frame in frames:
        file.write((frame.to_series() + "\n").str.join("").cast(pl.Binary).item())


def _write_parquet(frames: Frames, file: IO[bytes], file_metadata: dict[str, str]) -> None:
    import pyarrow.parquet as pq

    tables = (frame.to_arrow() for frame in frames)
    first = next(tables)
    with pq.ParquetWriter(file, first.schema.with_metadata(file_metadata), compression="zstd") as writer:
        for table in chain([first], tables):
            writer.write_table(table)


def _write_csv(frames: Frames, file: IO[bytes], file_metadata: dict[str, str]) -> None:
    file.write("\ufeff".encode())  # Without a BOM, Excel decodes UTF-8 as the local code page.
    for index, frame in enumerate(frames):
        escaped = pl.DataFrame([_escape_formulas(series) if series.dtype == pl.String else series for series in frame])
        escaped.columns = _escape_formulas(pl.Series(frame.columns)).to_list()
        file.write(escaped.write_csv(include_header=not index, quote_style="non_numeric").encode())


def _escape_formulas(cells: pl.Series) -> pl.Series:
    """Prefix an apostrophe to each cell that a spreadsheet would evaluate as a formula."""
    is_formula = (cells.str.contains(_FORMULA) & ~cells.str.contains(_NUMBER)).fill_null(False)
    return ("'" + cells).zip_with(is_formula, cells).alias(cells.name)


def unescape_formulas(cells: pl.Series) -> pl.Series:
    """Reverse `_escape_formulas`."""
    is_escaped = (cells.str.starts_with("'") & cells.str.contains(_FORMULA)).fill_null(False)
    return cells.str.slice(1).zip_with(is_escaped, cells)


def check_sheet_rows(row_count: int) -> None:
    if row_count > _MAX_SHEET_ROWS:
        raise InvalidArgumentError(f"A sheet holds {_MAX_SHEET_ROWS:,} rows at most. Export to Parquet, NDJSON or CSV.")


def _write_text(sheet: Any, row: int, column: int, text: str, *style: Any) -> int:
    """Write `text` as a string, never as a formula or a link. XlsxWriter treats `<r>...</r>` as its own markup."""
    if text.startswith("<r>") and text.endswith("</r>"):
        return int(sheet.write_rich_string(row, column, text[0], text[1], text[2:]))
    return int(sheet.write_string(row, column, text, *style))


class _OverflowWriter:
    """Writes text cells, and moves what exceeds the cell limit to a sheet that is created on first use."""

    def __init__(self, workbook: Any) -> None:
        self._workbook = workbook
        self._sheet: Any = None
        self._text_count = self._row_count = 0

    def write_text(self, sheet: Any, row: int, column: int, text: str, *style: Any) -> int:
        if is_overflow_required(text):
            if self._sheet is None:
                self._sheet = self._workbook.add_worksheet(OVERFLOW_SHEET)
                self._sheet.add_write_handler(str, _write_text)
                self._sheet.write_row(0, 0, OVERFLOW_HEADER)
            self._text_count += 1
            text, *chunks = split_text(text, self._text_count)
            for part, chunk in enumerate(chunks, 1):
                self._row_count += 1
                check_sheet_rows(self._row_count)
                self._sheet.write_row(self._row_count, 0, (self._text_count, part, chunk))
        return _write_text(sheet, row, column, text, *style)


def _write_xlsx(frames: Frames, file: IO[bytes], file_metadata: dict[str, str]) -> None:
    import xlsxwriter

    row = 0
    options = dict.fromkeys(("constant_memory", "nan_inf_to_errors", "use_zip64", "remove_timezone"), True)
    with (
        TemporaryDirectory() as temporary_directory,
        xlsxwriter.Workbook(file, {**options, "tmpdir": temporary_directory}) as workbook,
    ):
        sheet = workbook.add_worksheet("results")
        sheet.add_write_handler(str, _OverflowWriter(workbook).write_text)
        sheet.freeze_panes(1, 0)
        for frame in frames:
            check_sheet_rows(row + frame.height)
            if not row:
                sheet.write_row(0, 0, frame.columns, workbook.add_format({"bold": True}))
            for cells in frame.iter_rows():
                sheet.write_row(row := row + 1, 0, cells)


WRITERS: dict[str, Callable[[Frames, IO[bytes], dict[str, str]], None]] = {
    "ndjson": _write_ndjson,
    "parquet": _write_parquet,
    "csv": _write_csv,
    "xlsx": _write_xlsx,
}

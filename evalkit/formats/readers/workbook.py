"""Excel workbooks. Each cell is converted to its CSV text, so that both formats yield the same cases."""

import re
import warnings
from collections.abc import Collection, Iterator
from contextlib import closing
from datetime import datetime, time
from itertools import islice
from pathlib import Path
from typing import Any

from evalkit.errors import DataFormatError, InvalidArgumentError, format_list, format_suggestion
from evalkit.formats.overflow import OVERFLOW_SHEET, check_truncation, join_overflow
from evalkit.formats.readers.archive import open_archive
from evalkit.formats.readers.grid import HEADER_SEARCH_ROWS, NumberedRow, build_grid_table, find_header, skip_blank_rows
from evalkit.formats.readers.options import ReadOptions
from evalkit.formats.table import Table


def read_workbook(path: Path, name: str, requested_names: Collection[str], options: ReadOptions) -> Table:
    import openpyxl

    with open_archive(path, name) as archive, path.open("rb") as file:
        if "[Content_Types].xml" not in archive.namelist():
            raise DataFormatError(
                f"{name} is a zip file, and not an xlsx workbook. Extract it, or save it as xlsx or CSV."
            )
        try:
            with warnings.catch_warnings(action="ignore"):  # openpyxl warns about unsupported styles and extensions.
                workbook = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
            with closing(workbook):
                sheets = [
                    sheet for sheet in workbook.worksheets if sheet.title != OVERFLOW_SHEET
                ] or workbook.worksheets
                sheet = _select_sheet(sheets, name, requested_names, options.sheet)
                label = name if len(sheets) == 1 else f'{name} (sheet "{sheet.title}")'
                table = build_grid_table(label, _iter_rows(sheet), requested_names, options, "row")
                check_truncation(table)
                overflow_rows = _iter_rows(workbook[OVERFLOW_SHEET]) if OVERFLOW_SHEET in workbook else ()
                table = join_overflow(table, (cells for _, cells in overflow_rows))
        except (KeyError, ValueError, TypeError, IndexError, SyntaxError) as error:
            raise DataFormatError(f"{name} is a damaged workbook ({error}). Open it and save it again.") from None
    other_titles = [other.title for other in sheets if other is not sheet]
    table.missing_column_hint = (
        f" The other sheets are {format_list(other_titles)}; pass sheet= (--sheet)." if other_titles else ""
    )
    return table


def _select_sheet(
    sheets: list[Any], name: str, requested_names: Collection[str], requested_sheet: str | int | None
) -> Any:
    """Return `requested_sheet`, or by default the visible sheet with the most requested columns."""
    titles = [sheet.title for sheet in sheets]
    if requested_sheet is not None:
        numbers = [str(number) for number in range(1, len(sheets) + 1)]
        for keys in [titles, numbers] if isinstance(requested_sheet, str) else [numbers, titles]:
            if str(requested_sheet) in keys:
                return sheets[keys.index(str(requested_sheet))]
        raise InvalidArgumentError(
            f'{name} has no sheet "{requested_sheet}".{format_suggestion(requested_sheet, titles)} '
            f"It has {format_list(titles)}."
        )
    visible_sheets = [sheet for sheet in sheets if sheet.sheet_state == "visible"] or sheets
    leading_rows = [list(islice(skip_blank_rows(_iter_rows(sheet)), HEADER_SEARCH_ROWS)) for sheet in visible_sheets]
    ranks = [(find_header(rows, requested_names)[1], len(rows) > 1) for rows in leading_rows]
    best_sheets = [sheet for sheet, rank in zip(visible_sheets, ranks, strict=True) if rank == max(ranks)]
    if len(best_sheets) > 1 and max(ranks)[0]:
        best_titles = format_list([sheet.title for sheet in best_sheets])
        raise DataFormatError(f"{name} has these columns on several sheets: {best_titles}. Pass sheet= (--sheet).")
    return best_sheets[0]


def _iter_rows(sheet: Any) -> Iterator[NumberedRow]:
    sheet.reset_dimensions()  # Some writers declare wrong dimensions, which would truncate the rows.
    for number, row in enumerate(sheet.iter_rows(), 1):
        cells = list(map(_format_cell, row))
        while cells and not cells[-1]:
            cells.pop()
        yield number, cells


def _format_cell(cell: Any) -> str:
    value = cell.value
    if value is None or isinstance(value, str):
        return re.sub("_x(00[01][0-9A-F]|005F|FFF[EF])_", lambda match: chr(int(match[1], 16)), value or "")
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float):
        digits = str(value) if isinstance(value, int) else f"{value:.15g}"  # Excel itself shows 15 digits.
        is_padded = re.fullmatch("0+", cell.number_format or "") and digits.isdecimal()
        return digits.zfill(len(cell.number_format)) if is_padded else digits
    return str(value.date() if isinstance(value, datetime) and value.time() == time() else value)

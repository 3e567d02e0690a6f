"""Trailing rows of sums or means in a sheet, which must not be imported as cases."""

import re

import polars as pl

from evalkit.errors import DataFormatError, InvalidArgumentError, warn_caller
from evalkit.formats.scores import parse_numbers
from evalkit.formats.table import Table

_MEAN_LABELS = r"mean|average|avg|mittelwert|durchschnitt|moyenne|promedio|média|gemiddelde|среднее|平均值?"
_TOTAL_LABELS = (
    r"totals?|sum|overall|summary|accuracy|(pass|success) rate|gesamt(ergebnis)?|summe|totale|totaal|итого|合[计計]"
)
_LABEL = re.compile(
    rf"((grand|overall|total) )?((?P<mean>{_MEAN_LABELS})|{_TOTAL_LABELS})( scores?| accuracy)?( ?\([^()]*\))?",
    re.IGNORECASE,
)
# These are also ordinary case ids, so they are summary labels only next to a row that matches `_LABEL`.
_STATISTIC_LABEL = re.compile(
    r"median|min(imum)?|max(imum)?|count|sd|std|std?\.? ?dev|standard deviation", re.IGNORECASE
)
_MAX_SUMMARY_ROWS = 10


def drop_summary_rows(table: Table, row_count: int | None) -> Table:
    """Drop the last `row_count` rows. If it is None, drop labelled rows that hold the sums or means of those above.

    Raises:
        DataFormatError: The last row could be either a case or a summary.
        InvalidArgumentError: `row_count` leaves no row.
    """
    if row_count is None:
        row_count = _count_summary_rows(table) if table.is_grid else 0
        for index in range(table.height - row_count, table.height):
            location = f"{table.name}, {table.unit} {table.row_numbers[index]}"
            warn_caller(
                f'{location}: "{_get_label(table, index)}" summarizes the rows above, and is not imported. If it is a '
                "case, pass summary_rows=0 (--summary-rows 0)."
            )
    if row_count >= table.height:
        raise InvalidArgumentError(f"summary_rows={row_count} leaves none of the {table.height} rows of {table.name}.")
    return table.filter_rows(pl.int_range(table.height, eager=True) < table.height - row_count) if row_count else table


def _count_summary_rows(table: Table) -> int:
    start = table.height
    while start > max(1, table.height - _MAX_SUMMARY_ROWS) and _get_label(table, start - 1):
        start -= 1
    if not any(_LABEL.fullmatch(_get_label(table, index) or "") for index in range(start, table.height)):
        _reject_unlabelled_summary(table)
        return 0
    values = _parse_numeric_columns(table, start)
    for end in range(start, table.height):
        indices = range(end, table.height)
        if all(_is_aggregate(table, values, index, end) for index in indices):
            # "Average, 1" below scores that are all 1 is also a plausible case.
            # So is a case named "Max" directly above the summary.
            candidates = indices if _LABEL.fullmatch(_get_label(table, end) or "") else [end]
            if all(_is_plausible_case(table, values, index, end) for index in candidates) and all(
                column[index] in column.head(end) for column in values.values() for index in candidates
            ):
                raise _build_ambiguity_error(table, end)
            return table.height - end
        if not _is_plausible_case(table, values, end, end):
            raise _build_ambiguity_error(table, end)
    return 0


def _reject_unlabelled_summary(table: Table) -> None:
    """Raise if the last row has an empty first cell, no letters, and the sums or means of the rows above."""
    index = table.height - 1
    cells = [column.text[index] or "" for column in table.columns.values()] if index > 1 else []
    if not cells or cells[0].strip() or re.search(r"[^\W\d]", "".join(cells)):
        return
    values = _parse_numeric_columns(table, index)
    if values and _is_aggregate(table, values, index, index) and not _is_plausible_case(table, values, index, index):
        raise _build_ambiguity_error(table, index)


def _get_label(table: Table, index: int) -> str | None:
    """Return the row's only cell that contains letters, if it is a word such as `Total`."""
    cells = (column.text[index] or "" for column in table.columns.values())
    words = [cell.strip(" :") for cell in cells if re.search(r"[^\W\d]", cell)]
    is_label = len(words) == 1 and (_LABEL.fullmatch(words[0]) or _STATISTIC_LABEL.fullmatch(words[0]))
    return words[0] if is_label else None


def _parse_numeric_columns(table: Table, start: int) -> dict[str, pl.Series]:
    """Parse the columns in which the rows from `start` hold numbers, and whose other rows are numeric too."""
    values = {}
    for name, column in table.columns.items():
        if column.text.slice(start).str.contains(r"\d").any():
            try:
                values[name] = parse_numbers(table, name)
            except DataFormatError:  # A text column has no sum or mean to compare with.
                continue
    return values


def _is_aggregate(table: Table, values: dict[str, pl.Series], index: int, end: int) -> bool:
    """Return whether each number in row `index` is a statistic of the first `end` rows, as rounded."""
    label = _get_label(table, index) or ""
    for name, column in values.items():
        if (value := column[index]) is None:
            continue
        cell, body = table.columns[name].text[index], column.head(end)
        decimals = len(match[1]) if (match := re.search(r"[.,](\d+)", cell)) else 0
        decimals += 2 * ("%" in cell)
        tolerance = 1e-9 + (0.5 * 10**-decimals if decimals or abs(value) >= 10 else 0)
        total, count = float(body.sum()), body.count()
        aggregates = [total / max(count, 1)]
        if _STATISTIC_LABEL.fullmatch(label):
            statistics = pl.Series([body.median(), body.min(), body.max(), body.std(), body.std(ddof=0)], strict=False)
            aggregates = [count, *statistics.drop_nulls()]
        elif not ((label_match := _LABEL.fullmatch(label)) and label_match["mean"]):
            aggregates += [total, count]
        if all(abs(value - aggregate) > tolerance for aggregate in aggregates):
            return False
    return True


def _is_plausible_case(table: Table, values: dict[str, pl.Series], index: int, end: int) -> bool:
    """Return whether row `index` fills the columns that all of the first `end` rows fill, with values of their type."""
    if any(
        blank[index] and not blank.head(end).any() for blank in (column.is_blank() for column in table.columns.values())
    ):
        return False
    binary_columns = (column for column in values.values() if end > 1 and column.head(end).is_in([0.0, 1.0]).all())
    return all(column[index] in (0, 1, None) for column in binary_columns)


def _build_ambiguity_error(table: Table, index: int) -> DataFormatError:
    row_count = table.height - index
    subject = f'"{label}"' if (label := _get_label(table, index)) else "the last row"
    return DataFormatError(
        f"{table.name}, {table.unit} {table.row_numbers[index]}: {subject} could be a case or a summary "
        f"of the rows above. Pass summary_rows=0 (--summary-rows 0) to keep it, or summary_rows={row_count} to omit it."
    )

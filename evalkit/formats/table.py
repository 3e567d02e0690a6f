"""The in-memory table that every reader returns: named columns of JSON values, with source row numbers."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, islice, repeat
from typing import Any

import polars as pl
from msgspec import UNSET

from evalkit.errors import DataFormatError, format_list, format_suggestion
from evalkit.formats.columns import Column, build_json_objects
from evalkit.formats.limits import BATCH_ROWS, MAX_CELL_BYTES, check_column_count
from evalkit.values import JSON_ENCODE_ERRORS, TEXT, to_json


def normalize_column_name(name: str) -> str:
    """Case-fold `name`, and remove its spaces, hyphens and underscores."""
    return re.sub(r"[\s_-]", "", name).casefold()


@dataclass
class Table:
    name: str
    """The source's name, for error messages."""
    columns: dict[str, Column]
    row_numbers: pl.Series
    """Each row's position in the source, starting at 1."""
    unit: str = "row"
    missing_column_hint: str = ""
    """Format-specific advice that is appended to a missing-column error."""
    decimal: str | None = None
    is_grid: bool = False
    """Whether the source is a CSV file or a sheet, which cannot distinguish an empty string from a null."""
    file_metadata: dict[str, str] = field(default_factory=dict)
    """A Parquet file's key-value metadata."""
    untyped_columns: set[str] = field(default_factory=set)
    """Value columns of a frame in evalkit's layout whose type column is missing."""

    @property
    def column_names(self) -> list[str]:
        return list(self.columns)

    @property
    def height(self) -> int:
        return len(self.row_numbers)

    def format_location(self, mask: pl.Series) -> str:
        """Return the source location of the rows that `mask` selects, such as `lines 3, 9`."""
        numbers = self.row_numbers.filter(mask)
        return f"{self.unit}{'s' * (len(numbers) > 1)} {format_list(numbers.to_list())}"

    def find_column_name(self, name: str) -> str | None:
        """Return the column name that equals `name`, exactly or after normalization, or None."""
        if name in self.columns:
            return name
        matches = [
            candidate for candidate in self.columns if normalize_column_name(candidate) == normalize_column_name(name)
        ]
        if len(matches) > 1:
            raise DataFormatError(f'"{name}" could mean {format_list(matches)} in {self.name}. Pass the exact name.')
        return matches[0] if matches else None

    def resolve_column_name(self, requested_name: str | int | None, *defaults: str) -> str | None:
        """Resolve `requested_name`, or if it is None, the first default that exists. `""` and False select none."""
        if requested_name is not None:
            return (
                None
                if requested_name is False or requested_name == ""
                else self.find_column_name(str(requested_name)) or str(requested_name)
            )
        return next(filter(None, map(self.find_column_name, defaults)), None)

    def get_column(self, name: str) -> Column:
        """Return a column by name, or a nested field by path, such as `doc.question` or `results[0].winner`."""
        if (column_name := self.find_column_name(name)) is not None:
            return self.columns[column_name]
        for delimiter in reversed(list(re.finditer(r"[.\[]", name))):
            if (root := self.find_column_name(name[: delimiter.start()])) is not None:
                return self._extract_nested_column(root, name[delimiter.start() :])
        raise self.build_missing_column_error(f'has no column "{name}".{format_suggestion(name, self.column_names)}')

    def get_filled_column(self, name: str) -> Column:
        """Return `get_column(name)` with empty grid cells as `""`, so that code that expects text receives text."""
        column = self.get_column(name)
        return Column.from_text(column.text.fill_null("")) if self.is_grid and is_all_text(column) else column

    def build_missing_column_error(self, problem: str) -> DataFormatError:
        names = [name if len(name) <= 60 else f"{name[:60]}…" for name in self.column_names]
        return DataFormatError(
            f"{self.name} {problem} Its columns are {format_list(names, 30)}.{self.missing_column_hint}"
        )

    def filter_rows(self, mask: pl.Series) -> "Table":
        columns = {name: Column(*(series.filter(mask) for series in column)) for name, column in self.columns.items()}
        return replace(self, columns=columns, row_numbers=self.row_numbers.filter(mask))

    def to_records(self) -> list[dict[str, Any]]:
        return build_json_objects(dict(self.columns), self.height).to_values()

    def _extract_nested_column(self, root: str, path: str) -> Column:
        import jmespath

        root_column = self.columns[root].parse_objects()
        try:
            column = Column.from_values(list(map(jmespath.compile(f"@{path}").search, root_column.to_values())))
        except jmespath.exceptions.JMESPathError:
            raise DataFormatError(f'"{root}{path}" is not a valid path. Examples: a.b, a[0].b, a."my key".') from None
        if not column.text.count():
            preview = next(iter(root_column.text.drop_nulls().head(1)), "")[:200]
            raise DataFormatError(f'No row of {self.name} has a value at "{root}{path}". "{root}" holds: {preview}')
        return column


def build_table_from_lists(
    name: str, lists: Mapping[Any, Sequence[Any]], numbers: Sequence[int], unit: str = "row"
) -> Table:
    """Build a table from one list of Python values per column. `UNSET` marks an absent field."""
    check_column_count(name, len(lists))
    columns = {}
    for key, values in lists.items():
        try:
            columns[str(key)] = Column.from_values(values)
        except JSON_ENCODE_ERRORS:
            _reject_unserializable_value(name, key, values, numbers, unit)
            is_absent = pl.Series([value is UNSET for value in values])
            columns[str(key)] = Column.from_values([None if value is UNSET else value for value in values]).clear_rows(
                is_absent
            )
    row_numbers = pl.int_range(numbers.start, numbers.stop, eager=True) if isinstance(numbers, range) else numbers
    return Table(name, columns, pl.Series(row_numbers, dtype=pl.Int64), unit)


def build_table_from_records(name: str, records: Sequence[Any], numbers: Sequence[int], unit: str = "row") -> Table:
    """Build a table from mappings, named tuples, dataclasses or pydantic models. A string is a case's input."""
    if set(map(type, records)) != {dict}:
        locations = (f"{name}, {unit} {number}" for number in numbers)
        records = list(map(_convert_record_to_dict, records, locations))
    # Fast path: if the sizes match and every lookup succeeds, all rows have the same keys.
    keys = list(records[0]) if records else []
    if sum(map(len, records)) == len(keys) * len(records):
        try:
            return build_table_from_lists(name, {key: [row[key] for row in records] for key in keys}, numbers, unit)
        except KeyError:
            pass
    keys = list(dict.fromkeys(chain.from_iterable(records)))
    check_column_count(name, len(keys))
    lists = {key: list(map(dict.get, records, repeat(key), repeat(UNSET))) for key in keys}
    return build_table_from_lists(name, lists, numbers, unit)


def iter_record_batches(name: str, records: Iterable[Any]) -> Iterator[Table]:
    iterator, start = iter(records), 1
    while batch := list(islice(iterator, BATCH_ROWS)):
        yield build_table_from_records(name, batch, range(start, start := start + len(batch)))


def concat_tables(name: str, batches: Iterable[Table]) -> Table:
    """Concatenate batches of rows. A column may first appear in any batch."""
    parts = [part for part in batches if part.height]
    if not parts:
        raise DataFormatError(f"{name} has no rows.")
    names = dict.fromkeys(key for part in parts for key in part.columns)
    check_column_count(name, len(names))
    columns = {}
    for key in names:
        column_parts = [part.columns.get(key) or Column.create_absent(part.height) for part in parts]
        columns[key] = Column(
            *(
                pl.concat([series.alias("") for series in series_parts])
                for series_parts in zip(*column_parts, strict=True)
            )
        )
    table = Table(name, columns, pl.concat([part.row_numbers.alias("") for part in parts]), parts[0].unit)
    for key, column in columns.items():
        if (is_oversized := column.text.str.len_bytes() > MAX_CELL_BYTES).any():
            raise DataFormatError(
                f'{name}, {table.format_location(is_oversized)}: "{key}" is over the '
                f"limit of {MAX_CELL_BYTES >> 20} MB."
            )
    return table


def is_all_text(column: Column) -> bool:
    return bool((column.kind.eq(TEXT) | column.text.is_null()).all())


def _convert_record_to_dict(record: Any, location: str) -> dict[Any, Any]:
    if isinstance(record, Mapping):
        return dict(record)
    if isinstance(record, str):
        return {"input": record}
    if hasattr(record, "_asdict"):
        return dict(record._asdict())
    if hasattr(record, "model_dump"):
        return dict(record)
    if hasattr(record, "__dataclass_fields__"):
        return {name: getattr(record, name) for name in record.__dataclass_fields__}
    raise DataFormatError(f'{location}: a row must be an object such as {{"input": ...}}, not {record!r:.60}.')


def _reject_unserializable_value(name: str, key: Any, values: Sequence[Any], numbers: Sequence[int], unit: str) -> None:
    for number, value in zip(numbers, values, strict=True):
        try:
            to_json(None if value is UNSET else value)
        except JSON_ENCODE_ERRORS as error:
            cause = "it is nested too deeply, or contains itself" if isinstance(error, RecursionError) else error
            raise DataFormatError(f'{name}, {unit} {number}: "{key}" cannot be stored: {cause}.') from None

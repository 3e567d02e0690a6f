"""Conversion of a table to cases. Columns other than the ID, the input and the reference become metadata."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from evalkit.errors import DataFormatError, warn_caller
from evalkit.formats.columns import Column, build_json_objects, build_reference
from evalkit.formats.ids import ID_NAMES, derive_case_ids, read_case_ids, reject_duplicate_ids
from evalkit.formats.native_tables import require_type_column
from evalkit.formats.readers.dispatch import read_table
from evalkit.formats.table import Table, is_all_text
from evalkit.store.schemas import CASE_SCHEMA
from evalkit.values import JSON, AnyOf

ColumnNames = str | Sequence[str] | None

_INPUT_NAMES = ("input", "inputs")
_EXPECTED_NAMES = ("expectedOutput", "expected", "ideal")


@dataclass(frozen=True)
class CaseColumns:
    """The columns that the caller selected. None selects the default column."""

    id: str | None = None
    input: ColumnNames = None
    expected: ColumnNames = None
    split: str | None = None
    """The separator of several acceptable answers in one cell."""
    any_of: bool = False
    """Whether a list reference contains several acceptable answers."""

    @property
    def requested_names(self) -> list[str]:
        selections = [(self.id, ID_NAMES), (self.input, _INPUT_NAMES), (self.expected, _EXPECTED_NAMES)]
        return [name for selection, defaults in selections for name in normalize_names(selection) or defaults]

    def resolve_id_name(self, table: Table) -> str | None:
        # pydantic-evals names the ID column `name` and the input column `inputs`.
        is_named = {"name", "inputs"} <= table.columns.keys() and not table.get_column("name").is_blank().any()
        return table.resolve_column_name(self.id, *ID_NAMES, *["name"] * is_named)

    def resolve_input_names(self, table: Table) -> list[str]:
        return _resolve_names(table, self.input, _INPUT_NAMES)

    def read_inputs(self, table: Table, *, consume_columns: bool = False) -> Column:
        """Return the inputs. `consume_columns` removes the table's columns, so that their text is not held twice."""
        names = self.resolve_input_names(table)
        if names and isinstance(self.input, list | tuple):
            fields = {
                key: table.get_filled_column(name).fill_absent()
                for key, name in zip(normalize_names(self.input), names, strict=True)
            }
            if consume_columns:
                table.columns.clear()
            return build_json_objects(fields, table.height)
        return table.get_filled_column(names[0]) if names else Column.create_absent(table.height)

    def build_cases(
        self, table: Table, *, reserved_names: Collection[str | None] = (), repeats: pl.Series | None = None
    ) -> pl.DataFrame:
        """Return one case per row, with `CASE_SCHEMA`. This may remove the columns of `table`.

        The columns in `reserved_names` are excluded from the metadata.
        """
        id_name, expected_names = self.resolve_id_name(table), _resolve_names(table, self.expected, _EXPECTED_NAMES)
        for name in (*self.resolve_input_names(table), *expected_names):
            require_type_column(table, name)
        references = self._read_references(table, expected_names)
        metadata = _build_metadata(
            table, {id_name, *self.resolve_input_names(table), *expected_names, *reserved_names, "datasetVersionId"}
        )
        ids = None if id_name is None else read_case_ids(table, id_name)
        inputs = self.read_inputs(table, consume_columns=True)
        if ids is None:
            ids = derive_case_ids(inputs, references, metadata, repeats=repeats)
        columns = {
            "datasetCaseId": ids,
            **inputs.to_stored_columns("input"),
            **references.to_stored_columns("expectedOutput"),
        }
        return pl.DataFrame(columns | {"metadata": metadata.text}).select(*CASE_SCHEMA)

    def _read_references(self, table: Table, names: list[str]) -> Column:
        columns = [table.get_column(name) for name in names]
        if self.any_of or names == ["ideal"]:  # In OpenAI Evals, a list under `ideal` means any of them.
            columns = [column.convert_lists_to_any_of() for column in columns]
        if len(columns) > 1 or (columns and self.split):
            rows = zip(*(column.to_values() for column in columns), strict=True)
            return Column.from_values(
                [build_reference([value for cell in row for value in self._split_answers(cell)]) for row in rows]
            )
        return columns[0] if columns else Column.create_absent(table.height)

    def _split_answers(self, cell: Any) -> list[Any]:
        if self.split and isinstance(cell, str):
            return [part.strip() for part in cell.split(self.split)]
        return cell if isinstance(cell, AnyOf) else [cell]


def read_cases(
    source: Any,
    *,
    id: str | None = None,
    input: ColumnNames = None,
    expected: ColumnNames = None,
    split: str | None = None,
    any_of: bool = False,
    skip_empty: bool = False,
    **options: Any,
) -> pl.DataFrame:
    """Read `source` as a frame with `CASE_SCHEMA`. `options` are the fields of `ReadOptions`."""
    columns = CaseColumns(id, input, expected, split, any_of)
    table = read_table(source, columns.requested_names, **options)
    if not (names := columns.resolve_input_names(table)):
        raise table.build_missing_column_error('has no column "input". Name the one to use with input= (--input).')
    is_empty = pl.select(pl.all_horizontal(table.get_column(name).is_blank() for name in names)).to_series()
    if is_empty.any():
        message = f"{table.name} has an empty input on {table.format_location(is_empty)}."
        if skip_empty and is_empty.all():
            raise DataFormatError(f"{message} With skip_empty=True, no case remains.")
        action = "left out." if skip_empty else "kept; skip_empty=True (--skip-empty) leaves them out."
        warn_caller(f"{message} Such rows are {action}")
        table = table.filter_rows(~is_empty) if skip_empty else table
    cases = columns.build_cases(table)
    reject_duplicate_ids(table, cases["datasetCaseId"], 'Fix them, or pass id="" to derive ids from the inputs.')
    return cases


def normalize_names(names: Any) -> list[str]:
    """Convert one name or a sequence of names to a list, without None and empty names."""
    return [str(name) for name in (names if isinstance(names, list | tuple) else [names]) if name not in (None, "")]


def _resolve_names(table: Table, selection: ColumnNames, defaults: Sequence[str]) -> list[str]:
    names = (
        [table.resolve_column_name(None, *defaults)]
        if selection is None
        else map(table.resolve_column_name, normalize_names(selection or None))
    )
    return [name for name in names if name is not None]


def _build_metadata(table: Table, used_names: Collection[str | None]) -> Column:
    """Combine the unused columns into one object per row, merged with the fields of a `metadata` column."""
    unused_columns = {name: column for name, column in sorted(table.columns.items()) if name not in used_names}
    metadata_column = unused_columns["metadata"].parse_objects() if "metadata" in unused_columns else None
    if (
        metadata_column is None
        or not metadata_column.text.str.starts_with("{").all()
        or (is_all_text(metadata_column) and metadata_column.text.count())
    ):
        return build_json_objects(unused_columns, table.height)
    del unused_columns["metadata"]
    if not unused_columns:
        return Column.from_text(metadata_column.text.fill_null("{}"), JSON)
    other_fields = build_json_objects(unused_columns, table.height).to_values()
    return Column.from_values(
        [
            (value or {}) | extra_fields
            for value, extra_fields in zip(metadata_column.to_values(), other_fields, strict=True)
        ]
    )

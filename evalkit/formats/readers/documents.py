"""JSON and JSON Lines, and location of the rows in a JSON or YAML document."""

import json
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import accumulate, chain, islice
from typing import IO, Any

from pydantic_core import from_json

from evalkit.errors import DataFormatError, InvalidArgumentError, format_list
from evalkit.formats.limits import BATCH_ROWS, MAX_NESTING_DEPTH
from evalkit.formats.table import (
    Table,
    build_table_from_lists,
    build_table_from_records,
    concat_tables,
    iter_record_batches,
    normalize_column_name,
)


@dataclass
class Document:
    """A whole file parsed as one value, which may be a table or another tool's log."""

    name: str
    value: Any
    text: str | None = None
    """The source text, if it is JSON."""


def parse_json(text: str | bytes, name: str, first_line: int = 1) -> Any:
    """Parse JSON, including NaN and Infinity, which Python programs write."""
    try:
        return from_json(text, allow_inf_nan=True)
    except ValueError as error:
        cause, line, column = re.findall(r"(.*?)(?: at line (\d+) column (\d+))?$", str(error))[0]
        location = f"{name}, line {first_line + int(line or 1) - 1}"
        if "recursion" in cause:
            raise DataFormatError(
                f"{location}: values are nested over {MAX_NESTING_DEPTH} deep, which is the limit."
            ) from None
        raise DataFormatError(f"{location}, column {column or 1}: this is not valid JSON: {cause}.") from None


def read_json(file: IO[str], name: str, *, is_jsonl: bool) -> Table | Document:
    """Read JSON or JSON Lines. Regardless of extension, a one-line object followed by more lines is JSON Lines."""
    numbered_lines = ((number, line) for number, line in enumerate(file, 1) if not line.isspace() and line[:3] != "```")
    leading_lines = list(islice(numbered_lines, 2))
    if not leading_lines:
        raise DataFormatError(f"{name} is empty.")
    first_line = leading_lines[0][1].strip()
    if (first_line[0], first_line[-1]) == ("{", "}") and (is_jsonl or leading_lines[1:]):
        return concat_tables(name, _parse_line_batches(chain(leading_lines, numbered_lines), name))
    file.seek(0)
    text = file.read()
    # Concatenated pretty-printed objects, as jq writes them.
    starts = [0, *(match.end() for match in re.finditer(r"\n\}\s*\n(?=\{)", text))]
    if len(starts) == 1:
        return Document(name, parse_json(text, name), text)
    chunks = [text[start:end] for start, end in zip(starts, [*starts[1:], None], strict=True)]
    line_numbers = accumulate((chunk.count("\n") for chunk in chunks[:-1]), initial=1)
    return concat_tables(name, _parse_line_batches(zip(line_numbers, chunks, strict=True), name))


def convert_document_to_table(document: Document, requested_names: Collection[str], records: str | None) -> Table:
    """Accept a list of rows (top-level or under a key), a list per column, rows keyed by ID, or a single row."""
    name, value = document.name, document.value if records is None else _select_records(document, records)
    names = {normalize_column_name(re.split(r"[.\[]", member)[0]) for member in requested_names}
    if isinstance(value, list):
        return _build_table_from_rows(name, value)
    if not isinstance(value, dict) or not value:
        raise DataFormatError(f"{name} has no rows. It must contain a list of objects, or an object keyed by case id.")
    members = list(value.values())
    list_keys = [
        key for key, member in value.items() if member and isinstance(member, list) and isinstance(member[0], dict)
    ]
    list_keys = [
        key for key in list_keys if key == "cases" or names & set(map(normalize_column_name, value[key][0]))
    ] or list_keys
    has_requested_name = bool(names & set(map(normalize_column_name, map(str, value))))
    if all(isinstance(member, list) and len(member) == len(members[0]) for member in members) and (
        has_requested_name or not list_keys
    ):
        return concat_tables(name, [build_table_from_lists(name, value, range(1, len(members[0]) + 1))])
    if len(list_keys) == 1 and normalize_column_name(list_keys[0]) not in names:
        return _build_table_from_rows(name, value[list_keys[0]])
    if all(isinstance(member, dict) for member in members):
        if has_requested_name and all(
            member.keys() == members[0].keys() and all(map(str.isdecimal, member)) for member in members
        ):
            return _build_table_from_rows(
                name, [{key: member[row] for key, member in value.items()} for row in members[0]]
            )  # pandas.
        return _build_table_from_keyed_rows(document, value)
    if has_requested_name and len(list_keys) < 2:
        return _build_table_from_rows(name, [value])
    if all(isinstance(member, bool | int | float | None) for member in members):
        return _build_table_from_keyed_rows(document, {key: {"score": member} for key, member in value.items()})
    keys = format_list(list_keys or list(value))
    raise DataFormatError(f"Cannot locate the rows of {name}. Pass records= (--records), one of: {keys}.")


def _parse_line_batches(lines: Iterable[tuple[int, str]], name: str) -> Iterator[Table]:
    numbers, records, size = [], [], 0
    for number, line in lines:
        numbers.append(number)
        records.append(parse_json(line.rstrip(), name, number))
        if len(records) == BATCH_ROWS or (size := size + len(line)) > 2**24:
            yield build_table_from_records(name, records, numbers, "line")
            numbers, records, size = [], [], 0
    yield build_table_from_records(name, records, numbers, "line")


def _build_table_from_rows(name: str, records: list[Any]) -> Table:
    return concat_tables(name, iter_record_batches(name, records))


def _build_table_from_keyed_rows(document: Document, rows: dict[str, Any]) -> Table:
    def reject_duplicate_keys(pairs: list[tuple[str, Any]]) -> None:
        # A JSON parser keeps only the last of two equal keys, which would drop a row.
        keys = Counter(key for key, _ in pairs)
        if keys.keys() == rows.keys() and (duplicate_keys := [key for key, count in keys.items() if count > 1]):
            raise DataFormatError(f"{document.name} has these ids more than once: {format_list(duplicate_keys)}.")

    json.loads(document.text or "0", object_pairs_hook=reject_duplicate_keys)
    return _build_table_from_rows(document.name, [{"datasetCaseId": key, **row} for key, row in rows.items()])


def _select_records(document: Document, path: str) -> Any:
    import jmespath

    try:
        records = jmespath.search(path, document.value)
    except jmespath.exceptions.JMESPathError:
        records = None
    if records is None:
        raise InvalidArgumentError(
            f'{document.name} has no value at records="{path}". Pass a JMESPath such as data.rows.'
        )
    return records

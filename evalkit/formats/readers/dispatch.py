"""The entry point for reading datasets, results and labels: it selects the reader for a source."""

import os
from collections.abc import Collection
from pathlib import Path
from typing import Any

from evalkit.errors import (
    DataFormatError,
    InvalidArgumentError,
    NotFoundError,
    StorageError,
    format_suggestion,
)
from evalkit.formats.native_tables import restore_types, unescape_exported_csv
from evalkit.formats.readers.delimited import read_delimited
from evalkit.formats.readers.documents import Document, convert_document_to_table, read_json
from evalkit.formats.readers.frames import read_in_memory_source, read_parquet
from evalkit.formats.readers.options import ReadOptions
from evalkit.formats.readers.text import open_text
from evalkit.formats.table import Table

FORMATS_BY_EXTENSION = {
    **{f".{name}": name for name in ("csv", "tsv", "json", "jsonl", "yaml", "xlsx", "parquet")},
    ".tab": "tsv",
    ".ndjson": "jsonl",
    ".yml": "yaml",
    ".xlsm": "xlsx",
    ".pq": "parquet",
}
RUN_EXTENSIONS = {*FORMATS_BY_EXTENSION, ".eval"}


def read_table(source: Any, requested_names: Collection[str] = (), **options: Any) -> Table:
    """Read a path, a frame or a list of dicts as a table.

    `requested_names` are the column names that the caller will look up; they locate the header, the sheet or the
    records. `options` are the fields of `ReadOptions`.
    """
    read_options = ReadOptions.parse(options, "The options for reading")
    return convert_to_table(read_source(source, requested_names, read_options), requested_names, read_options)


def convert_to_table(content: Table | Document, requested_names: Collection[str], options: ReadOptions) -> Table:
    table = (
        content if isinstance(content, Table) else convert_document_to_table(content, requested_names, options.records)
    )
    table.decimal = options.decimal
    restore_types(table)
    return table


def read_source(source: Any, requested_names: Collection[str], options: ReadOptions) -> Table | Document:
    if not isinstance(source, str | os.PathLike):
        return read_in_memory_source(source)
    path, name = resolve_source_path(source), os.fspath(source)
    try:
        return _read_file(path, name, requested_names, options)
    except OSError as error:
        raise StorageError(f"Could not read {name}: {error.strerror or error}.") from None


def resolve_source_path(source: str | os.PathLike[str]) -> Path:
    path = Path(os.path.expanduser(source))
    if "://" in str(source):
        raise InvalidArgumentError(f"{source} is a URL. Download the file first, and pass its path.")
    if not os.path.exists(path):
        sibling_names = os.listdir(path.parent) if os.path.isdir(path.parent) else []
        raise NotFoundError(
            f"There is no file {source} (looked in {path.parent.absolute()})."
            f"{format_suggestion(path.name, sibling_names)}"
        )
    if not (path.is_file() or path.is_dir()):
        raise InvalidArgumentError(f"{source} is a pipe or a device. Save it to a file first.")
    return path


def get_extension(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _read_file(path: Path, name: str, requested_names: Collection[str], options: ReadOptions) -> Table | Document:
    with path.open("rb") as file:
        magic = file.read(4)
    file_format = (
        {b"PAR1": "parquet", b"PK\x03\x04": "xlsx"}.get(magic)
        or options.file_format
        or FORMATS_BY_EXTENSION.get(get_extension(path))
    )
    if magic == b"\xd0\xcf\x11\xe0":
        raise DataFormatError(
            f"{name} is an old .xls workbook, or is password-protected. Save it as plain xlsx or CSV."
        )
    if file_format == "parquet":
        return read_parquet(path, name)
    if file_format == "xlsx":
        from evalkit.formats.readers.workbook import read_workbook

        return read_workbook(path, name, requested_names, options)
    with open_text(path, name, options.encoding) as text:
        if file_format == "yaml":
            from evalkit.formats.readers.yaml_text import parse_yaml

            return Document(name, parse_yaml(text.read(), name))
        if file_format is None:
            file_format = "json" if text.read(4096).lstrip()[:1] in ("{", "[") else "csv"
            text.seek(0)
        if file_format in ("json", "jsonl"):
            return read_json(text, name, is_jsonl=file_format == "jsonl")
        return unescape_exported_csv(read_delimited(text, name, requested_names, options, is_tsv=file_format == "tsv"))

"""Selection of the importer for a source, by its content. `__init__.py` describes how to add one."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar

import polars as pl

from evalkit.errors import DataFormatError, EvalkitError, InvalidArgumentError, StorageError, warn_caller
from evalkit.formats.cases import CaseColumns, ColumnNames
from evalkit.formats.importers import inspect_ai, lm_eval, native, promptfoo
from evalkit.formats.importers.base import ImportedRun
from evalkit.formats.importers.direction import UndeclaredDirectionError, apply_directions
from evalkit.formats.importers.results_table import ResultColumns, ScoreColumns, read_results_table
from evalkit.formats.readers.archive import is_archive
from evalkit.formats.readers.dispatch import (
    RUN_EXTENSIONS,
    convert_to_table,
    get_extension,
    read_source,
    resolve_source_path,
)
from evalkit.formats.readers.documents import Document
from evalkit.formats.readers.options import ReadOptions

Content = TypeVar("Content")
Importer = Callable[[Content, str, str], list[ImportedRun]]
"""Takes the content, the source's name and the run's name. Returns no runs if the content has another format."""

# Importers are tried in this order. A table that none of them recognizes is read by `results_table`.
_ARCHIVE_IMPORTERS = (inspect_ai.import_archive,)
_DOCUMENT_IMPORTERS = (inspect_ai.import_document, promptfoo.import_document, lm_eval.reject_totals_document)
_TABLE_IMPORTERS = (lm_eval.import_table, promptfoo.import_table)

# The errors that an importer raises when a field of a log is missing or has an unexpected type.
_MALFORMED_LOG_ERRORS = (KeyError, TypeError, AttributeError, ValueError, OverflowError, pl.exceptions.PolarsError)


def read_runs(
    source: Any,
    *,
    name: str | None = None,
    id: str | None = None,
    input: ColumnNames = None,
    output: str | None = None,
    expected: ColumnNames = None,
    repeat: str | None = None,
    error: str | None = None,
    scores: ScoreColumns = None,
    split: str | None = None,
    any_of: bool = False,
    summary_rows: int | None = None,
    **options: Any,
) -> list[ImportedRun]:
    """Read every run in a frame, a file or a directory.

    The parameters are those of `Workspace.import_run`; column names apply only to plain tables. `options` are the
    fields of `ReadOptions`.
    """
    if name is not None and not (isinstance(name, str) and name.strip()):
        raise InvalidArgumentError(f"name must be a non-empty string, not {name!r}.")
    if summary_rows is not None and (type(summary_rows) is not int or summary_rows < 0):
        raise InvalidArgumentError(f"summary_rows must be an integer of at least 0, not {summary_rows!r}.")
    columns = ResultColumns(
        CaseColumns(id, input, expected, split, any_of), output, repeat, error, scores, summary_rows
    )
    read_options = ReadOptions.parse(options, "The options for reading")
    if isinstance(source, str | os.PathLike) and (path := resolve_source_path(source)).is_dir():
        return _read_directory(path, name, columns, read_options)
    return _read_source_runs(source, name, columns, read_options)


def _read_directory(
    directory: Path, name: str | None, columns: ResultColumns, options: ReadOptions
) -> list[ImportedRun]:
    """Read the runs of every supported file below `directory`. A file with no run is skipped with a warning."""
    runs, error_messages = [], []
    for path in sorted(directory.rglob("*")):
        is_hidden = any(part.startswith(".") for part in path.relative_to(directory).parts)
        if get_extension(path) in RUN_EXTENSIONS and path.is_file() and not is_hidden:
            try:
                runs += _read_source_runs(path, name and f"{name} / {_get_default_run_name(path)}", columns, options)
            except UndeclaredDirectionError:
                raise  # The file holds a run, so skipping it would lose that run.
            except EvalkitError as error:
                error_messages.append(str(error))
    if not runs:
        raise DataFormatError(
            "\n  ".join([f"The directory {directory} contains no log and no table of results.", *error_messages[:5]])
        )
    for message in error_messages:
        warn_caller(f"Not imported: {message}")
    return runs


def _read_source_runs(source: Any, name: str | None, columns: ResultColumns, options: ReadOptions) -> list[ImportedRun]:
    path = resolve_source_path(source) if isinstance(source, str | os.PathLike) else None
    source_name = os.fspath(source) if path else "The data"
    run_name = name or (_get_default_run_name(path) if path else "")

    def try_importers(importers: Iterable[Importer[Content]], content: Content) -> list[ImportedRun]:
        for importer in importers:
            if runs := importer(content, source_name, run_name):
                return [apply_directions(source_name, run, columns.get_directions()) for run in runs]
        return []

    try:
        if path and is_archive(path) and (runs := try_importers(_ARCHIVE_IMPORTERS, path)):
            return runs
        content = read_source(source, columns.requested_names, options)
        document = content if isinstance(content, Document) and options.records is None else None
        if document and (runs := try_importers(_DOCUMENT_IMPORTERS, document.value)):
            return runs
        table = convert_to_table(content, columns.requested_names, options)
        if native.is_export(table):  # An export contains its own run name and score directions.
            return [native.read_export(table, name)]
        if runs := try_importers(_TABLE_IMPORTERS, table):
            return runs
    except _MALFORMED_LOG_ERRORS as error:
        cause = f"it has no field {error}" if isinstance(error, KeyError) else str(error).partition("\n")[0]
        raise DataFormatError(f"{source_name} does not match its tool's log format: {cause}.") from error
    except OSError as error:
        raise StorageError(f"Could not read {source_name}: {error.strerror or error}.") from None
    return [read_results_table(table, run_name, columns)]


def _get_default_run_name(path: Path) -> str:
    return lm_eval.get_run_name(path) or Path(path.name.removesuffix(".gz")).stem

"""In-memory tables and Parquet files."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import polars as pl

from evalkit.errors import DataFormatError, InvalidArgumentError, format_list
from evalkit.formats.columns import Column
from evalkit.formats.limits import BATCH_ROWS, check_column_count
from evalkit.formats.readers.documents import Document
from evalkit.formats.table import Table, build_table_from_lists, concat_tables, iter_record_batches
from evalkit.store.files import scan_parquet
from evalkit.values import JSON_ENCODE_ERRORS

_FRAME_NAME = "The frame"


def read_in_memory_source(source: Any) -> Table | Document:
    if isinstance(source, pl.LazyFrame):
        source = source.collect()
    if isinstance(source, pl.DataFrame):
        return _convert_polars_frame(_FRAME_NAME, source)
    if hasattr(source, "iloc") and hasattr(source, "columns"):
        return _convert_pandas_frame(source)
    if isinstance(source, Mapping):
        if any(hasattr(split, "with_format") for split in source.values()):
            raise InvalidArgumentError(
                f'Pass one split of the dataset, such as data["test"]. It has {format_list(list(source))}.'
            )
        return Document("The dict", dict(source))
    if hasattr(source, "with_format") and hasattr(source, "__len__"):
        source = source.with_format("arrow")[:]  # Unlike `.data`, this applies a shuffle or a selection.
    if hasattr(source, "__arrow_c_stream__"):
        return _convert_polars_frame(_FRAME_NAME, pl.DataFrame(source))
    if isinstance(source, bytes) or hasattr(source, "read") or not isinstance(source, Iterable):
        raise InvalidArgumentError(
            f"source must be a file path, a frame or a list of dicts, not {type(source).__name__}."
        )
    return concat_tables("The list", iter_record_batches("The list", source))


def read_parquet(path: Path, name: str) -> Table:
    try:
        batches = enumerate(scan_parquet(path).collect_batches(chunk_size=BATCH_ROWS))
        table = concat_tables(name, (_convert_polars_frame(name, rows, index * BATCH_ROWS) for index, rows in batches))
        with path.open("rb") as file:
            table.file_metadata = pl.read_parquet_metadata(file)
    except pl.exceptions.PolarsError as error:
        raise DataFormatError(
            f"{name} is a damaged or unfinished Parquet file: {str(error).splitlines()[0]}."
        ) from None
    return table


def _convert_polars_frame(name: str, frame: pl.DataFrame, row_offset: int = 0) -> Table:
    check_column_count(name, frame.width)
    try:
        columns = {series.name: Column.from_series(series) for series in frame}
    except JSON_ENCODE_ERRORS as error:
        raise DataFormatError(f"{name} has a value that cannot be stored: {error}.") from None
    return concat_tables(name, [Table(name, columns, pl.int_range(frame.height, eager=True) + row_offset + 1)])


def _convert_pandas_frame(frame: Any) -> Table:
    """Convert via Python values, since a pandas column may mix types. A named index becomes a column."""
    frame = frame.reset_index(drop=not any(name and name not in frame.columns for name in frame.index.names))
    if duplicate_names := list(frame.columns[frame.columns.duplicated()]):
        raise DataFormatError(
            f"{_FRAME_NAME} has these columns more than once: {format_list(duplicate_names)}. Rename them."
        )

    def convert_batch(start: int) -> Table:
        part = frame.iloc[start : start + BATCH_ROWS]
        lists = {key: series.astype(object).where(series.notna(), None).tolist() for key, series in part.items()}
        return build_table_from_lists(_FRAME_NAME, lists, range(start + 1, start + len(part) + 1))

    return concat_tables(_FRAME_NAME, map(convert_batch, range(0, len(frame), BATCH_ROWS)))

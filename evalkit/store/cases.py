"""Dataset versions: immutable, content-addressed tables of cases, which are never deleted."""

import hashlib
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import polars as pl

from evalkit.errors import InvalidArgumentError, NotFoundError, format_list, format_suggestion
from evalkit.store import files
from evalkit.store.directory import Store
from evalkit.store.schemas import CASE_SCHEMA, align_rows, build_index_filter
from evalkit.values import encode_value, from_json


def compute_version_id(cases: pl.DataFrame) -> str:
    hasher = hashlib.sha256()
    for name in CASE_SCHEMA:
        column = cases[name]
        hasher.update(column.str.len_bytes().cast(pl.Int64).fill_null(-1).to_numpy().astype("<i8").tobytes())
        for start in range(0, len(column), 8192):
            hasher.update(column.slice(start, 8192).str.join("").cast(pl.Binary).item())
    return f"d_{hasher.hexdigest()[:16]}"


def save_cases(store: Store, cases: pl.DataFrame) -> str:
    """Store a frame with the `CASE_SCHEMA` columns, unless it is already stored, and return its version ID."""
    version_id = compute_version_id(cases)
    with store.lock():
        path = _get_cases_path(store, version_id)
    if not path.exists():
        rows = cases.select(*CASE_SCHEMA).with_row_index("position").with_columns(datasetVersionId=pl.lit(version_id))
        files.write_parquet(path, rows)
    return version_id


def has_cases(store: Store, version_id: str) -> bool:
    return bool(re.fullmatch(r"d_[0-9a-f]{16}", version_id)) and _get_cases_path(store, version_id).exists()


def scan_cases(store: Store, version_id: str) -> pl.LazyFrame:
    if not has_cases(store, version_id):
        raise NotFoundError(f'There is no dataset version "{version_id}" in {store.path}.')
    return files.scan_parquet(_get_cases_path(store, version_id))


def count_cases(store: Store, version_id: str) -> int:
    return int(scan_cases(store, version_id).select(pl.len()).collect().item())


def read_cases_at(store: Store, version_id: str, positions: pl.Series, columns: Sequence[str]) -> pl.DataFrame:
    """Return `columns` of the cases at `positions`, in the order of `positions`."""
    rows = (
        scan_cases(store, version_id)
        .filter(build_index_filter("position", positions))
        .select("position", *columns)
        .collect()
    )
    return align_rows(rows, "position", positions).select(columns)


def extract_metadata_fields(metadata: pl.Series, fields: Sequence[str] | None = None) -> pl.DataFrame:
    """Return a column for each of `fields`, or for all fields. Values are text unless all are numbers or booleans."""
    unique_texts = metadata.unique(maintain_order=True)
    objects = list(map(from_json, unique_texts))
    known_fields = list(dict.fromkeys(key for case_metadata in objects for key in case_metadata))
    for field in set(fields or ()) - set(known_fields):
        hint = f" The fields are {format_list(known_fields, 20)}." if known_fields else " The cases have no metadata."
        raise InvalidArgumentError(
            f'No case has the metadata field "{field}".{format_suggestion(field, known_fields) or hint}'
        )
    columns = [
        _build_metadata_column(field, [case_metadata.get(field) for case_metadata in objects])
        for field in (known_fields if fields is None else fields)
    ]
    if not columns:
        return pl.DataFrame()
    return pl.DataFrame(columns)[metadata.replace_strict(unique_texts, pl.int_range(len(unique_texts), eager=True))]


def _build_metadata_column(name: str, values: list[Any]) -> pl.Series:
    value_types = {type(value) for value in values} - {type(None)}
    if value_types == {bool} or (
        value_types and value_types <= {int, float} and all(abs(value or 0) < 2**53 for value in values)
    ):
        return pl.Series(name, values, strict=False)
    return pl.Series(name, [encode_value(value)[0] for value in values], pl.String)


def _get_cases_path(store: Store, version_id: str) -> Path:
    return store.path / "cases" / f"{version_id}.parquet"

"""Selecting the cases of a run: a dataset version, or a subset of it."""

import hashlib
from dataclasses import dataclass

import polars as pl

from evalkit.definitions.requests import RunRequest
from evalkit.errors import InvalidArgumentError, NotFoundError, format_list
from evalkit.store.cases import extract_metadata_fields, scan_cases
from evalkit.store.directory import Store
from evalkit.store.registry import Entry, Registry
from evalkit.store.schemas import ITEM_SCHEMA


@dataclass(frozen=True)
class Selection:
    dataset_id: str | None
    version_id: str
    cases: pl.DataFrame
    """`position` and `datasetCaseId`, in dataset order."""


def resolve_dataset_version(
    store: Store, dataset_id: int | str | None, version_id: str | None
) -> tuple[str | None, str]:
    """Return the dataset's name, if it is registered, and the ID of the selected version."""
    registry = Registry(store, "dataset")
    if dataset_id is None:
        if version_id is None:
            raise InvalidArgumentError("A run needs a dataset: pass datasetId or datasetVersionId.")
        entries = (entry for entry in registry.list_entries() if _has_version(entry, version_id))
        return next((entry.name for entry in entries), None), version_id
    entry, version = registry.resolve_reference(dataset_id)
    if version_id is not None and not _has_version(entry, version_id):
        raise NotFoundError(f'"{version_id}" is not a version of the dataset "{entry.name}".')
    return entry.name, version_id or version.body["versionId"]


def select_cases(store: Store, request: RunRequest, case_filter: pl.Expr | None = None) -> Selection:
    """Apply `case_filter`, then the request's `case_ids`, then its `sample`."""
    name, version = resolve_dataset_version(store, request.dataset_id, request.dataset_version_id)
    scan = scan_cases(store, version)
    if case_filter is not None:
        scan = _filter_cases(scan, case_filter)
    cases = scan.select("position", "datasetCaseId").collect()
    if request.case_ids is not None:
        requested_ids = pl.Series(request.case_ids, dtype=pl.String)
        if unknown_ids := requested_ids.filter(~requested_ids.is_in(cases["datasetCaseId"].implode())).to_list():
            raise NotFoundError(f"The dataset {name or version} has no case with the id {format_list(unknown_ids)}.")
        cases = cases.filter(pl.col("datasetCaseId").is_in(requested_ids.implode()))
    if request.sample is not None and request.sample < cases.height:
        # Sorting by a hash of the ID makes a seed select the same cases after others are added or reordered.
        sort_keys = [
            hashlib.sha256(f"{request.seed}:{case_id}".encode()).digest() for case_id in cases["datasetCaseId"]
        ]
        cases = cases.sort(pl.Series(sort_keys, dtype=pl.Binary)).head(request.sample).sort("position")
    if cases.is_empty():
        raise InvalidArgumentError(f"No case of {name or version} is selected, so there is nothing to run.")
    return Selection(name, version, cases)


def build_items(cases: pl.DataFrame, repeats: int) -> pl.DataFrame:
    """Return one row per call, with the `ITEM_SCHEMA` columns followed by the other columns of `cases`."""
    item = pl.int_range(cases.height * repeats, dtype=pl.UInt32, eager=True)
    rows = cases[item // repeats].with_columns(item=item, repeat=item % repeats)
    return rows.select(*ITEM_SCHEMA, pl.exclude(*ITEM_SCHEMA))


def _has_version(entry: Entry, version_id: str) -> bool:
    return any(version.body["versionId"] == version_id for version in entry.versions)


def _filter_cases(scan: pl.LazyFrame, case_filter: pl.Expr) -> pl.LazyFrame:
    """Apply `case_filter`, which may reference case columns and metadata fields."""
    fields = sorted(set(case_filter.meta.root_names()) - set(scan.collect_schema()))
    if fields:
        scan = scan.with_columns(extract_metadata_fields(scan.select("metadata").collect()["metadata"], fields))
    try:
        return scan.filter(case_filter).select("position", "datasetCaseId").collect().lazy()
    except pl.exceptions.PolarsError as error:
        raise InvalidArgumentError(f"The `cases` filter failed: {str(error).splitlines()[0]}") from None

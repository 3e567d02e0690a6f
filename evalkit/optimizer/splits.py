"""Splits a dataset into search cases and held-out cases."""

from dataclasses import dataclass
from typing import Any

import polars as pl
from numpy.typing import NDArray

from evalkit.errors import InvalidArgumentError
from evalkit.optimizer.definitions import SearchSettings
from evalkit.store.cases import extract_metadata_fields, scan_cases
from evalkit.store.directory import Store
from evalkit.values import compute_digest

MIN_SPLIT_SIZE = 5
"""The minimum for each side. With fewer held-out cases, even a change in all of them is hardly significant."""


@dataclass(frozen=True)
class DatasetSplit:
    search_case_ids: list[str]
    held_out_case_ids: list[str]
    held_out_keys: list[str]
    """The sorted hashes of the distinct held-out inputs."""
    clusters: NDArray[Any] | None
    """The cluster index of each held-out case, or None if all are independent."""


def split_dataset(store: Store, version_id: str, settings: SearchSettings) -> DatasetSplit:
    """Split a dataset version by `seed`. Cases that share an input or a cluster stay together, to prevent leakage."""
    cases = scan_cases(store, version_id).select("datasetCaseId", "input", "metadata").collect()
    keys = [compute_digest(text) for text in cases["input"]]
    groups = keys
    if settings.cluster is not None:
        groups = _merge_groups(
            keys, extract_metadata_fields(cases["metadata"], [settings.cluster]).to_series().to_list()
        )
    shuffled_groups = sorted(set(groups), key=lambda group: compute_digest([settings.seed, group]))
    group_count = len(shuffled_groups)
    held_out_count = round(settings.holdout * group_count)
    search_count = group_count - held_out_count
    if min(held_out_count, search_count) < MIN_SPLIT_SIZE:
        unit = "distinct inputs" if settings.cluster is None else "clusters"
        raise InvalidArgumentError(
            f"holdout={settings.holdout:g} splits the dataset's {group_count:,} {unit} into {search_count:,} "
            f"for the search and {held_out_count:,} held out, and each side needs {MIN_SPLIT_SIZE}. "
            "Add cases, or change holdout."
        )
    rows = cases.select("datasetCaseId", key=pl.Series(keys), group=pl.Series(groups))
    is_held_out = pl.col("group").is_in(pl.Series(shuffled_groups[:held_out_count]).implode())
    held_out_rows = rows.filter(is_held_out)
    return DatasetSplit(
        rows.filter(~is_held_out)["datasetCaseId"].to_list(),
        held_out_rows["datasetCaseId"].to_list(),
        held_out_rows["key"].unique().sort().to_list(),
        held_out_rows["group"].rank("dense").to_numpy() - 1 if held_out_rows.height > held_out_count else None,
    )


def _merge_groups(keys: list[str], cluster_values: list[Any]) -> list[str]:
    """Return each case's group, by union-find over shared input keys and shared non-null cluster values."""
    parents: dict[str, str] = {}

    def find_root(name: str) -> str:
        while (parent := parents.get(name, name)) != name:
            parents[name] = parents.get(parent, parent)
            name = parents[name]
        return name

    for key, value in zip(keys, cluster_values, strict=True):
        if value is not None:
            first, second = sorted((find_root(key), find_root(compute_digest(["cluster", value]))))
            parents[second] = first
    return list(map(find_root, keys))

"""Metadata fields of matched cases, as columns and as cluster IDs."""

from collections.abc import Sequence
from typing import Any

import polars as pl
from numpy.typing import NDArray

from evalkit.analysis.matching import CaseMatching
from evalkit.analysis.run_scores import RunScores
from evalkit.errors import InvalidArgumentError, format_list, format_suggestion
from evalkit.store.cases import extract_metadata_fields


def read_matched_fields(
    run_scores: tuple[RunScores, RunScores], matching: CaseMatching, names: Sequence[str] | None
) -> pl.DataFrame:
    """Read metadata fields, with a row for each matched case. The candidate's field takes precedence.

    If `names` is `None`, fields that differ between the runs are excluded. Such an imported column describes the
    outputs, and selecting cases by their outcome produces a spurious change.

    Rename a column before computing on it: polars reads a name such as `^k.*$` as a regular expression.
    """
    if run_scores[0].record.dataset_version_id == run_scores[1].record.dataset_version_id:
        return _read_fields(run_scores[1], matching.candidate_indices, names)
    old, new = (
        _read_fields(run_scores[0], matching.baseline_indices, None),
        _read_fields(run_scores[1], matching.candidate_indices, None),
    )
    columns = old.to_dict() | new.to_dict()
    if names is None:
        shared_names = set(old.columns) & set(new.columns)
        run_specific_names = {name for name in shared_names if _is_run_specific(old[name], new[name])}
        return pl.DataFrame([column for name, column in columns.items() if name not in run_specific_names])
    for name in set(names) - columns.keys():
        hint = format_suggestion(name, columns) or f" The fields are: {format_list(list(columns), 20) or 'none'}."
        raise InvalidArgumentError(f'No case has the metadata field "{name}".{hint}')
    return pl.DataFrame([columns[name] for name in names])


def assign_cluster_ids(values: pl.Series) -> NDArray[Any]:
    """Return an integer cluster ID for each case. Each case with a null value is a separate cluster."""
    cluster_ids = values.alias("cluster").rank("dense").cast(pl.Int64) + len(values)
    return cluster_ids.fill_null(pl.int_range(len(values), eager=True)).to_numpy()


def _read_fields(run_scores: RunScores, case_indices: NDArray[Any], names: Sequence[str] | None) -> pl.DataFrame:
    rows = run_scores.read_cases(run_scores.cases["position"].gather(case_indices), ["metadata"])
    return extract_metadata_fields(rows["metadata"], names)


def _is_run_specific(old: pl.Series, new: pl.Series) -> bool:
    """Return whether a field differs in more than 5% of the cases. The tolerance allows for a few corrected values."""
    old, new = (column.alias("value").cast(pl.String) for column in (old, new))
    return bool((old != new).sum() > 0.05 * len(old))

"""Case matching: which cases of two runs are the same case."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from evalkit.analysis.run_scores import RunScores
from evalkit.analysis.scored_metadata import find_scored_metadata, select_shared_scorers
from evalkit.definitions.runs import ScorerSpec
from evalkit.values import ANY_OF, JSON, TEXT, canonical_json, from_json

_CAUSE_BY_COLUMN = {"input": "input changed", "expectedOutput": "reference changed"}


@dataclass(frozen=True)
class CaseMatching:
    """The matched cases of two runs, in the candidate's order, and the unmatched cases."""

    case_ids: pl.Series
    baseline_indices: NDArray[np.intp]
    """Each matched case's row index in the baseline's `RunScores.cases`."""
    candidate_indices: NDArray[np.intp]
    unmatched: pl.DataFrame
    """The columns `datasetCaseId` and `cause`."""


def match_cases(
    baseline: RunScores, candidate: RunScores, *, include_changed: bool, scorers: Sequence[ScorerSpec] | None = None
) -> CaseMatching:
    """Pair the cases of two runs by ID.

    Args:
        baseline: The baseline's scores.
        candidate: The candidate's scores.
        include_changed: Whether to pair cases whose input, reference or scored metadata differs.
        scorers: The scorers whose metadata must be unchanged. `None` selects those that both runs have.
    """
    old, new = (
        run_scores.cases.select("datasetCaseId", pl.col("position").alias(f"{side}At")).with_row_index(side)
        for side, run_scores in (("old", baseline), ("new", candidate))
    )
    if old["datasetCaseId"].equals(new["datasetCaseId"]):  # The common case, and much faster than a join.
        rows = new.hstack(old.drop("datasetCaseId"))
    else:
        rows = new.join(old, on="datasetCaseId", how="full", coalesce=True, maintain_order="left_right")
    candidate_only_cause = pl.when(pl.col("old").is_null()).then(pl.lit("only in candidate"))
    rows = rows.with_columns(cause=candidate_only_cause.when(pl.col("new").is_null()).then(pl.lit("only in baseline")))
    unmatched, rows = rows.filter(pl.col("cause").is_not_null()), rows.filter(pl.col("cause").is_null())
    if not include_changed and baseline.record.dataset_version_id != candidate.record.dataset_version_id:
        for column, cause in _CAUSE_BY_COLUMN.items():
            is_changed = _find_changed_values(
                _read_values(baseline, rows["oldAt"], column), _read_values(candidate, rows["newAt"], column)
            )
            unmatched = pl.concat([unmatched, rows.filter(is_changed).with_columns(cause=pl.lit(cause))])
            rows = rows.filter(~is_changed)
        if scorers is None:
            scorers = select_shared_scorers(baseline.record.plan.scorers, candidate.record.plan.scorers)
        if scored_metadata := find_scored_metadata(scorers):
            metadata = _read_metadata(baseline, rows["oldAt"]), _read_metadata(candidate, rows["newAt"])
            if metadata[0] is not None and metadata[1] is not None:
                rows = rows.with_columns(cause=scored_metadata.find_changes(metadata[0], metadata[1]))
                unmatched = pl.concat([unmatched, rows.filter(pl.col("cause").is_not_null())])
                rows = rows.filter(pl.col("cause").is_null())
    old_indices, new_indices = (rows[side].to_numpy().astype(np.intp) for side in ("old", "new"))
    return CaseMatching(rows["datasetCaseId"], old_indices, new_indices, unmatched.select("datasetCaseId", "cause"))


def _read_metadata(run_scores: RunScores, positions: pl.Series) -> pl.Series | None:
    """Return the cases' metadata, or None if the run was imported without any."""
    metadata = run_scores.read_cases(positions, ["metadata"]).to_series()
    is_absent = run_scores.record.plan.app is None and (metadata.fill_null("{}") == "{}").all()
    return None if is_absent else metadata


def _read_values(run_scores: RunScores, positions: pl.Series, column: str) -> pl.DataFrame:
    rows = run_scores.read_cases(positions, [column, f"{column}Type"])
    return rows.rename({column: "text", f"{column}Type": "kind"})


def _find_changed_values(old: pl.DataFrame, new: pl.DataFrame) -> pl.Series:
    """Compare values by their text, so `18` from a workbook equals `18` from a CSV file. Key order is ignored."""
    is_changed = old["text"].fill_null("") != new["text"].fill_null("")
    if not old["text"].count() or not new["text"].count():  # A run that was imported without this column.
        return is_changed & False
    json_indices = (is_changed & (old["kind"] != TEXT) & (new["kind"] != TEXT)).arg_true()
    pairs = zip(old[json_indices].iter_rows(), new[json_indices].iter_rows(), strict=True)
    is_value_changed = [_canonicalize_value(*before) != _canonicalize_value(*after) for before, after in pairs]
    is_changed = is_changed.scatter(json_indices, is_value_changed) if is_value_changed else is_changed
    # A list is one answer and an `AnyOf` is several, although their text is equal.
    is_retyped = ((old["kind"] == JSON) & (new["kind"] == ANY_OF)) | ((old["kind"] == ANY_OF) & (new["kind"] == JSON))
    return is_changed | is_retyped.fill_null(False)


def _canonicalize_value(text: str, kind: str) -> object:
    value = from_json(text)
    return set(map(canonical_json, value)) if kind == ANY_OF else canonical_json(value)

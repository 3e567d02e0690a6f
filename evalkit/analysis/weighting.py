"""Score normalization to 0 (worst) to 1 (best), so that scores can be weighted and aggregated."""

from typing import NamedTuple, TypeVar

import numpy as np

from evalkit.analysis.run_scores import RunScores
from evalkit.analysis.statistics import FloatArray
from evalkit.definitions.runs import ScorerSpec

ScoreValue = TypeVar("ScoreValue", float, FloatArray)


def normalize_score(values: ScoreValue, spec: ScorerSpec) -> ScoreValue:
    assert spec.range is not None
    low, high = spec.range
    return (values - low if spec.higher_is_better else high - values) / (high - low)


class NormalizedScores(NamedTuple):
    values: FloatArray
    """The value of each call, or NaN if it has no score."""
    missing_fractions: FloatArray
    """The fraction of each call's scores that is unknown or skipped."""


def compute_normalized_scores(run_scores: RunScores, scorer: str) -> NormalizedScores:
    """Normalize a scorer's scores. Several keys are averaged, and a skipped key counts as 0."""
    columns = [run_scores.build_column(scorer, key) for key in run_scores.list_keys(scorer)]
    values = normalize_score(np.stack([column.values for column in columns]), run_scores.scorer_specs[scorer])
    known_counts = (~np.isnan(values)).sum(axis=0) * ~np.any([column.is_unknown for column in columns], axis=0)
    score_counts = np.maximum(np.maximum(run_scores.count_score_rows(scorer), known_counts), 1)
    return NormalizedScores(
        np.where(known_counts > 0, np.nansum(values, axis=0) / score_counts, np.nan), 1 - known_counts / score_counts
    )

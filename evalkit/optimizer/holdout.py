"""Per-case weighted scores, and the held-out comparison between the original prompt and the winner."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from evalkit.analysis.paired_scores import CaseScores, Mask, PairedScores
from evalkit.analysis.results.comparison import Comparison
from evalkit.analysis.results.run import Run
from evalkit.analysis.run_scores import RunScores, ScoreColumn, ScoreState
from evalkit.analysis.statistics import TIE_TOLERANCE, FloatArray
from evalkit.analysis.verdicts import VERDICT_SCHEMA, build_verdict_row, format_verdict
from evalkit.analysis.weighting import compute_normalized_scores
from evalkit.definitions.runs import ScorerSpec

ALPHA = 0.05
WEIGHTED_SCORE = "weighted score"
# Stored searches have this text in their `finding`.
_APP_ERROR_NOTE = "The gain rests on calls of the original that failed, so it is not claimed."
# Error kinds that are independent of the prompt.
_OUTAGE_PATTERN = r"^(connection|disconnected|http (40[1-48]|5\d\d))$"
_UNKNOWN_STATES = (ScoreState.SCORER_ERROR, ScoreState.UNANSWERED, ScoreState.PENDING)


class WeightedScores:
    """The weighted score of each case in a run that has one call per case.

    A skipped metric counts as 0. A scorer error or a provider outage makes the case's score unknown.
    """

    def __init__(self, run_scores: RunScores, weights: Mapping[str, float]) -> None:
        values, missing = np.stack([compute_normalized_scores(run_scores, metric) for metric in weights], axis=1)
        states = np.stack([column.states for column in run_scores.columns.values()])
        self.is_missing: Mask = missing > 0
        error_kinds = run_scores.stored_run.read_results(["errorKind"])["errorKind"]
        is_outage = error_kinds.str.contains(_OUTAGE_PATTERN).fill_null(False).to_numpy()
        self.is_unknown = np.isin(states, _UNKNOWN_STATES).any(axis=0) | is_outage
        self.is_app_error = (states == ScoreState.APP_ERROR).any(axis=0) & ~self.is_unknown
        weighted = np.average(np.nan_to_num(values), axis=0, weights=list(weights.values()))
        self.values: FloatArray = np.where(self.is_unknown, np.nan, weighted)
        self.failing_indices = np.flatnonzero(~self.is_unknown & (values < 1 - TIE_TOLERANCE).any(axis=0))
        """The indices of the cases on which some metric is below its best value."""

    @property
    def column(self) -> ScoreColumn:
        conditions, choices = [self.is_unknown, self.is_app_error], [ScoreState.UNANSWERED, ScoreState.APP_ERROR]
        states, call_count = np.select(conditions, choices, ScoreState.SCORED).astype(np.int8), len(self.values)
        spec = ScorerSpec(name=WEIGHTED_SCORE, kind="weighted", range=(0, 1))
        return ScoreColumn(
            WEIGHTED_SCORE, spec, np.arange(call_count), states, self.values, np.full(call_count, np.nan)
        )

    def build_paired_side(self, other: "WeightedScores") -> CaseScores:
        """Return these scores for pairing with `other`. A case with a metric that only `other` scored is unknown."""
        is_unknown = self.is_unknown | (self.is_missing & ~other.is_missing & ~other.is_app_error).any(axis=0)
        values = np.where(is_unknown, np.nan, self.values)
        known_counts, skipped_counts = (~is_unknown).astype(int), np.zeros(len(values), int)
        return CaseScores(
            values,
            np.where(self.is_app_error, np.nan, values),
            known_counts,
            1 - known_counts,
            skipped_counts,
            1 * self.is_app_error,
        )


def compute_holdout_alpha(use_number: int) -> float:
    """Return the alpha for the nth use of a set of held-out cases.

    The alphas of all uses sum to at most `2 * ALPHA`, and half of each is the probability of a false `better`.
    """
    return ALPHA / max(use_number * (use_number - 1), 1)


class HoldoutComparison(Comparison):
    """The comparison of the original's and the winner's held-out runs. Only the weighted score decides.

    A stored `finding` is used as it is, even if the runs were recovered since: recomputing it would be a second test.
    """

    def __init__(
        self,
        runs: Sequence[Run],
        weights: Mapping[str, float],
        use_number: int,
        cluster: str | None,
        clusters: NDArray[Any] | None,
        finding: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(*runs, cluster=cluster, alpha=compute_holdout_alpha(use_number))
        original, winner = (WeightedScores(run_scores, weights) for run_scores in self.run_scores)
        sides = (
            original.build_paired_side(winner).select_cases(self.matching.baseline_indices),
            winner.build_paired_side(original).select_cases(self.matching.candidate_indices),
        )
        self.columns[WEIGHTED_SCORE] = original.column, winner.column
        self.paired_scores[WEIGHTED_SCORE] = PairedScores(WEIGHTED_SCORE, *sides, (0.0, 1.0), True)
        self._incompatibility_reasons[WEIGHTED_SCORE] = None
        self.primary = [WEIGHTED_SCORE]
        self.clusters = None if clusters is None else clusters[self.matching.baseline_indices]
        self.finding = finding or self._compare_weighted_scores()
        """The weighted score's row of the summary, with its `sentence`."""

    def judged(self, alphas: Mapping[str, float]) -> pl.DataFrame:
        rows = super().judged(alphas).to_dicts()
        for row in rows:
            if row["scorer"] == WEIGHTED_SCORE:
                row.update(self.finding)
            elif row["verdict"] == "better":
                row.update(self._compare_conservatively(self.paired_scores[row["scorer"]], row["alpha"]))
        return pl.DataFrame(rows, {"scorer": pl.String, **VERDICT_SCHEMA})

    @property
    def sentences(self) -> list[str]:
        metrics = self.summary.filter(~pl.col("primary")).iter_rows(named=True)
        return [
            self.finding["sentence"],
            *(_format_verdict_sentence(row, row["scorer"], self.paired_scores.get(row["scorer"])) for row in metrics),
        ]

    def _compare_weighted_scores(self) -> dict[str, Any]:
        row = self._compare_conservatively(self.paired_scores[WEIGHTED_SCORE], self.alpha)
        return row | {"sentence": _format_verdict_sentence(row, "held-out cases", self.paired_scores[WEIGHTED_SCORE])}

    def _compare_conservatively(self, pairs: PairedScores, alpha: float) -> dict[str, Any]:
        """Report a gain that depends on app errors as `unclear`, because an app may report an outage as any error."""
        result = pairs.compare_means(alpha, self.clusters)
        if is_confounded := result.verdict == "better" and result.depends_on_app_errors:
            result = replace(result, verdict="unclear", depends_on_app_errors=False)
        row = dict.fromkeys(VERDICT_SCHEMA) | build_verdict_row(result, alpha, clustered=self.clusters is not None)
        return row | {"note": f"{_APP_ERROR_NOTE} {row['note'] or ''}".strip()} if is_confounded else row


def _format_verdict_sentence(row: dict[str, Any], subject: str, pairs: PairedScores | None) -> str:
    if (row["note"] or "").startswith(_APP_ERROR_NOTE):
        return f"The winner is not clearly better on {subject}. {row['note']}"
    return format_verdict("The winner", row | {"scorer": subject}, pairs)

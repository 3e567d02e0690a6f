"""The `CasePair` result: one case in two runs."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import polars as pl

from evalkit.analysis.rendering import Blocks, Displayable, display
from evalkit.analysis.results.case import Case

if TYPE_CHECKING:
    from evalkit.analysis.results.comparison import Comparison


@dataclass(frozen=True, repr=False, eq=False)
class CasePair(Displayable):
    """One case in both runs of a comparison. Get it from `Comparison.case`. The constructor is internal."""

    baseline: Case
    """The case in the baseline."""
    candidate: Case
    """The case in the candidate."""
    scores: pl.DataFrame
    """The case's rows of `Comparison.cases`. It is empty for a case whose input or reference changed."""

    @property
    def id(self) -> str:
        """The case's `datasetCaseId`."""
        return str(self.candidate["datasetCaseId"])

    @property
    def input(self) -> Any:
        """The input in the candidate."""
        return self.candidate["input"]

    @property
    def expected(self) -> Any:
        """The reference in the candidate."""
        return self.candidate["expectedOutput"]

    @property
    def metadata(self) -> Any:
        """The metadata in the candidate."""
        return self.candidate["metadata"]

    def to_dict(self) -> dict[str, Any]:
        """Return the pair as a dict.

        Returns:
            The keys `datasetCaseId`, `baseline`, `candidate` and `scores`.
        """
        sides = {"baseline": dict(self.baseline), "candidate": dict(self.candidate)}
        return {"datasetCaseId": self.id, **sides, "scores": self.scores.to_dicts()}

    def _build_blocks(self) -> Blocks:
        return display.build_case_pair_blocks(self)


def read_case_pair(diff: "Comparison", case_id: str | int, scorer: str | None) -> CasePair:
    """Read one case from both runs, selecting the repeats that differ most on `scorer`."""
    deltas = diff.moves.filter(pl.col("match").is_in((diff.matching.case_ids == str(case_id)).arg_true().implode()))
    scores = diff.detail(deltas)
    # Regressions sort first, because they are the most likely reason to inspect a case.
    ranked_scores = (
        scores.with_columns(deltas["gain"])
        .filter(pl.col("scorer").is_in(diff.scores_named(scorer)))
        .sort(pl.col("gain") >= 0, -pl.col("gain").abs(), nulls_last=True, maintain_order=True)
    )
    baseline_repeat, candidate_repeat = (
        ranked_scores.select("baselineRepeat", "candidateRepeat").row(0) if ranked_scores.height else (None, None)
    )
    return CasePair(
        diff.baseline.case(case_id, baseline_repeat), diff.candidate.case(case_id, candidate_repeat), scores
    )

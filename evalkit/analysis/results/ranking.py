"""The `Ranking` result: several runs ordered by their significant differences."""

from collections.abc import Sequence
from functools import cached_property
from itertools import combinations
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import polars as pl

from evalkit.analysis.rendering import Blocks, Displayable, display
from evalkit.analysis.results.comparison import Comparison
from evalkit.analysis.results.run import Run
from evalkit.analysis.run_scores import RunScores, resolve_score_names
from evalkit.analysis.summary import INTERVAL_SCHEMA, build_interval_row, compute_known_mean, estimate_mean
from evalkit.analysis.usage import read_usage_values
from evalkit.analysis.verdicts import list_run_notes, validate_alpha
from evalkit.errors import InvalidArgumentError, format_count

if TYPE_CHECKING:
    import altair as alt

MAX_RANKED_RUNS = 50
_TABLE_SCHEMA: dict[str, Any] = {
    "scorer": pl.String,
    "rank": pl.Int64,
    "run": pl.String,
    "runId": pl.String,
    **INTERVAL_SCHEMA,
    "beats": pl.List(pl.String),
    "cost": pl.Float64,
    "durationMs": pl.Float64,
}


class Ranking(Displayable):
    """Several runs in rank order, based on a comparison of each run with every other.

    A run's rank is one more than the number of runs that are significantly better, so runs can share a rank. Get a
    ranking from `Workspace.rank` or `Versions.ranking`. The constructor is internal.

    Args:
        runs: 2 to 50 distinct runs.
        primary: The scorers to rank by. `None` selects all of them.
        cluster: A metadata field that groups dependent cases. `None` treats the cases as independent.
        alpha: The significance level, which is divided among all pairs of runs and all ranked scores.
        include_changed: Whether to match cases whose input, reference or scored metadata differs.

    Example:
        >>> ws.rank(["v1", "v2", "v3"]).table
    """

    def __init__(
        self,
        runs: Sequence[Run],
        *,
        primary: str | Sequence[str] | None = None,
        cluster: str | None = None,
        alpha: float = 0.05,
        include_changed: bool = False,
    ) -> None:
        validate_alpha(alpha)
        self.runs = list(dict.fromkeys(runs))
        """The ranked runs, in the order in which they were passed."""
        if not 2 <= len(self.runs) <= MAX_RANKED_RUNS:
            raise InvalidArgumentError(
                f"`runs` must contain 2 to {MAX_RANKED_RUNS} different runs, but has {len(self.runs)}."
            )
        self._run_scores = {run.id: RunScores(run.stored) for run in self.runs}
        available_names = dict.fromkeys(name for run_scores in self._run_scores.values() for name in run_scores.columns)
        self._score_names = resolve_score_names(primary, available_names, "No run has a")
        run_pairs = list(combinations(self.runs, 2))
        # Bonferroni correction: each pair of runs on each score is a separate test.
        self._alpha = alpha / len(run_pairs) / max(len(self._score_names), 1)
        self.pairs = pl.concat(self._compare_pair(*run_pair, cluster, include_changed) for run_pair in run_pairs)
        """A row for each pair of runs and each score that both have.

        Columns:

        - `baselineRun`, `candidateRun`, `baselineRunId`, `candidateRunId`: the labels and IDs of the two runs.
        - The columns of `Comparison.summary` except `primary`.
        """

    @cached_property
    def table(self) -> pl.DataFrame:
        """A row for each score and run, best first. Means are over the cases that all the runs have finished.

        Columns:

        - `scorer`: the score name.
        - `rank`: the rank, starting at 1. It is null if any two runs are not comparable on the score, and `notes` gives
          the reason.
        - `run`, `runId`: the run's label and ID.
        - `n`, `mean`, `low`, `high`: the case count, and the mean with its 95% interval.
        - `beats`: the labels of the runs that are significantly worse.
        - `cost`, `durationMs`: the mean per call.
        """
        shared_ids, rows = self._shared_cases, list[dict[str, Any]]()
        for run_scores in self._run_scores.values():
            is_shared = (
                run_scores.cases["datasetCaseId"].is_in(shared_ids.implode()).to_numpy()
                if len(shared_ids)
                else slice(None)
            )
            usage_values = read_usage_values(run_scores)
            usage = {
                name: compute_known_mean(run_scores.build_usage_column(name, usage_values[name]).case_values[is_shared])
                for name in usage_values
            }
            for name in filter(run_scores.columns.__contains__, self._score_names):
                column = run_scores.columns[name]
                row = build_interval_row(
                    estimate_mean(column.case_values[is_shared], column.spec.range)
                ) | self._compute_rank(run_scores, name)
                order = (row["mean"] if column.spec.higher_is_better else -row["mean"]) if row["n"] else -np.inf
                rows.append(row | usage | {"scorer": name, "order": order})
        rows.sort(key=lambda row: (self._score_names.index(row["scorer"]), row["rank"] or 0, -row["order"]))
        return pl.DataFrame(rows, schema=_TABLE_SCHEMA)

    @property
    def notes(self) -> list[str]:
        """Warnings about the ranking: incomplete runs, failed calls, excluded cases and scores without ranks."""
        notes = [note for run_scores in self._run_scores.values() for note in list_run_notes(run_scores)]
        if 0 < len(self._shared_cases) < max(run_scores.cases.height for run_scores in self._run_scores.values()):
            notes.append(
                f"The means are over the {format_count(len(self._shared_cases), 'case')} that all the runs have."
            )
        incomparable_pairs = self.pairs.filter(verdict="not comparable").unique(
            "scorer", keep="first", maintain_order=True
        )
        for row in incomparable_pairs.iter_rows(named=True):
            pair = f"{row['baselineRun']} and {row['candidateRun']}"
            notes.append(f"There are no ranks on {row['scorer']}, as {pair} are not comparable. {row['note']}")
        return notes

    def chart(
        self, against: Literal["cost", "durationMs"] | None = None, *, scorer: str | None = None
    ) -> "alt.TopLevelMixin":
        """Build an Altair chart of the means in rank order, or of the means against cost or latency.

        Args:
            against: The usage metric to plot the means against. `None` plots the means in rank order.
            scorer: A scorer or score name. `None` selects every ranked score.

        Returns:
            The chart. Its `save` method writes it to a file.

        Raises:
            NotFoundError: `scorer` is not ranked.
            InvalidArgumentError: `against` is unknown.
        """
        return display.build_ranking_chart(self, against, scorer=scorer)

    def to_dict(self) -> dict[str, Any]:
        """Return the ranking as JSON-compatible data.

        Returns:
            The keys `table`, `pairs` and `notes`.
        """
        return {"table": self.table.to_dicts(), "pairs": self.pairs.to_dicts(), "notes": self.notes}

    @cached_property
    def _shared_cases(self) -> pl.Series:
        counts = pl.concat(map(self._list_executed_cases, self._run_scores.values()))
        return counts.group_by("datasetCaseId").len().filter(len=len(self.runs))["datasetCaseId"]

    def _list_executed_cases(self, run_scores: RunScores) -> pl.DataFrame:
        """Return the IDs of a run's cases, except those whose repeats are all pending for a ranked score."""
        is_executed = np.ones(run_scores.cases.height, np.bool_)
        for name in run_scores.columns.keys() & self._score_names:
            is_executed &= run_scores.columns[name].count_per_case(~run_scores.columns[name].is_pending) > 0
        return run_scores.cases.select("datasetCaseId").filter(is_executed)

    def _compare_pair(self, baseline: Run, candidate: Run, cluster: str | None, include_changed: bool) -> pl.DataFrame:
        old, new = run_scores = self._run_scores[baseline.id], self._run_scores[candidate.id]
        diff = Comparison(baseline, candidate, cluster=cluster, include_changed=include_changed, run_scores=run_scores)
        shared_names = [name for name in self._score_names if name in old.columns and name in new.columns]
        runs = {"baselineRun": baseline.label, "candidateRun": candidate.label}
        ids = {"baselineRunId": baseline.id, "candidateRunId": candidate.id}
        rows = diff.judged(dict.fromkeys(shared_names, self._alpha))
        return rows.select(*(pl.lit(text).alias(name) for name, text in runs.items()), pl.all()).with_columns(
            pl.lit(text).alias(name) for name, text in ids.items()
        )

    def _compute_rank(self, run_scores: RunScores, scorer: str) -> dict[str, Any]:
        pairs, run_id = self.pairs.filter(scorer=scorer), run_scores.stored_run.id
        as_baseline, as_candidate = pairs.filter(baselineRunId=run_id), pairs.filter(candidateRunId=run_id)
        worse_runs = [
            *as_baseline.filter(verdict="worse")["candidateRun"],
            *as_candidate.filter(verdict="better")["baselineRun"],
        ]
        better_run_count = as_baseline.filter(verdict="better").height + as_candidate.filter(verdict="worse").height
        is_ranked = pairs.height and "not comparable" not in pairs["verdict"]
        return {
            "rank": 1 + better_run_count if is_ranked else None,
            "run": run_scores.record.label,
            "runId": run_id,
            "beats": worse_runs,
        }

    def _build_blocks(self) -> Blocks:
        return display.build_ranking_blocks(self)

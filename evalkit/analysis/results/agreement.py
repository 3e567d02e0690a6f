"""The `Agreement` result: how well a scorer agrees with labels or another scorer on the same outputs."""

from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from evalkit.analysis.rendering import Blocks, Displayable, display
from evalkit.analysis.results.run import Run
from evalkit.analysis.run_scores import RunScores, ScoreColumn, ScoreState
from evalkit.analysis.statistics import FloatArray, compute_mean_interval
from evalkit.errors import InvalidArgumentError, NotFoundError, format_count, format_list, format_suggestion
from evalkit.store.catalog import find_run
from evalkit.store.run import StoredRun

if TYPE_CHECKING:
    import altair as alt

MAX_CATEGORIES = 11
"""Scores with more distinct values than this are not treated as categories."""

_SUMMARY_SCHEMA = {
    **dict.fromkeys(("scorer", "against"), pl.String),
    "n": pl.Int64,
    **dict.fromkeys(("agreement", "low", "high", "kappa", "spearman"), pl.Float64),
    "scorerErrors": pl.Int64,
}


class Agreement(Displayable):
    """The agreement between two scorers, or a scorer and human labels, over the outputs that both scored.

    A statistic that is undefined for these scores is `None`, such as kappa when both always pass. Get this result from
    `Workspace.agreement`. The constructor is internal.

    Args:
        run: The run whose outputs were scored. A rescore also has the scores and labels of its source.
        scorer: The name of the score to evaluate.
        against: The name of the reference score.

    Example:
        >>> ws.agreement(run, "correctness", against="label").disagreements()
    """

    def __init__(self, run: Run, scorer: str, against: str) -> None:
        self.run = run
        """The run whose outputs were scored."""
        self.scorer = scorer
        """The name of the evaluated score."""
        self.against = against
        """The name of the reference score."""
        (scorer_column, scorer_run), (against_column, against_run) = (
            _find_score_column(run.stored, scorer),
            _find_score_column(run.stored, against),
        )
        # If the source run was retried after the rescore, the two scores may belong to different outputs.
        attempts = [
            stored.read_results(["attempt"])["attempt"].to_numpy() for stored in (run.stored, scorer_run, against_run)
        ]
        is_same_output = (attempts[0] == attempts[1]) & (attempts[0] == attempts[2])
        is_scored = [column.states == ScoreState.SCORED for column in (scorer_column, against_column)]
        has_error = [column.states == ScoreState.SCORER_ERROR for column in (scorer_column, against_column)]
        self._scorer_error_count = int(((has_error[0] & is_scored[1]) | (has_error[1] & is_scored[0])).sum())
        items = np.flatnonzero(is_scored[0] & is_scored[1] & is_same_output)
        if not len(items):
            raise InvalidArgumentError(f'No output of {run.label} has a score from both "{scorer}" and "{against}".')
        self._sources = {"reasoning": (scorer_column, scorer_run), "againstReasoning": (against_column, against_run)}
        self._rows = rows = _pair_scores(scorer_column, against_column, items)
        self.n = rows.height
        """The number of outputs that both scored."""
        self.agreement: float | None = None
        """The fraction of the outputs on which they agree.

        It requires that both scores pass or fail, or that they have at most 11 grades on one scale. A threshold makes a
        graded scorer pass or fail.
        """
        self.kappa: float | None = None
        """Cohen's kappa, which has the same requirements as `agreement`."""
        self._interval: dict[str, float] = {}
        if "verdict" in rows.columns:
            agreement_rate = (pl.col("verdict") == pl.col("againstVerdict")).mean()
            estimate = compute_mean_interval(
                rows.group_by("case", maintain_order=True).agg(agreement_rate)["verdict"].to_numpy()
            )
            self.agreement, self._interval = estimate.mean, {"low": estimate.low, "high": estimate.high}
            self.kappa = _compute_kappa(self.confusion)
        spearman = rows.select(pl.corr("rank", "againstRank")).item()
        self.spearman: float | None = spearman if spearman is not None and np.isfinite(spearman) else None
        """The rank correlation. It is positive if both favour the same outputs, also where lower is better."""

    @property
    def summary(self) -> pl.DataFrame:
        """A single row of statistics.

        Columns:

        - `scorer`, `against`: the two score names.
        - `n`, `agreement`, `kappa`, `spearman`: the attributes of the same names.
        - `low`, `high`: the 95% interval of `agreement`.
        - `scorerErrors`: the number of outputs that are excluded because one of the two scorers failed.
        """
        row = {
            "scorer": self.scorer,
            "against": self.against,
            "n": self.n,
            "agreement": self.agreement,
            "kappa": self.kappa,
            "spearman": self.spearman,
            "scorerErrors": self._scorer_error_count,
        }
        return pl.DataFrame([row | self._interval], _SUMMARY_SCHEMA)

    @property
    def confusion(self) -> pl.DataFrame:
        """A row for each combination of the two scores.

        Columns:

        - `scorer`, `against`: `pass` or `fail`, or the grade. A score with more than 11 distinct values is divided into
          10 bins, and the value is the bin's midpoint.
        - `count`: the number of outputs.
        """
        if "verdict" in self._rows.columns:
            pairs = self._rows.select(scorer="verdict", against="againstVerdict")
        else:
            pairs = pl.DataFrame(
                {"scorer": _bin_scores(self._rows["score"]), "against": _bin_scores(self._rows["againstScore"])}
            )
        return pairs.group_by("scorer", "against").len("count").sort("scorer", "against")

    def disagreements(self, limit: int | None = None) -> pl.DataFrame:
        """Return the outputs on which the two scores differ, largest rank difference first.

        For scores without categories, these are the outputs whose ranks differ by more than a quarter of `n`.

        Args:
            limit: The maximum number of rows. `None` returns all of them.

        Returns:
            A row for each output, with `datasetCaseId`, `repeat`, `input`, `expectedOutput`, `output`, `score`,
            `againstScore`, `reasoning` and `againstReasoning`.
        """
        rank_distance = (pl.col("rank") - pl.col("againstRank")).abs()
        has_verdicts = "verdict" in self._rows.columns
        rows = self._rows.filter(
            pl.col("verdict") != pl.col("againstVerdict") if has_verdicts else rank_distance > self.n / 4
        )
        rows = rows.sort(rank_distance, descending=True, maintain_order=True).slice(0, limit)
        results = self.run.stored.read_results(
            ["datasetCaseId", "repeat", "input", "expectedOutput", "output"], rows["item"]
        )
        rows = results.hstack(rows.select("item", "score", "againstScore"))
        for name, (column, run) in self._sources.items():
            reasonings = run.read_scores(["item", "scorer", "reasoning"], rows["item"]).filter(scorer=column.name)
            rows = rows.join(
                reasonings.select("item", pl.col("reasoning").alias(name)), "item", "left", maintain_order="left"
            )
        return rows.drop("item")

    @property
    def sentences(self) -> list[str]:
        """The result as a sentence, followed by any qualifications."""
        outputs = format_count(self.n, "output")
        if self.agreement is None:
            correlation = "undefined, as one never varies" if self.spearman is None else f"{self.spearman:.2f}"
            sentences = [f"The rank correlation of {self.scorer} with {self.against} on {outputs} is {correlation}."]
        else:
            kappa = "undefined, as both always say the same" if self.kappa is None else f"{self.kappa:.2f}"
            sentences = [
                f"{self.scorer} agrees with {self.against} on {self.agreement:.1%} of {outputs}, 95% interval "
                f"{self._interval['low']:.1%} to {self._interval['high']:.1%}. Cohen's kappa is {kappa}."
            ]
        if self._scorer_error_count:
            sentences.append(f"Left out: {format_count(self._scorer_error_count, 'output')} with a scorer error.")
        return sentences

    def chart(self) -> "alt.TopLevelMixin":
        """Build an Altair chart of `confusion`.

        Returns:
            The chart. Its `save` method writes it to a file.
        """
        return display.build_agreement_chart(self)

    def to_dict(self) -> dict[str, Any]:
        """Return the agreement as JSON-compatible data.

        Returns:
            `runId`, the columns of `summary`, and the rows of `confusion` and `disagreements`.
        """
        tables = {"confusion": self.confusion.to_dicts(), "disagreements": self.disagreements().to_dicts()}
        return {"runId": self.run.id} | self.summary.row(0, named=True) | tables

    def _build_blocks(self) -> Blocks:
        return display.build_agreement_blocks(self)


def _find_score_column(run: StoredRun, name: str) -> tuple[ScoreColumn, StoredRun]:
    """Find a score in `run` or in its chain of source runs, which have the same outputs."""
    names: list[str] = []
    source: StoredRun | None = run
    while source is not None:
        if name in (columns := RunScores(source).columns):
            return columns[name], source
        names += columns
        source_id, source = source.stored_record.source_run_id, None
        with suppress(NotFoundError):
            source = None if source_id is None else find_run(run.store, source_id)
    hint = format_suggestion(name, names) or f" It has {format_list(list(dict.fromkeys(names))) or 'none'}."
    raise NotFoundError(f'{run.stored_record.label} has no scorer "{name}".{hint}')


def _pair_scores(scorer_column: ScoreColumn, against_column: ScoreColumn, items: NDArray[np.intp]) -> pl.DataFrame:
    """Return both scores with their ranks, best last, and with their categories if they share any."""
    score, against = scorer_column.values[items].round(9), against_column.values[items].round(9)
    rows = pl.DataFrame(
        {
            "item": items.astype(np.uint32),
            "case": scorer_column.case_indices[items],
            "score": score,
            "againstScore": against,
        }
    )
    rows = rows.with_columns(
        rank=pl.col("score").rank(descending=not scorer_column.spec.higher_is_better),
        againstRank=pl.col("againstScore").rank(descending=not against_column.spec.higher_is_better),
    )
    if not np.isnan([scorer_column.passed[items], against_column.passed[items]]).any():
        verdicts = [np.where(column.passed[items] == 1, "pass", "fail") for column in (scorer_column, against_column)]
        return rows.with_columns(verdict=verdicts[0], againstVerdict=verdicts[1])
    if _has_shared_categories(scorer_column, against_column, score, against):
        return rows.with_columns(verdict="score", againstVerdict="againstScore")
    return rows


def _has_shared_categories(
    scorer_column: ScoreColumn, against_column: ScoreColumn, score: FloatArray, against: FloatArray
) -> bool:
    """Return whether both scores have a few grades on one scale, so that equal values have the same meaning."""
    grades, ranges = np.union1d(score, against), {scorer_column.spec.range, against_column.spec.range} - {None}
    has_same_scale = len(ranges) < 2 and all(
        score_range and score_range[0] <= grades[0] and grades[-1] <= score_range[1] for score_range in ranges
    )
    are_round = bool((grades == grades.round(2)).all())
    return (
        has_same_scale
        and are_round
        and len(grades) <= MAX_CATEGORIES
        and scorer_column.spec.higher_is_better == against_column.spec.higher_is_better
    )


def _compute_kappa(confusion: pl.DataFrame) -> float | None:
    fractions = confusion.with_columns(share=pl.col("count") / pl.col("count").sum())
    scorer_marginals, against_marginals = (
        fractions.group_by(grade=side).agg(pl.col("share").sum().alias(side)) for side in ("scorer", "against")
    )
    expected = float(
        scorer_marginals.join(against_marginals, on="grade").select((pl.col("scorer") * pl.col("against")).sum()).item()
    )
    observed = float(fractions.filter(pl.col("scorer") == pl.col("against"))["share"].sum())
    return None if expected > 1 - 1e-12 else (observed - expected) / (1 - expected)


def _bin_scores(scores: pl.Series) -> pl.Series:
    """Return `scores` if it has few distinct values, and otherwise the midpoints of 10 equal-width bins."""
    if scores.n_unique() <= MAX_CATEGORIES:
        return scores
    edges = np.histogram_bin_edges(scores.to_numpy(), 10)
    return pl.Series(((edges[:-1] + edges[1:]) / 2)[np.digitize(scores.to_numpy(), edges[1:-1])])

"""The `Preference` result: which of two runs a judge prefers."""

from typing import TYPE_CHECKING, Any

import polars as pl

from evalkit.analysis.rendering import Blocks, Displayable, display
from evalkit.analysis.results.run import Run
from evalkit.analysis.statistics import TIE_TOLERANCE, FloatArray, Verdict, compute_paired_interval
from evalkit.errors import format_count

if TYPE_CHECKING:
    import altair as alt

OUTCOME_SCHEMA = {
    "datasetCaseId": pl.String,
    "repeat": pl.UInt32,
    **dict.fromkeys(("outcome", "input", "baselineOutput", "candidateOutput"), pl.String),
    **dict.fromkeys(("reasoning", "swappedReasoning", "error"), pl.String),
    **dict.fromkeys(("ordersAgree", "appError"), pl.Boolean),
}
_SUMMARY_SCHEMA = {
    **dict.fromkeys(("n", "wins", "ties", "losses"), pl.Int64),
    **dict.fromkeys(("winRate", "low", "high", "p"), pl.Float64),
    "verdict": pl.String,
    **dict.fromkeys(("unknown", "skipped", "inconsistent", "appErrors"), pl.Int64),
}
_POINTS = pl.col("outcome").replace_strict({"win": 1.0, "tie": 0.0, "loss": -1.0}, default=None)


class Preference(Displayable):
    """A judge's pairwise preference between the outputs of two runs.

    Repeats are paired by number and averaged for each case. Equal outputs tie, and an app error loses. A judge error or
    an unanswered call is unknown, and a verdict is reported only if it remains when all unknown pairs count against it.
    Get this result from `Workspace.prefer`. The constructor is internal.

    Args:
        baseline: The first run.
        candidate: The second run.
        cases: The outcome of each pair of outputs.
        unmatched: The excluded cases.
        usage: The judge's usage.
        alpha: The significance level.

    Example:
        >>> preference = ws.prefer("v1", "v2", judge="claude-haiku-4-5")
        >>> preference.verdict, preference.wins, preference.losses
    """

    def __init__(
        self,
        baseline: Run,
        candidate: Run,
        cases: pl.DataFrame,
        unmatched: pl.DataFrame,
        usage: dict[str, Any],
        alpha: float,
    ) -> None:
        self.baseline = baseline
        """The first run."""
        self.candidate = candidate
        """The second run."""
        self.cases = cases.with_columns(pl.col("appError").fill_null(False))
        """A row for each pair of outputs.

        Columns:

        - `datasetCaseId`, `repeat`: identify the pair.
        - `outcome`: the candidate's `win`, `tie` or `loss`, or `unknown` or `skipped`.
        - `input`, `baselineOutput`, `candidateOutput`: the input and both outputs.
        - `reasoning`, `swappedReasoning`: the judge's reasoning in each order. A is the baseline in `reasoning` and the
          candidate in `swappedReasoning`.
        - `error`: the cause of an unknown outcome.
        - `ordersAgree`: whether both orders gave the same result. A disagreement is a tie.
        - `appError`: whether an app error determined the outcome.
        """
        self.unmatched = unmatched
        """The excluded cases, with the columns of `Comparison.unmatched`."""
        self.usage = usage
        """The judge's `calls`, `inputTokens`, `outputTokens` and `cost`, and the number of `reused` verdicts."""
        self.alpha = alpha
        """The significance level."""
        points = self._average_per_case(_POINTS)
        self.wins = int((points > TIE_TOLERANCE).sum())
        """The number of cases that the candidate won."""
        self.losses = int((points < -TIE_TOLERANCE).sum())
        """The number of cases that the candidate lost."""
        self.ties = len(points) - self.wins - self.losses
        """The number of tied cases."""
        self._estimate = compute_paired_interval(points, alpha) if len(points) else None
        self._provisional_verdict: Verdict = self._estimate.get_verdict() if self._estimate else "not comparable"
        self.verdict: Verdict = self._provisional_verdict
        """The candidate's verdict: `better`, `worse`, `unclear` or `not comparable`."""
        if self._provisional_verdict in ("better", "worse"):
            worst_case_points = (
                pl.when(outcome="unknown")
                .then(-1.0 if self._provisional_verdict == "better" else 1.0)
                .otherwise(_POINTS)
            )
            if (
                compute_paired_interval(self._average_per_case(worst_case_points), alpha).get_verdict()
                != self._provisional_verdict
            ):
                self.verdict = "unclear"

    @property
    def summary(self) -> pl.DataFrame:
        """A single row of statistics.

        Columns:

        - `n`, `wins`, `ties`, `losses`: the number of cases with an outcome, and the candidate's results.
        - `winRate`, `low`, `high`, `p`: the win rate, its interval at `alpha` and its p-value. A tie counts as half, so
          0.5 means no preference.
        - `verdict`: the attribute of the same name.
        - `unknown`, `skipped`: the number of pairs with these outcomes.
        - `inconsistent`: the number of pairs on which the two orders disagreed.
        - `appErrors`: the number of pairs that an app error determined.
        """
        rate = self._estimate and self._estimate.rescale(0.5, 0.5)
        row = {"n": self.wins + self.ties + self.losses, "wins": self.wins, "ties": self.ties, "losses": self.losses}
        interval = {"winRate": rate.mean, "low": rate.low, "high": rate.high, "p": rate.p} if rate else {}
        counts = self.cases.select(
            unknown=(pl.col("outcome") == "unknown").sum(),
            skipped=(pl.col("outcome") == "skipped").sum(),
            inconsistent=(~pl.col("ordersAgree")).sum(),
            appErrors=pl.col("appError").sum(),
        )
        return pl.DataFrame([row | interval | {"verdict": self.verdict} | counts.row(0, named=True)], _SUMMARY_SCHEMA)

    @property
    def sentences(self) -> list[str]:
        """The verdict as a sentence, followed by any qualifications."""
        row, (old, new) = self.summary.row(0, named=True), (self.baseline.label, self.candidate.label)
        if not row["n"]:
            reason = "no pair of outputs could be judged" if self.cases.height else "they have no case in common"
            sentences = [f"{new} and {old} are not comparable: {reason}."]
        else:
            relation = "not clearly different from" if self.verdict == "unclear" else f"{self.verdict} than"
            sentences = [
                f"{new} is {relation} {old}: it won {format_count(self.wins, 'case')}, tied {self.ties:,} and lost "
                f"{self.losses:,}. Win rate {row['winRate']:.1%}, {100 * (1 - self.alpha):.3g}% interval "
                f"{row['low']:.1%} to {row['high']:.1%}."
            ]
        if row["unknown"]:
            effect = (
                f"could overturn the verdict {self._provisional_verdict}"
                if self.verdict != self._provisional_verdict
                else "is left out"
            )
            first_error = self.cases.filter(outcome="unknown").select(pl.coalesce("error", "reasoning")).item(0, 0)
            sentences.append(
                f"The outcome of {format_count(row['unknown'], 'pair')} is unknown, and {effect}: {first_error[:300]}"
            )
        notes = {
            "inconsistent": "The two orders disagreed on {}, counted as ties.",
            "appErrors": "An app error, which loses, decided {}.",
            "skipped": "The judge lacked its reference or context for {}.",
        }
        sentences += [note.format(format_count(row[name], "pair")) for name, note in notes.items() if row[name]]
        if self.unmatched.height:
            sentences.append(f"Left out: {format_count(self.unmatched.height, 'unmatched case')}.")
        return sentences

    def regressions(self) -> pl.DataFrame:
        """Return the pairs that the candidate lost.

        Returns:
            The rows of `cases` whose `outcome` is `loss`.
        """
        return self.cases.filter(outcome="loss")

    def improvements(self) -> pl.DataFrame:
        """Return the pairs that the candidate won.

        Returns:
            The rows of `cases` whose `outcome` is `win`.
        """
        return self.cases.filter(outcome="win")

    def chart(self) -> "alt.TopLevelMixin":
        """Build an Altair chart of the wins, ties and losses.

        Returns:
            The chart. Its `save` method writes it to a file.
        """
        return display.build_preference_chart(self)

    def to_dict(self) -> dict[str, Any]:
        """Return the preference as JSON-compatible data.

        Returns:
            `baselineRunId`, `candidateRunId`, the columns of `summary`, `usage`, and the rows of `cases` and
            `unmatched`.
        """
        runs = {"baselineRunId": self.baseline.id, "candidateRunId": self.candidate.id}
        tables = {"cases": self.cases.to_dicts(), "unmatched": self.unmatched.to_dicts()}
        return runs | self.summary.row(0, named=True) | {"usage": self.usage} | tables

    def _average_per_case(self, points: pl.Expr) -> FloatArray:
        means = self.cases.group_by("datasetCaseId", maintain_order=True).agg(points=points.mean())
        return means["points"].drop_nulls().to_numpy()

    def _build_blocks(self) -> Blocks:
        return display.build_preference_blocks(self)

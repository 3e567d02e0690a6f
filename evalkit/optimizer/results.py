"""`Optimization`: the result of a prompt search."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from evalkit.analysis.rendering import Blocks, Displayable
from evalkit.analysis.results.comparison import Comparison
from evalkit.analysis.results.prompt_diff import PromptDiff
from evalkit.analysis.statistics import Verdict
from evalkit.analysis.verdicts import VERDICT_SCHEMA
from evalkit.errors import format_count
from evalkit.optimizer.definitions import LIMIT_FIELDS, SearchSettings, SearchState, StopReason
from evalkit.prompts.prompt import Prompt
from evalkit.services.keywords import validate_method_keywords

if TYPE_CHECKING:
    import altair as alt

_HISTORY_SCHEMA = {
    "iteration": pl.Int64,
    "outcome": pl.String,
    **dict.fromkeys(("score", "best"), pl.Float64),
    "number": pl.Int64,
    **dict.fromkeys(("runId", "note"), pl.String),
}
_STOP_DESCRIPTIONS = {
    "targetScore": "it reached the target score of {target_score:g}",
    "noFailures": "no search case is left to learn from",
    "maxIterations": "it reached its limit of iterations, {max_iterations}",
    "patience": "none of the last proposals scored higher (patience={patience})",
    "maxCalls": "another iteration would exceed the budget of {max_calls:,} calls",
    "maxCost": "another iteration would exceed the budget of ${max_cost:g}",
}


@validate_method_keywords
class Optimization(Displayable):
    """The result of `ws.optimize`.

    Only the held-out comparison is evidence of a gain. The scores in `history` selected the winner, so they are biased.

    Args:
        search: The final state of the search.
        settings: The options of this call.
        original: The prompt version that the search started from.
        winner: The best candidate, or `None` if none scored higher than the original.
        build_comparison: A function that builds the comparison of the held-out runs.
    """

    def __init__(
        self,
        search: SearchState,
        settings: SearchSettings,
        original: Prompt,
        winner: Prompt | None,
        build_comparison: Callable[[], Comparison],
    ) -> None:
        self._search, self._settings, self._build_comparison = search, settings, build_comparison
        self.original = original
        """The prompt version that the search started from."""
        self.winner = winner
        """The best candidate, or `None` if none scored higher than the original.

        It is saved as a new version whatever the verdict, except in a dry run, where its `version` is `None`. Its
        `lineage` has the parent version, the evaluation, the proposer, the runs and the held-out result.
        """
        self.published = settings.publish and self.verdict == "better"
        """Whether this call published the winner."""
        self.calls = search.calls
        """The number of calls that the whole search made to the app, the judges and the proposer."""
        self.cost = search.cost
        """The cost of the whole search in US dollars, or `None` if a price is unknown."""

    @property
    def verdict(self) -> Verdict | None:
        """The verdict of the winner against the original on the held-out cases, or `None` without a winner."""
        return self._finding.get("verdict")

    @property
    def gain(self) -> float | None:
        """The winner's weighted score minus the original's on the held-out cases, or `None` without a winner."""
        return self._finding.get("delta")

    @property
    def summary(self) -> pl.DataFrame:
        """The held-out comparison as one row, or no row without a winner.

        It has the columns of a comparison's summary, such as `n`, `baseline`, `candidate`, `delta`, `low`, `high`, `p`,
        `verdict` and `alpha`.
        """
        return pl.DataFrame([self._finding] if self._finding else [], VERDICT_SCHEMA)

    @property
    def comparison(self) -> Comparison | None:
        """The comparison of the two held-out runs, or `None` without a winner.

        Its deciding score is `weighted score`, so its verdict equals `verdict`. Each metric also has a row.
        """
        return self._build_comparison() if self._finding else None

    @property
    def diff(self) -> PromptDiff | None:
        """The changes from the original to the winner, or `None` without a winner."""
        return None if self.winner is None else PromptDiff(self.original, self.winner)

    @property
    def history(self) -> pl.DataFrame:
        """A row for the original and for each proposal.

        The columns are `iteration`, `outcome` (`original`, `kept`, `discarded` or `rejected`), the `score` on the
        search cases, the `best` score so far, the run's `number` and `runId`, and a `note` with the proposer's
        reasoning or the reason for the rejection.
        """
        return build_history(self._search)

    @property
    def stop_reason(self) -> StopReason:
        """Why the search stopped: `targetScore`, `noFailures`, `maxIterations`, `patience`, `maxCalls` or `maxCost`."""
        assert self._search.stop_reason is not None
        return self._search.stop_reason

    @property
    def headline(self) -> str:
        """The result of the held-out comparison as one sentence."""
        default_headline = f"No candidate beat {self.original.label}, so the held-out cases were not used."
        return str(self._finding.get("sentence", default_headline))

    @property
    def notes(self) -> list[str]:
        """Sentences on why the search stopped, whether the winner was saved or published, and any caveats."""
        search = self._search
        notes = [f"The search stopped because {_STOP_DESCRIPTIONS[self.stop_reason].format(**search.limits)}."]
        if self.winner is not None:
            notes.append(self._describe_winner_status(self.winner))
        elif self.stop_reason not in ("noFailures", "targetScore"):
            notes.append("Repeat the call with a higher limit to resume the search.")
        if search.look > 1:
            earlier_uses = format_count(search.look - 1, "time")
            notes.append(
                f"Other searches of this prompt used some of these held-out cases {earlier_uses} "
                "before, so the interval is wider."
            )
        if search.limits != self._settings.model_dump(by_alias=False, include=set(LIMIT_FIELDS)):
            notes.append(
                "This search had already used its held-out cases, so it is over and the new limits have no effect. "
                "Another seed starts a new one."
            )
        return notes

    def chart(self) -> "alt.TopLevelMixin":
        """Return an Altair chart of each candidate's score on the search cases."""
        from evalkit.optimizer.views import build_history_chart

        return build_history_chart(self)

    def report(self, path: str | os.PathLike[str]) -> Path:
        """Write the result to one file.

        Args:
            path: The output file. Its extension selects the format: `.html`, `.md` or `.json`.

        Returns:
            The path of the file.

        Raises:
            EvalkitError: The extension is not supported, or the file cannot be written.
        """
        from evalkit.display.pages import write_page

        return write_page(self, Path(path), f"Optimizing {self.original.label}")

    def to_dict(self) -> dict[str, Any]:
        """Return the result as JSON data with camelCase keys, as `--json` prints it."""
        return {
            "searchId": self._search.search_id,
            "verdict": self.verdict,
            "gain": self.gain,
            "headline": self.headline,
            "notes": self.notes,
            "published": self.published,
            "calls": self.calls,
            "cost": self.cost,
            "stopReason": self.stop_reason,
            "summary": self.summary.to_dicts(),
            "heldOutRunIds": [run.run_id for run in self._search.held_out_runs],
            "original": self.original.to_dict(),
            "winner": self.winner and self.winner.to_dict(),
            "diff": self.diff and self.diff.text,
            "history": self.history.to_dicts(),
        }

    @property
    def _finding(self) -> dict[str, Any]:
        return self._search.finding or {}

    def _describe_winner_status(self, winner: Prompt) -> str:
        if winner.version is None:
            return "This was a dry run, so the winner is not saved."
        if self.published:
            return f"The winner is saved and published as {winner.label}."
        if self.verdict == "better":
            command = f"evalkit prompts publish {winner.slug} {winner.version}"
            return f"The winner is saved as {winner.label}. To publish it: {command}"
        return f"The winner is saved as {winner.label}, but it has not been shown to be better."

    def _build_blocks(self) -> Blocks:
        from evalkit.optimizer.views import build_optimization_blocks

        return build_optimization_blocks(self)


def build_history(search: SearchState) -> pl.DataFrame:
    """Return the frame that `Optimization.history` describes."""
    rows, best_score = [], None
    for iteration, step in enumerate(search.steps):
        run = step.run
        outcome = "rejected" if step.rejection else "running" if run is None else "discarded"
        if run and (best_score is None or round(run.score, 9) > round(best_score, 9)):
            outcome, best_score = "kept" if iteration else "original", run.score
        run_fields = (run.score, best_score, run.number, run.run_id) if run else (None, best_score, None, None)
        rows.append((iteration, outcome, *run_fields, step.rejection or step.reasoning))
    return pl.DataFrame(rows, _HISTORY_SCHEMA, orient="row")

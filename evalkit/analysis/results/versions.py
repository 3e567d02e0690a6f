"""The `Versions` result: several candidates compared with one baseline."""

import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from evalkit.analysis.rendering import Blocks, Displayable, display
from evalkit.analysis.results.comparison import Comparison
from evalkit.analysis.results.ranking import MAX_RANKED_RUNS, Ranking
from evalkit.analysis.results.run import Run
from evalkit.analysis.run_scores import RunScores
from evalkit.analysis.statistics import Verdict
from evalkit.analysis.verdicts import combine_verdicts, validate_alpha
from evalkit.errors import InvalidArgumentError

if TYPE_CHECKING:
    import altair as alt


class Versions(Displayable):
    """Comparisons of several candidates with one baseline.

    `alpha` is divided among the candidates, because otherwise one of many would appear better by chance. Get this
    result from `Workspace.compare` with a list of candidates. The constructor is internal.

    Args:
        baseline: The reference run.
        candidates: The runs to compare with `baseline`. Duplicates are ignored.
        primary: The scorers that determine each verdict. `None` selects the default of `Comparison`.
        cluster: A metadata field that groups dependent cases. `None` treats the cases as independent.
        alpha: The significance level over all candidates.
        include_changed: Whether to match cases whose input, reference or scored metadata differs.

    Example:
        >>> versions = ws.compare("v1", ["v2", "v3"])
        >>> versions.comparisons[0].regressions()
    """

    def __init__(
        self,
        baseline: Run,
        candidates: Sequence[Run],
        *,
        primary: str | Sequence[str] | None = None,
        cluster: str | None = None,
        alpha: float = 0.05,
        include_changed: bool = False,
    ) -> None:
        validate_alpha(alpha)
        if not (candidates := list(dict.fromkeys(candidates))):
            raise InvalidArgumentError("The list of candidates is empty. Pass at least one run to compare.")
        self.baseline = baseline
        """The reference run."""
        self.alpha = alpha
        """The significance level over all candidates."""
        self._primary, self._cluster, self._include_changed = primary, cluster, include_changed
        self._runs, baseline_scores = [baseline, *candidates], RunScores(baseline.stored)
        self.comparisons = [
            Comparison(
                baseline,
                run,
                primary=primary,
                cluster=cluster,
                alpha=alpha / len(candidates),
                include_changed=include_changed,
                run_scores=(baseline_scores, RunScores(run.stored)),
            )
            for run in candidates
        ]
        """The comparison of each candidate with the baseline, in the order of the candidates."""

    @cached_property
    def summary(self) -> pl.DataFrame:
        """A row for each candidate and score.

        Columns:

        - `run`, `runId`: the candidate's label and ID.
        - All the columns of `Comparison.summary`.
        """
        return pl.concat(_add_run_columns(diff, diff.summary) for diff in self.comparisons)

    @property
    def verdict(self) -> Verdict:
        """The first of `worse`, `not comparable`, `better` and `unclear` that any candidate has."""
        return combine_verdicts(diff.verdict for diff in self.comparisons)

    @property
    def can_rank(self) -> bool:
        """Whether `ranking` is available, which requires 2 to 50 distinct runs including the baseline."""
        return 2 <= len(set(self._runs)) <= MAX_RANKED_RUNS

    @cached_property
    def ranking(self) -> Ranking:
        """The ranking of the baseline and the candidates, in which each run is compared with every other."""
        return Ranking(
            self._runs,
            primary=self._primary,
            cluster=self._cluster,
            alpha=self.alpha,
            include_changed=self._include_changed,
        )

    def slices(self, field: str | Sequence[str] | None = None, *, scorer: str | None = None) -> pl.DataFrame:
        """Compare each candidate with the baseline within each value of a metadata field.

        Args:
            field: A metadata field, or a list of them. `None` searches all fields.
            scorer: A scorer or score name. `None` selects the primary scores.

        Returns:
            The rows of each `Comparison.slices`, preceded by the candidate's `run` and `runId`.

        Raises:
            InvalidArgumentError: No case has `field`.
            NotFoundError: `scorer` does not exist.
        """
        return pl.concat(_add_run_columns(diff, diff.slices(field, scorer=scorer)) for diff in self.comparisons)

    def chart(self, *, scorer: str | None = None) -> "alt.TopLevelMixin":
        """Build an Altair chart of each candidate's changes with their intervals.

        Args:
            scorer: A scorer or score name. `None` selects every score.

        Returns:
            The chart. Its `save` method writes it to a file.

        Raises:
            NotFoundError: `scorer` does not exist.
        """
        return display.build_versions_chart(self, scorer=scorer)

    def report(self, path: str | os.PathLike[str], *, slices: Sequence[str] | None = None) -> Path:
        """Write a report of all the comparisons as one file that opens offline.

        Args:
            path: The output file. Its extension selects the format: `.html`, `.md` or `.json`.
            slices: The metadata fields to slice by. With `None`, HTML and Markdown search all fields, and JSON has no
                slices.

        Returns:
            The path of the file.

        Raises:
            InvalidArgumentError: The extension is not supported.
            StorageError: The file could not be written.
        """
        return display.write_versions_report(self, Path(path), slices)

    def export(self, path: str | os.PathLike[str]) -> Path:
        """Write the rows of each `Comparison.cases` to one file, preceded by the candidate's `run` and `runId`.

        Args:
            path: The output file. Its extension selects the format: `.parquet`, `.ndjson`, `.jsonl`, `.csv` or `.xlsx`.

        Returns:
            The path of the file.

        Raises:
            InvalidArgumentError: The extension is not supported.
            StorageError: The file could not be written.
        """
        from evalkit.formats.export import compute_batch_rows, export_frames

        frames = (
            _add_run_columns(diff, rows)
            for diff in self.comparisons
            for rows in diff.batches(compute_batch_rows(diff.baseline.stored, diff.candidate.stored))
        )
        return export_frames(frames, path)

    def to_dict(self) -> dict[str, Any]:
        """Return the comparisons as JSON-compatible data.

        Returns:
            The keys `verdict`, `summary` and `comparisons`, which has each `Comparison.to_dict()`.
        """
        comparisons = [diff.to_dict() for diff in self.comparisons]
        return {"verdict": self.verdict, "summary": self.summary.to_dicts(), "comparisons": comparisons}

    def _build_blocks(self) -> Blocks:
        return display.build_versions_blocks(self)


def _add_run_columns(diff: Comparison, rows: pl.DataFrame) -> pl.DataFrame:
    labelled_rows = rows.with_columns(run=pl.lit(diff.candidate.label), runId=pl.lit(diff.candidate.id))
    return labelled_rows.select("run", "runId", *rows.columns)

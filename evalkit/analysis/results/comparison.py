"""The `Comparison` result: two runs, compared case by case."""

import math
import os
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import polars as pl

from evalkit.analysis import case_deltas
from evalkit.analysis.alignment import align_scores
from evalkit.analysis.differences import compute_differences
from evalkit.analysis.failures import compare_errors
from evalkit.analysis.label_sample import find_label_scorers
from evalkit.analysis.matching import match_cases
from evalkit.analysis.metadata_fields import assign_cluster_ids, read_matched_fields
from evalkit.analysis.paired_scores import PairedScores, ScoreComparison
from evalkit.analysis.rendering import Blocks, Displayable, display
from evalkit.analysis.results.case_pair import CasePair, read_case_pair
from evalkit.analysis.results.classification import Classification, compare_classifications
from evalkit.analysis.results.run import Run
from evalkit.analysis.run_scores import RunScores, resolve_score_names
from evalkit.analysis.slices import compare_slices
from evalkit.analysis.statistics import Verdict
from evalkit.analysis.usage import compare_usage
from evalkit.analysis.verdicts import (
    VERDICT_SCHEMA,
    build_verdict_row,
    combine_verdicts,
    format_verdict,
    list_run_notes,
    sort_by_priority,
    validate_alpha,
)
from evalkit.errors import InvalidArgumentError, format_count, format_list

if TYPE_CHECKING:
    import altair as alt


class Comparison(Displayable):
    """A paired comparison of two runs, with a verdict for each score.

    Cases are matched by `datasetCaseId`. A verdict is `better`, `worse`, `unclear` or `not comparable`, and `unclear`
    does not mean equal. The scores are read once, when the comparison is created. Get a comparison from
    `Workspace.compare`. The constructor is internal.

    Args:
        baseline: The reference run.
        candidate: The run that is evaluated against `baseline`.
        primary: The scorers that determine `verdict`. `None` selects all of them, except labels that no case has in
            both runs.
        cluster: A metadata field that groups dependent cases. `None` treats the cases as independent.
        alpha: The significance level, which is divided among the primary scores.
        include_changed: Whether to match cases whose input, reference or scored metadata differs.
        run_scores: The scores of both runs, if they are already loaded. `None` reads them.

    Example:
        >>> diff = ws.compare("v1", "v2")
        >>> print(diff.headline)
        >>> diff.regressions(limit=5)
    """

    def __init__(
        self,
        baseline: Run,
        candidate: Run,
        *,
        primary: str | Sequence[str] | None = None,
        cluster: str | None = None,
        alpha: float = 0.05,
        include_changed: bool = False,
        run_scores: tuple[RunScores, RunScores] | None = None,
    ) -> None:
        validate_alpha(alpha)
        self.baseline = baseline
        """The reference run."""
        self.candidate = candidate
        """The run that is evaluated against the baseline."""
        self.alpha = alpha
        """The significance level, which is divided among the primary scores."""
        self.cluster = cluster
        """The metadata field that groups dependent cases, or `None`."""
        # The private attributes are internal to evalkit: slices, gates, views and charts also read them.
        self.run_scores = run_scores or (RunScores(baseline.stored), RunScores(candidate.stored))
        self.matching = match_cases(*self.run_scores, include_changed=include_changed)
        self.columns, self._incompatibility_reasons = align_scores(*self.run_scores, self.matching)
        self.paired_scores = {
            name: PairedScores.from_columns(*columns, self.matching) for name, columns in self.columns.items()
        }
        self.primary = self.scores_named(primary or self._list_default_primary())
        """The names of the scores that determine `verdict`."""
        is_clustered = cluster is not None and len(self.matching.case_ids)
        self.clusters = assign_cluster_ids(self.fields([str(cluster)]).to_series()) if is_clustered else None

    @cached_property
    def summary(self) -> pl.DataFrame:
        """A row for each score.

        Columns:

        - `scorer`: the score name.
        - `n`: the number of cases with a score in both runs.
        - `baseline`, `candidate`: the means over those cases, which can differ from each run's own mean.
        - `delta`, `low`, `high`: candidate minus baseline in the score's own units, and its interval at `alpha`.
        - `p`: the p-value, without correction for multiple comparisons.
        - `improved`, `regressed`: the number of cases that changed in each direction.
        - `verdict`: `better`, `worse`, `unclear` or `not comparable`.
        - `unknown`: the number of cases with a scorer error, an unanswered or pending call, or a skip in one run only.
        - `detectable`: for `unclear`, the smallest true change that these cases would detect with 80% power.
        - `alpha`: the significance level of this score.
        - `note`: a qualification of the verdict, or the reason that the score is not comparable.
        - `primary`: whether the score determines the overall verdict.
        """
        rows = self.judged({name: self.alpha_for(name) for name in self._incompatibility_reasons})
        return rows.with_columns(primary=pl.col("scorer").is_in(self.primary))

    def judged(self, alphas: Mapping[str, float]) -> pl.DataFrame:
        """Compare scores at specific significance levels. This serves charts and reports, and may change.

        Args:
            alphas: The significance level for each score name.

        Returns:
            A row for each of these scores, with the columns of `summary` except `primary`.
        """
        rows = []
        for name, alpha in alphas.items():
            reason = self._incompatibility_reasons[name]
            comparison = (
                ScoreComparison("not comparable")
                if reason
                else self.paired_scores[name].compare_means(alpha, self.clusters)
            )
            row = build_verdict_row(comparison, alpha, clustered=self.cluster is not None, reason=reason)
            rows.append(row | {"scorer": name})
        return pl.DataFrame(rows, schema={"scorer": pl.String, **VERDICT_SCHEMA})

    def alpha_for(self, scorer: str) -> float:
        """Return the significance level of one score. This serves charts and reports, and may change.

        Args:
            scorer: The score name.

        Returns:
            `alpha` divided by the number of comparable primary scores, or `alpha` itself for any other score.
        """
        comparable_names = [name for name in self.primary if name in self.paired_scores]
        return self.alpha / len(comparable_names) if scorer in comparable_names else self.alpha

    @property
    def verdict(self) -> Verdict:
        """The first of `worse`, `not comparable`, `better` and `unclear` that any primary score has."""
        return combine_verdicts(self.summary.filter("primary")["verdict"])

    @property
    def sentences(self) -> list[str]:
        """Each score's verdict as a sentence, with the primary scores first and `worse` before other verdicts."""
        rows = sort_by_priority(self.summary).iter_rows(named=True)
        old, new = (run_scores.record for run_scores in self.run_scores)
        subject = new.label if new.name == old.name else new.name
        sentences = [format_verdict(subject, row, self.paired_scores.get(row["scorer"])) for row in rows]
        return sentences or ["Neither run has scores. Add scorers with `ws.score` or `evalkit score`."]

    @property
    def headline(self) -> str:
        """The first of `sentences`."""
        return self.sentences[0]

    @property
    def notes(self) -> list[str]:
        """Warnings about the whole comparison: an incomplete run, failed calls and unmatched cases."""
        notes = [note for run_scores in self.run_scores for note in list_run_notes(run_scores)]
        if self.baseline == self.candidate:
            notes = ["The baseline and the candidate are the same run.", *dict.fromkeys(notes)]
        for cause, count in self.unmatched["cause"].value_counts(sort=True).iter_rows():
            notes.append(f"Left out: {format_count(count, 'case')}, {cause}.")
        return notes

    @property
    def unmatched(self) -> pl.DataFrame:
        """A row for each case that is excluded from the comparison.

        Columns:

        - `datasetCaseId`: the case.
        - `cause`: `only in baseline`, `only in candidate`, `input changed`, `reference changed`, or the scored metadata
          that changed, such as `metadata.gold changed`.
        """
        return self.matching.unmatched

    @cached_property
    def moves(self) -> pl.DataFrame:
        """The numeric part of `cases`, which reads no text. This serves charts and reports, and may change.

        Columns:

        - `match`: the index of the matched case.
        - `scorer`, `baseline`, `candidate`, `delta`, `change`: as in `cases`.
        - `gain`: `delta` divided by the score's range, and signed so that positive is better.
        """
        return pl.concat(
            [
                pl.DataFrame(schema=case_deltas.CASE_DELTA_SCHEMA),
                *map(case_deltas.compute_case_deltas, self.paired_scores.values()),
            ]
        )

    @property
    def cases(self) -> pl.DataFrame:
        """A row for each matched case and comparable score.

        With repeats, a regressed case shows the baseline's best repeat and the candidate's worst. An improved case
        shows the opposite.

        Columns:

        - `datasetCaseId`, `scorer`: the case and the score name.
        - `baseline`, `candidate`, `delta`: each run's mean over the case's repeats, and candidate minus baseline.
        - `change`: `improved`, `regressed`, `same`, `unknown` or `not scored`.
        - `input`, `expectedOutput`, `metadata`: the candidate's version of the case.
        - `baselineOutput`, `baselineReasoning`, `baselineError`, `baselineRepeat`: the repeat that is shown. The
          reasoning is the scorer's error message if it failed.
        - `baselinePasses`, `baselineJudged`: the number of repeats that passed, and that passed or failed.
        - `candidateOutput` and so on: the same six columns for the candidate.
        - `inputType`, `expectedOutputType`, `baselineOutputType`, `candidateOutputType`: the encoding of each value, as
          in `Run.results`.
        """
        return self.detail(self.moves.sort("match", maintain_order=True))

    def regressions(self, scorer: str | None = None, *, limit: int | None = None) -> pl.DataFrame:
        """Return the cases that got worse, largest change first.

        Args:
            scorer: A scorer or score name. `None` selects every score.
            limit: The maximum number of rows. `None` returns all of them.

        Returns:
            The rows of `cases` whose `change` is `regressed`.

        Raises:
            NotFoundError: Neither run has `scorer`.

        Example:
            >>> diff.regressions("exact_match", limit=5)
        """
        return self._select_changed_cases("regressed", scorer, limit)

    def improvements(self, scorer: str | None = None, *, limit: int | None = None) -> pl.DataFrame:
        """Return the cases that got better, largest change first.

        Args:
            scorer: A scorer or score name. `None` selects every score.
            limit: The maximum number of rows. `None` returns all of them.

        Returns:
            The rows of `cases` whose `change` is `improved`.

        Raises:
            NotFoundError: Neither run has `scorer`.
        """
        return self._select_changed_cases("improved", scorer, limit)

    def detail(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Read the text columns for rows of `moves`. This serves charts and reports, and may change.

        Args:
            rows: A selection of the rows of `moves`.

        Returns:
            The corresponding rows of `cases`.
        """
        return case_deltas.add_case_details(self, rows)

    def case(self, case_id: str | int, scorer: str | None = None) -> CasePair:
        """Return one case in both runs.

        Args:
            case_id: The case's `datasetCaseId`.
            scorer: With repeats, the two repeats that differ most on this scorer are shown. `None` considers every
                score, and prefers a regression.

        Returns:
            An object whose `baseline` and `candidate` are what `Run.case` returns, and whose `scores` has the case's
            rows of `cases`.

        Raises:
            NotFoundError: Either run lacks the case, or neither has `scorer`.

        Example:
            >>> diff.case("T-017")
        """
        return read_case_pair(self, case_id, scorer)

    def slices(self, field: str | Sequence[str] | None = None, *, scorer: str | None = None) -> pl.DataFrame:
        """Compare the runs within each value of a metadata field.

        `alpha` is divided among all the slices of one call, so a single field has more power than the search.

        - A slice needs 10 cases. A smaller slice shows its means without a verdict, and the search omits it.
        - A field with more than 12 distinct numbers, also as text, is binned at its quartiles.
        - A list is sliced by element, so a case can be in several slices. An object is a single value.
        - Cases without a value form the slice `(none)`.
        - The search skips a field with more than 100 slices. It also skips a field that differs between the runs in
          more than 5% of the cases, as imported columns that describe the output do.

        Args:
            field: A metadata field, or a list of them. `None` searches all fields, and lists the slices with
                `standsOut` first and `worse` before other verdicts.
            scorer: A scorer or score name. `None` selects the primary scores.

        Returns:
            A row for each slice and score, with `field`, `value` and the columns of `summary` except `primary`. `rest`
            is the delta over all other cases. `standsOut` is true if the verdict is `better` or `worse` and the
            interval also excludes the overall delta.

        Raises:
            InvalidArgumentError: No case has `field`.
            NotFoundError: Neither run has `scorer`.

        Example:
            >>> diff.slices("language")
        """
        return compare_slices(self, field, scorer)

    @cached_property
    def usage(self) -> pl.DataFrame:
        """A row for each recorded usage metric, paired by case. Lower is better. It does not affect `verdict`.

        Columns:

        - `metric`: `durationMs`, `inputTokens`, `outputTokens` or `cost`.
        - `n`, `baseline`, `candidate`, `delta`, `low`, `high`, `p`, `improved`, `regressed`, `verdict`, `unknown`,
          `detectable`, `alpha`, `note`: as in `summary`, for the mean per call.
        - `appErrors`: the number of app errors in both runs. They count only in the totals.
        - `baselineP50`, `candidateP50`, `baselineP95`, `candidateP95`: percentiles over the matched cases' calls.
        - `baselineTotal`, `candidateTotal`: the sums over the matched cases' calls.
        """
        return compare_usage(self.run_scores, self.matching, self.alpha, self.clusters)

    @property
    def errors(self) -> pl.DataFrame:
        """A row for each kind of error in either run.

        Columns:

        - `source`, `scorer`, `kind`: as in `Run.errors`.
        - `baseline`, `candidate`: the number of occurrences in each run.
        - `message`: the first line of an example, from the candidate if it has one.
        """
        return compare_errors(self.baseline.stored, self.candidate.stored)

    @property
    def differences(self) -> pl.DataFrame:
        """A row for each setting that differs between the runs.

        It covers the app, commit, dataset, input overrides, prompts, scorer versions and run options. A function app
        also has a row for each function or constant that changed.

        Columns:

        - `what`: the name of the setting.
        - `baseline`, `candidate`: its value or source code in each run, as text, or null if the run lacks it.
        """
        return compute_differences(*(run_scores.record for run_scores in self.run_scores))

    def classification(self, field: str | None = None) -> Classification:
        """Treat outputs and references as class labels, and compare per-class metrics and macro-F1.

        Args:
            field: A JMESPath expression, such as `"result.team"`, that extracts the label from structured values and
                JSON text. `None` uses the whole value.

        Returns:
            The change in macro-F1 with a verdict, and each run's per-class metrics and confusion matrix.

        Raises:
            InvalidArgumentError: `field` is not a valid expression.
            DataFormatError: No case has both a reference and an output, a case has several references, or there are
                more than 1,000 classes.
        """
        return compare_classifications(self.run_scores, self.matching, field, self.alpha, self.clusters)

    def cases_needed(self, change: float, scorer: str | None = None) -> pl.DataFrame:
        """Estimate the number of cases that would detect a true change with 80% power.

        Args:
            change: The size of the change in the score's own units, such as 0.02 for two percentage points.
            scorer: A scorer or score name. `None` selects every comparable score.

        Returns:
            A row for each score, with `scorer`, `change`, `n` (the current case count) and `casesNeeded`, which is null
            if it cannot be estimated.

        Raises:
            InvalidArgumentError: `change` is zero, is not finite, or exceeds the range of every score.
            NotFoundError: Neither run has `scorer`.

        Example:
            >>> diff.cases_needed(0.02)
        """
        max_range_width = max(
            (pairs.range_width if pairs.range else math.inf for pairs in self.paired_scores.values()), default=math.inf
        )
        if not 0 < abs(change) < math.inf or abs(change) > max_range_width:
            raise InvalidArgumentError(
                f"change={change} is out of range. Pass a nonzero difference within the score's range, "
                "such as 0.02 for two percentage points."
            )
        rows = [
            (name, change, n, self.paired_scores[name].estimate_required_cases(change, alpha, self.clusters))
            for name, n, alpha in self.summary.select("scorer", "n", "alpha").iter_rows()
            if name in self.paired_scores and name in self.scores_named(scorer)
        ]
        schema = {"scorer": pl.String, "change": pl.Float64, "n": pl.Int64, "casesNeeded": pl.Int64}
        return pl.DataFrame(rows, schema=schema, orient="row")

    def fields(self, names: Sequence[str] | None = None) -> pl.DataFrame:
        """Read the metadata of the matched cases. This serves charts and reports, and may change.

        Args:
            names: The metadata fields. `None` selects every field except those that differ between the runs.

        Returns:
            A row for each matched case, and a column for each field.

        Raises:
            InvalidArgumentError: No case has one of the fields.
        """
        return read_matched_fields(self.run_scores, self.matching, names)

    def scores_named(self, scorer: str | Sequence[str] | None) -> list[str]:
        """Expand scorer names to score names. This serves charts and reports, and may change.

        Args:
            scorer: A scorer or score name, or a list of them. `None` selects every score.

        Returns:
            The score names, with `scorer.key` for each key of a scorer that returns several scores.

        Raises:
            NotFoundError: Neither run has one of the scorers.
        """
        return resolve_score_names(scorer, self._incompatibility_reasons, "Neither run has a")

    def scorer_named(self, name: str) -> str:
        """Validate that a name identifies exactly one score. This serves charts and reports, and may change.

        Args:
            name: The score name.

        Returns:
            `name`.

        Raises:
            NotFoundError: Neither run has the score.
            InvalidArgumentError: `name` is a scorer that returns several scores.
        """
        if name not in (score_names := self.scores_named(name)):
            raise InvalidArgumentError(
                f'The scorer "{name}" returns several scores. Name one of them: {format_list(score_names)}.'
            )
        return name

    def to_dict(self, limit: int | None = 20) -> dict[str, Any]:
        """Return the comparison as JSON-compatible data.

        Args:
            limit: The maximum number of regressions, and of unmatched cases. `None` includes all of them.

        Returns:
            The keys `verdict`, `headline`, `sentences`, `notes`, `alpha`, `cluster`, `baseline`, `candidate`,
            `matchedCases` and `unmatchedCases`, and the rows of `summary`, `usage`, `errors`, `differences`,
            `unmatched` and `regressions`.
        """
        return {
            "verdict": self.verdict,
            "headline": self.headline,
            "sentences": self.sentences,
            "notes": self.notes,
            "alpha": self.alpha,
            "cluster": self.cluster,
            "baseline": self.baseline.to_dict(),
            "candidate": self.candidate.to_dict(),
            "matchedCases": len(self.matching.case_ids),
            "unmatchedCases": self.unmatched.height,
            "summary": self.summary.to_dicts(),
            "usage": self.usage.to_dicts(),
            "errors": self.errors.to_dicts(),
            "differences": self.differences.to_dicts(),
            "unmatched": self.unmatched.slice(0, limit).to_dicts(),
            "regressions": self.regressions(limit=limit).to_dicts(),
        }

    def chart(
        self,
        kind: Literal["deltas", "slices", "cases", "flips", "scatter", "distribution"] = "deltas",
        *,
        scorer: str | None = None,
        field: str | None = None,
    ) -> "alt.TopLevelMixin":
        """Build an Altair chart of the comparison.

        | `kind` | Content |
        |---|---|
        | `"deltas"` | Each score's change with its interval. Scores in 0..1 share an axis, in percentage points |
        | `"slices"` | The same for each slice: the 30 clearest slices of at most 3 scores |
        | `"cases"` | The change in each case that changed, sorted, in at most 200 bars |
        | `"flips"` | Pass and fail in one run against the other. A case that passes some repeats is `flaky` |
        | `"scatter"` | Baseline against candidate, for a graded score |
        | `"distribution"` | A histogram of both runs' scores |

        Args:
            kind: The chart type.
            scorer: A scorer or score name. With `None`, a chart of a single score shows the one in `headline`.
            field: The metadata field of a `"slices"` chart. It also turns `"deltas"` into `"slices"`. `None` searches
                all fields.

        Returns:
            The chart. Its `save` method writes it to a file.

        Raises:
            NotFoundError: Neither run has `scorer`.
            InvalidArgumentError: `kind` is unknown or does not accept `field`, or no case has `field`.

        Example:
            >>> diff.chart("slices", field="kind").save("slices.svg")
        """
        return display.build_comparison_chart(self, kind, scorer=scorer, field=field)

    def report(
        self, path: str | os.PathLike[str], *, slices: str | Sequence[str] | None = None, max_cases: int = 1000
    ) -> Path:
        """Write a report as one file that opens offline.

        The report contains inputs and outputs, with known keys masked, and no traces. It stops adding cases at 15
        million characters, and truncates a text at 30,000 characters and a reasoning at 3,000. `export` writes every
        case in full.

        Args:
            path: The output file. `.html` has the verdicts, charts, slices, differences, errors, usage and a searchable
                table of cases. `.md` omits the charts and lists up to 20 regressions. `.json` has `to_dict(max_cases)`
                and `slices`.
            slices: The metadata fields to slice by. `None` searches all fields.
            max_cases: The maximum number of cases. The report keeps those that changed most, alternating between scores
                and directions, and states how many it omits.

        Returns:
            The path of the file.

        Raises:
            InvalidArgumentError: The extension is not supported, `max_cases` is negative, or no case has a field
                of `slices`.
            StorageError: The file could not be written.

        Example:
            >>> diff.report("v1-v2.html", slices=["kind"])
        """
        return display.write_comparison_report(self, Path(path), slices=slices, max_cases=max_cases)

    def export(self, path: str | os.PathLike[str]) -> Path:
        """Write the rows of `cases` to one file. The file cannot be imported as a run.

        Args:
            path: The output file. Its extension selects the format: `.parquet`, `.ndjson`, `.jsonl`, `.csv` or `.xlsx`.

        Returns:
            The path of the file.

        Raises:
            InvalidArgumentError: The extension is not supported.
            StorageError: The file could not be written.
        """
        from evalkit.formats.export import compute_batch_rows, export_frames

        return export_frames(self.batches(compute_batch_rows(self.baseline.stored, self.candidate.stored)), path)

    def batches(self, rows: int = 10_000) -> Iterator[pl.DataFrame]:
        """Iterate over `cases` in batches, for comparisons whose texts do not fit in memory.

        Args:
            rows: The maximum number of rows in a batch.

        Returns:
            An iterator of frames with the columns of `cases`.
        """
        ordered_rows = self.moves.sort("match", maintain_order=True)
        return map(self.detail, ordered_rows.iter_slices(rows) if ordered_rows.height else [ordered_rows])

    def _list_default_primary(self) -> list[str]:
        """List all scores except labels that no case has in both runs, so labelling one run keeps the verdict."""
        label_names = find_label_scorers(
            spec for run_scores in self.run_scores for spec in run_scores.scorer_specs.values()
        )
        paired_label_names = {
            name for name in label_names & self.paired_scores.keys() if self.paired_scores[name].has_scored_pair
        }
        return [name for name in self._incompatibility_reasons if name not in label_names - paired_label_names]

    def _select_changed_cases(self, change: str, scorer: str | None, limit: int | None) -> pl.DataFrame:
        rows = self.moves.filter(pl.col("scorer").is_in(self.scores_named(scorer)), change=change)
        return self.detail(rows.sort(-pl.col("gain").abs(), "match", maintain_order=True).slice(0, limit))

    def _build_blocks(self) -> Blocks:
        return display.build_comparison_blocks(self)

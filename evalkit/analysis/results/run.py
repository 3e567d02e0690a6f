"""The `Run` result: a read-only view of a stored run."""

import copy
import os
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import polars as pl

from evalkit.analysis.failures import summarize_errors
from evalkit.analysis.rendering import Blocks, Displayable, display
from evalkit.analysis.repeats import compute_pass_at_k, find_flaky_cases
from evalkit.analysis.results.case import Case, read_case
from evalkit.analysis.results.classification import Classification, evaluate_classification
from evalkit.analysis.run_scores import RunScores
from evalkit.analysis.summary import summarize_scores
from evalkit.analysis.usage import summarize_usage
from evalkit.definitions.runs import RunStatus
from evalkit.store.run import StoredRun
from evalkit.store.schemas import PUBLIC_RESULT_COLUMNS, PUBLIC_SCORE_COLUMNS

if TYPE_CHECKING:
    import altair as alt


class Run(Displayable):
    """The results and scores of one app on one dataset version.

    Every attribute reads the current state, so a run can be inspected while it is executing. Get a run from
    `Workspace.run`, `Workspace.get_run` or `Workspace.import_run`. The constructor is internal.

    Args:
        stored: The run's files in the workspace.

    Example:
        >>> run = ws.run(app, "tickets", scorers=["exact_match"], name="v2")
        >>> run.summary
    """

    def __init__(self, stored: StoredRun) -> None:
        self.stored = stored

    @property
    def id(self) -> str:
        """The unique ID, which is the `runId` column of every table."""
        return self.stored.id

    @property
    def number(self) -> int:
        """The sequence number within the workspace, starting at 1."""
        return self.stored.stored_record.number

    @property
    def name(self) -> str:
        """The name. Several runs may share one."""
        return self.stored.stored_record.name

    @property
    def label(self) -> str:
        """The name with the number, such as `v2 (#9)`."""
        return self.stored.stored_record.label

    @property
    def status(self) -> RunStatus:
        """The current status.

        - `running`: a process is executing the run.
        - `interrupted`: work remains and no process is executing it. `Workspace.recover` finishes it.
        - `completed`: every app call and score succeeded.
        - `partial`: some app calls or scorers failed, or some calls are unanswered.
        - `failed`: there is no output at all.
        - `cancelled`: the run was stopped permanently.
        """
        return self.stored.record.status

    @property
    def created_at(self) -> datetime | None:
        """The creation time, in UTC."""
        return self.stored.stored_record.created_at

    @property
    def tags(self) -> list[str]:
        """The tags, which `Workspace.tag` changes."""
        return list(self.stored.stored_record.tags)

    @property
    def metadata(self) -> dict[str, Any]:
        """A copy of the run's metadata, such as `gitCommit`, `inputOverrides` and `promptConfig`."""
        return copy.deepcopy(self.stored.stored_record.metadata)

    @property
    def dataset_version_id(self) -> str:
        """The ID of the dataset version that the run used."""
        return self.stored.stored_record.dataset_version_id

    @property
    def parent_run_id(self) -> str | None:
        """The ID of the run that this run is a rerun of, or `None`."""
        return self.stored.stored_record.parent_run_id

    @property
    def source_run_id(self) -> str | None:
        """The ID of the run whose outputs this run rescored, or `None`."""
        return self.stored.stored_record.source_run_id

    @property
    def results(self) -> pl.DataFrame:
        """A row for each case and repeat, in dataset order.

        Columns:

        - `runId`, `datasetCaseId`, `repeat`: identify the call. `repeat` starts at 0.
        - `input`: the value that the app received, after input overrides.
        - `expectedOutput`, `output`: the case's reference and the app's output.
        - `stage`: `queued`, `invoking`, `completed`, `error`, or `ambiguous` if the call was sent and no response was
          received.
        - `error`, `errorKind`: the message and kind of a failure.
        - `attempt`: the number of the latest attempt, which a retry increases.
        - `durationMs`, `inputTokens`, `outputTokens`, `cost`: the call's usage. `cost` is in US dollars.
        - `masked`: whether a secret was masked in the output or the trace.
        - `metadata`: the case's metadata, as a JSON object.
        - `inputType`, `expectedOutputType`, `outputType`: the encoding of each value, which is `text`, `json`, `anyOf`
          (a JSON list of acceptable answers) or null.
        """
        return self.stored.read_results(PUBLIC_RESULT_COLUMNS).select(pl.lit(self.id).alias("runId"), pl.all())

    @property
    def scores(self) -> pl.DataFrame:
        """A row for each case, repeat and score, in dataset order.

        An app error has a `failed` row with the worst score. An unanswered or unscored call has no row.

        Columns:

        - `runId`, `datasetCaseId`, `repeat`: identify the call.
        - `scorer`, `scorerVersion`: the score name, which is `scorer.key` for a scorer that returns several scores, and
          the scorer's version.
        - `status`: `passed`, `failed`, `completed` (a number without a threshold), `skipped` or `error`.
        - `score`, `passed`: the value and the pass/fail outcome. Each is null if there is none.
        - `reasoning`, `error`: the scorer's explanation, or its error message.
        - `attempt`: the attempt whose output was scored.
        - `details`: further data from the scorer, as JSON, such as a judge's tokens and cost.
        - `reusedFrom`: the ID of the run from which the score was copied, or null.
        """
        rows = self.stored.read_scores(["item", "slot", "key", *PUBLIC_SCORE_COLUMNS])
        # If a scorer with several keys returned none for an item, its keyless row is repeated for each key.
        names = rows.filter(pl.col("key").is_not_null()).select("slot", name="scorer", keyless=True).unique()
        return (
            rows.with_columns(keyless=pl.col("key").is_null())
            .join(names, on=["slot", "keyless"], how="left")
            .with_columns(scorer=pl.coalesce("name", "scorer"))
            .sort("item", "slot", "scorer")
            .select(pl.lit(self.id).alias("runId"), *PUBLIC_SCORE_COLUMNS)
        )

    @property
    def masked_count(self) -> int:
        """The number of results whose output or trace had a secret masked. `results["masked"]` identifies them."""
        return int(self.stored.read_results(["masked"])["masked"].sum())

    @property
    def summary(self) -> pl.DataFrame:
        """A row for each score. The repeats of a case are averaged first.

        Columns:

        - `scorer`: the score name.
        - `n`: the number of cases with a value.
        - `mean`, `low`, `high`: the mean and its 95% interval. An app error counts as the worst score, if the score has
          a range. Unknown and skipped scores are excluded.
        - `passRate`: the mean pass rate of the cases, or null for a score without a pass/fail outcome.
        - `meanScored`: the mean without app errors.
        - `appErrors`, `scorerErrors`, `unanswered`, `skipped`, `pending`: the number of calls in each state.
        """
        return summarize_scores(RunScores(self.stored))

    @property
    def usage(self) -> pl.DataFrame:
        """A row for each usage metric that was recorded. Failed calls count only in `total` and `appErrors`.

        Columns:

        - `metric`: `durationMs`, `inputTokens`, `outputTokens` or `cost`.
        - `n`: the number of cases with a value.
        - `mean`, `low`, `high`: the mean per call and its 95% interval.
        - `p50`, `p95`: the median and the 95th percentile of the calls.
        - `total`: the sum over all calls.
        - `appErrors`: the number of app errors.
        """
        return summarize_usage(RunScores(self.stored))

    @property
    def errors(self) -> pl.DataFrame:
        """A row for each kind of error, most frequent first.

        Columns:

        - `source`: `app`, `scorer`, or `unanswered` for a call that was throttled or received no response.
        - `scorer`: the score name, for a scorer error.
        - `kind`: the error kind, such as the exception's class name.
        - `count`: the number of occurrences.
        - `datasetCaseId`, `message`: the first occurrence, and the first line of its message.
        """
        return summarize_errors(self.stored)

    def flaky(self, scorer: str | None = None) -> pl.DataFrame:
        """Return the cases that passed on some repeats and failed on others, most evenly split first.

        Args:
            scorer: A scorer or score name. `None` selects every pass/fail score.

        Returns:
            A row for each flaky case and score, with `datasetCaseId`, `scorer`, `passes` (the repeats that passed) and
            `judged` (the repeats that passed or failed).

        Raises:
            NotFoundError: The run has no such `scorer`.
            InvalidArgumentError: No selected score has a pass/fail outcome.
        """
        return find_flaky_cases(RunScores(self.stored), scorer)

    def pass_at_k(self, scorer: str | None = None) -> pl.DataFrame:
        """Estimate pass@k and pass^k for each k up to the number of repeats.

        Args:
            scorer: A scorer or score name. `None` selects every pass/fail score.

        Returns:
            A row for each `scorer` and `k`. `n` is the number of cases with at least k scored repeats. `passAtK` is the
            probability that at least one of k repeats passes, and `passAllK` that all of them pass. Their 95% intervals
            are `passAtKLow`, `passAtKHigh`, `passAllKLow` and `passAllKHigh`.

        Raises:
            NotFoundError: The run has no such `scorer`.
            InvalidArgumentError: No selected score has a pass/fail outcome.
        """
        return compute_pass_at_k(RunScores(self.stored), scorer)

    def classification(self, field: str | None = None) -> Classification:
        """Treat outputs and references as class labels, and compute per-class metrics and macro-F1.

        Args:
            field: A JMESPath expression, such as `"result.team"`, that extracts the label from structured values and
                JSON text. `None` uses the whole value.

        Returns:
            The macro-F1, the precision, recall and F1 of each class, and the confusion matrix.

        Raises:
            InvalidArgumentError: `field` is not a valid expression.
            DataFormatError: No case has both a reference and an output, a case has several references, or there are
                more than 1,000 classes.

        Example:
            >>> run.classification().classes
        """
        return evaluate_classification(RunScores(self.stored), field)

    def case(self, case_id: str | int, repeat: int | None = None) -> Case:
        """Return everything that is stored for one case.

        Args:
            case_id: The case's `datasetCaseId`.
            repeat: The repeat to show at the top level, starting at 0. `None` selects the first.

        Returns:
            The case with its output, scores, trace, repeats and earlier attempts.

        Raises:
            NotFoundError: The run has no such case or repeat.

        Example:
            >>> run.case("T-017")["output"]
        """
        return read_case(self.stored, case_id, repeat)

    def to_dict(self) -> dict[str, Any]:
        """Return the run as JSON-compatible data.

        Returns:
            The columns of the run's row in `Workspace.runs`, with `cases` (the case count), `calls` (the call count by
            stage), `maskedResults` and the rows of `summary`.
        """
        run_scores = RunScores(self.stored)
        row = run_scores.record.model_dump(mode="json", exclude={"plan"})
        counts = {
            "cases": run_scores.cases.height,
            "calls": run_scores.stage_counts,
            "maskedResults": self.masked_count,
        }
        return row | counts | {"summary": summarize_scores(run_scores).to_dicts()}

    def chart(
        self, kind: Literal["means", "distribution", "latency"] = "means", *, scorer: str | None = None
    ) -> "alt.TopLevelMixin":
        """Build an Altair chart of the run.

        Args:
            kind: `"means"` plots each mean with its interval. `"distribution"` plots a histogram of each score, and
                `"latency"` a histogram of the call durations.
            scorer: A scorer or score name. `None` selects every score.

        Returns:
            The chart. Its `save` method writes it to a file.

        Raises:
            NotFoundError: The run has no such `scorer`.
            InvalidArgumentError: `kind` is unknown.
        """
        return display.build_run_chart(self, kind, scorer=scorer)

    def export(self, path: str | os.PathLike[str]) -> Path:
        """Write the run to one file, atomically, with a row for the latest attempt of each case and repeat.

        The file includes the prompts that the run used. Credentials are masked.

        Args:
            path: The output file. Its extension selects the format. `.parquet`, `.ndjson` and `.jsonl` preserve the
                whole run for `Workspace.import_run`. `.csv` and `.xlsx` preserve the results, scores and traces.

        Returns:
            The path of the file.

        Raises:
            InvalidArgumentError: The extension is not supported.
            StorageError: The file could not be written.

        Example:
            >>> run.export("v2.parquet")
        """
        from evalkit.formats.export import export_run

        return export_run(self.stored, path)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Run) and other.id == self.id

    def __hash__(self) -> int:
        return hash(self.id)

    def _build_blocks(self) -> Blocks:
        return display.build_run_blocks(self)

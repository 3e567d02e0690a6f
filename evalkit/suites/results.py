"""`Suite`: a handle to one suite run."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import polars as pl

from evalkit.analysis.rendering import Blocks, Displayable
from evalkit.analysis.results.comparison import Comparison
from evalkit.analysis.results.run import Run
from evalkit.analysis.run_scores import RunScores
from evalkit.definitions.names import require_known_name
from evalkit.definitions.runs import RunStatus
from evalkit.services.keywords import validate_method_keywords
from evalkit.store.directory import Store
from evalkit.store.registry import Registry
from evalkit.store.run import StoredRun
from evalkit.suites.definitions import SuitePart, SuiteRecord
from evalkit.suites.rollups import SuiteResults, select_baselines
from evalkit.suites.status import TREE_SCHEMA, build_tree_rows, compute_suite_status

if TYPE_CHECKING:
    import altair as alt


@validate_method_keywords
class Suite(Displayable):
    """A suite run: an ordinary run for each combination of task and version. Attributes read its current state.

    `ws.suites.run` and `ws.suites.get` return it.

    Args:
        store: The workspace's store.
        record: The stored record of the suite run.
    """

    def __init__(self, store: Store, record: SuiteRecord) -> None:
        self._store = store
        self.number = record.number
        """The suite run's number. Suite runs are numbered separately from other runs."""
        self.parts = record.parts
        """The task, version and run ID of each run."""
        self._stored_runs = {part.run_id: StoredRun(store, part.run_id) for part in record.parts}
        self._tree_row_cache: dict[str, tuple[object, list[dict[str, Any]]]] = {}

    @property
    def record(self) -> SuiteRecord:
        """The stored record, which is read again on each access."""
        return SuiteRecord.parse(Registry(self._store, "suite").get(str(self.number)).get_version().body)

    @property
    def name(self) -> str:
        """The suite run's name. The default is `Run#` and its number."""
        return self.record.name

    @property
    def label(self) -> str:
        """The name with the number, such as `release (#3)`."""
        return self.record.label

    @property
    def status(self) -> RunStatus:
        """The combined status of the runs.

        It is `running`, `interrupted` or `cancelled` if any run is, in that order. Otherwise it is `completed` or
        `failed` if every run is, and else `partial`.
        """
        return compute_suite_status([run.record.status for _, run in self.list_stored_runs()], len(self.parts))

    @property
    def runs(self) -> list[Run]:
        """The suite's runs, except those that were deleted."""
        return [Run(run) for _, run in self.list_stored_runs()]

    @property
    def tree(self) -> pl.DataFrame:
        """The status tree as a frame, with a row for each task, version and metric.

        `fetching` is the state of the app calls: `waiting`, `fetching`, `fetched`, `partial` (some outputs are missing)
        or `error` (all are). `state` is the metric's: `not started`, `waiting`, `evaluating`, `scored` (with its
        `mean`), `error` (no case could be scored) or `skipped` (it applies to no case).
        """
        return self.read_tree(check_liveness=True)

    def run(self, task: str, version: str) -> Run:
        """Return the run of one task and version, which every `Workspace` method accepts.

        Args:
            task: The task's name.
            version: The version's name.

        Returns:
            The run.

        Raises:
            NotFoundError: The suite has no such task or version.

        Example:
            >>> ws.gate(suite.run("billing", "v2"), baseline=suite.run("billing", "v1"))
        """
        require_known_name(task, [part.task for part in self.parts], "The suite has no task")
        run_ids = {part.version: part.run_id for part in self.parts if part.task == task}
        require_known_name(version, run_ids, f'The task "{task}" has no version')
        return Run(self._stored_runs[run_ids[version]])

    def compare(
        self,
        task: str,
        version: str,
        baseline: str | None = None,
        *,
        primary: str | Sequence[str] | None = None,
        cluster: str | None = None,
        alpha: float = 0.05,
        include_changed: bool = False,
    ) -> Comparison:
        """Compare two versions on one task, case by case.

        Args:
            task: The task's name.
            version: The candidate version.
            baseline: The baseline version. `None` uses the suite's baseline.
            primary: The scores that decide the verdict. `None` selects them as `ws.compare` does.
            cluster: A metadata field whose groups of cases are not independent. `None` treats cases as independent.
            alpha: The significance level.
            include_changed: Whether to also pair the cases whose input or reference differs between the runs.

        Returns:
            The comparison.

        Raises:
            NotFoundError: The suite has no such task or version.
        """
        candidate = self.run(task, version)
        module = next(part.module for part in self.parts if part.task == task)
        baseline_run = self.run(task, baseline or select_baselines(self.parts, self.record.baseline)[module])
        return Comparison(
            baseline_run, candidate, primary=primary, cluster=cluster, alpha=alpha, include_changed=include_changed
        )

    def results(self, baseline: str | Sequence[str] | None = None) -> SuiteResults:
        """Aggregate the scores by task, subgroup and group, and compare each version with its baseline.

        Args:
            baseline: The baseline version, or a list with one for the application and one for each module. `None`
                uses the `baseline` that the suite was run with, or else the first version.

        Returns:
            A snapshot of the results.

        Raises:
            NotFoundError: The suite has no version named `baseline`.
        """
        requested_names = [baseline] if isinstance(baseline, str) else list(baseline or ())
        for name in requested_names:
            require_known_name(name, [part.version for part in self.parts], "The suite has no version")
        baselines = select_baselines(self.parts, [*requested_names, *self.record.baseline])
        runs = {part.run_id: run for part, run in self.list_stored_runs()}
        return SuiteResults(self.label, self.parts, runs, baselines)

    def chart(self) -> "alt.TopLevelMixin":
        """Return an Altair heat map of the score of each task and version."""
        return self.results().chart()

    def to_dict(self) -> dict[str, Any]:
        """Return the suite run's number, name, Criteria, creation time, status and tree as JSON data."""
        fields = self.record.model_dump(mode="json", exclude={"parts", "baseline"})
        return fields | {"status": self.status, "tree": self.tree.to_dicts()}

    def read_tree(self, *, check_liveness: bool) -> pl.DataFrame:
        """Read `tree`.

        Args:
            check_liveness: Whether to probe the lock of each `running` run to detect that its process has exited.

        Returns:
            The frame that `tree` describes.
        """
        rows = [row for part in self.parts for row in self._read_tree_rows(part, check_liveness)]
        return pl.DataFrame(rows, TREE_SCHEMA)

    def list_stored_runs(self) -> list[tuple[SuitePart, StoredRun]]:
        """Return each part with its stored run, except those whose run was deleted."""
        return [(part, run) for part in self.parts if (run := self._stored_runs[part.run_id]).exists]

    def _read_tree_rows(self, part: SuitePart, check_liveness: bool) -> list[dict[str, Any]]:
        """Rows are cached until the run changes, because the live display reads them several times per second."""
        if not (run := self._stored_runs[part.run_id]).exists:
            return build_tree_rows(part, None)
        record = run.record if check_liveness else run.stored_record
        change_token = run.read_change_token()
        cache_key, rows = self._tree_row_cache.get(run.id, (None, []))
        if change_token is None or cache_key != (record, change_token):
            run_scores = RunScores(StoredRun(self._store, run.id))
            rows = build_tree_rows(part, run_scores)
            self._tree_row_cache[run.id] = (run_scores.record, change_token), rows
        return rows

    def _build_blocks(self) -> Blocks:
        from evalkit.suites.views import build_suite_blocks

        return build_suite_blocks(self)

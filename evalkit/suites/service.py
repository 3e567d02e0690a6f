"""`ws.suites`: runs a Criteria against several versions, and manages the resulting suite runs."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from typing import Any

import polars as pl

from evalkit.analysis.results.estimate import CostEstimator, RunEstimate
from evalkit.definitions.names import require_known_name
from evalkit.definitions.requests import DEFAULT_CONCURRENCY, DEFAULT_REPEATS
from evalkit.definitions.run_metadata import RunMetadata
from evalkit.definitions.runs import RunRecord
from evalkit.errors import NotFoundError, RunStateError, format_count, format_suggestion, warn_caller
from evalkit.execution import control, recovery
from evalkit.execution.planning import prepare_scorers
from evalkit.execution.remote.batches import validate_executor
from evalkit.execution.runner import Runner
from evalkit.execution.startup import create_run
from evalkit.scorers.base import Scorer
from evalkit.scorers.resolution import resolve_scorers
from evalkit.services.argument_types import AppLike, ExecutorLike, Names, ScorersLike
from evalkit.services.keywords import to_list, validate_method_keywords
from evalkit.services.references import ReferenceResolver
from evalkit.services.runs import execute_run
from evalkit.store.catalog import list_runs
from evalkit.store.registry import Registry
from evalkit.store.run import StoredRun
from evalkit.suites.criteria_service import CriteriaRef, SavedCriteria
from evalkit.suites.definitions import SuitePart, SuiteRecord, SuiteRequest
from evalkit.suites.planning import SuitePlanner, validate_http_mappings
from evalkit.suites.results import Suite
from evalkit.suites.status import compute_suite_status
from evalkit.suites.views import display_suite_progress

SuiteRef = Suite | int | str
"""A `Suite`, or its number or name."""
VersionSelection = AppLike | Sequence[AppLike] | Mapping[str, AppLike]
"""A version name or an app, a list of those, or a dict from new version names to apps."""

_LIST_SCHEMA: dict[str, Any] = {
    "number": pl.Int64,
    **dict.fromkeys(("name", "criteria", "status"), pl.String),
    "createdAt": pl.Datetime("us", "UTC"),
    **dict.fromkeys(("tasks", "runs"), pl.Int64),
}


@validate_method_keywords
class Suites:
    """The workspace's suite runs, available as `ws.suites`.

    Args:
        resolver: The workspace's resolver of app and scorer references.
    """

    def __init__(self, resolver: ReferenceResolver) -> None:
        self._resolver = resolver
        self._store = resolver.store
        self._criteria = SavedCriteria(resolver)
        self._registry = Registry(self._store, "suite")

    def run(
        self,
        criteria: CriteriaRef = None,
        *,
        versions: VersionSelection | None = None,
        modules: Mapping[str, VersionSelection] | None = None,
        tasks: Names | None = None,
        metrics: Names | Mapping[str, Names] | None = None,
        outputs_only: bool = False,
        baseline: Names | None = None,
        name: str | None = None,
        sample: int | None = None,
        seed: int = 0,
        repeats: int = DEFAULT_REPEATS,
        concurrency: int = DEFAULT_CONCURRENCY,
        timeout: float | None = None,
        rate_limit: float | None = None,
        executor: ExecutorLike | None = None,
        progress: bool | None = None,
    ) -> Suite:
        """Run each task of a Criteria against each version.

        Every version of a task gets the same cases and scorers. The runs execute one at a time, so `concurrency` and
        `rate_limit` apply to the suite as a whole. A suite has at most 500 runs.

        If neither `versions` nor `modules` is passed, every version in the Criteria is selected. Otherwise only the
        named versions are, and a task with no selected version is omitted with a warning.

        Args:
            criteria: A saved Criteria's name or number, a file, a dict or a `Criteria`. `None` selects the default.
            versions: Versions of the application: names from the Criteria or apps, or a dict from new names to apps.
            modules: The same for each module, by module name. A name may also be a version of the registered app that
                has the module's name.
            tasks: The names of the tasks, subgroups or groups to run. `None` selects all.
            metrics: The names of the metrics to score now, for all tasks or as a dict by task. `None` selects all, as
                does a task that the dict omits. `score` adds the others later.
            outputs_only: Whether to call the apps without scoring their outputs.
            baseline: The version that the others are compared with, or a list with one for the application and one for
                each module. `None` selects the first version of each.
            name: The suite run's name. The default is `Run#` and its number.
            sample: The number of cases to draw at random for each task. `None` runs every case.
            seed: The seed of `sample`.
            repeats: App calls for each case.
            concurrency: Concurrent calls, for the app and for each scorer.
            timeout: Seconds for one app call. `None` uses the app's own timeout, if it has one.
            rate_limit: App calls per second. `None` uses the app's own rate limit, if it has one.
            executor: A `concurrent.futures.Executor` or a Dask client for function apps and function scorers. `None`
                runs them in this process.
            progress: Whether to display the live status tree. `None` enables it in terminals and notebooks.

        Returns:
            The suite run. A failed call or score is recorded in it and does not raise.

        Raises:
            NotFoundError: A Criteria, task, version, module or metric does not exist.
            InvalidArgumentError: The Criteria has no tasks, or an HTTP version lacks a mapping that a metric needs:
                `output` for the whole output, `context` for retrieved context, or `usage` for tokens and cost.
            ConfigurationError: A metric's model has no API key or base URL. All errors precede the first app call.

        Example:
            >>> suite = ws.suites.run(versions={"v1": v1, "v2": v2}, modules={"router": ["r1", "r2"]})
        """
        request = _parse_request(
            versions=versions,
            modules=modules,
            tasks=tasks,
            metrics=metrics,
            outputs_only=outputs_only,
            baseline=baseline,
            name=name,
            sample=sample,
            seed=seed,
            repeats=repeats,
            concurrency=concurrency,
            timeout=timeout,
            rate_limit=rate_limit,
        )
        definition = self._criteria.get(criteria)
        planner = SuitePlanner(self._resolver, definition, request)
        # Preparing a scorer may call a model, so it follows the validation of every run and precedes storing any.
        prepared_runs = [prepare_scorers(self._store, run) for run in planner.prepare_runs(executor)]
        number = self._store.allocate_number("suiteRun")
        for note in planner.notes:
            warn_caller(note)
        with ExitStack() as locks:
            runners, parts = [], []
            for part, prepared_run in zip(planner.parts, prepared_runs, strict=True):
                run_name = f"{request.name or f'Suite {number}'} / {part.task} / {part.version}"
                metadata = RunMetadata(suite={"number": number, **part.coordinates})
                run_record = prepared_run.record.replace(name=run_name).merge_metadata(metadata)
                runner = create_run(self._store, replace(prepared_run, record=run_record))
                locks.callback(runner.release_lock)
                runners.append(runner)
                parts.append(part.replace(run_id=runner.run.id))
            record = SuiteRecord(
                number=number,
                name=request.name or f"Run#{number}",
                criteria=definition.name,
                created_at=datetime.now(UTC),
                baseline=request.baseline,
                parts=parts,
            )
            return _execute_runs(self._save_record(record), runners, executor, progress)

    def plan(
        self,
        criteria: CriteriaRef = None,
        *,
        versions: VersionSelection | None = None,
        modules: Mapping[str, VersionSelection] | None = None,
        tasks: Names | None = None,
        metrics: Names | Mapping[str, Names] | None = None,
        outputs_only: bool = False,
        baseline: Names | None = None,
        name: str | None = None,
        sample: int | None = None,
        seed: int = 0,
        repeats: int = DEFAULT_REPEATS,
        concurrency: int = DEFAULT_CONCURRENCY,
        timeout: float | None = None,
        rate_limit: float | None = None,
    ) -> RunEstimate:
        """Estimate the calls and cost of `run`. This validates as `run` does, and calls and stores nothing.

        Args:
            criteria: A saved Criteria's name or number, a file, a dict or a `Criteria`. `None` selects the default.
            versions: Versions of the application, as in `run`.
            modules: Versions of each module, as in `run`.
            tasks: The names of the tasks, subgroups or groups to run. `None` selects all.
            metrics: The names of the metrics to score, for all tasks or as a dict by task. `None` selects all.
            outputs_only: Whether to call the apps without scoring their outputs.
            baseline: The version that the others are compared with, as in `run`.
            name: The suite run's name.
            sample: The number of cases to draw at random for each task. `None` runs every case.
            seed: The seed of `sample`.
            repeats: App calls for each case.
            concurrency: Concurrent calls, for the app and for each scorer.
            timeout: Seconds for one app call.
            rate_limit: App calls per second.

        Returns:
            The estimate, with a row for each task and version.

        Raises:
            EvalkitError: `run` would reject these arguments.
        """
        request = _parse_request(
            versions=versions,
            modules=modules,
            tasks=tasks,
            metrics=metrics,
            outputs_only=outputs_only,
            baseline=baseline,
            name=name,
            sample=sample,
            seed=seed,
            repeats=repeats,
            concurrency=concurrency,
            timeout=timeout,
            rate_limit=rate_limit,
        )
        planner = SuitePlanner(self._resolver, self._criteria.get(criteria), request)
        estimator = CostEstimator(self._store)
        rows = [
            estimator.estimate_run(prepared_run.record) | part.coordinates
            for part, prepared_run in zip(planner.parts, planner.prepare_runs(), strict=True)
        ]
        return RunEstimate(rows, planner.notes)

    def list(self) -> pl.DataFrame:
        """List the suite runs, newest first.

        Returns:
            A row for each, with `number`, `name`, `criteria`, `status`, `createdAt`, and its `tasks` and `runs` counts.
        """
        run_statuses = dict(list_runs(self._store).select("runId", "status").iter_rows())
        rows = []
        for record in self._load_records():
            statuses = [run_statuses[part.run_id] for part in record.parts if part.run_id in run_statuses]
            task_count, run_count = len({part.task for part in record.parts}), len(record.parts)
            status = compute_suite_status(statuses, run_count)
            rows.append((record.number, record.name, record.criteria, status, record.created_at, task_count, run_count))
        return pl.DataFrame(rows, _LIST_SCHEMA, orient="row")

    def get(self, suite: SuiteRef) -> Suite:
        """Find a suite run.

        Args:
            suite: Its number, or its name, which selects the newest suite run with that name.

        Returns:
            The suite run.

        Raises:
            NotFoundError: `suite` does not exist.
        """
        if isinstance(suite, Suite):
            return suite
        records, number = self._load_records(), str(suite).removeprefix("Run#").removeprefix("#")
        matches = [record for record in records if str(record.number) == number]
        matches += [record for record in records if record.name == suite]
        if not matches:
            hint = format_suggestion(suite, [record.name for record in records]) or " `evalkit suite list` lists them."
            raise NotFoundError(f'There is no suite run "{suite}" in {self._store.path}.{hint}')
        return Suite(self._store, matches[0])

    def rename(self, suite: SuiteRef, name: str) -> Suite:
        """Rename a suite run.

        Args:
            suite: A `Suite`, or its number or name.
            name: The new name.

        Returns:
            The suite run.

        Raises:
            EvalkitError: `name` is empty, or `suite` does not exist.
        """
        validated_name = SuiteRequest.parse({"name": name or ""}, "A suite run's name can't be empty").name
        return self._save_record(self.get(suite).record.replace(name=validated_name))

    def score(
        self,
        suite: SuiteRef,
        metrics: Names | None = None,
        *,
        tasks: Names | None = None,
        scorers: ScorersLike | None = None,
        executor: ExecutorLike | None = None,
        progress: bool | None = None,
    ) -> Suite:
        """Score the metrics that were not started. No app is called.

        Args:
            suite: A `Suite`, or its number or name.
            metrics: The names of the metrics to score. `None` selects all that were not started.
            tasks: The names of the tasks to score. `None` selects all.
            scorers: The metrics that cannot be imported, such as those that a notebook defined before a restart.
            executor: A `concurrent.futures.Executor` or a Dask client for function apps and function scorers. `None`
                runs them in this process.
            progress: Whether to display the live status tree. `None` enables it in terminals and notebooks.

        Returns:
            The same suite run.

        Raises:
            NotFoundError: The suite has no such task or metric.
            RunStateError: A run is still running, or all were cancelled or deleted. No run is changed.
        """
        suite, metric_names, task_names = self.get(suite), to_list(metrics), to_list(tasks)
        for name in task_names:
            require_known_name(name, [part.task for part in suite.parts], "The suite has no task")
        runs = [(part, run) for part, run in _list_resumable_runs(suite) if not task_names or part.task in task_names]
        for name in metric_names:
            require_known_name(name, [metric for part, _ in runs for metric in part.metrics], "The suite has no metric")
        overrides = self._resolve_scorer_overrides(suite, scorers)
        runner_factories = []
        for part, run in runs:
            plan = run.stored_record.plan
            started_names = {spec.name for spec in plan.scorers}
            new_scorers = [
                self._resolver.load_scorer(reference, overrides)
                for name, reference in part.metrics.items()
                if name not in started_names and (not metric_names or name in metric_names)
            ]
            if new_scorers and plan.app:
                validate_http_mappings(plan.app, new_scorers)
                runner_factories.append((run, partial(recovery.prepare_scoring, run, new_scorers)))
        return _resume_runs(suite, runner_factories, executor, progress)

    def recover(
        self,
        suite: SuiteRef,
        *,
        versions: Mapping[str, AppLike] | None = None,
        modules: Mapping[str, Mapping[str, AppLike]] | None = None,
        scorers: ScorersLike | None = None,
        retry_errors: bool = False,
        retry_timeouts: bool = False,
        retry_ambiguous: bool = False,
        allow_changed_app: bool = False,
        executor: ExecutorLike | None = None,
        progress: bool | None = None,
    ) -> Suite:
        """Finish every run of a suite after an interruption, and repeat failed scores, as `ws.recover` does for one.

        Apps and metrics defined in a notebook are known only to the `Workspace` object that received them. After a
        restart, pass them again.

        Args:
            suite: A `Suite`, or its number or name.
            versions: The apps that cannot be imported, by version name.
            modules: The same for each module, by module name.
            scorers: The metrics that cannot be imported.
            retry_errors: Whether to also repeat the app calls that failed or were throttled.
            retry_timeouts: Whether to also repeat the app calls that timed out, which may have had their effect.
            retry_ambiguous: Whether to also repeat the app calls with no response, which may have had their effect.
            allow_changed_app: Whether to continue if an app's code has changed. Its run then mixes two versions.
            executor: A `concurrent.futures.Executor` or a Dask client for function apps and function scorers. `None`
                runs them in this process.
            progress: Whether to display the live status tree. `None` enables it in terminals and notebooks.

        Returns:
            The same suite run.

        Raises:
            NotFoundError: The suite has no such version or metric.
            RunStateError: A run is still running, or all were cancelled or deleted. No run is changed.
            VersionMismatchError: An app or a scorer has changed. No run is changed.
        """
        suite = self.get(suite)
        apps_by_module = {None: versions or {}} | dict(modules or {})
        for module, apps in apps_by_module.items():
            known_versions = [part.version for part in suite.parts if part.module == module]
            for version in apps:
                require_known_name(version, known_versions, f"{module or 'The application'} has no version")
        overrides = {scorer.name: scorer for scorer in self._resolve_scorer_overrides(suite, scorers)}

        def create_runner(part: SuitePart, run: StoredRun) -> Runner:
            app = apps_by_module.get(part.module, {}).get(part.version) or self._resolver.get_cached_object(part.app)
            run_scorers = [
                overrides.get(spec.name) or self._resolver.get_cached_object(part.metrics.get(spec.name))
                for spec in run.stored_record.plan.scorers
            ]
            return recovery.prepare_recovery(
                run,
                app=app,
                scorers=[scorer for scorer in run_scorers if scorer],
                retry_errors=retry_errors,
                retry_timeouts=retry_timeouts,
                retry_ambiguous=retry_ambiguous,
                allow_changed_app=allow_changed_app,
            )

        runner_factories = [(run, partial(create_runner, part, run)) for part, run in _list_resumable_runs(suite)]
        return _resume_runs(suite, runner_factories, executor, progress)

    def cancel(self, suite: SuiteRef) -> Suite:
        """Permanently stop every unfinished run of a suite, from any process.

        Args:
            suite: A `Suite`, or its number or name.

        Returns:
            The same suite run.

        Raises:
            NotFoundError: `suite` does not exist.
        """
        suite = self.get(suite)
        # In reverse order, so that cancelling the active run does not start the next one.
        for _, run in reversed(suite.list_stored_runs()):
            control.cancel_run(run)
        return suite

    def wait(self, suite: SuiteRef, *, progress: bool | None = None) -> Suite:
        """Block until no process is executing a run of the suite.

        Args:
            suite: A `Suite`, or its number or name.
            progress: Whether to display the live status tree. `None` enables it in terminals and notebooks.

        Returns:
            The same suite run.

        Raises:
            NotFoundError: `suite` does not exist.
        """
        suite = self.get(suite)
        with display_suite_progress(suite, progress):
            for _, run in suite.list_stored_runs():
                control.wait_for_run(run)
        return suite

    def _resolve_scorer_overrides(self, suite: Suite, scorers: ScorersLike | None) -> Sequence[Scorer]:
        """Resolve `scorers`, each of which must have the name of one of the suite's metrics."""
        overrides = resolve_scorers(self._store, to_list(scorers))
        metric_names = [name for part in suite.parts for name in part.metrics]
        for scorer in overrides:
            require_known_name(scorer.name, metric_names, "The suite has no metric")
        return overrides

    def _save_record(self, record: SuiteRecord) -> Suite:
        self._registry.save(str(record.number), record.dump())
        return Suite(self._store, record)

    def _load_records(self) -> Sequence[SuiteRecord]:
        records = (SuiteRecord.parse(entry.get_version().body) for entry in self._registry.list_entries())
        return sorted(records, key=lambda record: -record.number)


def _parse_request(**fields: object) -> SuiteRequest:
    return SuiteRequest.parse({name: value for name, value in fields.items() if value is not None}, "The suite")


def _list_resumable_runs(suite: Suite) -> list[tuple[SuitePart, StoredRun]]:
    """Return the runs that were neither cancelled nor deleted, and warn about the others."""
    runs = [(part, run) for part, run in suite.list_stored_runs() if run.stored_record.status != "cancelled"]
    if not runs:
        raise RunStateError(
            f"The runs of {suite.label} were cancelled or deleted, which is final. Run the suite again."
        )
    if skipped_count := len(suite.parts) - len(runs):
        message = f"Skipping {format_count(skipped_count, 'cancelled or deleted run')}, which cannot be resumed."
        warn_caller(message)
    return runs


def _resume_runs(
    suite: Suite,
    runner_factories: Iterable[tuple[StoredRun, Callable[[], Runner]]],
    executor: ExecutorLike | None,
    progress: bool | None,
) -> Suite:
    """Claim and validate every run, then execute them. If any is rejected, all claims are reverted."""
    validate_executor(executor)
    with ExitStack() as locks:
        runners = []
        with ExitStack() as rollback:
            for run, create_runner in runner_factories:
                original_record = run.stored_record
                runners.append(runner := create_runner())
                locks.callback(runner.release_lock)
                if runner.lock:
                    rollback.callback(run.update_record, partial(_revert_claim, original_record))
            rollback.pop_all()
        return _execute_runs(suite, runners, executor, progress)


def _revert_claim(original: RunRecord, current: RunRecord) -> RunRecord:
    """Undo the changes that claiming the run made to its record, unless it has been cancelled since."""
    if current.status != "running":
        return current
    return current.replace(status=original.status, finished_at=original.finished_at, plan=original.plan)


def _execute_runs(
    suite: Suite, runners: Iterable[Runner], executor: ExecutorLike | None, progress: bool | None
) -> Suite:
    """Execute the runs sequentially, so that `concurrency` and `rate_limit` apply to the suite as a whole."""
    with display_suite_progress(suite, progress):
        for runner in runners:
            execute_run(runner, executor=executor, progress=False)
    return suite

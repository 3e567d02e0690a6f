"""`Workspace`, the Python entry point. Its methods document the API and delegate to the services."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Unpack, overload

import polars as pl

from evalkit.analysis.gates.gate import Gate
from evalkit.analysis.rendering import Blocks, Displayable, display
from evalkit.analysis.results.agreement import Agreement
from evalkit.analysis.results.comparison import Comparison
from evalkit.analysis.results.estimate import RunEstimate
from evalkit.analysis.results.preference import Preference
from evalkit.analysis.results.ranking import Ranking
from evalkit.analysis.results.run import Run
from evalkit.analysis.results.trend import Trend, read_case_history
from evalkit.analysis.results.versions import Versions
from evalkit.definitions.files import DefinitionSource
from evalkit.definitions.gates import GateConditions
from evalkit.definitions.requests import DEFAULT_CONCURRENCY, DEFAULT_REPEATS, RunRequest
from evalkit.evaluations.service import EvaluationRef, Evaluations
from evalkit.optimizer.definitions import SearchSettings
from evalkit.optimizer.results import Optimization
from evalkit.prompts.prompt import Prompt
from evalkit.reports.results import ScheduledReport
from evalkit.services import comparisons, estimates, gates, imports, preferences, runs
from evalkit.services.apps import Apps
from evalkit.services.argument_types import (
    AppLike,
    CaseSelection,
    CompareKeywords,
    DatasetRef,
    DecimalMark,
    ExceptionTypes,
    ExecutorLike,
    FileFormat,
    Header,
    Limit,
    Names,
    RunOrFile,
    ScoreColumns,
    ScorerLike,
    ScorersLike,
    TableSource,
)
from evalkit.services.datasets import Datasets
from evalkit.services.keywords import UNSET, Unset, omit_defaults, reject_unknown_keywords, validate_method_keywords
from evalkit.services.prompts import Prompts
from evalkit.services.references import ReferenceResolver
from evalkit.services.scorers import Scorers
from evalkit.store.catalog import RunRef, delete_run, find_run, list_runs
from evalkit.store.directory import Store
from evalkit.suites.criteria_service import SavedCriteria
from evalkit.suites.service import Suites


@validate_method_keywords
class Workspace(Displayable):
    """A directory of datasets, runs and saved definitions, and the operations on them.

    A `run` argument is a `Run`, or a run's ID, number or name. A name means the newest run with that name. Every
    method raises `NotFoundError` for a run that does not exist, and `InvalidArgumentError` for an unknown keyword.

    Args:
        path: The directory. The default is `$EVALKIT_HOME`, or else `./.evalkit`. It is created by the first write.

    Example:
        >>> ws = ek.Workspace()
        >>> tickets = ws.datasets.add("tickets", "tickets.csv", input="text", expected="team")
        >>> ws.run(triage, tickets, scorers=[ek.scorers.exact_match()]).summary
    """

    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        self.store = Store(path)
        self._resolver = ReferenceResolver(self.store)

    def __hash_inputs__(self) -> tuple[Any, dict[str, Any]]:
        return "Workspace", {}

    def _build_blocks(self) -> Blocks:
        return display.build_workspace_blocks(self)

    @property
    def path(self) -> Path:
        """The workspace directory."""
        return self.store.path

    # Named objects

    @property
    def datasets(self) -> Datasets:
        """Named, versioned datasets."""
        return Datasets(self.store)

    @property
    def apps(self) -> Apps:
        """Registered apps, which the CLI, suites and MCP clients refer to by name."""
        return Apps(self.store)

    @property
    def scorers(self) -> Scorers:
        """Saved, versioned scorers."""
        return Scorers(self.store)

    @property
    def prompts(self) -> Prompts:
        """Managed, versioned prompts."""
        return Prompts(self.store)

    @property
    def criteria(self) -> SavedCriteria:
        """Saved Criteria: the trees of tasks that suites run."""
        return SavedCriteria(self._resolver)

    @property
    def suites(self) -> Suites:
        """Suites, which run many tasks against several versions of an app."""
        return Suites(self._resolver)

    @property
    def evaluations(self) -> Evaluations:
        """Saved evaluations: weighted metrics with a threshold."""
        return Evaluations(self._resolver)

    # Creating and continuing runs

    def run(
        self,
        app: AppLike,
        dataset: DatasetRef,
        *,
        scorers: ScorersLike | None = None,
        name: str | None = None,
        cases: CaseSelection | None = None,
        sample: int | None = None,
        seed: int = 0,
        repeats: int = DEFAULT_REPEATS,
        concurrency: int = DEFAULT_CONCURRENCY,
        timeout: float | None = None,
        rate_limit: float | None = None,
        retry_on: ExceptionTypes | None = None,
        request_key: str | None = None,
        input_overrides: dict[str, Any] | None = None,
        prompt_overrides: dict[str, Any] | None = None,
        tags: Sequence[str] | str = (),
        executor: ExecutorLike | None = None,
        progress: bool | None = None,
    ) -> Run:
        """Call an app on each case of a dataset, and score the outputs.

        Args:
            app: A function of one argument, an `HttpApp`, a `PromptApp`, a registered `name` or `name@version`,
                `module:function` or `prompt:slug`.
            dataset: A `Dataset`, or its name, number or version ID.
            scorers: A scorer or a list of scorers. Each is a `Scorer`, a function, the name of a saved or built-in
                scorer, `module:function`, or a dict of settings. With none, the run only collects outputs.
            name: The new run's name. The default is `Run#` and its number.
            cases: The cases to run: a list of IDs, a frame with `datasetCaseId`, or a polars filter on case columns and
                metadata fields. The default is all cases.
            sample: The number of cases to draw at random. The default is all cases.
            seed: The seed of `sample`. Cases are drawn by ID, so their order does not matter. A seed without `sample`
                is an error.
            repeats: Calls for each case, numbered from 0. Statistics average the repeats of each case first. A run
                makes at most 20 million calls.
            concurrency: Concurrent calls, for the app and for each scorer. At most 4,096.
            timeout: Seconds for one app call, excluding waits for a worker, a rate limit or a retry. `None` uses the
                app's own timeout, if it has one.
            rate_limit: App calls per second. `None` uses the app's own rate limit, if it has one.
            retry_on: Exception types that are safe to retry. A call that raises one is retried up to 5 times, with
                exponential backoff.
            request_key: An idempotency key. The same key with the same request returns the original run in its current
                state and calls nothing, even if two processes race. A rejected request does not use up its key.
            input_overrides: Keys to merge over each case's input, which must be an object. The merge is shallow, `None`
                is a value, and the dataset does not change.
            prompt_overrides: Another `version` or `model` for each managed prompt, by slug, such as `{"triage":
                {"version": 2}}`.
            tags: Tags for the new run.
            executor: A `concurrent.futures.Executor` or a Dask client for function apps and function scorers. `None`
                calls them in this process.
            progress: Whether to display progress. `None` enables it in terminals and notebooks.

        Returns:
            The run. A failed call or score is recorded in it and does not raise.

        Raises:
            InvalidArgumentError: An argument is invalid. Nothing was called or stored.
            NotFoundError: The app, the dataset, a case or a scorer does not exist.
            ConflictError: `request_key` belongs to a different request.

        Example:
            >>> v1 = ws.run(triage, tickets, scorers=[ek.scorers.exact_match()], name="v1")
        """
        request, arguments = runs.build_request(
            self.store,
            app=app,
            dataset=dataset,
            scorers=scorers,
            name=name,
            cases=cases,
            sample=sample,
            seed=seed,
            repeats=repeats,
            concurrency=concurrency,
            timeout=timeout,
            rate_limit=rate_limit,
            retry_on=retry_on,
            request_key=request_key,
            input_overrides=input_overrides,
            prompt_overrides=prompt_overrides,
            tags=tags,
            executor=executor,
        )
        return runs.create_run(self.store, request, arguments, progress)

    async def arun(
        self,
        app: AppLike,
        dataset: DatasetRef,
        *,
        scorers: ScorersLike | None = None,
        name: str | None = None,
        cases: CaseSelection | None = None,
        sample: int | None = None,
        seed: int = 0,
        repeats: int = DEFAULT_REPEATS,
        concurrency: int = DEFAULT_CONCURRENCY,
        timeout: float | None = None,
        rate_limit: float | None = None,
        retry_on: ExceptionTypes | None = None,
        request_key: str | None = None,
        input_overrides: dict[str, Any] | None = None,
        prompt_overrides: dict[str, Any] | None = None,
        tags: Sequence[str] | str = (),
        executor: ExecutorLike | None = None,
        progress: bool | None = None,
    ) -> Run:
        """Like `run`, for async callers. Async apps and scorers run on the caller's event loop.

        Args:
            app: A function of one argument, an `HttpApp`, a `PromptApp`, a registered `name` or `name@version`,
                `module:function` or `prompt:slug`.
            dataset: A `Dataset`, or its name, number or version ID.
            scorers: A scorer or a list of scorers. Each is a `Scorer`, a function, the name of a saved or built-in
                scorer, `module:function`, or a dict of settings. With none, the run only collects outputs.
            name: The new run's name. The default is `Run#` and its number.
            cases: The cases to run: a list of IDs, a frame with `datasetCaseId`, or a polars filter on case columns and
                metadata fields. The default is all cases.
            sample: The number of cases to draw at random. The default is all cases.
            seed: The seed of `sample`. Cases are drawn by ID, so their order does not matter. A seed without `sample`
                is an error.
            repeats: Calls for each case, numbered from 0. Statistics average the repeats of each case first. A run
                makes at most 20 million calls.
            concurrency: Concurrent calls, for the app and for each scorer. At most 4,096.
            timeout: Seconds for one app call, excluding waits for a worker, a rate limit or a retry. `None` uses the
                app's own timeout, if it has one.
            rate_limit: App calls per second. `None` uses the app's own rate limit, if it has one.
            retry_on: Exception types that are safe to retry. A call that raises one is retried up to 5 times, with
                exponential backoff.
            request_key: An idempotency key. The same key with the same request returns the original run in its current
                state and calls nothing, even if two processes race. A rejected request does not use up its key.
            input_overrides: Keys to merge over each case's input, which must be an object. The merge is shallow, `None`
                is a value, and the dataset does not change.
            prompt_overrides: Another `version` or `model` for each managed prompt, by slug, such as `{"triage":
                {"version": 2}}`.
            tags: Tags for the new run.
            executor: A `concurrent.futures.Executor` or a Dask client for function apps and function scorers. `None`
                calls them in this process.
            progress: Whether to display progress. `None` enables it in terminals and notebooks.

        Returns:
            The run. A failed call or score is recorded in it and does not raise.

        Raises:
            InvalidArgumentError: An argument is invalid. Nothing was called or stored.
            NotFoundError: The app, the dataset, a case or a scorer does not exist.
            ConflictError: `request_key` belongs to a different request.
        """
        request, arguments = runs.build_request(
            self.store,
            app=app,
            dataset=dataset,
            scorers=scorers,
            name=name,
            cases=cases,
            sample=sample,
            seed=seed,
            repeats=repeats,
            concurrency=concurrency,
            timeout=timeout,
            rate_limit=rate_limit,
            retry_on=retry_on,
            request_key=request_key,
            input_overrides=input_overrides,
            prompt_overrides=prompt_overrides,
            tags=tags,
            executor=executor,
        )
        return await runs.create_run_async(self.store, request, arguments, progress)

    def plan(
        self,
        app: AppLike | RunRequest | dict[str, Any],
        dataset: DatasetRef | None = None,
        *,
        scorers: ScorersLike | None = None,
        name: str | None = None,
        cases: CaseSelection | None = None,
        sample: int | None = None,
        seed: int = 0,
        repeats: int = DEFAULT_REPEATS,
        concurrency: int = DEFAULT_CONCURRENCY,
        timeout: float | None = None,
        rate_limit: float | None = None,
        retry_on: ExceptionTypes | None = None,
        request_key: str | None = None,
        input_overrides: dict[str, Any] | None = None,
        prompt_overrides: dict[str, Any] | None = None,
        tags: Sequence[str] | str = (),
        executor: ExecutorLike | None = None,
    ) -> RunEstimate:
        """Estimate the calls and the cost of a run, without calling or storing anything.

        Args:
            app: An app, as for `run`. Or a whole run request, as for `start`, with no other argument.
            dataset: A `Dataset`, or its name, number or version ID.
            scorers: A scorer or a list of scorers. Each is a `Scorer`, a function, the name of a saved or built-in
                scorer, `module:function`, or a dict of settings. With none, the run only collects outputs.
            name: The new run's name. The default is `Run#` and its number.
            cases: The cases to run: a list of IDs, a frame with `datasetCaseId`, or a polars filter on case columns and
                metadata fields. The default is all cases.
            sample: The number of cases to draw at random. The default is all cases.
            seed: The seed of `sample`. Cases are drawn by ID, so their order does not matter. A seed without `sample`
                is an error.
            repeats: Calls for each case, numbered from 0. Statistics average the repeats of each case first. A run
                makes at most 20 million calls.
            concurrency: Concurrent calls, for the app and for each scorer. At most 4,096.
            timeout: Seconds for one app call, excluding waits for a worker, a rate limit or a retry. `None` uses the
                app's own timeout, if it has one.
            rate_limit: App calls per second. `None` uses the app's own rate limit, if it has one.
            retry_on: Exception types that are safe to retry. A call that raises one is retried up to 5 times, with
                exponential backoff.
            request_key: An idempotency key. The same key with the same request returns the original run in its current
                state and calls nothing, even if two processes race. A rejected request does not use up its key.
            input_overrides: Keys to merge over each case's input, which must be an object. The merge is shallow, `None`
                is a value, and the dataset does not change.
            prompt_overrides: Another `version` or `model` for each managed prompt, by slug, such as `{"triage":
                {"version": 2}}`.
            tags: Tags for the new run.
            executor: A `concurrent.futures.Executor` or a Dask client for function apps and function scorers. `None`
                calls them in this process.

        Returns:
            The numbers of outputs and scores, and a cost that is based on earlier runs of the same app and judges.

        Raises:
            InvalidArgumentError: `run` would reject the arguments, or a request is combined with other arguments.
            NotFoundError: The app, the dataset, a case or a scorer does not exist.

        Example:
            >>> ws.plan(triage, tickets, scorers=[ek.scorers.exact_match()], repeats=3).outputs
        """
        options = omit_defaults(
            self.plan,
            dataset=dataset,
            scorers=scorers,
            name=name,
            cases=cases,
            sample=sample,
            seed=seed,
            repeats=repeats,
            concurrency=concurrency,
            timeout=timeout,
            rate_limit=rate_limit,
            retry_on=retry_on,
            request_key=request_key,
            input_overrides=input_overrides,
            prompt_overrides=prompt_overrides,
            tags=tags,
            executor=executor,
        )
        return estimates.estimate_run(self.store, app, options)

    def start(
        self,
        request: RunRequest | dict[str, Any],
        *,
        wait: bool = True,
        executor: ExecutorLike | None = None,
        progress: bool | None = None,
    ) -> Run:
        """Create a run, a rerun or a rescore from a JSON request, as the CLI does.

        Args:
            request: A `RunRequest`, or its camelCase JSON as a dict.
            wait: Whether to execute the run in this process and return when it ends. If false, the request is
                validated, and a detached process executes it and discards what the app prints.
            executor: A `concurrent.futures.Executor` or a Dask client for function apps and function scorers. `None`
                calls them in this process.
            progress: Whether to display progress. `None` enables it in terminals and notebooks.

        Returns:
            The run, which may still be running if `wait` is false.

        Raises:
            InvalidArgumentError: The request is invalid, or `wait=False` is combined with `executor` or
                `progress=True`.
            ConflictError: The request's key belongs to a different request.

        Example:
            >>> run = ws.start({"appId": "triage@v2", "datasetId": "tickets"}, wait=False)
        """
        return runs.start_request(self.store, request, wait=wait, executor=executor, progress=progress)

    @reject_unknown_keywords("A rerun uses the frozen cases of its parent. To select other cases, use run.")
    def rerun(
        self,
        run: RunRef,
        *,
        app: AppLike | None = None,
        scorers: ScorersLike | None = None,
        use_recorded_versions: bool = False,
        name: str | None = None,
        tags: Sequence[str] | str = (),
        request_key: str | None = None,
        repeats: int | Unset = UNSET,
        concurrency: int | Unset = UNSET,
        timeout: float | Unset | None = UNSET,
        rate_limit: float | Unset | None = UNSET,
        retry_on: ExceptionTypes | Unset | None = UNSET,
        input_overrides: dict[str, Any] | None = None,
        prompt_overrides: dict[str, Any] | None = None,
        executor: ExecutorLike | None = None,
        progress: bool | None = None,
    ) -> Run:
        """Create a run that calls the app again on the frozen cases of another run, its parent.

        An option that is left `UNSET` is inherited from the parent.

        Args:
            run: The parent run.
            app: Another app, or the parent's if it cannot be imported by name. A `timeout` or `rate_limit` set on an
                `HttpApp` replaces the parent's.
            scorers: Other scorers, or the parent's if they cannot be imported by name. The default is the latest
                version of the parent's scorers.
            use_recorded_versions: Whether to keep the parent's scorer and prompt versions. It does not restore the
                app's code: `metadata["changedSinceParent"]` reports a change in that.
            name: The new run's name. The default is `Run#` and its number.
            tags: Tags for the new run.
            request_key: An idempotency key. The same key with the same request returns the original run in its current
                state and calls nothing, even if two processes race. A rejected request does not use up its key.
            repeats: Calls for each case.
            concurrency: Concurrent calls, for the app and for each scorer.
            timeout: Seconds for one app call. `None` removes the parent's, which leaves the app's own, if any.
            rate_limit: App calls per second. `None` removes the parent's, which leaves the app's own, if any.
            retry_on: Exception types that are safe to retry. `None` removes the parent's.
            input_overrides: Keys to merge over the parent's overrides. To start from the dataset's inputs, use `run`.
            prompt_overrides: Another `version` or `model` for each managed prompt, by slug.
            executor: A `concurrent.futures.Executor` or a Dask client for function apps and function scorers. `None`
                calls them in this process.
            progress: Whether to display progress. `None` enables it in terminals and notebooks.

        Returns:
            The new run, whose `parent_run_id` is the ID of `run`.

        Raises:
            InvalidArgumentError: A keyword does not apply to a rerun, or the parent's app or scorers cannot be imported
                and were not passed.
            VersionMismatchError: `use_recorded_versions` is true, and a scorer's code has changed.

        Example:
            >>> ws.rerun("v1", repeats=3)
        """
        request, arguments = runs.build_request(
            self.store,
            parent_run_id=run,
            app=app,
            scorers=scorers,
            use_recorded_versions=use_recorded_versions,
            name=name,
            tags=tags,
            request_key=request_key,
            repeats=repeats,
            concurrency=concurrency,
            timeout=timeout,
            rate_limit=rate_limit,
            retry_on=() if retry_on is None else retry_on,
            input_overrides=input_overrides,
            prompt_overrides=prompt_overrides,
            executor=executor,
        )
        return runs.create_run(self.store, request, arguments, progress)

    @reject_unknown_keywords(
        "A rescore scores all saved outputs of a run and calls no app. To call one, use rerun or run."
    )
    def rescore(
        self,
        run: RunRef,
        *,
        scorers: ScorersLike | None = None,
        name: str | None = None,
        tags: Sequence[str] | str = (),
        request_key: str | None = None,
        concurrency: int | Unset = UNSET,
        executor: ExecutorLike | None = None,
        progress: bool | None = None,
    ) -> Run:
        """Create a run that scores the saved outputs of another run, its source, without calling the app.

        Args:
            run: The source run.
            scorers: A scorer or a list of scorers. The default is the latest version of the source's scorers.
            name: The new run's name. The default is `Run#` and its number.
            tags: Tags for the new run.
            request_key: An idempotency key. The same key with the same request returns the original run in its current
                state and calls nothing, even if two processes race. A rejected request does not use up its key.
            concurrency: Concurrent calls for each scorer. The default is the source's.
            executor: A `concurrent.futures.Executor` or a Dask client for function apps and function scorers. `None`
                calls them in this process.
            progress: Whether to display progress. `None` enables it in terminals and notebooks.

        Returns:
            The new run, whose `source_run_id` is the ID of `run`.

        Raises:
            InvalidArgumentError: A keyword does not apply to a rescore, or there is no scorer to apply.
            RunStateError: `run` is still running.

        Example:
            >>> ws.rescore("v1", scorers=[ek.scorers.contains()])
        """
        request, arguments = runs.build_request(
            self.store,
            source_run_id=run,
            scorers=scorers,
            name=name,
            tags=tags,
            request_key=request_key,
            concurrency=concurrency,
            executor=executor,
        )
        return runs.create_run(self.store, request, arguments, progress)

    def score(
        self, run: RunRef, *, scorers: ScorersLike, executor: ExecutorLike | None = None, progress: bool | None = None
    ) -> Run:
        """Add scorers to a run, and compute only the missing scores. The app is not called.

        Args:
            run: The run to score.
            scorers: A scorer or a list of scorers.
            executor: A `concurrent.futures.Executor` or a Dask client for function apps and function scorers. `None`
                calls them in this process.
            progress: Whether to display progress. `None` enables it in terminals and notebooks.

        Returns:
            The same run.

        Raises:
            RunStateError: The run is still running.
            VersionMismatchError: The run already has a different scorer with the same name.
        """
        return runs.add_scorers(find_run(self.store, run), scorers, executor=executor, progress=progress)

    def recover(
        self,
        run: RunRef,
        *,
        app: AppLike | None = None,
        scorers: ScorersLike | None = None,
        retry_errors: bool = False,
        retry_timeouts: bool = False,
        retry_ambiguous: bool = False,
        retry_on: ExceptionTypes | None = None,
        allow_changed_app: bool = False,
        executor: ExecutorLike | None = None,
        progress: bool | None = None,
    ) -> Run:
        """Finish a run: make the calls that are still queued, and compute the scores that are missing or failed.

        Outputs and valid scores are kept. Earlier attempts at a retried call remain in `run.case(id)["attempts"]`.

        Args:
            run: The run to finish.
            app: The run's app, if it cannot be imported by name.
            scorers: The run's scorers, if they cannot be imported by name.
            retry_errors: Whether to also repeat calls that raised, got an error response or were throttled.
            retry_timeouts: Whether to also repeat calls that timed out. They may already have had side effects.
            retry_ambiguous: Whether to also repeat calls that were in flight, or whose connection broke. They may
                already have had side effects.
            retry_on: Exception types that are safe to retry. The default is the run's own.
            allow_changed_app: Whether to continue although the app's code has changed. The run then records that it
                holds outputs of two versions, and passes no gate.
            executor: A `concurrent.futures.Executor` or a Dask client for function apps and function scorers. `None`
                calls them in this process.
            progress: Whether to display progress. `None` enables it in terminals and notebooks.

        Returns:
            The same run.

        Raises:
            RunStateError: The run is still running, or was cancelled.
            VersionMismatchError: The code of the app or of a scorer has changed.

        Example:
            >>> ws.recover("v1", retry_errors=True)
        """
        return runs.recover_run(
            find_run(self.store, run),
            app=app,
            scorers=scorers,
            retry_errors=retry_errors,
            retry_timeouts=retry_timeouts,
            retry_ambiguous=retry_ambiguous,
            retry_on=retry_on,
            allow_changed_app=allow_changed_app,
            executor=executor,
            progress=progress,
        )

    def wait(self, run: RunRef, timeout: float | None = None, *, progress: bool | None = None) -> Run:
        """Block until no process is executing a run.

        Args:
            run: The run to wait for.
            timeout: The maximum wait in seconds. `None` waits indefinitely.
            progress: Whether to display progress. `None` enables it in terminals and notebooks.

        Returns:
            The run. Its status is `interrupted` if its process exited early.

        Raises:
            WaitTimeoutError: `timeout` elapsed. The run continues.
        """
        return runs.wait_for_run(find_run(self.store, run), timeout, progress)

    def cancel(self, run: RunRef) -> Run:
        """Stop a run permanently, from any process.

        Once this returns, no app call or scoring starts. Calls in flight may finish, and their results are kept.

        Args:
            run: The run to stop. A run that has already ended keeps its status.

        Returns:
            The run. A cancelled run cannot be recovered.
        """
        return runs.cancel_run(find_run(self.store, run))

    # Reading and managing runs

    @property
    def runs(self) -> pl.DataFrame:
        """A row for each run, newest first."""
        return list_runs(self.store).drop("plan")

    def get_run(self, run: RunRef) -> Run:
        """Look up a run.

        Args:
            run: The run's ID, its number (`9` or `"#9"`), or its name, which means the newest run with that name.

        Returns:
            The run.

        Raises:
            NotFoundError: There is no such run.
        """
        return Run(find_run(self.store, run))

    def sql(self, query: str, parameters: Sequence[Any] | dict[str, Any] | None = None) -> pl.DataFrame:
        """Query the views `runs`, `cases`, `results`, `attempts`, `scores` and `spans` with DuckDB.

        Args:
            query: The SQL text.
            parameters: Values for its placeholders: a list for `?`, or a dict for `$name`.

        Returns:
            The result rows.

        Raises:
            InvalidArgumentError: DuckDB rejected the query.

        Example:
            >>> ws.sql("select scorer, avg(score) from scores where runId = ? group by all", [run.id])
        """
        from evalkit.store import sql

        return sql.execute_query(self.store, query, parameters)

    def rename(self, run: RunRef, name: str) -> Run:
        """Rename a run.

        Args:
            run: The run to rename.
            name: The new name. Names need not be unique.

        Returns:
            The run.
        """
        return runs.rename_run(find_run(self.store, run), name)

    def tag(self, run: RunRef, *tags: str, remove: Sequence[str] | str = ()) -> Run:
        """Add or remove a run's tags.

        Args:
            run: The run to tag.
            *tags: Tags to add.
            remove: Tags to remove.

        Returns:
            The run.
        """
        return runs.tag_run(find_run(self.store, run), tags, remove)

    def delete(self, run: RunRef) -> None:
        """Delete a run with its results and scores. Its reruns and rescores are not affected.

        Args:
            run: The run to delete.

        Raises:
            RunStateError: The run is still running.
        """
        delete_run(find_run(self.store, run))

    # Importing runs

    def import_run(
        self,
        source: TableSource,
        *,
        name: str | None = None,
        id: str | None = None,
        input: Names | None = None,
        expected: Names | None = None,
        output: str | None = None,
        repeat: str | None = None,
        error: str | None = None,
        scores: ScoreColumns | None = None,
        split: str | None = None,
        any_of: bool = False,
        summary_rows: int | None = None,
        decimal: DecimalMark | None = None,
        file_format: FileFormat | None = None,
        sheet: str | int | None = None,
        header: Header = True,
        separator: str | None = None,
        quoted: bool = True,
        encoding: str | None = None,
        records: str | None = None,
    ) -> Run:
        """Create a run from outputs or scores that were produced elsewhere.

        The column keywords apply to plain tables only. A table needs IDs or inputs, and outputs or scores. Its columns
        `durationMs` or `latencyMs`, `inputTokens`, `outputTokens` and `cost` become usage, and the rest metadata.

        Args:
            source: Any source that `ws.datasets.add` accepts, an evalkit export, or a log of Inspect AI, promptfoo or
                lm-evaluation-harness. `FILE#2` is the second run in a file or directory that holds several.
            name: The run's name. The default is the file's.
            id: The column of case IDs. The default is `datasetCaseId` or `id`. With neither, or with `""`, each ID is a
                hash of the input.
            input: The input column, or a JMESPath such as `doc.question`. The default is `input` or `inputs`. A list
                makes an object of several columns.
            expected: The reference column. The default is `expectedOutput`, `expected` or `ideal`. A list gives several
                acceptable answers, and `""` means no reference.
            output: The output column. The default is `output`, `actualOutput`, `prediction` or `response`.
            repeat: The column that distinguishes the repeats of a case. The default is `repeat`, or, if cases recur,
                `trial` or `epoch`.
            error: The column that marks failed calls. The default is `error`, and `""` means no such column. A call
                succeeded if its cell is empty or a value such as `none`, `false`, `OK` or `success`.
            scores: The columns that hold scores. A dict maps each score's name to `None`, a `(low, high)` range, or a
                dict with any of `column`, `reasoning`, `range`, `threshold` and `higher_is_better`. The default is
                `score`, `passed`, `pass`, `correct`, `isCorrect`, `success`, `resolved`, `reward`, `accuracy`, any
                `*_score`, and the fields of a `scores` object. `[]` means none. A score whose name suggests that lower
                is better, such as `toxicity`, must declare `higher_is_better`.
            split: The delimiter between several acceptable answers in one cell.
            any_of: Whether a reference that is a list holds several acceptable answers. If false, a list is one answer,
                except in a column named `ideal`.
            summary_rows: The number of trailing rows, such as `Total`, that are not cases. `None` drops them if they
                hold the sums or means of the other rows, and 0 keeps every row.
            decimal: The decimal mark in numeric columns. `None` detects it, and raises if the values are ambiguous.
            file_format: The format of a text file whose extension is missing or misleading.
            sheet: A workbook's sheet, by name or by number from 1. The default is the sheet that has the named columns.
            header: The header's line number, or the column names of a file that has no header. `False` names the
                columns `1`, `2` and so on. `True` detects the header line.
            separator: The cell separator: one character, or `"tab"`. `None` detects it.
            quoted: Whether quotation marks enclose cells. If false, they are plain text.
            encoding: The name of a Python codec. `None` detects Unicode, Windows and East Asian encodings.
            records: The JMESPath of the rows in a JSON or YAML document. `None` detects it.

        Returns:
            The run. Importing the same content under the same name again returns the existing run.

        Raises:
            NotFoundError: The file does not exist.
            DataFormatError: The source cannot be read as a run.
            InvalidArgumentError: The source holds several runs, and none was selected.

        Example:
            >>> ws.import_run("answers.csv", input="question", output="answer", scores={"helpful": (1, 5)})
        """
        return imports.import_run(
            self.store,
            source,
            name=name,
            id=id,
            input=input,
            expected=expected,
            output=output,
            repeat=repeat,
            error=error,
            scores=scores,
            split=split,
            any_of=any_of,
            summary_rows=summary_rows,
            decimal=decimal,
            file_format=file_format,
            sheet=sheet,
            header=header,
            separator=separator,
            quoted=quoted,
            encoding=encoding,
            records=records,
        )

    def import_runs(
        self,
        source: TableSource,
        *,
        name: str | None = None,
        id: str | None = None,
        input: Names | None = None,
        expected: Names | None = None,
        output: str | None = None,
        repeat: str | None = None,
        error: str | None = None,
        scores: ScoreColumns | None = None,
        split: str | None = None,
        any_of: bool = False,
        summary_rows: int | None = None,
        decimal: DecimalMark | None = None,
        file_format: FileFormat | None = None,
        sheet: str | int | None = None,
        header: Header = True,
        separator: str | None = None,
        quoted: bool = True,
        encoding: str | None = None,
        records: str | None = None,
    ) -> list[Run]:
        """Import every run in a file or a directory. Nothing is stored until the whole source has been read.

        Args:
            source: A source as for `import_run`, or a directory. A file in it that holds no run is skipped with a
                warning.
            name: The run's name, or a prefix for the names of several. The default is the file's name.
            id: The column of case IDs. The default is `datasetCaseId` or `id`. With neither, or with `""`, each ID is a
                hash of the input.
            input: The input column, or a JMESPath such as `doc.question`. The default is `input` or `inputs`. A list
                makes an object of several columns.
            expected: The reference column. The default is `expectedOutput`, `expected` or `ideal`. A list gives several
                acceptable answers, and `""` means no reference.
            output: The output column. The default is `output`, `actualOutput`, `prediction` or `response`.
            repeat: The column that distinguishes the repeats of a case. The default is `repeat`, or, if cases recur,
                `trial` or `epoch`.
            error: The column that marks failed calls. The default is `error`, and `""` means no such column. A call
                succeeded if its cell is empty or a value such as `none`, `false`, `OK` or `success`.
            scores: The columns that hold scores. A dict maps each score's name to `None`, a `(low, high)` range, or a
                dict with any of `column`, `reasoning`, `range`, `threshold` and `higher_is_better`. The default is
                `score`, `passed`, `pass`, `correct`, `isCorrect`, `success`, `resolved`, `reward`, `accuracy`, any
                `*_score`, and the fields of a `scores` object. `[]` means none. A score whose name suggests that lower
                is better, such as `toxicity`, must declare `higher_is_better`.
            split: The delimiter between several acceptable answers in one cell.
            any_of: Whether a reference that is a list holds several acceptable answers. If false, a list is one answer,
                except in a column named `ideal`.
            summary_rows: The number of trailing rows, such as `Total`, that are not cases. `None` drops them if they
                hold the sums or means of the other rows, and 0 keeps every row.
            decimal: The decimal mark in numeric columns. `None` detects it, and raises if the values are ambiguous.
            file_format: The format of a text file whose extension is missing or misleading.
            sheet: A workbook's sheet, by name or by number from 1. The default is the sheet that has the named columns.
            header: The header's line number, or the column names of a file that has no header. `False` names the
                columns `1`, `2` and so on. `True` detects the header line.
            separator: The cell separator: one character, or `"tab"`. `None` detects it.
            quoted: Whether quotation marks enclose cells. If false, they are plain text.
            encoding: The name of a Python codec. `None` detects Unicode, Windows and East Asian encodings.
            records: The JMESPath of the rows in a JSON or YAML document. `None` detects it.

        Returns:
            The runs.

        Raises:
            NotFoundError: The file or directory does not exist.
            DataFormatError: The source holds no readable run.

        Example:
            >>> first, second = ws.import_runs("promptfoo-results.json")
        """
        return imports.import_runs(
            self.store,
            source,
            name=name,
            id=id,
            input=input,
            expected=expected,
            output=output,
            repeat=repeat,
            error=error,
            scores=scores,
            split=split,
            any_of=any_of,
            summary_rows=summary_rows,
            decimal=decimal,
            file_format=file_format,
            sheet=sheet,
            header=header,
            separator=separator,
            quoted=quoted,
            encoding=encoding,
            records=records,
        )

    # Comparing runs

    @overload
    def compare(self, baseline: RunOrFile, candidate: RunOrFile, **keywords: Unpack[CompareKeywords]) -> Comparison: ...
    @overload
    def compare(
        self, baseline: RunOrFile, candidate: list[Any] | tuple[RunOrFile, ...], **keywords: Unpack[CompareKeywords]
    ) -> Versions: ...
    def compare(
        self,
        baseline: RunOrFile,
        candidate: RunOrFile | list[Any] | tuple[RunOrFile, ...],
        *,
        primary: Names | None = None,
        cluster: str | None = None,
        alpha: float = 0.05,
        include_changed: bool = False,
        id: str | None = None,
        input: Names | None = None,
        expected: Names | None = None,
        output: str | None = None,
        repeat: str | None = None,
        error: str | None = None,
        scores: ScoreColumns | None = None,
        split: str | None = None,
        any_of: bool = False,
        summary_rows: int | None = None,
        decimal: DecimalMark | None = None,
        file_format: FileFormat | None = None,
        sheet: str | int | None = None,
        header: Header = True,
        separator: str | None = None,
        quoted: bool = True,
        encoding: str | None = None,
        records: str | None = None,
    ) -> Comparison | Versions:
        """Compare runs case by case, and give a verdict for each score.

        A file is read in place and is not added to the workspace. The keywords from `id` on are those of `import_run`,
        and apply only to files.

        Args:
            baseline: A run, or the path of a file that `import_run` accepts.
            candidate: The run or file to compare with it, or a list of them, which share `alpha`.
            primary: The scorers that decide the verdict. They share `alpha`, and the others are informational. The
                default is every scorer, except labels that no case has in both runs.
            cluster: A metadata field that groups cases which are not independent, such as questions about one document.
                `None` treats all cases as independent.
            alpha: The significance level: the probability of a false `better` or `worse`. At most 0.5.
            include_changed: Whether to pair cases with the same ID although their input, their reference, or metadata
                that a scorer reads differs.
            id: The column of case IDs. The default is `datasetCaseId` or `id`. With neither, or with `""`, each ID is a
                hash of the input.
            input: The input column, or a JMESPath such as `doc.question`. The default is `input` or `inputs`. A list
                makes an object of several columns.
            expected: The reference column. The default is `expectedOutput`, `expected` or `ideal`. A list gives several
                acceptable answers, and `""` means no reference.
            output: The output column. The default is `output`, `actualOutput`, `prediction` or `response`.
            repeat: The column that distinguishes the repeats of a case. The default is `repeat`, or, if cases recur,
                `trial` or `epoch`.
            error: The column that marks failed calls. The default is `error`, and `""` means no such column. A call
                succeeded if its cell is empty or a value such as `none`, `false`, `OK` or `success`.
            scores: The columns that hold scores. A dict maps each score's name to `None`, a `(low, high)` range, or a
                dict with any of `column`, `reasoning`, `range`, `threshold` and `higher_is_better`. The default is
                `score`, `passed`, `pass`, `correct`, `isCorrect`, `success`, `resolved`, `reward`, `accuracy`, any
                `*_score`, and the fields of a `scores` object. `[]` means none. A score whose name suggests that lower
                is better, such as `toxicity`, must declare `higher_is_better`.
            split: The delimiter between several acceptable answers in one cell.
            any_of: Whether a reference that is a list holds several acceptable answers. If false, a list is one answer,
                except in a column named `ideal`.
            summary_rows: The number of trailing rows, such as `Total`, that are not cases. `None` drops them if they
                hold the sums or means of the other rows, and 0 keeps every row.
            decimal: The decimal mark in numeric columns. `None` detects it, and raises if the values are ambiguous.
            file_format: The format of a text file whose extension is missing or misleading.
            sheet: A workbook's sheet, by name or by number from 1. The default is the sheet that has the named columns.
            header: The header's line number, or the column names of a file that has no header. `False` names the
                columns `1`, `2` and so on. `True` detects the header line.
            separator: The cell separator: one character, or `"tab"`. `None` detects it.
            quoted: Whether quotation marks enclose cells. If false, they are plain text.
            encoding: The name of a Python codec. `None` detects Unicode, Windows and East Asian encodings.
            records: The JMESPath of the rows in a JSON or YAML document. `None` detects it.

        Returns:
            A `Comparison`, or `Versions` if `candidate` is a list.

        Raises:
            NotFoundError: A run, a file or a scorer in `primary` does not exist.
            InvalidArgumentError: `alpha` is out of range, or a keyword for files was passed without a file.

        Example:
            >>> ws.compare("v1", "v2").regressions()
        """
        table_options = omit_defaults(
            self.compare,
            id=id,
            input=input,
            expected=expected,
            output=output,
            repeat=repeat,
            error=error,
            scores=scores,
            split=split,
            any_of=any_of,
            summary_rows=summary_rows,
            decimal=decimal,
            file_format=file_format,
            sheet=sheet,
            header=header,
            separator=separator,
            quoted=quoted,
            encoding=encoding,
            records=records,
        )
        return comparisons.compare_runs(
            self.store,
            baseline,
            candidate,
            table_options,
            primary=primary,
            cluster=cluster,
            alpha=alpha,
            include_changed=include_changed,
        )

    def rank(
        self,
        runs: Sequence[RunOrFile],
        *,
        primary: Names | None = None,
        cluster: str | None = None,
        alpha: float = 0.05,
        include_changed: bool = False,
    ) -> Ranking:
        """Rank runs on each score by comparing every pair. Runs share a rank unless they differ significantly.

        Args:
            runs: From 2 to 50 runs or files.
            primary: The scorers that decide the verdict. They share `alpha`, and the others are informational. The
                default is every scorer, except labels that no case has in both runs.
            cluster: A metadata field that groups cases which are not independent, such as questions about one document.
                `None` treats all cases as independent.
            alpha: The significance level: the probability of a false `better` or `worse`. At most 0.5.
            include_changed: Whether to pair cases with the same ID although their input, their reference, or metadata
                that a scorer reads differs.

        Returns:
            The ranking.

        Raises:
            InvalidArgumentError: The number of runs, or `alpha`, is out of range.

        Example:
            >>> ws.rank(["v1", "v2", "v3"]).table
        """
        loaded_runs = comparisons.load_runs(self.store, runs)
        return Ranking(loaded_runs, primary=primary, cluster=cluster, alpha=alpha, include_changed=include_changed)

    def trend(
        self,
        scorer: str | None = None,
        *,
        runs: Sequence[RunOrFile] | None = None,
        tag: str | None = None,
        name: str | None = None,
        dataset: str | None = None,
        prompt: str | None = None,
    ) -> Trend:
        """Track mean scores, with their intervals, over time or over the versions of a prompt.

        Args:
            scorer: The scorer's name. The default is every scorer.
            runs: The runs or files to use, instead of the filters. The default is every run that matches the filters.
            tag: Select only runs with this tag.
            name: Select only runs with this name.
            dataset: Select only runs on the dataset with this name.
            prompt: The slug of a managed prompt. The runs that used it are ordered by its version instead of by time.

        Returns:
            The trend, with a point for each run and score.

        Raises:
            NotFoundError: No run matches, or none of them has `scorer` or used `prompt`.
            InvalidArgumentError: `runs` is combined with a filter.

        Example:
            >>> ws.trend("exact_match", tag="nightly").chart()
        """
        return Trend(comparisons.select_runs(self.store, runs, tag=tag, name=name, dataset=dataset), scorer, prompt)

    def history(
        self,
        case_id: str | int,
        *,
        runs: Sequence[RunOrFile] | None = None,
        tag: str | None = None,
        name: str | None = None,
        dataset: str | None = None,
    ) -> pl.DataFrame:
        """List one case's output and scores in every run that includes it.

        Args:
            case_id: The case's `datasetCaseId`.
            runs: The runs or files to use, instead of the filters. The default is every run that matches the filters.
            tag: Select only runs with this tag.
            name: Select only runs with this name.
            dataset: Select only runs on the dataset with this name.

        Returns:
            A row for each run, repeat and score, oldest run first.

        Raises:
            NotFoundError: No run matches, or none of them includes the case.
            InvalidArgumentError: `runs` is combined with a filter.

        Example:
            >>> ws.history("T-017")
        """
        selected_runs = comparisons.select_runs(self.store, runs, tag=tag, name=name, dataset=dataset)
        return read_case_history(selected_runs, case_id)

    def gate(
        self,
        run: RunOrFile,
        conditions: GateConditions | DefinitionSource | None = None,
        *,
        min_score: Limit | None = None,
        max_score: Limit | None = None,
        min_pass_rate: Limit | None = None,
        max_errors: int | None = None,
        max_skipped: Limit | None = None,
        baseline: RunOrFile | None = None,
        primary: Names | None = None,
        max_regression: Limit | None = None,
        repeats: Literal["all", "mean", "any"] | None = None,
        allow_dataset_change: bool | None = None,
        rescore_baseline: bool | None = None,
        cluster: str | None = None,
        alpha: float | None = None,
        scorers: ScorersLike | None = None,
        columns: Mapping[str, Any] | None = None,
    ) -> Gate:
        """Check a run against limits and a baseline, to decide whether it can be released.

        A limit is a number for every deciding scorer, or a dict by scorer name in which `"*"` stands for the others.
        With no limit and no baseline, every case must pass. A run that is unfinished, cancelled, or has no outputs or
        no scores never passes.

        Args:
            run: A run, or the path of a file that `import_run` accepts.
            conditions: Conditions as a dict, or as the path of a JSON, YAML or TOML file. A keyword that is not `None`
                replaces the same condition for the same scorer.
            min_score: The minimum mean. A limit for a named scorer is in that scorer's units. A general limit from 0 to
                1 is a fraction of each scorer's range, measured from its worst score.
            max_score: The maximum mean, in the scorer's units.
            min_pass_rate: The minimum fraction of cases that pass. A scorer with no threshold fails it.
            max_errors: The maximum number of calls that failed, went unanswered or had a scorer error. A call counts
                once. The default is 0.
            max_skipped: The maximum fraction of cases that a scorer may skip. The default is 0.5, which applies to
                labels only if the gate checks no other scorer.
            baseline: A run or file that `run` must be no worse than.
            primary: The scorers that decide, in addition to any that has its own limit. Errors and regressions of the
                others become notes. The default is every scorer.
            max_regression: The maximum drop from the baseline's mean, whether or not it is significant. Its units are
                those of `min_score`.
            repeats: How a case with repeats passes: on `all` of them (the default), by the fraction that pass (`mean`),
                or on `any`.
            allow_dataset_change: Whether to accept, and exclude, baseline cases that were edited in the dataset or
                removed from it. The default is false.
            rescore_baseline: Whether to rescore the baseline's outputs with the scorers of `run` if the two differ. The
                default is false.
            cluster: A metadata field that groups cases which are not independent.
            alpha: The significance level of the comparison with the baseline. The default is 0.05.
            scorers: For `rescore_baseline`: the scorers of `run` that cannot be imported by name.
            columns: The keywords of `Workspace.import_run`, if `run` or `baseline` is a plain table.

        Returns:
            The decision with its reasons. A failed gate does not raise: check `passed`.

        Raises:
            NotFoundError: The run, the baseline or a named scorer does not exist.
            InvalidArgumentError: A limit is outside its scorer's range, or `baseline` is the run itself.

        Example:
            >>> ws.gate("pr", baseline="main.parquet", min_score={"exact_match": 0.8}).passed
        """
        merged_conditions = gates.merge_conditions(
            conditions,
            min_score=min_score,
            max_score=max_score,
            min_pass_rate=min_pass_rate,
            max_errors=max_errors,
            max_skipped=max_skipped,
            primary=primary,
            max_regression=max_regression,
            repeats=repeats,
            allow_dataset_change=allow_dataset_change,
            rescore_baseline=rescore_baseline,
            cluster=cluster,
            alpha=alpha,
        )
        return gates.load_and_evaluate_gate(self.store, run, merged_conditions, baseline, scorers, columns or {})

    def report(self, file: str | os.PathLike[str], *, again: bool = False) -> ScheduledReport:
        """Write a scheduled report: run the app if the definition says so, and compare the run with its baselines.

        Args:
            file: The report's definition, in TOML, YAML or JSON. Paths in it are relative to it.
            again: Whether to create a new run even if the current period already has one.

        Returns:
            The report. A regression does not raise: check `outcome`.

        Raises:
            EvalkitError: The definition is invalid, or the report cannot be written.

        Example:
            >>> ws.report("nightly.toml").outcome
        """
        from evalkit.reports import service

        return service.generate_report(file, self.store, again=again)

    # Pairwise judging and human labels

    def prefer(
        self,
        baseline: RunRef,
        candidate: RunRef,
        *,
        judge: ScorerLike | None = None,
        criteria: str | None = None,
        reuse: bool = True,
        concurrency: int = DEFAULT_CONCURRENCY,
        alpha: float = 0.05,
        progress: bool | None = None,
    ) -> Preference:
        """Ask a judge which of two runs has the better output for each case.

        Each pair is presented in both orders, and a disagreement between them is a tie. Equal outputs tie without a
        call, and an app error loses.

        Args:
            baseline: The run to compare against.
            candidate: The run whose wins, ties and losses are counted.
            judge: A model name. Or an `llm_judge` or `g_eval`, saved or not, whose criteria, model, field and evidence
                are used. `None` uses the default judge model.
            criteria: What makes an output better, if `judge` is a model name or `None`. The default asks for the more
                correct and helpful answer.
            reuse: Whether to reuse stored verdicts. Each is stored as it arrives, so a repeated or interrupted call
                pays only for new pairs and those that failed.
            concurrency: Concurrent judge calls.
            alpha: The significance level of the verdict.
            progress: Whether to display progress. `None` enables it in terminals and notebooks.

        Returns:
            The candidate's wins, ties and losses, with a verdict.

        Raises:
            InvalidArgumentError: `judge` is not a model judge, `criteria` is combined with a judge that has its own,
                or `concurrency` or `alpha` is out of range.
            ConfigurationError: The model's API key is not set.

        Example:
            >>> ws.prefer("v1", "v2", judge="openai/gpt-6-luna", criteria="Clear and concise.")
        """
        return preferences.judge_preference(
            self.get_run(baseline),
            self.get_run(candidate),
            preferences.resolve_judge(self.store, judge, criteria, reuse),
            concurrency=concurrency,
            alpha=alpha,
            progress=progress,
        )

    def label(
        self,
        run: RunRef,
        table: TableSource,
        *,
        name: str = "label",
        id: str | None = None,
        label: str | None = None,
        reasoning: str | None = None,
        range: tuple[float, float] | None = None,
        threshold: float | None = None,
        decimal: DecimalMark | None = None,
        file_format: FileFormat | None = None,
        sheet: str | int | None = None,
        header: Header = True,
        separator: str | None = None,
        quoted: bool = True,
        encoding: str | None = None,
        records: str | None = None,
    ) -> Run:
        """Attach human labels to a run, as a scorer.

        Unlabelled cases are skipped. Labelling again under the same name adds labels and corrects existing ones.

        Args:
            run: The run whose outputs were labelled.
            table: A file, a frame or a list of dicts. If the run has repeats, it needs a `repeat` column.
            name: The scorer's name. Labels with the same name can be compared between runs, and gated.
            id: The column of case IDs. The default is `datasetCaseId` or `id`.
            label: The column of labels: numbers, true and false, yes and no, or pass and fail. The default is the
                value of `name`, or `label`.
            reasoning: The column of reasons. The default is `note`, `notes` or `comment`.
            range: The scale, such as `(1, 5)`. By default, labels within 0 to 1 have that range, and others have none.
            threshold: The lowest label that passes.
            decimal: The decimal mark in numeric columns. `None` detects it, and raises if the values are ambiguous.
            file_format: The format of a text file whose extension is missing or misleading.
            sheet: A workbook's sheet, by name or by number from 1. The default is the sheet that has the named columns.
            header: The header's line number, or the column names of a file that has no header. `False` names the
                columns `1`, `2` and so on. `True` detects the header line.
            separator: The cell separator: one character, or `"tab"`. `None` detects it.
            quoted: Whether quotation marks enclose cells. If false, they are plain text.
            encoding: The name of a Python codec. `None` detects Unicode, Windows and East Asian encodings.
            records: The JMESPath of the rows in a JSON or YAML document. `None` detects it.

        Returns:
            The same run.

        Raises:
            DataFormatError: The table has no labels, an unknown case ID, or different labels for one output.
            InvalidArgumentError: A label is outside `range`, or `name` belongs to a scorer that is not a label.
            RunStateError: The run is still running.

        Example:
            >>> ws.label("v2", "reviewed.xlsx", name="reviewer", label="ok?")
        """
        from evalkit.services.labels import attach_labels, read_labels

        stored_run = find_run(self.store, run)
        labels = read_labels(
            stored_run,
            table,
            name,
            id_column=id,
            label_column=label,
            reasoning_column=reasoning,
            decimal=decimal,
            file_format=file_format,
            sheet=sheet,
            header=header,
            separator=separator,
            quoted=quoted,
            encoding=encoding,
            records=records,
        )
        attach_labels(stored_run, labels, name, range, threshold)
        return Run(stored_run)

    def agreement(self, run: RunRef, scorer: str, against: str = "label") -> Agreement:
        """Measure how well a scorer agrees with labels or with another scorer, on the outputs that both scored.

        Args:
            run: The run. A rescore can also use the labels of its source.
            scorer: The name of the scorer to measure.
            against: The name of the labels, or of the other scorer.

        Returns:
            The agreement rate, Cohen's kappa, the rank correlation and the disagreements.

        Raises:
            NotFoundError: The run has no scorer with one of these names.

        Example:
            >>> ws.agreement("v2", "tone", "reviewer").disagreements()
        """
        return Agreement(self.get_run(run), scorer, against)

    # Prompt optimization

    def optimize(
        self,
        prompt: Prompt | int | str,
        evaluation: EvaluationRef,
        *,
        model: str | None = None,
        model_settings: dict[str, Any] | None = None,
        max_iterations: int = 10,
        target_score: float | None = None,
        patience: int = 3,
        max_calls: int | None = None,
        max_cost: float | None = None,
        holdout: float = 0.4,
        seed: int = 0,
        cluster: str | None = None,
        concurrency: int = DEFAULT_CONCURRENCY,
        dry_run: bool = False,
        publish: bool = False,
        progress: bool | None = None,
    ) -> Optimization:
        """Have a model revise a managed prompt, then compare the best revision with the original on held-out cases.

        The winner is saved as a new version. After an interruption, the same call resumes the search. `max_iterations`
        and the budgets cover the whole search, and the budgets reserve what the held-out comparison needs.

        Args:
            prompt: A `Prompt`, `slug@version`, or a slug, which means its published version.
            evaluation: A saved evaluation, or its name or number.
            model: The model that proposes revisions. The default is the prompt's model.
            model_settings: Fields of each proposal request, such as `{"max_tokens": 4000}`.
            max_iterations: The maximum number of proposals, including rejected ones.
            target_score: The weighted score on the search cases, from 0 to 1, at which to stop.
            patience: Stop after this many consecutive proposals from one proposer that do not improve the score.
            max_calls: A budget of calls to the app, the judges and the proposer. `None` means no limit.
            max_cost: A budget in US dollars for the app, the judges and the proposer. Each model needs a known price.
                `None` means no limit.
            holdout: The fraction of cases that is held out. Each side of the split needs at least 5 cases.
            seed: The seed of the split.
            cluster: A metadata field. Cases with the same value stay on one side of the split, and the interval
                accounts for them.
            concurrency: Concurrent calls.
            dry_run: Whether to search, at the usual cost, without saving a version. The same call without `dry_run`
                then saves the winner at no further cost.
            publish: Whether to publish the winner if the verdict is `better`.
            progress: Whether to display progress. `None` enables it in terminals and notebooks.

        Returns:
            The winner, the held-out verdict and the history of the search.

        Raises:
            NotFoundError: The prompt or the evaluation does not exist.
            InvalidArgumentError: A setting is out of range, or a budget or the dataset is too small.
            EvalkitError: A rejected API key or an outage stopped the search. Repeat the call to resume it.

        Example:
            >>> ws.optimize("triage", "routing", model="openai/gpt-6.2-sol", max_cost=2).verdict
        """
        from evalkit.optimizer.service import optimize_prompt

        settings = omit_defaults(
            self.optimize,
            model=model,
            model_settings=model_settings,
            max_iterations=max_iterations,
            target_score=target_score,
            patience=patience,
            max_calls=max_calls,
            max_cost=max_cost,
            holdout=holdout,
            seed=seed,
            cluster=cluster,
            concurrency=concurrency,
            dry_run=dry_run,
            publish=publish,
        )
        return optimize_prompt(
            self.store, self.evaluations, prompt, evaluation, SearchSettings.parse(settings, "The search"), progress
        )

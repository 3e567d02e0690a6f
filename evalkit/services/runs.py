"""Creating, continuing and controlling runs: building requests from Python arguments, and executing with progress."""

import asyncio
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import polars as pl

from evalkit.analysis.results.dataset import Dataset
from evalkit.analysis.results.run import Run
from evalkit.definitions.requests import RunRequest
from evalkit.display.progress import show_run_progress
from evalkit.errors import InvalidArgumentError, warn_caller
from evalkit.execution import control, recovery
from evalkit.execution.detached import run_detached
from evalkit.execution.planning import RuntimeArguments
from evalkit.execution.remote.batches import validate_executor
from evalkit.execution.runner import Runner
from evalkit.execution.startup import start_run
from evalkit.execution.termination import Terminated
from evalkit.services.argument_types import (
    AppLike,
    CaseSelection,
    DatasetRef,
    ExceptionTypes,
    ExecutorLike,
    ScorersLike,
)
from evalkit.services.keywords import UNSET, Unset, to_list
from evalkit.store.cases import has_cases
from evalkit.store.catalog import find_run
from evalkit.store.directory import Store
from evalkit.store.registry import Registry
from evalkit.store.run import StoredRun


def build_request(
    store: Store,
    *,
    app: AppLike | None = None,
    dataset: DatasetRef | None = None,
    scorers: ScorersLike | None = None,
    cases: CaseSelection | None = None,
    retry_on: ExceptionTypes | Unset | None = None,
    tags: Sequence[str] | str = (),
    executor: ExecutorLike | None = None,
    **fields: Any,
) -> tuple[RunRequest, RuntimeArguments]:
    """Split Python arguments into a JSON request and the objects that JSON cannot hold.

    `fields` are the other fields of `RunRequest`. An argument that is `UNSET` is omitted.
    """
    fields = {name: value for name, value in fields.items() if value is not UNSET}
    for name in fields.keys() & {"parent_run_id", "source_run_id"}:
        if not isinstance(fields[name], int | str):
            fields[name] = find_run(store, fields[name]).id
    case_filter = cases if isinstance(cases, pl.Expr) else None
    if cases is not None and case_filter is None:
        fields["case_ids"] = _parse_case_ids(cases)
    request = RunRequest.parse(fields | _build_dataset_fields(store, dataset) | {"tags": to_list(tags)}, "The run")
    scorer_list = None if scorers is None else to_list(scorers)
    return request, RuntimeArguments(app, scorer_list, case_filter, parse_retry_on(retry_on), executor)


def parse_retry_on(retry_on: ExceptionTypes | Unset | None) -> tuple[type[BaseException], ...] | None:
    if retry_on is None or retry_on is UNSET:
        return None
    exception_types = tuple(to_list(retry_on))
    if not all(isinstance(value, type) and issubclass(value, BaseException) for value in exception_types):
        raise InvalidArgumentError(
            f"retry_on takes exception types, such as retry_on=[ConnectionError], not {retry_on!r}."
        )
    return exception_types


def create_run(store: Store, request: RunRequest, arguments: RuntimeArguments, progress: bool | None = None) -> Run:
    """Store a new run, and execute it in this process."""
    return execute_run(start_run(store, request, arguments), executor=arguments.executor, progress=progress)


async def create_run_async(
    store: Store, request: RunRequest, arguments: RuntimeArguments, progress: bool | None = None
) -> Run:
    """Store a new run, and execute it on the caller's event loop."""
    runner = await asyncio.to_thread(start_run, store, request, arguments)
    with _supervise_run(runner, arguments.executor, progress):
        await runner.execute_async(executor=arguments.executor)
    return Run(runner.run)


def start_request(
    store: Store,
    request: RunRequest | dict[str, Any],
    *,
    wait: bool,
    executor: ExecutorLike | None,
    progress: bool | None,
) -> Run:
    """Validate a JSON request, and execute it in this process or, if `wait` is false, in a detached one."""
    request = RunRequest.parse(request, "The request")
    if wait:
        return create_run(store, request, RuntimeArguments(executor=executor), progress)
    if executor is not None or progress:
        option = "progress=True" if executor is None else "executor"
        raise InvalidArgumentError(
            f"start(wait=False) does not accept `{option}`: the run executes in a detached process. "
            f"Remove `{option}`, or pass wait=True."
        )
    return Run(run_detached(store, "start", request.dump()))


def add_scorers(run: StoredRun, scorers: ScorersLike, *, executor: ExecutorLike | None, progress: bool | None) -> Run:
    return execute_run(recovery.prepare_scoring(run, to_list(scorers)), executor=executor, progress=progress)


def recover_run(
    run: StoredRun,
    *,
    scorers: ScorersLike | None,
    retry_on: ExceptionTypes | None,
    executor: ExecutorLike | None,
    progress: bool | None,
    **options: Any,
) -> Run:
    """Recover a run in this process. `options` are the other keywords of `prepare_recovery`."""
    runner = recovery.prepare_recovery(run, scorers=to_list(scorers), retry_on=parse_retry_on(retry_on), **options)
    return execute_run(runner, executor=executor, progress=progress)


def recover_detached(run: StoredRun, options: dict[str, Any]) -> Run:
    """Recover a run in a detached process. `options` are keywords of `prepare_recovery` with JSON values."""
    return Run(run_detached(run.store, "recover", {"runId": run.id, **options}))


def execute_run(runner: Runner, *, executor: ExecutorLike | None = None, progress: bool | None = None) -> Run:
    """Execute the runner's pending work in this process, and release its lock."""
    with _supervise_run(runner, executor, progress):
        runner.execute(executor=executor)
    return Run(runner.run)


def wait_for_run(run: StoredRun, timeout: float | None, progress: bool | None) -> Run:
    with show_run_progress(run, progress):
        control.wait_for_run(run, timeout)
    return Run(run)


def cancel_run(run: StoredRun) -> Run:
    control.cancel_run(run)
    return Run(run)


def rename_run(run: StoredRun, name: str) -> Run:
    control.rename_run(run, name)
    return Run(run)


def tag_run(run: StoredRun, added_tags: Sequence[str], removed_tags: Sequence[str] | str) -> Run:
    control.update_tags(run, added_tags, to_list(removed_tags))
    return Run(run)


def _parse_case_ids(cases: object) -> list[Any]:
    if isinstance(cases, pl.DataFrame) and "datasetCaseId" in cases.columns:
        return cases["datasetCaseId"].unique(maintain_order=True).to_list()
    if not isinstance(cases, Iterable):
        raise InvalidArgumentError(
            f"cases= takes a list of ids or a polars filter, not {cases!r}. For a number of cases, use sample=."
        )
    return to_list(cases)


def _build_dataset_fields(store: Store, dataset: object) -> dict[str, Any]:
    if isinstance(dataset, Dataset):
        # The name is omitted if it no longer has this version, as after the dataset was deleted.
        entry = dataset.name and Registry(store, "dataset").find(dataset.name)
        is_registered = entry and any(version.body["versionId"] == dataset.version_id for version in entry.versions)
        return {"dataset_id": dataset.name if is_registered else None, "dataset_version_id": dataset.version_id}
    if isinstance(dataset, str) and has_cases(store, dataset):
        return {"dataset_version_id": dataset}
    if isinstance(dataset, int | str | None):
        return {"dataset_id": dataset}
    if callable(dataset):
        raise InvalidArgumentError("`dataset` is a callable. The app comes first: ws.run(app, dataset).")
    raise InvalidArgumentError(
        f'`dataset` is a {type(dataset).__name__}, not a stored dataset. Add it first: ws.datasets.add("name", source).'
    )


@contextmanager
def _supervise_run(runner: Runner, executor: ExecutorLike | None, progress: bool | None) -> Iterator[None]:
    """Display progress during the block, release the run's lock, and report an interruption or an early stop."""
    try:
        validate_executor(executor)
        with show_run_progress(runner.run, progress):
            yield
    except (KeyboardInterrupt, Terminated) as interrupt:
        record = runner.run.stored_record
        note = (
            f"{record.label} has stopped, and its finished calls are saved. To finish it, use "
            f"`ws.recover({record.number})` or `evalkit recover {record.number}`."
        )
        if isinstance(interrupt, Terminated):  # Python prints nothing for an uncaught SystemExit.
            print(note, file=sys.stderr)
        else:
            interrupt.add_note(note)
        raise interrupt.with_traceback(None) from None  # The engine's frames are of no use to the user.
    finally:
        runner.release_lock()
    record = runner.run.stored_record
    for change in record.typed_metadata.changed_since_parent:
        warn_caller(change)
    if reason := record.typed_metadata.stop_reason:
        warn_caller(f"{record.label} stopped early, and the rest is still queued. {reason}")

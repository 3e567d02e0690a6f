"""The engine's top level: a runner holds a run's lock, executes its pending work in rounds, and sets its status."""

import asyncio
import functools
import gc
import threading
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

import numpy as np
import polars as pl

from evalkit.apps.base import App, FunctionApp
from evalkit.definitions.run_metadata import RunMetadata
from evalkit.definitions.runs import RunRecord
from evalkit.errors import EvalkitError
from evalkit.execution.app_calls import AppCallHandler, AppCallSpec
from evalkit.execution.event_loop import get_background_loop
from evalkit.execution.interfaces import JobHandler, RunStoppedError
from evalkit.execution.loop_delays import monitor_loop
from evalkit.execution.masking import ResultMasker
from evalkit.execution.pending import PendingWork, find_pending_work
from evalkit.execution.pools import WorkerPool, create_worker_pool
from evalkit.execution.round import AppHandlerFactory, Round
from evalkit.execution.scoring import CaseScoringHandler, create_scoring_handler_factory
from evalkit.execution.stop_policies import (
    AbandonedThreadPolicy,
    CancellationPolicy,
    FailFastPolicy,
    FatalAppErrorPolicy,
    FatalScorerErrorPolicy,
    StopPolicy,
)
from evalkit.execution.termination import interrupt_on_sigterm
from evalkit.http.backoff import RateLimiter
from evalkit.http.redaction import register_environment_secrets
from evalkit.scorers.base import Scorer
from evalkit.store.active_runs import register_active_run
from evalkit.store.run import RunLock, StoredRun
from evalkit.tracing.context import LIVE_RUNS, RunScope

TARGET_WINDOW_BYTES = 64 * 2**20
MIN_WINDOW_ITEMS = 2000
MAX_WINDOW_ITEMS = 50_000


@dataclass
class Runner:
    """Executes a run's pending work. `lock` is None if there is nothing to do, and `execute` then returns at once."""

    run: StoredRun
    lock: RunLock | None = None
    pending_work: PendingWork | None = None
    """None selects everything that has never been attempted."""
    app: App | None = None
    scorers: Mapping[int, Scorer] = field(default_factory=dict)
    """The scorers that have work, by slot."""
    retry_on: tuple[type[BaseException], ...] = ()
    _interrupt_event: threading.Event = field(default_factory=threading.Event)

    def execute(self, *, executor: Any = None, loop: asyncio.AbstractEventLoop | None = None) -> None:
        """Block until the work is done. After an interrupt or any other failure, the run can be recovered.

        Args:
            executor: The executor for function apps and function scorers. None runs them in this process.
            loop: The event loop for async functions. None selects the background loop.
        """
        if self.lock is None:
            return
        with interrupt_on_sigterm(self._interrupt_event):
            try:
                try:
                    stop_reason = self._execute_rounds(loop or get_background_loop(), executor)
                except RunStoppedError as error:
                    self._finalize_run(str(error))
                except BaseException:
                    with suppress(EvalkitError):  # If the disk is full, the records remain in the journal.
                        self._finalize_run()
                    raise
                else:
                    self._finalize_run(stop_reason)
            finally:
                self.release_lock()

    async def execute_async(self, *, executor: Any = None) -> None:
        """Like `execute`, with async apps and scorers on the caller's loop. Cancelling the task interrupts the run."""
        loop = asyncio.get_running_loop()
        with interrupt_on_sigterm(self._interrupt_event), monitor_loop(loop):
            execution = asyncio.ensure_future(asyncio.to_thread(self.execute, executor=executor, loop=loop))
            try:
                await asyncio.shield(execution)
            except asyncio.CancelledError:
                self.interrupt()
                with suppress(InterruptedError):
                    await execution
                raise

    def interrupt(self) -> None:
        """Make `execute` stop as it does on Ctrl-C, and raise `InterruptedError`. Any thread may call this."""
        self._interrupt_event.set()

    def release_lock(self) -> None:
        """Release the run's lock. The remaining work can be recovered."""
        if self.lock is not None:
            self.lock.release()
            self.lock = None

    def _execute_rounds(self, loop: asyncio.AbstractEventLoop, executor: Any) -> str | None:
        """Process the pending work. Return the reason if a stop policy ended it."""
        register_environment_secrets()
        record, pending_work = self.run.stored_record, self.pending_work or find_pending_work(self.run)
        scoring_handler_factories = [
            create_scoring_handler_factory(scorer, slot, self.run) for slot, scorer in self.scorers.items()
        ]
        has_work = np.any([pending_work.calls, *(pending_work.scores[slot] for slot in self.scorers)], axis=0)
        items = pl.Series(np.flatnonzero(has_work), dtype=pl.UInt32)
        columns = ["item", "attempt", "stage", "errorKind", "repeat"]
        columns += [column for scorer in self.scorers.values() for column in scorer.columns]
        app_handler_factory = None
        with ExitStack() as stack:
            # A full garbage collection stalls every call in flight, so existing objects are excluded from it.
            if not gc.get_freeze_count():
                gc.freeze()
                stack.callback(gc.unfreeze)
            for scorer in self.scorers.values():
                stack.callback(scorer.finish_run)
            if self.app and pending_work.calls.any():
                columns += ["datasetCaseId", "input", "inputType"]
                app_handler_factory = self._open_app(self.app, record, loop, stack)
            columns = list(dict.fromkeys(columns))
            stop_policies = self._build_stop_policies(record.plan.concurrency, pending_work)
            size = self._compute_window_size(columns, items)
            while len(items):
                window = self.run.read_results(columns, items.head(size))
                current_round = Round(
                    self.run, window, pending_work, app_handler_factory, scoring_handler_factories, stop_policies
                )
                current_round.process_items(functools.partial(_create_pool, loop, executor))
                if current_round.stop_decision:
                    return current_round.stop_decision.reason
                items = pl.concat([current_round.undispatched_items.alias(""), items.slice(size)])
        return None

    def _open_app(
        self, app: App, record: RunRecord, loop: asyncio.AbstractEventLoop, stack: ExitStack
    ) -> AppHandlerFactory:
        """Open `app` and register the run as active, until `stack` closes. All rounds share the limiter and masker."""
        scope = RunScope(record.run_id, str(self.run.store.path), record.typed_metadata.prompt_config)
        spec = AppCallSpec.from_record(record, app, self.retry_on, scope)
        stack.callback(app.close_function, spec.function, loop)
        LIVE_RUNS[record.run_id] = scope
        stack.callback(LIVE_RUNS.pop, record.run_id)
        stack.enter_context(register_active_run(self.run, scope.prompt_config))
        rate_limiter = RateLimiter(record.plan.rate_limit)
        return functools.partial(AppCallHandler, spec, rate_limiter=rate_limiter, masker=ResultMasker(self.run))

    def _build_stop_policies(self, concurrency: int, pending_work: PendingWork) -> list[StopPolicy]:
        policies: list[StopPolicy] = [
            AbandonedThreadPolicy(concurrency),
            CancellationPolicy(self.run, self._interrupt_event),
            FatalAppErrorPolicy(),
            FatalScorerErrorPolicy({slot: scorer.spec for slot, scorer in self.scorers.items()}, concurrency),
        ]
        if self.app and self.app.fails_fast and not pending_work.output_count:
            policies.append(FailFastPolicy(concurrency))
        return policies

    def _compute_window_size(self, columns: Sequence[str], items: pl.Series) -> int:
        if len(items) <= MIN_WINDOW_ITEMS:
            return MIN_WINDOW_ITEMS
        sample = self.run.read_results(columns, items.head(64))
        sample_bytes = sample.select(pl.sum_horizontal(pl.col(pl.String).str.len_bytes().sum())).item()
        return int(np.clip(TARGET_WINDOW_BYTES * sample.height // sample_bytes, MIN_WINDOW_ITEMS, MAX_WINDOW_ITEMS))

    def _finalize_run(self, stop_reason: str | None = None) -> None:
        self.run.open_tables(is_live=False).compact_journal()
        remaining_work = find_pending_work(self.run)
        if remaining_work.status != "interrupted":  # The run stopped with no work left.
            stop_reason = None
        has_failed_fast = (
            stop_reason is not None and not remaining_work.output_count and bool(self.app and self.app.fails_fast)
        )
        status = "failed" if has_failed_fast else remaining_work.status

        def apply_final_status(record: RunRecord) -> RunRecord:
            if record.status == "cancelled":
                return record
            record = record.merge_metadata(RunMetadata(stop_reason=None))
            if stop_reason:
                record = record.merge_metadata(RunMetadata(stop_reason=stop_reason))
            finished_at = None if status == "interrupted" else datetime.now(UTC)
            return record.replace(status=status, finished_at=finished_at)

        self.run.update_record(apply_final_status)


def _create_pool(
    loop: asyncio.AbstractEventLoop, executor: Any, handler: JobHandler, size: int, wake_event: threading.Event
) -> WorkerPool:
    """Return an `ExecutorPool` for a user's function if there is an executor. Built-in code gains nothing from one."""
    if executor is not None and (
        (isinstance(handler, AppCallHandler) and isinstance(handler.spec.app, FunctionApp))
        or (isinstance(handler, CaseScoringHandler) and handler.spec.scorer.spec.kind == "function")
    ):
        from evalkit.execution.remote.pool import ExecutorPool

        return ExecutorPool(handler, size, loop, wake_event, executor)
    return create_worker_pool(handler, size, loop, wake_event)

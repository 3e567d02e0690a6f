"""One round of a run: calling, scoring and journalling a window of items that is small enough to hold in memory."""

import itertools
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from mmap import mmap

import polars as pl

from evalkit.errors import EvalkitError, StorageError
from evalkit.execution.app_calls import AppCallHandler
from evalkit.execution.interfaces import JobHandler, JournalWriter
from evalkit.execution.pending import PendingWork
from evalkit.execution.pools import WorkerPool
from evalkit.execution.scoring import BatchScoringHandler, ScoringHandler, ScoringHandlerFactory
from evalkit.execution.stop_policies import NO_RESULTS, NO_SCORES, Progress, StopDecision, StopPolicy
from evalkit.store.journal import Journal
from evalkit.store.run import StoredRun
from evalkit.store.run_tables import Table
from evalkit.store.schemas import RESULT_SCHEMA
from evalkit.tracing.context import Call

POLL_INTERVAL_SECONDS = 0.05
SYNC_INTERVAL_SECONDS = 1.0
DRAIN_TIMEOUT_SECONDS = 0.3
"""The time that calls in flight get to finish after an interrupt."""
RESULT_BATCH_SECONDS = 0.2
"""The time for which results accumulate before they are submitted to the scorers."""
MAX_JOURNAL_BYTES = 64 * 2**20
MAX_RESERVED_CALLS = 8192

AppHandlerFactory = Callable[[JournalWriter, mmap], AppCallHandler]
"""Constructs the app's handler for a round's journal and dispatch log."""
PoolFactory = Callable[[JobHandler, int, threading.Event], WorkerPool]
"""Constructs a worker pool from its handler, its size and its wake event."""

_CALL_COLUMNS = ("item", "attempt", "datasetCaseId", "repeat", "input", "inputType")


class Round:
    """The scheduler of one window. It runs on one thread, which dispatches app calls and submits results to scorers."""

    def __init__(
        self,
        run: StoredRun,
        window: pl.DataFrame,
        pending_work: PendingWork,
        app_handler_factory: AppHandlerFactory | None,
        scoring_handler_factories: Sequence[ScoringHandlerFactory],
        stop_policies: Sequence[StopPolicy],
    ) -> None:
        self._window = window = window.rechunk()
        self._pending_work = pending_work
        self._app_handler_factory = app_handler_factory
        self._scoring_handler_factories = scoring_handler_factories
        self._stop_policies = stop_policies
        self._concurrency = run.stored_record.plan.concurrency
        needs_call = pending_work.calls[window["item"].to_numpy()]
        self._queued_calls = window.filter(needs_call).with_columns(pl.col("attempt") + 1)
        self._wake_event = threading.Event()
        self._tables = run.open_tables(is_live=False)
        self._round_number = self._tables.get_next_round_number()
        self._journals: dict[Table, Journal] = {}
        self._app_pool: WorkerPool | None = None
        self._scorer_pools: dict[int, WorkerPool] = {}
        self._scoring_handlers: list[ScoringHandler] = []
        self._next_read_seconds = RESULT_BATCH_SECONDS
        self._result_count = 0
        self.stop_decision: StopDecision | None = None
        """The first decision of a stop policy."""

    @property
    def undispatched_items(self) -> pl.Series:
        """The items whose calls did not fit in this round."""
        return self._queued_calls["item"]

    @property
    def _pools(self) -> list[WorkerPool]:
        return [*self._scorer_pools.values(), *([self._app_pool] if self._app_pool else [])]

    def process_items(self, create_pool: PoolFactory) -> None:
        """Process the window until it is done or a stop policy decides otherwise, then compact the journals."""
        with ExitStack() as journal_stack:
            with ExitStack() as pool_stack:
                self._open_pools(create_pool, journal_stack, pool_stack)
                try:
                    self._schedule_jobs()
                finally:
                    self._drain_pools()
            # The dispatch log is closed, so no remaining worker can start a call that the parts would omit.
            for table, journal in self._journals.items():
                self._tables.write_part(table, self._round_number, journal.read_all())
        self._tables.compact_journal()

    def _open_pools(self, create_pool: PoolFactory, journal_stack: ExitStack, pool_stack: ExitStack) -> None:
        """Create this round's dispatch log, journals, handlers and pools."""

        def open_journal(table: Table) -> Journal:
            self._journals[table] = self._tables.open_journal(table, self._round_number)
            return journal_stack.enter_context(closing(self._journals[table]))

        def open_pool(handler: JobHandler, size: int) -> WorkerPool:
            pool = pool_stack.enter_context(closing(create_pool(handler, size, self._wake_event)))
            pool.enable_pause_on_fatal_error()
            return pool

        if self._app_handler_factory and self._queued_calls.height:
            items, attempts = self._queued_calls["item"], self._queued_calls["attempt"]
            self._dispatch_log = self._tables.open_dispatch_log(self._round_number, items, attempts)
            pool_stack.callback(self._dispatch_log.close)
            app_handler = self._app_handler_factory(open_journal("results"), self._dispatch_log.buffer)
            self._scope = app_handler.spec.scope
            self._app_pool = open_pool(app_handler, self._concurrency)
        if self._scoring_handler_factories:
            journal = open_journal("scores")
            self._scoring_handlers = [create_handler(journal) for create_handler in self._scoring_handler_factories]
        for handler in self._scoring_handlers:
            size = 1 if isinstance(handler, BatchScoringHandler) else self._concurrency
            self._scorer_pools[handler.slot] = open_pool(handler, size)

    def _schedule_jobs(self) -> None:
        self._apply_stop_policies(Progress())
        if self.stop_decision:
            return
        items = self._window["item"].to_numpy()
        for handler in self._scoring_handlers:
            unscored_results = self._window.filter(self._pending_work.scores[handler.slot][items])
            self._scorer_pools[handler.slot].submit_jobs(handler.create_jobs(unscored_results))
        started_at = synced_at = time.monotonic()
        while True:
            self._wake_event.clear()
            self._raise_worker_errors()
            now = time.monotonic()
            if self._app_pool:
                self._app_pool.expire_timed_out_jobs()
            # Read the pools before the journals, so that the policies see the rows that led to these states.
            paused_pools = [pool for pool in self._pools if pool.is_paused]
            is_app_idle = not (self._app_pool and self._app_pool.outstanding_count)
            progress = self._collect_progress(now - started_at, is_app_idle)
            self._apply_stop_policies(progress)
            for pool in paused_pools:
                pool.resume()
            if self._app_pool and not self.stop_decision and self._can_dispatch_calls():
                self._dispatch_calls(self._app_pool, now - started_at, progress)
            elif self._app_pool and not is_app_idle:
                self._app_pool.set_wake_threshold(0)
            elif progress.busy_slots:
                self._app_pool = None
                self._scorer_pools[min(progress.busy_slots)].set_wake_threshold(0)
            else:
                return self._raise_worker_errors()
            if now - synced_at > SYNC_INTERVAL_SECONDS:
                synced_at = now
                for journal in self._journals.values():
                    journal.sync()
            self._wake_event.wait(POLL_INTERVAL_SECONDS)

    def _collect_progress(self, elapsed_seconds: float, is_app_idle: bool) -> Progress:
        """Read the new journal rows, and submit the new results to the scorers.

        Scoring costs least in large batches, so results accumulate unless a policy needs them immediately.
        """
        results, outstanding_call_count, abandoned_call_count = NO_RESULTS, 0, 0
        if self._app_pool:
            is_urgent = is_app_idle or self._app_pool.is_paused or self._get_dispatch_limit() is not None
            if is_urgent or elapsed_seconds > self._next_read_seconds:
                # Scorers read from the journal, so they score exactly the results that are stored.
                results = self._journals["results"].read_new()
                self._result_count += results.height
                self._next_read_seconds = elapsed_seconds + RESULT_BATCH_SECONDS
                results = results.filter(pl.col("stage") != "ambiguous")
                self._submit_to_scorers(results)
            outstanding_call_count = self._app_pool.submitted_count - self._result_count
            abandoned_call_count = self._app_pool.abandoned_count
        busy_slots = [slot for slot, pool in self._scorer_pools.items() if pool.outstanding_count]
        scores = self._journals["scores"].read_new() if self._scoring_handlers else NO_SCORES
        return Progress(results, scores, outstanding_call_count, busy_slots, abandoned_call_count)

    def _apply_stop_policies(self, progress: Progress) -> None:
        for policy in self._stop_policies:
            if (decision := policy.check_progress(progress)) is None:
                continue
            self.stop_decision = self.stop_decision or decision
            if self._app_pool:
                self._app_pool.stop()
            for slot, pool in self._scorer_pools.items():
                if decision.is_cancellation or slot in decision.stopped_slots:
                    pool.stop()
            if decision.is_cancellation:
                self._tables.acknowledge_cancellation()

    def _get_dispatch_limit(self) -> int | None:
        limits = (policy.get_dispatch_limit() for policy in self._stop_policies)
        return min((limit for limit in limits if limit is not None), default=None)

    def _can_dispatch_calls(self) -> bool:
        has_space = all(journal.allocated_bytes < MAX_JOURNAL_BYTES for journal in self._journals.values())
        return has_space and self._queued_calls.height > 0

    def _dispatch_calls(self, app_pool: WorkerPool, elapsed_seconds: float, progress: Progress) -> None:
        """Keep about half a second of calls queued in `app_pool`. After a power failure, that many are ambiguous."""
        finished_count = app_pool.finished_count
        time_bound = int(finished_count / (elapsed_seconds + 1e-3) / 2)
        # Large outputs must not take the journal far beyond its maximum size.
        size_bound = finished_count * MAX_JOURNAL_BYTES // (4 * self._journals["results"].allocated_bytes)
        target_count = max(2 * self._concurrency, min(time_bound, size_bound, 4 * finished_count, MAX_RESERVED_CALLS))
        refill_threshold = target_count * 3 // 4
        count = target_count - app_pool.outstanding_count if app_pool.outstanding_count <= refill_threshold else 0
        if (limit := self._get_dispatch_limit()) is not None:
            count = min(count, limit)
        calls, self._queued_calls = self._queued_calls.head(count), self._queued_calls.slice(count)
        if calls.height:
            columns = (calls[name].to_list() for name in _CALL_COLUMNS)
            state_offsets = self._dispatch_log.reserve_calls(calls.height)
            app_pool.submit_jobs(list(map(Call, itertools.repeat(self._scope), *columns, state_offsets)))
        if limit is None:
            app_pool.set_wake_threshold(refill_threshold)
            return
        # Any finished job may change the limit.
        scorer_pools = [self._scorer_pools[slot] for slot in progress.busy_slots]
        for pool in [app_pool, *scorer_pools] if calls.height or progress.outstanding_call_count else scorer_pools:
            pool.set_wake_threshold(max(0, pool.outstanding_count - 1))

    def _submit_to_scorers(self, results: pl.DataFrame) -> None:
        if results.height and self._scoring_handlers:
            cases = self._window.drop(RESULT_SCHEMA.keys(), strict=False)
            batch = results.hstack(cases[self._window["item"].to_numpy().searchsorted(results["item"].to_numpy())])
            for handler in self._scoring_handlers:
                self._scorer_pools[handler.slot].submit_jobs(handler.create_jobs(batch))

    def _raise_worker_errors(self) -> None:
        """Raise, on the scheduler thread, the first error that a pool or a journal has captured."""
        errors = [pool.error for pool in self._pools]
        errors += [journal.allocation_error for journal in self._journals.values()]
        for error in errors:
            if isinstance(error, EvalkitError):
                raise StorageError(f"{error} The run has stopped. Fix the cause, then recover it.") from error
            if error is not None:
                raise error

    def _drain_pools(self) -> None:
        for pool in self._pools:
            pool.stop()
        deadline = time.monotonic() + DRAIN_TIMEOUT_SECONDS
        while any(pool.outstanding_count for pool in self._pools) and time.monotonic() < deadline:
            time.sleep(0.005)

"""Policies that limit how many app calls are dispatched, and decide when a run stops before its work is done."""

import threading
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Protocol

import polars as pl

from evalkit.definitions.runs import ScorerSpec
from evalkit.execution.interfaces import RunStoppedError
from evalkit.store.run import StoredRun
from evalkit.store.schemas import RESULT_SCHEMA, SCORE_SCHEMA

MIN_INITIAL_CALLS = 10
"""A policy that limits dispatch allows this many calls at first, or `concurrency` if that is larger."""
MAX_FATAL_SCORER_ERRORS = 3
MAX_ABANDONED_THREADS = 256
"""The number of timed-out sync calls that may still be running, in addition to one for each worker."""

NO_RESULTS, NO_SCORES = pl.DataFrame(schema=RESULT_SCHEMA), pl.DataFrame(schema=SCORE_SCHEMA)


@dataclass(frozen=True)
class Progress:
    """The journal rows written since the previous check, and the work that is in flight."""

    new_results: pl.DataFrame = field(default_factory=lambda: NO_RESULTS)
    """Excludes the `ambiguous` rows of batches that an executor lost."""
    new_scores: pl.DataFrame = field(default_factory=lambda: NO_SCORES)
    outstanding_call_count: int = 0
    """App calls that were dispatched and whose journal rows have not been read yet."""
    busy_slots: Collection[int] = ()
    """The slots of the scorers that have unfinished jobs."""
    abandoned_call_count: int = 0
    """App calls that timed out and are still running."""


@dataclass(frozen=True)
class StopDecision:
    """No further app call starts. Calls in flight finish, and their outputs go to the scorers that keep running."""

    reason: str
    stopped_slots: Collection[int] = ()
    """The slots of the scorers that stop as well."""
    is_cancellation: bool = False
    """A cancellation stops every scorer."""


class StopPolicy(Protocol):
    """One instance serves all rounds of a run. The scheduler calls `check_progress` before each dispatch."""

    def get_dispatch_limit(self) -> int | None:
        """Return how many more app calls may be dispatched now, or None for no limit."""

    def check_progress(self, progress: Progress) -> StopDecision | None:
        """Return a decision to stop, or None to continue.

        To stop without waiting for the calls in flight, raise `RunStoppedError` or `InterruptedError`.
        """


class AbandonedThreadPolicy:
    """Raises `RunStoppedError` when too many threads are blocked in calls that timed out."""

    def __init__(self, concurrency: int) -> None:
        self._max_abandoned_count = MAX_ABANDONED_THREADS + concurrency

    def get_dispatch_limit(self) -> None:
        return None

    def check_progress(self, progress: Progress) -> None:
        if (count := progress.abandoned_call_count) > self._max_abandoned_count:
            raise RunStoppedError(f"{count} calls timed out and are still running, because a thread cannot be stopped.")


class CancellationPolicy:
    """Stops a run that any process has cancelled, and raises `InterruptedError` once `interrupt_event` is set."""

    def __init__(self, run: StoredRun, interrupt_event: threading.Event) -> None:
        self._run = run
        self._interrupt_event = interrupt_event

    def get_dispatch_limit(self) -> None:
        return None

    def check_progress(self, progress: Progress) -> StopDecision | None:
        if self._interrupt_event.is_set():
            raise InterruptedError
        if self._run.stored_record.status == "cancelled":
            return StopDecision("The run was cancelled.", is_cancellation=True)
        return None


class FailFastPolicy:
    """Stops a run whose first calls all fail with the same `errorKind`, as they do with a wrong URL."""

    def __init__(self, concurrency: int) -> None:
        self._initial_call_count = max(concurrency, MIN_INITIAL_CALLS)
        self._error_kinds: list[str | None] = []
        self._outstanding_call_count = 0
        self._is_active = True

    def get_dispatch_limit(self) -> int | None:
        if not self._is_active:
            return None
        return max(0, self._initial_call_count - len(self._error_kinds) - self._outstanding_call_count)

    def check_progress(self, progress: Progress) -> StopDecision | None:
        self._outstanding_call_count = progress.outstanding_call_count
        if not self._is_active or progress.new_results.is_empty():
            return None
        self._error_kinds += progress.new_results["errorKind"].to_list()
        self._is_active = None not in self._error_kinds and len(set(self._error_kinds)) == 1
        if self._is_active and (call_count := len(self._error_kinds)) >= self._initial_call_count:
            error = progress.new_results["error"][0]
            return StopDecision(f"The first {call_count} calls all failed the same way: {error}")
        return None


class FatalAppErrorPolicy:
    """Stops a run when the app's provider rejects the API key, the model or the quota. Such calls stay `queued`."""

    def get_dispatch_limit(self) -> None:
        return None

    def check_progress(self, progress: Progress) -> StopDecision | None:
        results = progress.new_results
        if results.is_empty() or not (is_rejected := results["stage"] == "queued").any():
            return None
        return StopDecision(f"The app cannot call its model: {results['error'].filter(is_rejected)[0]}")


class FatalScorerErrorPolicy:
    """Stops a run when a scorer's provider keeps rejecting the API key, the model or the quota.

    A fast app would finish before the first rejection arrives, so dispatch is limited until each scorer that calls a
    model has returned a score.
    """

    def __init__(self, scorer_specs: Mapping[int, ScorerSpec], concurrency: int) -> None:
        self._scorer_specs = scorer_specs
        self._initial_call_count = max(concurrency, MIN_INITIAL_CALLS)
        self._unverified_slots = {slot for slot, spec in scorer_specs.items() if _calls_remote_model(spec)}
        self._fatal_error_counts: Counter[int] = Counter()
        self._result_count = 0
        self._progress = Progress()

    def get_dispatch_limit(self) -> int | None:
        if not self._unverified_slots:
            return None
        if not self._unverified_slots.isdisjoint(self._progress.busy_slots):
            return 0
        # Reused and skipped scores verify nothing, so the limit grows for runs that never call the model.
        window_size = max(self._initial_call_count, self._result_count - self._initial_call_count)
        return max(0, window_size - self._progress.outstanding_call_count)

    def check_progress(self, progress: Progress) -> StopDecision | None:
        self._progress, scores = progress, progress.new_scores
        self._result_count += progress.new_results.height
        if self._unverified_slots and scores.height:
            model_scores = scores.drop_nulls(["score", "details"]).filter(pl.col("reusedFrom").is_null())
            self._unverified_slots -= set(model_scores["slot"])
        if not scores["error"].count():
            return None
        fatal_errors = scores.drop_nulls("error").filter(pl.col("details").str.json_path_match("$.isFatal") == "true")
        self._fatal_error_counts.update(fatal_errors["slot"])
        errors = {
            slot: error
            for slot, error in fatal_errors.select("slot", "error").iter_rows()
            if self._fatal_error_counts[slot] >= MAX_FATAL_SCORER_ERRORS
        }
        if not errors:
            return None
        slot, error = next(iter(errors.items()))
        name, first_line = self._scorer_specs[slot].name, error.partition("\n")[0]
        return StopDecision(f'The scorer "{name}" cannot call its model: {first_line}', stopped_slots=set(errors))


def _calls_remote_model(spec: ScorerSpec) -> bool:
    return not str(spec.settings.get("model") or "local/").startswith("local/")

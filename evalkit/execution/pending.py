"""A run's pending work: its frozen plan minus its stored results and scores."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np
import polars as pl
from numpy.typing import NDArray

from evalkit.definitions.runs import RunStatus
from evalkit.store.catalog import compute_final_status
from evalkit.store.run import StoredRun
from evalkit.store.schemas import APP_FAILED, SCORER_FAILED

ItemMask = NDArray[np.bool_]
"""True for each item that has work."""


@dataclass(frozen=True)
class PendingWork:
    """The calls and scores that a run still needs, with the counts that determine its final status."""

    calls: ItemMask
    scores: dict[int, ItemMask]
    """By scorer slot, the finished calls that have no score. Pending calls will need scores as well."""
    output_count: int
    scorer_error_count: int
    has_queued_calls: bool
    """Whether any call was never made, even if this run cannot make calls."""

    @property
    def slots(self) -> list[int]:
        """The slots of the scorers that have work now, or will have once the pending calls finish."""
        return [slot for slot, mask in self.scores.items() if mask.any() or self.calls.any()]

    @property
    def status(self) -> RunStatus:
        """The status of the run if its execution ends now."""
        if self.calls.any() or self.slots:
            return "interrupted"
        return compute_final_status(len(self.calls), self.output_count, self.scorer_error_count)

    def select_scorers(self, slots: Collection[int]) -> "PendingWork":
        """Return the work of the scorers in `slots`, without any app call."""
        scores = {slot: mask for slot, mask in self.scores.items() if slot in slots}
        return replace(self, calls=np.zeros_like(self.calls), scores=scores)


def find_pending_work(
    run: StoredRun,
    *,
    retry_scorer_errors: bool = False,
    retry_errors: bool = False,
    retry_timeouts: bool = False,
    retry_ambiguous: bool = False,
) -> PendingWork:
    """Return the work that has never been attempted, plus the failures that the `retry_*` flags select."""
    record = run.stored_record
    stage, kind = pl.col("stage"), pl.col("errorKind")
    # After a timeout or a broken connection the app may have processed the call, so each has its own flag.
    may_have_run = kind.is_in(["timeout", "disconnected"]).fill_null(False)
    needs_call = (
        (stage == "queued")
        | ((stage == "error") & ~may_have_run & retry_errors)
        | (kind.eq_missing("timeout") & retry_timeouts)
        | (((stage == "ambiguous") | kind.eq_missing("disconnected")) & retry_ambiguous)
    ) & record.calls_app
    is_completed = stage == "completed"
    results = run.read_results(["stage", "errorKind"]).select(
        needs_call=needs_call,
        is_scorable=(is_completed | APP_FAILED) & ~needs_call,
        is_completed=is_completed,
        is_queued=stage == "queued",
    )
    items, slots, is_error = (column.to_numpy() for column in run.read_scores(["item", "slot", SCORER_FAILED]))
    is_scored = np.zeros((len(record.plan.scorers), results.height), np.bool_)
    is_scored[slots, items] = True
    if retry_scorer_errors:
        is_scored[slots[is_error], items[is_error]] = False
    needs_score = results["is_scorable"].to_numpy() & ~is_scored
    return PendingWork(
        calls=results["needs_call"].to_numpy(),
        scores={slot: needs_score[slot] for slot, spec in enumerate(record.plan.scorers) if spec.kind != "imported"},
        output_count=int(results["is_completed"].sum()),
        scorer_error_count=int(is_error.sum()),
        has_queued_calls=results["is_queued"].any(),
    )

"""Continuing an existing run: recovering it, and adding scorers to it."""

import functools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import polars as pl

from evalkit.apps.base import App
from evalkit.apps.provenance import record_app_change
from evalkit.apps.resolution import rebuild_app, resolve_app
from evalkit.definitions.runs import ScorerSpec, list_changed_parts
from evalkit.errors import InvalidArgumentError, NotFoundError, RunStateError, VersionMismatchError
from evalkit.execution.pending import find_pending_work
from evalkit.execution.planning import ExceptionTypes, resolve_retry_types
from evalkit.execution.runner import Runner
from evalkit.scorers import resolution
from evalkit.scorers.expected_paths import validate_expected_paths
from evalkit.store.run import RunLock, StoredRun
from evalkit.store.schemas import SCORE_SCHEMA, conform_to_schema


def prepare_recovery(
    run: StoredRun,
    *,
    app: Any = None,
    scorers: Sequence[Any] = (),
    retry_on: ExceptionTypes | None = None,
    retry_errors: bool = False,
    retry_timeouts: bool = False,
    retry_ambiguous: bool = False,
    allow_changed_app: bool = False,
) -> Runner:
    """Lock `run`, and return a runner for its queued calls, the calls selected for a retry, and missing scores."""
    with _lock_run(run) as lock:
        plan = run.stored_record.plan
        find_pending = functools.partial(
            find_pending_work,
            run,
            retry_scorer_errors=True,
            retry_errors=retry_errors,
            retry_timeouts=retry_timeouts,
            retry_ambiguous=retry_ambiguous,
        )
        pending_work = find_pending()
        passed_scorers = resolution.resolve_scorers(run.store, scorers)
        passed_names = {scorer.name for scorer in passed_scorers}
        for name in passed_names - {spec.name for spec in plan.scorers}:
            raise NotFoundError(f'{run.stored_record.label} has no scorer "{name}". To add it, use score.')
        slots = {*pending_work.slots, *(slot for slot, spec in enumerate(plan.scorers) if spec.name in passed_names)}
        scorers_by_slot = {
            slot: resolution.find_or_rebuild_scorer(run.store, plan.scorers[slot], passed_scorers)
            for slot in sorted(slots)
        }
        upgraded_specs = {
            slot: scorer.spec
            for slot, scorer in scorers_by_slot.items()
            if _is_upgrade(plan.scorers[slot], scorer.spec)
        }
        for slot in scorers_by_slot.keys() - upgraded_specs.keys():
            resolution.require_version(plan.scorers[slot], scorers_by_slot[slot])
        has_calls = bool(pending_work.calls.any())
        if not run.stored_record.calls_app and not pending_work.slots and pending_work.has_queued_calls:
            raise RunStateError(
                f"{run.stored_record.label} contains the outputs of another run, so recovering it calls no app. "
                "Recover the run that made them, or rerun this one."
            )
        needs_app = plan.app and (has_calls or app is not None)
        current_app = _resolve_recovery_app(run, app, allow_changed=allow_changed_app) if needs_app else None
        if not has_calls and not pending_work.slots and run.stored_record.status == pending_work.status:
            lock.release()
            return Runner(run)
        if retry_on is None:
            retry_on = resolve_retry_types(run.store, plan) if has_calls else ()
        _reopen_run(run)
        if upgraded_specs:
            _replace_scorers(run, upgraded_specs)
            pending_work = find_pending()
        if current_app and has_calls:
            run.update_record(lambda record: record_app_change(record, current_app))
        return Runner(run, lock, pending_work, current_app, scorers_by_slot, retry_on)


def prepare_scoring(run: StoredRun, scorers: Sequence[Any]) -> Runner:
    """Lock `run`, add `scorers` to its plan, and return a runner for their missing scores."""
    if not (new_scorers := resolution.resolve_scorers(run.store, scorers)):
        raise InvalidArgumentError("`scorers` is empty. Pass at least one scorer to add.")
    record = run.stored_record
    validate_expected_paths(run.store, new_scorers, record.dataset_version_id, record.typed_metadata.input_overrides)
    new_scorers = [resolution.prepare_scorer(run.store, scorer) for scorer in new_scorers]
    with _lock_run(run) as lock:
        specs = {spec.name: spec for spec in run.stored_record.plan.scorers}
        for scorer in new_scorers:
            if (recorded := specs.setdefault(scorer.name, scorer.spec)).version != scorer.spec.version:
                raise VersionMismatchError(
                    f'{run.stored_record.label} already has a scorer "{scorer.name}", and '
                    f"{recorded.describe_changes(scorer.spec)} changed. Use rescore, or give it another name."
                )
        _reopen_run(run, scorers=tuple(specs.values()))
        slots = {list(specs).index(scorer.name): scorer for scorer in new_scorers}
        return Runner(run, lock, find_pending_work(run).select_scorers(slots), None, slots)


@contextmanager
def _lock_run(run: StoredRun) -> Iterator[RunLock]:
    """Acquire the run's lock and compact any remaining journal. The lock is released only if the block raises."""
    _reject_cancelled_run(run)
    lock = run.acquire_lock()
    try:
        run.open_tables(is_live=False).compact_journal()
        yield lock
    except BaseException:
        lock.release()
        raise


def _reject_cancelled_run(run: StoredRun) -> None:
    if run.stored_record.status == "cancelled":
        raise RunStateError(
            f"{run.stored_record.label} was cancelled, which is final. Rerun it, or rescore its outputs."
        )


def _reopen_run(run: StoredRun, **plan_changes: Any) -> None:
    with run.store.lock():
        _reject_cancelled_run(run)
        run.update_record(
            lambda record: record.replace(status="running", finished_at=None, plan=record.plan.replace(**plan_changes))
        )


def _is_upgrade(recorded: ScorerSpec, current: ScorerSpec) -> bool:
    """Return whether a scorer's version changed only because evalkit was upgraded."""
    if recorded.version == current.version or recorded.kind != current.kind:
        return False
    if recorded.kind == "function":
        return recorded.matches(current)
    return list_changed_parts(recorded.parts, current.parts) == ["revision"]


def _replace_scorers(run: StoredRun, specs: dict[int, ScorerSpec]) -> None:
    """Put new scorer versions in the plan, by slot, and mark all their scores as pending.

    The scores are superseded first, so that a crash never leaves an old score under a new version.
    """
    tables = run.open_tables(is_live=False)
    score_keys = run.read_scores(["item", "attempt", "slot"]).filter(pl.col("slot").is_in(list(specs))).unique()
    error_rows = score_keys.with_columns(error=pl.lit("The scorer was upgraded. Recover the run to score this again."))
    tables.write_part("scores", tables.get_next_round_number(), conform_to_schema(error_rows, SCORE_SCHEMA))
    scorers = tuple(specs.get(slot, spec) for slot, spec in enumerate(run.stored_record.plan.scorers))
    run.update_record(lambda record: record.replace(plan=record.plan.replace(scorers=scorers)))


def _resolve_recovery_app(run: StoredRun, reference: Any, *, allow_changed: bool) -> App:
    record = run.stored_record
    assert record.plan.app is not None
    app = rebuild_app(run.store, record.plan.app) if reference is None else resolve_app(run.store, reference)
    app = app.refresh_version()
    if not allow_changed and not app.matches_spec(record.plan.app):
        raise VersionMismatchError(
            f'The app "{record.plan.app.name}" has changed since {record.label} started: '
            f"{record.plan.app.describe_changes(app.spec)} changed. Restore it, or rerun. "
            "To mix two versions in one run, recover it with allow_changed_app=True (--allow-changed-app)."
        )
    app.validate_inputs(list, record.typed_metadata.prompt_config)
    return app

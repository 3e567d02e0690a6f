"""The runs of a scheduled report: executing the current period's run, and selecting the baselines."""

from datetime import datetime
from pathlib import Path

import polars as pl

from evalkit.analysis.results.run import Run
from evalkit.analysis.results.trend import filter_runs
from evalkit.definitions.requests import RunRequest
from evalkit.execution.recovery import prepare_recovery
from evalkit.execution.selection import resolve_dataset_version
from evalkit.execution.startup import start_run
from evalkit.reports.definitions import Baseline, ReportDefinition, parse_duration
from evalkit.reports.paths import load_pinned_run
from evalkit.services.runs import execute_run
from evalkit.store.cases import extract_metadata_fields, scan_cases
from evalkit.store.catalog import find_runs_by_key
from evalkit.store.directory import Store
from evalkit.store.run import StoredRun
from evalkit.values import compute_digest

_PERIOD_ORIGIN = datetime(2001, 1, 1)  # A Monday, so that weekly periods start on Mondays.
IS_FINISHED = pl.col("status").is_in(["completed", "partial"])


def execute_scheduled_run(
    store: Store, definition: ReportDefinition, path: Path, now: datetime, *, again: bool
) -> list[str]:
    """Execute `definition.run` once per period of local time, or always if `again` is true. Return notes."""
    if (request := definition.run) is None:
        return []
    _validate_references(store, definition, path, request)
    period_length = parse_duration(definition.every)
    period_start = _PERIOD_ORIGIN + (now.replace(tzinfo=None) - _PERIOD_ORIGIN) // period_length * period_length
    request = request.replace(tags=[*request.tags, definition.tag], name=request.name or definition.tag)
    key = f"report {period_start:%Y-%m-%dT%H:%M} {compute_digest(request.dump())}"
    # An edit to the app's code within the period must not conflict with the key, so the key is looked up first.
    if again or (period_run := next(find_runs_by_key(store, ("requestKey", key)), None)) is None:
        execute_run(start_run(store, request.replace(request_key=None if again else key)))
        return []
    if (record := period_run.record).status == "interrupted":
        execute_run(prepare_recovery(period_run))
        return [f"{record.label} had been interrupted, and was recovered."]
    return [f"{record.label} is this period's run, so the app was not called. --again makes another."]


def _validate_references(store: Store, definition: ReportDefinition, path: Path, request: RunRequest) -> None:
    """Validate the pinned baselines and metadata fields before the app is called."""
    for baseline in definition.baselines:
        if baseline.run is not None:
            load_pinned_run(store, baseline.run, path)
    fields = [*definition.slices, *filter(None, [definition.gate.cluster])]
    if fields and (request.dataset_id or request.dataset_version_id):
        _, dataset_version_id = resolve_dataset_version(store, request.dataset_id, request.dataset_version_id)
        extract_metadata_fields(scan_cases(store, dataset_version_id).select("metadata").collect()["metadata"], fields)


def list_tagged_runs(store: Store, tag: str) -> pl.DataFrame:
    """Return the runs with `tag`, newest first. The order is by time, because imports are numbered out of order."""
    return filter_runs(store, tag=tag).sort("createdAt", "number", descending=True)


def open_runs(store: Store, rows: pl.DataFrame) -> list[Run]:
    """Return the run for each `runId` in `rows`."""
    return [Run(StoredRun(store, run_id)) for run_id in rows["runId"]]


def find_baseline_run(
    store: Store, definition: ReportDefinition, path: Path, baseline: Baseline, latest: Run
) -> Run | None:
    """Return the run that `baseline` selects for the candidate `latest`, or None if there is none yet."""
    if baseline.run is not None:
        pinned_run = load_pinned_run(store, baseline.run, path)
        return None if pinned_run == latest else pinned_run
    rows = list_tagged_runs(store, baseline.tag or definition.tag).filter(IS_FINISHED, pl.col("runId") != latest.id)
    if baseline.ago and latest.created_at:
        # Schedulers have delays, so last week's run may be slightly less than 7 days old.
        age = parse_duration(baseline.ago)
        rows = rows.filter(
            pl.col("createdAt") <= latest.created_at - age + min(age, parse_duration(definition.every)) / 2
        )
    return next(iter(open_runs(store, rows.head(1))), None)

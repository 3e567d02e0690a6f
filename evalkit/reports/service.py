"""`ws.report`: generates a scheduled report from its definition file."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime
from functools import partial
from pathlib import Path

import polars as pl
from filelock import FileLock

from evalkit.analysis.gates.checks import get_invalid_run_reason
from evalkit.analysis.gates.gate import Gate
from evalkit.analysis.results.run import Run
from evalkit.analysis.results.trend import Trend
from evalkit.analysis.run_scores import RunScores
from evalkit.definitions.files import load_definition
from evalkit.definitions.gates import GateConditions
from evalkit.errors import EvalkitError, RunStateError
from evalkit.execution.termination import Terminated
from evalkit.http.redaction import redact
from evalkit.reports import paths
from evalkit.reports.definitions import ReportDefinition
from evalkit.reports.results import ScheduledReport
from evalkit.reports.runs import IS_FINISHED, execute_scheduled_run, find_baseline_run, list_tagged_runs, open_runs
from evalkit.reports.views import write_run_files, write_summary, write_summary_and_index
from evalkit.services.gates import evaluate_gate
from evalkit.store.directory import Store
from evalkit.store.files import make_directory, translate_os_errors

MAX_TREND_RUNS = 90


def generate_report(
    file: str | os.PathLike[str], store: Store | None = None, *, again: bool = False
) -> ScheduledReport:
    """Execute the report's run if it is due, evaluate its gates, and write the output files.

    Args:
        file: The definition file.
        store: The workspace. `None` opens the workspace that the definition file selects.
        again: Whether to create a run even if the current period has one.
    """
    path = Path(file).expanduser().absolute()
    with replace_reports_on_failure(path):
        definition = load_definition(ReportDefinition, file)
        store = paths.open_workspace(definition, path, store)
        definition = paths.resolve_references(definition, path, store)
        output_directory = paths.get_output_directory(definition, path)
        if not output_directory.exists():  # An existing directory gets this error as its outcome, below.
            store.require_exists()
        with translate_os_errors(output_directory):
            make_directory(output_directory)
            lock = FileLock(output_directory / ".lock").acquire()
    with lock:
        if definition.output:
            paths.record_output_directory(path, output_directory)
        now = datetime.now().astimezone()
        build_report = partial(ScheduledReport, definition.title or path.stem, output_directory, now)
        # This summary remains if the process is killed.
        write_summary(build_report("error", "The report has started and has not finished."))
        try:
            store.require_exists()
            notes = execute_scheduled_run(store, definition, path, now, again=again)
            result = _evaluate_latest_run(store, definition, path, build_report, now, notes)
            if result.outcome in ("passed", "failed", "nothing to compare"):
                write_run_files(result, definition.slices)
            runs = open_runs(store, list_tagged_runs(store, definition.tag).filter(IS_FINISHED).head(MAX_TREND_RUNS))
            write_summary_and_index(result, Trend(runs) if runs else None)
        except BaseException as error:
            write_summary_and_index(build_report("error", _format_failure(error)), None)
            # `sys.exit` in the app's module must not set the exit code.
            if isinstance(error, SystemExit) and not isinstance(error, Terminated):
                raise RunStateError(f"The app or a scorer called sys.exit({error.code!r}).") from error
            raise
    return result


@contextmanager
def replace_reports_on_failure(path: Path) -> Iterator[None]:
    """Replace the earlier outcome of the definition file at `path` with any error that the block raises."""
    try:
        yield
    except BaseException as error:
        for directory in paths.find_existing_reports(path):
            now = datetime.now().astimezone()
            write_summary_and_index(ScheduledReport(path.stem, directory, now, "error", _format_failure(error)), None)
        raise


def _format_failure(error: BaseException) -> str:
    cause = str(error) if isinstance(error, EvalkitError) else f"{type(error).__name__}: {error}"
    return f"The report could not be made. {redact(cause)}"


def _evaluate_latest_run(
    store: Store,
    definition: ReportDefinition,
    path: Path,
    build_report: Callable[..., ScheduledReport],
    now: datetime,
    notes: list[str],
) -> ScheduledReport:
    rows, is_running = list_tagged_runs(store, definition.tag), pl.col("status") == "running"
    notes += [f"{run.label} is still running, and is excluded." for run in open_runs(store, rows.filter(is_running))]
    if not (ended_runs := open_runs(store, rows.filter(~is_running).head(1))):
        headline = f'There is nothing to compare yet: no finished run has the tag "{definition.tag}".'
        return build_report("nothing to compare", headline, notes=notes)
    latest, run_scores = ended_runs[0], RunScores(ended_runs[0].stored)
    ended_at = run_scores.record.finished_at or run_scores.record.created_at or now
    if now - ended_at > definition.stale_after:
        hours = (duration.total_seconds() / 3600 for duration in (now - ended_at, definition.stale_after))
        headline = "is stale: it ended {:,.1f} hours ago, and maxAge is {:,.1f} hours.".format(*hours)
        return build_report("stale", f"The latest run, {latest.label}, {headline}", latest, notes=notes)
    if invalid_reason := get_invalid_run_reason(run_scores):
        return build_report("error", invalid_reason, latest, notes=notes)

    baselines: dict[Run, list[str]] = {}
    for baseline in definition.baselines:
        if (run := find_baseline_run(store, definition, path, baseline, latest)) is None:
            notes.append(f'There is no run for the baseline "{baseline.title}" yet.')
        else:
            baselines.setdefault(run, []).append(baseline.title)
    gates = _evaluate_gates(latest, definition.gate, {", ".join(titles): run for run, titles in baselines.items()})
    failed_gates = [gate for gate in gates.values() if not gate.passed]
    if not baselines and not failed_gates:
        return build_report(
            "nothing to compare", f"There is nothing to compare {latest.label} with yet.", latest, gates, notes
        )
    outcome = "failed" if failed_gates else "passed"
    baseline_labels = " and ".join(gate.baseline.label for gate in failed_gates or gates.values() if gate.baseline)
    suffix = f" against {baseline_labels}" if baseline_labels else ""
    return build_report(outcome, f"{latest.label} {outcome} the gate{suffix}.", latest, gates, notes)


def _evaluate_gates(latest: Run, conditions: GateConditions, baselines: dict[str, Run]) -> dict[str, Gate]:
    """Evaluate one gate per baseline, dividing alpha among them. Without baselines, check only absolute limits."""
    if baselines:
        adjusted_conditions = conditions.replace(alpha=conditions.alpha / len(baselines))
        return {title: evaluate_gate(latest, adjusted_conditions, run) for title, run in baselines.items()}
    if not (conditions.min_score or conditions.max_score or conditions.min_pass_rate):
        return {}
    absolute_conditions = conditions.replace(
        max_regression={}, allow_dataset_change=False, rescore_baseline=False, cluster=None
    )
    return {"no baseline": evaluate_gate(latest, absolute_conditions)}

"""`ws.gate`: merging conditions, and rescoring the baseline before the checks."""

from collections.abc import Mapping
from typing import Any

from evalkit.analysis.gates.checks import get_invalid_run_reason
from evalkit.analysis.gates.gate import Gate
from evalkit.analysis.results.run import Run
from evalkit.analysis.run_scores import RunScores
from evalkit.definitions.files import DefinitionSource, load_definition
from evalkit.definitions.gates import GateConditions
from evalkit.definitions.requests import RunRequest
from evalkit.execution.planning import RuntimeArguments
from evalkit.scorers import resolution
from evalkit.services.argument_types import RunOrFile, ScorersLike
from evalkit.services.imports import load_run_or_file
from evalkit.services.keywords import to_list
from evalkit.services.runs import create_run
from evalkit.store.directory import Store


def merge_conditions(source: GateConditions | DefinitionSource | None, **overrides: Any) -> GateConditions:
    """Load the conditions in `source`, and apply the `overrides` that are not `None`."""
    conditions = load_definition(GateConditions, source or {})
    overrides = {name: value for name, value in overrides.items() if value is not None}
    return conditions.merge_overrides(GateConditions.parse(overrides, "The gate"))


def load_and_evaluate_gate(
    store: Store,
    run: RunOrFile,
    conditions: GateConditions,
    baseline: RunOrFile | None,
    scorers: ScorersLike | None,
    table_options: Mapping[str, Any],
) -> Gate:
    """Load the runs, and evaluate the gate. `table_options` are the keywords of `ws.import_run`."""
    baseline_run = None if baseline is None else load_run_or_file(store, baseline, **table_options)
    return evaluate_gate(load_run_or_file(store, run, **table_options), conditions, baseline_run, scorers)


def evaluate_gate(
    run: Run, conditions: GateConditions, baseline: Run | None = None, scorers: ScorersLike | None = None
) -> Gate:
    """Evaluate the gate. `scorers` are the scorers of `run` that cannot be imported, for rescoring the baseline."""
    if not (baseline and conditions.rescore_baseline and _should_rescore_baseline(run, baseline)):
        return Gate(run, conditions, baseline)
    store = run.stored.store
    passed_scorers = resolution.resolve_scorers(store, to_list(scorers))
    specs = run.stored.stored_record.plan.scorers
    run_scorers = [resolution.resolve_recorded_scorer(store, spec, passed_scorers) for spec in specs]
    request = RunRequest.parse({"sourceRunId": baseline.id, "name": f"{baseline.name}, rescored"})
    rescored_baseline = create_run(baseline.stored.store, request, RuntimeArguments(scorers=run_scorers))
    if not baseline.number:  # A file's run is outside the workspace, so a number would suggest the wrong run.
        rescored_baseline.stored.update_record(lambda record: record.replace(number=0))
    return Gate(run, conditions, rescored_baseline, rescored_from=baseline)


def _should_rescore_baseline(run: Run, baseline: Run) -> bool:
    """Judges cost money, so skip the rescore if the scorer versions match or if the gate fails regardless."""
    run_versions, baseline_versions = (
        {(spec.name, spec.version) for spec in side.stored.stored_record.plan.scorers} for side in (run, baseline)
    )
    return (
        not run_versions <= baseline_versions
        and baseline.status in ("completed", "partial")
        and get_invalid_run_reason(RunScores(run.stored)) is None
    )

"""Starting a run, a rerun or a rescore: at most once for each request key."""

from typing import Any

import polars as pl

from evalkit.apps.inputs import apply_input_overrides
from evalkit.apps.resolution import resolve_app
from evalkit.definitions.requests import RunRequest
from evalkit.definitions.runs import RunRecord
from evalkit.execution.planning import PreparedRun, RuntimeArguments, prepare_run, prepare_scorers
from evalkit.execution.request_code import get_request_app_version, require_unchanged_code
from evalkit.execution.request_keys import find_original_run
from evalkit.execution.runner import Runner
from evalkit.execution.selection import select_cases
from evalkit.http.placeholders import has_placeholder, withhold_override_credentials
from evalkit.scorers.base import Scorer
from evalkit.scorers.resolution import resolve_scorer
from evalkit.store import catalog
from evalkit.store.directory import Store
from evalkit.store.run import StoredRun
from evalkit.values import compute_digest


def start_run(store: Store, request: RunRequest, arguments: RuntimeArguments | None = None) -> Runner:
    """Validate `request`, store the run and return its runner. The app is not called until `Runner.execute`."""
    arguments = arguments or RuntimeArguments()
    serialized_request = _serialize_request(store, request, arguments) if request.request_key else None
    if original_run := find_original_run(store, request.request_key, serialized_request):
        app_reference = request.app_id if arguments.app is None else arguments.app
        scorer_references = request.evaluator_ids if arguments.scorers is None else arguments.scorers
        require_unchanged_code(original_run, app_reference, scorer_references)
        return Runner(original_run)
    return create_run(store, prepare_run(store, request, arguments), serialized_request)


def create_run(store: Store, prepared_run: PreparedRun, serialized_request: dict[str, Any] | None = None) -> Runner:
    """Store `prepared_run`, and return a runner that holds its lock."""
    prepared_run = prepare_scorers(store, prepared_run)
    record = prepared_run.record.replace(plan=prepared_run.record.plan.replace(request=serialized_request))
    items = (
        prepared_run.items
        if isinstance(prepared_run.items, StoredRun)
        else _withhold_overrides(prepared_run.items, record)
    )
    with catalog.stage_run(store, items) as staging_directory, store.lock():
        if original_run := find_original_run(
            store, record.request_key, serialized_request
        ):  # Another process published it first.
            return Runner(original_run)
        run, lock = catalog.publish_run(store, record, staging_directory)
    return Runner(run, lock, None, prepared_run.app, dict(enumerate(prepared_run.scorers)), prepared_run.retry_on)


def _withhold_overrides(items: pl.DataFrame, record: RunRecord) -> pl.DataFrame:
    """Return `items` with a placeholder for each credential in the input overrides. `AppCallSpec` restores them."""
    withheld = withhold_override_credentials(record.typed_metadata.input_overrides)
    changed = {key: value for key, value in withheld.items() if has_placeholder(value)}
    return apply_input_overrides(items, changed) if changed else items


def _serialize_request(store: Store, request: RunRequest, arguments: RuntimeArguments) -> dict[str, Any]:
    """Return the form of a request that a request key is bound to.

    Names are not resolved, so the key stays valid after a newer version is published. Code is identified by its hash.
    """
    serialized_request = request.dump()
    if request.parent_run_id is None and request.source_run_id is None:
        serialized_request = {"repeats": 1, "concurrency": 16} | serialized_request
    if isinstance(arguments.app, int | str):
        serialized_request["appId"] = arguments.app
    elif arguments.app is not None:
        app = resolve_app(store, arguments.app)
        version = get_request_app_version(store, request.request_key, app)
        serialized_request["appId"] = {"name": app.spec.name, "code": version, **app.spec.settings}
    if arguments.scorers is not None:
        serialized_request["evaluatorIds"] = [_serialize_scorer(store, reference) for reference in arguments.scorers]
    if arguments.case_filter is not None:
        selected_cases = select_cases(store, request, arguments.case_filter).cases
        serialized_request["caseFilter"] = compute_digest(selected_cases["datasetCaseId"].to_list())
    if arguments.retry_on:
        serialized_request["retryOn"] = [error_type.__name__ for error_type in arguments.retry_on]
    return serialized_request


def _serialize_scorer(store: Store, reference: Any) -> Any:
    if isinstance(reference, int | str | dict):
        return reference
    # A built-in is identified by its arguments, because resolving it may add stored evaluation steps.
    is_builtin = isinstance(reference, Scorer) and reference.spec.kind != "function"
    spec = (reference if is_builtin else resolve_scorer(store, reference)).spec
    return {"name": spec.name, **(spec.settings if is_builtin else spec.parts), "version": spec.version}

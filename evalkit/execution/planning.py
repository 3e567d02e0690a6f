"""Converting a request into a frozen plan. All validation happens here, before anything is written."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal, cast

import polars as pl
from pydantic.alias_generators import to_camel

from evalkit.apps.base import App, FunctionApp
from evalkit.apps.inputs import apply_input_overrides, validate_input_types
from evalkit.apps.provenance import collect_provenance
from evalkit.apps.resolution import rebuild_app, resolve_app
from evalkit.definitions.requests import MAX_CALLS, RunRequest
from evalkit.definitions.run_metadata import RunMetadata
from evalkit.definitions.runs import Plan, RunRecord
from evalkit.errors import InvalidArgumentError, RunStateError, format_list
from evalkit.execution.remote.batches import pickle_for_executor, validate_executor
from evalkit.execution.retry_types import get_retry_reference, resolve_retry_type
from evalkit.execution.selection import Selection, build_items, select_cases
from evalkit.http.placeholders import restore_credentials
from evalkit.prompts.snapshots import snapshot_prompts
from evalkit.scorers import resolution
from evalkit.scorers.base import Scorer
from evalkit.scorers.expected_paths import validate_expected_paths
from evalkit.store.cases import read_cases_at
from evalkit.store.catalog import find_run
from evalkit.store.directory import Store
from evalkit.store.run import StoredRun
from evalkit.values import decode_column

if TYPE_CHECKING:
    from evalkit.apps.http_app import HttpApp

ExceptionTypes = tuple[type[BaseException], ...]


@dataclass(frozen=True)
class RuntimeArguments:
    """The arguments of a Python caller that a `RunRequest` cannot hold, because they are not JSON."""

    app: Any = None
    scorers: Sequence[Any] | None = None
    case_filter: pl.Expr | None = None
    retry_on: ExceptionTypes | None = None
    executor: Any = None
    metadata: dict[str, Any] = field(default_factory=dict)
    """Added to the run's metadata, such as the suite that it belongs to."""


@dataclass(frozen=True)
class PreparedRun:
    """A run that has passed validation and is not stored yet."""

    record: RunRecord
    source: pl.DataFrame | StoredRun
    """The selected cases; for a rescore, the run whose results it shares."""
    app: App | None
    scorers: list[Scorer]
    retry_on: ExceptionTypes = ()

    @functools.cached_property
    def items(self) -> pl.DataFrame | StoredRun:
        """The planned calls, which a dry run never builds; for a rescore, the source run."""
        return self.source if isinstance(self.source, StoredRun) else build_items(self.source, self.record.plan.repeats)


def prepare_run(store: Store, request: RunRequest, arguments: RuntimeArguments) -> PreparedRun:
    """Validate a run, a rerun or a rescore, and build its record. Nothing is stored, and no model is called."""
    prepare = _prepare_app_run if request.source_run_id is None else _prepare_rescore
    prepared_run = prepare(store, request, arguments)
    if validate_executor(arguments.executor):
        function_scorers = [scorer for scorer in prepared_run.scorers if scorer.spec.kind == "function"]
        pickle_for_executor([function_scorers, isinstance(prepared_run.app, FunctionApp) and prepared_run.app])
    record = prepared_run.record.replace(
        name=request.name or "",
        tags=tuple(dict.fromkeys(request.tags)),
        request_key=request.request_key,
        metadata=prepared_run.record.metadata | arguments.metadata,
    )
    return replace(prepared_run, record=record)


def prepare_scorers(store: Store, prepared_run: PreparedRun) -> PreparedRun:
    """Return `prepared_run` with its final scorer versions. This may call a model, so a dry run omits it."""
    scorers = [resolution.prepare_scorer(store, scorer) for scorer in prepared_run.scorers]
    plan = prepared_run.record.plan.replace(scorers=tuple(scorer.spec for scorer in scorers))
    return replace(prepared_run, record=prepared_run.record.replace(plan=plan), scorers=scorers)


def resolve_retry_types(store: Store, plan: Plan) -> ExceptionTypes:
    return tuple(resolve_retry_type(store, reference) for reference in plan.retry_on)


def _prepare_app_run(store: Store, request: RunRequest, arguments: RuntimeArguments) -> PreparedRun:
    parent_run = None if request.parent_run_id is None else find_run(store, request.parent_run_id)
    parent = parent_run.stored_record if parent_run else None
    parent_plan = parent.plan if parent else Plan(cases=0)
    app = _resolve_request_app(store, request, arguments, parent)
    scorers = _resolve_request_scorers(store, request, arguments, parent)
    selection = _get_parent_selection(parent_run) if parent_run else select_cases(store, request, arguments.case_filter)
    repeats = request.repeats or parent_plan.repeats
    if (call_count := selection.cases.height * repeats) > MAX_CALLS:
        raise InvalidArgumentError(
            f"{selection.cases.height:,} cases with repeats={repeats} are {call_count:,} calls, and the limit for one "
            f"run is {MAX_CALLS:,}. Lower repeats, or select fewer cases with sample or cases."
        )
    metadata = collect_provenance(app, parent)
    metadata |= snapshot_prompts(
        store, request.prompt_overrides, parent, use_recorded=request.use_recorded_versions, app=app.spec
    )
    cases = selection.cases
    overrides = (parent.typed_metadata.input_overrides if parent else {}) | (request.input_overrides or {})
    overrides = restore_credentials(overrides, "input_overrides")
    validate_expected_paths(store, scorers, selection.version_id, overrides)

    def read_cases_with_inputs() -> pl.DataFrame:
        return cases.hstack(read_cases_at(store, selection.version_id, cases["position"], ["input", "inputType"]))

    if parent and parent.plan.app is None:
        _require_inputs(parent, read_cases_with_inputs())
    if overrides:
        cases = apply_input_overrides(read_cases_with_inputs(), overrides)
        metadata |= RunMetadata(input_overrides=overrides).dump()

    @functools.cache
    def load_inputs() -> list[tuple[str, Any]]:
        rows = cases if overrides else read_cases_with_inputs()
        return list(zip(rows["datasetCaseId"], decode_column(rows["input"], rows["inputType"]), strict=True))

    validate_input_types(app, load_inputs, has_overrides=bool(overrides))
    app.validate_inputs(load_inputs, RunMetadata.from_stored(metadata).prompt_config)
    retry_on = resolve_retry_types(store, parent_plan) if arguments.retry_on is None else arguments.retry_on
    plan = Plan(
        app=app.spec,
        scorers=tuple(scorer.spec for scorer in scorers),
        cases=cases.height,
        repeats=repeats,
        concurrency=request.concurrency or parent_plan.concurrency,
        timeout=_resolve_call_limit("timeout", request, arguments, app, parent_plan),
        rate_limit=_resolve_call_limit("rate_limit", request, arguments, app, parent_plan),
        retry_on=tuple(map(get_retry_reference, retry_on)),
    )
    record = RunRecord(
        dataset_id=selection.dataset_id,
        dataset_version_id=selection.version_id,
        parent_run_id=parent.run_id if parent else None,
        metadata=metadata,
        plan=plan,
    )
    return PreparedRun(record, cases, app, scorers, retry_on)


def _resolve_call_limit(
    option: Literal["timeout", "rate_limit"],
    request: RunRequest,
    arguments: RuntimeArguments,
    app: App,
    parent_plan: Plan,
) -> float | None:
    """Return the first of: the request's value, a new value in the app, the parent run's value, the app's default."""
    requested: float | None = getattr(request, option)
    app_value: float | None = getattr(app, option)
    if requested is not None or request.is_removed(option):
        return requested or app_value
    stored_value = app.spec.settings.get(to_camel(option))  # Omitted where it equals the default.
    if arguments.app is None and request.app_id is None:
        is_new_in_app = parent_plan.app is not None and stored_value != parent_plan.app.settings.get(to_camel(option))
    else:
        is_passed = (
            arguments.app is app
            and app.spec.kind == "http"
            and option in cast("HttpApp", app).settings.model_fields_set
        )
        is_new_in_app = is_passed or stored_value is not None
    return app_value if is_new_in_app and app_value is not None else getattr(parent_plan, option) or app_value


def _prepare_rescore(store: Store, request: RunRequest, arguments: RuntimeArguments) -> PreparedRun:
    assert request.source_run_id is not None
    source = find_run(store, request.source_run_id)
    source_record = source.stored_record
    if source.is_live:
        raise RunStateError(f"{source_record.label} is still running. Wait for it to end before you rescore it.")
    if not (scorers := _resolve_request_scorers(store, request, arguments, source_record)):
        raise InvalidArgumentError(
            f"A rescore needs scorers, and {source_record.label} has none that can run again. Pass scorers=."
        )
    source_metadata = source_record.typed_metadata
    validate_expected_paths(store, scorers, source_record.dataset_version_id, source_metadata.input_overrides)
    plan = source_record.plan.replace(
        scorers=tuple(scorer.spec for scorer in scorers),
        concurrency=request.concurrency or source_record.plan.concurrency,
        request=None,
    )
    record = RunRecord(
        dataset_id=source_record.dataset_id,
        dataset_version_id=source_record.dataset_version_id,
        source_run_id=source_record.run_id,
        metadata=source_metadata.dump_inherited(),
        plan=plan,
    )
    return PreparedRun(record, source, None, scorers)


def _resolve_request_app(
    store: Store, request: RunRequest, arguments: RuntimeArguments, parent: RunRecord | None
) -> App:
    if (reference := request.app_id if arguments.app is None else arguments.app) is not None:
        return resolve_app(store, reference)
    if parent is None or parent.plan.app is None:
        cause = f"{parent.label} was imported, so it has no app to call again" if parent else "A run needs an app"
        raise InvalidArgumentError(f"{cause}. Pass app= in Python, or appId in a request.")
    return rebuild_app(store, parent.plan.app)


def _resolve_request_scorers(
    store: Store, request: RunRequest, arguments: RuntimeArguments, previous_record: RunRecord | None
) -> list[Scorer]:
    references = request.evaluator_ids if arguments.scorers is None else arguments.scorers
    scorers = resolution.resolve_scorers(store, references or ())
    specs = [spec for spec in previous_record.plan.scorers if spec.kind != "imported"] if previous_record else []
    if request.use_recorded_versions:
        for name in {scorer.name for scorer in scorers} - {spec.name for spec in specs}:
            raise InvalidArgumentError(f'`use_recorded_versions` is set, but the parent has no scorer "{name}".')
        return [resolution.resolve_recorded_scorer(store, spec, scorers) for spec in specs]
    return scorers if references is not None else [resolution.resolve_latest_scorer(store, spec) for spec in specs]


def _require_inputs(imported_record: RunRecord, cases: pl.DataFrame) -> None:
    if case_ids := cases.filter(pl.col("input").is_null())["datasetCaseId"].to_list():
        raise InvalidArgumentError(
            f"{imported_record.label} was imported with no input for the cases {format_list(case_ids)}, "
            "so it cannot be rerun. Add the cases as a dataset with the same IDs, and run the app on that dataset."
        )


def _get_parent_selection(parent: StoredRun) -> Selection:
    record = parent.stored_record
    cases = parent.items.select("position", "datasetCaseId").unique("position", maintain_order=True)
    return Selection(record.dataset_id, record.dataset_version_id, cases)

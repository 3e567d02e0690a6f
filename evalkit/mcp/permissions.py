"""Access checks: a client may run only the apps and scorers that the workspace's owner registered.

A rerun, a rescore and a recovery take their app and scorers from a stored run, so the same rule applies to those.
The checks only compare stored data. They import and call no user code.
"""

from collections.abc import Iterable
from typing import Any

from pydantic.alias_generators import to_snake

from evalkit.definitions.requests import RunRequest, ScorerReference
from evalkit.definitions.runs import AppSpec, RunRecord, ScorerSpec
from evalkit.errors import InvalidArgumentError, NotFoundError, format_list
from evalkit.prompts.registry import open_prompt_registry
from evalkit.store.catalog import find_run
from evalkit.store.directory import Store
from evalkit.store.registry import Registry

UNRESTRICTED_SCORERS = (
    *("choice_match", "contains", "cost_budget", "edit_similarity", "exact_match", "final_answer", "json_match"),
    *("latency_budget", "mrr", "ndcg", "numeric", "retrieval_precision", "retrieval_recall", "token_budget"),
    *("token_f1", "tool_call_match", "valid_json"),
)
"""Built-ins that need no registration: they call no model, and take no file, URL, schema or regular expression."""

MAX_REPEATS = 100

_APP_HINT = "Use one from list_apps. The workspace's owner adds them with `evalkit apps add`."
_SCORER_HINT = "Use one from list_scorers. The workspace's owner adds them with `evalkit scorers add`."


def authorize_request(store: Store, request: RunRequest) -> None:
    """Raise unless a client may start `request`."""
    origin_id = request.parent_run_id if request.source_run_id is None else request.source_run_id
    origin = None if origin_id is None else find_run(store, origin_id).stored_record
    for reference in request.evaluator_ids or ():
        _authorize_scorer_reference(store, reference)
    if origin and request.evaluator_ids is None:
        # Without recorded versions, a saved scorer is loaded from the registry, so the run's spec of it is not used.
        reloaded_entries = [] if request.use_recorded_versions else Registry(store, "scorer").list_entries()
        reloaded_names = [entry.name for entry in reloaded_entries]
        recorded_specs = (spec for spec in origin.plan.scorers if spec.saved_as not in reloaded_names)
        _authorize_recorded_scorers(store, origin, recorded_specs)
    if request.source_run_id is None:
        _authorize_app_calls(store, request, origin)


def authorize_recovery(store: Store, record: RunRecord) -> None:
    """Raise unless a client may recover the run."""
    if record.plan.app and record.source_run_id is None:
        _require_recorded_app(store, record)
        _authorize_retry_types(record)
    _authorize_recorded_scorers(store, record, record.plan.scorers)


def _authorize_app_calls(store: Store, request: RunRequest, parent: RunRecord | None) -> None:
    if request.app_id is not None:
        app = _require_registered_app(store, request.app_id)
    elif parent:
        app = _require_recorded_app(store, parent)
    else:
        raise InvalidArgumentError(f"A run needs an appId. {_APP_HINT}")
    input_overrides, rate_limit = request.input_overrides, request.rate_limit
    if parent:
        _authorize_retry_types(parent)
        if request.app_id is not None:  # Settings that were allowed for the parent's app may not be for this one.
            input_overrides = input_overrides or parent.typed_metadata.input_overrides
            rate_limit = rate_limit or parent.plan.rate_limit
    if input_overrides and app.input_schema is None:
        raise InvalidArgumentError(
            "Over MCP, inputOverrides need an app that was registered with an input schema, and this app has none."
        )
    if rate_limit and rate_limit > (max_rate_limit := app.settings.get("rateLimit") or rate_limit):
        raise InvalidArgumentError(
            f"The app was registered with a rateLimit of {max_rate_limit:g}, which a client can't raise to "
            f"{rate_limit:g}."
        )
    if (request.repeats or 1) > MAX_REPEATS:
        raise InvalidArgumentError(f"Over MCP, a run has at most {MAX_REPEATS} repeats, not {request.repeats}.")
    for slug, override in (request.prompt_overrides or {}).items():
        versions = open_prompt_registry(store).get(slug).versions
        models = sorted({version.body["model"] for version in versions if version.body.get("model")})
        if override.model is not None and override.model not in models:
            raise InvalidArgumentError(
                f'Over MCP, the model for "{slug}" must be the model of one of its saved versions: '
                f"{format_list(models) or 'there is none'}."
            )


def _require_registered_app(store: Store, reference: int | str) -> AppSpec:
    try:
        return AppSpec.parse(Registry(store, "app").resolve_reference(reference)[1].body)
    except NotFoundError:
        raise InvalidArgumentError(f'The app "{reference}" is not registered. {_APP_HINT}') from None


def _require_recorded_app(store: Store, record: RunRecord) -> AppSpec:
    """Return the run's app if it matches a registered one."""
    if (app := record.plan.app) is None:
        raise InvalidArgumentError(f"{record.label} was imported, so it has no app to call again. Pass an appId.")
    for registered in map(AppSpec.parse, _list_version_bodies(store, "app")):
        if (registered.kind, registered.ref, registered.settings) == (app.kind, app.ref, app.settings):
            return app
    raise InvalidArgumentError(f"The app of {record.label} is not registered, so a client can't call it. {_APP_HINT}")


def _authorize_retry_types(record: RunRecord) -> None:
    if import_paths := [path for path in record.plan.retry_on if not path.startswith("builtins:")]:
        raise InvalidArgumentError(
            f"{record.label} retries on {format_list(import_paths)}, and a client may not cause that code's import."
        )


def _authorize_scorer_reference(store: Store, reference: ScorerReference) -> None:
    if isinstance(reference, dict):
        kinds = [value for key, value in reference.items() if to_snake(key) == "type"]
        if not kinds or any(kind not in UNRESTRICTED_SCORERS for kind in kinds):
            raise InvalidArgumentError(
                f"A scorer with settings must have one of the types {', '.join(UNRESTRICTED_SCORERS)}."
            )
    elif reference not in UNRESTRICTED_SCORERS:
        try:
            Registry(store, "scorer").resolve_reference(reference)
        except NotFoundError:
            raise InvalidArgumentError(f'The scorer "{reference}" is not registered. {_SCORER_HINT}') from None


def _authorize_recorded_scorers(store: Store, record: RunRecord, specs: Iterable[ScorerSpec]) -> None:
    saved_identities = [_get_scorer_identity(ScorerSpec.parse(body)) for body in _list_version_bodies(store, "scorer")]
    for spec in specs:
        if spec.kind not in (*UNRESTRICTED_SCORERS, "imported") and _get_scorer_identity(spec) not in saved_identities:
            raise InvalidArgumentError(
                f'The scorer "{spec.name}" of {record.label} is not registered, so a client can\'t run it. '
                + _SCORER_HINT
            )


def _get_scorer_identity(spec: ScorerSpec) -> Any:
    """Return what the scorer executes. A judge's steps are excluded, because its first run may generate them."""
    if spec.kind == "function":
        return spec.ref
    return spec.kind, {name: value for name, value in spec.settings.items() if name != "steps"}


def _list_version_bodies(store: Store, kind: str) -> list[dict[str, Any]]:
    return [version.body for entry in Registry(store, kind).list_entries() for version in entry.versions]

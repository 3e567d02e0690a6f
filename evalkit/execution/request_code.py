"""The code versions that a request key is bound to."""

from collections.abc import Iterable
from typing import Any

from evalkit.apps.base import App
from evalkit.apps.resolution import rebuild_app
from evalkit.errors import ConflictError
from evalkit.scorers import resolution
from evalkit.store.catalog import find_runs_by_key
from evalkit.store.directory import Store
from evalkit.store.run import StoredRun


def get_request_app_version(store: Store, request_key: str | None, app: App) -> str:
    """Return the version of `app` in the hash revision of the run that holds `request_key`, if there is one."""
    original = next(find_runs_by_key(store, ("requestKey", request_key)), None) if request_key else None
    recorded = original.stored_record.plan.app if original else None
    return recorded.version if recorded and app.matches_spec(recorded) else app.spec.version


def require_unchanged_code(original: StoredRun, app_reference: Any, scorer_references: Iterable[Any] | None) -> None:
    """Raise `ConflictError` if code that the request names by import path has changed since `original` started.

    The stored request has only the `module:function` text for such code. A registered name is not checked.
    """
    record, store = original.stored_record, original.store
    changes = []
    spec = record.plan.app
    is_by_path = spec is not None and spec.ref is not None and spec.label is None and app_reference in (None, spec.ref)
    if spec and is_by_path and record.calls_app and not (app := rebuild_app(store, spec)).matches_spec(spec):
        changes.append(f'the app "{spec.name}" ({spec.describe_changes(app.spec)} changed)')
    paths = [reference for reference in scorer_references or () if isinstance(reference, str)]
    for recorded in record.plan.scorers:
        if recorded.ref in paths and not recorded.matches(current := resolution.rebuild_scorer(store, recorded).spec):
            changes.append(f'the scorer "{recorded.name}" ({recorded.describe_changes(current)} changed)')
    if changes:
        raise ConflictError(
            f'The request key "{record.request_key}" belongs to {record.label}, which ran another version of '
            f"{' and '.join(changes)}. Use a new key for the new code."
        )

"""Idempotency keys: an identical request returns the original run, and a different one is a conflict."""

from collections.abc import Iterator
from typing import Any

from evalkit.errors import ConflictError, format_list
from evalkit.http.placeholders import withhold_credentials
from evalkit.store.catalog import find_runs_by_key
from evalkit.store.directory import Store
from evalkit.store.run import StoredRun
from evalkit.values import canonical_json

_ABSENT = object()


def find_original_run(store: Store, key: str | None, request: dict[str, Any] | None) -> StoredRun | None:
    """Return the run that has `key`, if any. Raises `ConflictError` if its stored request differs from `request`."""
    if key is None or (run := next(find_runs_by_key(store, ("requestKey", key)), None)) is None:
        return None
    # Both sides get placeholders, as an earlier version stored credentials verbatim and the message quotes values.
    stored_request, new_request = withhold_credentials([run.stored_record.plan.request, request])
    if differences := list(_iterate_differences(stored_request, new_request, "")):
        raise ConflictError(
            f'The request key "{key}" belongs to {run.stored_record.label}, which was a different request: '
            f"{format_list(differences, 5)}. Use a new key for a new request."
        )
    return run


def _iterate_differences(old: Any, new: Any, path: str) -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from _iterate_differences(old.get(key, _ABSENT), new.get(key, _ABSENT), f"{path}.{key}".lstrip("."))
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, pair in enumerate(zip(old, new, strict=True)):
            yield from _iterate_differences(*pair, f"{path}[{index}]")
    elif (old_text := _format_value(old)) != (new_text := _format_value(new)):
        yield f"{path} was {old_text[:80]} and is now {new_text[:80]}"


def _format_value(value: Any) -> str:
    return "not given" if value is _ABSENT else canonical_json(value).decode()

"""The app hash of revision 1, which covered no globals. It verifies the app of a run that was stored with it."""

import functools
import hashlib
import inspect
import re
import sys
from contextlib import suppress
from enum import Enum
from pathlib import PurePath
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from evalkit.http.redaction import redact, register_environment_secrets
from evalkit.introspection import attributes, source
from evalkit.introspection.import_paths import get_callable_name
from evalkit.introspection.library_values import SCALAR_TYPES
from evalkit.introspection.signatures import get_signature
from evalkit.introspection.user_code import get_body, is_installed
from evalkit.introspection.variables import get_defaults
from evalkit.values import compute_digest

_MAX_DEPTH = 10
_OBJECT_DEPTH = 3
_CREDENTIAL = re.compile(r"(?i)(api_?key|secret|password|authorization|credentials?|(^|_)token)$")


def hash_app_revision1(function: Any) -> str:
    """Hash the name, source and construction arguments of an app."""
    register_environment_secrets()
    return compute_digest(_encode_app(function, 0))


def _encode_app(function: Any, depth: int) -> Any:
    if isinstance(function, functools.partial):
        return [_encode_app(function.func, depth), _encode_value(_get_partial_arguments(function), depth)]
    if not isinstance(body := get_body(function), FunctionType):
        return [get_callable_name(function)]
    inner = inspect.unwrap(function)
    owner = getattr(function, "__self__", getattr(inner, "__self__", None if inspect.isroutine(inner) else inner))
    arguments = _remove_mutated(_get_factory_arguments(body) | get_defaults(body), body)
    arguments |= {} if owner is None or inspect.isclass(owner) else _get_settings(owner, body)
    return [get_callable_name(function), source.normalize_source(body.__code__), _encode_value(arguments, depth)]


def _encode_value(value: Any, depth: int) -> Any:
    """Encode a value without its credentials, because a key may be rotated before a recovery."""
    if isinstance(value, (str, Enum, PurePath, np.generic, *SCALAR_TYPES)):
        return redact(repr(value))
    if isinstance(value, re.Pattern):
        return [repr(value.pattern), value.flags]
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return hashlib.sha256(value.tobytes()).hexdigest()
    if depth > _MAX_DEPTH or isinstance(value, type | ModuleType):
        return get_callable_name(value)
    if isinstance(value, dict):
        pairs = [pair for pair in list(value.items()) if not _CREDENTIAL.search(str(pair[0]))]
        return sorted(compute_digest([_encode_value(item, depth + 1) for item in pair]) for pair in pairs)
    if isinstance(value, set | frozenset):
        return sorted(compute_digest(_encode_value(item, depth + 1)) for item in value)
    if isinstance(value, list | tuple):
        return [_encode_value(item, depth + 1) for item in value]
    if inspect.isroutine(value) or isinstance(value, functools.partial):
        return _encode_app(value, depth + _OBJECT_DEPTH)
    return [type(value).__name__, _encode_value(_get_settings(value), depth + _OBJECT_DEPTH)]


def _get_partial_arguments(function: functools.partial[Any]) -> dict[str, Any]:
    body = get_body(function.func)
    if not isinstance(body, FunctionType):
        return {str(index): value for index, value in enumerate(function.args)} | function.keywords
    names = [*get_signature(function.func).parameters][: len(function.args)]
    bound_arguments = (
        dict(zip([*names, *map(str, range(len(function.args)))], function.args, strict=False)) | function.keywords
    )
    return _remove_mutated(bound_arguments, body)


def _get_factory_arguments(body: FunctionType) -> dict[str, Any]:
    """Return the closure values that came from a factory's parameters, such as `model` in `make_app(model)`."""
    parameter_names, values = source.find_factory_parameters(body.__code__), {}
    for name, cell in zip(body.__code__.co_freevars, body.__closure__ or (), strict=True):
        with suppress(ValueError):  # A cell that is still empty.
            if name in parameter_names:
                values[name] = cell.cell_contents
    return values


def _remove_mutated(values: dict[str, Any], body: FunctionType) -> dict[str, Any]:
    """Return `values` without the entries that `body` mutates, such as a call log."""
    mutated_names = {name.partition(".")[0] for name in source.find_mutated_names(body.__code__)}
    return {name: value for name, value in values.items() if name not in mutated_names}


def _get_settings(instance: Any, entry_point: FunctionType | None = None) -> dict[str, Any]:
    values = attributes.get_values(instance)
    if entry_point is None and is_installed(
        getattr(sys.modules.get(type(instance).__module__), "__file__", None) or ""
    ):
        values = {name: value for name, value in values.items() if not name.startswith("_")}
    if isinstance(instance, SimpleNamespace) or not values:
        return values
    roles = attributes.classify_attributes(type(instance))  # type: ignore[arg-type]
    all_methods = [method for _, method in roles.methods]
    methods = attributes.find_reachable_methods([entry_point], roles.methods) if entry_point else all_methods
    mutated = attributes.get_mutated_attributes(methods)
    return {
        name: value
        for name, value in values.items()
        if name not in mutated
        and (name in roles.from_arguments or (name not in roles.computed and isinstance(value, str | int | float)))
    }

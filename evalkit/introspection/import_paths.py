"""Conversion between callables and `module:name` import paths."""

import functools
import inspect
import pkgutil
import sys
from pathlib import Path
from typing import Any

from evalkit.errors import InvalidArgumentError


def get_callable_name(function: Any) -> str:
    """Return the name of a function, of the function in a partial, or of a callable object's class."""
    if isinstance(function, functools.partial):
        return get_callable_name(function.func)
    return str(getattr(function, "__name__", type(function).__name__)).strip("<>")


def is_async(function: Any) -> bool:
    """Return whether `function`, or its `__call__` method, is a coroutine function."""
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)


def get_import_path(value: Any) -> str | None:
    """Return `module:name`, or None if another process cannot import `value`, as with lambdas and `__main__`."""
    module, name = getattr(value, "__module__", None), getattr(value, "__qualname__", "<>")
    if module in (None, "__main__") or "<" in name:
        return None
    if inspect.ismethod(value) and not inspect.isclass(value.__self__):
        return None
    return f"{module}:{name}"


def import_object(reference: str, workspace_path: Path) -> Any:
    """Import `module:name` or `file.py:name`, adding the working directory and the workspace's parent to `sys.path`."""
    module, _, name = reference.rpartition(":")
    directories = [Path.cwd(), workspace_path.parent]
    if module.endswith(".py"):
        directories, module = [Path(module).resolve().parent], Path(module).stem
    for directory in reversed(directories):
        if str(directory) not in sys.path:
            sys.path.insert(0, str(directory))
    try:
        return pkgutil.resolve_name(f"{module}:{name}")
    except Exception as error:
        raise InvalidArgumentError(f"Could not import {reference}: {type(error).__name__}: {error}") from error

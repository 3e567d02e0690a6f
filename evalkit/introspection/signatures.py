"""Signatures and annotations of user code, whose annotations may name types imported under `TYPE_CHECKING`."""

import functools
import inspect
import sys
import typing
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from evalkit.introspection.user_code import get_body

# Python 3.14 evaluates annotations on access. The FORWARDREF format leaves undefined names unevaluated.
if sys.version_info >= (3, 14):
    from annotationlib import Format

    _get_signature = functools.partial(inspect.signature, annotation_format=Format.FORWARDREF)
    _get_annotations = functools.partial(inspect.get_annotations, format=Format.FORWARDREF)
else:
    _get_signature = inspect.signature
    _get_annotations = inspect.get_annotations


def get_signature(function: Callable[..., Any]) -> inspect.Signature:
    """Return the signature of `function` without raising `NameError` for an annotation."""
    return _get_signature(function)


def resolve_annotation(annotation: Any, function: Callable[..., Any]) -> Any:
    """Evaluate one annotation of `function`. Return None if it names something that is undefined at run time."""
    while isinstance(function, functools.partial):
        function = function.func
    return _evaluate(annotation, getattr(get_body(function), "__globals__", {}))


def get_class_annotations(cls: type) -> dict[str, Any]:
    """Return the evaluated annotations of `cls` and its bases. One that can't be evaluated is None."""
    return {
        name: _evaluate(annotation, getattr(sys.modules.get(base.__module__), "__dict__", {}))
        for base in reversed(cls.__mro__)
        for name, annotation in _get_annotations(base).items()
    }


def _evaluate(annotation: Any, namespace: dict[str, Any]) -> Any:
    holder = SimpleNamespace(__annotations__={"value": annotation})
    try:
        return typing.get_type_hints(holder, namespace, include_extras=True)["value"]
    except (NameError, AttributeError, SyntaxError, TypeError):
        return None

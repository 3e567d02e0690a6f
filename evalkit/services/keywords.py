"""Argument handling for public methods: the `UNSET` sentinel, defaults, and the error for an unknown keyword."""

import enum
import functools
import inspect
from collections.abc import Callable, Iterable
from typing import Any, Final, ParamSpec, TypeVar, cast

from evalkit.errors import InvalidArgumentError, format_suggestion

P = ParamSpec("P")
T = TypeVar("T")


class Unset(enum.Enum):
    """The type of `UNSET`."""

    UNSET = enum.auto()

    def __repr__(self) -> str:
        return "UNSET"


UNSET: Final = Unset.UNSET
"""The default of an argument that keeps an existing value, where `None` would remove that value."""


def reject_unknown_keywords(explanation: str = "") -> Callable[[Callable[P, T]], Callable[P, T]]:
    """Make a method raise `InvalidArgumentError`, with a suggestion and `explanation`, for an undeclared keyword."""

    def decorate(method: Callable[P, T]) -> Callable[P, T]:
        def validate_keywords(keywords: dict[str, Any]) -> None:
            parameter_names = [name for name in inspect.signature(method).parameters if name != "self"]
            for name in sorted(keywords.keys() - parameter_names):
                hint = f"{format_suggestion(name, parameter_names)} {explanation}".rstrip()
                hint = hint or f" Its parameters are: {', '.join(parameter_names) or 'none'}."
                raise InvalidArgumentError(f"{method.__name__}() does not accept `{name}`.{hint}")

        def call_method(*args: P.args, **kwargs: P.kwargs) -> T:
            __tracebackhide__ = True  # Keeps this frame out of pytest's report of a failed `assert_gate`.
            if kwargs:
                validate_keywords(kwargs)
            return method(*args, **kwargs)

        async def await_method(*args: P.args, **kwargs: P.kwargs) -> Any:
            return await cast(Any, call_method(*args, **kwargs))

        wrapper = await_method if inspect.iscoroutinefunction(method) else call_method
        return cast(Callable[P, T], functools.update_wrapper(wrapper, method))

    return decorate


def validate_method_keywords(cls: type[T]) -> type[T]:
    """Apply `reject_unknown_keywords` to each public method of a class that is not already decorated."""
    for name, member in list(vars(cls).items()):
        if inspect.isfunction(member) and not name.startswith("_") and inspect.unwrap(member) is member:
            setattr(cls, name, reject_unknown_keywords()(member))
    return cls


def omit_defaults(method: Callable[..., Any], /, **arguments: Any) -> dict[str, Any]:
    """Return the `arguments` that differ from their defaults in the signature of `method`."""
    parameters = inspect.signature(method).parameters
    # Types are compared first, because `1 == True` and `==` on a polars expression is not a bool.
    return {
        name: value
        for name, value in arguments.items()
        if type(value) is not type(parameters[name].default) or value != parameters[name].default
    }


def to_list(value: Any) -> list[Any]:
    """Normalize an argument that accepts `None`, one item or several."""
    if value is None:
        return []
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str | dict) else [value]

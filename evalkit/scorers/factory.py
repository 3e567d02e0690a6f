"""Shared by the factories of built-in scorers: argument validation, and a spec that can rebuild the scorer."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any, NamedTuple, ParamSpec, TypeVar, get_args

import msgspec

from evalkit.definitions.runs import ScorerSpec
from evalkit.errors import InvalidArgumentError, format_suggestion
from evalkit.scorers.base import assign_version
from evalkit.values import compute_digest

Arguments = ParamSpec("Arguments")
ReturnType = TypeVar("ReturnType")

NonNegativeFloat = Annotated[float, msgspec.Meta(ge=0, le=1e300)]
PositiveInt = Annotated[int, msgspec.Meta(ge=1)]
NonEmptyStr = Annotated[str, msgspec.Meta(min_length=1)]

_SKIP_VALIDATION = "skip validation"
T = TypeVar("T")
SkipValidation = Annotated[T, _SKIP_VALIDATION]
"""Marks a parameter that the factory validates itself, because msgspec does not support its type."""


class SpecOptions(NamedTuple):
    """The factory arguments that are fields of `ScorerSpec`, which validates them."""

    name: str | None
    field: str | None
    threshold: float | None
    expected: str | None = None


def validate_arguments(factory: Callable[Arguments, ReturnType]) -> Callable[Arguments, ReturnType]:
    """Validate a factory's arguments against its annotations, since they may come from a JSON or YAML file.

    Arguments are also converted to the annotated type, so that 1 and 1.0 give the same version.
    """
    signature, kind = inspect.signature(factory), factory.__name__
    annotations = {
        name: parameter.annotation
        for name, parameter in signature.parameters.items()
        if name not in SpecOptions._fields and _SKIP_VALIDATION not in get_args(parameter.annotation)
    }

    @functools.wraps(factory)
    def call_factory(*args: Arguments.args, **kwargs: Arguments.kwargs) -> ReturnType:
        if "expected" not in signature.parameters and (path := kwargs.pop("expected", None)) is not None:
            raise InvalidArgumentError(
                f'{kind} reads no reference, so it does not accept expected="{path}". Remove it.'
            )
        for key in sorted(kwargs.keys() - signature.parameters.keys()):
            hint = format_suggestion(key, signature.parameters)
            raise InvalidArgumentError(
                f'{kind} has no setting "{key}".{hint} It takes {", ".join(signature.parameters)}.'
            )
        try:
            bound = signature.bind(*args, **kwargs)
        except TypeError as error:
            raise InvalidArgumentError(f"The arguments of {kind} are not valid: {error}.") from None
        for name in annotations.keys() & bound.arguments.keys():
            try:
                bound.arguments[name] = msgspec.convert(bound.arguments[name], annotations[name])
            except msgspec.ValidationError as error:
                raise InvalidArgumentError(f'The setting "{name}" of {kind} is not valid. {error}.') from None
        return factory(*bound.args, **bound.kwargs)

    return call_factory


def build_builtin_spec(
    kind: str, revision: int, settings: dict[str, Any], options: SpecOptions, **spec_fields: Any
) -> ScorerSpec:
    """Return the versioned spec of a built-in scorer.

    Args:
        kind: The factory's name in `evalkit.scorers`.
        revision: Increment it whenever the same settings could give a different score.
        settings: The factory's own arguments, as JSON. A setting that is None or False is not part of the version, so
            that adding an option with such a default keeps old runs comparable. Neither is `reuse`, which changes the
            cost of a score and not its meaning.
        options: The arguments that all factories share.
        **spec_fields: Other fields of `ScorerSpec`.
    """
    spec_fields |= {key: value for key, value in options._asdict().items() if value is not None}
    spec = ScorerSpec.parse({"name": kind, "kind": kind, "settings": settings, **spec_fields}, kind)
    parts = {
        name: compute_digest(value)
        for name, value in settings.items()
        if value is not None and value is not False and name != "reuse"
    }
    return assign_version(spec, parts | {"revision": compute_digest([kind, revision])})

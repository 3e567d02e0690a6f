"""The validation rules of a model class or a type annotation, as data that is equal on every Python version."""

import dataclasses
import inspect
import typing
from collections.abc import Callable
from types import UnionType
from typing import Annotated, Any, Literal

import msgspec
from pydantic import BaseModel
from pydantic.fields import FieldInfo
from pydantic_core import PydanticUndefined

from evalkit.introspection.signatures import get_class_annotations

_FIELD_OPTIONS = (
    *("default_factory", "alias", "validation_alias", "serialization_alias", "title", "description", "examples"),
    *("discriminator", "exclude", "json_schema_extra", "validate_default"),
)


def is_union(value: Any) -> bool:
    return typing.get_origin(value) in (typing.Union, UnionType)


def is_validated(cls: type) -> bool:
    """Return whether the annotations of `cls` are validation rules, unlike those of an ordinary class."""
    if issubclass(cls, BaseModel | msgspec.Struct) or _is_typed_dict(cls) or hasattr(cls, "__pydantic_fields__"):
        return True
    annotations = get_class_annotations(cls).values() if dataclasses.is_dataclass(cls) else ()
    return any(typing.get_origin(annotation) in (Annotated, Literal) for annotation in annotations)


def expand_annotation(annotation: Any, is_user_class: Callable[[type], bool], parents: tuple[type, ...] = ()) -> Any:
    """Return `annotation` as nested lists and dicts, with the fields of each user's model that it names."""

    def expand(item: Any) -> Any:
        return expand_annotation(item, is_user_class, parents)

    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is Annotated:
        return [expand(arguments[0]), *map(expand_constraint, arguments[1:])]
    if origin is not None:
        return ["Union" if is_union(annotation) else getattr(origin, "__name__", ""), *map(expand, arguments)]
    if isinstance(annotation, typing.ForwardRef):
        return annotation.__forward_arg__
    if is_type_alias(annotation) and annotation not in parents:
        return expand_annotation(annotation.__value__, is_user_class, (*parents, annotation))
    if not inspect.isclass(annotation) or annotation in parents or not is_user_class(annotation):
        return annotation
    parents = (*parents, annotation)
    schema: dict[str, Any] = {"class": annotation}
    if (fields := getattr(annotation, "__pydantic_fields__", None)) is not None:
        schema["fields"] = {
            name: [expand(field.annotation), expand_constraint(field)] for name, field in fields.items()
        }
        schema["config"] = dict(getattr(annotation, "model_config", {}))
        schema["validators"] = _list_validators(annotation)
        if issubclass(annotation, BaseModel) and annotation.__doc__:  # It is the description in the JSON Schema.
            schema["description"] = inspect.cleandoc(annotation.__doc__)
    elif dataclasses.is_dataclass(annotation) or _is_typed_dict(annotation) or issubclass(annotation, msgspec.Struct):
        schema["fields"] = {name: expand(item) for name, item in get_class_annotations(annotation).items()}
        schema["optional"] = sorted(getattr(annotation, "__optional_keys__", ()))
        schema["defaults"] = getattr(annotation, "__struct_defaults__", ())
    return schema


def is_type_alias(value: Any) -> bool:
    return type(value).__name__ == "TypeAliasType"


def expand_constraint(constraint: Any) -> Any:
    """Return the options of a `Field(...)`, or of another item of `Annotated` metadata."""
    if isinstance(constraint, FieldInfo):
        options = {name: value for name in _FIELD_OPTIONS if (value := getattr(constraint, name)) is not None}
        if constraint.default is not PydanticUndefined:
            options["default"] = constraint.default
        return options | {"constraints": list(map(expand_constraint, constraint.metadata))}
    if isinstance(constraint, msgspec.Meta):
        return dict(constraint.__rich_repr__())
    if inspect.isclass(constraint) or inspect.isroutine(constraint):
        return constraint
    if dataclasses.is_dataclass(constraint):
        values = {field.name: getattr(constraint, field.name) for field in dataclasses.fields(constraint)}
    elif not (values := getattr(constraint, "__dict__", {})):
        return constraint
    options = {name: value for name, value in values.items() if value is not None and value is not PydanticUndefined}
    return {type(constraint).__name__: options}


def _list_validators(model: Any) -> dict[str, Any]:
    """Return the fields and mode of each validator. Its source is hashed with the class."""
    decorators = model.__pydantic_decorators__
    validators = decorators.field_validators | decorators.model_validators
    return {name: [getattr(item.info, "fields", ()), item.info.mode] for name, item in validators.items()}


def _is_typed_dict(cls: type) -> bool:
    return issubclass(cls, dict) and hasattr(cls, "__required_keys__")

"""The base model: camelCase keys in JSON, snake_case fields in Python, and errors that name the invalid key."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic.alias_generators import to_camel
from pydantic_core import ErrorDetails

from evalkit.errors import InvalidArgumentError, format_list, format_suggestion


class Definition(BaseModel):
    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        alias_generator=to_camel,
        validate_by_name=True,
        serialize_by_alias=True,
        use_attribute_docstrings=True,
        defer_build=True,
    )

    def __init__(self, /, **fields: Any) -> None:
        try:
            super().__init__(**fields)
        except ValidationError as error:
            raise _convert_validation_error(type(self), type(self).__name__, error) from None

    # Makes pydantic skip this `__init__` for nested models, so that their errors keep the full path.
    __init__.__pydantic_base_init__ = True  # type: ignore[attr-defined]

    @classmethod
    def parse(cls, data: Any, source: str | None = None) -> Self:
        """Validate plain data.

        Args:
            data: A mapping with camelCase or snake_case keys, or an instance of this class.
            source: The name of the data in error messages, such as its file path. None uses the class name.

        Returns:
            The validated model.

        Raises:
            InvalidArgumentError: `data` is invalid.
        """
        try:
            return cls.model_validate(data)
        except ValidationError as error:
            raise _convert_validation_error(cls, source or cls.__name__, error) from None

    def dump(self) -> dict[str, Any]:
        """Return the camelCase JSON data that `parse` accepts. Fields with default values are omitted."""
        return self.model_dump(mode="json", exclude_defaults=True)

    def replace(self, **changes: Any) -> Self:
        """Return a copy with `changes` applied. The new values are not validated."""
        return self.model_copy(update=changes)


def _convert_validation_error(model: type[BaseModel], source: str, error: ValidationError) -> InvalidArgumentError:
    messages = dict.fromkeys(_format_error_details(model, details) for details in error.errors())
    return InvalidArgumentError(f"{source}: " + "\n  ".join(list(messages)[:8]))


def _format_error_details(model: type[BaseModel], details: ErrorDetails) -> str:
    segments = [segment for segment in details["loc"] if segment != "[key]"]
    path = "".join(f"[{segment}]" if isinstance(segment, int) else f".{segment}" for segment in segments).lstrip(".")
    if details["type"] == "extra_forbidden":
        valid_keys = [str(field.alias) for field in model.model_fields.values()] if len(segments) == 1 else []
        hint = format_suggestion(segments[-1], _collect_schema_keys(model)) or (
            f" The keys are {format_list(valid_keys, 30)}." if valid_keys else ""
        )
        return f"{path} is not a known key.{hint}"
    if details["type"] == "missing":
        return f"{path} is required."
    message = details["msg"].removeprefix("Value error, ").rstrip(".")
    if details["type"] == "literal_error":
        return (
            f"{path}: {message}.{format_suggestion(details['input'], details['ctx']['expected'].split(chr(39))[1::2])}"
        )
    return f"{path}: {message}." if path else f"{message}."


def _collect_schema_keys(model: type[BaseModel]) -> set[str]:
    schema = model.model_json_schema()
    schemas: list[Mapping[str, Any]] = [schema, *schema.get("$defs", {}).values()]
    return {key for subschema in schemas for key in subschema.get("properties", ())}

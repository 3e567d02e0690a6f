"""Applying input overrides, and validating inputs against an app's schema or annotation."""

from collections.abc import Callable
from typing import Any

import msgspec
import polars as pl
from pydantic import TypeAdapter, ValidationError

from evalkit.apps.base import App, InputLoader, is_model_type
from evalkit.errors import InvalidArgumentError, format_count, format_list
from evalkit.values import JSON, JSON_ENCODE_ERRORS, from_json, to_json

Validator = Callable[[Any], str | None]
"""Returns the error message for an invalid input, or None."""


def apply_input_overrides(cases: pl.DataFrame, overrides: dict[str, Any]) -> pl.DataFrame:
    """Merge `overrides` into each `input` shallowly: nested values are replaced, and null is an ordinary value."""
    is_object = pl.col("inputType").eq_missing(JSON) & pl.col("input").str.starts_with("{")
    if invalid_ids := cases.filter(~is_object)["datasetCaseId"].to_list():
        raise InvalidArgumentError(
            "`input_overrides` requires every input to be an object, and the inputs of these cases are not: "
            f"{format_list(invalid_ids)}. Add the dataset with input=[...] to create objects."
        )
    try:
        merged = [to_json(from_json(text) | overrides).decode() for text in cases["input"]]
    except JSON_ENCODE_ERRORS as error:
        raise InvalidArgumentError(f"`input_overrides` must be JSON-serializable: {error}.") from None
    return cases.with_columns(input=pl.Series(merged, dtype=pl.String))


def validate_input_types(app: App, load_inputs: InputLoader, *, has_overrides: bool) -> None:
    """Enforce the app's schema and model. Any other annotation is enforced only if overrides change the inputs."""
    validators = [build_schema_validator(app.spec.input_schema)] if app.spec.input_schema is not None else []
    if is_model_type(app.input_type):
        validators.append(_build_model_validator(app.input_type))
    elif app.input_type is not None and has_overrides:
        validators.append(_build_annotation_validator(app.input_type))
    for validate in validators:
        if problems := [f"{case_id}: {problem}" for case_id, value in load_inputs() if (problem := validate(value))]:
            lines = "\n  ".join(problems[:10]) + (f"\n  and {len(problems) - 10:,} more" if problems[10:] else "")
            raise InvalidArgumentError(
                f"The input of {format_count(len(problems), 'case')} is invalid for {app.spec.name}:\n  {lines}"
            )


def build_schema_validator(schema: dict[str, Any]) -> Validator:
    import jsonschema
    import referencing

    validator_class = jsonschema.validators.validator_for(schema)
    try:
        validator_class.check_schema(schema)
    except jsonschema.SchemaError as error:
        raise InvalidArgumentError(f"The input schema is not valid JSON Schema: {error.message}.") from None
    validator = validator_class(schema, registry=referencing.Registry())  # An empty registry fetches no remote `$ref`.

    def validate(value: Any) -> str | None:
        error = jsonschema.exceptions.best_match(validator.iter_errors(value))
        return error and f"{error.json_path.replace('$', 'input', 1)}: {error.message}"

    return validate


def _build_model_validator(model: type) -> Validator:
    adapter: TypeAdapter[Any] = TypeAdapter(model)

    def validate(value: Any) -> str | None:
        try:
            adapter.validate_python(value)
        except ValidationError as error:
            first_error = error.errors()[0]
            return f"{'.'.join(map(str, ('input', *first_error['loc'])))}: {first_error['msg']}"
        return None

    return validate


def _build_annotation_validator(annotation: Any) -> Validator:
    """Build a strict validator, because the app receives the value unconverted: "3" is not an `int`."""

    def validate(value: Any) -> str | None:
        try:
            msgspec.convert(value, annotation, dec_hook=_reject_custom_type)
        except msgspec.ValidationError as error:
            return str(error).replace("`$", "`input")
        except (TypeError, NameError, NotImplementedError):  # The annotation does not describe JSON.
            pass
        return None

    return validate


def _reject_custom_type(custom_type: type, value: Any) -> Any:
    raise NotImplementedError

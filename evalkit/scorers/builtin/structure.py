"""Built-in scorers of JSON. An output may be a structured value, or text that holds JSON."""

import unicodedata
from collections.abc import Iterator
from typing import Any

import msgspec
from pydantic import BaseModel

from evalkit.errors import CallError, InvalidArgumentError, format_list
from evalkit.scorers.base import Scorer
from evalkit.scorers.column import OUTPUT_COLUMNS, REFERENCE_COLUMNS, RowScore, build_row_scorer
from evalkit.scorers.factory import SkipValidation, SpecOptions, build_builtin_spec, validate_arguments
from evalkit.scorers.parsing import parse_cell, parse_reply, to_canonical_text
from evalkit.values import decode_value, from_json

_MISSING: Any = object()


@validate_arguments
def valid_json(*, name: str | None = None, field: str | None = None, threshold: float | None = None) -> Scorer:
    """Pass when the whole output is JSON, with no thinking, code fence or other text around it.

    Args:
        name: The scorer's name, which must be unique in a run. `None` uses `valid_json`.
        field: A JMESPath that selects the part of a structured or JSON output to score. `None` scores the whole output.
        threshold: The minimum score that passes. `None` uses the scorer's own pass or fail.

    Returns:
        A scorer that gives 1 for a pass and 0 for a failure.

    Raises:
        InvalidArgumentError: An argument is invalid.

    Example:
        >>> ek.scorers.valid_json()
    """
    options = SpecOptions(name, field, threshold)
    spec = build_builtin_spec("valid_json", 1, {}, options)
    return build_row_scorer(
        lambda text, _: RowScore.from_failure_reason(_parse_strictly(text)[1]), spec, OUTPUT_COLUMNS, output_mode="raw"
    )


@validate_arguments
def json_schema(
    schema: SkipValidation[dict[str, Any] | type[BaseModel]],
    *,
    name: str | None = None,
    field: str | None = None,
    threshold: float | None = None,
) -> Scorer:
    """Pass when the output's JSON is valid against a schema.

    The JSON may be in the output's last code fence. Add `valid_json` to require bare JSON.

    Args:
        schema: A JSON Schema, or a pydantic model class. As the standard specifies, `format` is only an annotation. A
            `$ref` to another document is never fetched, and is a scorer error.
        name: The scorer's name, which must be unique in a run. `None` uses `json_schema`.
        field: A JMESPath that selects the part of a structured or JSON output to score. `None` scores the whole output.
        threshold: The minimum score that passes. `None` uses the scorer's own pass or fail.

    Returns:
        A scorer that gives 1 for a pass and 0 for a failure.

    Raises:
        InvalidArgumentError: `schema` is not a valid JSON Schema, or another argument is invalid.

    Example:
        >>> ek.scorers.json_schema({"type": "object", "required": ["team"]})
    """
    options = SpecOptions(name, field, threshold)
    import jsonschema
    import referencing.exceptions

    schema = schema.model_json_schema() if hasattr(schema, "model_json_schema") else schema
    if not isinstance(schema, dict):
        raise InvalidArgumentError(
            f"schema must be a JSON Schema as a dict, or a pydantic model, not {type(schema).__name__}."
        )
    dialect = jsonschema.validators.validator_for(schema)
    try:
        dialect.check_schema(schema)
    except jsonschema.SchemaError as error:
        raise InvalidArgumentError(
            f"The schema of json_schema is not valid at {error.json_path}: {error.message}."
        ) from None
    validator = dialect(schema, registry=referencing.Registry())
    spec = build_builtin_spec("json_schema", 2, {"schema": schema}, options)

    def score_row(text: str | None, value_type: str | None) -> RowScore:
        value, parse_error = (
            (decode_value(text, value_type), None) if spec.field and text is not None else _parse_strictly(text)
        )
        if parse_error and isinstance(fenced_value := parse_reply(text, value_type), dict | list):
            value, parse_error = fenced_value, None
        try:
            violation = None if parse_error else jsonschema.exceptions.best_match(validator.iter_errors(value))
        except referencing.exceptions.Unresolvable as error:
            raise CallError(f"The schema refers to {error.ref}, which is not part of it.") from None
        return RowScore.from_failure_reason(
            parse_error if violation is None else f"{violation.json_path}: {violation.message[:500]}"
        )

    return build_row_scorer(score_row, spec, OUTPUT_COLUMNS, reads_null=True)


@validate_arguments
def json_match(
    *,
    ignore_case: bool = False,
    strict: bool = False,
    name: str | None = None,
    field: str | None = None,
    expected: str | None = None,
    threshold: float | None = None,
) -> Scorer:
    """Score the fraction of the reference's fields that are correct in the output, and pass when all are.

    Objects are compared field by field at any depth, and a list is one field. The JSON may be in the output's last code
    fence. A reference may be written as Python prints it, and one that is not an object is a scorer error.

    Args:
        ignore_case: Whether to ignore letter case in values.
        strict: Whether fields that the reference lacks count as incorrect.
        name: The scorer's name, which must be unique in a run. `None` uses `json_match`.
        field: A JMESPath that selects the part of a structured or JSON output to score. `None` scores the whole output.
        expected: A JMESPath to the reference that starts with `metadata`, `input` or `expected`, such as
            `"metadata.gold"`. `None` uses the case's own reference.
        threshold: The minimum score that passes. `None` uses the scorer's own pass or fail.

    Returns:
        A scorer with scores from 0 to 1.

    Raises:
        InvalidArgumentError: An argument is invalid.

    Example:
        >>> ek.scorers.json_match(ignore_case=True)
    """
    options = SpecOptions(name, field, threshold, expected)

    def compare_fields(actual: Any, reference: Any, path: str) -> Iterator[tuple[str, bool]]:
        if not isinstance(reference, dict) or not reference:
            if actual is _MISSING or reference is _MISSING:
                yield path, False
            else:
                left, right = to_canonical_text(actual), to_canonical_text(reference)
                yield path, left.lower() == right.lower() if ignore_case else left == right
            return
        actual, reference = _compose_keys(actual if isinstance(actual, dict) else {}), _compose_keys(reference)
        for key in reference | actual if strict else reference:
            yield from compare_fields(actual.get(key, _MISSING), reference.get(key, _MISSING), f"{path}.{key}")

    def score_row(output: str | None, output_type: str | None, reference: str, reference_type: str) -> RowScore:
        actual, expected_value = parse_reply(output, output_type), parse_cell(reference, reference_type)
        if not isinstance(expected_value, dict):
            raise CallError("The reference is not a JSON object, so it has no fields to match.")
        if not isinstance(actual, dict):
            return RowScore.from_failure_reason("The output is not a JSON object.")
        results = list(compare_fields(actual, expected_value, "$"))
        incorrect_paths = [path.removeprefix("$.") for path, is_equal in results if not is_equal]
        return RowScore(
            1 - len(incorrect_paths) / len(results),
            not incorrect_paths,
            f"Wrong: {format_list(incorrect_paths)}." if incorrect_paths else None,
        )

    spec = build_builtin_spec("json_match", 2, {"ignore_case": ignore_case, "strict": strict}, options)
    return build_row_scorer(score_row, spec, OUTPUT_COLUMNS + REFERENCE_COLUMNS)


def _compose_keys(fields: dict[str, Any]) -> dict[str, Any]:
    return {unicodedata.normalize("NFC", key): value for key, value in fields.items()}


def _parse_strictly(text: str | None) -> tuple[Any, str | None]:
    """Return the parsed value and None, or None and the reason that `text` is not JSON."""
    if text is None:
        return None, "There is no output."
    try:
        return from_json(text), None
    except msgspec.DecodeError as error:
        return None, f"The output is not JSON: {error}."

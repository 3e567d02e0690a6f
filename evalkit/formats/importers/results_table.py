"""A plain table with a row for each call: a spreadsheet, a frame, or results keyed by case id."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import polars as pl

from evalkit.definitions.base import Definition
from evalkit.definitions.run_metadata import RunMetadata
from evalkit.definitions.runs import ScorerSpec
from evalkit.errors import DataFormatError, warn_caller
from evalkit.formats.cases import CaseColumns, normalize_names
from evalkit.formats.columns import Column
from evalkit.formats.importers.base import (
    EMPTY_SCORE_ERROR,
    IMPORTED_SCORES_SCHEMA,
    ImportedRun,
    assemble_run,
    create_run_record,
    infer_scorer_spec,
    is_pass_fail,
    restore_dataset_input,
)
from evalkit.formats.importers.direction import is_lower_is_better_name, require_directions
from evalkit.formats.importers.summary_rows import drop_summary_rows
from evalkit.formats.scale import parse_scale
from evalkit.formats.scores import MISSING_VALUES, parse_numbers
from evalkit.formats.table import Table, normalize_column_name
from evalkit.store.schemas import RESULT_SCHEMA, conform_to_schema
from evalkit.values import to_json

ScoreColumns = str | Sequence[str] | Mapping[str, Any] | None

_OUTPUT_NAMES = ("output", "actualOutput", "prediction", "response")
_SCORE_NAMES = ("score", "passed", "pass", "correct", "isCorrect", "success", "resolved", "reward", "accuracy")
_USAGE_ALIASES = {"durationMs": ("latencyMs",), "inputTokens": (), "outputTokens": (), "cost": ()}
_NO_ERROR_VALUES = (
    *MISSING_VALUES,
    *("false", "no", "n", "0", "0.0", "{}", "[]", "nil", "undefined", "<na>", "--", "–", "—", "no error", "no errors"),
    *("ok", "okay", "200", "200 ok", "success", "successful", "succeeded", "pass", "passed", "done", "complete"),
    *("completed", "noerror", "falsch", "faux", "falso", *"✓✔✅"),
)
_STAGES = ("queued", "invoking", "completed", "error", "ambiguous")


class ScoreColumn(Definition):
    """The settings of one imported score."""

    column: str | None = None
    reasoning: str | None = None
    """The column that holds the reasoning."""
    range: tuple[float, float] | None = None
    threshold: float | None = None
    higher_is_better: bool = True


@dataclass(frozen=True)
class ResultColumns:
    cases: CaseColumns
    output: str | None = None
    repeat: str | None = None
    error: str | None = None
    scores: ScoreColumns = None
    summary_rows: int | None = None

    def get_directions(self) -> dict[str, bool]:
        """Return `higher_is_better` for each score that declares it."""
        score_settings = _parse_score_columns(self.scores).items()
        return {
            name: score.higher_is_better
            for name, score in score_settings
            if "higher_is_better" in score.model_fields_set
        }

    @property
    def requested_names(self) -> list[str]:
        scores = [
            settings.column or name for name, settings in _parse_score_columns(self.scores).items()
        ] or _SCORE_NAMES
        return [
            *self.cases.requested_names,
            *(normalize_names(self.output) or _OUTPUT_NAMES),
            *normalize_names([self.repeat, self.error]),
            *scores,
        ]


def read_results_table(table: Table, name: str, columns: ResultColumns) -> ImportedRun:
    if columns.cases.resolve_id_name(table) is None and not columns.cases.resolve_input_names(table):
        raise table.build_missing_column_error(
            'has no column "id" or "input" that identifies its cases. Pass id= or input= (--id).'
        )
    table = drop_summary_rows(table, columns.summary_rows)
    output, repeat = (
        table.resolve_column_name(columns.output, *_OUTPUT_NAMES),
        table.resolve_column_name(columns.repeat, "repeat"),
    )
    if columns.repeat is None and repeat is None and (candidate := table.resolve_column_name(None, "trial", "epoch")):
        # These names have other meanings, so they are used only if cases are duplicated.
        id_name = columns.cases.resolve_id_name(table)
        keys = table.get_column(id_name) if id_name else columns.cases.read_inputs(table)
        repeat = candidate if keys.text.is_duplicated().any() else None
    score_settings = _parse_score_columns(_detect_score_columns(table) if columns.scores is None else columns.scores)
    if output is None and not score_settings:
        raise table.build_missing_column_error(
            "has no outputs and no scores. Pass output= or scores= (--output, --scores)."
        )
    reserved_names: set[str | None] = {output, repeat, "runId"}
    score_columns = [
        _read_score_column(table, name, settings, reserved_names) for name, settings in score_settings.items()
    ]
    undeclared = [name for name, settings in score_settings.items() if _is_direction_missing(table, name, settings)]
    explicit_settings = {
        name: {key: getattr(score, key) for key in sorted(score.model_fields_set)}
        for name, score in score_settings.items()
    }
    require_directions(table.name, undeclared, explicit_settings)
    results = _read_result_columns(table, columns.error, reserved_names)
    results |= (table.get_filled_column(output) if output else Column.create_absent(table.height)).to_stored_columns(
        "output"
    )
    repeats = pl.zeros(table.height, pl.UInt32, eager=True) if repeat is None else _read_repeat_indices(table, repeat)
    record = create_run_record(name, "table")
    dataset_input = table.columns.pop("datasetInput", None)  # Only exported sheets have this and `casesLeftOut`.
    if "casesLeftOut" in table.columns:
        omitted_count = int(parse_numbers(table, "casesLeftOut").fill_null(0)[0])
        record = record.merge_metadata(RunMetadata(cases_left_out=omitted_count))
        reserved_names.add("casesLeftOut")
    calls = columns.cases.build_cases(table, reserved_names=reserved_names, repeats=repeats).with_columns(
        repeat=repeats, **results
    )
    calls = restore_dataset_input(calls, dataset_input)
    scores = pl.concat([pl.DataFrame(schema=IMPORTED_SCORES_SCHEMA), *(rows for _, rows in score_columns)])
    return assemble_run(table, record, calls, scores, [spec for spec, _ in score_columns])


def _detect_score_columns(table: Table) -> dict[str, Any]:
    """Detect the columns that have a common score name or end in `_score`, and the keys of a `scores` object."""
    score_columns = {}
    if (nested := table.columns.get("scores")) and nested.text.str.starts_with("{").all():
        keys = dict.fromkeys(
            key for value in nested.parse_objects().to_values() if isinstance(value, dict) for key in value
        )
        score_columns = {key: {"column": f"scores.{to_json(key).decode()}"} for key in keys}
    for name in table.column_names:
        if normalize_column_name(name) in map(normalize_column_name, _SCORE_NAMES) or re.search(
            r"(?i)[ _.-]score$", name
        ):
            score_columns[name.removesuffix(".score") if name.endswith(".score") else name.lower()] = {"column": name}
    return score_columns


def _parse_score_columns(scores: ScoreColumns) -> dict[str, ScoreColumn]:
    if not isinstance(scores, Mapping):
        return {name: ScoreColumn() for name in normalize_names(scores)}
    definitions = {
        name: {"range": value} if isinstance(value, tuple | list) else value for name, value in scores.items()
    }
    return {
        name: ScoreColumn.parse({"column": value} if isinstance(value, str) else value or {}, f'The score "{name}"')
        for name, value in definitions.items()
    }


def _read_score_column(
    table: Table, name: str, settings: ScoreColumn, reserved_names: set[str | None]
) -> tuple[ScorerSpec, pl.DataFrame]:
    def reserve_companion_column(suffix: str, requested_name: str | None = None) -> str | None:
        reserved_names.add(
            column_name := table.resolve_column_name(requested_name, f"{name}.{suffix}", f"{name}_{suffix}")
        )
        return column_name

    def get_text(column: str | None) -> pl.Series:
        return (table.get_column(column) if column else Column.create_absent(table.height)).text

    reserved_names.add(column := table.find_column_name(settings.column or name) or settings.column or name)
    reserved_names.add("scores" if column.startswith("scores.") else None)
    values = parse_numbers(table, column)
    overrides = {field: getattr(settings, field) for field in settings.model_fields_set - {"column", "reasoning"}}
    spec = infer_scorer_spec(name, values).replace(**_read_exported_scale(table, column, reserved_names) | overrides)
    if spec.range is not None:
        low, high = spec.range
        if (is_out_of_range := ~values.is_between(low, high).fill_null(True)).any() or low >= high:
            location = f", {table.format_location(is_out_of_range)}" if is_out_of_range.any() else ""
            raise DataFormatError(
                f'{table.name}{location}: "{column}" does not fit its range, from {low:g} to {high:g}.'
            )
    status = get_text(reserve_companion_column("status"))
    rows = pl.DataFrame(
        {
            "score": values,
            "reasoning": get_text(reserve_companion_column("reasoning", settings.reasoning)),
            "status": status,
        }
    )
    default_passed = pl.when(is_pass_fail() & (spec.range == (0, 1))).then(
        pl.col("score") == int(spec.higher_is_better)
    )
    is_unknown = pl.col("score").is_null() & pl.col("status").ne_missing("skipped")
    rows = rows.with_row_index("row").with_columns(
        scorer=pl.lit(name),
        passed=pl.col("status").replace_strict({"passed": True, "failed": False}, default=default_passed),
        error=pl.when(is_unknown).then(get_text(reserve_companion_column("error")).fill_null(EMPTY_SCORE_ERROR)),
    )
    return spec, conform_to_schema(rows, IMPORTED_SCORES_SCHEMA)


def _is_direction_missing(table: Table, name: str, settings: ScoreColumn) -> bool:
    """Return whether a score may be lower-is-better, and neither `settings` nor the table states its direction."""
    column = table.find_column_name(settings.column or name) or settings.column or name
    if "higher_is_better" in settings.model_fields_set or _read_exported_scale(table, column, set()):
        return False
    if not (is_lower_is_better_name(name) or is_lower_is_better_name(column)):
        return False
    # The words "pass" and "fail" state their own direction, unlike "true" and "yes".
    return not table.get_column(column).text.str.contains(r"(?i)^\s*(pass|fail)(ed)?\s*$").all()


def _read_exported_scale(table: Table, column: str, reserved_names: set[str | None]) -> dict[str, Any]:
    """Return the `ScorerSpec` fields that an exported sheet's `.scale` column states."""
    if (name := f"{column.removesuffix('.score')}.scale") not in table.columns:
        return {}
    cells = table.get_column(name)
    texts = cells.text.filter(~cells.is_blank())
    if texts.is_empty() or (scale := parse_scale(texts[0])) is None:
        return {}
    if texts.n_unique() > 1:
        raise DataFormatError(f'{table.name}: the rows differ in "{name}". Keep each run in a file of its own.')
    reserved_names.add(name)
    return scale


def _read_result_columns(
    table: Table, error_column: str | None, reserved_names: set[str | None]
) -> dict[str, pl.Series]:
    """Read the outcome columns. A call failed unless its error cell is blank or one of `_NO_ERROR_VALUES`."""
    name = table.resolve_column_name(error_column, "error")
    errors = table.get_column(name) if name and name not in reserved_names else Column.create_absent(table.height)
    normalized = errors.text.str.to_lowercase().str.strip_chars(" \t\r\n.!\ufe0f").str.replace("_", " ")
    error = errors.clear_rows(normalized.is_in(_NO_ERROR_VALUES).fill_null(True)).text
    if (
        error_column is None
        and "stage" not in table.columns
        and (is_fraction := error.str.contains(r"^-?\d*[.,]\d*[1-9]\d*$")).any()
    ):
        raise DataFormatError(
            f'{table.name}, {table.format_location(is_fraction)}: "{name}" holds a measurement, not an error message. '
            f'Pass error="" (--error "") if no column marks failed calls, or error="{name}" if this one does.'
        )
    columns = {"error": error, "stage": error.is_null().replace_strict({True: "completed", False: "error"})}
    columns["errorKind"] = columns["stage"].replace({"completed": None})
    reserved_names.add(name)
    if {"stage", "errorKind"} <= table.columns.keys() and table.get_column("stage").text.is_in(_STAGES).all():
        columns |= {name: table.get_column(name).text for name in ("stage", "errorKind")}  # As in `run.results`.
        columns["error"] = errors.clear_rows(columns["stage"] == "completed").text
        if "masked" in table.columns:
            columns["masked"] = table.get_column("masked").text.str.to_lowercase()
        if "trace" in table.columns:
            columns["trace"] = _read_traces(table)
        reserved_names |= {"stage", "errorKind", "attempt", "trace", "masked"}
    for usage, aliases in _USAGE_ALIASES.items():
        if (name := table.resolve_column_name(None, usage, *aliases)) and name not in reserved_names:
            with suppress(DataFormatError):  # A "cost" of "high" is metadata.
                columns[usage] = parse_numbers(table, name).cast(RESULT_SCHEMA[usage], strict=False)
                reserved_names.add(name)
    return columns


def _read_traces(table: Table) -> pl.Series:
    """Return the `trace` column of an exported sheet. A cell that is not a JSON list is reported and becomes null."""
    traces = table.get_column("trace")
    is_valid = traces.text.str.starts_with("[") & traces.text.str.json_path_match("$").is_not_null()
    if (is_invalid := ~traces.is_blank() & ~is_valid.fill_null(False)).any():
        message = (
            f'{table.name}, {table.format_location(is_invalid)}: "trace" is truncated or edited, and is not imported.'
        )
        warn_caller(message)
    return traces.clear_rows(~is_valid.fill_null(False)).text


def _read_repeat_indices(table: Table, name: str) -> pl.Series:
    """Return zero-based repeat indices, whether the column counts from 0 or 1, or holds seeds or names."""
    column = table.get_column(name)
    if (is_blank := column.is_blank()).any():
        raise DataFormatError(
            f'{table.name} has no "{name}" on {table.format_location(is_blank)}. Fill in the repeat of every row.'
        )
    numeric_values = column.text.cast(pl.Float64, strict=False)
    return (column.text if numeric_values.has_nulls() else numeric_values).rank("dense") - 1

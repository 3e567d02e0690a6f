"""The types that importers produce, and assembly of a run from calls and their scores."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import polars as pl

from evalkit.definitions.run_metadata import RunMetadata
from evalkit.definitions.runs import Plan, RunRecord, ScorerSpec
from evalkit.errors import DataFormatError, format_list, warn_caller
from evalkit.formats.columns import Column
from evalkit.formats.ids import reject_duplicate_ids
from evalkit.formats.table import Table, build_table_from_records, concat_tables
from evalkit.store.schemas import CASE_SCHEMA, ITEM_SCHEMA, RESULT_SCHEMA, SCORE_SCHEMA, conform_to_schema
from evalkit.values import from_json, to_json

IMPORTED_SCORES_SCHEMA = {"row": pl.UInt32(), "scorer": pl.String()} | {
    name: SCORE_SCHEMA[name] for name in ("key", "score", "passed", "reasoning", "error", "details")
}
"""`row` is the zero-based index of the call."""

EMPTY_SCORE_ERROR = "The imported score is empty."


@dataclass(frozen=True)
class ImportedRun:
    """A run that is not stored yet. `record.dataset_version_id` is set when its cases are saved."""

    record: RunRecord
    cases: pl.DataFrame
    items: pl.DataFrame
    results: pl.DataFrame
    scores: pl.DataFrame

    def with_name(self, name: str | None) -> "ImportedRun":
        return replace(self, record=self.record.replace(name=name)) if name else self


class ImportedScore(NamedTuple):
    """One score in another tool's log. It counts as skipped if `score` and `error` are both None."""

    scorer: str
    key: str | None = None
    score: float | None = None
    passed: bool | None = None
    reasoning: str | None = None
    error: str | None = None


@dataclass
class ImportedCall:
    """One call in another tool's log."""

    id: str
    repeat: int = 0
    input: Any = None
    expected: Any = None
    metadata: dict[str, Any] = field(default_factory=dict)
    result: dict[str, Any] = field(default_factory=dict)
    """Any columns of `RESULT_SCHEMA`, with `output` and `trace` as Python values. Empty if the call never started."""
    scores: list[ImportedScore] = field(default_factory=list)


def create_run_record(name: str, tool: str, **details: Any) -> RunRecord:
    """Create a record whose `importedFrom` metadata contains `tool` and the `details` that are not None."""
    origin = {"tool": tool} | {key: value for key, value in details.items() if value is not None}
    metadata = RunMetadata(imported_from=origin).dump()
    return RunRecord(name=name, dataset_version_id="", metadata=metadata, plan=Plan(cases=0))


def build_run_from_calls(source_name: str, record: RunRecord, calls: Sequence[ImportedCall]) -> ImportedRun:
    """Build a run from `calls`, inferring each scorer's range and pass status from its values."""
    rows = [
        {"datasetCaseId": call.id, "repeat": call.repeat, "input": call.input, "expectedOutput": call.expected}
        | {"metadata": call.metadata, "stage": "queued", **call.result}
        for call in calls
    ]
    table = concat_tables(source_name, [build_table_from_records(source_name, rows, range(1, len(rows) + 1), "result")])
    score_rows = [(row, *score, None) for row, call in enumerate(calls) for score in call.scores]
    scores = _flatten_score_keys(pl.DataFrame(score_rows, IMPORTED_SCORES_SCHEMA, orient="row"))
    specs = [
        infer_scorer_spec(name, group["score"]) for (name,), group in scores.group_by("scorer", maintain_order=True)
    ]
    passed = pl.coalesce("passed", pl.when(is_pass_fail().over("scorer")).then(pl.col("score") == 1))
    return assemble_run(table, record, read_call_columns(table), scores.with_columns(passed=passed), specs)


def _flatten_score_keys(scores: pl.DataFrame) -> pl.DataFrame:
    """Make each key a scorer, since keys may differ in scale. A keyless skip or error applies to every key."""
    keys = (
        scores.select("scorer", scorer_key="key").drop_nulls().unique(maintain_order=True).with_columns(is_keyless=True)
    )
    return (
        scores.with_columns(is_keyless=pl.col("key").is_null() & pl.col("score").is_null())
        .join(keys, on=["scorer", "is_keyless"], how="left", maintain_order="left_right")
        .with_columns(scorer=pl.concat_str("scorer", "key", "scorer_key", separator=".", ignore_nulls=True), key=None)
    )


def read_call_columns(table: Table) -> pl.DataFrame:
    """Return the calls of a table that uses the store's column names."""
    columns = {
        name: column.text for name, column in table.columns.items() if name in {*CASE_SCHEMA, *RESULT_SCHEMA, "repeat"}
    }
    for name in {"input", "expectedOutput", "output"} & table.columns.keys():
        columns |= table.columns[name].to_stored_columns(name)
    return conform_to_schema(pl.DataFrame(columns), {**CASE_SCHEMA, "repeat": ITEM_SCHEMA["repeat"], **RESULT_SCHEMA})


def restore_dataset_input(calls: pl.DataFrame, dataset_input: Column | None) -> pl.DataFrame:
    """Move `input`, which includes an export's input overrides, to `appInput`, and restore the case's input."""
    if dataset_input is None:
        return calls
    return calls.rename({"input": "appInput", "inputType": "appInputType"}).with_columns(
        **dataset_input.to_stored_columns("input")
    )


def is_pass_fail() -> pl.Expr:
    return pl.col("score").is_in([0.0, 1.0]).all()


def infer_scorer_spec(name: str, values: pl.Series) -> ScorerSpec:
    """Return a spec with the range 0..1 if all `values` lie in it, and with no range otherwise."""
    return ScorerSpec(name=name, kind="imported", range=(0.0, 1.0) if values.is_between(0, 1).all() else None)


def assemble_run(
    table: Table, record: RunRecord, calls: pl.DataFrame, scores: pl.DataFrame, specs: Sequence[ScorerSpec]
) -> ImportedRun:
    """Build a run from `calls`, which has one row per row of `table`.

    Its columns are `repeat`, those of `CASE_SCHEMA` and any of `RESULT_SCHEMA`. It also has `appInput` and
    `appInputType` if the app received an input other than the case's.
    """
    ids = calls["datasetCaseId"]
    fix_hint = "If these are repeats of one case, pass the column that distinguishes them as repeat= (--repeat)."
    reject_duplicate_ids(table, ids, fix_hint, calls["repeat"])
    calls = calls.with_row_index("row").with_columns(position="row")
    if not (is_first := ids.is_first_distinct()).all():
        _reject_inconsistent_repeats(table, calls)
        first_row = pl.col("row").first().over("datasetCaseId")
        calls = calls.with_columns(position=first_row.rank("dense") - 1).sort("position", "repeat")
        calls = _merge_repeat_metadata(table, calls)
        is_first = calls["position"].is_first_distinct()
    calls = calls.with_columns(item=pl.int_range(pl.len(), dtype=pl.UInt32))
    cases = calls.filter(is_first).select(*CASE_SCHEMA)
    items = conform_to_schema(calls, ITEM_SCHEMA)
    if "appInput" in calls.columns:
        items = items.with_columns(input=calls["appInput"], inputType=calls["appInputType"])
    slots = {spec.name: slot for slot, spec in enumerate(specs)}
    score_rows = scores.with_columns(
        item=calls["row"].arg_sort().gather(scores["row"]),
        slot=pl.col("scorer").replace_strict(slots, return_dtype=pl.UInt32) if slots else None,
    )
    repeats = int(items.select(pl.col("repeat").max()).item()) + 1
    record = record.replace(plan=record.plan.replace(scorers=tuple(specs), cases=cases.height, repeats=repeats))
    results = conform_to_schema(calls, RESULT_SCHEMA).filter(pl.col("stage") != "queued")
    return ImportedRun(record, cases, items, results, conform_to_schema(score_rows, SCORE_SCHEMA))


def _reject_inconsistent_repeats(table: Table, calls: pl.DataFrame) -> None:
    for column, noun in (("input", "input"), ("expectedOutput", "reference")):
        if (is_inconsistent := calls.select(pl.col(column).n_unique().over("datasetCaseId") > 1).to_series()).any():
            case_id = calls["datasetCaseId"].filter(is_inconsistent)[0]
            raise DataFormatError(
                f"{table.name}, {table.format_location(calls['datasetCaseId'] == case_id)}: "
                f'the repeats of "{case_id}" differ in their {noun}. Different cases need different ids.'
            )


def _merge_repeat_metadata(table: Table, calls: pl.DataFrame) -> pl.DataFrame:
    """Metadata belongs to the case, so a field that differs between its repeats becomes a list of their values."""
    started_calls = calls.select("position", "metadata", "stage").filter(pl.col("stage") != "queued")
    differing = (
        started_calls.filter(pl.col("metadata").n_unique().over("position") > 1).group_by("position").agg("metadata")
    )
    merged, varying_keys = {}, set()
    for position, texts in differing.iter_rows():
        repeats = list(map(from_json, texts))
        fields = {key: [other.get(key) for other in repeats] for repeat in repeats for key in repeat}
        keys = {key for key, values in fields.items() if values.count(values[0]) < len(values)}
        merged[position] = to_json(
            {key: values if key in keys else values[0] for key, values in fields.items()}
        ).decode()
        varying_keys |= keys
    if not varying_keys:
        return calls
    message = f"{table.name}: where the repeats of a case differ in {format_list(sorted(varying_keys))}"
    warn_caller(f"{message}, its metadata has a list with each repeat's value.")
    return calls.with_columns(metadata=pl.col("position").replace_strict(merged, default=pl.col("metadata")))

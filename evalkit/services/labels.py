"""`ws.label`: human labels, stored in a run as a scorer that the engine never calls."""

from typing import Any

import polars as pl

from evalkit.analysis.label_sample import is_label_scorer, sample_app_errors
from evalkit.definitions.runs import ScorerSpec
from evalkit.errors import DataFormatError, InvalidArgumentError, format_count, format_list
from evalkit.formats.ids import read_case_ids
from evalkit.formats.readers.dispatch import read_table
from evalkit.formats.scores import parse_numbers
from evalkit.formats.table import Table
from evalkit.scorers.base import validate_spec
from evalkit.services.argument_types import TableSource
from evalkit.store.rows import build_app_error_scores
from evalkit.store.run import StoredRun
from evalkit.store.schemas import APP_FAILED, SCORE_SCHEMA, conform_to_schema

ScoreRange = tuple[float, float]
_LABELLED_ERROR_DETAILS = '{"labelled":true}'
"""The `details` of an app error that a table of labels included."""


def read_labels(
    run: StoredRun,
    source: TableSource,
    name: str,
    *,
    id_column: str | None,
    label_column: str | None,
    reasoning_column: str | None,
    **read_options: Any,
) -> pl.DataFrame:
    """Return the `item`, `score` and `reasoning` of each row of `source` that has a label."""
    table = read_table(source, [id_column or "datasetCaseId", "id", label_column or name, "label"], **read_options)
    id_column = _require_column(table, "id", id_column, "datasetCaseId", "id")
    label_column = _require_column(table, "label", label_column, name, "label")
    rows = pl.DataFrame({"datasetCaseId": read_case_ids(table, id_column), "score": parse_numbers(table, label_column)})
    reasoning_column = table.resolve_column_name(reasoning_column, "note", "notes", "comment")
    reasonings = pl.lit(None, pl.String) if reasoning_column is None else table.get_column(reasoning_column).text
    rows = rows.with_columns(reasoning=reasonings)
    record = run.stored_record
    if repeat_column := table.resolve_column_name(None, "repeat"):
        rows = rows.with_columns(repeat=parse_numbers(table, repeat_column))
    elif record.plan.repeats > 1:
        raise DataFormatError(
            f'{record.label} has {record.plan.repeats} outputs for each case, so the table needs a column "repeat".'
        )
    keys = [key for key in ("datasetCaseId", "repeat") if key in rows.columns]
    items = run.items.select("item", "datasetCaseId", pl.col("repeat").cast(pl.Float64)).select("item", *keys)
    rows = rows.join(items, on=keys, how="left", maintain_order="left")
    is_labelled = rows["score"].is_not_null()
    if (is_unknown := is_labelled & rows["item"].is_null()).any():
        unknown_ids = format_list(rows["datasetCaseId"].filter(is_unknown).to_list())
        raise DataFormatError(
            f"{record.label} has no output for {unknown_ids} ({table.format_location(is_unknown)}). "
            f'Check the IDs in the column "{id_column}".'
        )
    distinct_label_counts = rows.select(pl.col("score").drop_nulls().n_unique().over("item")).to_series()
    if (is_conflicting := is_labelled & (distinct_label_counts > 1)).any():
        raise DataFormatError(
            f"One output has different labels ({table.format_location(is_conflicting)}). "
            "Attach each annotator's labels with a different name=."
        )
    if not is_labelled.any():
        raise DataFormatError(f'The column "{label_column}" holds no labels.')
    return rows.filter(is_labelled).select("item", "score", "reasoning").unique("item")


def attach_labels(
    run: StoredRun, labels: pl.DataFrame, name: str, score_range: ScoreRange | None, threshold: float | None
) -> None:
    """Store `labels` as the scorer `name`. Its existing labels are kept, except those for the same outputs."""
    lock = run.acquire_lock()
    try:
        run.open_tables(is_live=False).compact_journal()
        specs = {spec.name: spec for spec in run.stored_record.plan.scorers}
        slot = [*specs, name].index(name)
        if (existing_spec := specs.get(name)) is not None:
            if not is_label_scorer(existing_spec):
                raise InvalidArgumentError(
                    f'{run.stored_record.label} already has a scorer "{name}". Pass another name=.'
                )
            labels = pl.concat([labels, _read_stored_labels(run, slot).join(labels, on="item", how="anti")])
            score_range = score_range or existing_spec.settings.get("range")
            threshold = existing_spec.threshold if threshold is None else threshold
        specs[name] = spec = _build_label_spec(name, labels["score"], score_range, threshold)
        results = run.read_results(["item", "attempt", "stage", "errorKind"])
        rows = results.filter(stage="completed").join(labels, on="item", how="left").with_columns(slot=slot)
        if spec.range == (0, 1) and labels["score"].drop_nulls().is_in([0.0, 1.0]).all():
            rows = rows.with_columns(passed=pl.col("score") == 1)
        scores = pl.concat([conform_to_schema(rows, SCORE_SCHEMA), _score_app_errors(results, labels, slot, spec)])
        scorers = tuple(specs.values())
        run.update_record(lambda record: record.replace(plan=record.plan.replace(scorers=scorers)))
        run.open_tables(is_live=False).append_scores(scores)  # Reopened, so that the tables have the new scorer.
    finally:
        lock.release()


def _require_column(table: Table, parameter: str, column: str | None, *default_columns: str) -> str:
    if (column := table.resolve_column_name(column, *default_columns)) is None:
        raise DataFormatError(
            f"Name the table's {parameter} column with {parameter}=. It has {format_list(table.column_names)}."
        )
    return column


def _score_app_errors(results: pl.DataFrame, labels: pl.DataFrame, slot: int, spec: ScorerSpec) -> pl.DataFrame:
    """Return a score row for each app error: the worst score if it is in the labelled sample, and otherwise a skip."""
    is_labelled = pl.col("item").is_in(labels["item"].implode())
    masks = results.select(
        failed=APP_FAILED.fill_null(False), answered=pl.col("stage") == "completed", labelled=is_labelled
    )
    sampled_items = results["item"].filter(sample_app_errors(*(mask.to_numpy() for mask in masks)))
    return build_app_error_scores(results, slot, spec).with_columns(
        pl.when(pl.col("item").is_in(sampled_items.implode())).then(pl.col("score", "passed")),
        details=pl.when(is_labelled).then(pl.lit(_LABELLED_ERROR_DETAILS)),
    )


def _read_stored_labels(run: StoredRun, slot: int) -> pl.DataFrame:
    """Return the labels attached earlier. An app error that was labelled has a row with a null score."""
    failed_items = run.read_results(["item", "stage", "errorKind"]).filter(APP_FAILED)["item"]
    has_output = ~pl.col("item").is_in(failed_items.implode())
    is_labelled = (has_output & pl.col("score").is_not_null()) | pl.col("details").eq_missing(_LABELLED_ERROR_DETAILS)
    rows = run.read_scores(["slot", "item", "score", "reasoning", "details"]).filter(is_labelled, slot=slot)
    return rows.select("item", pl.when(has_output).then("score"), "reasoning")


def _build_label_spec(
    name: str, values: pl.Series, score_range: ScoreRange | None, threshold: float | None
) -> ScorerSpec:
    """The spec has no version, so that labels with the same name are comparable between runs."""
    settings = {"labels": True, "range": score_range and list(score_range)}
    effective_range = score_range or ((0, 1) if values.is_between(0, 1).all() else None)
    spec = ScorerSpec(name=name, kind="imported", settings=settings, range=effective_range, threshold=threshold)
    validate_spec(spec)
    if spec.range and (outliers := values.filter(~values.is_between(*spec.range))).len():
        raise InvalidArgumentError(
            f"range=({spec.range[0]:g}, {spec.range[1]:g}) excludes {format_count(len(outliers), 'label')}, "
            f"such as {outliers[0]:g}. Widen the range, or correct the labels."
        )
    return spec

"""evalkit's own NDJSON and Parquet exports."""

import itertools
import operator
from typing import Any

import msgspec
import numpy as np
import polars as pl

from evalkit.definitions.run_metadata import RunMetadata
from evalkit.definitions.runs import Plan, RunRecord
from evalkit.errors import DataFormatError, VersionMismatchError
from evalkit.formats.export import EXPORT_FORMAT_VERSION, HEADER_KEY, SCORE_FIELDS
from evalkit.formats.importers.base import (
    IMPORTED_SCORES_SCHEMA,
    ImportedRun,
    assemble_run,
    read_call_columns,
    restore_dataset_input,
)
from evalkit.formats.limits import BATCH_ROWS
from evalkit.formats.table import Table
from evalkit.store.schemas import conform_to_schema
from evalkit.values import from_json, to_json


class _ExportedScore(msgspec.Struct, gc=False):
    scorer: str
    key: str | None = None
    score: float | None = None
    passed: bool | None = None
    reasoning: str | None = None
    error: str | None = None
    details: Any = None


_decode_scores = msgspec.json.Decoder(list[_ExportedScore]).decode


def is_export(table: Table) -> bool:
    return {"runId", "datasetCaseId", "stage", "scores"} <= table.columns.keys()


def read_export(table: Table, name: str | None) -> ImportedRun:
    header = _read_header(table)
    record = RunRecord.parse(header["run"], table.name)
    columns = table.columns
    columns["trace"] = columns["trace"].clear_rows(columns["trace"].text.eq_missing("[]"))
    calls = restore_dataset_input(read_call_columns(table), columns.get("datasetInput"))
    # A rerun or a rescore would load the code that a spec references, so keep only the spec's identity.
    specs = [spec.replace(kind="imported", ref=None, saved_as=None, reusable=False) for spec in record.plan.scorers]
    scores = pl.concat(_read_score_batch(table, start) for start in range(0, table.height, BATCH_ROWS))
    return assemble_run(table, _build_imported_record(record, name), calls, scores, specs)


def _read_header(table: Table) -> dict[str, Any]:
    row_headers = table.columns[HEADER_KEY].text.drop_nulls().to_list() if HEADER_KEY in table.columns else []
    headers = [table.file_metadata[HEADER_KEY]] if HEADER_KEY in table.file_metadata else row_headers
    if len(headers) != 1:
        cause = "holds several runs" if headers else "lacks the run's own record, which is on its first line"
        raise DataFormatError(f"{table.name} is an evalkit export that {cause}. Export the run again, to its own file.")
    header: dict[str, Any] = from_json(headers[0])
    if header["format"] > EXPORT_FORMAT_VERSION:
        raise VersionMismatchError(f"{table.name} was written by a newer evalkit. Upgrade evalkit to import it.")
    if header["calls"] != table.height:
        raise DataFormatError(
            f"{table.name} should hold {header['calls']:,} results and holds {table.height:,}. Export the run again."
        )
    return header


def _build_imported_record(record: RunRecord, name: str | None) -> RunRecord:
    """Copy `record` without its run IDs and request key, which are meaningless in another workspace."""
    origin = record.model_dump(mode="json", include={"run_id", "name", "created_at", "parent_run_id", "source_run_id"})
    origin = {"tool": "evalkit"} | {key: value for key, value in origin.items() if value is not None}
    return RunRecord(
        name=name or ("" if record.name == f"Run#{record.number}" else record.name),
        status="interrupted" if record.status == "running" else record.status,
        dataset_id=record.dataset_id,
        dataset_version_id="",
        tags=record.tags,
        metadata=record.merge_metadata(
            RunMetadata(imported_from=record.typed_metadata.imported_from | origin)
        ).metadata,
        plan=Plan(cases=0),
    )


def _read_score_batch(table: Table, start: int) -> pl.DataFrame:
    texts = table.columns["scores"].text.slice(start, BATCH_ROWS).fill_null("[]")
    try:
        score_lists = list(map(_decode_scores, texts.to_list()))
    except msgspec.DecodeError as error:
        raise DataFormatError(f"{table.name} has scores that evalkit did not write: {error}.") from None
    scores = list(itertools.chain.from_iterable(score_lists))
    columns = {name: list(map(operator.attrgetter(name), scores)) for name in _ExportedScore.__struct_fields__}
    if HEADER_KEY not in table.file_metadata:  # Parquet stores `details` as JSON text, and NDJSON as a nested value.
        columns["details"] = [
            details if details is None else to_json(details).decode() for details in columns["details"]
        ]
    base_name = pl.col("scorer").str.strip_suffix("." + pl.col("key").fill_null(""))
    frame = pl.DataFrame(columns, {name: SCORE_FIELDS[name] for name in columns}).with_columns(
        row=pl.Series(np.repeat(np.arange(start, start + len(score_lists)), list(map(len, score_lists)))),
        scorer=pl.when(pl.col("key").is_null()).then("scorer").otherwise(base_name),
    )
    return conform_to_schema(frame, IMPORTED_SCORES_SCHEMA)

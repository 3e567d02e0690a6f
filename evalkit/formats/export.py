"""Export of a run or a comparison to one file, which is written in batches and replaced atomically."""

import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from evalkit.definitions.run_metadata import RunMetadata
from evalkit.definitions.runs import RunRecord
from evalkit.errors import InvalidArgumentError
from evalkit.formats.columns import Column, build_json_objects
from evalkit.formats.scale import format_scale
from evalkit.formats.used_prompts import omit_unused_prompts
from evalkit.formats.writers import WRITERS, check_sheet_rows
from evalkit.http.placeholders import withhold_credentials
from evalkit.store import files
from evalkit.store.cases import count_cases, read_cases_at, scan_cases
from evalkit.store.masking import mask_frame
from evalkit.store.run import StoredRun
from evalkit.store.schemas import CASE_SCHEMA, RESULT_SCHEMA, SCORE_SCHEMA, move_type_columns_last
from evalkit.values import ANY_OF, JSON, to_json

EXPORT_FORMAT_VERSION = 1
HEADER_KEY = "evalkit"
"""The key of the run record, in a Parquet file's metadata and on the first line of NDJSON."""

SCORE_FIELDS = {
    **dict.fromkeys(("scorer", "key", "scorerVersion", "status"), pl.String()),
    **{name: SCORE_SCHEMA[name] for name in ("score", "passed", "reasoning", "error", "details")},
}
_RESULT_COLUMNS = ["datasetCaseId", "repeat", *list(CASE_SCHEMA)[1:], "output", "outputType"]
_RESULT_COLUMNS += [name for name in RESULT_SCHEMA if name not in _RESULT_COLUMNS]
_BATCH_BYTES = 16 * 2**20
_ROW_OVERHEAD_BYTES = 400
"""Approximate size of a row's fixed-width columns and field names."""

OutputPath = str | os.PathLike[str]


def export_run(run: StoredRun, path: OutputPath, format: str | None = None) -> Path:
    """Write one row per case and repeat. The path `-` is standard output."""
    file_format = _resolve_format(path, format)
    if file_format == "xlsx":
        check_sheet_rows(run.items.height)
    # Runs stored by earlier versions may hold credentials in clear text.
    record = RunRecord.parse(withhold_credentials(omit_unused_prompts(run, run.record).dump()))
    if omitted_count := count_cases(run.store, record.dataset_version_id) - record.plan.cases:
        record = record.merge_metadata(RunMetadata(cases_left_out=omitted_count))
    header = to_json({"format": EXPORT_FORMAT_VERSION, "calls": run.items.height, "run": record.dump()}).decode()
    batches = _iter_batches(run)
    if file_format == "ndjson":
        frames = (
            _build_ndjson_batch(rows, scores, None if index else header) for index, (rows, scores) in enumerate(batches)
        )
    elif file_format == "parquet":
        frames = (_build_parquet_batch(rows, scores) for rows, scores in batches)
    else:
        score_names = run.read_scores(["slot", "scorer", "key"]).unique().sort("slot", "scorer")
        frames = (_build_sheet_batch(rows, scores, score_names, record) for rows, scores in batches)
    return _write_frames(frames, path, file_format, {HEADER_KEY: header})


def export_frames(frames: Iterable[pl.DataFrame], path: OutputPath, format: str | None = None) -> Path:
    """Write frames with identical columns as one table."""
    file_format = _resolve_format(path, format)
    frames = map(mask_frame, frames)
    if file_format == "ndjson":
        frames = (frame.to_struct("line").struct.json_encode().to_frame() for frame in frames)
    return _write_frames(frames, path, file_format, {})


def _resolve_format(path: OutputPath, format: str | None) -> str:
    file_format = format or ("ndjson" if str(path) == "-" else Path(path).suffix.lower().lstrip("."))
    if (file_format := {"jsonl": "ndjson"}.get(file_format, file_format)) not in WRITERS:
        raise InvalidArgumentError(
            f"Cannot export to {format or path}: unsupported format. Use .ndjson, .jsonl, .parquet, .csv or .xlsx."
        )
    return file_format


def _write_frames(
    frames: Iterable[pl.DataFrame], path: OutputPath, file_format: str, file_metadata: dict[str, str]
) -> Path:
    target = Path(os.path.expanduser(path))
    if str(path) == "-":
        if file_format in ("parquet", "xlsx") and files.is_console(sys.stdout):
            raise InvalidArgumentError(
                f"{file_format} is not text, and standard output is a terminal. "
                "Pass a file path, or redirect the output."
            )
        WRITERS[file_format](frames, sys.stdout.buffer, file_metadata)
        sys.stdout.buffer.flush()
        return target
    if target.exists() and not target.is_file():
        raise InvalidArgumentError(f'{path} is a directory or a device. Pass a file path, or "-" for standard output.')
    with files.replace_atomically(target.resolve()) as temporary_path, temporary_path.open("wb") as file:
        WRITERS[file_format](frames, file, file_metadata)
    return target


def _iter_batches(run: StoredRun) -> Iterator[tuple[pl.DataFrame, pl.DataFrame]]:
    """Yield results and their scores, in batches of about `_BATCH_BYTES`."""
    version = run.stored_record.dataset_version_id
    batch_indices = pl.Series("batch", _measure_item_bytes(run).cumsum() // _BATCH_BYTES)
    for items in run.items.with_columns(batch_indices).partition_by("batch"):
        rows = run.read_results(_RESULT_COLUMNS, items["item"]).select(pl.lit(run.id).alias("runId"), pl.all())
        if run.has_own_inputs:
            cases = read_cases_at(run.store, version, items["position"], ["input", "inputType"])
            rows = rows.with_columns(datasetInput=cases["input"], datasetInputType=cases["inputType"])
        scores = run.read_scores(["item", "slot", *SCORE_FIELDS], items["item"]).sort(
            "item", "slot", maintain_order=True
        )
        yield mask_frame(rows), mask_frame(scores)


def compute_batch_rows(*runs: StoredRun) -> int:
    """Return how many rows of a comparison of `runs` fit in a batch, if each row shows the largest item of each run."""
    row_bytes = sum(int(_measure_item_bytes(run).max(initial=1)) for run in runs)
    return max(1, min(10_000, 4 * _BATCH_BYTES // row_bytes))


def _measure_item_bytes(run: StoredRun) -> NDArray[np.int64]:
    """Return the size of each item's text. Lengths are computed during the scans, so the text is not retained."""

    def sum_lengths(*columns: str) -> pl.Expr:
        return pl.sum_horizontal(pl.col(columns).str.len_bytes().cast(pl.Int64)).alias("bytes")

    cases = scan_cases(run.store, run.stored_record.dataset_version_id)
    case_bytes = cases.select(sum_lengths("input", "expectedOutput", "metadata")).collect().to_series()
    item_bytes: NDArray[np.int64] = case_bytes.gather(run.items["position"]).to_numpy() + _ROW_OVERHEAD_BYTES
    tables = run.open_tables()
    sizes = [
        tables.read_rows("results", [sum_lengths("output", "trace", "error")]),
        tables.read_rows("scores", [sum_lengths("reasoning", "details", "error")]),
    ]
    if run.has_own_inputs:
        sizes.append(run.scan_items().select("item", sum_lengths("input")).collect())
    for rows in sizes:
        np.add.at(item_bytes, rows["item"].to_numpy(), rows["bytes"].to_numpy())
    return item_bytes


def _attach_score_lists(rows: pl.DataFrame, scores: pl.DataFrame) -> pl.DataFrame:
    """Add to each result the list of its `scores` values, which may be empty. Both frames have `item`."""
    lists = scores.group_by("item").agg("scores")
    return rows.join(lists, on="item", how="left", maintain_order="left").with_columns(pl.col("scores").fill_null([]))


def _build_parquet_batch(rows: pl.DataFrame, scores: pl.DataFrame) -> pl.DataFrame:
    return _attach_score_lists(rows, scores.select("item", scores=pl.struct(*SCORE_FIELDS))).drop("item")


def _build_ndjson_batch(rows: pl.DataFrame, scores: pl.DataFrame, header: str | None) -> pl.DataFrame:
    score_objects = build_json_objects(
        {name: _get_json_column(scores, name) for name in SCORE_FIELDS}, scores.height
    ).text
    rows = _attach_score_lists(rows, scores.select("item", scores=score_objects)).with_columns(
        scores=pl.format("[{}]", pl.col("scores").list.join(",")), trace=pl.col("trace").fill_null("[]")
    )
    fields = {
        name: _get_json_column(rows, name) for name in rows.columns if name != "item" and not name.endswith("Type")
    }
    # JSON represents every type except `AnyOf`.
    kinds = rows["expectedOutputType"]
    fields["expectedOutputType"] = Column.from_text(kinds).clear_rows(kinds.ne_missing(ANY_OF))
    headers = pl.Series([header], dtype=pl.String).extend_constant(None, rows.height - 1)
    fields[HEADER_KEY] = Column.from_text(headers, JSON).clear_rows(headers.is_null())
    return build_json_objects(fields, rows.height).text.to_frame()


def _get_json_column(frame: pl.DataFrame, name: str) -> Column:
    if f"{name}Type" in frame.columns:
        return Column(frame[name], frame[f"{name}Type"]).fill_absent()
    is_json = name in ("metadata", "trace", "details", "scores")
    return Column.from_text(frame[name], JSON) if is_json else Column.from_series(frame[name])


def _build_sheet_batch(
    rows: pl.DataFrame, scores: pl.DataFrame, score_names: pl.DataFrame, record: RunRecord
) -> pl.DataFrame:
    """Add columns for each score. A keyless row of a keyed scorer applies to every key."""
    keyed_slots = score_names.filter(pl.col("key").is_not_null())["slot"]
    has_own_columns = pl.col("key").is_not_null() | ~pl.col("slot").is_in(keyed_slots.implode())
    for slot, name, key in score_names.filter(has_own_columns).iter_rows():
        score_rows = scores.filter(pl.col("slot") == slot, pl.col("key").is_null() | pl.col("key").eq_missing(key))
        fields = (pl.col(field).alias(f"{name}.{field}") for field in ("score", "status", "reasoning", "error"))
        score_rows = score_rows.sort("key").unique("item", keep="last").select("item", *fields)
        rows = rows.join(score_rows, on="item", how="left", maintain_order="left")
        is_scored = pl.col("item").is_in(scores.filter(slot=slot)["item"].implode())
        rows = rows.with_columns(pl.col(f"{name}.status").fill_null(pl.when(is_scored).then(pl.lit("skipped"))))
        rows = rows.with_columns(pl.lit(format_scale(record.plan.scorers[slot])).alias(f"{name}.scale"))
    if omitted_count := record.typed_metadata.cases_left_out:
        rows = rows.with_columns(casesLeftOut=omitted_count)
    return move_type_columns_last(rows.select(pl.exclude("item", "trace"), "trace"))

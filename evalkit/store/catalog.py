"""Creation, lookup, listing and deletion of runs."""

import re
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Protocol

import polars as pl

from evalkit.definitions.runs import RunRecord, RunStatus, ScorerSpec
from evalkit.errors import InvalidArgumentError, NotFoundError, format_suggestion
from evalkit.store import files, index
from evalkit.store.directory import Store
from evalkit.store.rows import build_app_error_scores, build_result_rows, build_score_rows
from evalkit.store.run import RunLock, StoredRun, write_record
from evalkit.store.run_tables import RunTables
from evalkit.store.schemas import RESULT_SCHEMA, RUN_SCHEMA, SCORE_SCHEMA, conform_to_schema


class HasStoredRun(Protocol):
    @property
    def stored(self) -> StoredRun: ...


RunRef = HasStoredRun | StoredRun | int | str


@contextmanager
def create_staging_directory(store: Store) -> Iterator[Path]:
    """Yield a temporary directory that is on the workspace's file system and invisible to readers."""
    directory = store.path / "staging" / secrets.token_hex(8)
    with store.lock(), files.translate_os_errors(directory):
        files.make_directory(directory)
    try:
        yield directory
    finally:
        shutil.rmtree(directory, ignore_errors=True)


@contextmanager
def stage_run(store: Store, items: pl.DataFrame | StoredRun) -> Iterator[Path]:
    """Yield a staging directory for `publish_run` that holds `items`, or the items and results of a source run."""
    with create_staging_directory(store) as staging_directory:
        if isinstance(items, StoredRun):
            items.open_tables().link_results(staging_directory)
        else:
            files.write_parquet(staging_directory / "items.parquet", items)
        yield staging_directory


def publish_run(store: Store, record: RunRecord, staging_directory: Path) -> tuple[StoredRun, RunLock]:
    """Atomically turn `staging_directory` into a run with a new ID and number. Return the run and its held lock."""
    run = StoredRun(store, f"r_{secrets.token_hex(6)}")
    with store.lock(), files.translate_os_errors(run.directory):
        number = store.allocate_number("run")
        created_at = record.created_at or datetime.now(UTC)
        record = record.replace(
            run_id=run.id, number=number, name=record.name or f"Run#{number}", created_at=created_at
        )
        write_record(staging_directory, record)
        index.add_entries(store, record)
        files.make_directory(run.directory.parent)
        lock = run.acquire_lock()
        files.rename_path(staging_directory, run.directory)
        files.sync_directory(run.directory.parent)
    return run, lock


def save_finished_run(
    store: Store, record: RunRecord, items: pl.DataFrame, results: pl.DataFrame, scores: pl.DataFrame
) -> StoredRun:
    """Store an imported run from frames with the `ITEM_SCHEMA`, `RESULT_SCHEMA` and `SCORE_SCHEMA` columns.

    Missing columns are null, and an item without a result is `queued`. If `record.status` is `running`, the status is
    computed from the rows. `record.dataset_version_id` must come from `save_cases`.
    """
    scorers = record.plan.scorers
    results = conform_to_schema(results.with_columns(attempt=1), RESULT_SCHEMA)
    completed_items = results.filter(stage="completed").select("item")
    scores = conform_to_schema(scores.with_columns(attempt=1), SCORE_SCHEMA)
    stored_scores = scores.join(completed_items, on="item", how="semi", maintain_order="left")
    app_errors = (_score_app_errors(results, scores, slot, spec) for slot, spec in enumerate(scorers))
    stored_scores = pl.concat([stored_scores, *app_errors])
    if record.status == "running":
        record = record.replace(
            status=compute_final_status(items.height, completed_items.height, stored_scores["error"].count())
        )
    with stage_run(store, items) as staging_directory:
        tables = RunTables(staging_directory, scorers, lambda: items, is_live=False)
        files.write_parquet(tables.get_part_path("results", 1), build_result_rows(results, items))
        files.write_parquet(tables.get_part_path("scores", 1), build_score_rows(stored_scores, items, scorers))
        run, lock = publish_run(
            store, record.replace(finished_at=record.finished_at or datetime.now(UTC)), staging_directory
        )
    lock.release()
    return run


def _score_app_errors(results: pl.DataFrame, scores: pl.DataFrame, slot: int, spec: ScorerSpec) -> pl.DataFrame:
    """Give each app error the worst score. A label scorer skips those that `scores` omits from its sample."""
    rows = build_app_error_scores(results, slot, spec)
    if not spec.settings.get("labels"):
        return rows
    sampled = scores.filter(pl.any_horizontal(pl.col("score", "passed").is_not_null()), slot=slot)
    sampled = sampled.unique("item").select("item", "details", is_sampled=True)
    rows = rows.drop("details").join(sampled, on="item", how="left", maintain_order="left")
    return conform_to_schema(rows.with_columns(pl.when("is_sampled").then(pl.col("score", "passed"))), SCORE_SCHEMA)


def compute_final_status(item_count: int, output_count: int, scorer_error_count: int) -> RunStatus:
    if not output_count:
        return "failed"
    return "completed" if output_count == item_count and not scorer_error_count else "partial"


def find_runs_by_key(store: Store, key: index.IndexKey) -> Iterator[StoredRun]:
    """Yield the runs with this number, name, request key, import hash or reusable scorer version, newest first."""
    for run_id in index.list_run_ids(store, key):
        run = StoredRun(store, run_id)
        with suppress(NotFoundError):
            if key in index.get_index_keys(run.stored_record):
                yield run


def find_run(store: Store, reference: RunRef) -> StoredRun:
    """Resolve a run object, an ID, a number (`9`, `"9"`, `"#9"`) or a name. A name selects the newest such run."""
    if isinstance(reference, StoredRun):
        return reference
    if hasattr(reference, "stored"):
        return reference.stored
    if not isinstance(reference, int | str) or isinstance(reference, bool):
        raise InvalidArgumentError(f"`run` must be a Run, an ID, a name or a number, not a {type(reference).__name__}.")
    store.require_exists()
    if re.fullmatch(r"r_[0-9a-f]{12}", str(reference)) and (run := StoredRun(store, str(reference))).exists:
        return run
    run_by_name = next(find_runs_by_key(store, ("name", reference)), None) if isinstance(reference, str) else None
    number_match = re.fullmatch(r"(?:Run#|#)?([0-9]+)", str(reference))
    run_by_number = next(find_runs_by_key(store, ("number", int(number_match[1]))), None) if number_match else None
    if run_by_name and run_by_number and run_by_name.id != run_by_number.id and str(reference).isdecimal():
        raise InvalidArgumentError(
            f'"{reference}" is the name of run #{run_by_name.stored_record.number} and the number of another. '
            f'Write "#{run_by_name.stored_record.number}" or "#{reference}".'
        )
    if matching_run := run_by_number or run_by_name:
        return matching_run
    names = list_runs(store)["name"].to_list()
    hint = format_suggestion(reference, names) or " `ws.runs` and `evalkit runs` list them."
    raise NotFoundError(f'There is no run "{reference}" in {store.path}.{hint}')


def list_runs(store: Store) -> pl.DataFrame:
    """Return the `RUN_SCHEMA` columns of every run, newest first."""
    file_contents = []
    for path in store.path.glob("runs/*/run.parquet"):
        with suppress(FileNotFoundError):
            file_contents.append(files.read_bytes(path))
    frame = pl.read_parquet(file_contents) if file_contents else pl.DataFrame(schema=RUN_SCHEMA)
    statuses = {}
    for run_id in frame.filter(status="running")["runId"]:
        with suppress(NotFoundError):
            statuses[run_id] = StoredRun(store, run_id).record.status
    current_status = pl.col("runId").replace_strict(statuses, default=pl.col("status"), return_dtype=pl.String)
    return frame.with_columns(status=current_status).sort("number", descending=True)


def delete_run(run: StoredRun) -> None:
    """Delete `run`. A rescore has its own links to the results, and a rerun needs only the dataset version."""
    with create_staging_directory(run.store) as staging_directory, run.store.lock():
        record = run.stored_record
        lock = run.acquire_lock()
        try:
            with files.translate_os_errors(run.directory):
                files.rename_path(run.directory, staging_directory / "run")
            index.remove_entries(run.store, record)
        finally:
            lock.release()
        files.remove_file(Path(lock.lock_file))

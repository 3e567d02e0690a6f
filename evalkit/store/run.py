"""A stored run: its record, its lock and its tables."""

from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import polars as pl
from filelock import FileLock, Timeout

from evalkit.definitions.runs import RunRecord
from evalkit.errors import NotFoundError, RunStateError
from evalkit.http.placeholders import withhold_credentials
from evalkit.store import files, index
from evalkit.store.cases import read_cases_at
from evalkit.store.directory import Store
from evalkit.store.locks import is_locked
from evalkit.store.run_tables import Column, RunTables
from evalkit.store.schemas import CASE_SCHEMA, ITEM_SCHEMA, RESULT_SCHEMA, RUN_SCHEMA, align_rows, build_index_filter
from evalkit.values import from_json, to_json

RunLock = FileLock
"""The lock of the process that executes a run. The holder calls `release()`."""

_JSON_COLUMNS = ("metadata", "plan")


class StoredRun:
    """A handle to a run. Every read returns the current state, including the journal of a live or interrupted run."""

    def __init__(self, store: Store, run_id: str) -> None:
        self.store = store
        self.id = run_id
        self.directory = store.path / "runs" / f"runId={run_id}"
        self._cached: tuple[tuple[int, ...], RunRecord] | None = None

    @property
    def exists(self) -> bool:
        return self.directory.exists()

    def read_change_token(self) -> frozenset[str] | None:
        """Return a value that changes when results or scores are added, or None while the run has a journal."""
        file_names = frozenset(path.name for path in self.directory.iterdir())
        return None if "journal" in file_names else file_names

    def scan_items(self) -> pl.LazyFrame:
        """Scan the `ITEM_SCHEMA` columns, with `input` and `inputType` if the run has input overrides."""
        return files.scan_parquet(self.directory / "items.parquet")

    @property
    def stored_record(self) -> RunRecord:
        """The record as it is stored, in which `running` may be stale. An unchanged record costs one `stat` call."""
        path = self.directory / "run.parquet"
        try:
            stat = path.stat()
            file_signature = (stat.st_ino, stat.st_ctime_ns, stat.st_mtime_ns, stat.st_size)
            if self._cached is None or self._cached[0] != file_signature:
                self._cached = file_signature, parse_record(pl.read_parquet(files.read_bytes(path)).row(0, named=True))
        except FileNotFoundError:
            raise NotFoundError(f"The run {self.id} has been deleted.") from None
        return self._cached[1]

    @property
    def record(self) -> RunRecord:
        """The record, with the status `interrupted` if it is stored as `running` and no process holds the lock."""
        if self.stored_record.status != "running":
            return self.stored_record
        with self.store.lock_for_reading():
            record = self.stored_record
            is_interrupted = record.status == "running" and not is_locked(self._lock_path)
        return record.replace(status="interrupted") if is_interrupted else record

    def update_record(self, transform: Callable[[RunRecord], RunRecord]) -> RunRecord:
        with self.store.lock():
            self._cached = None
            old_record = self.stored_record
            new_record = transform(old_record)
            index.add_entries(self.store, new_record)
            write_record(self.directory, new_record)
            index.remove_entries(self.store, old_record, keep=new_record)
        return new_record

    @property
    def is_live(self) -> bool:
        with self.store.lock_for_reading():
            return is_locked(self._lock_path)

    def acquire_lock(self) -> RunLock:
        """Acquire the run's exclusive lock, which is held until it is released or this process exits."""
        lock = FileLock(self._lock_path, thread_local=False, preserve_lock_file=True)
        # `is_locked` also runs under the workspace lock, so its probe is never mistaken for a runner.
        with self.store.lock():
            try:
                lock.acquire(timeout=0)
            except Timeout:
                label = self.stored_record.label
                raise RunStateError(f"{label} has a live worker. Wait for the run to finish, or cancel it.") from None
        return lock

    @property
    def _lock_path(self) -> Path:
        return self.store.path / "locks" / f"{self.id}.lock"

    def open_tables(self, *, is_live: bool | None = None) -> RunTables:
        """Return a view of the run's tables. With `is_live=None`, liveness is determined from the lock."""
        if is_live is None:
            # A journal that is created after this check belongs to a live runner.
            is_live = not (self.directory / "journal").exists() or self.is_live
        return RunTables(self.directory, self.stored_record.plan.scorers, lambda: self.items, is_live=is_live)

    @cached_property
    def items(self) -> pl.DataFrame:
        """The `ITEM_SCHEMA` columns. The row index equals `item`."""
        return self.scan_items().select(*ITEM_SCHEMA).collect().rechunk()

    def read_results(self, columns: Sequence[str], items: pl.Series | None = None) -> pl.DataFrame:
        """Return `columns` of `ITEM_SCHEMA`, `CASE_SCHEMA` and `RESULT_SCHEMA` for `items` in order, or for all items.

        `input` is the value that the app received, after overrides.
        """
        item_rows = self.items if items is None else self.items[items]
        series_by_name = dict(item_rows.to_dict())
        if names := [name for name in columns if name in RESULT_SCHEMA and name not in series_by_name]:
            series_by_name |= self.open_tables().read_latest_results(names, item_rows["item"]).to_dict()
        if (names := [name for name in columns if name in ("input", "inputType")]) and self.has_own_inputs:
            rows = self.scan_items().filter(build_index_filter("item", items)).select("item", *names)
            series_by_name |= align_rows(rows.collect(), "item", item_rows["item"]).to_dict()
        if names := [name for name in columns if name in CASE_SCHEMA and name not in series_by_name]:
            series_by_name |= read_cases_at(
                self.store, self.stored_record.dataset_version_id, item_rows["position"], names
            ).to_dict()
        return pl.DataFrame([series_by_name[name] for name in columns])

    def read_scores(self, columns: Sequence[Column], items: pl.Series | None = None) -> pl.DataFrame:
        """Return `columns` of `SCORE_SCHEMA` and `PUBLIC_SCORE_COLUMNS` for the current scores, in no defined order.

        An app error has a `failed` row, and an unanswered or unscored call has no row. A scorer that returns several
        scores has a single row, with a null `key`, for an item that it skipped, raised on or was not called for.
        """
        return self.open_tables().read_latest_scores(columns, items)

    @property
    def has_own_inputs(self) -> bool:
        return "input" in self.scan_items().collect_schema()


def parse_record(row: dict[str, Any]) -> RunRecord:
    return RunRecord.parse(row | {name: from_json(row[name]) for name in _JSON_COLUMNS})


def write_record(run_directory: Path, record: RunRecord) -> None:
    row = record.model_dump()
    row |= {"tags": list(record.tags)} | {
        name: to_json(withhold_credentials(row[name])).decode() for name in _JSON_COLUMNS
    }
    files.write_parquet(run_directory / "run.parquet", pl.DataFrame([row], schema=RUN_SCHEMA))

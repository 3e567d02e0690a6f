"""Caches of model responses: judge scores, pairwise verdicts and G-Eval steps."""

import itertools
import uuid
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any, Protocol, TypeVar

import polars as pl

from evalkit.errors import NotFoundError
from evalkit.store import files
from evalkit.store.catalog import find_runs_by_key
from evalkit.store.directory import Store
from evalkit.store.journal import Journal, parse_records, read_segments
from evalkit.store.registry import Registry
from evalkit.store.run import StoredRun
from evalkit.store.schemas import SCORE_SCHEMA
from evalkit.values import to_json

MAX_SEARCHED_RUNS = 50
"""The number of runs with the same scorer version, newest first, in which scores are looked up."""

_SCORE_COLUMNS = ("evidenceHash", "key", "score", "passed", "reasoning", "details", "reusedFrom")
_VERDICT_SCHEMA = dict.fromkeys(("evidenceHash", "choice", "reasoning"), pl.String())

Row = dict[str, Any]
Value = TypeVar("Value")


class CacheReader(Protocol[Value]):
    """The read operation of a `Cache`."""

    def get_many(self, keys: Iterable[str]) -> dict[str, Value]:
        """Return the value of each key that has one. Entries added since the cache was opened may be missing."""
        ...


class Cache(CacheReader[Value], Protocol[Value]):
    """A persistent map from content hashes to values, which are never overwritten."""

    def put_if_absent(self, key: str, value: Value) -> Value:
        """Store `value` unless `key` already has a value, and return the value that `key` then has."""
        ...


class ScoreCache(CacheReader[list[Row]]):
    """The score rows that earlier runs stored for one scorer version, by `evidenceHash`.

    It has no files or write operation of its own: a run adds entries by writing scores with an `evidenceHash`.
    """

    def __init__(self, run: StoredRun, scorer_version: str) -> None:
        self._rows = pl.DataFrame(schema={name: SCORE_SCHEMA[name] for name in _SCORE_COLUMNS})
        runs = find_runs_by_key(run.store, ("scorerVersion", scorer_version))
        for earlier_run in itertools.islice((other for other in runs if other.id != run.id), MAX_SEARCHED_RUNS):
            with suppress(NotFoundError, FileNotFoundError):  # Another process deleted the run.
                self._load_scores(earlier_run, scorer_version)

    def get_many(self, keys: Iterable[str]) -> dict[str, list[Row]]:
        is_requested = pl.col("evidenceHash").is_in(pl.Series(list(keys), dtype=pl.String).implode())
        rows_by_key: dict[str, list[Row]] = {}
        for row in self._rows.filter(is_requested).to_dicts():
            rows_by_key.setdefault(row["evidenceHash"], []).append(row)
        return rows_by_key

    def _load_scores(self, run: StoredRun, scorer_version: str) -> None:
        rows = (
            run.read_scores(["item", "scorerVersion", "error", *_SCORE_COLUMNS])
            .filter(pl.col("scorerVersion") == scorer_version, pl.col("evidenceHash").is_not_null())
            .filter(pl.col("error").is_null().all().over("item"))
            .unique(["evidenceHash", "key"], maintain_order=True)
            .select(_SCORE_COLUMNS)
            .with_columns(pl.col("reusedFrom").fill_null(run.id))
        )
        self._rows = pl.concat([self._rows, rows.join(self._rows, on="evidenceHash", how="anti")])


class VerdictCache(Cache[Row]):
    """The `choice` and `reasoning` of one pairwise judge, by `evidenceHash`.

    `get_many` returns the entries that existed when the cache was created. `put_if_absent` needs `open_journal`.
    """

    def __init__(self, store: Store, judge_hash: str) -> None:
        self._directory = store.path / "preferences" / judge_hash
        self._entries = {row.pop("evidenceHash"): row for rows in self._read_files() for row in rows.to_dicts()}
        self._new_entries: dict[str, Row] = {}
        self._journal: Journal | None = None

    def get_many(self, keys: Iterable[str]) -> dict[str, Row]:
        return {key: self._entries[key] for key in keys if key in self._entries}

    def put_if_absent(self, key: str, value: Row) -> Row:
        assert self._journal is not None, "put_if_absent() must be called inside open_journal()."
        if existing := self._entries.get(key) or self._new_entries.get(key):
            return existing
        self._journal.write(to_json(value | {"evidenceHash": key}) + b"\n")
        self._new_entries[key] = value
        return value

    @contextmanager
    def open_journal(self) -> Iterator[None]:
        """Append new entries to a journal, where they survive `kill -9`, and compact it into Parquet on exit."""
        name = uuid.uuid4().hex
        self._journal = journal = Journal(self._directory / f"{name}.journal", _VERDICT_SCHEMA)
        try:
            yield
        finally:
            self._journal = None
            with closing(journal):
                rows = journal.read_all()
            if rows.height:
                files.write_parquet(self._directory / f"{name}.parquet", rows)
            for segment_path in self._directory.glob(f"{name}.journal.*"):
                files.remove_file(segment_path)  # Windows cannot delete a file that is still mapped.

    def _read_files(self) -> Iterator[pl.DataFrame]:
        # Journals are read first, because another process may compact its journal concurrently.
        for path in sorted(self._directory.glob("*.journal.*")):
            with suppress(FileNotFoundError):
                yield parse_records(read_segments([path]), _VERDICT_SCHEMA)
        for path in sorted(self._directory.glob("*.parquet")):
            yield files.scan_parquet(path).collect()


class StepsCache(Cache[Row]):
    """The `criteria` and generated `steps` of G-Eval scorers. They determine scorer versions: never evict them."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._registry = Registry(store, "steps")

    def get_many(self, keys: Iterable[str]) -> dict[str, Row]:
        return {key: entry.get_version().body for key in keys if (entry := self._registry.find(key))}

    def put_if_absent(self, key: str, value: Row) -> Row:
        with self._store.lock():
            if self._registry.find(key) is None:
                self._registry.save(key, value)
            return self.get_many([key])[key]

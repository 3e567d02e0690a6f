"""The result and score tables of a run, as Parquet parts and a journal.

A run executes in rounds. Round N writes `journal/results-N.*` and `journal/scores-N.*`, which are compacted into
`results-N.parquet` and `scores-N.parquet`. A later round supersedes an earlier one.
"""

import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal

import numpy as np
import polars as pl

from evalkit.definitions.runs import ScorerSpec
from evalkit.store import files, journal
from evalkit.store.dispatch_log import DispatchLog, read_sent_calls
from evalkit.store.rows import (
    build_empty_part,
    build_result_rows,
    build_score_rows,
    build_unanswered_results,
    scan_part,
)
from evalkit.store.schemas import RESULT_SCHEMA, SCORE_SCHEMA, align_rows, build_index_filter, compute_max_by_key

Table = Literal["results", "scores"]
Column = str | pl.Expr
"""A column name, or an expression that is evaluated during the scan, which can save memory."""
TABLES: tuple[Table, Table] = ("results", "scores")
_JOURNAL_SCHEMAS = {"results": RESULT_SCHEMA, "scores": SCORE_SCHEMA}


class RunTables:
    """A view of a run's directory for one operation. `is_live` is whether a runner may still be writing."""

    def __init__(
        self, directory: Path, scorers: Sequence[ScorerSpec], get_items: Callable[[], pl.DataFrame], *, is_live: bool
    ) -> None:
        self._get_items = get_items
        self._directory = directory
        self._scorers = scorers
        self._is_live = is_live

    def get_part_path(self, table: Table, round_number: int) -> Path:
        return self._directory / f"{table}-{round_number:06}.parquet"

    def _get_journal_prefix(self, kind: Table | Literal["marks"], round_number: int) -> Path:
        return self._directory / "journal" / f"{kind}-{round_number:06}"

    @property
    def _cancel_acknowledgement_path(self) -> Path:
        """The file that a runner creates when it sees a cancellation. It is deleted with the journal."""
        return self._directory / "journal" / "stopped"

    def acknowledge_cancellation(self) -> None:
        """Record that the runner has seen a cancellation and dispatches no more calls."""
        self._cancel_acknowledgement_path.touch()

    @property
    def is_accepting_calls(self) -> bool:
        """Whether a round is open and its runner has not acknowledged a cancellation."""
        return self._cancel_acknowledgement_path.parent.exists() and not self._cancel_acknowledgement_path.exists()

    def open_dispatch_log(self, round_number: int, items: pl.Series, attempts: pl.Series) -> DispatchLog:
        return DispatchLog(self._get_journal_prefix("marks", round_number), items, attempts)

    def append_scores(self, scores: pl.DataFrame) -> None:
        """Write `SCORE_SCHEMA` rows as a new round. The caller holds the run's lock and has compacted the journal."""
        self.write_part("scores", self.get_next_round_number(), scores)

    def get_next_round_number(self) -> int:
        return 1 + max(
            (round_number for table in TABLES for round_number in list_part_files(self._directory, table)), default=0
        )

    def list_parts(self, table: Table) -> dict[int, Path | pl.DataFrame]:
        """Return each round's Parquet path, or the rows of its journal, by ascending round number."""
        # The journal is read first, so that a round that is compacted concurrently is found as a file.
        journal_parts: dict[int, Path | pl.DataFrame] = {}
        with suppress(FileNotFoundError):
            journal_parts |= {
                round_number: self._build_part_rows(table, round_number, rows)
                for round_number, rows in self._read_uncompacted_rounds(table)
            }
        return dict(sorted((journal_parts | list_part_files(self._directory, table)).items()))

    def read_rows(self, table: Table, columns: Sequence[Column], items: pl.Series | None = None) -> pl.DataFrame:
        """Return every stored row of `items` with its `round`, including superseded rows."""
        selected_columns = {_get_column_name(column): column for column in ("item", *columns)}.values()
        if not (sources := self.list_parts(table)):
            return build_empty_part(table).select(*selected_columns, round=pl.lit(0, pl.UInt32))
        is_selected = build_index_filter("item", items)
        return pl.concat(
            scan_part(source, [_get_column_name(column) for column in columns])
            .filter(is_selected)
            .select(*selected_columns, round=pl.lit(round_number, pl.UInt32))
            for round_number, source in sources.items()
        ).collect()

    def read_latest_results(self, columns: Sequence[str], items: pl.Series) -> pl.DataFrame:
        """Return the latest result of each of `items`, in order. An item without one is `queued`, with attempt 0."""
        rows = align_rows(self.read_rows("results", columns, items).select("item", *columns), "item", items)
        defaults = {"stage": "queued", "attempt": 0} if rows["item"].has_nulls() else {}
        return rows.select(pl.col(name).fill_null(defaults[name]) if name in defaults else name for name in columns)

    def read_latest_scores(self, columns: Sequence[Column], items: pl.Series | None) -> pl.DataFrame:
        """Return each scorer's latest scores for each item's latest attempt."""
        rows = self.read_rows("scores", ("slot", "attempt", *columns), items)
        scores = rows.select(map(_get_column_name, columns))
        if rows.is_empty():
            return scores
        item, slot, attempt, rounds = (rows[name].to_numpy() for name in ("item", "slot", "attempt", "round"))
        attempts = self.read_rows("results", ["attempt"], items)
        score_key = slot.astype(np.int64) * (int(item.max()) + 1) + item
        is_current = attempt == compute_max_by_key(attempts["attempt"].to_numpy(), attempts["item"].to_numpy(), item)
        is_current &= rounds == compute_max_by_key(rounds, score_key, score_key)
        return scores if is_current.all() else scores.filter(is_current)

    def open_journal(self, table: Table, round_number: int) -> journal.Journal:
        return journal.Journal(self._get_journal_prefix(table, round_number), _JOURNAL_SCHEMAS[table])

    def write_part(self, table: Table, round_number: int, journal_rows: pl.DataFrame) -> None:
        """Write a round's Parquet part from all the rows of its journal."""
        if (rows := self._build_part_rows(table, round_number, journal_rows)).height:
            files.write_parquet(self.get_part_path(table, round_number), rows)

    def compact_journal(self) -> None:
        """Convert the journal to Parquet parts and delete it. It can be repeated after a crash at any point."""
        for table in TABLES:
            for round_number, journal_rows in self._read_uncompacted_rounds(table):
                self.write_part(table, round_number, journal_rows)
        if (journal_directory := self._directory / "journal").exists():
            with files.translate_os_errors(journal_directory):
                files.remove_directory(journal_directory)
            files.sync_directory(self._directory)

    def link_results(self, target_directory: Path) -> None:
        """Hard-link the items and results into `target_directory`, or copy them if linking fails."""
        sources = {
            self.get_part_path("results", round_number).name: rows
            for round_number, rows in self.list_parts("results").items()
        }
        for name, source in {"items.parquet": self._directory / "items.parquet", **sources}.items():
            if isinstance(source, pl.DataFrame):
                files.write_parquet(target_directory / name, source)
                continue
            try:
                os.link(source, target_directory / name)
            except OSError:
                with files.replace_atomically(target_directory / name) as temporary_path:
                    shutil.copyfile(source, temporary_path)

    def _build_part_rows(self, table: Table, round_number: int, journal_rows: pl.DataFrame) -> pl.DataFrame:
        if table == "scores":
            # Another process may have added a scorer since this view was created.
            known_scores = journal_rows.filter(pl.col("slot") < len(self._scorers))
            return build_score_rows(known_scores, self._get_items(), self._scorers)
        if (dispatch_log_path := self._get_journal_prefix("marks", round_number)).exists():
            sent_calls = read_sent_calls(dispatch_log_path)
            unanswered = build_unanswered_results(sent_calls, journal_rows, is_live=self._is_live)
            journal_rows = pl.concat([journal_rows, unanswered])
        return build_result_rows(journal_rows, self._get_items())

    def _read_uncompacted_rounds(self, table: Table) -> Iterator[tuple[int, pl.DataFrame]]:
        if segments := list(self._directory.glob(f"journal/{table}-*")):
            compacted_rounds = list_part_files(self._directory, table).keys()
            for round_number in set(map(_parse_round_number, segments)) - compacted_rounds:
                records = journal.read_segments(path for path in segments if _parse_round_number(path) == round_number)
                yield round_number, journal.parse_records(records, _JOURNAL_SCHEMAS[table])


def list_part_files(directory: Path, table: Table) -> dict[int, Path]:
    """Return the Parquet file of each compacted round, by ascending round number."""
    return {_parse_round_number(path): path for path in sorted(directory.glob(f"{table}-*.parquet"))}


def _get_column_name(column: Column) -> str:
    return column if isinstance(column, str) else column.meta.output_name()


def _parse_round_number(path: Path) -> int:
    return int(path.stem.rpartition("-")[2])

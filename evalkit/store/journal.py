"""An append-only log of JSON lines, in memory-mapped segment files.

A write to a memory map reaches the page cache immediately, so it survives `kill -9`. It also does not release the GIL,
so concurrent threads write without contention.
"""

import math
import mmap
import os
import threading
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import polars as pl

from evalkit.errors import StorageError
from evalkit.http.redaction import redact_bytes
from evalkit.store.files import make_directory, read_bytes, sync_directory, sync_memory_map, translate_os_errors
from evalkit.store.schemas import UNMASKED_COLUMNS, Schema

INITIAL_SEGMENT_BYTES = 256 * 1024
MAX_SEGMENT_BYTES = 4 * 2**20
_ZEROS = bytes(INITIAL_SEGMENT_BYTES)

LINE_SEPARATOR = b"\r"
"""Separates the lines of one atomic record. Only a newline terminates a record."""


class _Segment:
    def __init__(self, path: Path, size: int) -> None:
        with translate_os_errors(path):
            make_directory(path.parent)
            self.file = path.open("w+b")
            try:
                # Writing to an unallocated page on a full disk raises SIGBUS, so allocate the space first.
                self.file.writelines([_ZEROS] * math.ceil(size / len(_ZEROS)))
                self.file.flush()
                sync_directory(path.parent)
                self.map = mmap.mmap(self.file.fileno(), 0)
            except OSError:
                with suppress(OSError):  # Closing retries the failed write. Windows cannot delete an open file.
                    self.file.close()
                path.unlink()
                raise
        self.read_offset = 0
        self.is_synced = False


class Journal:
    """A journal writer. `write` is thread-safe, and the methods that read, sync or close belong to one thread."""

    def __init__(self, path_prefix: Path, schema: Schema) -> None:
        self._path_prefix = path_prefix
        self._schema = schema
        self._parsed_frames: list[pl.DataFrame] = []
        self._unmasked: dict[int, dict[str, str]] = {}
        self._lock = threading.Lock()
        self._segments = [self._allocate_segment(0, INITIAL_SEGMENT_BYTES)]
        self._spare: _Segment | None = self._allocate_segment(1, INITIAL_SEGMENT_BYTES)
        self._map = self._segments[0].map
        self._is_closed = False
        self.allocated_bytes = INITIAL_SEGMENT_BYTES
        self.allocation_error: StorageError | None = None
        """Set when the disk is full. The remaining space is for the results of calls in flight."""

    def write(self, record: bytes) -> None:
        """Mask and append a record that ends in a newline. Raises `StorageError` if it cannot be stored."""
        self.write_verbatim(redact_bytes(record))

    def write_verbatim(self, record: bytes) -> None:
        """Like `write`, for a record that the caller has masked."""
        while True:
            current_map = self._map
            try:
                current_map.write(record)
                return
            except ValueError:
                self._rotate_segment(current_map, len(record))

    def retain_unmasked(self, item: int, values: dict[str, str]) -> None:
        """Keep the original `values` of the masked result that is written next for `item`, in memory only."""
        self._unmasked[item] = values

    def _rotate_segment(self, current_map: mmap.mmap, required_bytes: int) -> None:
        with self._lock:
            if self._is_closed:
                raise StorageError("The journal is closed.")
            if self._map is not current_map:
                return
            size = min(2 * self.allocated_bytes, MAX_SEGMENT_BYTES)
            try:
                if self._spare is None or len(self._spare.map) < required_bytes:
                    self._close_spare_segment()
                    self._spare = self._allocate_segment(len(self._segments), max(size, 2 * required_bytes))
                current_map.seek(0, os.SEEK_END)  # Prevents a later, smaller record from preceding the next segment.
                self._segments.append(self._spare)
                self._map, self._spare = self._spare.map, None
                self.allocated_bytes += len(self._map)
                self._spare = self._allocate_segment(len(self._segments), size)
            except StorageError as error:
                self.allocation_error = error
                if self._map is current_map:
                    raise

    def _allocate_segment(self, index: int, size: int) -> _Segment:
        return _Segment(self._path_prefix.with_name(f"{self._path_prefix.name}.{index:06}"), size)

    def _close_spare_segment(self) -> None:
        if self._spare is not None:
            self._spare.map.close()
            self._spare.file.close()
            self._spare = None

    def read_new(self) -> pl.DataFrame:
        """Return the rows written since the last call, with `UNMASKED_COLUMNS` if any has retained values."""
        chunks = []
        for segment in self._segments[:]:
            end = segment.map.find(b"\0", segment.read_offset)
            end = len(segment.map) if end < 0 else end
            chunks.append(segment.map[segment.read_offset : end])
            segment.read_offset = end
        rows = parse_records(b"".join(chunks), self._schema)
        self._parsed_frames += [rows] if rows.height else []
        if not self._unmasked:
            return rows
        originals = [self._unmasked.pop(item, {}) for item in rows["item"]]
        return rows.with_columns(
            pl.Series(column, [values.get(name) for values in originals], pl.String)
            for name, column in UNMASKED_COLUMNS.items()
        )

    def read_all(self) -> pl.DataFrame:
        """Return every row. The rows that `read_new` already returned are not parsed again."""
        self.read_new()
        return pl.concat(self._parsed_frames or [pl.DataFrame(schema=self._schema)], rechunk=True)

    def sync(self) -> None:
        for segment in self._segments[:]:
            if not segment.is_synced:
                segment.is_synced = segment.map is not self._map
                with translate_os_errors(self._path_prefix):
                    sync_memory_map(segment.map, segment.file.fileno())

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            self._close_spare_segment()
            for segment in self._segments:
                segment.map.close()
                segment.file.close()


def read_segments(paths: Iterable[Path]) -> bytes:
    """Return the complete records in `paths`, omitting a truncated or partially written one."""
    chunks = []
    for path in sorted(paths):
        written = read_bytes(path).partition(b"\0")[0]
        chunks.append(written[: written.rfind(b"\n") + 1])
    return b"".join(chunks)


def parse_records(records: bytes, schema: Schema) -> pl.DataFrame:
    if not records:
        return pl.DataFrame(schema=schema)
    try:
        return pl.read_ndjson(records.replace(LINE_SEPARATOR, b"\n"), schema=schema)
    except pl.exceptions.ComputeError as error:
        raise StorageError(f"A journal file is corrupt, and a crash is not the cause: {error}") from error

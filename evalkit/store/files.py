"""Atomic, durable file operations that behave alike on Linux, macOS and Windows."""

import errno
import mmap
import os
import shutil
import sys
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO, TypeVar

import polars as pl

from evalkit.errors import StorageError

SHARING_TIMEOUT_SECONDS = 10
_Result = TypeVar("_Result")


def retry_sharing_violations(operation: Callable[[], _Result]) -> _Result:
    """Call `operation`, retrying on Windows while another process has its file open.

    Windows raises `PermissionError` for renaming or deleting an open file, and for opening a file that is being
    replaced. Readers and virus scanners hold files briefly, so the error is raised after `SHARING_TIMEOUT_SECONDS`.
    """
    deadline = time.monotonic() + SHARING_TIMEOUT_SECONDS
    while True:
        try:
            return operation()
        except PermissionError:
            if sys.platform != "win32" or time.monotonic() >= deadline:
                raise
        time.sleep(0.005)


def read_bytes(path: Path) -> bytes:
    """Read a file that another process may be replacing or deleting."""
    return retry_sharing_violations(path.read_bytes)


def rename_path(source: Path, destination: Path) -> None:
    """Atomically rename a file or directory. An existing file at `destination` is replaced."""
    retry_sharing_violations(lambda: source.replace(destination))


def remove_file(path: Path) -> None:
    """Delete `path` if it exists. This process must have closed it."""
    retry_sharing_violations(lambda: path.unlink(missing_ok=True))


def remove_directory(path: Path) -> None:
    """Delete `path` and its contents. This process must have closed them."""
    retry_sharing_violations(lambda: shutil.rmtree(path))


@contextmanager
def translate_os_errors(path: Path) -> Iterator[None]:
    """Convert an `OSError`, such as a full disk or a missing permission, to a `StorageError` that names `path`."""
    try:
        yield
    except OSError as error:
        raise StorageError(f"Could not write {path}: {error.strerror or error}.") from error


@contextmanager
def replace_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path in the same directory, which replaces `path` if the block succeeds."""
    temporary_path = path.with_name(f".{uuid.uuid4().hex}.tmp")
    with translate_os_errors(path):
        make_directory(path.parent)
        try:
            yield temporary_path
            with temporary_path.open("r+b") as file:
                sync_descriptor(file.fileno())
            rename_path(temporary_path, path)
            sync_directory(path.parent)
        finally:
            remove_file(temporary_path)


def write_bytes(path: Path, data: bytes) -> None:
    with replace_atomically(path) as temporary_path:
        temporary_path.write_bytes(data)


def write_parquet(path: Path, frame: pl.DataFrame) -> None:
    """Write `frame` atomically. Row groups are limited in rows and bytes, so that reading a few rows is cheap."""
    row_group_size = int(min(16_384, max(64, 16 * 2**20 * frame.height / max(frame.estimated_size(), 1))))
    with replace_atomically(path) as temporary_path:
        try:
            frame.write_parquet(temporary_path, compression="zstd", compression_level=1, row_group_size=row_group_size)
        except pl.exceptions.ComputeError as error:  # polars raises this for a failed write.
            raise OSError(str(error)) from error


def is_console(stream: TextIO) -> bool:
    """Return whether `stream` is an interactive terminal. On Windows, `isatty` alone is also true for `NUL`."""
    if not stream.isatty():
        return False
    try:
        os.get_terminal_size(stream.fileno())
    except (OSError, ValueError):
        return False
    return True


def scan_parquet(path: Path) -> pl.LazyFrame:
    """Scan one file. Its path may contain `[`, `*` or `=`, which polars would otherwise interpret."""
    return pl.scan_parquet(path, glob=False, hive_partitioning=False)


def make_directory(path: Path) -> None:
    if not path.is_dir():
        make_directory(path.parent)
        path.mkdir(exist_ok=True)
        sync_directory(path.parent)


def sync_directory(path: Path) -> None:
    if os.name == "posix":
        descriptor = os.open(path, os.O_RDONLY)
        try:
            sync_descriptor(descriptor)
        finally:
            os.close(descriptor)


def sync_descriptor(descriptor: int) -> None:
    """Block until the data written to `descriptor` would survive a power failure."""
    if sys.platform == "darwin":
        import fcntl

        try:
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)  # On macOS, fsync leaves the data in the drive's cache.
            return
        except OSError as error:
            # Network and FUSE file systems implement only fsync.
            if error.errno not in (errno.ENOTSUP, errno.ENOTTY, errno.EINVAL):
                raise
    os.fsync(descriptor)


def sync_memory_map(memory_map: mmap.mmap, descriptor: int) -> None:
    """Block until the writes to `memory_map`, which maps `descriptor`, would survive a power failure."""
    # Linux's fsync includes mapped pages. flush() would hold the GIL during disk I/O and stall every worker.
    if sys.platform != "linux":
        memory_map.flush()
    sync_descriptor(descriptor)

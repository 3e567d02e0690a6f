"""The workspace directory: its format version, locks, counters and log files."""

import os
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import BinaryIO

from filelock import FileLock, Timeout

from evalkit.errors import InvalidArgumentError, NotFoundError, RunStateError, VersionMismatchError
from evalkit.store.files import make_directory, read_bytes, translate_os_errors, write_bytes
from evalkit.store.locks import POLL_INTERVAL_SECONDS, acquire_read_lock
from evalkit.values import from_json, to_json

FORMAT_VERSION = 1


def get_default_workspace_path(base_directory: Path = Path()) -> Path:
    """Return `$EVALKIT_HOME` as it is written, or else `.evalkit` in `base_directory`."""
    return Path(os.environ.get("EVALKIT_HOME") or base_directory / ".evalkit")


class Store:
    """A workspace directory, which is created at the first write."""

    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        self.path = Path(path or get_default_workspace_path()).expanduser().resolve()
        self._format_path = self.path / "evalkit.json"
        # On Windows the file would be deleted at each release, leaving readers nothing to lock.
        self._lock = FileLock(
            self.path / "workspace.lock", poll_interval=POLL_INTERVAL_SECONDS, preserve_lock_file=True
        )
        if self.path.is_file():
            raise InvalidArgumentError(f"The workspace path {self.path} is a file. Pass the path of a directory.")
        if self.exists and (format_version := from_json(read_bytes(self._format_path))["format"]) > FORMAT_VERSION:
            raise VersionMismatchError(
                f"The workspace {self.path} has format {format_version}, and this evalkit reads up to format "
                f"{FORMAT_VERSION}. Upgrade evalkit to open it."
            )

    @property
    def exists(self) -> bool:
        return self._format_path.exists()

    def require_exists(self) -> None:
        if not self.exists:
            raise NotFoundError(
                f"There is no workspace at {self.path}. Pass the directory that holds your runs, or set EVALKIT_HOME."
            )

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Hold the reentrant workspace lock for a short read-modify-write operation. Creates the workspace."""
        with translate_os_errors(self.path):
            make_directory(self.path)
            self._lock.acquire()
        try:
            if not self.exists:
                # If the directory already holds the user's files, git must not start to ignore them.
                if {entry.name for entry in self.path.iterdir()} <= {"workspace.lock"}:
                    write_bytes(self.path / ".gitignore", b"*\n")
                write_bytes(self._format_path, to_json({"format": FORMAT_VERSION}))
            yield
        finally:
            self._lock.release()

    def lock_for_reading(self) -> AbstractContextManager[object]:
        """Exclude writers without writing anything. It may be nested in `lock`, but nothing may be nested in it."""
        return nullcontext() if self._lock.is_locked else acquire_read_lock(Path(self._lock.lock_file))

    @contextmanager
    def lock_resource(self, name: str, *, busy_message: str | None = None) -> Iterator[None]:
        """Hold the inter-process lock `name` during a long operation.

        If the lock is already held, wait for it, or raise `RunStateError` if there is a `busy_message`.
        """
        lock = FileLock(self.path / "locks" / f"{name}.lock")
        try:
            lock.acquire(blocking=busy_message is None)
        except Timeout:
            raise RunStateError(busy_message) from None
        try:
            yield
        finally:
            lock.release()

    def create_log_file(self) -> tuple[Path, BinaryIO]:
        """Create a log file for a detached process. Return its path and the open file."""
        path = self.path / "logs" / f"{uuid.uuid4().hex}.log"
        with translate_os_errors(path):
            path.parent.mkdir(exist_ok=True)
            return path, path.open("wb")

    def allocate_number(self, kind: str) -> int:
        """Increment and return the counter for `kind`. Numbers are not reused after a deletion."""
        counter_path = self.path / "counters" / kind
        with self.lock():
            number = 1 + (int(counter_path.read_bytes()) if counter_path.exists() else 0)
            write_bytes(counter_path, b"%d" % number)
        return number

"""Lock files. Writers create and acquire them; readers inspect them without write permission."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from evalkit.store.files import retry_sharing_violations

if sys.platform == "win32":
    from filelock import lock_descriptor as _lock_descriptor
    from filelock import unlock_descriptor as _unlock_descriptor
else:
    import fcntl

    def _lock_descriptor(descriptor: int, *, blocking: bool, poll_interval: float) -> bool:
        # filelock takes exclusive locks only, which NFS rejects on a read-only descriptor.
        try:
            fcntl.flock(descriptor, fcntl.LOCK_SH | (0 if blocking else fcntl.LOCK_NB))
        except BlockingIOError:
            return False
        return True

    def _unlock_descriptor(descriptor: int) -> None:
        fcntl.flock(descriptor, fcntl.LOCK_UN)


POLL_INTERVAL_SECONDS = 0.002


@contextmanager
def acquire_read_lock(path: Path, *, blocking: bool = True) -> Iterator[bool]:
    """Exclude every `FileLock` on `path`, without creating or modifying the file.

    Yields False if `blocking` is false and a writer holds the lock. A missing file has no holder, so it yields True.
    """
    try:
        descriptor = retry_sharing_violations(lambda: os.open(path, os.O_RDONLY))
    except FileNotFoundError:
        descriptor = None
    if descriptor is None:
        yield True
        return
    is_acquired = False
    try:
        is_acquired = _lock_descriptor(descriptor, blocking=blocking, poll_interval=POLL_INTERVAL_SECONDS)
        yield is_acquired
    finally:
        if is_acquired:
            _unlock_descriptor(descriptor)  # Closing is not enough: a forked child may share the descriptor.
        os.close(descriptor)


def is_locked(path: Path) -> bool:
    """Return whether a writer holds `path`. Call it under the workspace lock, as the probe briefly excludes writers."""
    with acquire_read_lock(path, blocking=False) as is_acquired:
        return not is_acquired

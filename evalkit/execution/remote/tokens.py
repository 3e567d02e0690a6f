"""Tokens that this process shares with an executor's workers. Each token can be acquired only once."""

import os
import sys
import tempfile
from concurrent import futures
from contextlib import suppress
from pathlib import Path
from typing import Any

from filelock import lock_descriptor, unlock_descriptor

from evalkit.store.files import remove_file, retry_sharing_violations
from evalkit.store.locks import POLL_INTERVAL_SECONDS


class FileToken:
    """A file for workers on this machine, which is empty until the token is acquired.

    Deleting the file cannot decide who acquires it: on Windows, concurrent deletions can all succeed.
    """

    def __init__(self) -> None:
        descriptor, path = tempfile.mkstemp(prefix="evalkit-")
        os.close(descriptor)
        self._path = Path(path)

    def is_available(self) -> bool:
        with suppress(FileNotFoundError):
            return retry_sharing_violations(self._path.stat).st_size == 0
        return False

    def acquire(self) -> bool:
        with suppress(FileNotFoundError), retry_sharing_violations(lambda: self._path.open("r+b", 0)) as file:
            lock_descriptor(file.fileno(), poll_interval=POLL_INTERVAL_SECONDS)
            try:
                is_available = os.fstat(file.fileno()).st_size == 0
                file.truncate(1)  # Unlike a write, this needs no free disk space on most file systems.
                return is_available
            finally:
                unlock_descriptor(file.fileno())
        return False

    def close(self) -> None:
        self.acquire()
        remove_file(self._path)


class DaskToken:
    """The single item of a queue on the Dask scheduler."""

    def __init__(self, client: Any) -> None:
        from distributed import Queue

        self._queue = Queue(client=client)
        self._queue.put(True)

    def is_available(self) -> bool:
        with suppress(Exception):  # The scheduler is gone, or the queue is closed.
            return bool(self._queue.qsize())
        return False

    def acquire(self) -> bool:
        with suppress(Exception):
            return bool(self._queue.get(batch=True))
        return False

    def close(self) -> None:
        with suppress(Exception):
            self._queue.close()


Token = FileToken | DaskToken


def create_token(executor: Any) -> Token | None:
    """Return a token for `executor`, or None for an unknown executor type, whose workers may be on any host."""
    if client := get_dask_client(executor):
        return DaskToken(client)
    # Accessing the pool classes only here avoids importing multiprocessing at startup.
    return FileToken() if isinstance(executor, futures.ProcessPoolExecutor | futures.ThreadPoolExecutor) else None


def get_dask_client(executor: Any) -> Any:
    """Return the Dask client that `executor` is, or that created it with `get_executor()`; else None."""
    distributed = sys.modules.get("distributed")
    client = getattr(executor, "_client", executor)
    return client if distributed and isinstance(client, distributed.Client) else None

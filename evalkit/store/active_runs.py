"""The prompt snapshots of active runs by process ID, for the child processes that an app starts.

Such a process may be a fork, in which polars deadlocks, so this module does not read Parquet.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import psutil

from evalkit.store.directory import Store
from evalkit.store.files import read_bytes, remove_file, write_bytes
from evalkit.store.run import StoredRun
from evalkit.values import from_json, to_json


@contextmanager
def register_active_run(run: StoredRun, prompt_config: dict[str, Any]) -> Iterator[None]:
    """Publish `prompt_config` to this process's descendants for the duration of the block."""
    path = run.store.path / "locks" / "callers" / f"{os.getpid()}-{run.id}"
    if prompt_config:
        write_bytes(path, to_json(prompt_config))
    try:
        yield
    finally:
        remove_file(path)


def read_ancestor_prompt_configs(store: Store) -> list[dict[str, Any]]:
    """Return the prompt snapshots of each live run that an ancestor of this process is executing."""
    paths = list(store.path.glob("locks/callers/*-*"))
    ancestor_pids = {str(process.pid) for process in psutil.Process().parents()} if paths else set()
    prompt_configs = []
    for path in paths:
        pid, _, run_id = path.name.partition("-")
        if pid in ancestor_pids and StoredRun(store, run_id).is_live:
            with suppress(FileNotFoundError):
                prompt_configs.append(from_json(read_bytes(path)))
    return prompt_configs

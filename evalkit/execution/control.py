"""Operations that any process can apply to a run: cancelling, waiting, renaming and tagging."""

import time
from collections.abc import Iterable
from datetime import UTC, datetime

from evalkit.definitions.requests import RunRequest
from evalkit.definitions.runs import RunRecord
from evalkit.errors import WaitTimeoutError
from evalkit.store.run import StoredRun

CANCEL_TIMEOUT_SECONDS = 5
"""The maximum wait for the acknowledgement of a cancellation. The executing process may be suspended."""


def cancel_run(run: StoredRun) -> None:
    """Cancel `run`, and return once no further call will start. A run that has already ended is unchanged."""
    with run.store.lock():
        if run.stored_record.status in ("running", "interrupted"):
            run.update_record(lambda record: record.replace(status="cancelled", finished_at=datetime.now(UTC)))
        if not run.is_live:
            run.open_tables(is_live=False).compact_journal()
    tables, deadline = run.open_tables(is_live=True), time.monotonic() + CANCEL_TIMEOUT_SECONDS
    while tables.is_accepting_calls and run.is_live and time.monotonic() < deadline:
        time.sleep(0.01)


def wait_for_run(run: StoredRun, timeout: float | None = None) -> None:
    """Block until no process is executing `run`. Raises `WaitTimeoutError` after `timeout` seconds."""
    started_at = time.monotonic()
    while run.is_live:
        if timeout is not None and time.monotonic() - started_at >= timeout:
            raise WaitTimeoutError(
                f"{run.stored_record.label} is still running after {timeout:g} s. The run continues."
            )
        time.sleep(0.05)


def rename_run(run: StoredRun, name: str) -> None:
    validated_name = RunRequest.parse({"name": name or ""}, "A run's name can't be empty").name
    run.update_record(lambda record: record.replace(name=validated_name))


def update_tags(run: StoredRun, add: Iterable[str], remove: Iterable[str]) -> None:
    added_tags, removed_tags = RunRequest.parse({"tags": list(add)}, "A tag can't be empty").tags, set(remove)

    def apply_tags(record: RunRecord) -> RunRecord:
        tags = dict.fromkeys((*record.tags, *added_tags))
        return record.replace(tags=tuple(tag for tag in tags if tag not in removed_tags))

    run.update_record(apply_tags)

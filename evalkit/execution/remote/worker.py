"""The entry point on an executor's worker: it runs a batch of jobs and returns their journal records."""

import functools
import math
import pickle
import threading
import time
from collections.abc import Sequence
from contextlib import closing
from typing import Any, NamedTuple

from evalkit.execution.event_loop import get_background_loop
from evalkit.execution.interfaces import HandlerSpec, JobHandler
from evalkit.execution.pools import create_worker_pool
from evalkit.execution.remote.tokens import Token
from evalkit.http.redaction import get_known_secrets, register_environment_secrets

TOKEN_POLL_SECONDS = 0.02
"""No job starts later than this after the cancellation token was acquired."""
_INTERRUPT_TIMEOUT_SECONDS = 0.2
"""The wait for a call in flight after Ctrl-C. It must be less than the round's `DRAIN_TIMEOUT_SECONDS`."""


class BatchResult(NamedTuple):
    records: bytes
    started_count: int
    """The number of jobs that started. The remaining jobs of the batch never will."""
    seconds: float
    secrets: list[str]
    """The worker's secrets that occur in the unmasked `records`. The receiving process may not know them."""


class HandlerLoadError(Exception):
    """The worker could not unpickle the app or scorer, so no job started."""


class _BatchCancelledError(Exception):
    """The next job must not start."""


class _RecordBuffer:
    """An in-memory `JournalWriter`."""

    allocation_error = None

    def __init__(self) -> None:
        self.records: list[bytes] = []
        self.write_verbatim = self.records.append

    def retain_unmasked(self, item: int, values: dict[str, str]) -> None:
        """The buffered records are not masked, so there is nothing to retain."""


class _BatchRunner:
    """Runs jobs in order, as a `JobHandler` that checks the cancellation token before it delegates to `handler`."""

    def __init__(self, handler: JobHandler, cancellation_token: Token | None) -> None:
        self.function = handler.function
        self.is_async = handler.is_async
        self.timeout = handler.timeout
        self.rate_limiter = handler.rate_limiter
        self.record_result = handler.record_result
        self.handle_error = handler.handle_error
        self.started_count = 0
        self._handler = handler
        self._cancellation_token = cancellation_token
        self._token_checked_at = -math.inf
        self._deadline = math.inf
        self._wake_event = threading.Event()
        self._pool = create_worker_pool(self, 1, get_background_loop(), self._wake_event)

    def run_jobs(self, jobs: list[Any]) -> None:
        with closing(self._pool):
            self._pool.submit_jobs(jobs)
            try:
                self._wait_for_jobs()
            except KeyboardInterrupt:  # Ctrl-C also reaches a pool's processes.
                self._deadline = time.monotonic() + _INTERRUPT_TIMEOUT_SECONDS
                if self._cancellation_token:
                    self._cancellation_token.acquire()
                self._wait_for_jobs()
            if self._pool.error is not None and not isinstance(self._pool.error, _BatchCancelledError):
                raise self._pool.error

    def start_job(self, job: Any) -> Sequence[Any]:
        # The job counts as started during the check, so a concurrent reader never withdraws a job that then runs.
        self.started_count = self._pool.finished_count + 1
        if self._deadline < math.inf or self._is_cancelled():
            self.started_count -= 1
            raise _BatchCancelledError
        return self._handler.start_job(job)

    def _wait_for_jobs(self) -> None:
        while self._pool.outstanding_count and self._pool.error is None and time.monotonic() < self._deadline:
            self._pool.set_wake_threshold(0)
            self._wake_event.wait(0.05)
            self._pool.expire_timed_out_jobs()

    def _is_cancelled(self) -> bool:
        if self._cancellation_token is None or (now := time.monotonic()) - self._token_checked_at < TOKEN_POLL_SECONDS:
            return False
        self._token_checked_at = now
        return not self._cancellation_token.is_available()


@functools.lru_cache(maxsize=32)
def _load_spec(pickled_spec: bytes) -> HandlerSpec:
    """Unpickle bytes that come from the process that started the run, through its executor. They are never stored."""
    try:
        spec: HandlerSpec = pickle.loads(pickled_spec)
    except Exception as error:
        raise HandlerLoadError(f"{type(error).__name__}: {error}") from None
    register_environment_secrets()
    return spec


def process_batch(pickled_spec: bytes, jobs: list[Any], cancellation_token: Token | None) -> BatchResult:
    """Run `jobs` in order, until they finish or `cancellation_token` is acquired."""
    spec, buffer = _load_spec(pickled_spec), _RecordBuffer()
    started_at = time.perf_counter()
    with spec.open_worker_handler(buffer) as handler:
        runner = _BatchRunner(handler, cancellation_token)
        runner.run_jobs(jobs)
    records = b"".join(buffer.records)
    register_environment_secrets()
    secrets = [form.decode() for form in get_known_secrets().output_bytes if form in records]
    return BatchResult(records, runner.started_count, time.perf_counter() - started_at, secrets)

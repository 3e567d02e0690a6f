"""The protocols between worker pools, job handlers and journals.

A worker pool decides when a function is called. Its handler supplies the arguments and records the outcome. A handler
exists for one round, or for one batch on an executor's worker, and is constructed from a picklable specification.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

from evalkit.errors import EvalkitError
from evalkit.http.backoff import RateLimiter


class RunStoppedError(Exception):
    """The run must stop without waiting for its calls in flight. The message is stored as `metadata.stopReason`."""


class JournalWriter(Protocol):
    """The destination of a handler's records: a round's journal, or a buffer on an executor's worker."""

    @property
    def allocation_error(self) -> EvalkitError | None:
        """The error from reserving disk space. Once it is set, no further app call may start."""

    def write_verbatim(self, records: bytes, /) -> None:
        """Append newline-terminated records without masking them. Any thread may call this."""

    def retain_unmasked(self, item: int, values: dict[str, str], /) -> None:
        """Keep in memory the original `values` of the masked result that is written next for `item`."""


class JobHandler(Protocol):
    """The operations that a worker pool performs for each job. An exception from any method stops the run."""

    function: Callable[..., Any]
    is_async: bool
    timeout: float | None
    rate_limiter: RateLimiter | None

    def start_job(self, job: Any, /) -> Sequence[Any]:
        """Record that `function` is about to be called, and return its arguments."""

    def record_result(self, job: Any, value: Any, seconds: float, /) -> None:
        """Record that `function` returned `value` after `seconds`."""

    def handle_error(self, job: Any, error: BaseException, seconds: float, /) -> float | None:
        """Return the delay in seconds before a retry, or record `error` and return None."""


class HandlerSpec(Protocol):
    """The picklable part of a handler. It holds no journal, lock or rate limiter."""

    def open_worker_handler(self, journal: JournalWriter) -> AbstractContextManager[JobHandler]:
        """Construct the handler for one batch on an executor's worker. It writes unmasked records to `journal`."""


class RemoteJobHandler(JobHandler, Protocol):
    """A handler whose jobs can run on an executor. These methods are called in the process that owns the journal."""

    @property
    def spec(self) -> HandlerSpec:
        """The specification that is sent to the executor's workers."""

    def mark_jobs_sent(self, jobs: Sequence[Any], /) -> None:
        """Record that `jobs` are about to be submitted to the executor."""

    def withdraw_jobs(self, jobs: Sequence[Any], /) -> None:
        """Record that `jobs` provably did not run, so that a recovery may send them."""

    def record_lost_jobs(self, jobs: Sequence[Any], reason: str, /) -> None:
        """Record that `jobs` may have run, and that their outcomes are unknown."""

    def write_records(self, records: bytes, /) -> None:
        """Mask the records that a worker returned, and append them to the journal."""

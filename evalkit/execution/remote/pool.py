"""A worker pool that submits its jobs to an executor in batches."""

import asyncio
import threading
import time
from concurrent.futures import wait
from contextlib import suppress
from queue import Empty
from typing import Any

from evalkit.execution.interfaces import RemoteJobHandler, RunStoppedError
from evalkit.execution.pools import ThreadWorkerPool
from evalkit.execution.remote.batches import RemoteBatch, pickle_for_executor
from evalkit.execution.remote.tokens import create_token
from evalkit.execution.remote.worker import TOKEN_POLL_SECONDS, HandlerLoadError, process_batch
from evalkit.http.redaction import register_secret

BATCH_SECONDS = 0.2
"""The target duration of a batch. It is short because a lost worker loses every call of its started batches."""
MAX_BATCH_SIZE = 1000


class ExecutorPool(ThreadWorkerPool):
    """A pool in which each thread has at most one batch in flight."""

    _handler: RemoteJobHandler

    def __init__(
        self,
        handler: RemoteJobHandler,
        size: int,
        loop: asyncio.AbstractEventLoop,
        wake_event: threading.Event,
        executor: Any,
    ) -> None:
        super().__init__(handler, size, loop, wake_event)
        self._executor = executor
        self._batch_size = 1
        self._pickled_spec = pickle_for_executor(handler.spec)
        self._cancellation_token = create_token(executor)

    def stop(self) -> None:
        super().stop()
        if self._cancellation_token and self._cancellation_token.acquire() and self.outstanding_count:
            time.sleep(TOKEN_POLL_SECONDS)

    def close(self) -> None:
        super().close()
        if self._cancellation_token:
            self._cancellation_token.close()

    def _run_worker(self) -> None:
        rate_limiter = self._handler.rate_limiter
        with self._capture_worker_error(threading.current_thread()):
            while (job := self._queue.get()) is not None:
                jobs = [job, *self._take_additional_jobs()]
                while rate_limiter and not self._is_stopped and (delay := rate_limiter.try_acquire()):
                    time.sleep(min(delay, 0.1))
                if not self._is_stopped:
                    self._execute_batch(jobs)
                for _ in jobs:
                    self._mark_job_finished()

    def _take_additional_jobs(self) -> list[Any]:
        """Return the rest of a batch: at most an equal share of the queue, so that no worker is idle."""
        if (rate_limiter := self._handler.rate_limiter) and rate_limiter.is_limited:  # The limit applies to each call.
            return []
        size = min(self._batch_size, self.outstanding_count // self._size)
        additional_jobs: list[Any] = []
        with suppress(Empty):
            while len(additional_jobs) < size - 1:
                if (job := self._queue.get_nowait()) is None:
                    self._queue.put(None)  # This sentinel is another thread's signal to exit.
                    break
                additional_jobs.append(job)
        return additional_jobs

    def _execute_batch(self, jobs: list[Any]) -> None:
        self._handler.mark_jobs_sent(jobs)
        try:
            remote_batch = RemoteBatch(
                self._executor, process_batch, self._pickled_spec, jobs, self._cancellation_token
            )
        except Exception as error:
            self._handler.withdraw_jobs(jobs)
            raise RunStoppedError(f"The executor could not start the work: {type(error).__name__}: {error}") from error
        try:
            while not wait([remote_batch.future], 0.05).done:
                if self._is_stopped and remote_batch.withdraw():
                    return self._handler.withdraw_jobs(jobs)
            self._record_batch_result(jobs, remote_batch)
        finally:
            remote_batch.close()

    def _record_batch_result(self, jobs: list[Any], remote_batch: RemoteBatch) -> None:
        try:
            result = remote_batch.future.result()
        except BaseException as error:  # Ctrl-C also raises `KeyboardInterrupt` in a pool's processes.
            reason = f"{type(error).__name__}: {error}"
            if isinstance(error, HandlerLoadError) or remote_batch.withdraw():
                self._handler.withdraw_jobs(jobs)
                raise RunStoppedError(f"The executor could not start the work: {reason}") from error
            return self._handler.record_lost_jobs(jobs, reason)
        if result is None:
            return self._handler.record_lost_jobs(jobs, "its worker was lost")
        for secret in result.secrets:
            register_secret(secret)
        self._handler.write_records(result.records)
        self._handler.withdraw_jobs(jobs[result.started_count :])
        if result.started_count < len(jobs) and not self._is_stopped:
            raise RunStoppedError("A worker of the executor was interrupted.")
        target_size = int(BATCH_SECONDS * len(jobs) / result.seconds)
        self._batch_size = max(1, min(target_size, 4 * len(jobs), MAX_BATCH_SIZE))

"""Pools of long-lived workers that take jobs from a queue: threads for a sync function, tasks for an async one."""

import asyncio
import contextvars
import math
import threading
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Coroutine, Iterator, Sequence
from contextlib import contextmanager, suppress
from queue import SimpleQueue
from types import CoroutineType
from typing import Any

from evalkit.errors import CallError
from evalkit.execution.failures import is_fatal_error
from evalkit.execution.interfaces import JobHandler
from evalkit.execution.loop_delays import CallTimer, get_monitor

_CALLS_PER_YIELD = 256
"""An async function that never suspends must not starve the other tasks of its loop."""

_ActiveJob = tuple[Any, float, CallTimer | None]
"""A job in flight, its start time, and its timer if it runs on the event loop."""


class WorkerPool(ABC):
    """Runs up to `size` jobs concurrently.

    Only the scheduler thread calls the public methods. The pool sets `wake_event` when that thread has work to do.
    """

    def __init__(
        self, handler: JobHandler, size: int, loop: asyncio.AbstractEventLoop, wake_event: threading.Event
    ) -> None:
        self._handler = handler
        self._size = size
        self._loop = loop
        self._monitor = get_monitor(loop)
        self._wake_event = wake_event
        self._context = contextvars.copy_context()
        self._workers: set[Any] = set()
        # Whichever thread pops an entry records the outcome: the worker a result, or the scheduler a timeout.
        self._active_jobs: dict[Any, _ActiveJob] = {}
        self._finished_jobs = bytearray()
        self._wake_threshold: float = math.inf
        self._is_stopped = False
        self._pauses_on_fatal_error = False
        self._async_call_count = 0
        self.is_paused = False
        self.submitted_count = 0
        self.error: BaseException | None = None

    @property
    def finished_count(self) -> int:
        return len(self._finished_jobs)

    @property
    def outstanding_count(self) -> int:
        return self.submitted_count - len(self._finished_jobs)

    @property
    def abandoned_count(self) -> int:
        """The number of calls that timed out, could not be stopped and are still running."""
        return 0

    def submit_jobs(self, jobs: Sequence[Any]) -> None:
        self.submitted_count += len(jobs)
        self._enqueue_jobs(jobs)
        self._start_workers()

    def set_wake_threshold(self, outstanding_count: int) -> None:
        """Set `wake_event` once at most `outstanding_count` jobs are outstanding."""
        self._wake_threshold = self.submitted_count - outstanding_count
        if self.outstanding_count <= outstanding_count:
            self._wake_event.set()

    def enable_pause_on_fatal_error(self) -> None:
        """After a fatal error, set `is_paused` and `wake_event`, and start no job until `resume` is called."""
        self._pauses_on_fatal_error = True

    def resume(self) -> None:
        self.is_paused = False

    def expire_timed_out_jobs(self) -> None:
        """Record a timeout for each call that exceeds the handler's `timeout`, and replace its worker."""
        if (timeout := self._handler.timeout) is None:
            return
        now = time.perf_counter()
        for worker, (_, started_at, timer) in self._active_jobs.copy().items():
            seconds = now - started_at - (timer.estimate_delay(now) if timer else 0)
            if seconds > timeout and (active_job := self._abandon_job(worker)):
                self._handler.handle_error(active_job[0], _build_timeout_error(timeout), seconds)
                self._mark_job_finished()
                self._start_workers()

    def stop(self) -> None:
        """Start no further call. Calls in flight continue, and queued jobs are discarded."""
        self._is_stopped = True

    def close(self) -> None:
        """Abandon the calls in flight, and let the workers exit."""
        self.stop()
        for worker in self._active_jobs.copy():
            self._abandon_job(worker)

    def _abandon_job(self, worker: Any) -> _ActiveJob | None:
        if active_job := self._active_jobs.pop(worker, None):
            self._workers.discard(worker)
            self._abandon_worker(worker)
        return active_job

    async def _process_jobs(self, worker: Any, get_job: Callable[[], Any]) -> None:
        """The worker loop of both threads and tasks. In a thread, nothing that it awaits ever suspends."""
        # This is the per-call hot path, so attributes are read once and the steps are not split into methods.
        handler, active_jobs, clock = self._handler, self._active_jobs, time.perf_counter
        function, start_job, record_result = handler.function, handler.start_job, handler.record_result
        timeout, rate_limiter = handler.timeout or math.inf, handler.rate_limiter
        monitor, is_task = self._monitor, handler.is_async
        with self._capture_worker_error(worker):
            while (job := get_job()) is not None:
                while not self._is_stopped:
                    if is_task and monitor.drained_seconds < monitor.blocked_seconds:
                        await monitor.wait_until_drained()
                        if self._is_stopped:
                            break
                    if self.is_paused:
                        await self._sleep_unless_stopped(0.01)
                        continue
                    if rate_limiter is not None and (delay := rate_limiter.try_acquire()):
                        await self._sleep_unless_stopped(delay)
                        continue
                    arguments, failure = start_job(job), None
                    started_at = clock()
                    timer = CallTimer(monitor, started_at) if is_task else None
                    active_jobs[worker] = job, started_at, timer
                    try:
                        value = function(*arguments)
                        if type(value) is CoroutineType:
                            if timer is not None:
                                value = await timer.run(value)
                                self._async_call_count += 1
                                if not self._async_call_count % _CALLS_PER_YIELD:
                                    await asyncio.sleep(0)
                            else:  # A sync function returned a coroutine, as a lambda around an async function does.
                                if active_jobs.pop(worker, None) is None:
                                    return value.close()
                                timer = CallTimer(monitor, clock())
                                active_jobs[worker] = job, started_at, timer
                                value = _run_on_loop(value, timer, self._loop)
                    except BaseException as error:  # `SystemExit` or a cancellation fails only this call.
                        failure = error
                    if active_jobs.pop(worker, None) is None:
                        return
                    seconds = clock() - started_at - (timer.delay if timer else 0)
                    if seconds > timeout:  # The call held the GIL, so the scheduler could not expire it.
                        failure = _build_timeout_error(timeout)
                    if failure is None:
                        record_result(job, value, seconds)
                    elif (retry_delay := handler.handle_error(job, failure, seconds)) is not None:
                        await self._sleep_unless_stopped(retry_delay)
                        continue
                    elif self._pauses_on_fatal_error and is_fatal_error(failure):
                        self.is_paused = True
                        self._wake_event.set()
                    break
                self._mark_job_finished()

    def _mark_job_finished(self) -> None:
        self._finished_jobs.append(0)  # Unlike `+=` on an integer, this is atomic.
        if len(self._finished_jobs) >= self._wake_threshold:
            self._wake_threshold = math.inf
            self._wake_event.set()

    @contextmanager
    def _capture_worker_error(self, worker: Any) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.error, self._is_stopped = error, True
            self._wake_event.set()
        finally:
            self._workers.discard(worker)

    async def _sleep_unless_stopped(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while not self._is_stopped and (remaining := deadline - time.monotonic()) > 0:
            await self._sleep(min(remaining, 0.1))

    @abstractmethod
    def _enqueue_jobs(self, jobs: Sequence[Any]) -> None: ...

    @abstractmethod
    def _start_workers(self) -> None: ...

    @abstractmethod
    def _abandon_worker(self, worker: Any) -> None: ...

    @abstractmethod
    async def _sleep(self, seconds: float) -> None: ...


class ThreadWorkerPool(WorkerPool):
    """A pool of daemon threads, so that a call that hangs cannot keep the process alive."""

    def __init__(
        self, handler: JobHandler, size: int, loop: asyncio.AbstractEventLoop, wake_event: threading.Event
    ) -> None:
        super().__init__(handler, size, loop, wake_event)
        self._queue: SimpleQueue[Any] = SimpleQueue()
        self._abandoned_threads: list[threading.Thread] = []

    @property
    def abandoned_count(self) -> int:
        self._abandoned_threads = [thread for thread in self._abandoned_threads if thread.is_alive()]
        return len(self._abandoned_threads)

    def close(self) -> None:
        super().close()
        self._enqueue_jobs([None] * len(self._workers))

    def _enqueue_jobs(self, jobs: Sequence[Any]) -> None:
        deque(map(self._queue.put, jobs), maxlen=0)

    def _start_workers(self) -> None:
        while len(self._workers) < min(self._size, self.outstanding_count):
            thread = threading.Thread(target=self._context.copy().run, args=(self._run_worker,), daemon=True)
            self._workers.add(thread)
            thread.start()

    def _run_worker(self) -> None:
        with suppress(StopIteration):
            self._process_jobs(threading.current_thread(), self._queue.get).send(None)

    def _abandon_worker(self, worker: threading.Thread) -> None:
        self._abandoned_threads.append(worker)

    async def _sleep(self, seconds: float) -> None:
        time.sleep(seconds)


class TaskWorkerPool(WorkerPool):
    """A pool of tasks on `loop`."""

    def __init__(
        self, handler: JobHandler, size: int, loop: asyncio.AbstractEventLoop, wake_event: threading.Event
    ) -> None:
        super().__init__(handler, size, loop, wake_event)
        self._queue: deque[Any] = deque()

    def _enqueue_jobs(self, jobs: Sequence[Any]) -> None:
        self._queue.extend(jobs)

    def _start_workers(self) -> None:
        self._loop.call_soon_threadsafe(self._start_tasks, context=self._context.copy())

    def _start_tasks(self) -> None:
        for _ in range(min(self._size - len(self._workers), len(self._queue))):
            self._workers.add(self._loop.create_task(self._run_worker()))

    async def _run_worker(self) -> None:
        await self._process_jobs(asyncio.current_task(), lambda: self._queue.popleft() if self._queue else None)

    def _abandon_worker(self, worker: asyncio.Task[None]) -> None:
        self._loop.call_soon_threadsafe(worker.cancel)

    async def _sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)


def _build_timeout_error(timeout: float) -> CallError:
    return CallError(f"No answer within {timeout:g} s.", "timeout")


def _run_on_loop(coroutine: Coroutine[Any, Any, Any], timer: CallTimer, loop: asyncio.AbstractEventLoop) -> Any:
    """Run `coroutine` on `loop`, and block the calling thread until it returns or raises."""
    outcomes: SimpleQueue[tuple[Any, BaseException | None]] = SimpleQueue()

    async def send_outcome() -> None:
        # A future resolves on a later loop iteration, so other calls' blocking steps would count toward the timeout.
        try:
            outcomes.put((await timer.run(coroutine), None))
        except BaseException as error:  # A `SystemExit` that propagated from a task would stop the event loop.
            outcomes.put((None, error))

    future = asyncio.run_coroutine_threadsafe(send_outcome(), loop)
    # This is the first outcome only if the task was cancelled before it started.
    future.add_done_callback(lambda _: outcomes.put((None, asyncio.CancelledError())))
    value, failure = outcomes.get()
    if failure is not None:
        raise failure
    return value


def create_worker_pool(
    handler: JobHandler, size: int, loop: asyncio.AbstractEventLoop, wake_event: threading.Event
) -> WorkerPool:
    """Return a pool of tasks for an async handler, and of threads for any other."""
    return (TaskWorkerPool if handler.is_async else ThreadWorkerPool)(handler, size, loop, wake_event)

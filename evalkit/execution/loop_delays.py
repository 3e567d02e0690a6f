"""Measuring how long an async call is delayed by other calls that block their shared event loop.

A step is the code that a coroutine runs between two suspensions. Every step of an app or a scorer is timed, including
the steps of the tasks that it creates. When a call resumes, the blocking steps of other calls that ran after it could
have become ready count as its delay, which is excluded from its timeout and its duration.
"""

import asyncio
import types
from collections.abc import Coroutine, Generator, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from time import perf_counter
from typing import Any

MIN_BLOCKING_SECONDS = 0.001
RESUME_ITERATIONS = 4
"""Loop iterations within which a task resumes once its socket, timer or future is ready."""

_current_timer: ContextVar["CallTimer | None"] = ContextVar("evalkit_call_timer", default=None)
_monitors: dict[asyncio.AbstractEventLoop, "LoopMonitor"] = {}


class LoopMonitor:
    """The blocking steps of one event loop."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.blocked_seconds = 0.0
        """The total duration of all blocking steps."""
        self.drained_seconds = 0.0
        """The part of `blocked_seconds` after which every task that was ready has resumed."""
        self.running_step: tuple[CallTimer, float] | None = None
        """The call whose step is running, and the step's start time."""
        self.user_count = 0
        self.previous_task_factory: Any = loop.get_task_factory()
        self._loop = loop
        self._start_lock = asyncio.Lock()

    def record_blocking_step(self, seconds: float) -> None:
        self.blocked_seconds += seconds
        self._loop.call_soon(self._mark_drained, self.blocked_seconds, RESUME_ITERATIONS)

    async def wait_until_drained(self) -> None:
        """Let the calls in flight resume before a new call starts, so that blocking steps do not accumulate."""
        async with self._start_lock:
            while self.drained_seconds < self.blocked_seconds:
                await asyncio.sleep(0)

    def create_task(self, loop: asyncio.AbstractEventLoop, coroutine: Any, **options: Any) -> "asyncio.Future[Any]":
        """The loop's task factory. The steps of a task that a call creates belong to that call."""
        timer = _current_timer.get()
        is_timed = timer is not None and timer.monitor is self and isinstance(coroutine, types.CoroutineType)
        scheduled = _run_child_task(timer, coroutine) if timer and is_timed else coroutine
        task: asyncio.Future[Any]
        if self.previous_task_factory is None:
            task = asyncio.Task(scheduled, loop=loop, **options)
        else:
            task = self.previous_task_factory(loop, scheduled, **options)
        if is_timed:  # Avoids a "never awaited" warning for a task that is cancelled before its first step.
            task.add_done_callback(lambda _: coroutine.close())
        return task

    def _mark_drained(self, blocked_seconds: float, iteration_count: int) -> None:
        if iteration_count > 1:
            self._loop.call_soon(self._mark_drained, blocked_seconds, iteration_count - 1)
        else:
            self.drained_seconds = blocked_seconds


class CallTimer:
    """The delay of one call."""

    __slots__ = ("_accounted_seconds", "_suspended_at", "delay", "monitor")

    def __init__(self, monitor: LoopMonitor, started_at: float) -> None:
        self.monitor = monitor
        self.delay = 0.0
        self._accounted_seconds = monitor.blocked_seconds
        self._suspended_at = started_at

    def estimate_delay(self, now: float) -> float:
        """Return what `delay` could be at most if the call resumed at `now`. Any thread may call this."""
        # The loop's thread writes these values in the opposite order, so a race can only overestimate.
        monitor = self.monitor
        step = monitor.running_step
        if step is not None and step[0] is self:
            return self.delay
        running_seconds = 0.0 if step is None else now - step[1]
        blocked_seconds = monitor.blocked_seconds - max(monitor.drained_seconds, self._accounted_seconds)
        return running_seconds + blocked_seconds + self.delay

    @types.coroutine
    def run(self, coroutine: Coroutine[Any, Any, Any]) -> Generator[Any, Any, Any]:
        """Await `coroutine`, timing each of its steps."""
        monitor = self.monitor
        _current_timer.set(self)
        resume: Any = coroutine.send
        argument = None
        while True:
            started_at = perf_counter()
            is_outermost = monitor.running_step is None  # An eager task runs its first step inside its parent's.
            if is_outermost:
                if monitor.blocked_seconds > self._accounted_seconds:
                    self._add_delay(coroutine, started_at)
                monitor.running_step = self, started_at
            try:
                awaited = resume(argument)
            except StopIteration as stop:
                return stop.value
            finally:
                if is_outermost:
                    self._suspended_at = ended_at = perf_counter()
                    if ended_at - started_at > MIN_BLOCKING_SECONDS:
                        monitor.record_blocking_step(ended_at - started_at)
                        self._accounted_seconds = monitor.blocked_seconds
                    monitor.running_step = None
            try:
                resume, argument = coroutine.send, (yield awaited)
            except BaseException as error:  # A cancellation, which is the coroutine's to handle.
                resume, argument = coroutine.throw, error

    def _add_delay(self, coroutine: Coroutine[Any, Any, Any], now: float) -> None:
        monitor = self.monitor
        blocked_seconds = monitor.blocked_seconds - max(monitor.drained_seconds, self._accounted_seconds)
        if blocked_seconds > 0:
            ready_at = self._suspended_at + _get_sleep_seconds(coroutine)
            self.delay += max(0.0, min(blocked_seconds, now - ready_at))
        self._accounted_seconds = monitor.blocked_seconds


@contextmanager
def monitor_loop(loop: asyncio.AbstractEventLoop) -> Iterator[None]:
    """Monitor `loop` for the duration of the block. Concurrent runs on one loop share a monitor."""
    monitor = attach_monitor(loop)
    try:
        yield
    finally:
        monitor.user_count -= 1
        if not monitor.user_count:
            del _monitors[loop]
            if loop.get_task_factory() == monitor.create_task:
                loop.set_task_factory(monitor.previous_task_factory)


def attach_monitor(loop: asyncio.AbstractEventLoop) -> LoopMonitor:
    if loop not in _monitors:
        _monitors[loop] = LoopMonitor(loop)
        loop.set_task_factory(_monitors[loop].create_task)
    _monitors[loop].user_count += 1
    return _monitors[loop]


def get_monitor(loop: asyncio.AbstractEventLoop) -> LoopMonitor:
    return _monitors[loop]


async def _run_child_task(timer: CallTimer, coroutine: Coroutine[Any, Any, Any]) -> Any:
    return await timer.run(coroutine)


def _get_sleep_seconds(coroutine: Any) -> float:
    """Return the `delay` of the `asyncio.sleep` that `coroutine` is suspended in, or 0 if it awaits anything else."""
    while isinstance(coroutine, types.CoroutineType):
        if coroutine.cr_code is asyncio.sleep.__code__ and coroutine.cr_frame and coroutine.cr_await:
            return float(coroutine.cr_frame.f_locals["delay"])
        coroutine = coroutine.cr_await
    return 0.0

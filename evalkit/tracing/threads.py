"""The association of an app's threads with its calls, for the model calls that those threads make."""

import functools
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import Context
from typing import Any
from weakref import WeakKeyDictionary

from evalkit.tracing.context import CURRENT_CALL, Call, carry

_starting_calls: WeakKeyDictionary[threading.Thread, Call] = WeakKeyDictionary()


def get_starting_call() -> Call | None:
    """Return the app call that started the current thread, directly or through other threads.

    A thread may go on to work for other app calls, so this does not identify the call that it is serving.
    """
    return _starting_calls.get(threading.current_thread())


@functools.cache
def instrument_threads() -> None:
    """Run each job of a thread pool in the app call that submitted it, and record which call starts other threads."""
    submit: Callable[..., Future[Any]] = ThreadPoolExecutor.submit
    start = threading.Thread.start

    @functools.wraps(submit)
    def submit_in_context(
        pool: ThreadPoolExecutor, function: Callable[..., Any], /, *args: Any, **kwargs: Any
    ) -> Future[Any]:
        if CURRENT_CALL.get() is None:
            return submit(pool, function, *args, **kwargs)
        # `submit` may start a worker thread. In an empty context, that thread has no starting call.
        return Context().run(submit, pool, carry(function), *args, **kwargs)

    @functools.wraps(start)
    def start_and_record(thread: threading.Thread) -> None:
        if call := CURRENT_CALL.get() or get_starting_call():
            _starting_calls[thread] = call
        start(thread)

    ThreadPoolExecutor.submit = submit_in_context  # type: ignore[method-assign, assignment]
    threading.Thread.start = start_and_record  # type: ignore[method-assign, assignment]

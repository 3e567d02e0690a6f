"""The event loop on which a sync caller's async apps and scorers run."""

import asyncio
import functools
import os
import threading

from evalkit.errors import RunStateError
from evalkit.execution.loop_delays import attach_monitor

_THREAD_NAME = "evalkit-loop"
_lock = threading.Lock()


def get_background_loop() -> asyncio.AbstractEventLoop:
    """Return this process's loop. It is never closed, so that a user's global async client works across runs."""
    if threading.current_thread().name == _THREAD_NAME:
        raise RunStateError("An async app or scorer cannot make a blocking evalkit call. Use `await ws.arun(...)`.")
    with _lock:
        return _start_loop(os.getpid())


@functools.cache
def _start_loop(_process_id: int) -> asyncio.AbstractEventLoop:
    """Start one loop per process ID, because a forked child does not inherit the loop's thread."""
    loop = asyncio.new_event_loop()
    attach_monitor(loop)
    threading.Thread(target=loop.run_forever, name=_THREAD_NAME, daemon=True).start()
    return loop

"""Running a coroutine from synchronous code."""

import asyncio
import threading
from collections.abc import Coroutine
from concurrent.futures import Future, wait
from typing import Any, TypeVar

Result = TypeVar("Result")


def run_coroutine(coroutine: Coroutine[Any, Any, Result]) -> Result:
    """Run `coroutine` on a new thread and event loop, as a notebook's thread already has a loop. Ctrl-C cancels it."""
    future: Future[Result] = Future()
    runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
    loop = runner.get_loop()
    task = loop.create_task(coroutine)

    def run_loop() -> None:
        try:
            with runner:
                result = loop.run_until_complete(task)
        except BaseException as error:
            future.set_exception(error)
        else:
            future.set_result(result)

    threading.Thread(target=run_loop, daemon=True).start()
    try:
        while not future.done():
            # Polars installs its SIGINT handler with SA_RESTART, so only a wait with a timeout notices Ctrl-C.
            wait([future], 0.1)
        return future.result()
    finally:
        if not task.done():
            loop.call_soon_threadsafe(task.cancel)
            future.exception()

"""`--processes` and `--scheduler`, and the executors that they create."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from cyclopts import Parameter

from evalkit.definitions.requests import MAX_CONCURRENCY
from evalkit.errors import ConfigurationError, InvalidArgumentError
from evalkit.services.argument_types import ExecutorLike

_SIGTERM_EXIT_DELAY = 1.0


@Parameter(name="*")
@dataclass(frozen=True)
class ExecutorOptions:
    processes: int | None = None
    """Run function apps and scorers in this many processes."""
    scheduler: str | None = None
    """Run function apps and scorers on the Dask cluster at this address."""

    @contextmanager
    def open_executor(self) -> Iterator[ExecutorLike | None]:
        if self.processes is not None:
            if self.scheduler:
                raise InvalidArgumentError("Pass --processes or --scheduler, but not both.")
            if self.processes < 1:
                raise InvalidArgumentError(f"--processes is {self.processes}, and must be at least 1.")
            if self.processes > MAX_CONCURRENCY:
                raise InvalidArgumentError(f"--processes is {self.processes:,}, and the limit is {MAX_CONCURRENCY:,}.")
            with _open_process_pool(self.processes) as pool:
                yield pool
        elif self.scheduler:
            with _connect_to_dask(self.scheduler) as client:
                yield client
        else:
            yield None

    def validate_for_detached_run(self) -> None:
        if self != DEFAULT_EXECUTOR:
            raise InvalidArgumentError(
                "--no-wait executes the run in one detached process, so it takes no --processes or --scheduler."
            )


DEFAULT_EXECUTOR = ExecutorOptions()


@contextmanager
def _open_process_pool(size: int) -> Iterator[ProcessPoolExecutor]:
    """Yield a pool whose workers exit when the command stops or is killed, as nothing would record their results."""
    worker_end, parent_end = multiprocessing.Pipe(duplex=False)
    try:
        pool = ProcessPoolExecutor(size, multiprocessing.get_context("spawn"), _initialize_worker, (worker_end,))
    except ValueError as error:  # Windows allows at most 61 workers.
        raise InvalidArgumentError(f"--processes {size} is not supported on this system: {error}.") from None
    with worker_end, parent_end, pool:
        try:
            yield pool
        except BaseException:
            parent_end.close()
            raise


def _initialize_worker(pipe: Any) -> None:
    """Make a pool worker ignore Ctrl-C, which the parent handles, and exit when the parent closes `pipe`."""

    def exit_when_pipe_closes() -> None:
        try:
            pipe.poll(None)  # On Windows, a pipe that is already closed raises BrokenPipeError.
        finally:
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # CI sends SIGTERM to the whole process group. The calls in flight get time to finish, as they do after Ctrl-C.
    signal.signal(signal.SIGTERM, lambda *_: threading.Timer(_SIGTERM_EXIT_DELAY, os._exit, (1,)).start())
    threading.Thread(target=exit_when_pipe_closes, daemon=True).start()


def _connect_to_dask(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise ConfigurationError("--scheduler needs Dask. Install evalkit with its `dask` extra.") from None
    try:
        return Client(address, timeout=10)
    except (OSError, ValueError) as error:
        raise InvalidArgumentError(f"Could not reach a Dask scheduler at {address}: {error}") from None

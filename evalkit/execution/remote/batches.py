"""Submitting one batch to an executor, so that it runs at most once."""

from collections.abc import Callable
from concurrent.futures import Executor, Future
from typing import Any

from evalkit.errors import InvalidArgumentError
from evalkit.execution.remote.tokens import Token, create_token, get_dask_client


def validate_executor(executor: Any) -> Any:
    """Return `executor` if it is None, a `concurrent.futures.Executor` or a running Dask client."""
    if (client := get_dask_client(executor)) and client.status != "running":
        raise InvalidArgumentError(f"The Dask client is {client.status}. Connect a new one.")
    if executor is None or isinstance(executor, Executor) or client:
        return executor
    raise InvalidArgumentError(f"`executor` must be a concurrent.futures.Executor or a Dask client, not {executor!r}.")


def pickle_for_executor(value: Any) -> bytes:
    import cloudpickle

    try:
        return bytes(cloudpickle.dumps(value))
    except Exception as error:
        raise InvalidArgumentError(
            f"An app or scorer cannot be sent to another process: {error}. Create clients and locks inside the "
            "function, or move it to a module that the workers can import."
        ) from error


class RemoteBatch:
    """One task on an executor. The result of `future` is None if the task was lost and must not run again.

    Dask reruns a task when it loses the worker, and a process pool cannot cancel the tasks that it has prefetched. So
    the task has a token, which either the first worker acquires to start it, or this process acquires to withdraw it.
    """

    def __init__(self, executor: Any, function: Callable[..., Any], *arguments: Any) -> None:
        self._token = create_token(executor)
        if executor is get_dask_client(executor):
            executor = executor.get_executor(pure=False)
        try:
            self.future: Future[Any] = executor.submit(_run_at_most_once, self._token, function, *arguments)
        except BaseException:
            self.close()
            raise

    def withdraw(self) -> bool:
        """Prevent the task from starting. Return False if it may have started already."""
        return self._token.acquire() if self._token else self.future.cancel()

    def close(self) -> None:
        if self._token:
            self._token.close()


def _run_at_most_once(token: Token | None, function: Callable[..., Any], *arguments: Any) -> Any:
    return function(*arguments) if token is None or token.acquire() else None

"""The app call that the current thread or task is executing."""

import functools
import os
from collections.abc import Callable
from contextvars import ContextVar, copy_context
from typing import Any, ParamSpec, TypeVar

import msgspec

from evalkit.tracing.trace import Span

P = ParamSpec("P")
T = TypeVar("T")


class RunScope(msgspec.Struct, frozen=True):
    """The data that all calls of a run share. It is sent to executor processes with each batch."""

    run_id: str
    workspace: str
    prompt_config: dict[str, Any]


class Call(msgspec.Struct, gc=False):
    """One call of the app. It has no reference and no metadata, because the app must not receive them."""

    run: RunScope
    item: int
    """The call's index in the run's plan."""
    attempt: int
    """The attempt number, starting at 1."""
    case_id: str
    """The ID of the case."""
    repeat: int
    """The repeat number of the case."""
    input: str | None
    input_type: str | None
    mark: int = 0
    """The offset of the call's state in the dispatch log."""
    retries: int = 0
    spans: list[Span] | None = None

    @property
    def run_id(self) -> str:
        """The ID of the run."""
        return self.run.run_id

    @property
    def id(self) -> str:
        """An ID that is the same for every retry of one attempt, so that a server can detect duplicate requests."""
        return f"{self.run.run_id}-{self.item}-{self.attempt}"

    def append_span(self, span: Span) -> None:
        if self.spans is None:
            self.spans = []
        self.spans.append(span)


CURRENT_CALL: ContextVar[Call | None] = ContextVar("evalkit_call", default=None)

# The runs for which this process is calling apps, by run ID.
LIVE_RUNS: dict[str, RunScope] = {}


def _reset_after_fork() -> None:
    """A forked process may outlive the call that created it, and then execute calls of other runs."""
    CURRENT_CALL.set(None)
    LIVE_RUNS.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_after_fork)


def current() -> Call | None:
    """Return the app call in progress.

    Returns:
        The call, with its `run_id`, `case_id` and `repeat`, or None outside a run.

    Example:
        >>> call = ek.current()
        >>> log.info("case %s", call.case_id if call else "none")
    """
    return CURRENT_CALL.get()


def carry(function: Callable[P, T]) -> Callable[P, T]:
    """Bind a function to the current app call, so that it keeps the run's prompts and trace in another thread.

    Async tasks and `asyncio.to_thread` do not need it.

    Args:
        function: The function that a thread or thread pool of the app will execute.

    Returns:
        A wrapper that calls `function` in a copy of the current context.

    Example:
        >>> answers = list(pool.map(ek.carry(ask), questions))
    """
    context = copy_context()

    @functools.wraps(function)
    def run_in_context(*args: P.args, **kwargs: P.kwargs) -> T:
        return context.copy().run(function, *args, **kwargs)

    return run_in_context

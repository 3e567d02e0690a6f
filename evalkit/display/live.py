"""A display that a background thread refreshes while a `with` block runs."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar, copy_context
from typing import Any, Protocol

_START_DELAY_SECONDS = 0.3
_REFRESH_SECONDS = 0.25
_LOG_REFRESH_SECONDS = 10.0
_IDLE_TO_CPU_RATIO = 20
"""The thread sleeps this many times the CPU time of a refresh, which bounds the display's overhead."""
_terminal_lock = threading.Lock()
_is_display_active: ContextVar[bool] = ContextVar("inside_live_display", default=False)


class DisplayTarget(Protocol):
    interval: float

    def draw(self, content: Any) -> None: ...

    def clear(self) -> None: ...


@contextmanager
def show_live_display(get_content: Callable[[], Any], show: bool | None = None) -> Iterator[None]:
    """Display the result of `get_content()` repeatedly, and clear it on exit.

    Args:
        get_content: Returns any value that `dispatch.build_blocks` accepts.
        show: Whether to display. None displays only in a terminal or a notebook, after a short delay, and never
            inside another live display.
    """
    if (
        show is False
        or (show is None and _is_display_active.get())
        or (target := _select_target(is_forced=bool(show))) is None
    ):
        yield
        return
    stop_event, draw_lock = threading.Event(), threading.Lock()

    def refresh_until_stopped() -> None:
        # The first refresh includes import time, so it does not predict the cost of the next.
        delay, idle_ratio = 0.0 if show else _START_DELAY_SECONDS, 0
        while not stop_event.wait(delay):
            cpu_start = time.thread_time()  # CPU time only: time spent waiting takes nothing from the run.
            # A display error must not fail the run, and the next refresh may succeed.
            with suppress(Exception):
                content = get_content()
                with draw_lock:
                    if not stop_event.is_set():
                        target.draw(content)
            delay = max(target.interval, idle_ratio * (time.thread_time() - cpu_start))
            idle_ratio = _IDLE_TO_CPU_RATIO

    # The copied context tells a Jupyter kernel which cell the output belongs to.
    threading.Thread(
        target=copy_context().run, args=[refresh_until_stopped], name="evalkit-progress", daemon=True
    ).start()
    was_active = _is_display_active.get()
    _is_display_active.set(True)
    try:
        yield
    finally:
        _is_display_active.set(was_active)
        stop_event.set()
        with draw_lock, suppress(Exception):
            target.clear()
    if isinstance(target, _LogTarget):
        with suppress(Exception):
            target.draw(get_content())


def _select_target(*, is_forced: bool) -> DisplayTarget | None:
    from evalkit.display.renderers.terminal import is_terminal

    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    if hasattr(shell, "kernel"):
        return _NotebookTarget()
    if sys.stderr is not None and is_terminal(sys.stderr):
        return _TerminalTarget()
    return _LogTarget() if is_forced else None


class _NotebookTarget:
    interval = _REFRESH_SECONDS
    handle: Any = None

    def draw(self, content: Any) -> None:
        from evalkit.display.dispatch import render_html, render_text

        bundle = {"text/html": render_html(content), "text/plain": render_text(content)}
        if self.handle is None:
            self.handle = sys.modules["IPython.display"].display(bundle, raw=True, display_id=True)
        else:
            self.handle.update(bundle, raw=True)

    def clear(self) -> None:
        if self.handle is not None:
            self.handle.update({"text/html": "", "text/plain": ""}, raw=True)


class _TerminalTarget:
    interval = _REFRESH_SECONDS
    live: Any = None

    def draw(self, content: Any) -> None:
        from rich.console import Console
        from rich.live import Live
        from rich.text import Text

        from evalkit.display.renderers.terminal import render_for_stream
        from evalkit.store.files import is_console

        if self.live is None:
            # Concurrent displays would overwrite each other, so only the lock holder draws.
            if not _terminal_lock.acquire(blocking=False):
                return
            self.stream = sys.stderr
            # The app's stdout is printed above the display, unless stdout is a pipe.
            redirect_stdout = sys.stdout is not None and is_console(sys.stdout)
            self.live = Live(
                console=Console(file=self.stream), auto_refresh=False, transient=True, redirect_stdout=redirect_stdout
            )
            self.live.start()
            # A killed process would leave the cursor hidden.
            self.live.console.show_cursor()
        self.live.update(Text.from_ansi(render_for_stream(self.stream, content)), refresh=True)

    def clear(self) -> None:
        if self.live is not None:
            try:
                self.live.stop()
            finally:
                _terminal_lock.release()


class _LogTarget:
    interval = _LOG_REFRESH_SECONDS

    def draw(self, content: Any) -> None:
        from evalkit.display.renderers.terminal import print_text

        print_text(content, sys.stderr)

    def clear(self) -> None:
        pass

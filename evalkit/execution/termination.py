"""Handling SIGTERM while a run is executing, so that it stops as it does on Ctrl-C."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

# SIGBREAK is the catchable termination signal of Windows.
_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGBREAK") if hasattr(signal, name)]

_interrupt_events: set[threading.Event] = set()
_signal_received = threading.Event()


class Terminated(SystemExit):
    """The process received SIGTERM. If it is not caught, the process exits with status 143.

    It must not subclass `KeyboardInterrupt`, for which Python 3.14 prints a traceback and raises SIGINT.
    """

    EXIT_CODE = 128 + signal.SIGTERM


@contextmanager
def interrupt_on_sigterm(interrupt_event: threading.Event) -> Iterator[None]:
    """Set `interrupt_event` on SIGTERM, and raise `Terminated` once the block has ended.

    The handler raises nothing itself, because under `arun` the main thread may be executing the app. It is installed
    only on the main thread, and never replaces a handler of the user's.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    if not _interrupt_events:
        _signal_received.clear()
    _interrupt_events.add(interrupt_event)
    for signal_number in _SIGNALS:
        if signal.getsignal(signal_number) is signal.SIG_DFL:
            signal.signal(signal_number, _handle_sigterm)
    try:
        yield
    except InterruptedError:
        if not _signal_received.is_set():
            raise
    finally:
        _interrupt_events.discard(interrupt_event)
        if not _interrupt_events:
            _restore_default_handler()
    if _signal_received.is_set():
        raise Terminated(Terminated.EXIT_CODE)


def _handle_sigterm(*_: object) -> None:
    _signal_received.set()
    for event in tuple(_interrupt_events):
        event.set()


def _restore_default_handler() -> None:
    _interrupt_events.clear()
    for signal_number in _SIGNALS:
        if signal.getsignal(signal_number) is _handle_sigterm:
            signal.signal(signal_number, signal.SIG_DFL)


if hasattr(os, "register_at_fork"):
    # A forked child that kept the handler would survive `Process.terminate()`.
    os.register_at_fork(after_in_child=_restore_default_handler)

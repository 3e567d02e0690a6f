"""The exception hierarchy, and formatting functions for error messages."""

import difflib
import inspect
import itertools
import traceback
import warnings
from collections.abc import Iterable, Sequence


class EvalkitError(Exception):
    """The base class of evalkit's exceptions. The message states the cause and, where possible, a fix."""

    def _render_traceback_(self) -> list[str]:
        """Return the lines that Jupyter displays: the cause and the message, without evalkit's stack frames."""
        cause = traceback.format_exception(self.__cause__) if self.__cause__ else []
        return [*cause, f"{type(self).__name__}: {self}"]


class InvalidArgumentError(EvalkitError):
    """An argument is out of range, or does not apply to the operation."""


class DataFormatError(EvalkitError):
    """A file, table or definition is malformed or ambiguous."""


class ConfigurationError(EvalkitError):
    """An environment variable is missing or invalid, or a required extra is not installed."""


class VersionMismatchError(EvalkitError):
    """An app, a scorer or a storage format is not the version that the operation requires."""


class RunStateError(EvalkitError):
    """The operation is not possible in the run's current state."""


class StorageError(EvalkitError):
    """A workspace or output file could not be read or written."""


class NotFoundError(EvalkitError):
    """No run, case, dataset or definition matches the given name, number or ID."""


class ConflictError(EvalkitError):
    """A request key was already used for a different request."""


class WaitTimeoutError(EvalkitError):
    """The timeout elapsed before the run finished. The run continues."""


class CallError(EvalkitError):
    """One call failed for a known cause. No traceback is recorded.

    Args:
        message: The text stored as the result's `error`.
        kind: The value stored as the result's `errorKind`.
        is_fatal: Whether every further call will fail until the configuration changes, as with a rejected API key,
            a missing model or an exhausted quota. Such errors stop the run, which can then be recovered.
    """

    def __init__(self, message: str, kind: str = "error", *, is_fatal: bool = False) -> None:
        super().__init__(message)
        self.kind = kind
        self.is_fatal = is_fatal


def format_list(items: Sequence[object], limit: int = 10) -> str:
    """Join the first `limit` items with commas, and append the number of remaining items."""
    text = ", ".join(map(str, items[:limit]))
    return text if len(items) <= limit else f"{text} and {len(items) - limit:,} more"


def format_suggestion(name: object, candidates: Iterable[str]) -> str:
    """Return a sentence, with a leading space, that suggests the closest candidate, or "" if none is similar."""
    matches = difflib.get_close_matches(str(name), list(candidates), n=1)
    return f' Did you mean "{matches[0]}"?' if matches else ""


def format_count(count: int, noun: str) -> str:
    """Return `count` with the singular or plural of `noun`, as in `1 case` and `1,200 cases`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def warn_caller(message: str) -> None:
    """Issue a warning that points at the nearest frame outside evalkit, whatever the call depth."""
    frames = (frame for frame, _ in traceback.walk_stack(inspect.currentframe()))
    packages = (frame.f_globals.get("__name__", "").partition(".")[0] for frame in frames)
    internal_frames = list(itertools.takewhile(lambda package: package in ("evalkit", "contextlib"), packages))
    warnings.warn(message, stacklevel=len(internal_frames) + 1)

"""The flags for the fields of `RunOptions`, and for recovery. Each command uses the groups that apply to it."""

from dataclasses import dataclass

from cyclopts import Parameter


@Parameter(name="*")
@dataclass(frozen=True)
class SamplingOptions:
    sample: int | None = None
    """The number of cases to draw at random."""
    seed: int | None = None
    """The seed of --sample. The default is 0."""


@dataclass(frozen=True)
class ConcurrencyOptions:
    concurrency: int | None = None
    """Concurrent calls. The default is 16."""


@dataclass(frozen=True)
class AppCallOptions:
    repeats: int | None = None
    """Calls for each case."""
    timeout: float | None = None
    """Seconds for one app call."""
    rate_limit: float | None = None
    """App calls per second."""


@Parameter(name="*")
@dataclass(frozen=True)
class RecoveryOptions:
    retry_errors: bool = False
    """Also repeat the calls that failed or were throttled."""
    retry_timeouts: bool = False
    """Also repeat the calls that timed out. They may already have had side effects."""
    retry_ambiguous: bool = False
    """Also repeat the calls whose response never arrived. They may already have had side effects."""
    allow_changed_app: bool = False
    """Continue although the app's code has changed. The run then holds outputs of two versions."""


DEFAULT_SAMPLING = SamplingOptions()
DEFAULT_RECOVERY = RecoveryOptions()

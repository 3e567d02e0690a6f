"""The record of a run, and its immutable plan."""

from datetime import datetime
from typing import Any, Literal, Self

from evalkit.definitions.base import Definition
from evalkit.definitions.run_metadata import METADATA_KEYS, RunMetadata
from evalkit.errors import format_list

RunStatus = Literal["running", "interrupted", "completed", "partial", "failed", "cancelled"]


def list_changed_parts(old: dict[str, str], new: dict[str, str]) -> list[str]:
    """Return the names of the parts whose hashes differ, or no names if either side has no recorded parts."""
    return sorted(name for name in old | new if old.get(name) != new.get(name)) if old and new else []


def _describe_changed_parts(old: dict[str, str], new: dict[str, str]) -> str:
    return f"its {format_list(names)}" if (names := list_changed_parts(old, new)) else "its version"


class ScorerSpec(Definition):
    """A snapshot of a scorer, which is sufficient to interpret its scores and, where possible, to rebuild it."""

    name: str
    kind: str
    """`function`, `imported`, or the name of a factory in `evalkit.scorers`."""
    version: str | None = None
    """Scores imported with no version match by name."""
    settings: dict[str, Any] = {}
    """The factory's arguments."""
    ref: str | None = None
    """`module:name` of a function scorer."""
    parts: dict[str, str] = {}
    """A hash for each input of the version, so that a mismatch can name what changed."""
    hash_revision: int = 1
    """The revision of the code hash that computed a function scorer's `parts`. Revision 1 covered fewer parts."""
    metadata_keys: tuple[str, ...] | None = None
    """The metadata keys that a function scorer reads. None means that it may read any key."""
    saved_as: str | None = None
    """The name of the saved scorer that this was read from."""
    field: str | None = None
    """The part of a structured output that is scored, in JMESPath."""
    expected: str | None = None
    """A JMESPath over the case, such as `metadata.gold`, that selects the reference. None uses the case's own."""
    threshold: float | None = None
    range: tuple[float, float] | None = (0.0, 1.0)
    higher_is_better: bool = True
    reusable: bool = False
    """Whether an earlier run's score for an identical request is reused."""

    @property
    def worst_score(self) -> float | None:
        """The score of an app error, or None if the range is unbounded."""
        return None if self.range is None else self.range[0 if self.higher_is_better else 1]

    def describe_changes(self, other: "ScorerSpec") -> str:
        """Name the parts that differ, such as `its source, LIMIT`."""
        return _describe_changed_parts(self.parts, other.parts)

    def matches(self, current: "ScorerSpec") -> bool:
        """Return whether `current` is this recorded scorer, comparing only the parts that were recorded."""
        if self.version == current.version:
            return True
        is_comparable = self.hash_revision < current.hash_revision and "source" in self.parts
        return is_comparable and all(current.parts.get(name, part) == part for name, part in self.parts.items())


class AppSpec(Definition):
    """An app's identity. It holds no secret."""

    name: str
    kind: Literal["function", "http", "prompt"]
    version: str
    """A hash of the function's name and `parts`, or of the settings."""
    parts: dict[str, str] = {}
    """A hash for each function and value that a function app reaches. Empty in runs stored by hash revision 1."""
    sources: dict[str, str] = {}
    """The redacted and truncated text of each part. It is only displayed, never executed."""
    ref: str | None = None
    settings: dict[str, Any] = {}
    label: str | None = None
    """The name of the registered version."""
    input_schema: dict[str, Any] | None = None

    def describe_changes(self, other: "AppSpec") -> str:
        """Name the parts that differ, such as `its PROMPT, source`."""
        return _describe_changed_parts(self.parts, other.parts)


class Plan(Definition):
    """The settings that, together with its items, determine a run's work."""

    app: AppSpec | None = None
    scorers: tuple[ScorerSpec, ...] = ()
    cases: int
    repeats: int = 1
    concurrency: int = 16
    timeout: float | None = None
    rate_limit: float | None = None
    retry_on: tuple[str, ...] = ()
    request: dict[str, Any] | None = None
    """The original request, stored if there is a request key so that a repeated request can be compared with it."""


class RunRecord(Definition):
    """The row of a run in the `runs` table."""

    run_id: str = ""
    number: int = 0
    name: str = ""
    status: RunStatus = "running"
    created_at: datetime | None = None
    finished_at: datetime | None = None
    dataset_id: str | None = None
    dataset_version_id: str
    parent_run_id: str | None = None
    source_run_id: str | None = None
    request_key: str | None = None
    tags: tuple[str, ...] = ()
    metadata: dict[str, Any] = {}
    plan: Plan

    @property
    def typed_metadata(self) -> RunMetadata:
        """`metadata`, with an attribute for each declared key."""
        return RunMetadata.from_stored(self.metadata)

    def merge_metadata(self, changes: RunMetadata) -> Self:
        """Return a copy with the fields that `changes` sets. None removes a key, and other keys are preserved."""
        values = {
            key: getattr(changes, name) for name, key in METADATA_KEYS.items() if name in changes.model_fields_set
        }
        merged = self.metadata | values
        return self.replace(
            metadata={key: merged[key] for key in merged if key not in values or values[key] is not None}
        )

    @property
    def version_notes(self) -> list[str]:
        """A sentence for each recovery that continued this run with a changed app."""
        return [
            f"{self.label} holds outputs of two versions of its app: it was recovered with {change['version']} "
            f"after {change['previousVersion']} ({change['changed']} changed)."
            for change in self.typed_metadata.app_changes
        ]

    @property
    def calls_app(self) -> bool:
        """Whether the run calls an app, which a rescore and an imported run do not."""
        return self.plan.app is not None and self.source_run_id is None

    @property
    def label(self) -> str:
        """The name and the number, because names are not unique. A run that is read from a file has no number."""
        return self.name if not self.number or self.name == f"Run#{self.number}" else f"{self.name} (#{self.number})"

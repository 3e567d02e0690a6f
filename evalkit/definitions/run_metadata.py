"""The keys of a run's `metadata`, and which of them a rescore inherits."""

import enum
from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic.alias_generators import to_camel

from evalkit.definitions.base import Definition


class OnRescore(enum.Enum):
    """What a rescore does with a metadata key of its source run."""

    INHERIT = enum.auto()
    DROP = enum.auto()


class RunMetadata(Definition):
    """A typed view of a run's `metadata`. Each field is stored under its name in camelCase.

    Read it with `RunRecord.typed_metadata`, and change it with `RunRecord.merge_metadata`. A missing key reads as the
    field's default.
    """

    app: Annotated[dict[str, str], OnRescore.INHERIT] = {}
    """The app's `name`, `version` and, if it is registered, `label`."""
    git_commit: Annotated[str | None, OnRescore.INHERIT] = None
    """The commit of the app's repository, with the suffix `-dirty` if it has uncommitted changes."""
    changed_since_parent: Annotated[list[str], OnRescore.DROP] = []
    """In a rerun, a sentence for each difference from the parent's app or commit."""
    input_overrides: Annotated[dict[str, Any], OnRescore.INHERIT] = {}
    """The fields that were merged over each case's input."""
    prompt_config: Annotated[dict[str, Any], OnRescore.INHERIT] = {}
    """The snapshot of each prompt, by slug."""
    prompt_overrides: Annotated[dict[str, Any], OnRescore.INHERIT] = {}
    """The requested `version` and `model` of each overridden prompt, by slug."""
    cases_left_out: Annotated[int | None, OnRescore.INHERIT] = None
    """In an export, the number of cases of the dataset version that the run did not select."""
    unused_prompts_omitted: Annotated[bool, OnRescore.INHERIT] = False
    """In an export, whether prompts that the run did not use were removed from `prompt_config`."""
    app_changes: Annotated[list[dict[str, str]], OnRescore.INHERIT] = []
    """The `previousVersion`, `version` and `changed` parts for each recovery with a changed app."""
    stop_reason: Annotated[str | None, OnRescore.DROP] = None
    """Why a stop policy ended the run early."""
    evaluation: Annotated[dict[str, Any], OnRescore.DROP] = {}
    """The `name`, `number`, `weights` and `threshold` of the saved evaluation that started the run."""
    suite: Annotated[dict[str, Any], OnRescore.DROP] = {}
    """The `number` of the suite that started the run, and the run's position in it."""
    imported_from: Annotated[dict[str, Any], OnRescore.DROP] = {}
    """The `tool` that produced an imported run, and that tool's identifiers for it."""
    import_hash: Annotated[str | None, OnRescore.DROP] = None
    """A hash of an imported run's content, which makes the import idempotent."""

    _stored: dict[str, Any] = {}

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any]) -> Self:
        """Wrap stored metadata. It is not validated, so that a run from any evalkit version stays readable."""
        metadata = cls.model_construct(**{name: stored[key] for name, key in METADATA_KEYS.items() if key in stored})
        metadata._stored = dict(stored)
        return metadata

    def dump(self) -> dict[str, Any]:
        """Return the metadata as it is stored: every key that was read, in order, then other non-default fields."""
        return self._stored | {
            key: getattr(self, name)
            for name, key in METADATA_KEYS.items()
            if key in self._stored or getattr(self, name) != RunMetadata.model_fields[name].default
        }

    def dump_inherited(self) -> dict[str, Any]:
        """Return the metadata that a rescore of this run starts with. Unknown keys are not inherited."""
        stored = self.dump()
        return {
            key: stored[key]
            for name, key in METADATA_KEYS.items()
            if key in stored and OnRescore.INHERIT in RunMetadata.model_fields[name].metadata
        }


METADATA_KEYS = {name: to_camel(name) for name in RunMetadata.model_fields}
"""The stored key of each field."""

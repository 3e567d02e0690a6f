"""Requests to start a run. Python, the CLI and MCP all validate through these models."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, StringConstraints, field_validator, model_validator
from pydantic.alias_generators import to_camel

from evalkit.definitions.base import Definition

Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
Reference = int | str
"""A name or a number."""
ScorerReference = int | str | dict[str, Any]
"""A saved scorer, a built-in's name, `module:function`, or `{"type": <built-in>, <setting>: <value>}`."""

DEFAULT_REPEATS = 1
DEFAULT_CONCURRENCY = 16
MAX_CONCURRENCY = 4096
MAX_CALLS = 20_000_000
"""The limit on cases × repeats in one run."""


class PromptOverride(Definition):
    """A different version or model for one prompt, in one run."""

    version: int | None = None
    """The version to use, which may be unpublished. The default is the published version."""
    model: str | None = None
    """The model to use. The default is the version's own model."""

    @model_validator(mode="before")
    @classmethod
    def _reject_scalar(cls, value: Any) -> Any:
        if isinstance(value, int | str):
            raise ValueError('An override is an object, such as {"version": 2} or {"model": "gpt-6-luna"}')
        return value


class RunOptions(Definition):
    """The options that a run shares with a suite, which applies them to each of its runs."""

    sample: int | None = Field(None, ge=1)
    """The number of cases to sample with `seed`. The default is all cases."""
    seed: int = 0
    """The seed of `sample`."""
    repeats: int | None = Field(None, ge=1, le=MAX_CALLS)
    """The number of calls for each case. The default is 1."""
    concurrency: int | None = Field(None, ge=1, le=MAX_CONCURRENCY)
    """The maximum number of concurrent calls. The default is 16."""
    timeout: float | None = Field(None, gt=0, allow_inf_nan=False)
    """The timeout of one app call in seconds. In a rerun, null removes the parent's; omit the key to inherit it."""
    rate_limit: float | None = Field(None, gt=0, allow_inf_nan=False)
    """The maximum app calls per second. In a rerun, null removes the parent's limit; omit the key to inherit it."""

    @model_validator(mode="after")
    def _validate_seed(self) -> Self:
        if self.seed and self.sample is None:
            raise ValueError(f"seed={self.seed} has no effect without sample: it only selects the sampled cases")
        return self


class RunRequest(RunOptions):
    """A request for a new run, a rerun (with `parentRunId`) or a rescore (with `sourceRunId`)."""

    mode: Literal["connected"] = "connected"
    """The only mode is `connected`, in which evalkit calls the app."""
    app_id: Reference | None = None
    """A registered app as `name` or `name@version`, or a function as `module:function`."""
    dataset_id: Reference | None = None
    """The dataset's name or number."""
    dataset_version_id: str | None = None
    """The ID of a dataset version. The default is the dataset's newest version."""
    evaluator_ids: list[ScorerReference] | None = None
    """The scorers. Without scorers, the run only records outputs."""
    name: Name | None = None
    """The run's name, which need not be unique. The default is `Run#<number>`."""
    tags: list[Name] = []
    """The run's tags."""
    case_ids: list[str] | None = None
    """The IDs of the cases to run. The default is all cases."""
    request_key: Name | None = None
    """An idempotency key. Repeating a request with the same key returns the original run and makes no calls."""
    input_overrides: dict[str, Any] | None = None
    """Fields that replace the top-level fields of each case's input."""
    prompt_overrides: dict[str, PromptOverride] | None = None
    """A different version or model for each named prompt, by slug."""
    parent_run_id: Reference | None = None
    """The run to rerun. Its cases and settings are inherited."""
    use_recorded_versions: bool = False
    """In a rerun, whether to keep the parent's scorer and prompt versions."""
    source_run_id: Reference | None = None
    """The run whose stored outputs are scored again. No app is called."""

    def is_removed(self, option: str) -> bool:
        """Return whether this is a rerun that sets `option` to null, which removes the parent's value.

        Args:
            option: A field name, such as `timeout`.
        """
        return self.parent_run_id is not None and option in self.model_fields_set and getattr(self, option) is None

    def dump(self) -> dict[str, Any]:
        """Return the camelCase JSON data that `parse` accepts, with a null for each option that a rerun removes."""
        removed_options = filter(self.is_removed, ("timeout", "rate_limit"))
        return super().dump() | dict.fromkeys(map(to_camel, removed_options))

    @field_validator("case_ids", mode="before")
    @classmethod
    def _convert_ids_to_strings(cls, ids: Any) -> Any:
        return [str(case_id) for case_id in ids] if isinstance(ids, list | tuple) else ids

    @model_validator(mode="after")
    def _validate_field_combination(self) -> Self:
        case_fields = ("dataset_id", "dataset_version_id", "case_ids", "sample")
        if self.source_run_id is not None:
            call_fields = ("app_id", "parent_run_id", "repeats", "timeout", "rate_limit")
            override_fields = ("input_overrides", "prompt_overrides")
            self._reject_fields(
                "A rescore (sourceRunId) scores stored outputs and calls no app",
                *case_fields,
                *call_fields,
                *override_fields,
            )
        elif self.parent_run_id is not None:
            self._reject_fields("A rerun (parentRunId) uses its parent's frozen cases", *case_fields)
        if self.use_recorded_versions:
            if self.parent_run_id is None:
                raise ValueError("useRecordedVersions applies to a rerun, so it needs parentRunId")
            self._reject_fields("useRecordedVersions keeps the parent's scorers", "evaluator_ids")
        return self

    def _reject_fields(self, reason: str, *fields: str) -> None:
        if keys := [str(type(self).model_fields[name].alias) for name in fields if getattr(self, name) is not None]:
            raise ValueError(f"{reason}, so it takes no {' and no '.join(keys)}")

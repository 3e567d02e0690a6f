"""The definition of a saved evaluation."""

from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from evalkit.definitions.base import Definition
from evalkit.definitions.requests import Name, Reference, ScorerReference


class Criterion(Definition):
    """One weighted metric of an evaluation."""

    metric: ScorerReference
    """A scorer that has a range: a built-in or saved name, `module:function`, or `{"type": <built-in>, ...}`."""
    field: Name = "output"
    """The value to score: `output`, or a JMESPath into a structured output, such as `output.answer`."""
    weight: float = Field(1, gt=0, allow_inf_nan=False)
    """A positive weight. Weights are divided by their sum."""
    name: Name | None = None
    """The name of the scores. The default is the metric's name, with any `field` in parentheses."""


class EvalConfig(Definition):
    """The metrics of an evaluation, and its threshold."""

    criteria: Annotated[list[Criterion], Field(min_length=1)]
    """The weighted metrics, which must have unique names."""
    threshold: float = Field(0.8, ge=0, le=1)
    """The minimum weighted score of a successful run."""


class LlmConfig(Definition):
    """Defaults for each built-in judge that does not set them. They do not affect the app or a saved scorer."""

    model: Name | None = None
    """The judge's model."""
    temperature: float | None = Field(None, ge=0, le=2)
    """The judge's sampling temperature."""
    settings: dict[str, Any] | None = None
    """Parameters to send with each request, such as `max_tokens`."""


class Evaluation(Definition):
    """Weighted metrics on one dataset, for one prompt or app. Each ID is a name or a number.

    Write it in Python, or as JSON, YAML or TOML (`evalkit schema evaluation`).
    """

    name: Name | None = None
    """The name to save it under. It may be passed to `ws.evaluations.create` instead."""
    description: str | None = None
    """A description for readers."""
    prompt_id: Reference | None = None
    """The managed prompt to evaluate, instead of an app. Each run uses the version that is published at that time."""
    app_id: Reference | None = None
    """The app to evaluate, instead of a prompt: a registered `name` or `name@version`, or `module:function`."""
    dataset_id: Reference
    """The dataset."""
    dataset_version_id: str | None = None
    """A frozen version of the dataset. The default is its newest version at each run."""
    eval_config: EvalConfig
    """The metrics and the threshold."""
    llm_config: LlmConfig = LlmConfig.model_construct()
    """The default model settings of the built-in judges."""

    @model_validator(mode="after")
    def _validate_single_target(self) -> Self:
        if self.prompt_id is not None and self.app_id is not None:
            raise ValueError("An evaluation takes promptId or appId, not both. Remove one of them")
        return self

"""The `Scorer` base class, the `Score` return type, and the computation of a scorer's version."""

from typing import Any, Literal

import msgspec
import polars as pl

from evalkit.definitions.runs import ScorerSpec
from evalkit.errors import InvalidArgumentError
from evalkit.scorers.evidence import (
    compile_expected,
    compile_field,
    narrow_output,
    narrow_reference,
    remove_thinking,
    select_reference,
)
from evalkit.scorers.evidence import resolve_columns as resolve_columns
from evalkit.store.directory import Store
from evalkit.values import compute_digest

OutputMode = Literal["raw", "whole", "answer"]
"""How a scorer reads an output. `raw` is as the app returned it. `whole` also finds a `field` in JSON that follows
thinking or is in a code fence. `answer` does that and removes the thinking."""


class Score(msgspec.Struct, frozen=True):
    """A scorer function's return value, with an explanation.

    Example:
        >>> ek.Score(0.5, passed=False, reasoning="Names one of the two causes.")
    """

    value: float | bool | None
    """The score. `True` and `False` also mean passed and failed, and `None` skips the case."""
    passed: bool | None = None
    """Whether the case passes. A scorer's `threshold` overrides it."""
    reasoning: str | None = None
    """An explanation, stored in the `reasoning` column."""
    details: dict[str, Any] | None = None
    """Any JSON data, stored in the `details` column."""

    def __hash_inputs__(self) -> tuple[Any, dict[str, Any]]:
        """Return the inputs of the code hash. The strings are part of stored hashes, so they must not change."""
        fields = {"value": self.value, "passed": self.passed, "reasoning": self.reasoning, "details": self.details}
        return "Score", fields


class Scorer:
    """The base class of all scorers. Create one with `ek.scorer` or a factory in `ek.scorers`.

    Its subclasses are `FunctionScorer`, which scores one case at a time, and `ColumnScorer`, which scores a batch.
    """

    spec: ScorerSpec
    """The settings and version, as a run records them."""
    columns: tuple[str, ...]
    """The result columns that the scorer reads."""
    output_mode: OutputMode = "raw"
    """How the scorer reads an output."""

    @property
    def name(self) -> str:
        """The name under which the scores are stored."""
        return self.spec.name

    @property
    def version(self) -> str | None:
        """A hash of everything that determines the scores. Runs are compared only on equal versions."""
        return self.spec.version

    @property
    def needs_preparation(self) -> bool:
        """Whether a model must generate part of the scorer, such as G-Eval's steps, before it can score."""
        return False

    def check_connection(self) -> None:
        """Validate the configuration of the model that the scorer calls, if any. No request is sent.

        Raises:
            ConfigurationError: The model's API key or base URL is missing or invalid.
        """

    def pin_version(self, store: Store) -> "Scorer":
        """Compute the parts of the version that can change after construction. No model is called.

        Args:
            store: The workspace's store, which may hold the result of an earlier `prepare`.

        Returns:
            A scorer whose `spec.version` covers its current code, model weights or stored evaluation steps.
        """
        return self

    def prepare(self, store: Store) -> "Scorer":
        """Call a model to generate what the scorer lacks. Only a scorer that `needs_preparation` does anything.

        Args:
            store: The workspace's store, which keeps the result for later runs.

        Returns:
            A scorer with its final version.
        """
        return self

    def finish_run(self) -> None:
        """Update the scorer's bookkeeping after a run has used it. The engine calls this."""

    def select_evidence(self, batch: pl.DataFrame) -> pl.DataFrame:
        """Apply `expected`, `field` and `output_mode` to a batch of results.

        Args:
            batch: Results that have the scorer's `columns`.

        Returns:
            The batch as the scorer reads it. An output that lacks the field is null. A reference that is an object with
            that field is narrowed too.
        """
        if self.spec.expected is not None:
            batch = select_reference(batch, self.spec)
        for column, narrow in (("output", narrow_output), ("expectedOutput", narrow_reference)):
            if column not in self.columns:
                continue
            if self.spec.field is not None:
                batch = narrow(batch, self.spec, lenient=self.output_mode != "raw")
            if self.output_mode == "answer":
                batch = batch.with_columns(remove_thinking(batch[column], batch[f"{column}Type"]))
        return batch

    def __hash_inputs__(self) -> tuple[Any, dict[str, Any]]:
        """Return the inputs of the code hash when a user's function refers to this scorer."""
        return self.spec.version, {}

    def __repr__(self) -> str:
        return f"<Scorer {self.name} {self.version}>"


def assign_version(spec: ScorerSpec, parts: dict[str, str]) -> ScorerSpec:
    """Return `spec` with its version: a hash of `parts` and of each option that changes a score or its meaning."""
    validate_spec(spec)
    versioned_options = spec.model_dump(mode="json", include={"field", "threshold", "range", "higher_is_better"})
    parts = parts | {name: compute_digest(value) for name, value in versioned_options.items()}
    if spec.expected is not None:
        parts["expected"] = compute_digest(spec.expected)
    return spec.replace(parts=parts, version=spec.version or compute_digest(parts))


def get_factory_arguments(spec: ScorerSpec) -> dict[str, Any]:
    """Return the keyword arguments that construct the scorer of `spec` again."""
    arguments = spec.settings | {"name": spec.name, "field": spec.field, "threshold": spec.threshold}
    return arguments if spec.expected is None else arguments | {"expected": spec.expected}


def validate_spec(spec: ScorerSpec) -> None:
    """Raise `InvalidArgumentError` if the name, range, threshold or a JMESPath of `spec` is invalid."""
    low, high = spec.range or (float("-inf"), float("inf"))
    if not spec.name.strip():
        raise InvalidArgumentError(f"A scorer's name can't be empty, but name={spec.name!r}.")
    if not low < high:
        raise InvalidArgumentError(
            f'range={spec.range} of the scorer "{spec.name}" must be (low, high), such as (1, 10).'
        )
    if spec.threshold is not None and not low <= spec.threshold <= high:
        raise InvalidArgumentError(
            f'The threshold {spec.threshold:g} of "{spec.name}" is outside its range, {low:g} to {high:g}.'
        )
    if spec.field is not None:
        compile_field(spec)
    if spec.expected is not None:
        compile_expected(spec)

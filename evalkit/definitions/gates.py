"""The conditions of a gate."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field

from evalkit.definitions.base import Definition

ALL_SCORERS = "*"
"""The key of the limit that applies to each primary scorer without a limit of its own."""

DEFAULT_MAX_SKIPPED = 0.5


def _normalize_limits(limit: Any) -> Any:
    return {} if limit is None else limit if isinstance(limit, dict) else {ALL_SCORERS: limit}


def _normalize_names(names: Any) -> Any:
    return [] if names is None else [names] if isinstance(names, str) else names


Number = Annotated[float, Field(allow_inf_nan=False, strict=True)]
_LimitValidator = BeforeValidator(_normalize_limits, json_schema_input_type=float | dict[str, float] | None)


class GateConditions(Definition):
    """The conditions that a run must meet to pass a gate.

    Each limit is either one number for every primary scorer, or a dict by scorer name in which `*` applies to the
    primary scorers that are not named.
    """

    min_score: Annotated[dict[str, Number], _LimitValidator] = {}
    """The minimum mean: a fraction of the range for all scorers, or in its own units for a named scorer."""
    max_score: Annotated[dict[str, Number], _LimitValidator] = {}
    """The maximum mean, in the scorer's own units."""
    min_pass_rate: Annotated[dict[str, Annotated[Number, Field(ge=0, le=1)]], _LimitValidator] = {}
    """The minimum fraction of cases that pass. It is 1 when there is no other condition and no baseline."""
    max_errors: int = Field(0, ge=0)
    """The maximum number of calls that failed, are unanswered or have a scorer error."""
    max_skipped: Annotated[dict[str, Annotated[Number, Field(ge=0, le=1)]], _LimitValidator] = {}
    """The maximum fraction of cases, from 0 to 1, that a scorer may skip. The default is 0.5."""
    max_regression: Annotated[dict[str, Annotated[Number, Field(ge=0)]], _LimitValidator] = {}
    """The maximum decrease from the baseline's mean, whether or not it is statistically significant."""
    primary: Annotated[list[str], BeforeValidator(_normalize_names, json_schema_input_type=str | list[str] | None)] = []
    """The scorers that determine the verdict. The default is all scorers."""
    repeats: Literal["all", "mean", "any"] = "all"
    """How repeats count: a case passes if `all` or `any` of them pass, or counts as the `mean` of their passes."""
    allow_dataset_change: bool = False
    """Whether to accept that cases of the baseline were edited in the dataset, or removed from it."""
    rescore_baseline: bool = False
    """Whether to score the baseline's outputs with the candidate's scorers if the scorers differ."""
    cluster: str | None = None
    """The metadata field that groups cases which are not independent."""
    alpha: float = Field(0.05, gt=0, le=0.5)
    """The significance level of the comparison with the baseline."""

    def merge_overrides(self, overrides: Self) -> Self:
        """Apply `overrides`. Limits are merged by scorer, so setting one never removes another.

        Args:
            overrides: The conditions that take precedence. Only explicitly set fields are used.

        Returns:
            A new object with the merged conditions.
        """
        changes = overrides.model_dump(by_alias=False, exclude_unset=True)
        merged_limits = {
            name: getattr(self, name) | limits for name, limits in changes.items() if isinstance(limits, dict)
        }
        return self.replace(**changes | merged_limits)

"""Built-in scorers of an app call's duration, cost and token count."""

import polars as pl

from evalkit.definitions.runs import ScorerSpec
from evalkit.scorers.base import Scorer
from evalkit.scorers.column import ColumnScorer
from evalkit.scorers.factory import NonNegativeFloat, PositiveInt, SpecOptions, build_builtin_spec, validate_arguments


@validate_arguments
def latency_budget(
    ms: NonNegativeFloat, *, name: str | None = None, field: str | None = None, threshold: float | None = None
) -> Scorer:
    """Pass when the app call took at most `ms` milliseconds. An unknown duration is a scorer error.

    Args:
        ms: The maximum duration in milliseconds.
        name: The scorer's name, which must be unique in a run. `None` uses `latency_budget`.
        field: Accepted as by every scorer. It does not affect the score, because a budget reads no output.
        threshold: The minimum score that passes. `None` uses the scorer's own pass or fail.

    Returns:
        A scorer that gives 1 for a pass and 0 for a failure.

    Raises:
        InvalidArgumentError: An argument is invalid.

    Example:
        >>> ek.scorers.latency_budget(2000)
    """
    options = SpecOptions(name, field, threshold)
    spec = build_builtin_spec("latency_budget", 1, {"ms": ms}, options)
    return _build_budget_scorer(spec, ("durationMs",), ms, "This call has no recorded duration.")


@validate_arguments
def cost_budget(
    dollars: NonNegativeFloat, *, name: str | None = None, field: str | None = None, threshold: float | None = None
) -> Scorer:
    """Pass when the app call cost at most `dollars`. An unknown cost is a scorer error.

    Args:
        dollars: The maximum cost in US dollars.
        name: The scorer's name, which must be unique in a run. `None` uses `cost_budget`.
        field: Accepted as by every scorer. It does not affect the score, because a budget reads no output.
        threshold: The minimum score that passes. `None` uses the scorer's own pass or fail.

    Returns:
        A scorer that gives 1 for a pass and 0 for a failure.

    Raises:
        InvalidArgumentError: An argument is invalid.

    Example:
        >>> ek.scorers.cost_budget(0.002)
    """
    options = SpecOptions(name, field, threshold)
    unknown_usage_message = (
        "This call's cost is unknown. Record it with ek.record(cost=...), or add its model's price to EVALKIT_PRICES."
    )
    return _build_budget_scorer(
        build_builtin_spec("cost_budget", 1, {"dollars": dollars}, options), ("cost",), dollars, unknown_usage_message
    )


@validate_arguments
def token_budget(
    tokens: PositiveInt, *, name: str | None = None, field: str | None = None, threshold: float | None = None
) -> Scorer:
    """Pass when the app call used at most `tokens` tokens. An unknown token count is a scorer error.

    Args:
        tokens: The maximum sum of input and output tokens.
        name: The scorer's name, which must be unique in a run. `None` uses `token_budget`.
        field: Accepted as by every scorer. It does not affect the score, because a budget reads no output.
        threshold: The minimum score that passes. `None` uses the scorer's own pass or fail.

    Returns:
        A scorer that gives 1 for a pass and 0 for a failure.

    Raises:
        InvalidArgumentError: An argument is invalid.

    Example:
        >>> ek.scorers.token_budget(4000)
    """
    options = SpecOptions(name, field, threshold)
    spec = build_builtin_spec("token_budget", 1, {"tokens": tokens}, options)
    unknown_usage_message = (
        "This call's tokens are unknown. Record them with ek.record(input_tokens=..., output_tokens=...)."
    )
    return _build_budget_scorer(spec, ("inputTokens", "outputTokens"), tokens, unknown_usage_message)


def _build_budget_scorer(
    spec: ScorerSpec, columns: tuple[str, ...], limit: float, unknown_usage_message: str
) -> Scorer:
    usage = pl.sum_horizontal(columns, ignore_nulls=False)
    passed = usage <= limit * (1 + 1e-12)  # A cost is a sum of floats.
    error = pl.when(usage.is_null()).then(pl.lit(unknown_usage_message))
    return ColumnScorer(lambda batch: batch.select(passed=passed, error=error), spec, columns)

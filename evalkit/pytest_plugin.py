"""The pytest plugin. pytest loads it in every session, so evalkit's other modules are imported only on use."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal

import pytest

if TYPE_CHECKING:
    from evalkit.analysis.gates.gate import Gate
    from evalkit.analysis.results.run import Run
    from evalkit.definitions.files import DefinitionSource
    from evalkit.definitions.gates import GateConditions
    from evalkit.services.argument_types import Limit, Names, RunOrFile, ScorersLike
    from evalkit.workspace import Workspace

from evalkit.errors import InvalidArgumentError
from evalkit.services.keywords import reject_unknown_keywords


@pytest.fixture(scope="session")
def evalkit_workspace(pytestconfig: pytest.Config) -> Workspace:
    """The workspace in `$EVALKIT_HOME`, or else in `.evalkit` under pytest's root directory.

    It is kept after the session, so that a failed run can be inspected.
    """
    from evalkit.store.directory import get_default_workspace_path
    from evalkit.workspace import Workspace

    return Workspace(get_default_workspace_path(pytestconfig.rootpath))


@reject_unknown_keywords()
def assert_gate(
    run: Run,
    conditions: GateConditions | DefinitionSource | None = None,
    *,
    min_score: Limit | None = None,
    max_score: Limit | None = None,
    min_pass_rate: Limit | None = None,
    max_errors: int | None = None,
    max_skipped: Limit | None = None,
    baseline: RunOrFile | None = None,
    primary: Names | None = None,
    max_regression: Limit | None = None,
    repeats: Literal["all", "mean", "any"] | None = None,
    allow_dataset_change: bool | None = None,
    rescore_baseline: bool | None = None,
    cluster: str | None = None,
    alpha: float | None = None,
    scorers: ScorersLike | None = None,
    columns: Mapping[str, Any] | None = None,
) -> Gate:
    """Fail the test unless a run passes a gate. The conditions are those of `Workspace.gate`.

    Args:
        run: The run to check.
        conditions: Conditions as a dict, or as the path of a JSON, YAML or TOML file. A keyword that is not `None`
            replaces the same condition for the same scorer.
        min_score: The minimum mean. A limit for a named scorer is in that scorer's units. A general limit from 0 to 1
            is a fraction of each scorer's range, measured from its worst score.
        max_score: The maximum mean, in the scorer's units.
        min_pass_rate: The minimum fraction of cases that pass. A scorer with no threshold fails it.
        max_errors: The maximum number of calls that failed, went unanswered or had a scorer error. A call counts once.
            The default is 0.
        max_skipped: The maximum fraction of cases that a scorer may skip. The default is 0.5, which applies to labels
            only if the gate checks no other scorer.
        baseline: A run or file that `run` must be no worse than.
        primary: The scorers that decide, in addition to any that has its own limit. Errors and regressions of the
            others become notes. The default is every scorer.
        max_regression: The maximum drop from the baseline's mean, whether or not it is significant. Its units are those
            of `min_score`.
        repeats: How a case with repeats passes: on `all` of them (the default), by the fraction that pass (`mean`), or
            on `any`.
        allow_dataset_change: Whether to accept, and exclude, baseline cases that were edited in the dataset or removed
            from it. The default is false.
        rescore_baseline: Whether to rescore the baseline's outputs with the scorers of `run` if the two differ. The
            default is false.
        cluster: A metadata field that groups cases which are not independent.
        alpha: The significance level of the comparison with the baseline. The default is 0.05.
        scorers: For `rescore_baseline`: the scorers of `run` that cannot be imported by name.
        columns: The keywords of `Workspace.import_run`, if `run` or `baseline` is a plain table.

    Returns:
        The gate, which has passed.

    Raises:
        AssertionError: The gate failed. The message lists each reason and the worst cases.
        InvalidArgumentError: `run` is not a `Run`, or a condition is invalid.

    Example:
        >>> assert_gate(run, baseline="main.parquet", min_score=0.8)
    """
    __tracebackhide__ = True
    from evalkit.analysis.results.run import Run
    from evalkit.workspace import Workspace

    if not isinstance(run, Run):
        raise InvalidArgumentError(
            f"assert_gate takes a Run, not a {type(run).__name__}. Look the run up with `ws.get_run` first."
        )
    gate = Workspace(run.stored.store.path).gate(
        run,
        conditions,
        min_score=min_score,
        max_score=max_score,
        min_pass_rate=min_pass_rate,
        max_errors=max_errors,
        max_skipped=max_skipped,
        baseline=baseline,
        primary=primary,
        max_regression=max_regression,
        repeats=repeats,
        allow_dataset_change=allow_dataset_change,
        rescore_baseline=rescore_baseline,
        cluster=cluster,
        alpha=alpha,
        scorers=scorers,
        columns=columns,
    )
    if not gate.passed:
        raise AssertionError(repr(gate))
    return gate

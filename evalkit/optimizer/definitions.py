"""The settings of a search, and the stored state from which it resumes after an interruption."""

from typing import Any, Literal

from pydantic import Field

from evalkit.definitions.base import Definition
from evalkit.definitions.requests import MAX_CONCURRENCY, Name

StopReason = Literal["targetScore", "noFailures", "maxIterations", "patience", "maxCalls", "maxCost"]
LIMIT_FIELDS = frozenset({"max_iterations", "target_score", "patience", "max_calls", "max_cost"})


class SearchSettings(Definition):
    """The validated options of `Workspace.optimize`, which documents them."""

    model: Name | None = None
    model_settings: dict[str, Any] | None = None
    holdout: float = Field(0.4, gt=0, lt=1)
    seed: int = 0
    cluster: Name | None = None
    max_iterations: int = Field(10, ge=1)
    target_score: float | None = Field(None, gt=0, le=1)
    patience: int = Field(3, ge=1)
    max_calls: int | None = Field(None, ge=1)
    max_cost: float | None = Field(None, gt=0, allow_inf_nan=False)
    concurrency: int = Field(16, ge=1, le=MAX_CONCURRENCY)
    dry_run: bool = False
    publish: bool = False


class TrialResult(Definition):
    """The score and usage of one prompt's run."""

    run_id: str
    number: int
    score: float
    """The weighted score, over the cases where it is known."""
    calls: int
    cost: float | None
    """The cost of the app and the judges in US dollars, or None if the app's cost is unknown."""


class SearchStep(Definition):
    """The original prompt or one proposal. A step with neither `rejection` nor `run` is pending."""

    messages: list[dict[str, str]] = []
    proposer: str | None = None
    reasoning: str | None = None
    rejection: str | None = None
    proposal_cost: float | None = 0.0
    run: TrialResult | None = None


class SearchState(Definition):
    """The progress of one search. The field names are stored keys."""

    search_id: str
    slug: str
    held_out_keys: list[str]
    """A hash of each held-out input, which later searches use to detect overlapping held-out cases."""
    steps: list[SearchStep]
    """The original prompt, followed by one step per iteration."""
    setup_calls: int = 0
    """The number of model calls that prepared the scorers, such as for G-Eval's evaluation steps."""
    limits: dict[str, Any] = {}
    stop_reason: StopReason | None = None
    look: int = 0
    """The 1-based count of searches that have used these held-out cases, or 0 until this one does.

    It is set before the held-out runs start, and the winner is final from then on.
    """
    held_out_runs: list[TrialResult] = []
    finding: dict[str, Any] | None = None
    """The summary row of the held-out comparison, with its `sentence`."""

    @property
    def best_iteration(self) -> int:
        """The iteration with the highest score; the earliest, on a tie."""
        scores = {iteration: round(step.run.score, 9) for iteration, step in enumerate(self.steps) if step.run}
        return max(scores, key=scores.__getitem__, default=0)

    @property
    def runs(self) -> list[TrialResult]:
        return [*(step.run for step in self.steps if step.run), *self.held_out_runs]

    @property
    def calls(self) -> int:
        """The total number of calls to the app, the judges and the proposer."""
        return self.setup_calls + sum(run.calls for run in self.runs) + len(self.steps) - 1

    @property
    def cost(self) -> float | None:
        """The total cost in US dollars, or None if any component is unknown."""
        costs = [*(run.cost for run in self.runs), *(step.proposal_cost for step in self.steps)]
        return None if None in costs else sum(filter(None, costs))

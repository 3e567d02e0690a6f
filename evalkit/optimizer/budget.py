"""The stop conditions of a search. A budget reserves the calls and cost of the held-out comparison."""

from evalkit.analysis.statistics import TIE_TOLERANCE
from evalkit.errors import ConfigurationError, InvalidArgumentError
from evalkit.llm.connection import split_model_name
from evalkit.optimizer.definitions import SearchSettings, SearchState, StopReason
from evalkit.optimizer.splits import DatasetSplit
from evalkit.optimizer.trials import TrialRunner
from evalkit.tracing.pricing import compute_cost


class SearchLimits:
    """Validates the budgets of a search, and decides when it stops."""

    def __init__(self, settings: SearchSettings, split: DatasetSplit, trials: TrialRunner, proposer: str) -> None:
        self._settings, self._proposer = settings, split_model_name(proposer)
        self._models = list(filter(None, (proposer, trials.model, *trials.scorer_models.values())))
        self._search_case_count = len(split.search_case_ids)
        # The reserve covers one more proposal, its trial, and both held-out runs.
        self._reserved_cases = self._search_case_count + 2 * len(split.held_out_case_ids)
        self._calls_per_case = 1 + len(trials.scorer_models)
        self._reserved_calls = 1 + self._reserved_cases * self._calls_per_case
        self._min_calls = trials.setup_calls + self._search_case_count * self._calls_per_case + self._reserved_calls

    def validate_budgets(self) -> None:
        """Raise if `max_calls` is too small for one candidate, or `max_cost` is set and a price is unknown."""
        max_calls = self._settings.max_calls
        if max_calls is not None and max_calls < self._min_calls:
            judge_clause = ", including judge calls" if self._calls_per_case > 1 else ""
            raise InvalidArgumentError(
                f"The original, one candidate and the held-out comparison take {self._min_calls:,} calls"
                f"{judge_clause}, and max_calls is {max_calls:,}. Raise max_calls, or use a smaller dataset."
            )
        for model in self._models if self._settings.max_cost is not None else ():
            if compute_cost(*split_model_name(model), 1, 1) is None:
                raise ConfigurationError(
                    f"The price of {model} is unknown, so max_cost cannot be enforced. Add the price to "
                    "EVALKIT_PRICES, or use max_calls instead."
                )

    def get_stop_reason(self, search: SearchState, *, has_failures: bool) -> StopReason | None:
        """Return the first stop condition that `search` meets, or None if it may continue."""
        settings, best_score = self._settings, max(run.score for run in search.runs)
        if settings.target_score is not None and best_score >= settings.target_score - TIE_TOLERANCE:
            return "targetScore"
        if not has_failures:
            return "noFailures"
        if len(search.steps) - 1 >= settings.max_iterations:
            return "maxIterations"
        # `patience` counts only this proposer's failed proposals, so switching to another one resets it.
        failed_proposers = [split_model_name(str(step.proposer)) for step in search.steps[search.best_iteration + 1 :]]
        if failed_proposers.count(self._proposer) >= settings.patience:
            return "patience"
        if settings.max_calls is not None and search.calls + self._reserved_calls > settings.max_calls:
            return "maxCalls"
        if settings.max_cost is not None and self._estimate_cost_after_next_iteration(search) > settings.max_cost:
            return "maxCost"
        return None

    def _estimate_cost_after_next_iteration(self, search: SearchState) -> float:
        """Assume that the next proposal and each remaining run cost as much as the most expensive so far."""
        if search.cost is None:
            raise InvalidArgumentError(
                "The app or the proposer reports no cost, so max_cost cannot be enforced. Repeat the call with "
                "max_calls instead to resume the search."
            )
        cost_per_case = max(run.cost or 0 for run in search.runs) / self._search_case_count
        return (
            search.cost + max(step.proposal_cost or 0 for step in search.steps) + cost_per_case * self._reserved_cases
        )

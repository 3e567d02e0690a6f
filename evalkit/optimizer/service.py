"""`ws.optimize`: repeatedly revises and scores the best prompt, then tests the winner once on held-out cases."""

from evalkit import llm
from evalkit.analysis.results.run import Run
from evalkit.display.live import show_live_display
from evalkit.errors import InvalidArgumentError
from evalkit.evaluations.service import EvaluationRef, Evaluations
from evalkit.optimizer.budget import SearchLimits
from evalkit.optimizer.definitions import LIMIT_FIELDS, SearchSettings, SearchState, SearchStep, TrialResult
from evalkit.optimizer.holdout import HoldoutComparison
from evalkit.optimizer.proposals import dump_messages, propose_revision
from evalkit.optimizer.results import Optimization
from evalkit.optimizer.search_store import SearchStore
from evalkit.optimizer.splits import split_dataset
from evalkit.optimizer.trials import TrialRunner
from evalkit.optimizer.views import build_progress_blocks
from evalkit.prompts import registry
from evalkit.prompts.prompt import Prompt
from evalkit.store.catalog import find_run
from evalkit.store.directory import Store
from evalkit.store.run import StoredRun
from evalkit.values import compute_digest


def optimize_prompt(
    store: Store,
    evaluations: Evaluations,
    prompt: Prompt | int | str,
    evaluation: EvaluationRef,
    settings: SearchSettings,
    progress: bool | None,
) -> Optimization:
    """Start or resume a search, and return its result. `Workspace.optimize` documents the arguments."""
    if settings.dry_run and settings.publish:
        raise InvalidArgumentError(
            "dry_run=True saves no version, so there is none to publish. Remove dry_run or publish."
        )
    if isinstance(prompt, Prompt) and prompt.version is None:
        raise InvalidArgumentError(
            f"The prompt {prompt.label} is not a saved version. Save it with ws.prompts.add first."
        )
    original = registry.load_prompt(
        store, *((prompt.slug, prompt.version) if isinstance(prompt, Prompt) else (prompt,))
    )
    optimizer = _Optimizer(store, TrialRunner(store, evaluations, evaluation, original, settings.concurrency), settings)
    search_store = optimizer.search_store
    with (
        search_store.acquire_search(),
        show_live_display(lambda: build_progress_blocks(search_store.state, optimizer.trials.current_run), progress),
    ):
        try:
            if not search_store.state.look:
                optimizer.run_search()
            if search_store.state.best_iteration and search_store.state.finding is None:
                optimizer.evaluate_on_holdout()
        except KeyboardInterrupt as interrupt:  # Replaces the run's note, because recovery would finish only one run.
            interrupt.__notes__ = ["The search has stopped and its finished calls are saved. Repeat it to resume."]
            raise
    return Optimization(search_store.state, settings, original, optimizer.save_winner(), optimizer.build_comparison)


class _Optimizer:
    """The phases of one search. The constructor validates everything before the first model call."""

    def __init__(self, store: Store, trials: TrialRunner, settings: SearchSettings) -> None:
        self.store, self.trials, self.settings = store, trials, settings
        if (proposer := settings.model or trials.model) is None:
            raise InvalidArgumentError(
                f"The prompt {trials.original.label} has no model to use as the proposer. Pass model=."
            )
        self.proposer = proposer
        llm.check_connection(proposer)
        self.split = split_dataset(store, trials.dataset_version_id, settings)
        self.limits = SearchLimits(settings, self.split, trials, proposer)
        self.limits.validate_budgets()
        trials.validate_messages(None)
        trials.prepare_scorers()
        # The ID omits the limits and the proposer, so that changing them allows no second held-out test.
        identity = [trials.identity, settings.seed, settings.holdout, settings.cluster]
        initial_state = SearchState(
            search_id=f"s_{compute_digest(identity)[:12]}",
            slug=trials.original.slug,
            setup_calls=trials.setup_calls,
            held_out_keys=self.split.held_out_keys,
            steps=[SearchStep(messages=dump_messages(trials.original))],
        )
        self.search_store = SearchStore(store, initial_state)

    def run_search(self) -> None:
        """Alternate between scoring and proposing until a stop condition is met."""
        search_store, settings = self.search_store, self.settings
        search_store.update_state(
            limits=settings.model_dump(by_alias=False, include=set(LIMIT_FIELDS)), stop_reason=None
        )
        while True:
            *finished_steps, last_step = search_store.state.steps
            if last_step.run is None and last_step.rejection is None:
                search_store.update_state(
                    steps=[*finished_steps, last_step.replace(run=self._score_iteration(len(finished_steps)))]
                )
            best_run = self._get_iteration_run(search_store.state.best_iteration)
            failing_indices = self.trials.compute_weighted_scores(best_run).failing_indices
            if reason := self.limits.get_stop_reason(search_store.state, has_failures=len(failing_indices) > 0):
                return search_store.update_state(stop_reason=reason)
            step = propose_revision(search_store.state, best_run, failing_indices, self.trials, self.proposer, settings)
            search_store.update_state(steps=[*search_store.state.steps, step])

    def evaluate_on_holdout(self) -> None:
        """Run the original and the winner on the held-out cases, and store their comparison."""
        if not self.search_store.state.look:
            self.search_store.record_holdout_use()
        search = self.search_store.state
        runs = [
            self.trials.run_trial(messages, self.split.held_out_case_ids, search.search_id, label, held_out=True)
            for label, messages in (
                ("original, held out", None),
                ("winner, held out", search.steps[search.best_iteration].messages),
            )
        ]
        self.search_store.update_state(held_out_runs=runs)
        self.search_store.update_state(finding=self.build_comparison().finding)

    def build_comparison(self) -> HoldoutComparison:
        search = self.search_store.state
        runs = [Run(find_run(self.store, trial.run_id)) for trial in search.held_out_runs]
        return HoldoutComparison(
            runs, self.trials.weights, search.look, self.settings.cluster, self.split.clusters, search.finding
        )

    def save_winner(self) -> Prompt | None:
        """Save and return the winner, or only return it in a dry run. Repeating a search returns the same version."""
        search, original = self.search_store.state, self.trials.original
        if search.finding is None:
            return None
        step = search.steps[search.best_iteration]
        lineage = {
            "parentVersion": original.version,
            "searchId": search.search_id,
            "evaluation": self.trials.evaluation_name,
            "datasetVersionId": self.trials.dataset_version_id,
            "seed": self.settings.seed,
            "proposer": step.proposer,
            "iteration": search.best_iteration,
            "runId": step.run and step.run.run_id,
            "heldOutRunIds": [run.run_id for run in search.held_out_runs],
            "heldOut": {name: search.finding[name] for name in ("n", "delta", "low", "high", "alpha", "verdict")},
        }
        note = f"Optimized from version {original.version}. On held-out cases: {search.finding['verdict']}."
        draft = Prompt.create_draft(
            original.slug, step.messages, model=original.model, settings=original.settings, note=note, lineage=lineage
        )
        if self.settings.dry_run:
            return draft
        should_publish = self.settings.publish and search.finding["verdict"] == "better"
        return registry.save_prompt(self.store, draft, publish=should_publish)

    def _score_iteration(self, iteration: int) -> TrialResult:
        search = self.search_store.state
        messages = search.steps[iteration].messages if iteration else None
        label = f"candidate {iteration}" if iteration else "original"
        return self.trials.run_trial(messages, self.split.search_case_ids, search.search_id, label)

    def _get_iteration_run(self, iteration: int) -> Run:
        """Return the run of an iteration, executing it again if it was deleted."""
        trial = self.search_store.state.steps[iteration].run
        if trial is None or not StoredRun(self.store, trial.run_id).exists:
            trial = self._score_iteration(iteration)
        return Run(StoredRun(self.store, trial.run_id))

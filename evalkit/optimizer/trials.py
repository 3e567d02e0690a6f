"""Scores a candidate prompt as an ordinary run, with a request key that prevents repeated calls on resumption."""

import copy
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from evalkit.analysis.results.run import Run
from evalkit.analysis.run_scores import RunScores
from evalkit.apps.base import App
from evalkit.apps.prompt_app import PromptApp
from evalkit.definitions.requests import PromptOverride, RunRequest
from evalkit.definitions.run_metadata import RunMetadata
from evalkit.errors import InvalidArgumentError, RunStateError
from evalkit.evaluations.service import EvaluationRef, Evaluations
from evalkit.execution.planning import RuntimeArguments
from evalkit.execution.recovery import prepare_recovery
from evalkit.execution.selection import resolve_dataset_version
from evalkit.execution.startup import start_run
from evalkit.optimizer.definitions import TrialResult
from evalkit.optimizer.holdout import WeightedScores
from evalkit.prompts.prompt import Prompt
from evalkit.prompts.snapshots import snapshot_prompts
from evalkit.scorers.base import Scorer
from evalkit.scorers.builtin.similarity import SimilarityScorer
from evalkit.scorers.judges.base import Judge
from evalkit.scorers.resolution import prepare_scorer
from evalkit.services.runs import execute_run
from evalkit.store.cases import scan_cases
from evalkit.store.directory import Store
from evalkit.store.run import StoredRun
from evalkit.values import decode_column

Messages = list[dict[str, str]]
RESUME_HINT = "Fix the cause, then repeat the call to resume the search."


class TrialRunner:
    """Runs an evaluation with candidate messages for one prompt.

    If the evaluation has an app, that app is called, and receives the candidate from `ek.prompts.get`. In all methods,
    `messages=None` stands for the original prompt.
    """

    def __init__(
        self, store: Store, evaluations: Evaluations, evaluation: EvaluationRef, original: Prompt, concurrency: int
    ) -> None:
        definition = evaluations.get(evaluation)
        self._store, self._concurrency = store, concurrency
        self.evaluation_name, self.original = definition.name, original
        self.dataset_id, self.dataset_version_id = resolve_dataset_version(
            store, definition.dataset_id, definition.dataset_version_id
        )
        self.scorers = evaluations.scorers(evaluation)
        self.setup_calls = sum(scorer.needs_preparation for scorer in self.scorers)
        """The number of model calls that `prepare_scorers` makes."""
        criteria = zip(self.scorers, definition.eval_config.criteria, strict=True)
        self.weights = {scorer.name: criterion.weight for scorer, criterion in criteria}
        self.scorer_models = {scorer.name: model for scorer in self.scorers if (model := _get_scorer_model(scorer))}
        """The model of each scorer that calls one, by scorer name."""
        prompt_app = PromptApp(original.slug, version=original.version)
        self.app: App = prompt_app if definition.app_id is None else evaluations.app(evaluation)
        if isinstance(self.app, PromptApp) and self.app.slug != original.slug:
            raise InvalidArgumentError(
                f'The app of "{definition.name}" is the prompt "{self.app.slug}", not "{original.slug}".'
            )
        overrides = {original.slug: PromptOverride(version=original.version)}
        snapshot = snapshot_prompts(store, overrides, None, use_recorded=False, app=self.app.spec)
        self._prompt_config = RunMetadata.from_stored(snapshot).prompt_config
        if isinstance(self.app, PromptApp):
            self._prompt_config = {original.slug: self._prompt_config[original.slug]}
        self.model: str | None = self._prompt_config[original.slug]["model"]
        self.current_run: StoredRun | None = None
        """The run that is executing, or else the most recent one."""

    def prepare_scorers(self) -> None:
        """Finalize the scorer versions, which are part of `identity`. G-Eval calls its model for this."""
        self.scorers = [prepare_scorer(self._store, scorer) for scorer in self.scorers]

    @property
    def identity(self) -> dict[str, Any]:
        """Everything that determines a score, other than the candidate. It is hashed into the search ID."""
        return {
            "app": self.app.spec.version,
            "prompts": {slug: snapshot | {"overridden": None} for slug, snapshot in self._prompt_config.items()},
            "dataset": self.dataset_version_id,
            "metrics": [(scorer.name, scorer.version, self.weights[scorer.name]) for scorer in self.scorers],
        }

    def validate_messages(self, messages: Messages | None) -> None:
        """Raise if the app can determine, without a call, that `messages` cannot be rendered for some case."""
        self.app.validate_inputs(lambda: self._inputs, self._build_prompt_config(messages))

    def run_trial(
        self, messages: Messages | None, case_ids: list[str], search_id: str, label: str, *, held_out: bool = False
    ) -> TrialResult:
        """Start, recover or reuse the run that has this `search_id` and `label`, and return its score and usage."""
        case_fields = {"datasetId": self.dataset_id, "datasetVersionId": self.dataset_version_id, "caseIds": case_ids}
        name_fields = {"name": f"{self.original.slug} {label}", "tags": ["optimize", search_id]}
        request = RunRequest.parse(case_fields | name_fields | {"requestKey": f"{search_id} {label}"})
        run = self._execute_run(
            request, messages, list(map(_disable_score_reuse, self.scorers)) if held_out else self.scorers
        )
        scores = self.compute_weighted_scores(run)
        values = scores.values
        must_succeed = messages is None or held_out  # Otherwise a prompt on which every call fails scores 0.
        # A run that the provider stopped, such as by an exhausted quota, also has the status `failed`.
        has_only_errors = scores.is_app_error.any() and (scores.is_app_error | scores.is_unknown).all()
        if run.status == "failed" and not must_succeed and has_only_errors:
            values = np.zeros(1)
        elif run.status not in ("completed", "partial") or np.isnan(values).mean() > 0.5:
            cause = run.stored.stored_record.typed_metadata.stop_reason or next(
                iter(run.errors["message"]), "It did not finish."
            )
            raise RunStateError(f"{run.label} could not be scored. {cause}\n{RESUME_HINT}")
        call_count, cost = self._measure_usage(run.stored)
        return TrialResult(
            run_id=run.id, number=run.number, score=float(np.nanmean(values)), calls=call_count, cost=cost
        )

    def compute_weighted_scores(self, run: Run) -> WeightedScores:
        return WeightedScores(RunScores(run.stored), self.weights)

    def _measure_usage(self, run: StoredRun) -> tuple[int, float | None]:
        """Return the number of app and judge calls in `run`, and their cost, or None if the app reports none."""
        results = run.read_results(["attempt", "cost", "stage"])
        scores = run.read_scores(["scorer", "details", "error", "reusedFrom"]).filter(pl.col("reusedFrom").is_null())
        # A score that needed no model call, such as a skip, has neither details nor an error.
        model_scores = scores.filter(
            pl.col("scorer").is_in(list(self.scorer_models)), pl.coalesce("details", "error").is_not_null()
        )
        scoring_cost = scores["details"].str.json_path_match("$.cost").cast(pl.Float64, strict=False).sum()
        is_priced = results["cost"].count() > 0 or not (results["stage"] == "completed").any()
        cost = float(results["cost"].sum()) + float(scoring_cost) if is_priced else None
        return int(results["attempt"].sum()) + model_scores.height, cost

    def _execute_run(self, request: RunRequest, messages: Messages | None, scorers: Sequence[Scorer]) -> Run:
        app, config = self.app, self._build_prompt_config(messages)
        if isinstance(app, PromptApp):  # The messages go in the app's settings, so a rerun or recovery can rebuild it.
            app_settings: dict[str, Any] = app.spec.settings | {"version": self.original.version, "messages": messages}
            app = PromptApp(**app_settings)
        runner = start_run(
            self._store, request, RuntimeArguments(app, scorers, metadata=RunMetadata(prompt_config=config).dump())
        )
        self.current_run = runner.run
        if runner.lock is None and (record := runner.run.record).status != "completed":
            if record.status == "cancelled":
                raise RunStateError(f"{record.label} was cancelled. Delete that run to resume the search.")
            # A search calls the app on each input many times, so retrying an ambiguous call is safe.
            runner = prepare_recovery(runner.run, app=app, scorers=scorers, retry_errors=True, retry_ambiguous=True)
        if runner.lock is not None:
            # Concurrency is not in the request, so that changing it does not conflict with the request key.
            runner.run.update_record(
                lambda record: record.replace(plan=record.plan.replace(concurrency=self._concurrency))
            )
        return execute_run(runner, progress=False)

    def _build_prompt_config(self, messages: Messages | None) -> dict[str, Any]:
        if messages is None:
            return dict(self._prompt_config)
        slug = self.original.slug
        return {
            **self._prompt_config,
            slug: self._prompt_config[slug] | {"version": None, "messages": messages, "overridden": True},
        }

    @functools.cached_property
    def _inputs(self) -> list[tuple[str, Any]]:
        rows = scan_cases(self._store, self.dataset_version_id).select("datasetCaseId", "input", "inputType").collect()
        return list(zip(rows["datasetCaseId"], decode_column(rows["input"], rows["inputType"]), strict=True))


def _get_scorer_model(scorer: Scorer) -> str | None:
    """Return the name of the hosted model that `scorer` calls, if any."""
    if isinstance(scorer, SimilarityScorer) and not scorer.spec.settings["model"].startswith("local/"):
        return str(scorer.spec.settings["model"])
    return scorer.model.model if isinstance(scorer, Judge) else None


def _disable_score_reuse(scorer: Scorer) -> Scorer:
    """Return a copy that reuses no scores. The original's low scores may be noise that prompted the search."""
    copied = copy.copy(scorer)
    copied.spec = scorer.spec.replace(reusable=False)
    return copied

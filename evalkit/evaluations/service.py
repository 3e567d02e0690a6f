"""`ws.evaluations`: saves evaluations, runs them, and reads their results."""

import copy
import inspect
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import polars as pl

from evalkit import scorers as builtins
from evalkit.analysis.results.run import Run
from evalkit.apps.base import App
from evalkit.definitions.files import DefinitionSource, load_definition
from evalkit.definitions.requests import DEFAULT_CONCURRENCY, DEFAULT_REPEATS, Reference, ScorerReference
from evalkit.definitions.run_metadata import METADATA_KEYS, RunMetadata
from evalkit.errors import InvalidArgumentError, NotFoundError, VersionMismatchError
from evalkit.evaluations.definitions import Criterion, Evaluation, LlmConfig
from evalkit.evaluations.results import EvaluationResult
from evalkit.execution.selection import resolve_dataset_version
from evalkit.prompts.prompt import Prompt
from evalkit.scorers import resolution
from evalkit.scorers.base import Scorer
from evalkit.services.argument_types import AppLike, CaseSelection, DatasetRef, ExceptionTypes, ExecutorLike
from evalkit.services.keywords import reject_unknown_keywords, validate_method_keywords
from evalkit.services.references import ReferenceResolver
from evalkit.services.runs import build_request, create_run
from evalkit.store.catalog import RunRef, find_run, list_runs
from evalkit.store.registry import Registry

EvaluationRef = Evaluation | Reference
"""A saved `Evaluation`, or its name or number. `name@2` is an earlier version."""

_LIST_SCHEMA: dict[str, Any] = {
    "number": pl.Int64,
    **dict.fromkeys(("name", "promptId", "appId", "datasetId"), pl.String),
    "metrics": pl.List(pl.String),
    "threshold": pl.Float64,
}


@validate_method_keywords
class Evaluations:
    """The workspace's saved evaluations, available as `ws.evaluations`.

    Args:
        resolver: The workspace's resolver of app and scorer references.
    """

    def __init__(self, resolver: ReferenceResolver) -> None:
        self._resolver = resolver
        self._store = resolver.store
        self._registry = Registry(self._store, "evaluation")

    def create(
        self,
        source: Evaluation | DefinitionSource,
        *,
        name: str | None = None,
        prompt: Prompt | Reference | None = None,
        app: AppLike | None = None,
    ) -> Evaluation:
        """Validate and save an evaluation. If its name already exists, it becomes the newest version.

        Args:
            source: An `Evaluation`, a dict, or the path of a JSON, YAML or TOML file.
            name: The name to save it under. `None` uses the `name` in `source`.
            prompt: The managed prompt to evaluate, or its slug or number. It replaces `promptId` and `appId`.
            app: The app to evaluate. It replaces `promptId` and `appId`. An app that was defined in a notebook is
                known only to this `Workspace` object, so elsewhere pass it to `run`.

        Returns:
            The saved evaluation.

        Raises:
            InvalidArgumentError: It has no name, has neither a prompt nor an app, or has two criteria with one name.
            NotFoundError: The prompt, app, dataset or a metric does not exist.

        Example:
            >>> ws.evaluations.create("evaluation.json", name="support", prompt="answer")
        """
        fields = load_definition(Evaluation, source).dump() | ({} if name is None else {"name": name})
        app_reference = None if app is None else self._resolver.make_app_reference(app)
        if prompt is not None or app is not None:
            app_id = app_reference["spec"]["name"] if isinstance(app_reference, dict) else app_reference
            fields |= {"promptId": prompt.slug if isinstance(prompt, Prompt) else prompt, "appId": app_id}
        definition = Evaluation.parse(fields, "The evaluation")
        if (name := definition.name) is None:
            raise InvalidArgumentError('The evaluation needs a name. Pass name=, or set "name" in the definition.')
        if definition.prompt_id is not None:
            definition = definition.replace(prompt_id=self._resolve_prompt_slug(definition.prompt_id))
        elif definition.app_id is None:
            raise InvalidArgumentError(
                'The evaluation needs a prompt or an app. Pass prompt= or app=, or set "promptId" or "appId".'
            )
        else:
            self._resolver.load_app(app_reference or definition.app_id)
        resolve_dataset_version(self._store, definition.dataset_id, definition.dataset_version_id)
        self._get_weights(definition)  # Validates the metrics and their names.
        self._registry.save(name, {"definition": definition.dump(), "app": app_reference})
        return definition

    def list(self, *, prompt: Reference | None = None) -> pl.DataFrame:
        """List the saved evaluations.

        Args:
            prompt: A prompt's slug or number, to list only its evaluations. `None` lists all.

        Returns:
            A row for each, with `number`, `name`, `promptId`, `appId`, `datasetId`, `metrics` and `threshold`.

        Raises:
            NotFoundError: `prompt` does not exist.
        """
        rows = []
        for entry in self._registry.list_entries():
            definition = Evaluation.parse(entry.get_version().body["definition"])
            references = (definition.prompt_id, definition.app_id, definition.dataset_id)
            ids = (None if reference is None else str(reference) for reference in references)
            metric_names = [*map(_format_criterion, definition.eval_config.criteria)]
            rows.append((entry.number, entry.name, *ids, metric_names, definition.eval_config.threshold))
        table = pl.DataFrame(rows, _LIST_SCHEMA, orient="row")
        return table if prompt is None else table.filter(promptId=self._resolve_prompt_slug(prompt))

    def get(self, evaluation: EvaluationRef) -> Evaluation:
        """Load the definition of a saved evaluation.

        Args:
            evaluation: Its name or number, or `name@2` for an earlier version.

        Returns:
            The definition.

        Raises:
            NotFoundError: `evaluation` does not exist.
        """
        return Evaluation.parse(self._read_body(evaluation)["definition"])

    def delete(self, evaluation: EvaluationRef) -> None:
        """Delete a saved evaluation. Its runs are not affected.

        Args:
            evaluation: A saved `Evaluation`, or its name or number.

        Raises:
            NotFoundError: `evaluation` does not exist.
        """
        self._registry.delete(_get_reference(evaluation))

    def app(self, evaluation: EvaluationRef) -> App:
        """Load an evaluation's app, to use in other runs.

        Args:
            evaluation: A saved `Evaluation`, or its name or number.

        Returns:
            Its app, or its prompt as a `PromptApp`.

        Raises:
            EvalkitError: `evaluation` does not exist, or its app cannot be imported.
        """
        definition, app_reference = self.get(evaluation), self._read_body(evaluation)["app"]
        return self._resolver.load_app(app_reference or definition.app_id or f"prompt:{definition.prompt_id}")

    def scorers(self, evaluation: EvaluationRef) -> Sequence[Scorer]:
        """Load an evaluation's metrics, to use in other runs. No model is called.

        Args:
            evaluation: A saved `Evaluation`, or its name or number.

        Returns:
            A scorer for each criterion, with the criterion's name and field.

        Raises:
            NotFoundError: `evaluation` or a metric does not exist.
            InvalidArgumentError: A metric has no range, or sets a different `field` than its criterion.
        """
        definition = self.get(evaluation)
        return [self._load_scorer(criterion, definition.llm_config) for criterion in definition.eval_config.criteria]

    @reject_unknown_keywords("An evaluation has its own metrics. To add scorers to its run, use ws.score.")
    def run(
        self,
        evaluation: EvaluationRef,
        *,
        app: AppLike | None = None,
        dataset: DatasetRef | None = None,
        name: str | None = None,
        cases: CaseSelection | None = None,
        sample: int | None = None,
        seed: int = 0,
        repeats: int = DEFAULT_REPEATS,
        concurrency: int = DEFAULT_CONCURRENCY,
        timeout: float | None = None,
        rate_limit: float | None = None,
        retry_on: ExceptionTypes | None = None,
        request_key: str | None = None,
        input_overrides: Mapping[str, Any] | None = None,
        prompt_overrides: Mapping[str, Any] | None = None,
        tags: Sequence[str] | str = (),
        executor: ExecutorLike | None = None,
        progress: bool | None = None,
    ) -> EvaluationResult:
        """Execute a saved evaluation as an ordinary run, which records the current weights and threshold.

        Args:
            evaluation: A saved `Evaluation`, or its name or number.
            app: Another app for this run. `None` uses the evaluation's app or prompt.
            dataset: Another dataset for this run. `None` uses the evaluation's.
            name: The run's name. The default is the evaluation's name.
            cases: The cases to run: a list of IDs, a frame with `datasetCaseId`, or a polars filter. `None` runs all.
            sample: The number of cases to draw at random. `None` runs every selected case.
            seed: The seed of `sample`.
            repeats: App calls for each case.
            concurrency: Concurrent calls, for the app and for each scorer.
            timeout: Seconds for one app call. `None` uses the app's own timeout, if it has one.
            rate_limit: App calls per second. `None` uses the app's own rate limit, if it has one.
            retry_on: Exception types that are safe to retry.
            request_key: An idempotency key. The same key with the same request returns the original run's result.
            input_overrides: Keys to merge over each case's input.
            prompt_overrides: Another `version` or `model` for each managed prompt, by slug.
            tags: Tags for the run.
            executor: A `concurrent.futures.Executor` or a Dask client for function apps and function scorers. `None`
                runs them in this process.
            progress: Whether to display progress. `None` enables it in terminals and notebooks.

        Returns:
            The weighted result. A failed call or score is recorded in it and does not raise.

        Raises:
            NotFoundError: `evaluation` does not exist.
            ConflictError: `request_key` belongs to a different request.
            EvalkitError: An argument is invalid, or the prompt has a variable that the dataset lacks.

        Example:
            >>> ws.evaluations.run("support").score
        """
        entry, version = self._registry.resolve_reference(_get_reference(evaluation))
        definition = Evaluation.parse(version.body["definition"])
        request, arguments = build_request(
            self._store,
            app=self.app(evaluation) if app is None else app,
            dataset=definition.dataset_id if dataset is None else dataset,
            dataset_version_id=definition.dataset_version_id if dataset is None else None,
            scorers=self.scorers(evaluation),
            name=name or entry.name,
            cases=cases,
            sample=sample,
            seed=seed,
            repeats=repeats,
            concurrency=concurrency,
            timeout=timeout,
            rate_limit=rate_limit,
            retry_on=retry_on,
            request_key=request_key,
            input_overrides=input_overrides,
            prompt_overrides=prompt_overrides,
            tags=tags,
            executor=executor,
        )
        weights, threshold = self._get_weights(definition), definition.eval_config.threshold
        metadata = RunMetadata(
            evaluation={"name": entry.name, "number": entry.number, "weights": weights, "threshold": threshold}
        )
        run = create_run(self._store, request, replace(arguments, metadata=metadata.dump()), progress)
        return EvaluationResult(entry.name, run, weights, threshold)

    def result(self, evaluation: EvaluationRef, run: RunRef | None = None) -> EvaluationResult:
        """Compute an evaluation's result from an existing run.

        Args:
            evaluation: A saved `Evaluation`, or its name or number.
            run: A `Run`, or its ID, number or name. `None` selects the evaluation's newest run. A run that the
                evaluation created keeps the weights and threshold that it recorded. Any other run must have the same
                versions of the evaluation's metrics.

        Returns:
            The weighted result.

        Raises:
            NotFoundError: `evaluation` or `run` does not exist, or the run lacks a metric.
            VersionMismatchError: The run has a different version of a metric.
        """
        entry, _ = self._registry.resolve_reference(_get_reference(evaluation))
        if run is None:
            number = pl.col("metadata").str.json_path_match(f"$.{METADATA_KEYS['evaluation']}.number")
            if not (run_ids := list_runs(self._store).filter(number == str(entry.number))["runId"].to_list()):
                raise NotFoundError(f'The evaluation "{entry.name}" has no run yet. Run it first.')
            run = run_ids[0]
        selected_run = Run(find_run(self._store, run))
        recorded = selected_run.stored.stored_record.typed_metadata.evaluation
        if recorded.get("number") == entry.number:
            return EvaluationResult(entry.name, selected_run, recorded["weights"], recorded["threshold"])
        definition = self.get(evaluation)
        _validate_scorer_versions(entry.name, self.scorers(evaluation), selected_run)
        return EvaluationResult(
            entry.name, selected_run, self._get_weights(definition), definition.eval_config.threshold
        )

    def _read_body(self, evaluation: EvaluationRef) -> dict[str, Any]:
        return self._registry.resolve_reference(_get_reference(evaluation))[1].body

    def _resolve_prompt_slug(self, prompt: Reference) -> str:
        return Registry(self._store, "prompt").get(prompt).name

    def _get_weights(self, definition: Evaluation) -> dict[str, float]:
        weights: dict[str, float] = {}
        for criterion in definition.eval_config.criteria:
            _, name = self._resolve_criterion(criterion, definition.llm_config)
            if name in weights:
                raise InvalidArgumentError(f'Two criteria are named "{name}". Set a unique "name" on one of them.')
            weights[name] = criterion.weight
        return weights

    def _load_scorer(self, criterion: Criterion, llm_config: LlmConfig) -> Scorer:
        reference, name = self._resolve_criterion(criterion, llm_config)
        scorer = copy.copy(self._resolver.load_scorer(reference))
        if scorer.spec.range is None:
            raise InvalidArgumentError(
                f'The metric "{name}" has no range, so it cannot be weighted. Set one with @ek.scorer(range=...).'
            )
        if (field := _get_output_field(criterion)) and scorer.spec.field != field:
            scorer = resolution.resolve_latest_scorer(self._store, scorer.spec.replace(field=field, saved_as=None))
            if scorer.spec.field != field:
                raise InvalidArgumentError(
                    f'The metric "{name}" sets its own field. Pass field="{field}" where the scorer is defined.'
                )
        scorer.spec = scorer.spec.replace(name=name)
        return scorer

    def _resolve_criterion(self, criterion: Criterion, llm_config: LlmConfig) -> tuple[ScorerReference, str]:
        """Return the criterion's scorer reference, with `llm_config` and its field applied, and its score name."""
        reference, field = criterion.metric, _get_output_field(criterion)
        if isinstance(reference, str) and resolution.classify_scorer_name(self._store, reference) == "builtin":
            reference = {"type": reference}
        if isinstance(reference, dict):
            defaults = llm_config.dump() if _is_judge_type(reference.get("type")) else {}
            reference = defaults | reference | ({"field": field} if field else {})
        name = self._resolver.get_scorer_name(reference)
        return reference, criterion.name or (f"{name}({field})" if field else name)


def _is_judge_type(scorer_type: Any) -> bool:
    """Return whether `scorer_type` names a built-in scorer that takes the settings of a chat model."""
    return (
        scorer_type in builtins.__all__
        and "temperature" in inspect.signature(getattr(builtins, scorer_type)).parameters
    )


def _validate_scorer_versions(evaluation_name: str, metrics: Sequence[Scorer], run: Run) -> None:
    """Raise if `run` has another version of a metric. An imported score has no version, and is matched by name."""
    recorded_specs = {spec.name: spec for spec in run.stored.stored_record.plan.scorers if spec.version}
    for metric in metrics:
        if recorded := recorded_specs.get(metric.name):
            current = metric.pin_version(run.stored.store)
            if current.version != recorded.version:
                raise VersionMismatchError(
                    f'The scorer "{metric.name}" of {run.label} is not the metric of "{evaluation_name}": '
                    f"{recorded.describe_changes(current.spec)} changed. "
                    f'Fix it with ws.rescore({run.number}, scorers=ws.evaluations.scorers("{evaluation_name}")).'
                )


def _get_reference(evaluation: EvaluationRef) -> Reference:
    return (evaluation.name or "") if isinstance(evaluation, Evaluation) else evaluation


def _get_output_field(criterion: Criterion) -> str | None:
    """Return the criterion's path relative to the output, or None for the whole output."""
    return None if criterion.field == "output" else re.sub(r"^output(\.|(?=\[))", "", criterion.field)


def _format_criterion(criterion: Criterion) -> str:
    metric = criterion.metric
    return criterion.name or str(metric.get("type") if isinstance(metric, dict) else metric)

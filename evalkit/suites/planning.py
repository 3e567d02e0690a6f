"""Expands a Criteria and a request into runs. Every run is validated before any is stored."""

from collections.abc import Mapping, Sequence
from typing import Any

from evalkit.definitions.names import require_known_name
from evalkit.definitions.requests import RunOptions, RunRequest
from evalkit.definitions.runs import AppSpec
from evalkit.errors import EvalkitError, InvalidArgumentError, format_list
from evalkit.execution.planning import PreparedRun, RuntimeArguments, prepare_run
from evalkit.scorers.base import Scorer
from evalkit.scorers.judges.base import Judge
from evalkit.services.argument_types import ExecutorLike
from evalkit.services.references import ReferenceResolver
from evalkit.store.registry import Registry
from evalkit.suites.criteria import Criteria, TaskPath
from evalkit.suites.definitions import SuitePart, SuiteRequest

MAX_SUITE_RUNS = 500
"""Each waiting run keeps its lock file open, and processes have a limit on open files."""

_USAGE_COLUMNS = {"cost", "inputTokens", "outputTokens"}


class SuitePlanner:
    """Selects the tasks and versions of a request, and validates a run for each combination."""

    def __init__(self, resolver: ReferenceResolver, criteria: Criteria, request: SuiteRequest) -> None:
        self._resolver, self._criteria, self._request = resolver, criteria, request
        self._tasks = {task.name: task for _, _, task in criteria.iterate_task_paths()}
        if not self._tasks:
            raise InvalidArgumentError(f'The Criteria "{criteria.name}" has no tasks. Add a task to a subgroup.')
        self.parts: list[SuitePart] = []
        self.notes: list[str] = []
        """A sentence for each task that is omitted because it has no selected version."""
        versions = self._select_versions()
        for task_path in self._select_task_paths():
            self._add_task_parts(task_path, versions[task_path[-1].module])
        self._validate_request()

    def prepare_runs(self, executor: ExecutorLike | None = None) -> list[PreparedRun]:
        """Return a validated run for each of `parts`. No model is called and nothing is stored."""
        prepared_runs: list[PreparedRun] = []
        runs_by_task: dict[str, PreparedRun] = {}
        for part in self.parts:
            try:
                runs_by_task[part.task] = self._prepare_part(part, runs_by_task.get(part.task), executor)
            except EvalkitError as error:
                raise type(error)(f'In the task "{part.task}", version {part.version}: {error}') from None
            prepared_runs.append(runs_by_task[part.task])
        return prepared_runs

    def _prepare_part(self, part: SuitePart, sibling: PreparedRun | None, executor: ExecutorLike | None) -> PreparedRun:
        """Validate one run. It has the cases and scorers of `sibling`, another version's run of the same task."""
        task, app = self._tasks[part.task], self._resolver.load_app(part.app)
        version_id = sibling.record.dataset_version_id if sibling else task.dataset_version_id
        if sibling:
            scorers = sibling.scorers
        else:
            scorers = [self._resolver.load_scorer(part.metrics[name]) for name in self._select_metric_names(part)]
        validate_http_mappings(app.spec, scorers)
        run_options = self._request.model_dump(include=set(RunOptions.model_fields))
        request = RunRequest(dataset_id=task.dataset_id, dataset_version_id=version_id, **run_options)
        return prepare_run(self._resolver.store, request, RuntimeArguments(app, scorers, executor=executor))

    def _add_task_parts(self, task_path: TaskPath, apps: Mapping[str, Any]) -> None:
        group, subgroup, task = task_path
        if not apps:
            owner = f'the module "{task.module}"' if task.module else "the application"
            if task.name in (self._request.tasks or ()):
                parameter = "modules" if task.module else "versions"
                raise InvalidArgumentError(
                    f'The task "{task.name}" needs a version of {owner}. Add one to `{parameter}`.'
                )
            self.notes.append(f'The task "{task.name}" is omitted, because no version of {owner} is selected.')
        metrics = self._resolver.index_scorers_by_name(task.metrics)
        self.parts += [
            SuitePart(
                group=group.name,
                subgroup=subgroup.name,
                task=task.name,
                module=task.module,
                version=version,
                app=app,
                metrics=metrics,
            )
            for version, app in apps.items()
        ]

    def _select_metric_names(self, part: SuitePart) -> list[str]:
        if self._request.outputs_only:
            return []
        metrics = self._request.metrics
        requested_names = metrics.get(part.task) if isinstance(metrics, dict) else metrics
        return [name for name in part.metrics if requested_names is None or name in requested_names]

    def _select_task_paths(self) -> list[TaskPath]:
        task_paths = list(self._criteria.iterate_task_paths())
        if (requested_names := self._request.tasks) is None:
            return task_paths
        known_names = [node.name for path in task_paths for node in path]
        for name in requested_names:
            require_known_name(name, known_names, "The Criteria has no task or group")
        return [path for path in task_paths if any(node.name in requested_names for node in path)]

    def _select_versions(self) -> dict[str | None, dict[str, Any]]:
        """Return the app reference of each selected version, by module name. None stands for the application."""
        criteria, request = self._criteria, self._request
        declared = {None: criteria.versions} | {module.name: module.versions for module in criteria.modules}
        for name in request.modules:
            require_known_name(name, [module.name for module in criteria.modules], "The Criteria has no module")
        if not request.versions and not request.modules:
            return declared
        requested = {None: request.versions} | request.modules
        return {
            module: self._resolve_versions(module, requested.get(module, []), apps) for module, apps in declared.items()
        }

    def _resolve_versions(
        self, module: str | None, requested: Sequence[Any] | Mapping[str, Any], declared: Mapping[str, Any]
    ) -> dict[str, Any]:
        if isinstance(requested, Mapping):
            return {name: self._resolver.make_app_reference(app) for name, app in requested.items()}
        apps: dict[str, Any] = {}
        for version in requested:
            name, app = self._resolve_version(module, version, declared)
            if name in apps:
                raise InvalidArgumentError(f'Two versions are named "{name}". Pass a dict from unique names to apps.')
            apps[name] = app
        return apps

    def _resolve_version(self, module: str | None, version: Any, declared: Mapping[str, Any]) -> tuple[str, Any]:
        """Return the name and the app reference of one requested version."""
        if not isinstance(version, int | str):
            reference = self._resolver.make_app_reference(version)
            return self._resolver.load_app(reference).spec.name, reference
        name, registry = str(version), Registry(self._resolver.store, "app")
        is_app = ":" in name or registry.find(name.partition("@")[0])
        if name not in declared and not is_app and module and registry.find(module):
            return name, f"{module}@{name}"
        if name in declared or (declared and not is_app):
            return name, declared[require_known_name(name, declared, f"{module or 'The application'} has no version")]
        return name, version

    def _validate_request(self) -> None:
        parts, request = self.parts, self._request
        if not parts:
            raise InvalidArgumentError(
                "No version is selected for these tasks. Pass `versions` or `modules`, or list them in the Criteria."
            )
        if len(parts) > MAX_SUITE_RUNS:
            raise InvalidArgumentError(
                f"The suite has {len(parts):,} runs, and the limit is {MAX_SUITE_RUNS}. Select fewer `tasks`."
            )
        if request.outputs_only and request.metrics:
            raise InvalidArgumentError(
                "A suite with outputs_only=True takes no metrics. Remove `metrics`, and call ws.suites.score later."
            )
        for name in request.baseline:
            versions = [part.version for part in parts]
            require_known_name(name, versions, "The baseline must be a selected version, and the suite has no version")
        metrics_by_task = request.metrics if isinstance(request.metrics, dict) else {None: request.metrics or []}
        for task, metric_names in metrics_by_task.items():
            if task is not None:
                require_known_name(task, [part.task for part in parts], "The suite has no task")
            known_names = [metric for part in parts if task in (None, part.task) for metric in part.metrics]
            for name in metric_names:
                require_known_name(name, known_names, f"{task or 'The suite'} has no metric")


def validate_http_mappings(app: AppSpec, scorers: Sequence[Scorer]) -> None:
    """Raise if `app` is an HTTP app that lacks a response mapping which one of `scorers` needs."""
    if app.kind != "http":
        return
    judges = [scorer for scorer in scorers if isinstance(scorer, Judge)]
    scorers_by_mapping: dict[str, Sequence[Scorer]] = {
        "output": [scorer for scorer in scorers if "output" in scorer.columns and scorer.spec.field is None],
        "context": [judge for judge in judges if "trace" in judge.columns and "context" in judge.sees],
        "usage": [scorer for scorer in scorers if _USAGE_COLUMNS.intersection(scorer.columns)],
    }
    for mapping, dependent_scorers in scorers_by_mapping.items():
        if dependent_scorers and not app.settings.get(mapping):
            names = format_list([scorer.name for scorer in dependent_scorers])
            alternative = ', or output="@" for the whole response' if mapping == "output" else ""
            raise InvalidArgumentError(
                f"The app has no {mapping} mapping, which is required by {names}. "
                f"Pass {mapping}= to HttpApp with its path in the response{alternative}."
            )

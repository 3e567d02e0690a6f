"""`ws.criteria`: saves and loads Criteria."""

from typing import Any

import polars as pl

from evalkit.definitions.files import DefinitionSource, is_definition_file, load_definition
from evalkit.errors import EvalkitError, NotFoundError
from evalkit.execution.selection import resolve_dataset_version
from evalkit.services.keywords import validate_method_keywords
from evalkit.services.references import ReferenceResolver
from evalkit.store.registry import Registry
from evalkit.suites.criteria import DEFAULT_CRITERIA_NAME, Criteria, Subgroup

CriteriaRef = Criteria | DefinitionSource | int | None
"""A `Criteria`, a dict, a file, the name or number of a saved Criteria, or None for the default."""

_LIST_SCHEMA = {"number": pl.Int64, "name": pl.String, **dict.fromkeys(("groups", "tasks", "modules"), pl.Int64)}


@validate_method_keywords
class SavedCriteria:
    """The workspace's saved Criteria, available as `ws.criteria`.

    Args:
        resolver: The workspace's resolver of app and scorer references.
    """

    def __init__(self, resolver: ReferenceResolver) -> None:
        self._resolver = resolver
        self._registry = Registry(resolver.store, "criteria")

    def add(self, source: Criteria | DefinitionSource, *, name: str | None = None) -> Criteria:
        """Validate and save a Criteria. If its name already exists, it becomes the newest version.

        Args:
            source: A `Criteria`, a dict, or the path of a JSON, YAML or TOML file.
            name: A name that replaces the one in `source`. A Criteria with no name becomes the default.

        Returns:
            The saved Criteria.

        Raises:
            NotFoundError: The dataset or a metric of a task does not exist.
            EvalkitError: `source` is not a valid Criteria.

        Example:
            >>> ws.criteria.add("criteria.yaml")
        """
        criteria = self._make_storable(load_definition(Criteria, source), name)
        for _, _, task in criteria.iterate_task_paths():
            try:
                resolve_dataset_version(self._resolver.store, task.dataset_id, task.dataset_version_id)
                self._resolver.index_scorers_by_name(task.metrics)
            except EvalkitError as error:
                raise type(error)(f'In the task "{task.name}": {error}') from None
        self._registry.save(criteria.name, criteria.dump())
        return criteria

    def get(self, criteria: CriteriaRef = None) -> Criteria:
        """Load a Criteria.

        Args:
            criteria: A name, a number, or `name@2` for an earlier version. `None` selects the default Criteria. A
                file, a dict or a `Criteria` is validated and returned without being saved.

        Returns:
            The Criteria.

        Raises:
            NotFoundError: `criteria` does not exist, or is `None` and there is no default.
        """
        if criteria is None and not self._registry.find(DEFAULT_CRITERIA_NAME):
            raise NotFoundError(
                "There is no default Criteria. Pass the name or file of a Criteria, or add one that has no name."
            )
        if criteria is None or isinstance(criteria, int):
            return self._load_saved(DEFAULT_CRITERIA_NAME if criteria is None else criteria)
        if isinstance(criteria, str) and (self._registry.find(criteria) or not is_definition_file(criteria)):
            return self._load_saved(criteria)
        return self._make_storable(load_definition(Criteria, criteria))

    def list(self) -> pl.DataFrame:
        """List the saved Criteria.

        Returns:
            A row for each, with its `number`, its `name`, and its counts of `groups`, `tasks` and `modules`.
        """
        rows = []
        for entry in self._registry.list_entries():
            criteria = Criteria.parse(entry.get_version().body)
            task_count = len([*criteria.iterate_task_paths()])
            rows.append((entry.number, entry.name, len(criteria.groups), task_count, len(criteria.modules)))
        return pl.DataFrame(rows, _LIST_SCHEMA, orient="row")

    def delete(self, criteria: int | str) -> None:
        """Delete a saved Criteria. Its suite runs are not affected.

        Args:
            criteria: Its name or number.

        Raises:
            NotFoundError: `criteria` does not exist.
        """
        self._registry.delete(criteria)

    def _load_saved(self, reference: int | str) -> Criteria:
        return Criteria.parse(self._registry.resolve_reference(reference)[1].body)

    def _make_storable(self, criteria: Criteria, name: str | None = None) -> Criteria:
        """Replace each app or scorer object in `criteria` with a JSON reference."""

        def convert_apps(versions: dict[str, Any]) -> dict[str, Any]:
            return {version: self._resolver.make_app_reference(app) for version, app in versions.items()}

        def convert_metrics(subgroup: Subgroup) -> Subgroup:
            convert_metric = self._resolver.make_scorer_reference
            tasks = [task.replace(metrics=[*map(convert_metric, task.metrics)]) for task in subgroup.tasks]
            return subgroup.replace(tasks=tasks)

        storable = criteria.replace(
            versions=convert_apps(criteria.versions),
            modules=[module.replace(versions=convert_apps(module.versions)) for module in criteria.modules],
            groups=[group.replace(subgroups=[*map(convert_metrics, group.subgroups)]) for group in criteria.groups],
        )
        return Criteria.parse(storable.dump() | ({} if name is None else {"name": name}))

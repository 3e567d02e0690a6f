"""`Criteria`: the tree of task groups, subgroups and tasks that a suite runs."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, WithJsonSchema, model_validator

from evalkit.analysis.rendering import Blocks, Displayable
from evalkit.definitions.base import Definition
from evalkit.definitions.requests import Name, Reference
from evalkit.errors import format_suggestion


def _coerce_name(name: Any) -> Any:
    if isinstance(name, bool | float):  # The original text is lost: YAML reads 1.10 as 1.1.
        raise ValueError(f"This name was parsed as {name}, not as a string. Put it in quotes")
    return str(name) if isinstance(name, int) else name


Label = Annotated[Name, BeforeValidator(_coerce_name)]
Metric = Annotated[Any, WithJsonSchema({"type": ["string", "integer", "object"]})]
"""A `ScorerReference`; in Python, also a scorer or a function."""
AppReference = Annotated[Any, WithJsonSchema({"type": ["string", "integer", "object"]})]
"""A registered app, `module:function` or `prompt:slug`; in Python, also an app or a function."""

DEFAULT_CRITERIA_NAME = "default"


class Task(Definition):
    """A dataset and the metrics that score an app's outputs on it."""

    name: Label
    """The task's name, which must be unique in the Criteria."""
    dataset_id: Reference
    """The dataset's name or number."""
    dataset_version_id: str | None = None
    """A frozen version of the dataset. The default is its newest version at each run."""
    metrics: list[Metric] = []
    """The scorers: saved or built-in names, `module:function`, or `{"type": <built-in>, ...its settings}`.

    In Python, a metric can also be a `Scorer` or a function.
    """
    module: Label | None = None
    """The module whose versions run this task. The default is the versions of the whole application."""


class Subgroup(Definition):
    """A list of tasks. Its score is the mean of its tasks, whatever their sizes."""

    name: Label
    """The subgroup's name, which must be unique in its group."""
    tasks: list[Task] = []
    """The subgroup's tasks."""


class TaskGroup(Definition):
    """A list of subgroups. Its score is the mean of its subgroups, whatever their sizes."""

    name: Label
    """The group's name, which must be unique in the Criteria."""
    subgroups: list[Subgroup] = []
    """The group's subgroups."""


TaskPath = tuple[TaskGroup, Subgroup, Task]


class Module(Definition):
    """A component of the application that has its own versions, such as a router."""

    name: Label
    """The module's name, which a task refers to in `module`."""
    versions: dict[Label, AppReference] = {}
    """The app for each version name. The versions of a registered app that has the module's name need no entry."""


class Criteria(Definition, Displayable):
    """A tree of task groups, subgroups and tasks, with the app versions to run them against.

    Write it in Python, or as JSON, YAML or TOML (`evalkit schema criteria`).
    """

    name: Label = DEFAULT_CRITERIA_NAME
    """The name to save it under. A Criteria with no name is the workspace's default."""
    groups: list[TaskGroup] = []
    """The task groups."""
    versions: dict[Label, AppReference] = {}
    """The app for each version name of the whole application: a registered app, `module:function` or `prompt:slug`.

    In Python, it can also be an `App` or a function.
    """
    modules: list[Module] = []
    """The components that have their own versions."""

    def iterate_task_paths(self) -> Iterator[TaskPath]:
        """Yield the group, subgroup and task for each task, in definition order."""
        for group in self.groups:
            for subgroup in group.subgroups:
                for task in subgroup.tasks:
                    yield group, subgroup, task

    def _build_blocks(self) -> Blocks:
        from evalkit.suites.views import build_criteria_blocks

        return build_criteria_blocks(self)

    @model_validator(mode="after")
    def _validate_names(self) -> Self:
        tasks = [task for _, _, task in self.iterate_task_paths()]
        module_names = [module.name for module in self.modules]
        _validate_unique_names("tasks", tasks)
        _validate_unique_names("groups", self.groups)
        _validate_unique_names("modules", self.modules)
        for group in self.groups:
            _validate_unique_names(f'subgroups of "{group.name}"', group.subgroups)
        for task in tasks:
            if task.module is not None and task.module not in module_names:
                hint = format_suggestion(task.module, module_names) or " Add it to `modules`"
                raise ValueError(f'The task "{task.name}" belongs to the unknown module "{task.module}".{hint}')
        return self


def _validate_unique_names(description: str, nodes: Sequence[Task | Subgroup | TaskGroup | Module]) -> None:
    for name, count in Counter(node.name for node in nodes).items():
        if count > 1:
            raise ValueError(f'Two {description} are named "{name}". Names must be unique')

"""The request that starts a suite run, and the record that it stores."""

from datetime import datetime
from typing import Annotated, Any

from pydantic import BeforeValidator

from evalkit.definitions.base import Definition
from evalkit.definitions.requests import Name, RunOptions
from evalkit.suites.criteria import AppReference


def _coerce_to_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple | dict | None) else [value]


Versions = Annotated[list[AppReference] | dict[Name, AppReference], BeforeValidator(_coerce_to_list)]
Names = Annotated[list[str], BeforeValidator(_coerce_to_list)]


class SuiteRequest(RunOptions):
    """The subset of a Criteria to run. `Suites.run` documents the fields."""

    versions: Versions = []
    modules: dict[Name, Versions] = {}
    tasks: Names | None = None
    metrics: Names | dict[str, Names] | None = None
    outputs_only: bool = False
    baseline: Names = []
    name: Name | None = None


class SuitePart(Definition):
    """One combination of task and version, which is executed as an ordinary run."""

    group: str
    subgroup: str
    task: str
    module: str | None = None
    version: str
    app: Any
    metrics: dict[str, Any] = {}
    """The reference to each of the task's metrics by name, including those that are not scored yet."""
    run_id: str = ""

    @property
    def coordinates(self) -> dict[str, Any]:
        """The fields that identify this part in the suite's tables."""
        return self.model_dump(include={"group", "subgroup", "task", "module", "version"})


class SuiteRecord(Definition):
    """A suite run as it is stored in the registry."""

    number: int
    name: Name
    criteria: str
    created_at: datetime
    baseline: list[str] = []
    parts: list[SuitePart]

    @property
    def label(self) -> str:
        return self.name if self.name == f"Run#{self.number}" else f"{self.name} (#{self.number})"

"""Type aliases for the arguments of `Workspace` and its services."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Executor
from typing import Any, Literal, Protocol, TypedDict

import polars as pl

from evalkit.analysis.results.dataset import Dataset
from evalkit.apps.base import App
from evalkit.definitions.requests import ScorerReference
from evalkit.scorers.base import Scorer
from evalkit.store.catalog import RunRef


class DaskClient(Protocol):
    """A `distributed.Client`. Dask is optional, so its class cannot be imported here."""

    def get_executor(self) -> Executor: ...


class ArrowTable(Protocol):
    """A table that implements the Arrow PyCapsule interface."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> object: ...


AppLike = App | Callable[..., Any] | int | str
"""A function, an `HttpApp`, a `PromptApp`, a registered app's name or number, `module:function` or `prompt:slug`."""
ScorerLike = Scorer | Callable[..., Any] | ScorerReference
"""A `Scorer`, a function, the name of a saved or built-in scorer, `module:function`, or a dict of settings."""
ScorersLike = ScorerLike | Iterable[ScorerLike]
"""One scorer or several."""
DatasetRef = Dataset | int | str
"""A `Dataset`, its name or number, `name@version`, or a `datasetVersionId`."""
RunOrFile = RunRef | os.PathLike[str]
"""A `Run`, its ID, number or name, or the path of a file that can be imported as a run."""
CaseSelection = Iterable[str | int] | pl.DataFrame | pl.Expr
"""Case IDs, a frame with the column `datasetCaseId`, or a polars filter."""
ExceptionTypes = type[BaseException] | Sequence[type[BaseException]]
"""One exception class or several."""
ExecutorLike = Executor | DaskClient
"""A `concurrent.futures.Executor` or a Dask client."""
Names = str | Sequence[str]
"""One name or several."""
Limit = float | Mapping[str, float]
"""A gate's limit for every deciding scorer, or limits by scorer name, in which `"*"` stands for the others."""
TableSource = str | os.PathLike[str] | pl.DataFrame | pl.LazyFrame | ArrowTable | Iterable[Any]
"""A file's path, a polars, pandas, Arrow or Hugging Face table, or a list of rows."""
ScoreColumns = Names | Mapping[str, tuple[float, float] | Mapping[str, Any] | None]
"""The names of score columns, or a range or a dict of settings for each score."""
FileFormat = Literal["csv", "tsv", "json", "jsonl", "yaml", "xlsx", "parquet"]
Header = bool | int | Sequence[str]
DecimalMark = Literal[".", ","]


class CompareKeywords(TypedDict, total=False):
    """The keywords of `Workspace.compare`, for its overloads."""

    primary: Names | None
    cluster: str | None
    alpha: float
    include_changed: bool
    id: str | None
    input: Names | None
    expected: Names | None
    output: str | None
    repeat: str | None
    error: str | None
    scores: ScoreColumns | None
    split: str | None
    any_of: bool
    summary_rows: int | None
    decimal: DecimalMark | None
    file_format: FileFormat | None
    sheet: str | int | None
    header: Header
    separator: str | None
    quoted: bool
    encoding: str | None
    records: str | None

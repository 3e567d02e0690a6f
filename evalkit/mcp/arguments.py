"""The argument models of the tools, except `RunRequest`. A run argument is always a workspace run, never a file."""

from typing import Literal

from pydantic import Field

from evalkit.definitions.base import Definition
from evalkit.definitions.gates import GateConditions
from evalkit.definitions.requests import Reference

CaseField = Literal["input", "expectedOutput", "metadata", "output", "error", "scores", "trace", "attempts"]


class PageArguments(Definition):
    offset: int = Field(0, ge=0, le=2**31)
    """The number of rows to skip. For the next page, pass the response's `nextOffset`."""
    limit: int = Field(20, ge=1, le=100)
    """The maximum number of rows. A page of long rows has fewer."""


class RunArguments(Definition):
    run_id: Reference
    """A run's ID, number or name."""


class WaitArguments(RunArguments):
    timeout: float = Field(30, ge=0, le=300)
    """The maximum wait in seconds."""


class RecoverArguments(RunArguments):
    retry_errors: bool = False
    """Also repeat the calls that failed or were throttled."""
    retry_timeouts: bool = False
    """Also repeat the calls that timed out. They may already have had side effects."""
    retry_ambiguous: bool = False
    """Also repeat the calls whose response never arrived. They may already have had side effects."""
    allow_changed_app: bool = False
    """Continue although the app's code has changed. The run then records that it holds outputs of two versions."""


class ListCasesArguments(PageArguments, RunArguments):
    failed_only: bool = False
    """List only the calls that have an error or a failed score."""


class CaseArguments(RunArguments):
    dataset_case_id: Reference
    """A case ID, as returned by list_eval_cases and compare_eval_runs."""
    repeat: int | None = Field(None, ge=0)
    """The repeat, numbered from 0. The default is the first."""
    field: CaseField | None = None
    """Return only this field, as paginated text with no truncation."""
    offset: int = Field(0, ge=0)
    """With `field`: the number of characters to skip."""


class CompareArguments(PageArguments):
    baseline: Reference
    """The earlier run's ID, number or name."""
    candidate: Reference
    """The run to compare with the baseline."""
    primary: str | list[str] | None = None
    """The scorers that decide the verdict. The default is every scorer."""
    cluster: str | None = None
    """A metadata field that groups cases which are not independent."""
    alpha: float = Field(0.05, gt=0, le=0.5)
    """The significance level."""
    include_changed: bool = False
    """Also pair the cases whose input or reference was edited."""
    cases: Literal["regressions", "improvements", "unmatched"] = "regressions"
    """The cases that the response lists, in pages."""


class GateArguments(RunArguments):
    baseline: Reference | None = None
    """A run that this run must be no worse than."""
    conditions: GateConditions = GateConditions.model_construct()
    """With no condition and no baseline, every case must pass."""


class ListRunsArguments(PageArguments):
    tag: str | None = None
    """List only the runs with this tag."""
    dataset_id: str | None = None
    """List only the runs on the dataset with this name."""

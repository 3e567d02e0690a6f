"""The definition file of a scheduled report: its run request, baselines, gate conditions and output directory."""

import re
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from evalkit.definitions.base import Definition
from evalkit.definitions.gates import GateConditions
from evalkit.definitions.requests import Name, Reference, RunRequest

PREVIOUS = "previous"
_DURATION_UNITS = {"m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def parse_duration(text: str) -> timedelta:
    """Parse a number of minutes, hours, days or weeks, such as `7d`."""
    if not (match := re.fullmatch(r"([1-9][0-9]{0,3})([mhdw])", text)):
        raise ValueError(f'"{text}" is not a duration such as "30m", "12h", "7d" or "2w"')
    return timedelta(**{_DURATION_UNITS[match[2]]: int(match[1])})


def _validate_duration(text: str) -> str:
    parse_duration(text)
    return text


Duration = Annotated[str, AfterValidator(_validate_duration)]


class Baseline(Definition):
    """A run to compare the candidate with. Exactly one key must be set."""

    previous: bool = False
    """Select the finished run before the candidate that has the same tag."""
    ago: Duration | None = None
    """Select the newest run that is this much older than the candidate, less half a period for scheduler delays."""
    run: Reference | None = None
    """Select a run by name, number or ID, or an exported file. It is an error if it does not exist."""
    tag: Name | None = None
    """Select the newest finished run with this tag, other than the candidate."""

    @model_validator(mode="after")
    def _validate_single_key(self) -> Self:
        if len(self.dump()) != 1:
            raise ValueError('a baseline is "previous", an age such as "7d", { run = ... } or { tag = ... }')
        return self

    @property
    def title(self) -> str:
        """The baseline's name in reports, such as `7d ago`."""
        if self.previous or self.ago:
            return f"{self.ago} ago" if self.ago else PREVIOUS
        return f"tag {self.tag}" if self.tag else f"pinned {self.run}"


def _coerce_baseline(value: Any) -> Any:
    """Expand the short forms `"previous"` and `"7d"`. Any other string becomes an invalid, empty baseline."""
    if not isinstance(value, str | int):
        return value
    if re.fullmatch(r"[0-9]+[mhdw]", str(value)):
        return {"ago": value}
    return {PREVIOUS: True} if value == PREVIOUS else {}


class ReportDefinition(Definition):
    """A scheduled report. Paths are relative to the definition file."""

    tag: Name
    """The tag of the runs to report on. The latest one that has ended is the candidate."""
    title: Name | None = None
    """The title of the report. The default is the name of the definition file."""
    workspace: Path | None = None
    """The workspace directory, which must exist. The default is `$EVALKIT_HOME`, or else `.evalkit`."""
    output: Path | None = None
    """The output directory, which no other report may share. The default is `reports/<definition file name>`."""
    every: Duration = "1d"
    """The schedule's period, ending in `m`, `h`, `d` or `w`. `run` is executed once per period of local time."""
    max_age: Duration | None = None
    """The age at which the candidate is stale, measured from its end. The default is 1.5 times `every`."""
    run: RunRequest | None = None
    """A run request to execute before the comparison. The run gets `tag`."""
    baselines: list[Annotated[Baseline, BeforeValidator(_coerce_baseline, json_schema_input_type=Baseline | str)]] = (
        Field(default_factory=lambda: [Baseline(previous=True)], min_length=1)
    )
    """The runs to compare the candidate with: `"previous"` (the default), an age such as `"7d"`, a run or a tag."""
    gate: GateConditions = Field(default_factory=lambda: GateConditions.parse({}))
    """The conditions for each baseline. The baselines share `alpha`. The default allows no regression or error."""
    slices: list[str] = []
    """Metadata fields to show in each report."""

    @model_validator(mode="after")
    def _reject_request_key(self) -> Self:
        if self.run and self.run.request_key:
            raise ValueError(
                "run.requestKey would return the same run in every period. Remove it: each period gets its own key"
            )
        return self

    @property
    def stale_after(self) -> timedelta:
        """`max_age`, or its default, as a duration."""
        return parse_duration(self.max_age) if self.max_age else 1.5 * parse_duration(self.every)

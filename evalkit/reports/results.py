"""`ScheduledReport`: the outcome of one scheduled report."""

import re
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any, Literal

from evalkit.analysis.gates.gate import Gate
from evalkit.analysis.rendering import Blocks, Displayable
from evalkit.analysis.results.run import Run

Outcome = Literal["passed", "failed", "nothing to compare", "stale", "error"]
_EXIT_CODES = {"failed": 2, "stale": 1, "error": 1}


@dataclass(frozen=True, repr=False, eq=False)
class ScheduledReport(Displayable):
    """The outcome of `ws.report`: the candidate run, and its gate against each baseline."""

    title: str
    """The title from the definition file, or else the file's name."""
    folder: Path
    """The output directory, which contains `index.html`, `latest.md` and a subdirectory for each candidate run."""
    created_at: datetime
    """The time at which the report was started."""
    outcome: Outcome
    """`passed`, `failed`, `nothing to compare` (no candidate or baseline yet), `stale` or `error`."""
    headline: str
    """The outcome as one sentence."""
    run: Run | None = None
    """The candidate run, or `None` if there is none."""
    gates: dict[str, Gate] = field(default_factory=dict)
    """The gate against each baseline, by the baseline's title, such as `previous` or `7d ago`."""
    notes: list[str] = field(default_factory=list)
    """Remarks such as a baseline that has no run yet, or a run that was recovered."""

    @property
    def exit_code(self) -> int:
        """The exit code of `evalkit report`: 2 for `failed`, 1 for `stale` or `error`, and 0 otherwise."""
        return _EXIT_CODES.get(self.outcome, 0)

    @property
    def run_directory_name(self) -> str | None:
        """The name of the candidate's subdirectory, such as `2027-03-01-run12`, or `None` without a candidate."""
        if self.run is None or self.run.created_at is None:
            return None
        return f"{self.run.created_at.astimezone():%Y-%m-%d}-run{self.run.number}"

    @property
    def file_stems(self) -> dict[str, str]:
        """The file name, without extension, of the comparison with each baseline, by the baseline's title."""
        return {
            title: f"{index}-{'-'.join(re.findall('[A-Za-z0-9]+', title))[:60]}"
            for index, (title, gate) in enumerate(self.gates.items(), 1)
            if gate.comparison is not None
        }

    def to_dict(self) -> dict[str, Any]:
        """Return the contents of `report.json`: the outcome, the run, and the checks of each gate."""
        return {
            "title": self.title,
            "createdAt": self.created_at.isoformat(timespec="seconds"),
            "outcome": self.outcome,
            "exitCode": self.exit_code,
            "headline": self.headline,
            "notes": self.notes,
            "folder": self.run_directory_name,
            "run": self.run and self.run.to_dict(),
            "gates": [
                {"baseline": title, "files": self.file_stems.get(title), **gate.to_dict()}
                for title, gate in self.gates.items()
            ],
        }

    def _build_blocks(self) -> Blocks:
        from evalkit.reports.views import build_scheduled_report_blocks

        return build_scheduled_report_blocks(self)

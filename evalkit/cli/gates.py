"""`evalkit gate`."""

import sys
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Parameter

from evalkit.cli.options import DEFAULT_COMMON, CommonOptions, print_json
from evalkit.cli.table_options import DEFAULT_RESULT_TABLE, ResultTableOptions
from evalkit.definitions.gates import ALL_SCORERS
from evalkit.display import dispatch
from evalkit.display.views.gate import render_junit, validate_gate_report_path
from evalkit.errors import InvalidArgumentError

_PER_SCORER_LIMITS = ("min_score", "max_score", "min_pass_rate", "max_skipped", "max_regression")


@Parameter(name="*", group="Conditions")
@dataclass(frozen=True)
class ConditionOptions:
    min_score: list[str] | None = None
    """The minimum mean: 0.8 for every scorer, or NAME=0.8 for one. Repeatable."""
    max_score: list[str] | None = None
    """The maximum mean, such as toxicity=0.1. Repeatable."""
    min_pass_rate: list[str] | None = None
    """The minimum fraction of cases that pass: 1, or NAME=0.9. It is 1 if there is no other condition."""
    max_errors: int | None = None
    """The maximum number of calls that failed or were not scored. The default is 0."""
    max_skipped: list[str] | None = None
    """The maximum fraction of cases that a scorer may skip: 0.9, or NAME=0.9. The default is 0.5."""
    max_regression: list[str] | None = None
    """The maximum drop from the baseline, whether or not it is significant: 0.02, or NAME=0.02."""
    primary: list[str] | None = None
    """A scorer that decides the gate. Repeatable. The default is every scorer."""
    repeats: Literal["all", "mean", "any"] | None = None
    """How a case with repeats passes. The default is all."""
    allow_dataset_change: bool = False
    """Accept that cases of the baseline were edited or removed."""
    rescore_baseline: bool = False
    """Rescore the baseline with the run's scorers if the two differ."""
    cluster: str | None = None
    """A metadata field that groups cases which are not independent."""
    alpha: float | None = None
    """The significance level. The default is 0.05."""

    def to_keywords(self) -> dict[str, Any]:
        """Return keyword arguments of `Workspace.gate`. An absent flag must not override `--conditions`."""
        keywords = {name: value for name, value in asdict(self).items() if value is not None and value is not False}
        return keywords | {name: _parse_limits(name, keywords[name]) for name in _PER_SCORER_LIMITS if name in keywords}


DEFAULT_CONDITIONS = ConditionOptions()


def check_gate(
    run: str,
    /,
    *,
    baseline: str | None = None,
    conditions: Path | None = None,
    condition_options: ConditionOptions = DEFAULT_CONDITIONS,
    format: Literal["text", "json", "junit", "markdown"] = "text",
    report: Annotated[list[Path] | None, Parameter(json_list=False)] = None,
    table_options: ResultTableOptions = DEFAULT_RESULT_TABLE,
    common: CommonOptions = DEFAULT_COMMON,
) -> int:
    """Check a run against limits and a baseline. Exits 0 if it passes, 2 if it fails, and 1 on an error.

    Args:
        run: The run's ID, number or name, or an exported file.
        baseline: A run or an exported file that the run must be no worse than.
        conditions: A JSON, YAML or TOML file of conditions. An option replaces the same condition for the same scorer.
        format: The format of standard output.
        report: Also write this file: .xml (JUnit), .md, .json, .html or .txt. Repeatable.
    """
    for path in report or ():
        validate_gate_report_path(path)
    gate = common.open_workspace(must_exist=False).gate(  # Two files need no workspace.
        run, conditions, baseline=baseline, columns=table_options.to_keywords(), **condition_options.to_keywords()
    )
    for path in report or ():
        gate.report(path)
    if format in ("junit", "markdown"):
        text = render_junit(gate) if format == "junit" else dispatch.render_markdown(gate) + "\n"
        sys.stdout.buffer.write(text.encode())
    elif format == "json":
        print_json(gate.to_dict())
    else:
        common.print_result(gate)
    return 0 if gate.passed else 2


def _parse_limits(field_name: str, arguments: list[str]) -> dict[str, float]:
    """Parse each `NUMBER` or `NAME=NUMBER` into a limit by scorer name."""
    option, limits = f"--{field_name.replace('_', '-')}", {}
    for argument in arguments:
        scorer_name, _, number = argument.rpartition("=")
        if (scorer_name or ALL_SCORERS) in limits:
            raise InvalidArgumentError(f"{option} is given twice for {scorer_name or 'every scorer'}. Remove one.")
        try:
            limits[scorer_name or ALL_SCORERS] = float(number)
        except ValueError:
            raise InvalidArgumentError(
                f'{option} takes a number, or NAME=NUMBER for one scorer, not "{argument}".'
            ) from None
    return limits

"""`evalkit suite`."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from cyclopts import App, Parameter

from evalkit.cli.executors import DEFAULT_EXECUTOR, ExecutorOptions
from evalkit.cli.options import DEFAULT_COMMON, CommonOptions, get_exit_code, omit_none
from evalkit.cli.run_options import (
    DEFAULT_RECOVERY,
    AppCallOptions,
    ConcurrencyOptions,
    RecoveryOptions,
    SamplingOptions,
)
from evalkit.display import pages
from evalkit.errors import InvalidArgumentError
from evalkit.suites.results import Suite

commands = App(name="suite", help="Run many tasks against several versions.", version_flags=[])


@Parameter(name="*")
@dataclass(frozen=True)
class SuiteOptions(AppCallOptions, ConcurrencyOptions, SamplingOptions):
    version: list[str] | None = None
    """A version of the application: a name from the Criteria, or an app. Repeatable."""
    module: list[str] | None = None
    """A version of a module, as MODULE=VERSION. Repeatable."""
    task: list[str] | None = None
    """Run only this task, subgroup or group. Repeatable."""
    metric: list[str] | None = None
    """Score only this metric. TASK=METRIC applies to one task. Repeatable."""
    outputs_only: bool = False
    """Collect outputs without scoring them."""
    baseline: list[str] | None = None
    """The version to compare with. The default is the first."""
    name: str | None = None
    """The suite run's name."""

    def to_keywords(self) -> dict[str, Any]:
        """Return the keyword arguments of `ws.suites.run` and `ws.suites.plan`."""
        fields = asdict(self)
        modules, metrics = fields.pop("module") or [], fields.pop("metric")
        if any("=" in metric for metric in metrics or ()):
            metrics = _group_pairs(metrics, "If one --metric is TASK=METRIC, each must be")
        selection = {"versions": fields.pop("version"), "tasks": fields.pop("task"), "metrics": metrics}
        return omit_none(fields | selection | {"modules": _group_pairs(modules, "--module takes MODULE=VERSION")})


DEFAULT_SUITE = SuiteOptions()


@commands.command(name="run")
def run_suite(
    criteria: str | None = None,
    /,
    *,
    suite_options: SuiteOptions = DEFAULT_SUITE,
    dry_run: bool = False,
    executor_options: ExecutorOptions = DEFAULT_EXECUTOR,
    common: CommonOptions = DEFAULT_COMMON,
) -> int:
    """Run each task against each version.

    Args:
        criteria: A saved Criteria, or a file. If omitted, the default Criteria is used.
        dry_run: Print the estimated calls and cost, and call nothing.
    """
    suites = common.open_workspace().suites
    if dry_run:
        common.print_result(suites.plan(criteria, **suite_options.to_keywords()))
        return 0
    with executor_options.open_executor() as executor:
        return _print_finished_suite(suites.run(criteria, executor=executor, **suite_options.to_keywords()), common)


@commands.command(name="list")
def list_suites(*, common: CommonOptions = DEFAULT_COMMON) -> None:
    """List suite runs, newest first."""
    common.print_result(common.open_workspace().suites.list())


@commands.command(name="status")
def show_status(suite: str, /, *, watch: bool = False, common: CommonOptions = DEFAULT_COMMON) -> None:
    """Show a suite run's tree of tasks and versions.

    Args:
        suite: The suite run's number or name.
        watch: Refresh the tree until the suite ends.
    """
    suites = common.open_workspace().suites
    common.print_result(suites.wait(suite) if watch else suites.get(suite))


@commands.command(name="results")
def show_results(
    suite: str,
    /,
    *,
    baseline: list[str] | None = None,
    report: Path | None = None,
    common: CommonOptions = DEFAULT_COMMON,
) -> None:
    """Show the task × version table, rolled up by subgroup and group.

    Args:
        suite: The suite run's number or name.
        baseline: Another version to compare with.
        report: Also write this file: .html with the heat map, .md or .json.
    """
    results = common.open_workspace().suites.get(suite).results(baseline)
    if report:
        pages.write_page([results, results.metrics], report, results.label, results.to_dict())
    common.print_result(results)


@commands.command(name="score")
def score_suite(
    suite: str,
    /,
    *,
    metric: list[str] | None = None,
    task: list[str] | None = None,
    executor_options: ExecutorOptions = DEFAULT_EXECUTOR,
    common: CommonOptions = DEFAULT_COMMON,
) -> int:
    """Score the metrics that were not started. No app is called.

    Args:
        suite: The suite run's number or name.
        metric: Score only this metric. Repeatable.
        task: Score only this task. Repeatable.
    """
    with executor_options.open_executor() as executor:
        suite_run = common.open_workspace().suites.score(suite, metric, tasks=task, executor=executor)
        return _print_finished_suite(suite_run, common)


@commands.command(name="recover")
def recover_suite(
    suite: str,
    /,
    *,
    recovery: RecoveryOptions = DEFAULT_RECOVERY,
    executor_options: ExecutorOptions = DEFAULT_EXECUTOR,
    common: CommonOptions = DEFAULT_COMMON,
) -> int:
    """Finish every run of a suite.

    Args:
        suite: The suite run's number or name.
    """
    with executor_options.open_executor() as executor:
        suite_run = common.open_workspace().suites.recover(suite, executor=executor, **asdict(recovery))
        return _print_finished_suite(suite_run, common)


@commands.command(name="cancel")
def cancel_suite(suite: str, /, *, common: CommonOptions = DEFAULT_COMMON) -> None:
    """Stop every unfinished run of a suite permanently."""
    suite_run = common.open_workspace().suites.cancel(suite)
    common.print_result(f"{suite_run.label} is {suite_run.status}.", suite_run.to_dict())


@commands.command(name="rename")
def rename_suite(suite: str, name: str, /, *, common: CommonOptions = DEFAULT_COMMON) -> None:
    """Rename a suite run."""
    suite_run = common.open_workspace().suites.rename(suite, name)
    common.print_result(f"The suite run is now {suite_run.label}.", suite_run.to_dict())


def _group_pairs(pairs: list[str], requirement: str) -> dict[str, list[str]]:
    """Group the values of `KEY=VALUE` arguments by key. `requirement` starts the error for a malformed argument."""
    values_by_key: dict[str, list[str]] = {}
    for pair in pairs:
        key, equals_sign, value = pair.partition("=")
        if not equals_sign:
            raise InvalidArgumentError(f'{requirement}, and "{pair}" is not.')
        values_by_key.setdefault(key, []).append(value)
    return values_by_key


def _print_finished_suite(suite: Suite, common: CommonOptions) -> int:
    """Print the suite run, and return the exit code."""
    common.print_result(suite)
    return get_exit_code(*suite.runs)

"""The commands that create, continue and stop runs."""

from dataclasses import asdict, dataclass
from typing import Annotated, Any

from cyclopts import Parameter

from evalkit.analysis.results.run import Run
from evalkit.cli.executors import DEFAULT_EXECUTOR, ExecutorOptions
from evalkit.cli.options import (
    DEFAULT_COMMON,
    CommonOptions,
    get_exit_code,
    omit_none,
    parse_json_argument,
    parse_scorer_argument,
)
from evalkit.cli.run_options import (
    DEFAULT_RECOVERY,
    DEFAULT_SAMPLING,
    AppCallOptions,
    ConcurrencyOptions,
    RecoveryOptions,
    SamplingOptions,
)
from evalkit.definitions.requests import RunRequest
from evalkit.errors import InvalidArgumentError
from evalkit.services.runs import recover_detached

ScorerOption = Annotated[
    list[str] | None,
    Parameter(
        name=["--scorer", "-s"],
        help='A saved or built-in scorer, module:function, or JSON such as {"type": "regex", "pattern": "a"}. '
        "Repeatable.",
        json_list=False,
    ),
]
WaitOption = Annotated[
    bool, Parameter(negative="--no-wait", help="With --no-wait, start a detached process and print the run's ID.")
]


@Parameter(name="*")
@dataclass(frozen=True)
class NewRunOptions(ConcurrencyOptions):
    """The options of every new run."""

    scorer: ScorerOption = None
    name: str | None = None
    """The run's name."""
    tag: list[str] | None = None
    """A tag for the run. Repeatable."""
    request_key: str | None = None
    """An idempotency key. The same key with the same request returns the original run."""

    def to_request_fields(self) -> dict[str, Any]:
        return {
            "evaluatorIds": _parse_scorers(self.scorer) or None,
            "name": self.name,
            "tags": self.tag,
            "requestKey": self.request_key,
            "concurrency": self.concurrency,
        }


@Parameter(name="*")
@dataclass(frozen=True)
class AppRunOptions(AppCallOptions):
    """The options of a new run that calls an app."""

    input_overrides: str | None = None
    """A JSON object, or @file, to merge over each input."""
    prompt_overrides: str | None = None
    """Another version or model for each prompt, as JSON or @file, such as {"slug": {"version": 2}}."""

    def to_request_fields(self) -> dict[str, Any]:
        return {
            "repeats": self.repeats,
            "timeout": self.timeout,
            "rateLimit": self.rate_limit,
            "inputOverrides": parse_json_argument(self.input_overrides, "--input-overrides"),
            "promptOverrides": parse_json_argument(self.prompt_overrides, "--prompt-overrides"),
        }


DEFAULT_NEW_RUN = NewRunOptions()
DEFAULT_APP_RUN = AppRunOptions()


def create_run(
    app: str | None = None,
    dataset: str | None = None,
    /,
    *,
    input: str | None = None,
    dataset_version: str | None = None,
    case: list[str] | None = None,
    sampling: SamplingOptions = DEFAULT_SAMPLING,
    run_options: NewRunOptions = DEFAULT_NEW_RUN,
    app_options: AppRunOptions = DEFAULT_APP_RUN,
    dry_run: bool = False,
    wait: WaitOption = True,
    executor_options: ExecutorOptions = DEFAULT_EXECUTOR,
    common: CommonOptions = DEFAULT_COMMON,
) -> int:
    """Call an app on a dataset and score the outputs.

    Args:
        app: A registered app, as name or name@version; or module:function.
        dataset: A dataset's name or number.
        input: A whole run request, as JSON or @file. Other options replace its fields.
        dataset_version: A datasetVersionId. The default is the dataset's current version.
        case: Run only this case. Repeatable.
        dry_run: Print the estimated calls and cost, and call nothing.
    """
    base_fields = parse_json_argument(input, "--input") or {}
    if not isinstance(base_fields, dict):
        raise InvalidArgumentError("--input takes a JSON object. `evalkit schema` prints its schema.")
    fields = {"appId": app, "datasetId": dataset, "datasetVersionId": dataset_version, "caseIds": case}
    fields |= asdict(sampling) | run_options.to_request_fields() | app_options.to_request_fields()
    request = _build_request(fields, base_fields)
    if dry_run:
        common.print_result(common.open_workspace().plan(request))
        return 0
    return _start_request(request, wait, executor_options, common)


def create_rerun(
    run: str,
    /,
    *,
    app: str | None = None,
    use_recorded_versions: bool = False,
    no_timeout: bool = False,
    no_rate_limit: bool = False,
    run_options: NewRunOptions = DEFAULT_NEW_RUN,
    app_options: AppRunOptions = DEFAULT_APP_RUN,
    wait: WaitOption = True,
    executor_options: ExecutorOptions = DEFAULT_EXECUTOR,
    common: CommonOptions = DEFAULT_COMMON,
) -> int:
    """Call the app again on a run's frozen cases, as a new run.

    Args:
        run: The parent run's ID, number or name.
        app: Another app. The default is the parent's.
        use_recorded_versions: Keep the parent's scorer and prompt versions.
        no_timeout: Remove the parent's timeout.
        no_rate_limit: Remove the parent's rate limit.
    """
    for flag, is_removed, value in (
        ("timeout", no_timeout, app_options.timeout),
        ("rate-limit", no_rate_limit, app_options.rate_limit),
    ):
        if is_removed and value is not None:
            raise InvalidArgumentError(f"--no-{flag} contradicts --{flag} {value:g}. Pass only one of them.")
    removed_options = ({"timeout": None} if no_timeout else {}) | ({"rateLimit": None} if no_rate_limit else {})
    fields = {"parentRunId": run, "appId": app, "useRecordedVersions": use_recorded_versions}
    fields |= run_options.to_request_fields() | app_options.to_request_fields()
    return _start_request(_build_request(fields, removed_options), wait, executor_options, common)


def create_rescore(
    run: str,
    /,
    *,
    run_options: NewRunOptions = DEFAULT_NEW_RUN,
    wait: WaitOption = True,
    executor_options: ExecutorOptions = DEFAULT_EXECUTOR,
    common: CommonOptions = DEFAULT_COMMON,
) -> int:
    """Score a run's saved outputs again, as a new run. The app is not called."""
    request = _build_request({"sourceRunId": run} | run_options.to_request_fields())
    return _start_request(request, wait, executor_options, common)


def add_scorers(
    run: str,
    /,
    *,
    scorer: ScorerOption = None,
    executor_options: ExecutorOptions = DEFAULT_EXECUTOR,
    common: CommonOptions = DEFAULT_COMMON,
) -> int:
    """Add scorers to a run. Only the missing scores are computed."""
    with executor_options.open_executor() as executor:
        scored_run = common.open_workspace().score(run, scorers=_parse_scorers(scorer), executor=executor)
        return _print_finished_run(scored_run, common)


def recover_run(
    run: str,
    /,
    *,
    app: str | None = None,
    scorer: ScorerOption = None,
    recovery: RecoveryOptions = DEFAULT_RECOVERY,
    wait: WaitOption = True,
    executor_options: ExecutorOptions = DEFAULT_EXECUTOR,
    common: CommonOptions = DEFAULT_COMMON,
) -> int:
    """Finish a run: make the calls that are still queued, and compute the scores that are missing or failed.

    Args:
        run: The run's ID, number or name.
        app: The run's app, if it cannot be imported by its recorded name.
    """
    workspace = common.open_workspace()
    options: dict[str, Any] = {"app": app, "scorers": _parse_scorers(scorer)} | asdict(recovery)
    if not wait:
        executor_options.validate_for_detached_run()
        return _print_detached_run(recover_detached(workspace.get_run(run).stored, options), common)
    with executor_options.open_executor() as executor:
        return _print_finished_run(workspace.recover(run, executor=executor, **options), common)


def cancel_run(run: str, /, *, common: CommonOptions = DEFAULT_COMMON) -> None:
    """Stop a run permanently. Calls in flight may finish, and their results are kept."""
    stopped_run = common.open_workspace().cancel(run)
    state = "is cancelled" if stopped_run.status == "cancelled" else f"had already ended as {stopped_run.status}"
    common.print_result(f"{stopped_run.label} {state}.", stopped_run.to_dict())


def wait_for_run(run: str, /, *, timeout: float | None = None, common: CommonOptions = DEFAULT_COMMON) -> int:
    """Wait for a run to end.

    Args:
        run: The run's ID, number or name.
        timeout: The maximum wait in seconds. After it, the command exits 3 and the run continues.
    """
    return _print_finished_run(common.open_workspace().wait(run, timeout), common)


def _parse_scorers(arguments: list[str] | None) -> list[Any]:
    return [parse_scorer_argument(argument, "--scorer") for argument in arguments or ()]


def _build_request(fields: dict[str, Any], base_fields: dict[str, Any] | None = None) -> RunRequest:
    """Merge the `fields` that are not `None` over `base_fields`, and validate the result."""
    return RunRequest.parse((base_fields or {}) | omit_none(fields), "The request")


def _start_request(request: RunRequest, wait: bool, executor_options: ExecutorOptions, common: CommonOptions) -> int:
    workspace = common.open_workspace()
    if not wait:
        executor_options.validate_for_detached_run()
        return _print_detached_run(workspace.start(request, wait=False), common)
    with executor_options.open_executor() as executor:
        run = workspace.start(request, executor=executor)
    # A repeated request key may return a run that another process is still executing.
    return _print_finished_run(workspace.wait(run), common)


def _print_finished_run(run: Run, common: CommonOptions) -> int:
    """Print the run's summary, and return the exit code."""
    common.print_result(run)
    return get_exit_code(run)


def _print_detached_run(run: Run, common: CommonOptions) -> int:
    """Print the run's ID, and return the exit code."""
    common.print_result(run.id, run.to_dict() if common.json else None)
    return 0

"""`evalkit evaluations`."""

from pathlib import Path

from cyclopts import App

from evalkit.cli.executors import DEFAULT_EXECUTOR, ExecutorOptions
from evalkit.cli.options import DEFAULT_COMMON, CommonOptions, get_exit_code, omit_none, print_json

commands = App(name="evaluations", help="Save and run evaluations, and show their results.", version_flags=[])


@commands.command(name="create")
def create_evaluation(
    file: Path,
    /,
    *,
    name: str | None = None,
    prompt: str | None = None,
    app: str | None = None,
    common: CommonOptions = DEFAULT_COMMON,
) -> None:
    """Validate and save an evaluation.

    Args:
        file: A JSON, YAML or TOML file. `evalkit schema evaluation` prints its schema.
        name: The evaluation's name, unless the file has one.
        prompt: The managed prompt to evaluate, unless the file has promptId or appId.
        app: The app to evaluate instead of a prompt: name, name@version or module:function.
    """
    evaluation = common.open_workspace().evaluations.create(file, name=name, prompt=prompt, app=app)
    common.print_result(f"Saved the evaluation {evaluation.name}.", evaluation.dump())


@commands.command(name="list")
def list_evaluations(*, prompt: str | None = None, common: CommonOptions = DEFAULT_COMMON) -> None:
    """List the evaluations.

    Args:
        prompt: List only the evaluations of this prompt.
    """
    common.print_result(common.open_workspace().evaluations.list(prompt=prompt))


@commands.command(name="get")
def show_evaluation(evaluation: str, /, *, common: CommonOptions = DEFAULT_COMMON) -> None:
    """Print an evaluation as JSON, by its name or number."""
    print_json(common.open_workspace().evaluations.get(evaluation).model_dump(mode="json", exclude_none=True))


@commands.command(name="delete")
def delete_evaluation(evaluation: str, /, *, common: CommonOptions = DEFAULT_COMMON) -> None:
    """Delete an evaluation. Its runs are kept."""
    common.open_workspace().evaluations.delete(evaluation)
    common.print_result(f"Deleted the evaluation {evaluation}.", {"deleted": evaluation})


@commands.command(name="run")
def run_evaluation(
    evaluation: str,
    /,
    *,
    app: str | None = None,
    name: str | None = None,
    sample: int | None = None,
    repeats: int | None = None,
    concurrency: int | None = None,
    timeout: float | None = None,
    rate_limit: float | None = None,
    executor_options: ExecutorOptions = DEFAULT_EXECUTOR,
    common: CommonOptions = DEFAULT_COMMON,
) -> int:
    """Run an evaluation. Exits 2 if its result is not a success.

    Args:
        evaluation: The evaluation's name or number.
        app: Another app for this run, such as prompt:answer@3.
        name: The run's name. The default is the evaluation's.
        sample: The number of cases to draw at random.
        repeats: Calls for each case.
        concurrency: Concurrent calls. The default is 16.
        timeout: Seconds for one app call.
        rate_limit: App calls per second.
    """
    limits = omit_none({"repeats": repeats, "concurrency": concurrency, "timeout": timeout, "rate_limit": rate_limit})
    with executor_options.open_executor() as executor:
        result = common.open_workspace().evaluations.run(
            evaluation, app=app, executor=executor, name=name, sample=sample, **limits
        )
    common.print_result(result)
    return get_exit_code(result.run) or (0 if result.success else 2)


@commands.command(name="result")
def show_result(evaluation: str, /, *, run: str | None = None, common: CommonOptions = DEFAULT_COMMON) -> None:
    """Show the result of an evaluation's newest run.

    Args:
        evaluation: The evaluation's name or number.
        run: Another run's ID, number or name.
    """
    common.print_result(common.open_workspace().evaluations.result(evaluation, run))

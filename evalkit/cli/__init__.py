"""The command line: the command table and the process entry point.

A command's module is imported only when the command is used, which keeps `--help` fast.
"""

import gc
import importlib
import os
import sys
import warnings
from collections.abc import Sequence

from cyclopts import App, CycloptsError, Group, Parameter

from evalkit.cli.streams import configure_standard_streams
from evalkit.errors import EvalkitError, WaitTimeoutError

# Section title: {command name: (module:attribute, summary)}. Commands and subcommands are named explicitly, so renaming
# a function cannot rename its command, and tests/test_contracts.py imports every target.
_COMMANDS = {
    "Getting started": {
        "demo": ("demo:run_demo", "Compare two versions of a sample app, with no API key or network."),
        "init": ("init:init_project", "Create the files of an example project."),
        "schema": ("schema:print_schema", "Print the JSON Schema of a request or a definition."),
    },
    "Execution": {
        "run": ("runs:create_run", "Call an app on a dataset and score the outputs."),
        "rerun": ("runs:create_rerun", "Call the app again on a run's frozen cases, as a new run."),
        "rescore": ("runs:create_rescore", "Score a run's saved outputs again, as a new run."),
        "score": ("runs:add_scorers", "Add scorers to a run."),
        "recover": ("runs:recover_run", "Finish an interrupted run."),
        "cancel": ("runs:cancel_run", "Stop a run permanently."),
        "wait": ("runs:wait_for_run", "Wait for a run to end."),
        "suite": ("suites:commands", "Run many tasks against several versions."),
        "optimize": ("optimizer:optimize_prompt", "Optimize a managed prompt against a saved evaluation."),
    },
    "Analysis": {
        "runs": ("queries:list_runs", "List runs, newest first."),
        "show": ("queries:show_run", "Show a run's summary."),
        "target": ("queries:show_case", "Show one case of a run: its input, output, scores and trace."),
        "compare": ("comparisons:compare_runs", "Compare runs or files case by case."),
        "gate": ("gates:check_gate", "Check a run against limits and a baseline. Exits 2 if it fails."),
        "report": ("reports:write_report", "Write a scheduled report from its definition file."),
        "prefer": ("comparisons:judge_preference", "Ask a judge which of two runs has the better outputs."),
        "agreement": ("labels:show_agreement", "Measure a scorer against labels or another scorer."),
        "sql": ("queries:execute_query", "Query the workspace with DuckDB."),
    },
    "Management": {
        "datasets": ("datasets:commands", "Add, list, show and edit datasets."),
        "apps": ("apps:commands", "Register and list apps."),
        "scorers": ("scorers:commands", "Save and list scorers."),
        "prompts": ("prompts:commands", "Add, publish and compare managed prompts."),
        "criteria": ("criteria:commands", "Save and list the tasks that suites run."),
        "evaluations": ("evaluations:commands", "Save and run evaluations, and show their results."),
        "import": ("files:import_runs", "Create runs from a table or another tool's log."),
        "export": ("files:export_run", "Write a run to a file or to standard output."),
        "label": ("labels:attach_labels", "Attach labels from a table to a run."),
        "rename": ("management:rename_run", "Rename a run."),
        "tag": ("management:tag_run", "Add or remove a run's tags."),
        "delete": ("management:delete_run", "Delete a run."),
    },
    "Servers": {"mcp": ("mcp:serve_mcp", "Serve the workspace to agents over MCP, on standard input and output.")},
}


def _build_app() -> App:
    root = App(
        name="evalkit",
        help="Evaluate LLM apps, and compare their versions case by case.",
        version_flags=[],  # Some commands have their own `--version` option.
        help_format="plaintext",
        default_parameter=Parameter(negative=()),
        suppress_keyboard_interrupt=False,
        result_action="return_value",
    )
    for section_index, (title, commands) in enumerate(_COMMANDS.items()):
        section = Group(title, sort_key=section_index)
        for index, (name, (target, summary)) in enumerate(commands.items()):
            root.command(f"evalkit.cli.{target}", name=name, help=summary, group=section, sort_key=index)
    return root


app = _build_app()


def program() -> int:
    """The process entry point: configure the interpreter, then call `main`."""
    configure_standard_streams()
    if sys.argv[1:] and not sys.argv[1].startswith("-"):
        # Garbage collection of the imported libraries' objects would take a third of a short command's time.
        gc.disable()
        importlib.import_module("evalkit.cli.options")
        gc.freeze()
        gc.enable()
    return main()


def main(arguments: Sequence[str] | None = None) -> int:
    """Execute a command and return its exit code. A command that returns `None` exits with 0."""
    arguments = sys.argv[1:] if arguments is None else arguments
    if list(arguments) == ["--version"]:
        from importlib.metadata import version

        print(version("evalkit"))
        return 0
    warnings.formatwarning = lambda message, *_, **__: f"Note: {message}\n"
    try:
        return int(app(arguments, exit_on_error=False) or 0)
    except CycloptsError:
        return 1
    except EvalkitError as error:
        from evalkit.http.redaction import redact_error

        print(f"Error: {redact_error(str(error))}", file=sys.stderr)
        return 3 if isinstance(error, WaitTimeoutError) else 1
    except KeyboardInterrupt as interrupt:
        print(*getattr(interrupt, "__notes__", ()), sep="\n", file=sys.stderr)
        return 130
    except BrokenPipeError:  # The reader, such as `head`, closed the pipe.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0

"""The tools. Each takes the workspace and one argument model. Clients see each function's name and docstring."""

import inspect
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import polars as pl

from evalkit import scorers
from evalkit.analysis.results.run import Run
from evalkit.definitions.requests import RunRequest
from evalkit.errors import InvalidArgumentError, NotFoundError, WaitTimeoutError
from evalkit.mcp.arguments import (
    CaseArguments,
    CompareArguments,
    GateArguments,
    ListCasesArguments,
    ListRunsArguments,
    PageArguments,
    RecoverArguments,
    RunArguments,
    WaitArguments,
)
from evalkit.mcp.permissions import UNRESTRICTED_SCORERS, authorize_recovery, authorize_request
from evalkit.mcp.responses import Response, paginate_rows, paginate_text, truncate_response
from evalkit.services.runs import recover_detached
from evalkit.store.registry import Registry
from evalkit.workspace import Workspace


def start_eval_run(ws: Workspace, request: RunRequest) -> Response:
    """Start a run, a rerun (parentRunId) or a rescore (sourceRunId), and return immediately. Then use wait_eval_run.

    Use only names from list_apps, list_datasets and list_scorers. With a requestKey, repeating a request is safe.
    """
    authorize_request(ws.store, request)
    return _describe_run(ws.start(request, wait=False))


def get_eval_run(ws: Workspace, arguments: RunArguments) -> Response:
    """Get a run's status, its calls by stage, each scorer's mean with a 95% interval, and its errors."""
    return _describe_run(_get_run(ws, arguments.run_id))


def wait_eval_run(ws: Workspace, arguments: WaitArguments) -> Response:
    """Wait for a run to end, and return it. If its status is still "running", the timeout elapsed: call this again."""
    run = _get_run(ws, arguments.run_id)
    with suppress(WaitTimeoutError):
        ws.wait(run, arguments.timeout, progress=False)
    return _describe_run(run)


def recover_eval_run(ws: Workspace, arguments: RecoverArguments) -> Response:
    """Resume an interrupted run, or retry its failures, and return immediately. Finished calls are not repeated."""
    stored_run = _get_run(ws, arguments.run_id).stored
    authorize_recovery(ws.store, stored_run.stored_record)
    return _describe_run(recover_detached(stored_run, arguments.model_dump(by_alias=False, exclude={"run_id"})))


def cancel_eval_run(ws: Workspace, arguments: RunArguments) -> Response:
    """Stop a run permanently. Its finished calls are kept, and it cannot be recovered."""
    return _describe_run(ws.cancel(_get_run(ws, arguments.run_id)))


def list_eval_cases(ws: Workspace, arguments: ListCasesArguments) -> Response:
    """List a run's calls in dataset order, with their outputs and scores. Use failedOnly to see only failures."""
    run = _get_run(ws, arguments.run_id).stored
    calls = run.read_results(["item", "stage"])
    if arguments.failed_only:
        failed_scores = run.read_scores(["item", "status"]).filter(pl.col("status").is_in(["failed", "error"]))
        has_failed_score = pl.col("item").is_in(failed_scores["item"].implode())
        calls = calls.filter(has_failed_score | pl.col("stage").is_in(["error", "ambiguous"]))

    def load_items(page: pl.DataFrame) -> list[Response]:
        result_columns = ["datasetCaseId", "repeat", "stage", "input", "expectedOutput", "output", "error"]
        score_columns = ["item", "scorer", "status", "score", "reasoning", "error"]
        scores = run.read_scores(score_columns, page["item"]).sort("scorer")
        rows = zip(page["item"], run.read_results(result_columns, page["item"]).to_dicts(), strict=True)
        return [row | {"scores": scores.filter(item=item).drop("item").to_dicts()} for item, row in rows]

    return paginate_rows(calls, arguments, load_items)


def get_eval_case(ws: Workspace, arguments: CaseArguments) -> Response:
    """Get one case's input, reference, output, scores with reasonings, and trace. Use field to read a cut value."""
    case = _get_run(ws, arguments.run_id).case(arguments.dataset_case_id, arguments.repeat)
    if arguments.field is not None:
        return paginate_text(case[arguments.field], arguments.offset)
    return truncate_response({**case, "repeats": len(case["repeats"])})


def compare_eval_runs(ws: Workspace, arguments: CompareArguments) -> Response:
    """Compare two runs case by case. The verdict is better, worse, unclear (it could be chance) or not comparable."""
    options = arguments.model_dump(by_alias=False, include={"primary", "cluster", "alpha", "include_changed"})
    comparison = ws.compare(_get_run(ws, arguments.baseline), _get_run(ws, arguments.candidate), **options)
    if arguments.cases == "unmatched":
        cases = paginate_rows(comparison.unmatched, arguments)
    else:
        changes = comparison.moves.filter(change="regressed" if arguments.cases == "regressions" else "improved")
        changes = changes.sort(-pl.col("gain").abs(), "match", maintain_order=True)
        cases = paginate_rows(changes, arguments, lambda page: comparison.detail(page).to_dicts())
    overview = {
        "baselineRunId": comparison.baseline.id,
        "candidateRunId": comparison.candidate.id,
        "verdict": comparison.verdict,
        "sentences": comparison.sentences,
        "notes": comparison.notes,
        "summary": comparison.summary.to_dicts(),
        "differences": comparison.differences.to_dicts(),
    }
    return truncate_response(overview) | {arguments.cases: cases}


def gate_eval_run(ws: Workspace, arguments: GateArguments) -> Response:
    """Check a run against limits and a baseline. A failed gate returns passed false, its reasons and worst cases."""
    if arguments.conditions.rescore_baseline:
        raise InvalidArgumentError(
            "Over MCP, a gate cannot start a run, so rescoreBaseline is not accepted. Rescore the baseline with "
            "start_eval_run and sourceRunId, then pass that run as the baseline."
        )
    baseline = None if arguments.baseline is None else _get_run(ws, arguments.baseline)
    return truncate_response(ws.gate(_get_run(ws, arguments.run_id), arguments.conditions, baseline=baseline).to_dict())


def list_runs(ws: Workspace, arguments: ListRunsArguments) -> Response:
    """List the workspace's runs, newest first."""
    runs = ws.runs.drop("metadata")
    if arguments.tag is not None:
        runs = runs.filter(pl.col("tags").list.contains(pl.lit(arguments.tag)))
    if arguments.dataset_id is not None:
        runs = runs.filter(datasetId=arguments.dataset_id)
    return paginate_rows(runs, arguments)


def list_datasets(ws: Workspace, arguments: PageArguments) -> Response:
    """List the datasets, each with its current version and its number of cases."""
    return paginate_rows(ws.datasets.list(), arguments)


def list_apps(ws: Workspace, arguments: PageArguments) -> Response:
    """List each version of each app that a run may call. An app with an inputSchema accepts inputOverrides."""
    registry = Registry(ws.store, "app")
    apps = ws.apps.list().select("kind", "default", appId=pl.format("{}@{}", "appId", "version"))

    def load_items(page: pl.DataFrame) -> list[Response]:
        return [
            row | {"inputSchema": registry.resolve_reference(row["appId"])[1].body.get("inputSchema")}
            for row in page.to_dicts()
        ]

    return paginate_rows(apps, arguments, load_items)


def list_scorers(ws: Workspace, arguments: PageArguments) -> Response:
    """List the scorers that a run may use: saved ones, then built-ins, which also accept {"type": ..., settings}."""
    saved = ws.scorers.list().select("type", "active", "settings", evaluatorId=pl.format("{}@{}", "scorer", "version"))
    builtins = pl.DataFrame({"type": UNRESTRICTED_SCORERS, "evaluatorId": UNRESTRICTED_SCORERS})

    def load_items(page: pl.DataFrame) -> list[Response]:
        return [row if row["active"] is not None else _describe_builtin_scorer(row["type"]) for row in page.to_dicts()]

    return paginate_rows(pl.concat([saved, builtins], how="diagonal"), arguments, load_items)


def list_prompts(ws: Workspace, arguments: PageArguments) -> Response:
    """List each version of each managed prompt. A run selects one with promptOverrides."""
    versions = [
        ws.prompts.versions(slug).select(pl.lit(slug).alias("slug"), pl.all()) for slug in ws.prompts.list()["slug"]
    ]

    def load_items(page: pl.DataFrame) -> list[Response]:
        return [row | {"messages": ws.prompts.get(row["slug"], row["version"]).messages} for row in page.to_dicts()]

    return paginate_rows(pl.concat(versions) if versions else pl.DataFrame(), arguments, load_items)


Tool = Callable[[Workspace, Any], Response]
MUTATING_TOOLS: tuple[Tool, ...] = (start_eval_run, recover_eval_run, cancel_eval_run)
READ_ONLY_TOOLS: tuple[Tool, ...] = (
    *(get_eval_run, wait_eval_run, list_eval_cases, get_eval_case, compare_eval_runs, gate_eval_run),
    *(list_runs, list_datasets, list_apps, list_scorers, list_prompts),
)


def _get_run(ws: Workspace, reference: int | str) -> Run:
    """Look up a workspace run. Tools pass only a `Run` to `ws.compare` and `ws.gate`, which would also open a path."""
    try:
        return ws.get_run(reference)
    except NotFoundError as error:  # The original hint names Python and the CLI, and a client has neither.
        raise NotFoundError(re.sub("`ws.runs`.*", "list_runs lists them.", str(error))) from None


def _describe_builtin_scorer(kind: str) -> Response:
    factory = getattr(scorers, kind)
    defaults = {name: parameter.default for name, parameter in inspect.signature(factory).parameters.items()}
    return {
        "type": kind,
        "evaluatorId": kind,
        "description": " ".join(inspect.cleandoc(factory.__doc__).partition("\n\n")[0].split()),
        "requiredSettings": [name for name, default in defaults.items() if default is inspect.Parameter.empty],
        "defaultSettings": {
            name: default for name, default in defaults.items() if default is not inspect.Parameter.empty
        },
    }


def _describe_run(run: Run) -> Response:
    description = run.to_dict()
    # Prompt texts make up most of a run's metadata, and list_prompts returns them.
    for snapshot in description["metadata"].get("promptConfig", {}).values():
        snapshot.pop("messages", None)
    return truncate_response(description | {"errors": run.errors.to_dicts()})

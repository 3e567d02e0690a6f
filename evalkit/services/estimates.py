"""`ws.plan`: the estimated calls and cost of one run."""

from typing import Any

from evalkit.analysis.results.estimate import CostEstimator, RunEstimate
from evalkit.definitions.requests import RunRequest
from evalkit.errors import InvalidArgumentError, format_list
from evalkit.execution.planning import RuntimeArguments, prepare_run
from evalkit.services.argument_types import AppLike
from evalkit.services.runs import build_request
from evalkit.store.directory import Store
from evalkit.store.run import StoredRun


def estimate_run(store: Store, app: AppLike | RunRequest | dict[str, Any], options: dict[str, Any]) -> RunEstimate:
    """Estimate a run from an app and the other arguments of `ws.run`, or from a run request alone."""
    if not isinstance(app, RunRequest | dict):
        request, arguments = build_request(store, app=app, **options)
    elif options:
        raise InvalidArgumentError(
            f"With a run request, plan() takes no other arguments. Move {format_list(list(options))} into the request."
        )
    else:
        request, arguments = RunRequest.parse(app, "The request"), RuntimeArguments()
    prepared_run = prepare_run(store, request, arguments)
    source_output_count = None
    if isinstance(prepared_run.source, StoredRun):
        source_output_count = prepared_run.source.read_results(["stage"]).filter(stage="completed").height
    return RunEstimate([CostEstimator(store).estimate_run(prepared_run.record, source_output_count)])

"""Loading the runs for `ws.compare`, `ws.rank`, `ws.trend` and `ws.history`."""

from collections.abc import Sequence
from typing import Any

from evalkit.analysis.results import trend
from evalkit.analysis.results.comparison import Comparison
from evalkit.analysis.results.run import Run
from evalkit.analysis.results.versions import Versions
from evalkit.errors import InvalidArgumentError
from evalkit.services.argument_types import RunOrFile
from evalkit.services.imports import load_run_or_file
from evalkit.services.keywords import to_list
from evalkit.store.directory import Store


def compare_runs(
    store: Store,
    baseline: RunOrFile,
    candidate: RunOrFile | Sequence[RunOrFile],
    table_options: dict[str, Any],
    **comparison_options: Any,
) -> Comparison | Versions:
    """Compare `baseline` with one candidate or a list of them. `table_options` are the keywords of `ws.import_run`."""
    runs = [load_run_or_file(store, ref, **table_options) for ref in (baseline, *to_list(candidate))]
    if table_options and all(run.number for run in runs):  # A run that was read from a file has the number 0.
        raise InvalidArgumentError(
            f"`{next(iter(table_options))}` applies only to files, and no compared run is a file. Remove it."
        )
    if isinstance(candidate, list | tuple):
        return Versions(runs[0], runs[1:], **comparison_options)
    return Comparison(runs[0], runs[1], **comparison_options)


def load_runs(store: Store, refs: Sequence[RunOrFile]) -> list[Run]:
    return [load_run_or_file(store, ref) for ref in to_list(refs)]


def select_runs(store: Store, refs: Sequence[RunOrFile] | None, **filters: str | None) -> list[Run]:
    """Return the runs in `refs`, or else the workspace's runs that match the `tag`, `name` and `dataset` filters."""
    return trend.select_runs(store, None if refs is None else load_runs(store, refs), **filters)

"""The commands that read runs: `runs`, `show`, `target` and `sql`."""

import polars as pl

from evalkit.cli.options import DEFAULT_COMMON, CommonOptions
from evalkit.values import from_json


def list_runs(*, tag: str | None = None, limit: int | None = None, common: CommonOptions = DEFAULT_COMMON) -> None:
    """List runs, newest first.

    Args:
        tag: List only the runs with this tag.
        limit: The maximum number of runs.
    """
    rows = common.open_workspace().runs
    rows = (rows if tag is None else rows.filter(pl.col("tags").list.contains(tag))).slice(0, limit)
    table = rows.select("number", "name", "status", "datasetId", "createdAt", pl.col("tags").list.join(", "), "runId")
    common.print_result(table, [row | {"metadata": from_json(row["metadata"])} for row in rows.to_dicts()])


def show_run(run: str, /, *, common: CommonOptions = DEFAULT_COMMON) -> None:
    """Show a run's summary."""
    common.print_result(common.open_workspace().get_run(run))


def show_case(run: str, case: str, /, *, repeat: int | None = None, common: CommonOptions = DEFAULT_COMMON) -> None:
    """Show one case of a run: its input, output, scores and trace.

    Args:
        run: The run's ID, number or name.
        case: The datasetCaseId.
        repeat: The repeat to show first, numbered from 0.
    """
    case_result = common.open_workspace().get_run(run).case(case, repeat)
    common.print_result(case_result, dict(case_result))


def execute_query(query: str, /, *, common: CommonOptions = DEFAULT_COMMON) -> None:
    """Query the views runs, cases, results, attempts, scores and spans with DuckDB."""
    common.print_result(common.open_workspace().sql(query))

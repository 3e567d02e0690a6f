"""`evalkit import` and `evalkit export`."""

from typing import Annotated, Literal

from cyclopts import Parameter

from evalkit.cli.options import DEFAULT_COMMON, CommonOptions
from evalkit.cli.table_options import DEFAULT_RESULT_TABLE, ResultTableOptions
from evalkit.errors import format_count


def import_runs(
    source: str,
    /,
    *,
    name: str | None = None,
    table_options: ResultTableOptions = DEFAULT_RESULT_TABLE,
    common: CommonOptions = DEFAULT_COMMON,
) -> None:
    """Create runs from a table, an export, another tool's log, or a directory of them.

    Args:
        source: A file or a directory. FILE#2 is the second run in a file that holds several.
        name: The run's name. The default is the file's.
    """
    runs = common.open_workspace(must_exist=False).import_runs(source, name=name, **table_options.to_keywords())
    status_lines = "".join(f"\n  {run.label}: {run.status}" for run in runs)
    result = runs[0] if len(runs) == 1 else f"Imported {format_count(len(runs), 'run')}:{status_lines}"
    common.print_result(result, [run.to_dict() for run in runs] if common.json else None)


def export_run(
    run: str,
    /,
    *,
    out: Annotated[str, Parameter(alias="-o", allow_leading_hyphen=True)] = "-",
    format: Literal["ndjson", "parquet", "csv", "xlsx"] | None = None,
    common: CommonOptions = DEFAULT_COMMON,
) -> None:
    """Write a run to a file or to standard output.

    Args:
        run: The run's ID, number or name.
        out: The output file, whose extension selects the format. The default is NDJSON on standard output.
        format: The format, if no extension selects it.
    """
    from evalkit.formats import export

    source_run = common.open_workspace().get_run(run)
    path = export.export_run(source_run.stored, out, format)
    if out != "-":
        common.print_result(f"Wrote {source_run.label} to {path}.", {"runId": source_run.id, "path": str(path)})

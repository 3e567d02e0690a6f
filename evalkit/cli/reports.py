"""`evalkit report`."""

import os
from pathlib import Path

from evalkit.cli.options import DEFAULT_COMMON, CommonOptions
from evalkit.reports import service
from evalkit.store.directory import Store


def write_report(file: Path, /, *, again: bool = False, common: CommonOptions = DEFAULT_COMMON) -> int:
    """Write a scheduled report from its definition file.

    Exits 1 if the workspace is missing or the run is stale or unfinished, and 2 if a gate fails.

    Args:
        file: A TOML, YAML or JSON file. Paths in it are relative to it.
        again: Create a new run even if the current period already has one.
    """
    path = file.expanduser().absolute()
    with service.replace_reports_on_failure(path):
        store = None if common.workspace is None else Store(common.workspace)
    if path.parent.is_dir():
        os.chdir(path.parent)  # A scheduler's working directory is arbitrary, and the app may open relative paths.
    report = service.generate_report(path, store, again=again)
    common.print_result(report)
    return report.exit_code

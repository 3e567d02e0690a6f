"""The paths of a scheduled report, which are relative to its definition file and not to the working directory."""

import os
import re
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from evalkit.analysis.results.run import Run
from evalkit.errors import InvalidArgumentError
from evalkit.reports.definitions import ReportDefinition
from evalkit.services.imports import load_run_or_file
from evalkit.store.catalog import find_run
from evalkit.store.directory import Store, get_default_workspace_path

_OUTPUT_SETTING = re.compile(r"""\boutput["']?\s*[=:]\s*["']?([^"'\n#,}]+)""")


def open_workspace(definition: ReportDefinition, path: Path, store: Store | None) -> Store:
    """Return `store`, or the workspace that the definition file at `path` selects."""
    if store is not None and definition.workspace is None:
        return store
    selected = Store(_resolve_path(definition.workspace or get_default_workspace_path(), path))
    if store is not None and store.path != selected.path:
        raise InvalidArgumentError(
            f"{path} names the workspace {selected.path}, but the report was started in {store.path}. "
            "Remove `workspace` from the file, or open that workspace."
        )
    return selected


def resolve_references(definition: ReportDefinition, path: Path, store: Store) -> ReportDefinition:
    """Make the modules beside `path` importable, and the file names in the definition absolute."""
    sys.path[:] = dict.fromkeys([str(path.parent), *sys.path, str(Path.cwd()), str(store.path.parent)])

    def resolve_source_file(reference: Any) -> Any:
        is_source_file = isinstance(reference, str) and reference.rpartition(":")[0].endswith(".py")
        return os.path.join(path.parent, reference) if is_source_file else reference

    if request := definition.run:
        scorers = request.evaluator_ids and list(map(resolve_source_file, request.evaluator_ids))
        request = request.replace(app_id=resolve_source_file(request.app_id), evaluator_ids=scorers)
    return definition.replace(run=request)


def load_pinned_run(store: Store, reference: int | str, path: Path) -> Run:
    """Return the run in the file that `reference` names beside `path`, or else the workspace's run."""
    file = str(_resolve_path(str(reference), path))
    if not (os.path.isfile(file) or os.path.isfile(file.rpartition("#")[0])):
        return Run(find_run(store, reference))
    run = load_run_or_file(store, file)
    run.stored.update_record(lambda record: record.replace(name=str(reference)))
    return run


def get_output_directory(definition: ReportDefinition, path: Path) -> Path:
    """Return the absolute output directory of the definition file at `path`."""
    return _resolve_path(definition.output or Path("reports", path.stem), path)


def record_output_directory(path: Path, output_directory: Path) -> None:
    """Record where the report is, so that it can be replaced when the definition file is invalid or missing."""
    with suppress(OSError):  # In a read-only directory, the file's text still names the output directory.
        _get_record_path(path).write_text(str(output_directory), encoding="utf-8")


def find_existing_reports(path: Path) -> set[Path]:
    """Return the directories that hold an earlier report of the definition file, without parsing that file."""
    candidates = [f"reports/{path.stem}"]
    with suppress(OSError):
        candidates.append(_get_record_path(path).read_text(encoding="utf-8"))
    with suppress(OSError):
        candidates += _OUTPUT_SETTING.findall(path.read_text(encoding="utf-8", errors="replace"))[:1]
    directories = (_resolve_path(candidate.strip(), path) for candidate in candidates)
    return {directory for directory in directories if os.path.isfile(directory / "latest.md")}


def _get_record_path(path: Path) -> Path:
    return path.with_name(f".{path.name}.output")


def _resolve_path(relative: str | Path, definition_path: Path) -> Path:
    return (definition_path.parent / os.path.expanduser(relative)).resolve()

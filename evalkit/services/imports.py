"""Importing runs that were produced elsewhere, and loading a file in place of a run."""

import hashlib
import os
import re
import shutil
import tempfile
import weakref
from pathlib import Path
from typing import TYPE_CHECKING, Any

from evalkit.analysis.results.run import Run
from evalkit.definitions.run_metadata import RunMetadata
from evalkit.errors import InvalidArgumentError, NotFoundError, format_count
from evalkit.formats.readers.dispatch import RUN_EXTENSIONS, get_extension
from evalkit.services.argument_types import RunOrFile, TableSource
from evalkit.store.cases import save_cases
from evalkit.store.catalog import find_run, find_runs_by_key, save_finished_run
from evalkit.store.directory import Store
from evalkit.store.masking import mask_frame
from evalkit.values import canonical_json

if TYPE_CHECKING:
    from evalkit.formats.importers.base import ImportedRun

_MAX_LISTED_RUNS = 40


def import_runs(store: Store, source: TableSource, **options: Any) -> list[Run]:
    """Read the whole source, then store each of its runs. `options` are the keywords of `ws.import_run`."""
    return list(dict.fromkeys(_save_run(store, run) for run in _read_runs(source, options)))


def import_run(store: Store, source: TableSource, **options: Any) -> Run:
    return _save_run(store, _read_single_run(source, options))


def load_run_or_file(store: Store, ref: RunOrFile, **options: Any) -> Run:
    """Return a run of the workspace, or else import a file into a temporary store.

    A file's run gets the number 0, because any other number would suggest a run of the workspace. `options` are the
    keywords of `ws.import_run`.
    """
    if not isinstance(ref, os.PathLike) and not (isinstance(ref, str) and _is_file_reference(store, ref)):
        return Run(find_run(store, ref))
    imported_run = _read_single_run(ref, options).with_name(os.fspath(ref))
    temporary_store = Store(tempfile.mkdtemp(prefix="evalkit-"))
    weakref.finalize(temporary_store, shutil.rmtree, temporary_store.path, ignore_errors=True)
    run = _save_run(temporary_store, imported_run)
    run.stored.update_record(lambda record: record.replace(number=0))
    return run


def _is_file_reference(store: Store, ref: str) -> bool:
    """An existing file with a supported extension takes precedence over a run of that name. Otherwise the run does."""
    path = os.path.expanduser(_split_run_number(ref)[0])
    has_run_extension = get_extension(Path(path)) in RUN_EXTENSIONS
    if has_run_extension and os.path.isfile(path):
        return True
    try:
        find_run(store, ref)
    except NotFoundError:
        return has_run_extension or os.path.isfile(path) or (os.path.isdir(path) and ("/" in ref or os.sep in ref))
    return False


def _split_run_number(source: Any) -> tuple[Any, int | None]:
    """Split `results.json#2` into the path and the number of the run in that file."""
    is_path = isinstance(source, str | os.PathLike)
    match = is_path and not os.path.exists(source) and re.fullmatch(r"(.+)#([0-9]+)", os.fspath(source))
    return (match[1], int(match[2])) if match else (source, None)


def _read_runs(source: TableSource, options: dict[str, Any]) -> list["ImportedRun"]:
    from evalkit.formats.importers.dispatch import read_runs

    source, number = _split_run_number(source)
    runs = read_runs(source, **(options if number is None else options | {"name": None}))
    if number is None:
        return runs
    if not 1 <= number <= len(runs):
        raise _build_selection_error(source, runs)
    return [runs[number - 1].with_name(options.get("name"))]


def _read_single_run(source: TableSource, options: dict[str, Any]) -> "ImportedRun":
    runs = _read_runs(source, options)
    if len(runs) > 1:
        raise _build_selection_error(source, runs)
    return runs[0].with_name(options.get("name"))


def _build_selection_error(source: TableSource, runs: list["ImportedRun"]) -> InvalidArgumentError:
    path = os.fspath(source) if isinstance(source, str | os.PathLike) else ""
    lines = "".join(f"\n  {path}#{number}  {run.record.name}" for number, run in enumerate(runs[:_MAX_LISTED_RUNS], 1))
    return InvalidArgumentError(
        f"{path or 'The data'} holds {format_count(len(runs), 'run')}. Select one as shown, or import them all with "
        f"ws.import_runs or `evalkit import`:{lines}"
    )


def _save_run(store: Store, run: "ImportedRun") -> Run:
    """Store a run. The same content under the same name is stored once, even if two processes import it together."""
    record = run.record.replace(dataset_version_id=save_cases(store, run.cases))
    digest = hashlib.sha256(canonical_json(record.dump()))
    # The hash is stored, so it excludes `masked` and masking, which depend on the version and the environment.
    for frame in (run.items, run.results.drop("masked"), run.scores):
        for rows in frame.iter_slices(2_000):
            digest.update(rows.write_ndjson().encode())
    import_hash = digest.hexdigest()[:32]
    with store.lock_resource("import"):
        for existing_run in find_runs_by_key(store, ("importHash", import_hash)):
            if record.name in ("", existing_run.stored_record.name):
                return Run(existing_run)
        record = record.merge_metadata(RunMetadata(import_hash=import_hash))
        return Run(save_finished_run(store, record, *map(mask_frame, (run.items, run.results, run.scores))))

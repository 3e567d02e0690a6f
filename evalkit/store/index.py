"""An index from a run's number, name, request key, import hash or scorer versions to its ID, as empty files.

An entry is written before the run's record, so a reader must verify it against the record.
"""

from contextlib import suppress
from pathlib import Path

from evalkit.definitions.runs import RunRecord
from evalkit.store.directory import Store
from evalkit.store.files import make_directory, remove_file, sync_directory, translate_os_errors
from evalkit.values import compute_digest

IndexKey = tuple[str, int | str]


def get_index_keys(record: RunRecord) -> set[IndexKey]:
    keys: set[IndexKey] = {("number", record.number), ("name", record.name)}
    if record.request_key is not None:
        keys.add(("requestKey", record.request_key))
    if (import_hash := record.typed_metadata.import_hash) is not None:
        keys.add(("importHash", import_hash))
    return keys | {("scorerVersion", spec.version) for spec in record.plan.scorers if spec.reusable and spec.version}


def add_entries(store: Store, record: RunRecord) -> None:
    for key in get_index_keys(record):
        if not (entry_path := _get_entry_path(store, key, record)).exists():
            with translate_os_errors(entry_path):
                make_directory(entry_path.parent)
                entry_path.touch()
                sync_directory(entry_path.parent)


def remove_entries(store: Store, record: RunRecord, keep: RunRecord | None = None) -> None:
    """Remove the entries of `record`, except those that `keep` also has."""
    for key in get_index_keys(record) - (get_index_keys(keep) if keep else set()):
        entry_path = _get_entry_path(store, key, record)
        remove_file(entry_path)
        with suppress(OSError):
            entry_path.parent.rmdir()


def list_run_ids(store: Store, key: IndexKey) -> list[str]:
    """Return the IDs of the runs that are indexed under `key`, newest first."""
    entry_paths = sorted(_get_key_directory(store, key).glob("*-*"), reverse=True)
    return [entry_path.name.partition("-")[2] for entry_path in entry_paths]


def _get_key_directory(store: Store, key: IndexKey) -> Path:
    return store.path / "index" / compute_digest(key)


def _get_entry_path(store: Store, key: IndexKey, record: RunRecord) -> Path:
    return _get_key_directory(store, key) / f"{record.number:09}-{record.run_id}"

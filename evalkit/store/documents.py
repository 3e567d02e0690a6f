"""Mutable JSON documents, one file for each ID."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import Generic, Literal, TypeVar

from evalkit.definitions.base import Definition
from evalkit.http.placeholders import withhold_credentials
from evalkit.store.directory import Store
from evalkit.store.files import read_bytes, write_bytes
from evalkit.values import from_json, to_json

Document = TypeVar("Document", bound=Definition)

_DIRECTORY_NAMES = {"search": "searches"}


class DocumentStore(Generic[Document]):
    """The documents of one kind, which are validated as `model` when they are read."""

    def __init__(self, store: Store, kind: Literal["search"], model: type[Document]) -> None:
        self._store = store
        self._directory = store.path / _DIRECTORY_NAMES[kind]
        self._model = model

    def lock_document(self, document_id: str, busy_message: str) -> AbstractContextManager[None]:
        """Hold the document's writer lock, or raise `RunStateError` with `busy_message` if it is already held."""
        return self._store.lock_resource(document_id, busy_message=busy_message)

    def find_document(self, document_id: str) -> Document | None:
        path = self._get_path(document_id)
        return self._read_file(path) if path.exists() else None

    def list_documents(self) -> list[Document]:
        return list(map(self._read_file, self._directory.glob("*.json")))

    def write_document(self, document_id: str, document: Document) -> None:
        """Replace the document atomically, with a placeholder for each credential."""
        write_bytes(self._get_path(document_id), to_json(withhold_credentials(document)))

    def _get_path(self, document_id: str) -> Path:
        return self._directory / f"{document_id}.json"

    def _read_file(self, path: Path) -> Document:
        return self._model.parse(from_json(read_bytes(path)), str(path))

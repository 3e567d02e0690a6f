"""The registry of named, versioned definitions: datasets, apps, scorers, prompts, criteria and evaluations."""

import os
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from evalkit.definitions.base import Definition
from evalkit.errors import InvalidArgumentError, NotFoundError, format_list, format_suggestion
from evalkit.http.placeholders import withhold_credentials
from evalkit.store.directory import Store
from evalkit.store.files import read_bytes, remove_file, write_bytes
from evalkit.values import canonical_json, compute_digest, from_json, to_json


class Version(Definition):
    number: int
    label: str | None = None
    created_at: datetime
    body: dict[str, Any]


class Entry(Definition):
    kind: str
    name: str
    number: int
    active: int | None = None
    """The number of the version that a reference without `@version` selects."""
    versions: tuple[Version, ...] = ()

    def get_version(self, selector: int | str | None = None) -> Version:
        """Return the newest version with this label, else the version with this number. None selects the active one."""
        if selector is None and self.active is None:
            raise NotFoundError(
                f'The {self.kind} "{self.name}" has no default version. Specify a version, or publish one.'
            )
        by_label = [version for version in self.versions if selector is not None and version.label == selector]
        by_number = [
            version
            for version in self.versions
            if str(version.number) == str(self.active if selector is None else selector)
        ]
        if matches := by_label or by_number:
            return matches[-1]
        selectors = list(dict.fromkeys(version.label or version.number for version in self.versions))
        raise NotFoundError(
            f'The {self.kind} "{self.name}" has no version {selector}. It has {format_list(selectors)}.'
        )


class Registry:
    """The definitions of one kind. Versions are immutable, and an entry is looked up by name or number."""

    def __init__(self, store: Store, kind: str) -> None:
        self._store = store
        self._kind = kind
        self.relative_directory = f"registry/{kind}"
        self._directory = store.path / self.relative_directory

    def save(self, name: str, body: dict[str, Any], *, label: str | None = None, activate: bool = True) -> Version:
        """Add a version, or return the existing version with the same `body` and `label`."""
        self.validate_name(name)
        body = withhold_credentials(body)
        with self._store.lock():
            entry = self._find_by_name(name) or Entry(
                kind=self._kind, name=name, number=self._store.allocate_number(self._kind)
            )
            same_label = [other for other in entry.versions if other.label == label]
            # A label refers to the newest version that has it, so only that version can be a duplicate.
            duplicates = [
                other
                for other in same_label[-1 if label else 0 :]
                if canonical_json(other.body) == canonical_json(body)
            ]
            version = Version(number=len(entry.versions) + 1, label=label, created_at=datetime.now(UTC), body=body)
            if duplicates:
                version = duplicates[0]
            else:
                entry = entry.replace(versions=(*entry.versions, version))
            self._write_entry(entry.replace(active=version.number) if activate else entry)
        return version

    def validate_name(self, name: object) -> None:
        if not isinstance(name, str) or not name.strip():
            raise InvalidArgumentError(f"The {self._kind}'s name comes first, and must be a non-empty string.")

    def activate(self, reference: int | str, version: int | str) -> Version:
        self.get(reference)  # An unknown name must not create a workspace.
        with self._store.lock():
            entry = self.get(reference)
            selected_version = entry.get_version(version)
            self._write_entry(entry.replace(active=selected_version.number))
        return selected_version

    def find(self, reference: int | str) -> Entry | None:
        """Return the entry, or None. A string is matched as a name first, and an integer as a number first."""
        entry_by_name = self._find_by_name(str(reference))
        if not str(reference).isdecimal() or (entry_by_name and isinstance(reference, str)):
            return entry_by_name
        return next((entry for entry in self.list_entries() if entry.number == int(reference)), entry_by_name)

    def get(self, reference: int | str) -> Entry:
        if entry := self.find(reference):
            return entry
        names = [entry.name for entry in self.list_entries()]
        hint = format_suggestion(reference, names) or (f" There are: {format_list(names)}." if names else "")
        if self._kind == "dataset" and os.path.isfile(str(reference)):
            hint = f' Add that file first: ws.datasets.add("name", {str(reference)!r}).'
        raise NotFoundError(f'There is no {self._kind} "{reference}" in {self._store.path}.{hint}')

    def has_reference(self, reference: int | str) -> bool:
        """Return whether an entry exists for `name` or `name@version`."""
        return bool(self.find(reference) or self.find(str(reference).rpartition("@")[0]))

    def resolve_reference(self, reference: int | str) -> tuple[Entry, Version]:
        """Return the entry and the version that `name` or `name@version` selects."""
        name, separator, selector = str(reference).rpartition("@")
        if not separator or self.find(reference):
            entry = self.get(reference)
            return entry, entry.get_version()
        entry = self.get(name)
        return entry, entry.get_version(selector)

    def list_entries(self) -> list[Entry]:
        return sorted(map(self._read_entry, self._directory.glob("*.json")), key=lambda entry: entry.number)

    def delete(self, reference: int | str) -> None:
        path = self._get_entry_path(self.get(reference).name)
        with self._store.lock():
            remove_file(path)

    def _find_by_name(self, name: str) -> Entry | None:
        return self._read_entry(path) if (path := self._get_entry_path(name)).exists() else None

    def _get_entry_path(self, name: str) -> Path:
        return self._directory / f"{compute_digest(name)}.json"

    def _read_entry(self, path: Path) -> Entry:
        return Entry.parse(from_json(read_bytes(path)), str(path))

    def _write_entry(self, entry: Entry) -> None:
        write_bytes(self._get_entry_path(entry.name), to_json(entry))

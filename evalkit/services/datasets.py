"""`ws.datasets`."""

from collections.abc import Iterable
from typing import Any

import polars as pl

from evalkit.analysis.results.dataset import Dataset
from evalkit.errors import InvalidArgumentError, NotFoundError, format_list
from evalkit.execution.selection import resolve_dataset_version
from evalkit.formats.cases import read_cases
from evalkit.services.argument_types import DatasetRef, FileFormat, Header, Names, TableSource
from evalkit.services.keywords import UNSET, validate_method_keywords
from evalkit.store.cases import extract_metadata_fields, has_cases, save_cases, scan_cases
from evalkit.store.directory import Store
from evalkit.store.registry import Registry, Version
from evalkit.store.schemas import CASE_SCHEMA
from evalkit.values import JSON_ENCODE_ERRORS, encode_value, from_json, to_json

_VERSION_SCHEMA: dict[str, Any] = {
    "datasetVersionId": pl.String,
    "cases": pl.Int64,
    "createdAt": pl.Datetime("us", "UTC"),
}


@validate_method_keywords
class Datasets:
    """Named datasets. Available as `ws.datasets`.

    Each change creates a version and makes it the current one. Versions are immutable, so no change affects a run.

    Args:
        store: The workspace's storage.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._registry = Registry(store, "dataset")

    def add(
        self,
        name: str,
        source: TableSource | Dataset,
        *,
        id: str | None = None,
        input: Names | None = None,
        expected: Names | None = None,
        split: str | None = None,
        any_of: bool = False,
        skip_empty: bool = False,
        file_format: FileFormat | None = None,
        sheet: str | int | None = None,
        header: Header = True,
        separator: str | None = None,
        quoted: bool = True,
        encoding: str | None = None,
        records: str | None = None,
    ) -> Dataset:
        """Store cases as a dataset, or as a new version of one. The same content gives the same version.

        Column names match regardless of letter case, spaces, hyphens and underscores. Every column that is not the ID,
        the input or the reference becomes metadata, as do the fields of a `metadata` column of objects.

        Args:
            name: The dataset's name.
            source: The path of a CSV, TSV, xlsx, JSON, JSON Lines, YAML or Parquet file, of which the text formats
                may be gzipped. Or a polars, pandas or Arrow table, one split of a Hugging Face dataset, a `Dataset`,
                or a list of dicts, dataclasses, pydantic models or input strings.
            id: The column of case IDs. The default is `datasetCaseId` or `id`. With neither, or with `""`, each ID is a
                hash of the input.
            input: The input column, or a JMESPath such as `doc.question`. The default is `input` or `inputs`. A list
                makes an object of several columns.
            expected: The reference column. The default is `expectedOutput`, `expected` or `ideal`. A list gives several
                acceptable answers, and `""` means no reference.
            split: The delimiter between several acceptable answers in one cell.
            any_of: Whether a reference that is a list holds several acceptable answers. If false, a list is one answer,
                except in a column named `ideal`.
            skip_empty: Whether to drop rows whose input is empty. A warning reports them in either case.
            file_format: The format of a text file whose extension is missing or misleading.
            sheet: A workbook's sheet, by name or by number from 1. The default is the sheet that has the named columns.
            header: The header's line number, or the column names of a file that has no header. `False` names the
                columns `1`, `2` and so on. `True` detects the header line.
            separator: The cell separator: one character, or `"tab"`. `None` detects it.
            quoted: Whether quotation marks enclose cells. If false, they are plain text.
            encoding: The name of a Python codec. `None` detects Unicode, Windows and East Asian encodings.
            records: The JMESPath of the rows in a JSON or YAML document. `None` detects it.

        Returns:
            The stored version.

        Raises:
            NotFoundError: The file does not exist.
            DataFormatError: The source is malformed or ambiguous, or has a blank or duplicate ID.

        Example:
            >>> tickets = ws.datasets.add("tickets", "tickets.csv", id="id", input="text", expected="team")
        """
        self._registry.validate_name(name)
        cases = _read_source(
            source,
            id=id,
            input=input,
            expected=expected,
            split=split,
            any_of=any_of,
            skip_empty=skip_empty,
            file_format=file_format,
            sheet=sheet,
            header=header,
            separator=separator,
            quoted=quoted,
            encoding=encoding,
            records=records,
        )
        return self._save_version(name, cases)

    def get(self, dataset: DatasetRef) -> Dataset:
        """Look up a version of a dataset. `ws.datasets[name]` is equivalent.

        Args:
            dataset: A name or a number, which means the current version; `name@2`; or a `datasetVersionId`.

        Returns:
            The version.

        Raises:
            NotFoundError: There is no such dataset or version.
        """
        if isinstance(dataset, Dataset):
            return dataset
        if isinstance(dataset, str) and has_cases(self._store, dataset):
            name, version_id = resolve_dataset_version(self._store, None, dataset)
        else:
            name, version_id = resolve_dataset_version(self._store, dataset, None)
        return Dataset(self._store, name, version_id, None if name is None else self._registry.get(name).number)

    __getitem__ = get

    def list(self) -> pl.DataFrame:
        """List the datasets.

        Returns:
            A row for each dataset, with its current version and its number of versions.
        """
        rows = [
            (entry.name, entry.number, *_build_version_row(entry.get_version()), len(entry.versions))
            for entry in self._registry.list_entries()
        ]
        schema = {"datasetId": pl.String, "number": pl.Int64, **_VERSION_SCHEMA, "versions": pl.Int64}
        return pl.DataFrame(rows, schema, orient="row")

    def versions(self, dataset: DatasetRef) -> pl.DataFrame:
        """List the versions of a dataset.

        Args:
            dataset: A `Dataset`, or its name or number.

        Returns:
            A row for each version, oldest first.

        Raises:
            NotFoundError: There is no such dataset.
        """
        entry = self._registry.get(self._resolve_name(dataset))
        rows = [(version.number, *_build_version_row(version)) for version in entry.versions]
        frame = pl.DataFrame(rows, {"version": pl.Int64, **_VERSION_SCHEMA}, orient="row")
        return frame.with_columns(current=pl.col("version") == entry.active)

    def add_cases(
        self,
        dataset: DatasetRef,
        source: TableSource | Dataset,
        *,
        id: str | None = None,
        input: Names | None = None,
        expected: Names | None = None,
        split: str | None = None,
        any_of: bool = False,
        skip_empty: bool = False,
        file_format: FileFormat | None = None,
        sheet: str | int | None = None,
        header: Header = True,
        separator: str | None = None,
        quoted: bool = True,
        encoding: str | None = None,
        records: str | None = None,
    ) -> Dataset:
        """Append cases to the current version. The column keywords of `add` are not stored, so pass them again.

        Args:
            dataset: A `Dataset`, or its name or number.
            source: The new cases, in any form that `add` accepts.
            id: The column of case IDs. The default is `datasetCaseId` or `id`. With neither, or with `""`, each ID is a
                hash of the input.
            input: The input column, or a JMESPath such as `doc.question`. The default is `input` or `inputs`. A list
                makes an object of several columns.
            expected: The reference column. The default is `expectedOutput`, `expected` or `ideal`. A list gives several
                acceptable answers, and `""` means no reference.
            split: The delimiter between several acceptable answers in one cell.
            any_of: Whether a reference that is a list holds several acceptable answers. If false, a list is one answer,
                except in a column named `ideal`.
            skip_empty: Whether to drop rows whose input is empty. A warning reports them in either case.
            file_format: The format of a text file whose extension is missing or misleading.
            sheet: A workbook's sheet, by name or by number from 1. The default is the sheet that has the named columns.
            header: The header's line number, or the column names of a file that has no header. `False` names the
                columns `1`, `2` and so on. `True` detects the header line.
            separator: The cell separator: one character, or `"tab"`. `None` detects it.
            quoted: Whether quotation marks enclose cells. If false, they are plain text.
            encoding: The name of a Python codec. `None` detects Unicode, Windows and East Asian encodings.
            records: The JMESPath of the rows in a JSON or YAML document. `None` detects it.

        Returns:
            The new version.

        Raises:
            NotFoundError: The dataset or the file does not exist.
            DataFormatError: The source is malformed or ambiguous.
            InvalidArgumentError: A case ID already exists, or `expected` is needed to identify the reference column.
        """
        name = self._resolve_name(dataset)
        new_cases = _read_source(
            source,
            id=id,
            input=input,
            expected=expected,
            split=split,
            any_of=any_of,
            skip_empty=skip_empty,
            file_format=file_format,
            sheet=sheet,
            header=header,
            separator=separator,
            quoted=quoted,
            encoding=encoding,
            records=records,
        )
        with self._store.lock():
            cases = self._read_current_cases(name)
            if existing_ids := new_cases.join(cases, on="datasetCaseId", how="semi")["datasetCaseId"].to_list():
                raise InvalidArgumentError(
                    f'"{name}" already has the cases {format_list(existing_ids)}. Use edit_case to change one.'
                )
            if expected is None:
                _reject_unnamed_reference(name, cases, new_cases)
            return self._save_version(name, pl.concat([cases, new_cases]))

    def edit_case(
        self,
        dataset: DatasetRef,
        case_id: str | int,
        *,
        input: object = UNSET,
        expected: object = UNSET,
        metadata: dict[str, Any] | None = None,
    ) -> Dataset:
        """Change one case of the current version. The case keeps its ID.

        Args:
            dataset: A `Dataset`, or its name or number.
            case_id: The case's `datasetCaseId`.
            input: The new input, as any JSON value. The default keeps the current one.
            expected: The new reference, as any JSON value or an `AnyOf`. `None` removes the reference, and the default
                keeps it.
            metadata: Fields to merge over the case's metadata.

        Returns:
            The new version.

        Raises:
            NotFoundError: The dataset or the case does not exist.
            InvalidArgumentError: A value cannot be stored as JSON, or `metadata` is not a dict.

        Example:
            >>> ws.datasets.edit_case("tickets", "T-017", expected="refunds", metadata={"kind": "refund"})
        """
        name = self._resolve_name(dataset)
        if not isinstance(metadata, dict | None):
            raise InvalidArgumentError(
                f'A case\'s metadata is an object, such as {{"kind": "refund"}}, not a {type(metadata).__name__}.'
            )
        with self._store.lock():
            cases = self._read_current_cases(name)
            is_target = _build_case_filter(name, cases, [case_id])
            row = cases.filter(is_target).row(0, named=True)
            try:
                for column, value in (("input", input), ("expectedOutput", expected)):
                    if value is not UNSET:
                        row[column], row[f"{column}Type"] = encode_value(value)
                row["metadata"] = to_json(from_json(row["metadata"]) | (metadata or {})).decode()
            except JSON_ENCODE_ERRORS as error:
                raise InvalidArgumentError(f'The case "{case_id}" can\'t be stored as JSON: {error}.') from None
            edits = {key: pl.when(is_target).then(pl.lit(text, pl.String)).otherwise(key) for key, text in row.items()}
            return self._save_version(name, cases.with_columns(**edits))

    def delete_cases(self, dataset: DatasetRef, case_ids: Iterable[str | int] | str | int) -> Dataset:
        """Remove cases from the current version.

        Args:
            dataset: A `Dataset`, or its name or number.
            case_ids: One `datasetCaseId` or several.

        Returns:
            The new version.

        Raises:
            NotFoundError: The dataset or a case does not exist.
            InvalidArgumentError: No case would remain.
        """
        name = self._resolve_name(dataset)
        with self._store.lock():
            cases = self._read_current_cases(name)
            is_deleted = _build_case_filter(name, cases, [case_ids] if isinstance(case_ids, str | int) else case_ids)
            if (remaining_cases := cases.filter(~is_deleted)).is_empty():
                raise InvalidArgumentError(
                    f'Deleting these cases would leave "{name}" with no case. Delete the dataset instead.'
                )
            return self._save_version(name, remaining_cases)

    def delete(self, dataset: DatasetRef) -> None:
        """Delete a dataset's name. Its versions stay on disk, so its runs are not affected.

        Args:
            dataset: A `Dataset`, or its name or number.

        Raises:
            NotFoundError: There is no such dataset.
            InvalidArgumentError: `dataset` names a single version.
        """
        self._registry.delete(self._resolve_name(dataset))

    def _resolve_name(self, dataset: DatasetRef) -> str:
        if (name := self.get(dataset).name) is None:
            raise InvalidArgumentError("These cases belong to no named dataset. Add them with ws.datasets.add first.")
        if isinstance(dataset, str) and self._registry.find(dataset) is None:
            raise InvalidArgumentError(
                f'"{dataset}" is one version, which never changes. Pass the dataset\'s name, "{name}".'
            )
        return name

    def _read_current_cases(self, name: str) -> pl.DataFrame:
        return scan_cases(self._store, self.get(name).version_id).select(*CASE_SCHEMA).collect()

    def _save_version(self, name: str, cases: pl.DataFrame) -> Dataset:
        version_id = save_cases(self._store, cases)
        self._registry.save(name, {"versionId": version_id, "cases": cases.height})
        return Dataset(self._store, name, version_id, self._registry.get(name).number)


def _read_source(source: TableSource | Dataset, **options: Any) -> pl.DataFrame:
    return read_cases(source.cases if isinstance(source, Dataset) else source, **options)


def _build_version_row(version: Version) -> tuple[Any, ...]:
    return version.body["versionId"], version.body["cases"], version.created_at


def _reject_unnamed_reference(name: str, cases: pl.DataFrame, new_cases: pl.DataFrame) -> None:
    """Raise if the column that `add` was given as `expected` may have been read as metadata this time."""
    if cases["expectedOutput"].count() and not new_cases["expectedOutput"].count():
        known_fields = extract_metadata_fields(cases["metadata"]).columns
        fields = extract_metadata_fields(new_cases["metadata"]).columns
        if new_fields := [field for field in fields if field not in known_fields]:
            raise InvalidArgumentError(
                f'The cases of "{name}" have references, and the new cases have none. If one of '
                f"{format_list(new_fields)} holds them, name it with expected= (--expected). "
                'Otherwise pass expected="".'
            )


def _build_case_filter(name: str, cases: pl.DataFrame, case_ids: Iterable[str | int]) -> pl.Expr:
    """Return an expression that selects `case_ids`, all of which must exist in `cases`."""
    requested_ids = [str(case_id) for case_id in case_ids]
    if unknown_ids := sorted(set(requested_ids) - set(cases["datasetCaseId"])):
        raise NotFoundError(f'The dataset "{name}" has no case with the id {format_list(unknown_ids)}.')
    return pl.col("datasetCaseId").is_in(requested_ids)

"""`evalkit datasets`."""

from typing import Annotated, Any

from cyclopts import App, Parameter

from evalkit.analysis.results.dataset import Dataset
from evalkit.cli.options import DEFAULT_COMMON, CommonOptions, parse_json_argument, print_json
from evalkit.cli.table_options import DEFAULT_CASE_TABLE, CaseTableOptions
from evalkit.errors import InvalidArgumentError, format_count
from evalkit.formats.columns import build_reference
from evalkit.store.cases import scan_cases
from evalkit.values import decode_value, from_json

commands = App(name="datasets", help="Add, list, show and edit datasets.")

FreeText = Annotated[str | None, Parameter(allow_leading_hyphen=True)]
_DEFAULT_ROW_LIMIT = 20


@commands.command(name="add")
def add_dataset(
    name: str,
    source: str,
    /,
    *,
    skip_empty: bool = False,
    table_options: CaseTableOptions = DEFAULT_CASE_TABLE,
    common: CommonOptions = DEFAULT_COMMON,
) -> None:
    """Store a file as a dataset, or as a new version of one.

    Args:
        name: The dataset's name.
        source: A CSV, TSV, JSON, JSON Lines, YAML, xlsx or Parquet file.
        skip_empty: Drop the rows whose input is empty.
    """
    datasets = common.open_workspace(must_exist=False).datasets
    _print_summary(datasets.add(name, source, skip_empty=skip_empty, **table_options.to_keywords()), common)


@commands.command(name="list")
def list_datasets(*, common: CommonOptions = DEFAULT_COMMON) -> None:
    """List the datasets, each with its current version."""
    common.print_result(common.open_workspace().datasets.list())


@commands.command(name="show")
def show_dataset(dataset: str, /, *, limit: int | None = None, common: CommonOptions = DEFAULT_COMMON) -> None:
    """Show a dataset's cases.

    Args:
        dataset: Its name, NAME@2 for a version, or a datasetVersionId.
        limit: The maximum number of cases. The default is 20, or all cases with --json.
    """
    workspace = common.open_workspace()
    version = workspace.datasets.get(dataset)
    row_limit = _DEFAULT_ROW_LIMIT if limit is None and not common.json else limit
    rows = scan_cases(workspace.store, version.version_id).slice(0, row_limit).collect()
    if common.json:
        print_json(_summarize_dataset(version) | {"rows": list(map(_decode_case, rows.iter_rows(named=True)))})
    else:
        _print_summary(version, common)
        common.print_result(rows.select("datasetCaseId", "input", "expectedOutput", "metadata"))


@commands.command(name="versions")
def list_versions(dataset: str, /, *, common: CommonOptions = DEFAULT_COMMON) -> None:
    """List a dataset's versions, oldest first."""
    common.print_result(common.open_workspace().datasets.versions(dataset))


@commands.command(name="add-cases")
def add_cases(
    dataset: str,
    source: str,
    /,
    *,
    skip_empty: bool = False,
    table_options: CaseTableOptions = DEFAULT_CASE_TABLE,
    common: CommonOptions = DEFAULT_COMMON,
) -> None:
    """Add a file's cases to a dataset, as a new version.

    Args:
        dataset: The dataset's name.
        source: A file, as for `add`.
        skip_empty: Drop the rows whose input is empty.
    """
    datasets = common.open_workspace().datasets
    _print_summary(datasets.add_cases(dataset, source, skip_empty=skip_empty, **table_options.to_keywords()), common)


@commands.command(name="edit-case")
def edit_case(
    dataset: str,
    case: str,
    /,
    *,
    input: FreeText = None,
    expected: list[str] | None = None,
    input_json: FreeText = None,
    expected_json: FreeText = None,
    metadata: str | None = None,
    common: CommonOptions = DEFAULT_COMMON,
) -> None:
    """Change one case, as a new version.

    Args:
        dataset: The dataset's name.
        case: The datasetCaseId.
        input: The new input, as text.
        expected: The new reference, as text. Repeat it for several acceptable answers.
        input_json: The new input, as JSON or @file.
        expected_json: The new reference, as JSON or @file. null removes it.
        metadata: A JSON object or @file, merged over the case's metadata.
    """
    changes: dict[str, Any] = {}
    for name, text, json_text in (("input", input, input_json), ("expected", expected, expected_json)):
        if text is not None and json_text is not None:
            raise InvalidArgumentError(f"Pass --{name} or --{name}-json, not both.")
        if text is not None:
            changes[name] = build_reference(text) if isinstance(text, list) else text
        elif json_text is not None:
            changes[name] = parse_json_argument(json_text, f"--{name}-json")
    changes["metadata"] = parse_json_argument(metadata, "--metadata")
    _print_summary(common.open_workspace().datasets.edit_case(dataset, case, **changes), common)


@commands.command(name="delete-cases")
def delete_cases(dataset: str, /, *cases: str, common: CommonOptions = DEFAULT_COMMON) -> None:
    """Remove cases, as a new version.

    Args:
        dataset: The dataset's name.
        cases: The datasetCaseId of each case.
    """
    _print_summary(common.open_workspace().datasets.delete_cases(dataset, cases), common)


@commands.command(name="delete")
def delete_dataset(dataset: str, /, *, common: CommonOptions = DEFAULT_COMMON) -> None:
    """Delete a dataset. Its runs are not affected."""
    datasets = common.open_workspace().datasets
    name = datasets.get(dataset).name
    datasets.delete(dataset)
    common.print_result(f'Deleted the dataset "{name}".', {"deleted": name})


def _summarize_dataset(dataset: Dataset) -> dict[str, Any]:
    ids = {"datasetId": dataset.name, "number": dataset.number, "datasetVersionId": dataset.version_id}
    return ids | {"cases": len(dataset)}


def _print_summary(dataset: Dataset, common: CommonOptions) -> None:
    name, case_count = dataset.name or "The dataset", format_count(len(dataset), "case")
    common.print_result(f"{name} has {case_count}, as version {dataset.version_id}.", _summarize_dataset(dataset))


def _decode_case(row: dict[str, Any]) -> dict[str, Any]:
    values = {name: decode_value(row[name], row[f"{name}Type"]) for name in ("input", "expectedOutput")}
    return {"datasetCaseId": row["datasetCaseId"], **values, "metadata": from_json(row["metadata"])}

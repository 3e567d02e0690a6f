"""Blocks of a `Dataset`."""

from evalkit.analysis.results.dataset import Dataset
from evalkit.display.blocks import Block, Heading, Paragraph, Table
from evalkit.display.views.case import drop_null_columns
from evalkit.errors import format_count
from evalkit.store.cases import scan_cases

_PREVIEW_CASE_COUNT = 5


def build_dataset_blocks(dataset: Dataset) -> list[Block]:
    columns = ("datasetCaseId", "input", "expectedOutput", "metadata")
    preview, case_count = (
        scan_cases(dataset.store, dataset.version_id).select(columns).head(_PREVIEW_CASE_COUNT).collect(),
        len(dataset),
    )
    version = f"@{number}" if (number := dataset.version) else ""
    return [
        Heading(f"{dataset.name or 'Dataset'}{version}: {format_count(case_count, 'case')}"),
        Table(drop_null_columns(preview), max_cell_length=70),
        Paragraph(
            f"The first {_PREVIEW_CASE_COUNT} cases. " * (case_count > _PREVIEW_CASE_COUNT)
            + f"The version id is {dataset.version_id}.",
            "muted",
        ),
    ]

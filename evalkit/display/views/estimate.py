"""Blocks of a `RunEstimate`."""

from evalkit.analysis.results.estimate import RunEstimate
from evalkit.display.blocks import Block, Paragraph, Table
from evalkit.display.views.case import drop_null_columns


def build_estimate_blocks(estimate: RunEstimate) -> list[Block]:
    table = drop_null_columns(estimate.table)
    return [
        Paragraph(estimate.headline, is_headline=True),
        Table(table, None),
        *(Paragraph(note, "warn") for note in estimate.notes),
    ]

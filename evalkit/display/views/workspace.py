"""Blocks of a `Workspace`."""

from typing import TYPE_CHECKING

import polars as pl

from evalkit.display.blocks import Block, Heading, Paragraph, build_table_section

if TYPE_CHECKING:
    from evalkit.workspace import Workspace


def build_workspace_blocks(workspace: "Workspace") -> list[Block]:
    heading = Heading(f"Workspace {workspace.path}")
    if not workspace.store.exists:
        return [heading, Paragraph("It is empty. Start with `ws.datasets.add(name, source)`.", "muted")]
    runs = workspace.runs.select("number", "name", "status", pl.col("datasetId").alias("dataset"), "createdAt", "tags")
    return [
        heading,
        *build_table_section("Datasets", workspace.datasets.list(), 10),
        *build_table_section("Runs", runs, 10),
    ]

"""Blocks of a `Ranking`."""

import polars as pl

from evalkit.analysis.results.ranking import Ranking
from evalkit.display.blocks import Block, Chart, Paragraph, Table
from evalkit.errors import format_list


def build_ranking_blocks(ranking: Ranking) -> list[Block]:
    blocks: list[Block] = []
    for (scorer,), rows in ranking.table.group_by("scorer", maintain_order=True):
        if leaders := rows.filter(rank=1)["run"].to_list():
            if len(leaders) == rows.height:
                text = f"No run is clearly ahead on {scorer}."
            elif len(leaders) > 1:
                text = f"{format_list(leaders)} share the lead on {scorer}."
            else:
                is_clear = rows["beats"].list.len()[0] == rows.height - 1
                text = f"{leaders[0]} leads on {scorer}{'' if is_clear else ', but is not clearly ahead of every run'}."
            blocks.append(Paragraph(text, is_headline=not blocks))
    null_columns = [name for name in ("cost", "durationMs") if not ranking.table[name].count()]
    return [
        *blocks,
        *(Paragraph(note, "warn") for note in ranking.notes),
        Table(ranking.table.select(pl.exclude("runId", *null_columns)), max_rows=200),
        Chart(ranking.chart),
    ]

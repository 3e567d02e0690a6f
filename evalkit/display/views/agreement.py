"""Blocks and chart of an `Agreement`."""

from typing import TYPE_CHECKING

import polars as pl

from evalkit.analysis.results.agreement import Agreement
from evalkit.display.blocks import Block, Chart, Paragraph, Table, build_table_section
from evalkit.display.views.case import drop_null_columns

if TYPE_CHECKING:
    import altair as alt

_MAX_DISAGREEMENTS = 10


def build_agreement_blocks(agreement: Agreement) -> list[Block]:
    headline, *notes = agreement.sentences
    statistics = agreement.summary.drop("scorer", "against")
    disagreements = agreement.disagreements(_MAX_DISAGREEMENTS + 1).drop("repeat", "expectedOutput")
    title = (
        "Where they differ"
        if disagreements.height <= _MAX_DISAGREEMENTS
        else f"The {_MAX_DISAGREEMENTS} outputs on which they differ most"
    )
    return [
        Paragraph(headline, is_headline=True),
        *(Paragraph(note, "warn") for note in notes),
        Table(drop_null_columns(statistics)),
        Chart(agreement.chart),
        *build_table_section(title, drop_null_columns(disagreements.head(_MAX_DISAGREEMENTS))),
    ]


def build_agreement_chart(agreement: Agreement) -> "alt.TopLevelMixin":
    from evalkit.display.charts.grids import build_grid
    from evalkit.display.charts.theme import finalize_chart

    def format_labels(values: pl.Series) -> list[str]:
        return [value if isinstance(value, str) else f"{value:.4g}" for value in values]

    counts = agreement.confusion
    x_values, y_values = (counts[side].unique() for side in ("against", "scorer"))
    if agreement.agreement is not None:
        x_values = y_values = pl.concat([x_values, y_values]).unique()
    cells = y_values.to_frame("scorer").join(x_values.to_frame("against"), how="cross")
    cells = cells.join(counts, on=["scorer", "against"], how="left").with_columns(pl.col("count").fill_null(0))
    cells = cells.with_columns(
        x=pl.Series(format_labels(cells["against"])),
        y=pl.Series(format_labels(cells["scorer"])),
        text=pl.col("count").cast(pl.String),
        shade=pl.col("count") / pl.col("count").max(),
    ).with_columns(
        tip=pl.format("{} {}, {} {}: {}", pl.lit(agreement.scorer), "y", pl.lit(agreement.against), "x", "text")
    )
    if agreement.agreement is not None:
        is_disagreement = (pl.col("scorer") != pl.col("against")) & (pl.col("count") > 0)
        cells = cells.with_columns(
            change=pl.when(is_disagreement).then(pl.lit("regressed")).otherwise(pl.lit("improved"))
        )
    labels = (format_labels(side.sort(descending=True)) for side in (x_values, y_values))
    return finalize_chart(
        build_grid(cells, next(labels), next(labels), (agreement.against, agreement.scorer), (72, 36)),
        agreement.sentences[0],
    )

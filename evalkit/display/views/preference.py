"""Blocks and chart of a `Preference`."""

from typing import TYPE_CHECKING

import polars as pl

from evalkit.analysis.results.preference import Preference
from evalkit.display.blocks import Block, Chart, KeyValueList, Paragraph, build_table_section, get_tone

if TYPE_CHECKING:
    import altair as alt


def build_preference_blocks(preference: Preference) -> list[Block]:
    headline, *notes = preference.sentences
    cost = preference.usage["cost"]
    call_counts = {"Judge calls": preference.usage["calls"], "Reused": preference.usage["reused"] or None}
    losses = preference.regressions().select("datasetCaseId", "input", "baselineOutput", "candidateOutput", "reasoning")
    return [
        Paragraph(headline, get_tone(preference.verdict), is_headline=True),
        *(Paragraph(note, "warn") for note in notes),
        Chart(preference.chart),
        KeyValueList(call_counts | {"Cost": f"${cost:.4f}" if cost else None}),
        *build_table_section("Where it lost", losses, 10),
    ]


def build_preference_chart(preference: Preference) -> "alt.TopLevelMixin":
    import altair as alt

    from evalkit.display.charts import theme

    outcomes = ["won", "tied", "lost"]
    counts = pl.DataFrame({"outcome": outcomes, "cases": [preference.wins, preference.ties, preference.losses]})
    bars = theme.create_chart(counts).encode(
        alt.X("cases:Q", title="Cases", axis=alt.Axis(tickMinStep=1, tickCount=6)),
        alt.Y("outcome:N", title=None, sort=outcomes),
        tooltip=["outcome:N", "cases:Q"],
    )
    color_scale = alt.Scale(domain=outcomes, range=[theme.GOOD_COLOR, theme.NEUTRAL_COLOR, theme.BAD_COLOR])
    colored_bars = bars.mark_bar().encode(alt.Color("outcome:N", scale=color_scale, legend=None))
    chart = colored_bars + bars.mark_text(align="left", dx=4).encode(text="cases:Q")
    return theme.finalize_chart(chart.properties(width=theme.WIDTH, height=90), preference.sentences[0])

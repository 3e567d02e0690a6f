"""Blocks of a `Trend`."""

from evalkit.analysis.results.trend import Trend
from evalkit.display.blocks import Block, Chart, Paragraph, Table
from evalkit.errors import format_count

_MAX_TABLE_ROWS = 30


def build_trend_blocks(trend: Trend) -> list[Block]:
    table = trend.table
    if table.is_empty():
        return [Paragraph("These runs have no scores.", "muted")]
    axis_name = "time" if trend.prompt is None else f'the versions of the prompt "{trend.prompt}"'
    blocks: list[Block] = [Paragraph(f"{format_count(table['runId'].n_unique(), 'run')} over {axis_name}.")]
    if table["changed"].count():
        blocks.append(Paragraph("Where the dataset or the scorer changed, a step says nothing about the app.", "warn"))
    # Omit the optional columns that contain no information.
    optional_columns = [name for name in ("promptVersion", "changed") if table[name].count()]
    optional_columns += [name for name in ("appErrors", "unknown") if table[name].sum()]
    optional_columns += ["status"] if (table["status"] != "completed").any() else []
    rows = table.select("run", "createdAt", "scorer", "n", "mean", "low", "high", *optional_columns).reverse()
    return [*blocks, Chart(trend.chart), Table(rows, _MAX_TABLE_ROWS)]

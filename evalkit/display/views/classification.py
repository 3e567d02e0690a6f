"""Blocks of a `Classification`: macro-F1 and per-class metrics."""

from evalkit.analysis.results.classification import Classification
from evalkit.display.blocks import Block, Chart, Paragraph, Table, get_tone
from evalkit.display.formatting import format_number
from evalkit.errors import format_count


def build_classification_blocks(classification: Classification) -> list[Block]:
    row = classification.summary.row(0, named=True)
    sign = "+" if "delta" in row else ""
    interval = f"over {format_count(row['n'], 'case')}"
    if row["low"] is not None:
        level = f"{100 * (1 - row.get('alpha', 0.05)):.4g}%"
        interval = (
            f"{level} interval {format_number(row['low'], sign)} to {format_number(row['high'], sign)}, {interval}"
        )
    if "delta" in row:
        verdict = "not clearly different" if row["verdict"] == "unclear" else row["verdict"]
        baseline, candidate = format_number(row["baseline"]), format_number(row["candidate"])
        change = f"{baseline} to {candidate}, {format_number(row['delta'], sign)}"
        text = f"Macro-F1 is {verdict}: {change}, {interval}. {row['note'] or ''}"
    else:
        exclusion_note = f"Left out: {format_count(row['unanswered'], 'unanswered call')}." if row["unanswered"] else ""
        text = f"Macro-F1 is {format_number(row['mean'])}, {interval}. {exclusion_note}"
    return [
        Paragraph(text.strip(), get_tone(row.get("verdict")), is_headline=True),
        Table(classification.classes),
        Chart(classification.chart),
    ]

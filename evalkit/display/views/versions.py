"""Blocks and report file of `Versions`: several candidates against one baseline."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from evalkit.analysis.results.versions import Versions
from evalkit.display.blocks import Block, Chart, Collapsible, Heading, Paragraph, get_tone
from evalkit.display.dispatch import build_blocks
from evalkit.display.pages import get_report_format, write_page
from evalkit.display.views.verdict_table import build_verdict_table


def build_versions_blocks(versions: Versions) -> list[Block]:
    comparisons = versions.comparisons
    notes = dict.fromkeys(note for comparison in comparisons for note in comparison.notes)
    verdict_counts = ", ".join(
        f"{count} {verdict}" for verdict, count in Counter(comparison.verdict for comparison in comparisons).items()
    )
    return [
        Paragraph(
            f"Against {versions.baseline.label}: {verdict_counts}.", get_tone(versions.verdict), is_headline=True
        ),
        *(Paragraph(comparison.headline, get_tone(comparison.verdict)) for comparison in comparisons),
        *(Paragraph(note, "warn") for note in notes),
        build_verdict_table(versions.summary, 200),
        Chart(versions.chart),
    ]


def write_versions_report(versions: Versions, path: Path, slices: Sequence[str] | None) -> Path:
    """Implement `Versions.report`."""
    from evalkit.display.views.report import build_report_blocks

    title = f"Versions against {versions.baseline.label}"
    if get_report_format(path) == "json":
        slice_data = {"slices": versions.slices(slices).to_dicts()} if slices else {}
        return write_page(versions, path, title, versions.to_dict() | slice_data)
    blocks = [Heading(title, 1), *build_blocks(versions)]
    if versions.can_rank:
        blocks += [Heading("Ranking"), *build_blocks(versions.ranking)]
    details = [
        Collapsible(comparison.candidate.label, build_report_blocks(comparison, slices))
        for comparison in versions.comparisons
    ]
    return write_page([*blocks, Heading("Each version"), *details], path, title)

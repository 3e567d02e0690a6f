"""The output files of a scheduled report: a directory for each run, `latest.md` and `index.html`."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from evalkit.analysis.results.trend import Trend
from evalkit.display.blocks import Block, Collapsible, Heading, Link, Paragraph, Tone, get_tone
from evalkit.display.dispatch import build_blocks
from evalkit.display.pages import write_page
from evalkit.reports.results import ScheduledReport

_MAX_SENTENCES = 5
_MAX_EXPANDED_REPORTS = 14


class _GateSummary(msgspec.Struct):
    baseline: str
    passed: bool
    files: str | None


class _ReportSummary(msgspec.Struct):
    """The fields of `report.json` that the index page shows."""

    outcome: str
    headline: str
    gates: list[_GateSummary]


def build_scheduled_report_blocks(report: ScheduledReport) -> list[Block]:
    """Return the blocks that display `report` in a terminal or a notebook."""
    return [
        *_build_outcome_blocks(report, include_links=False),
        Paragraph(f"The reports are in {report.folder}.", "muted"),
    ]


def write_run_files(report: ScheduledReport, slices: Sequence[str]) -> None:
    """Write the candidate run, its comparisons and `report.json` to the run's subdirectory."""
    if report.run is None:
        return
    directory = report.folder / str(report.run_directory_name)
    for title, stem in report.file_stems.items():
        if comparison := report.gates[title].comparison:
            comparison.report(directory / f"{stem}.html", slices=slices or None)
            for extension in ("parquet", "ndjson"):
                comparison.export(directory / f"{stem}.{extension}")
    report.run.export(directory / "run.parquet")
    # Written last, because the index lists only the directories that contain it.
    write_page(report, directory / "report.json", report.title)


def write_summary(report: ScheduledReport) -> list[Block]:
    """Write `latest.md`, and return its blocks."""
    timestamp = Paragraph(f"Written {report.created_at:%Y-%m-%d %H:%M %Z}.", "muted")
    blocks = [
        Heading(f"{report.title}: {report.outcome}", 1),
        *_build_outcome_blocks(report, include_links=True),
        timestamp,
    ]
    write_page(blocks, report.folder / "latest.md", report.title)
    return blocks


def write_summary_and_index(report: ScheduledReport, trend: Trend | None) -> None:
    """Write `latest.md`, and `index.html` with `trend` and links to every earlier report."""
    summary_blocks = write_summary(report)
    entries = [
        list(_build_index_entry(path))
        for path in sorted(report.folder.glob("*-run*/report.json"), key=_get_report_sort_key, reverse=True)
    ]
    recent, older = (
        [block for entry in part for block in entry]
        for part in (entries[:_MAX_EXPANDED_REPORTS], entries[_MAX_EXPANDED_REPORTS:])
    )
    index = [
        *summary_blocks,
        *([Heading("Trend"), *build_blocks(trend)] if trend else []),
        *([Heading("Reports"), *recent] if recent else []),
        *([Collapsible("Older reports", older)] if older else []),
    ]
    write_page(index, report.folder / "index.html", report.title)


def _build_outcome_blocks(report: ScheduledReport, *, include_links: bool) -> Iterator[Block]:
    yield Paragraph(report.headline, _get_outcome_tone(report.outcome), is_headline=True)
    yield from (Paragraph(note, "warn") for note in report.notes)
    for title, gate in report.gates.items():
        yield Heading(f"Against {gate.baseline.label}: {title}" if gate.baseline else "Limits")
        if gate.passed:
            sentences = [*(gate.comparison.sentences if gate.comparison else [gate.headline]), *gate.notes]
        else:
            sentences = gate.reasons
        yield from (Paragraph(text, "plain" if gate.passed else "bad") for text in sentences[:_MAX_SENTENCES])
        if len(sentences) > _MAX_SENTENCES:
            yield Paragraph(f"… and {len(sentences) - _MAX_SENTENCES} more.", "muted")
        if not gate.passed and gate.comparison and gate.comparison.verdict != "worse":
            yield Paragraph(gate.comparison.headline)  # The reasons omit the change in the scores.
        if include_links and title in report.file_stems:
            yield Link("The full report", f"{report.run_directory_name}/{report.file_stems[title]}.html")


def _build_index_entry(path: Path) -> Iterator[Block]:
    with suppress(OSError, msgspec.DecodeError):  # Users may delete or edit old reports.
        summary, directory = msgspec.json.decode(path.read_bytes(), type=_ReportSummary), path.parent.name
        yield Paragraph(f"{directory[:10]}: {summary.headline}", _get_outcome_tone(summary.outcome))
        for gate in summary.gates:
            if gate.files:
                yield Link(
                    f"{gate.baseline}: {'passed' if gate.passed else 'failed'}", f"{directory}/{gate.files}.html"
                )


def _get_report_sort_key(path: Path) -> tuple[str, int, str]:
    """Order by date, then numerically by run number, which a renamed directory may not have."""
    date, _, number = path.parent.name.partition("-run")
    return date, len(number), number


def _get_outcome_tone(outcome: str) -> Tone:
    return "bad" if outcome == "stale" else get_tone(outcome)

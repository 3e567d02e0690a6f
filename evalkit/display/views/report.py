"""The report file of a `Comparison`."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from evalkit.analysis.failures import count_failed_calls
from evalkit.analysis.results.comparison import Comparison
from evalkit.analysis.verdicts import sort_by_priority
from evalkit.display.blocks import (
    Block,
    Chart,
    ChartRow,
    Collapsible,
    Diff,
    Heading,
    Paragraph,
    Table,
    build_table_section,
)
from evalkit.display.pages import get_report_format, render_page, write_page, write_text
from evalkit.display.renderers.html import read_asset
from evalkit.display.views.case import drop_null_columns
from evalkit.display.views.comparison import build_delta_chart_blocks, build_regression_blocks, build_verdict_blocks
from evalkit.display.views.report_cases import render_case_browser
from evalkit.display.views.verdict_table import build_verdict_table
from evalkit.errors import InvalidArgumentError, format_count
from evalkit.http.redaction import register_environment_secrets

_MAX_CHARTED_SCORES = 4
_MAX_INLINE_SETTING_LENGTH = 120
_MAX_MARKDOWN_CASES = 20


def write_comparison_report(
    comparison: Comparison, path: Path, *, slices: str | Sequence[str] | None = None, max_cases: int = 1000
) -> Path:
    """Implement `Comparison.report`."""
    report_format, title = get_report_format(path), f"{comparison.candidate.label} against {comparison.baseline.label}"
    if not isinstance(max_cases, int) or max_cases < 0:
        raise InvalidArgumentError(f"max_cases must be an integer of at least 0, not {max_cases!r}.")
    register_environment_secrets()
    if report_format == "json":
        return write_page(
            comparison,
            path,
            title,
            comparison.to_dict(max_cases) | {"slices": comparison.slices(slices or None).to_dicts()},
        )
    blocks = [Heading(title, 1), *build_report_blocks(comparison, slices)]
    if report_format == "markdown":
        return write_page(
            [*blocks, *build_regression_blocks(comparison, min(max_cases, _MAX_MARKDOWN_CASES))], path, title
        )
    return write_text(
        path,
        render_page(
            blocks, title, extra_html=render_case_browser(comparison, max_cases), script=read_asset("cases.js")
        ),
    )


def build_report_blocks(comparison: Comparison, slices: str | Sequence[str] | None = None) -> list[Block]:
    """Return the blocks of a report, except for its title and its cases."""
    all_slices = comparison.slices()
    return [
        *build_verdict_blocks(comparison, all_slices),
        *_build_change_charts(comparison),
        *_build_slices_section(comparison, comparison.slices(slices) if slices else all_slices),
        *_build_differences_section(comparison),
        *_build_comparability_section(comparison),
        *_build_usage_section(comparison),
    ]


def _build_change_charts(comparison: Comparison) -> list[Block]:
    changed_scores = sort_by_priority(comparison.summary).filter(pl.col("improved") + pl.col("regressed") > 0)
    charts = build_delta_chart_blocks(comparison)
    for name in changed_scores["scorer"].head(_MAX_CHARTED_SCORES):
        is_pass_fail = all(
            np.array_equal(column.values, column.passed, equal_nan=True) for column in comparison.columns[name]
        )
        charts.append(Chart(partial(comparison.chart, "flips" if is_pass_fail else "scatter", scorer=name)))
    return [ChartRow(charts)]


def _build_slices_section(comparison: Comparison, slices: pl.DataFrame) -> list[Block]:
    if slices.is_empty():
        return []

    def build_chart() -> object:
        from evalkit.display.charts.comparisons import build_slices_chart

        return build_slices_chart(comparison, slices)

    table = Collapsible(f"{format_count(slices.height, 'slice')} as a table", [build_verdict_table(slices, 100)])
    return [Heading("Slices"), Chart(build_chart), table]


def _build_differences_section(comparison: Comparison) -> list[Block]:
    rows = comparison.differences
    is_long = pl.max_horizontal(pl.col("baseline", "candidate").str.len_chars()) > _MAX_INLINE_SETTING_LENGTH
    is_long = is_long | pl.any_horizontal(pl.col("baseline", "candidate").str.contains("\n").fill_null(False))
    blocks: list[Block] = [Heading("What differed between the runs"), Table(rows.filter(~is_long), max_rows=None)]
    for setting, before, after in rows.filter(is_long).iter_rows():
        blocks += [Heading(setting, 3), Diff(before or "", after or "")]
    return blocks if rows.height else [*blocks, Paragraph("Nothing that the runs record.", "muted")]


def _build_comparability_section(comparison: Comparison) -> list[Block]:
    runs = [
        {
            "side": side,
            "run": run_scores.record.label,
            "status": run_scores.record.status,
            "cases": run_scores.cases.height,
            **dict(zip(("appErrors", "unanswered"), count_failed_calls(run_scores), strict=True)),
            "createdAt": run_scores.record.created_at,
            "runId": run_scores.record.run_id,
        }
        for side, run_scores in zip(("baseline", "candidate"), comparison.run_scores, strict=True)
    ]
    unmatched, score_count = comparison.unmatched, comparison.summary.height
    compared_count = comparison.summary.filter(pl.col("verdict") != "not comparable").height
    cluster_note = f" Cases are clustered by {comparison.cluster}." if comparison.cluster else ""
    return [
        Heading("What was comparable"),
        Paragraph(
            f"{format_count(len(comparison.matching.case_ids), 'case')} matched, and {unmatched.height:,} left out. "
            f"{compared_count} of {format_count(score_count, 'score')} could be compared.{cluster_note}"
        ),
        Table(pl.DataFrame(runs)),
        Collapsible("Cases left out", [Table(unmatched, 100)] * bool(unmatched.height)),
        *build_table_section("Errors", drop_null_columns(comparison.errors)),
    ]


def _build_usage_section(comparison: Comparison) -> list[Block]:
    percentile_columns = [f"{side}{percentile}" for percentile in ("P50", "P95") for side in ("baseline", "candidate")]
    table = build_verdict_table(comparison.usage.drop("improved", "regressed"), extra_columns=percentile_columns)
    return [Heading("Latency, tokens and cost for a call"), table] if comparison.usage.height else []

"""Blocks of a `Comparison`: the verdict, notable slices and regressions."""

from typing import Any

import polars as pl

from evalkit.analysis.case_deltas import compute_case_deltas
from evalkit.analysis.results.comparison import Comparison
from evalkit.analysis.verdicts import sort_by_priority
from evalkit.definitions.runs import list_changed_parts
from evalkit.display.blocks import Block, Chart, Heading, Paragraph, Table, get_tone
from evalkit.display.formatting import format_number
from evalkit.display.views.case import drop_null_columns
from evalkit.display.views.case_pair import SIDES
from evalkit.display.views.verdict_table import build_score_notes, build_slice_label, build_verdict_table
from evalkit.display.word_diff import trim_common_prefix
from evalkit.errors import format_count

_MAX_SLICE_CALLOUTS = 3


def build_comparison_blocks(comparison: Comparison) -> list[Block]:
    verdict = build_verdict_blocks(comparison, comparison.slices())
    return [
        *verdict,
        *_build_code_change_blocks(comparison),
        *build_delta_chart_blocks(comparison),
        *build_regression_blocks(comparison, 5),
    ]


def _build_code_change_blocks(comparison: Comparison) -> list[Block]:
    old, new = (run_scores.record.plan.app for run_scores in comparison.run_scores)
    if old is None or new is None or old.name != new.name or not list_changed_parts(old.parts, new.parts):
        return []
    return [Paragraph(f"The app differs: {old.describe_changes(new)} changed. `diff.differences` shows how.", "muted")]


def build_verdict_blocks(comparison: Comparison, all_slices: pl.DataFrame) -> list[Block]:
    """Return the headline, its caveats and the verdict table. `all_slices` is `comparison.slices()`."""
    summary = sort_by_priority(comparison.summary)
    tone = get_tone(summary["verdict"][0]) if summary.height else "warn"
    blocks: list[Block] = [Paragraph(comparison.headline, tone, is_headline=True)]
    if comparison.verdict == "not comparable" and tone == "good":
        blocks.append(Paragraph("There is no overall verdict, as a deciding score is not comparable.", "warn"))
    blocks += _build_slice_callouts(all_slices)
    blocks += [Paragraph(note, "warn") for note in comparison.notes]
    blocks += build_score_notes(summary.slice(1))
    matched = format_count(len(comparison.matching.case_ids), "matched case")
    blocks.append(
        Paragraph(f"Baseline {comparison.baseline.label}, candidate {comparison.candidate.label}, {matched}.", "muted")
    )
    return [
        *blocks,
        build_verdict_table(summary, max_rows=None, extra_columns=[] if summary["primary"].all() else ["primary"]),
    ]


def build_delta_chart_blocks(comparison: Comparison) -> list[Chart]:
    return [Chart(comparison.chart)] if comparison.summary["n"].sum() else []


def _build_slice_callouts(slices: pl.DataFrame) -> list[Block]:
    notable_slices = slices.filter("standsOut").with_columns(label=build_slice_label())
    return [_build_slice_callout(row) for row in notable_slices.head(_MAX_SLICE_CALLOUTS).iter_rows(named=True)]


def _build_slice_callout(row: dict[str, Any]) -> Paragraph:
    return Paragraph(
        f"Where {row['label']} ({format_count(row['n'], 'case')}), {row['scorer']} is {row['verdict']}: "
        f"{format_number(row['baseline'])} → {format_number(row['candidate'])}. "
        f"The change is {format_number(row['delta'], '+')} there, "
        f"and {format_number(row['rest'], '+')} on the other cases." + (f" {row['note']}" if row["note"] else ""),
        get_tone(row["verdict"]),
    )


def build_regression_blocks(comparison: Comparison, max_cases: int) -> list[Block]:
    """Return the `max_cases` largest regressions of the first score that has any."""
    if (scores := sort_by_priority(comparison.summary).filter(pl.col("regressed") > 0)).is_empty():
        return []
    name, count = scores.select("scorer", "regressed").row(0)
    rows = comparison.detail(
        compute_case_deltas(comparison.paired_scores[name])
        .filter(change="regressed")
        .sort("gain", "match")
        .head(max_cases)
    )
    errors = {side: pl.col(f"{side}Error").str.extract("^(.*)") for side in SIDES}  # Omit the traceback.
    outputs = rows.select(pl.coalesce(f"{side}Output", errors[side], pl.lit("")) for side in SIDES)
    excerpts = [trim_common_prefix(*output_pair) for output_pair in outputs.iter_rows()]
    case = rows.select(case="datasetCaseId", input="input", expected="expectedOutput")
    table = case.hstack(pl.DataFrame(excerpts, dict.fromkeys(SIDES, pl.String), orient="row")).hstack([rows["delta"]])
    title = f"{format_count(count, 'case')} got worse on {name}" + f"; the first {max_cases}" * (count > max_cases > 0)
    return [Heading(title), Table(drop_null_columns(table), max_cell_length=70)]

"""Blocks of a `CasePair`: one case in two runs, side by side."""

import polars as pl

from evalkit.analysis.results.case_pair import CasePair
from evalkit.display.blocks import Block, Collapsible, Diff, Heading, Paragraph, Table
from evalkit.display.formatting import format_value
from evalkit.display.views.case import (
    build_input_blocks,
    build_trace_blocks,
    drop_null_columns,
    format_call_output,
    format_case_value,
    get_call_usage,
)

SIDES = ("baseline", "candidate")


def build_case_pair_blocks(pair: CasePair) -> list[Block]:
    old, new = sides = pair.baseline, pair.candidate
    before, after = (
        f"{side}: {case['run']}" + f", repeat {case['repeat']}" * (len(case["repeats"]) > 1)
        for side, case in zip(SIDES, sides, strict=True)
    )
    blocks: list[Block] = [Heading(f"Case {pair.id}"), *build_input_blocks(pair.input, pair.expected, pair.metadata)]
    for title, key in (("input", "input"), ("reference", "expectedOutput")):
        if old[key] != new[key]:
            texts = format_case_value(old[key]), format_case_value(new[key])
            blocks += [Paragraph(f"The {title} differs between the runs.", "warn"), Diff(*texts, (before, after))]
    blocks += [
        Heading("Output", 3),
        Diff(format_call_output(old), format_call_output(new), (before, after)),
        Table(build_score_rows(pair.scores), None, None),
    ]
    amounts = zip(get_call_usage(old).items(), get_call_usage(new).values(), strict=True)
    usage_changes = [
        f"{name} {format_value(old_amount) or 'none'} → {format_value(new_amount) or 'none'}"
        for (name, old_amount), new_amount in amounts
        if (old_amount, new_amount) != (None, None)
    ]
    blocks += [Paragraph(" · ".join(usage_changes), "muted")] * bool(usage_changes)
    return [*blocks, *(Collapsible(f"Trace of {case['run']}", build_trace_blocks(case["trace"])) for case in sides)]


def build_score_rows(rows: pl.DataFrame) -> pl.DataFrame:
    """Select both scores and reasonings from rows of `Comparison.cases`, and pass counts if there are repeats."""
    has_repeats = (pl.col("baselineJudged") > 1) | (pl.col("candidateJudged") > 1)
    counts = pl.format("{}/{} → {}/{}", "baselinePasses", "baselineJudged", "candidatePasses", "candidateJudged")
    # Each score's reasoning comes from the repeats that best represent its change, so they can differ by score.
    has_reasoning = pl.col("baselineReasoning").is_not_null() | pl.col("candidateReasoning").is_not_null()
    has_distinct_repeats = pl.struct("baselineRepeat", "candidateRepeat").n_unique() > 1
    columns = [
        pl.col("scorer", "change", *SIDES),
        pl.when(has_repeats).then(counts).alias("passes"),
        pl.when(has_reasoning, has_distinct_repeats)
        .then(pl.format("{}, {}", "baselineRepeat", "candidateRepeat"))
        .alias("of repeats"),
        *(pl.col(f"{side}Reasoning").alias(f"{side} reasoning") for side in SIDES),
    ]
    return drop_null_columns(rows.select(columns))

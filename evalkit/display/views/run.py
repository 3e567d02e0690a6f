"""Blocks of a `Run`: its means, and warnings about the calls that they exclude."""

from collections.abc import Iterator

import polars as pl

from evalkit.analysis.results.run import Run
from evalkit.analysis.run_scores import RunScores
from evalkit.analysis.summary import summarize_scores
from evalkit.analysis.usage import summarize_usage
from evalkit.definitions.runs import RunRecord
from evalkit.display.blocks import Block, Heading, KeyValueList, Paragraph, Table
from evalkit.display.formatting import format_number
from evalkit.display.views.verdict_table import format_interval_column
from evalkit.errors import NotFoundError, format_count, format_list
from evalkit.store.catalog import find_run
from evalkit.store.run import StoredRun

_COUNT_COLUMNS = ("appErrors", "scorerErrors", "unanswered", "skipped", "pending")
_FAILURE_NOUNS = {"app": "app error", "unanswered": "unanswered call", "scorer": "scorer error"}
_RETRY_OPTIONS = ("retry_errors", "retry_timeouts", "retry_ambiguous")


def build_run_blocks(run: Run) -> list[Block]:
    run_scores = RunScores(run.stored)
    record, summary = run_scores.record, summarize_scores(run_scores)
    size = format_count(run_scores.cases.height, "case") + f" × {record.plan.repeats} repeats" * (
        record.plan.repeats > 1
    )
    properties = {
        "id": record.run_id,
        "app": record.plan.app and record.plan.app.name,
        "dataset": record.dataset_id,
        "created": record.created_at,
        "tags": record.tags or None,
    }
    columns = ["scorer", "mean", format_interval_column(summary), "n"]
    columns += ["passRate"] * bool((summary["passRate"] != summary["mean"]).any())
    columns += [name for name in _COUNT_COLUMNS if summary[name].sum()]
    return [
        Heading(f"{record.label}: {record.status}, {size}"),
        *_build_warnings(run, run_scores, summary),
        Table(summary.select(columns), max_rows=None),
        KeyValueList(properties | _format_usage(run_scores)),
    ]


def _build_warnings(run: Run, run_scores: RunScores, summary: pl.DataFrame) -> Iterator[Paragraph]:
    record, stage_counts = run_scores.record, run_scores.stage_counts
    if reason := record.typed_metadata.stop_reason:
        yield Paragraph(f"It stopped early. {reason}", "bad")
    yield from (Paragraph(note, "warn") for note in record.version_notes)
    if pending_count := stage_counts.get("queued", 0) + stage_counts.get("invoking", 0):
        text = f"It is incomplete: {pending_count:,} of {sum(stage_counts.values()):,} calls have no result."
        yield Paragraph(f"{text} {_format_completion_hint(run.stored)}".strip(), "warn")
    elif record.status == "interrupted":
        yield Paragraph(f"Its scoring is incomplete. {_format_recover_command(record)} finishes it.", "warn")
    if stage_counts.get("error") or stage_counts.get("ambiguous") or summary["scorerErrors"].sum():
        for errors in run.errors.partition_by("source", maintain_order=True):
            top_error, total = errors.row(0, named=True), int(errors["count"].sum())
            location = f'case "{top_error["datasetCaseId"]}"' + (
                f", {top_error['scorer']}" if top_error["scorer"] else ""
            )
            prefix = f"The commonest ({top_error['count']:,}, as in {location})" if total > 1 else f"In {location}"
            yield Paragraph(
                f"{format_count(total, _FAILURE_NOUNS[top_error['source']])}. {prefix}: {top_error['message']}", "bad"
            )
        if (
            not pending_count
            and record.status in ("partial", "failed")
            and (options := _list_applicable_retry_options(run.stored))
        ):
            yield Paragraph(f"{_format_recover_command(record, *options)} makes those calls again.", "muted")
    if masked_count := run.masked_count:
        yield Paragraph(
            f"A secret was masked in the output or trace of {format_count(masked_count, 'result')}.", "warn"
        )
    all_cases = format_count(run_scores.cases.height, "case")
    partial_scores = (
        summary.filter(pl.col("n") < run_scores.cases.height).group_by("n", maintain_order=True).agg("scorer")
    )
    for case_count, scorers in partial_scores.iter_rows():
        yield Paragraph(f"{format_list(scorers, 4)}: the mean is over {case_count:,} of {all_cases}.", "warn")
    if summary.is_empty():
        yield Paragraph("It has no scores. `ws.score` or `evalkit score` adds them.", "muted")


def _format_completion_hint(run: StoredRun) -> str:
    record = run.record
    if record.source_run_id:
        try:
            while source_run_id := run.stored_record.source_run_id:
                run = find_run(run.store, source_run_id)
        except NotFoundError:
            return "It is a rescore, which calls no app, and its source is gone."
        source, source_hint = run.stored_record, _format_completion_hint(run)
        hint = (
            f"{source_hint} Then rescore that."
            if source_hint
            else f"`ws.rescore({source.number})` judges what that has now."
        )
        return f"It is a rescore of {source.label}, and calls no app. {hint}"
    if record.plan.app and record.status == "cancelled":
        rerun = f"`ws.rerun({record.number})` or `evalkit rerun {record.number}`"
        return f"A cancelled run can't be finished, but {rerun} makes a new one."
    if record.plan.app and record.status != "running":
        options = [] if record.typed_metadata.stop_reason is None else ["retry_errors"]
        return f"{_format_recover_command(record, *options)} finishes {record.label}."
    return ""


def _list_applicable_retry_options(run: StoredRun) -> list[str]:
    """Return the options of `recover` that would cause at least one app call."""
    from evalkit.execution.pending import find_pending_work

    return [option for option in _RETRY_OPTIONS if find_pending_work(run, **{option: True}).calls.any()]


def _format_recover_command(record: RunRecord, *options: str) -> str:
    keywords = "".join(f", {option}=True" for option in options)
    flags = "".join(f" --{option.replace('_', '-')}" for option in options)
    return f"`ws.recover({record.number}{keywords})` or `evalkit recover {record.number}{flags}`"


def _format_usage(run_scores: RunScores) -> dict[str, str]:
    rows = {row["metric"]: row for row in summarize_usage(run_scores).filter(pl.col("n") > 0).iter_rows(named=True)}
    properties = {}
    if latency := rows.get("durationMs"):
        properties["latency"] = f"p50 {format_number(latency['p50'])} ms, p95 {format_number(latency['p95'])} ms"
    if tokens := [
        f"{rows[name]['total']:,.0f} {direction}"
        for name, direction in (("inputTokens", "in"), ("outputTokens", "out"))
        if name in rows
    ]:
        properties["tokens"] = ", ".join(tokens)
    if cost := rows.get("cost"):
        properties["cost"] = f"{format_number(cost['total'])}" + f" for {format_count(cost['n'], 'case')}" * (
            cost["n"] < run_scores.cases.height
        )
    return properties

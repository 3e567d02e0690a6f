"""Blocks of a `Case`: its input, output, scores and trace."""

from collections import defaultdict
from typing import Any

import msgspec
import polars as pl

from evalkit.analysis.results.case import Case
from evalkit.display.blocks import Block, Code, Collapsible, Heading, KeyValueList, Paragraph, Table, Tree, get_tone
from evalkit.display.formatting import format_number, format_value, truncate_text
from evalkit.values import to_json

_MAX_ATTRIBUTE_LENGTH = 200
_MAX_SPAN_DEPTH = 50


def build_case_blocks(case: Case) -> list[Block]:
    blocks: list[Block] = [
        Heading(f"Case {case['datasetCaseId']} in {case['run']}"),
        *build_input_blocks(case["input"], case["expectedOutput"], case["metadata"]),
        Heading(f"Output of repeat {case['repeat']}" if len(case["repeats"]) > 1 else "Output", 3),
    ]
    if case["stage"] != "completed":
        blocks.append(Paragraph(f"There is no output: the call's stage is {case['stage']}.", get_tone(case["stage"])))
    if case["stage"] == "completed" or case["error"]:
        blocks.append(Code(format_call_output(case)))
    scores = [
        (score["scorer"], score["status"], score["score"], score["error"] or score["reasoning"])
        for score in case["scores"]
    ]
    schema = {"scorer": pl.String, "status": pl.String, "score": pl.Float64, "reasoning": pl.String}
    blocks += [
        Table(drop_null_columns(pl.DataFrame(scores, schema, orient="row")), None, None),
        KeyValueList(get_call_usage(case)),
    ]
    if len(case["repeats"]) > 1:
        blocks.append(Collapsible("All repeats", [_build_calls_table(case["repeats"])]))
    if case["attempts"]:
        blocks.append(Collapsible("Earlier attempts", [_build_calls_table(case["attempts"])]))
    return [*blocks, Collapsible("Trace", build_trace_blocks(case["trace"]))]


def drop_null_columns(frame: pl.DataFrame) -> pl.DataFrame:
    """Drop the columns that contain only nulls."""
    return frame.select(column for column in frame if column.count())


def format_case_value(value: Any) -> str:
    """Return a string unchanged, and any other value as indented JSON."""
    return value if isinstance(value, str) else msgspec.json.format(to_json(value)).decode()


def format_call_output(call: dict[str, Any]) -> str:
    return format_case_value(call["output"]) if call["stage"] == "completed" else call["error"] or f"({call['stage']})"


def build_input_blocks(case_input: Any, expected: Any, metadata: Any) -> list[Block]:
    blocks: list[Block] = []
    if metadata:
        blocks.append(
            Paragraph(
                " · ".join(f"{key}: {truncate_text(format_value(value), 200)}" for key, value in metadata.items()),
                "muted",
            )
        )
    for title, value in (("Input", case_input), ("Reference", expected)):
        if value is not None:
            blocks += [Heading(title, 3), Code(format_case_value(value))]
    return blocks


def get_call_usage(call: dict[str, Any]) -> dict[str, Any]:
    return {name: call[name] for name in ("durationMs", "inputTokens", "outputTokens", "cost")}


def build_trace_blocks(spans: list[dict[str, Any]]) -> list[Block]:
    span_ids, children = {span["spanId"] for span in spans}, defaultdict(list)
    for span in sorted(spans, key=lambda span: span["startedAt"]):
        children[span["parentId"] if span["parentId"] in span_ids else None].append(span)

    def build_node(span: dict[str, Any], depth: int) -> Tree:
        attribute_nodes = [
            Tree(key, "muted", truncate_text(format_value(value), _MAX_ATTRIBUTE_LENGTH))
            for key, value in span["attributes"].items()
        ]
        child_nodes = [
            build_node(child, depth + 1) if depth < _MAX_SPAN_DEPTH else Tree("…") for child in children[span["spanId"]]
        ]
        note = f"{format_number(float(span['durationMs']))} ms {span['error'] or ''}"
        return Tree(span["name"], "bad" if span["error"] else "plain", note, [*attribute_nodes, *child_nodes])

    return [build_node(span, 0) for span in children[None]]


def _build_calls_table(calls: list[dict[str, Any]]) -> Table:
    rows = [
        {name: call[name] for name in ("repeat", "attempt", "stage")}
        | {"output": format_call_output(call)}
        | {
            "scores": ", ".join(
                f"{score['scorer']} {format_value(score['score']) or score['status']}"
                for score in call.get("scores", ())
            )
            or None
        }
        for call in calls
    ]
    return Table(drop_null_columns(pl.DataFrame(rows, infer_schema_length=None)))

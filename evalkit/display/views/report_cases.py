"""The report's case browser. Every row is static HTML; `assets/cases.js` only toggles visibility."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from evalkit.analysis.case_deltas import compute_case_deltas
from evalkit.analysis.results.comparison import Comparison
from evalkit.analysis.verdicts import sort_by_priority
from evalkit.display.blocks import Block, Diff, Heading, Paragraph, Table, get_tone
from evalkit.display.formatting import format_value, sanitize_text, truncate_text
from evalkit.display.renderers.html import escape_html, render_html_blocks
from evalkit.display.views.case import build_input_blocks
from evalkit.display.views.case_pair import SIDES, build_score_rows
from evalkit.display.word_diff import trim_common_prefix
from evalkit.errors import format_count
from evalkit.values import from_json, to_json

MAX_TEXT_LENGTH = 30_000
MAX_TOTAL_CHARACTERS = 15_000_000
_MAX_FIELD_VALUES = 30
_CHANGES = ("regressed", "improved", "unknown", "same", "not scored")


def render_case_browser(comparison: Comparison, max_cases: int) -> str:
    if not comparison.paired_scores or not len(comparison.matching.case_ids):
        return ""
    scorers = [name for name in sort_by_priority(comparison.summary)["scorer"] if name in comparison.paired_scores]
    case_indices = _select_most_changed_cases(comparison, max_cases)
    case_deltas = pl.concat(compute_case_deltas(comparison.paired_scores[name])[case_indices] for name in scorers)
    details = comparison.detail(case_deltas).with_columns(case_deltas["match"], case_deltas["gain"])
    rows, total_length = [], 0
    for case in details.partition_by("match", maintain_order=True):
        if total_length > MAX_TOTAL_CHARACTERS:
            break
        rows.append(row := _CaseRow(case))
        total_length += len(row.html)
    rows.sort(key=lambda row: _CHANGES.index(row.change))
    blocks: list[Block] = [Heading("Cases")]
    if omitted_count := len(comparison.matching.case_ids) - len(rows):
        included = format_count(len(rows), "case")
        note = f"This report holds the {included} that moved most, and leaves out {omitted_count:,}."
        blocks.append(Paragraph(f"{note} `diff.export(path)` writes them all.", "warn"))
    header = "".join(f"<span>{name}</span>" for name in ("case", "change", "input", "baseline", "candidate"))
    return (
        f'{render_html_blocks(blocks)}<div id="filters">'
        '<input id="search" type="search" placeholder="Search" aria-label="Search">'
        f"{_render_select('change', 'Any change', [*_CHANGES, 'app error'])}"
        f"{_render_select('scorer', 'Any scorer', scorers)}"
        f"{_render_select('slice', 'Any slice', _list_slice_options(rows))}"
        '<span id="count" class="ek-muted" role="status"></span></div>'
        f'<div id="cases"><div class="ek-case ek-muted">{header}</div>{"".join(row.html for row in rows)}</div>'
        '<button id="more" hidden>Show more</button>'
    )


def _select_most_changed_cases(comparison: Comparison, max_cases: int) -> NDArray[np.intp]:
    """Select cases round-robin over scores and directions, so that no single kind of change fills the report."""
    priority = np.full(len(comparison.matching.case_ids), max_cases + 1)
    for pairs in comparison.paired_scores.values():
        priority[pairs.has_missing_scores] = np.minimum(priority[pairs.has_missing_scores], max_cases)
        for gains in (pairs.gains, -pairs.gains):
            changed_indices = np.flatnonzero(gains < 0)
            largest_indices = changed_indices[np.argsort(gains[changed_indices], kind="stable")[:max_cases]]
            priority[largest_indices] = np.minimum(priority[largest_indices], np.arange(len(largest_indices)))
    return np.argsort(priority, kind="stable")[:max_cases]


class _CaseRow:
    def __init__(self, scores: pl.DataFrame) -> None:
        changes = dict(scores.select("scorer", "change").iter_rows())
        self.change = min(changes.values(), key=_CHANGES.index)
        case = scores.filter(change=self.change).row(0, named=True)
        metadata = from_json(case["metadata"] or "{}") or {}
        self.slices = [
            (key, truncate_text(format_value(element), 60))
            for key, value in metadata.items()
            for element in (value if isinstance(value, list) else [value])
        ]
        case_input, expected = (_truncate_long_text(case[name]) for name in ("input", "expectedOutput"))
        old, new = (_truncate_long_text(case[f"{side}Error"] or case[f"{side}Output"]) or "" for side in SIDES)
        before, after = (_format_side_label(side, case) for side in SIDES)
        table = Table(build_score_rows(scores), None, MAX_TEXT_LENGTH // 10)
        detail_blocks = [
            *build_input_blocks(case_input, expected, metadata),
            Heading("Output", 3),
            Diff(old, new, (before, after)),
            table,
        ]
        filter_data = {
            "changes": [(sanitize_text(name), change) for name, change in changes.items()],
            "error": any(scores[f"{side}Error"].count() for side in SIDES),
            "slices": [sanitize_text(f"{key} = {value}") for key, value in self.slices],
        }
        change_counts = Counter(changes.values())
        labels = [
            f"{change_counts[label]} {label}" if len(changes) > 1 else label
            for label in _CHANGES[:2]
            if change_counts[label]
        ]
        change = (
            "<br>".join(f'<b class="ek-{get_tone(label.split()[-1])}">{label}</b>' for label in labels) or self.change
        )
        texts = "".join(
            f"<span>{escape_html(truncate_text(text or '', 160))}</span>"
            for text in (case_input, *trim_common_prefix(old, new))
        )
        self.html = (
            f'<details data-filter="{escape_html(to_json(filter_data).decode())}"><summary class="ek-case">'
            f"<span>{escape_html(case['datasetCaseId'])}</span><span>{change}</span>{texts}</summary>"
            f"<div>{render_html_blocks(detail_blocks)}</div></details>"
        )


def _format_side_label(side: str, case: dict[str, Any]) -> str:
    repeat = f", repeat {case[f'{side}Repeat']}" * bool(case[f"{side}Judged"] > 1 or case[f"{side}Repeat"])
    return f"{side}{repeat}{' (error)' * bool(case[f'{side}Error'])}"


def _truncate_long_text(text: str | None) -> str | None:
    if text is None or len(text) <= MAX_TEXT_LENGTH:
        return text
    return f"{truncate_text(text, MAX_TEXT_LENGTH)}\n(The whole text has {len(text):,} characters.)"


def _list_slice_options(rows: list[_CaseRow]) -> list[str]:
    slices = {row_slice for row in rows for row_slice in row.slices}
    value_counts = Counter(key for key, _ in slices)
    return [f"{key} = {value}" for key, value in sorted(slices) if value_counts[key] <= _MAX_FIELD_VALUES]


def _render_select(name: str, default_label: str, choices: Iterable[str]) -> str:
    options = [
        f'<option value="{escape_html(choice)}">{escape_html(truncate_text(choice, 60))}</option>' for choice in choices
    ]
    opening_tag = f'<select id="{name}" aria-label="{name}"{" hidden" * (len(options) < 2)}>'
    return f'{opening_tag}<option value="">{default_label}</option>{"".join(options)}</select>'

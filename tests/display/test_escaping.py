"""Markup in an output, a case ID, a run name or a scorer name is rendered as literal text."""

import random
from html.parser import HTMLParser
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

import evalkit as ek
from evalkit.display import blocks
from evalkit.display.dispatch import render_html, render_markdown
from evalkit.display.word_diff import compute_word_diff

MARKUP = "</script><blink id=\"x\">'a'</blink> **b** [c](d) | [red]$e$ \\"


@pytest.fixture(scope="module")
def markup_runs(tmp_path_factory):
    ws = ek.Workspace(tmp_path_factory.mktemp("marked"))
    cases = [{"id": f"{MARKUP}{i}", "input": MARKUP, "expected": MARKUP, MARKUP: MARKUP * (i % 2)} for i in range(24)]
    dataset = ws.datasets.add("marked", cases)

    @ek.scorer(name=MARKUP)
    def is_equal(output, expected):
        return ek.Score(output == expected, reasoning=MARKUP)

    apps = (lambda text: text), (lambda text: f"\x1b[2J{text}\x07")
    return ws, dataset, [ws.run(app, dataset, scorers=[is_equal], name=MARKUP) for app in apps]


def list_displayables(ws, dataset, runs):
    comparison = ws.compare(*runs)
    return [ws, dataset, runs[1], runs[1].case(f"{MARKUP}0"), comparison, comparison.case(f"{MARKUP}0")]


class ParsedHtml(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(html)

    def handle_starttag(self, tag, _):
        self.tags.add(tag)

    def handle_data(self, data):
        self.text += data


def test_repr_escapes_markup_and_control_characters(markup_runs):
    for displayable in list_displayables(*markup_runs):
        page = ParsedHtml(displayable._repr_html_())
        assert MARKUP in page.text
        assert not page.tags & {"blink", "script"}
        assert MARKUP in repr(displayable)
        assert not set(repr(displayable)) & set("\x1b\x07")


def test_html_report_escapes_markup(markup_runs, visit):
    ws, _, runs = markup_runs
    page = visit(ws.compare(*runs).report("r.html"))
    assert page.locator("blink").count() == 0
    assert page.locator("script").count() == 1
    assert page.title().startswith(MARKUP)
    page.select_option("#slice", index=2)
    assert page.inner_text("#count") == "12 of 24 cases"


def test_charts_escape_markup(markup_runs):
    ws, _, runs = markup_runs
    comparison, ranking = ws.compare(*runs), ws.rank(runs)
    charts = [comparison.chart(kind) for kind in ("deltas", "slices", "cases", "flips", "scatter", "distribution")]
    charts += [runs[0].chart(), runs[0].chart("distribution"), ranking.chart(), ranking.chart(against="durationMs")]
    charts += [ws.trend().chart(), ws.compare(runs[0], runs[1:]).chart(), comparison.classification().chart()]
    for chart in charts:
        assert "</script" not in chart.to_json(validate=False)
        parsed = ParsedHtml(chart._repr_mimebundle_()["text/html"])
        assert "</script>" in parsed.text.replace("\u2060", "")
        assert not parsed.tags & {"blink", "script"}


def test_markdown_report_escapes_markup(markup_runs):
    ws, _, runs = markup_runs
    page = ParsedHtml(MarkdownIt().enable("table").render(Path(ws.compare(*runs).report("r.md")).read_text()))
    assert MARKUP in page.text
    assert not page.tags & {"blink", "script", "a"}


def test_markdown_and_html_round_trip_random_text():
    rng, parser = random.Random(0), MarkdownIt().enable(["table", "strikethrough"])
    parts = [*"*_`#-+=>![]()<&|~\\$ ", "1.", "2)", "a", "b_c", "&amp;", "---"]
    for _ in range(2000):
        text = "".join(rng.choices(parts, k=rng.randint(1, 8))).strip() or "a"
        page = ParsedHtml(parser.render(render_markdown(text)))
        assert (page.tags, page.text.strip()) == ({"p"}, text)
        assert ParsedHtml(render_html(blocks.Paragraph(text))).text.endswith(text)


def test_word_diff_preserves_texts_and_common_segments():
    rng = random.Random(0)
    for _ in range(500):
        texts = ["".join(rng.choices(["a", "bc", " ", "\n", ",", "語"], k=rng.randint(0, 20))) for _ in range(2)]
        sides = compute_word_diff(*texts)
        assert ["".join(text for text, _ in side) for side in sides] == texts
        assert len({"".join(text for text, is_changed in side if not is_changed) for side in sides}) == 1

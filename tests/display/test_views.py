import io
import os
import re
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest
from support.outcomes import CRASH, SCORER_ERROR, THROTTLED, compare_outcomes, create_scripted_run
from support.server import Reply, serve_http

import evalkit as ek
from evalkit.display.blocks import Table
from evalkit.display.renderers.terminal import print_text
from evalkit.display.renderers.text import render_text_blocks


def test_comparison_repr_starts_with_headline_and_regressed_slice(sample_comparison):
    first, second, *_ = repr(sample_comparison).splitlines()
    assert first == sample_comparison.headline
    assert second.startswith("Where kind = refund (22 cases), exact_match is worse")
    assert "<svg" in sample_comparison._repr_html_()


def test_run_repr_reports_errors_and_partial_means(ws):
    text = repr(create_scripted_run(ws, [True, CRASH, CRASH, SCORER_ERROR, False], name="v1"))
    assert "v1 (#1): partial, 5 cases" in text
    assert '2 app errors. The commonest (2, as in case "1"): RuntimeError: out of memory' in text
    assert "1 scorer error" in text
    assert "quality: the mean is over 4 of 5 cases." in text


def test_run_repr_reports_stop_reason_and_recover_command(ws, numbers):
    with serve_http(lambda _: Reply("bad key", 401)) as server, pytest.warns(UserWarning, match="stopped early"):
        run = ws.run(ek.HttpApp(server.url, output="answer"), numbers(300))
    assert f"It stopped early. {run.metadata['stopReason']}" in repr(run)
    assert "of 300 calls have no result. `ws.recover(1, retry_errors=True)`" in repr(run)


def test_run_repr_separates_unanswered_calls_from_app_errors(ws):
    comparison = compare_outcomes(ws, [True] * 4, [True, CRASH, THROTTLED, THROTTLED])
    for part in ("1 app error. In", "2 unanswered calls. The", "`evalkit recover 2 --retry-errors` makes"):
        assert part in repr(comparison.candidate)
    assert comparison.notes == ["v2 (#2) has 1 app error and 2 unanswered calls."]
    assert "| partial | 4 | 1 | 2 |" in comparison.report("r.md").read_text()
    rescore_text = repr(ws.rescore(comparison.candidate, scorers=[ek.scorers.valid_json()]))
    assert "1 app error. In" in rescore_text
    assert "recover" not in rescore_text


@pytest.fixture
def killed_run_number(ws, numbers):
    """A run whose process was killed during the third of its ten calls."""
    numbers()
    Path("killed_app.py").write_text(
        "import os\ndef app(n):\n    return os.kill(os.getpid(), 9) if n == 2 and 'DIE' in os.environ else n"
    )
    code = (
        f"import killed_app, evalkit; evalkit.Workspace({str(ws.path)!r}).run(killed_app.app, 'numbers', concurrency=1)"
    )
    subprocess.run([sys.executable, "-c", code], env=os.environ | {"DIE": "1"})
    return 1


def test_run_repr_suggests_retry_ambiguous_after_recovery(ws, killed_run_number):
    text = repr(ws.recover(killed_run_number))
    assert re.findall(r"^1 ([a-z ]+)\. In ", text, re.MULTILINE) == ["unanswered call"]
    assert "app error" not in text
    assert "`ws.recover(1, retry_ambiguous=True)` or `evalkit recover 1 --retry-ambiguous` makes" in text


def test_incomplete_rescore_repr_refers_to_source_run(ws, killed_run_number):
    rescore = ws.rescore(killed_run_number, scorers=[ek.scorers.exact_match()])
    assert "`evalkit recover 1` finishes Run#1. Then rescore that." in repr(rescore)
    ws.cancel(killed_run_number)
    assert "`evalkit rerun 1` makes a new one. Then rescore that." in repr(rescore)
    assert "recover" not in repr(rescore)
    ws.delete(killed_run_number)
    assert "its source is gone" in repr(rescore)


def test_dataset_repr_includes_version(ws):
    ws.datasets.add("other", [{"input": 0}])
    first, *_ = (ws.datasets.add("d", [{"input": value}]) for value in range(3))
    assert [repr(ws.datasets.get(name))[:4] for name in ("d@1", "d@2", "d")] == ["d@1:", "d@2:", "d@3:"]
    ws.datasets.delete("d")
    assert repr(first).startswith("d: 1 case")


def test_case_pair_repr_includes_word_diff_reasonings_and_trace(ws):
    dataset = ws.datasets.add("q", [{"id": "a", "input": "When?", "expected": "Monday"}])

    def on_time(output, expected):
        return ek.Score(expected in output, reasoning=f"It has {len(output)} letters.")

    def run_app(day):
        def app(question):
            with ek.span(f"look up {day}"):
                return f"It ships on {day} at noon."

        return ws.run(app, dataset, scorers=[on_time])

    pair = ws.compare(run_app("Monday"), run_app("Tuesday")).case("a")
    for part in ("When?", "on [-Monday-] at", "on {+Tuesday+} at", "27 letters", "28 letters", "look up Tuesday"):
        assert part in repr(pair)
    assert "on <ins>Tuesday</ins> at" in pair._repr_html_()


def test_case_pair_repr_includes_pass_counts_with_repeats(ws):
    assert "3/3 → 1/3" in repr(compare_outcomes(ws, [[True] * 3], [[True, False, False]]).case(0))


def test_workspace_repr_does_not_create_directory(ws):
    assert "It is empty" in repr(ws)
    assert not ws.path.exists()


def test_print_text_writes_one_untruncated_line_per_row_to_pipe():
    frame = pl.DataFrame({"runId": ["r" * 300] * 70, "output": ["word\n" * 100] * 70, "p": [0.00002] * 70})
    print_text(frame, out := io.StringIO())
    _, *rows = out.getvalue().splitlines()
    assert len(rows) == 70
    assert all(row.startswith("r" * 300) and row.count("word") == 100 and row.endswith("2e-05") for row in rows)


def test_text_table_fits_width_without_splitting_ids_or_words():
    frame = pl.DataFrame({"runId": ["r_0123456789abcdef0123456789"], "output": ["word " * 40], "n": [5]})
    for width in (62, 80, 120):
        text = render_text_blocks([Table(frame)], width=width)
        assert max(map(len, text.splitlines())) <= width
        assert frame["runId"][0] in text
        assert text.count("word") == 40
    assert render_text_blocks([Table(frame)], width=40).startswith("runId   r_0123")


def test_print_text_escapes_non_ascii_for_ascii_stream():
    code = "from evalkit.display.renderers.terminal import print_text; print_text('a \\u2192 b')"
    process = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, env=os.environ | {"PYTHONIOENCODING": "ascii"}
    )
    assert process.stdout.strip() == b"a \\u2192 b"


def test_comparison_repr_trims_common_prefix_of_long_outputs(ws):
    def import_output(ending, score):
        return ws.import_run([{"input": "q", "output": f"{'Dear customer, ' * 50}{ending}", "ok": score}], scores="ok")

    row = repr(ws.compare(import_output("yes", 1), import_output("never", 0))).splitlines()[-1]
    assert "customer, yes" in row
    assert "customer, never" in row

from pathlib import Path

import altair as alt
import numpy as np
import polars as pl
import pytest
from support.outcomes import compare_outcomes, create_scripted_run

import evalkit as ek
from evalkit.display.charts import heat_map


def get_chart_rows(chart, column):
    """Return the chart's first dataset that has `column`."""
    datasets = chart.to_dict(validate=False)["datasets"].values()
    return pl.DataFrame(next(rows for rows in datasets if rows and column in rows[0]))


def test_delta_chart_plots_summary_in_points(sample_comparison):
    plotted = get_chart_rows(sample_comparison.chart(), "low").select("value", "low", "high").row(0)
    assert plotted == pytest.approx(
        [100 * value for value in sample_comparison.summary.select("delta", "low", "high").row(0)]
    )


def test_chart_supports_editing_concatenation_and_saving(sample_comparison):
    chart = sample_comparison.chart().properties(width=300).configure_axis(grid=False)
    assert isinstance(chart, alt.LayerChart)
    axis = chart.to_dict()["config"]["axis"]
    assert axis["grid"] is False
    assert "labelColor" in axis
    chart.save("one.png")
    (sample_comparison.chart() | sample_comparison.chart("flips")).save("two.svg")
    assert Path("one.png").read_bytes().startswith(b"\x89PNG")
    assert "70 cases fixed, 22 broken" in Path("two.svg").read_text()
    assert "axis" not in alt.Chart().mark_point().to_dict()["config"]


def test_flips_chart_separates_flaky_cases(ws):
    comparison = compare_outcomes(
        ws, [[True, True], [True, True], [False, False]], [[True, False], [True, True], [True, True]]
    )
    cells = get_chart_rows(comparison.chart("flips"), "shade").filter(text="1")
    assert set(cells.select("y", "x", "change").rows()) == {
        ("passed", "flaky", "regressed"),
        ("passed", "passed", "same"),
        ("failed", "passed", "improved"),
    }


def test_cases_chart_marks_decrease_as_improvement_when_lower_is_better(ws):
    comparison = compare_outcomes(ws, [5, 5], [2, 9], scale={"range": None, "higher_is_better": False})
    bars = get_chart_rows(comparison.chart("cases"), "tip").sort("start")
    assert bars.select("delta", "change", "tip").rows() == [
        (4, "regressed", "1: 5 to 9"),
        (-3, "improved", "0: 5 to 2"),
    ]


def test_charts_aggregate_large_runs_without_dropping_cases(ws):
    size, rng = 20_000, np.random.default_rng(0)
    cases = pl.DataFrame({"id": range(size), "input": range(size), "output": "x"})
    comparison = ws.compare(*(ws.import_run(cases.with_columns(q=rng.random(size)), scores="q") for _ in range(2)))
    for kind, expected_count in (("cases", size), ("scatter", size), ("distribution", 2 * size)):
        rows = get_chart_rows(comparison.chart(kind), "count")
        assert rows.height < 2000
        assert rows["count"].sum() == expected_count


def test_trend_chart_starts_new_segment_when_scorer_changes(ws):
    for version in "112":
        create_scripted_run(ws, [True, False], version=version)
    chart = ws.trend().chart()
    assert "scorer changed" in chart._repr_mimebundle_()["text/html"]
    assert [row["segment"] for row in max(chart.to_dict()["datasets"].values(), key=len)] == [0, 0, 1]


def test_heat_map_accepts_plain_frame_and_rejects_unknown_column():
    frame = pl.DataFrame({"version": ["a", "a", "b"], "task": ["x", "y", "x"], "mean": [0.5, None, 1.0]})
    assert get_chart_rows(heat_map(frame), "shade").select("y", "x", "text").rows() == [
        ("a", "x", "0.50"),
        ("b", "x", "1.00"),
    ]
    with pytest.raises(ek.InvalidArgumentError, match='no column "score"'):
        heat_map(frame, value="score")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kind": "pie"}, "The kinds are deltas, "),
        ({"scorer": "qualty"}, 'Did you mean "quality"'),
        ({"kind": "flips"}, "has no pass or fail"),
        ({"kind": "slices"}, "no metadata"),
        ({"kind": "cases", "field": "x"}, 'does not accept field="x"'),
    ],
)
def test_chart_rejects_invalid_options(ws, options, message):
    with pytest.raises(ek.EvalkitError, match=message):
        compare_outcomes(ws, [0.5, 0.2], [0.4, 0.2]).chart(**options)


def test_chart_renders_comparison_without_changes(ws):
    comparison = compare_outcomes(ws, [True], [True])
    for kind in ("deltas", "cases", "flips", "scatter", "distribution"):
        html = comparison.chart(kind)._repr_mimebundle_()["text/html"]
        assert "<svg" in html
        assert "NaN" not in html


def test_chart_truncates_emoji_labels_at_character_boundaries(ws):
    names = [f"{start}{'👍' * 70}" for start in ("", "a", "ab")]
    rows = [{"input": i, "output": names[i % 3], "expected": names[i % 2], "kind": names[i % 3]} for i in range(30)]
    old, new = (
        ws.import_run([row | {name: row["input"] % n == 0} for row in rows], scores=name, name=f"{n}{name}")
        for n, name in ((2, names[0]), (3, names[0]))
    )
    comparison = ws.compare(old, new)
    charts = [comparison.chart(kind) for kind in ("deltas", "slices", "flips", "scatter", "distribution")]
    for chart in [*charts, comparison.classification().chart(), ws.trend().chart()]:
        assert "👍…</text>" in chart._repr_mimebundle_()["text/html"]


def test_ranking_chart_offsets_labels_of_runs_with_equal_means(ws):
    rows = [{"input": i, "output": "a", "ok": i % 2, "durationMs": 5} for i in range(20)]
    runs = [ws.import_run(rows, scores="ok", name=name) for name in "abc"]
    positions = get_chart_rows(ws.rank(runs).chart(against="durationMs"), "labelY")["labelY"]
    assert positions[0] == 0.5
    assert (positions.diff().drop_nulls() < -0.02).all()


def test_confusion_chart_keeps_prediction_spread_over_classes(ws):
    pairs = [(label, "unsure") for label in "abc"] + [("a", f"stray {i}") for i in range(11)] * 2
    run = ws.import_run(
        [{"input": i, "expected": expected, "output": output} for i, (expected, output) in enumerate(pairs)]
    )
    chart = run.classification().chart()
    assert get_chart_rows(chart, "shade").filter(x="unsure").height == 3
    assert chart.title.subtitle == ["The 10 commonest other predictions, of 12."]

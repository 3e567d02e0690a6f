import json
from pathlib import Path

import polars as pl
import pytest
from support.outcomes import build_flipped_outcomes, create_scripted_run

import evalkit as ek


@pytest.fixture
def runs(ws):
    baseline, candidate = build_flipped_outcomes(60, 0, 20)
    scores_by_name = {"v1": baseline, "v2": candidate, "v3": baseline}
    return [
        create_scripted_run(ws, scores, name=name, metadata={"kind": "a" * 30 + "b" * 30})
        for name, scores in scores_by_name.items()
    ]


def test_compare_prints_verdict_and_slices_and_writes_files(runs, cli):
    text = cli("compare", "v1", "2", "--slices", "kind", "--report", "out.md", "--export", "cases.parquet").stdout
    assert "v2 is worse on quality: -33.3 points" in text
    assert "-0.667" in text.partition("Slices")[2]
    assert "worse" in Path("out.md").read_text()
    assert pl.read_parquet("cases.parquet").height == 60


def test_compare_prints_json_for_several_candidates(runs, cli):
    options = [
        "--alpha",
        "0.1",
        "--primary",
        "quality",
        "--slices",
        "kind",
        "--report",
        "all.html",
        "--export",
        "all.csv",
    ]
    data = json.loads(cli("compare", "v1", "v2", "v3", "--json", *options).stdout)
    assert [(row["verdict"], row["alpha"]) for row in data["summary"]] == [("worse", 0.05), ("unclear", 0.05)]
    assert len(data["slices"]) == 4
    assert "Ranking" in Path("all.html").read_text()
    assert pl.read_csv("all.csv")["run"].n_unique() == 2


def test_compare_csv_files_creates_no_workspace(cli, tmp_path):
    for name, scores in zip("ab", build_flipped_outcomes(30, 10, 0), strict=True):
        pl.DataFrame({"key": range(30), "answer": "x", "ok": scores}).write_csv(f"{name}.csv")
    text = cli("compare", "a.csv", "b.csv", "--id", "key", "--output", "answer", "--scores", "ok").stdout
    assert "b.csv is better on ok" in text
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.csv", "b.csv"]


def test_compare_inspect_logs_matches_known_result(public_data):
    logs = [public_data / f"inspect/popularity-{model}.eval" for model in ("claude-sonnet-4", "gemini-2.5-pro")]
    comparison = ek.Workspace().compare(*logs)
    assert comparison.summary.select("n", "improved", "regressed", "verdict").rows() == [(100, 10, 1, "better")]


def test_results_render_as_text_html_and_json(ws, runs):
    results_by_text = {
        "v2 is worse on quality": ws.compare("v1", ["v2", "v3"]),
        "v1 (#1), v3 (#3) share the lead": ws.rank(runs),
        "3 runs over time": ws.trend(),
    }
    labelled = ws.run(str.lower, ws.datasets.add("labels", [{"input": letter, "expected": letter} for letter in "abC"]))
    results_by_text["Macro-F1 is 0.667"] = labelled.classification()
    results_by_text["Macro-F1 is not clearly different"] = ws.compare(labelled, labelled).classification()
    for text, result in results_by_text.items():
        assert text in repr(result)
        assert text in result._repr_html_()
        json.dumps(result.to_dict(), allow_nan=False)

"""Workspaces written by earlier versions must open without loss. `support/write_workspace.py` generated them."""

import shutil
from pathlib import Path

import pytest

import evalkit as ek

VALUES = ["text", {"nested": [1, None]}, 10**30, "1", 1, "日本語"]


@pytest.fixture(params=sorted(Path(__file__).with_name("formats").glob("*.zip")), ids=lambda path: path.stem)
def legacy_workspace(request, tmp_path):
    shutil.unpack_archive(request.param, tmp_path / "old")
    return ek.Workspace(tmp_path / "old")


def test_legacy_workspace_returns_complete_runs(legacy_workspace):
    statuses = dict(legacy_workspace.runs.select("number", "status").rows())
    assert statuses == dict.fromkeys(range(1, 6), "completed") | {6: "interrupted"}
    run = legacy_workspace.get_run("retried")
    assert [run.case(i)["output"] for i in range(6)] == VALUES
    assert run.summary.select("scorer", "mean").rows() == [("right", 1), ("shape.text", 0.5), ("shape.size", 0.5)]
    assert (run.tags, run.case(0)["attempts"][0]["errorKind"]) == (["main"], "ZeroDivisionError")
    assert run.case(0)["expectedOutput"] == ["other", "text"] and run.case(1)["metadata"] == {"kind": "b"}
    assert legacy_workspace.get_run("rescored").source_run_id == run.id
    assert legacy_workspace.get_run("imported").summary["mean"].item() == 7
    assert legacy_workspace.get_run("killed").results["stage"].to_list()[:4] == ["completed"] * 3 + ["ambiguous"]
    assert legacy_workspace.sql("select count(*) from spans where runId = ?", [run.id]).item() == 6
    assert legacy_workspace.compare(run, "repeated", primary="right").summary.filter("primary")["regressed"].item() == 4


def test_legacy_workspace_runs_stored_definitions(legacy_workspace):
    assert legacy_workspace.datasets.versions("cases")["cases"].to_list() == [6, 5]
    assert legacy_workspace.prompts.get("greeting").messages[0].content == "Hello {{ name }}"
    assert legacy_workspace.suites.get("suite").status == "completed"
    assert legacy_workspace.suites.run(versions={"v1": "show@v1"}).status == "completed"
    assert legacy_workspace.evaluations.run("check").score == pytest.approx(0.4)
    # The stored scores come from an earlier revision of exact_match, so the baseline is rescored.
    assert (
        legacy_workspace.compare(legacy_workspace.rescore("repeated"), legacy_workspace.rerun("repeated")).verdict
        == "unclear"
    )

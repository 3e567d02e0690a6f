import json
import random
import shutil
import sys

import duckdb
import polars as pl
import pytest

import evalkit as ek

EXACT_MATCH = ek.scorers.exact_match()
not_on_windows = pytest.mark.skipif(sys.platform == "win32", reason="Windows forbids * and ? in file names")


def double(number):
    return 2 * number


def test_workspace_is_created_with_gitignore_on_first_write(ws, numbers):
    assert ws.runs.is_empty() and ws.sql("from scores").is_empty() and ws.datasets.list().is_empty()
    with pytest.raises(ek.NotFoundError):
        ws.get_run(1)
    assert not ws.path.exists()
    numbers()
    assert (ws.path / ".gitignore").read_text() == "*\n"


def test_workspace_path_defaults_to_evalkit_home(monkeypatch, tmp_path):
    monkeypatch.setenv("EVALKIT_HOME", str(tmp_path / "elsewhere"))
    assert ek.Workspace().path == tmp_path / "elsewhere"


def test_workspace_rejects_newer_format_version(ws, numbers):
    numbers()
    (ws.path / "evalkit.json").write_text('{"format": 99}')
    with pytest.raises(ek.EvalkitError, match="format 99.*Upgrade"):
        ek.Workspace(ws.path)


def test_get_run_resolves_id_number_and_newest_name(ws, numbers):
    first, second, third = (ws.run(double, numbers(), name=name) for name in ("v1", "v1", None))
    assert [ws.get_run(reference) for reference in (first.id, 1, "#1", "v1", "3", "Run#3")] == [first] * 3 + [
        second,
        third,
        third,
    ]
    ws.rename(second, "1")
    assert ws.get_run("v1") == first
    with pytest.raises(ek.EvalkitError, match='Write "#2" or "#1"'):
        ws.get_run("1")
    with pytest.raises(ek.NotFoundError, match='Did you mean "v1"'):
        ws.get_run("v11")
    with pytest.raises(ek.EvalkitError, match="can't be empty"):
        ws.rename(first, "  ")
    assert ws.tag(ws.tag(first, "a", "b"), "c", remove="a").tags == ["b", "c"]
    ws.delete(third)
    assert ws.run(double, numbers()).number == 4


@pytest.mark.parametrize(
    "directory_name", ["it's [a] folder", pytest.param("*a?", marks=not_on_windows), "runId=other/a=1", "数据 ü"]
)
def test_workspace_with_special_characters_in_path_opens_after_copy(tmp_path, directory_name):
    ws = ek.Workspace(tmp_path / directory_name)
    ws.run(double, ws.datasets.add("'; drop", [{"input": 1, "expected": 2}]), scorers=[EXACT_MATCH], name="../'x")
    shutil.copytree(ws.path, tmp_path / "copy")
    for workspace in (ws, ek.Workspace(tmp_path / "copy")):
        assert workspace.get_run("../'x").summary["mean"].item() == 1
        assert workspace.sql("select score from scores join results using (runId, datasetCaseId)").item() == 1


def test_duckdb_reads_score_files_without_evalkit(ws, numbers):
    run = ws.run(double, numbers(), scorers=[EXACT_MATCH])
    files = str(ws.path / "runs" / "*" / "scores-*.parquet")
    rows = duckdb.sql("select runId, scorer, avg(score) from read_parquet(?) group by all", params=[files]).fetchall()
    assert rows == [(run.id, "exact_match", 1.0)]


def test_stored_values_keep_types_and_support_json_operator(ws):
    cases = ws.datasets.add("mixed", [{"id": i, "input": v} for i, v in enumerate([{"q": "hi"}, 1, "1", "a text"])])
    run = ws.run(lambda value: value, cases)
    assert [run.case(i)["output"] for i in range(4)] == [{"q": "hi"}, 1, "1", "a text"]
    assert run.results["output"].to_list() == ['{"q":"hi"}', "1", "1", "a text"]
    assert ws.sql("select output ->> 'q' from results").to_series().to_list() == ["hi", None, None, None]


def test_sql_lists_views_when_table_is_unknown(ws):
    with pytest.raises(ek.EvalkitError, match="The views are runs, cases"):
        ws.sql("from nothing")


@pytest.mark.parametrize("seed", range(4))
def test_sql_views_equal_run_frames_after_random_operations(ws, numbers, seed):
    rng = random.Random(seed)

    def app(number):
        return 2 * number if rng.random() < 0.6 else 1 / 0

    def score_randomly(output):
        return rng.choice([{"a": True, "b": 0.5}, {"a": False}, None, "broken"])

    run = ws.run(app, numbers(30), scorers=[score_randomly], repeats=2, sample=20, concurrency=1)
    operations = [
        lambda: ws.recover(run, app=app, scorers=[score_randomly], retry_errors=True),
        lambda: ws.recover(run, scorers=[score_randomly]),
        lambda: ws.score(run, scorers=[EXACT_MATCH]),
        lambda: ws.rescore(run, scorers=[score_randomly]),
    ]
    for operation in rng.choices(operations, k=4):
        updated_run = operation()
        for view, frame in (("results", updated_run.results), ("scores", updated_run.scores)):
            assert ws.sql(f"from {view} where runId = ?", [updated_run.id]).select(frame.columns).equals(frame)
        by_case = updated_run.scores.group_by("scorer", "datasetCaseId").agg(pl.mean("score"))
        means = dict(by_case.group_by("scorer").agg(pl.mean("score")).rows())
        assert dict(updated_run.summary.select("scorer", "mean").rows()) == pytest.approx(means)


def test_cli_lists_runs_after_rerun_rescore_rename_and_delete(ws, numbers, cli):
    assert "no workspace" in cli("runs", code=1).stderr and not ws.path.exists()
    numbers()
    cli("apps", "add", "echo", "builtins:repr", "--version", "v1")
    cli("apps", "add", "echo", "builtins:abs", "--version", "v2")
    cli("run", "echo@v1", "numbers", "-s", '{"type": "regex", "pattern": "3"}', "--case", 3, "--case", 4, "--tag", "a")
    cli("rerun", 1, "--app", "echo", "--name", "second")
    cli("rescore", "second", "-s", "exact_match")
    cli("score", 3, "-s", "contains")
    cli("rename", 3, "third")
    cli("tag", "third", "b")
    cli("delete", 2)
    rows = json.loads(cli("runs", "--json").stdout)
    assert [(row["name"], row["tags"], row["metadata"]["app"]["label"]) for row in rows] == [
        ("third", ["b"], "v2"),
        ("Run#1", ["a"], "v1"),
    ]
    case = json.loads(cli("target", "third", 3, "--json").stdout)
    assert (case["output"], [score["scorer"] for score in case["scores"]]) == (3, ["exact_match", "contains"])
    assert json.loads(cli("sql", "select avg(score) as mean from scores where scorer = 'regex'", "--json").stdout) == [
        {"mean": 0.5}
    ]
    cli("run", "builtins:len", "numbers", code=1)
    cli("run", "--no-such-option", code=1)

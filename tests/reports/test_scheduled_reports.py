import json
import re
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import polars as pl
import pytest
from support.outcomes import CRASH, create_scripted_run

import evalkit as ek

OUTPUT_DIRECTORY = Path("reports/nightly")
APP_SOURCE = """
def double(number):
    with open(__file__ + ".calls", "a") as calls:
        calls.write(".")
    return 2 * number
"""
RUN_SECTION = '[run]\nappId = "app:double"\ndatasetId = "numbers"\nevaluatorIds = ["exact_match"]'


def create_nightly_run(ws, pass_count, days_ago=0.0, tag="nightly", name=None, outcomes=None):
    run = create_scripted_run(ws, outcomes or [index < pass_count for index in range(40)], name=name, run={"tags": tag})
    timestamp = datetime.now(UTC) - timedelta(days_ago)
    run.stored.update_record(lambda record: record.replace(created_at=timestamp, finished_at=timestamp))
    return run


def write_definition(text="", path="nightly.toml"):
    Path(path).write_text(f'tag = "nightly"\n{text}')
    return path


def test_report_detects_gradual_regression_only_against_older_baseline(ws):
    runs = [create_nightly_run(ws, 28 + day, day - 0.001 * day) for day in range(8, -1, -1)]
    report = ws.report(write_definition('baselines = ["previous", "7d", "4w"]'))
    assert {title: (gate.baseline, gate.passed) for title, gate in report.gates.items()} == {
        "previous": (runs[-2], True),
        "7d ago": (runs[1], False),
    }
    assert (report.exit_code, report.gates["previous"].comparison.alpha) == (2, 0.025)
    assert "4w ago" in report.notes[0]
    run_directory = OUTPUT_DIRECTORY / f"{datetime.now():%Y-%m-%d}-run9"
    for cases in (
        pl.read_parquet(run_directory / "2-7d-ago.parquet"),
        pl.read_ndjson(run_directory / "2-7d-ago.ndjson"),
    ):
        assert cases.filter(change="regressed").height == 7
    assert json.loads((run_directory / "report.json").read_text())["outcome"] == "failed"
    assert "is worse on quality" in (OUTPUT_DIRECTORY / "latest.md").read_text()
    index = (OUTPUT_DIRECTORY / "index.html").read_text()
    links = set(re.findall(r'<a href="([^"]+)"', index))
    assert len(links) == 2 and all((OUTPUT_DIRECTORY / link).exists() for link in links)
    assert "Trend" in index


def test_report_shows_score_change_when_gate_fails_on_errors(ws):
    create_nightly_run(ws, 10, 7, name="old")
    create_nightly_run(ws, 10, 1, name="last")
    create_nightly_run(ws, 0, name="new", outcomes=[CRASH] + [True] * 39)
    report = ws.report(write_definition('baselines = ["previous", "7d"]'))
    assert report.headline == "new (#3) failed the gate against last (#2) and old (#1)."
    assert (OUTPUT_DIRECTORY / "latest.md").read_text().count("new is better on quality") == 2


def test_report_merges_baselines_that_select_same_run(ws):
    release = create_nightly_run(ws, 20, 30, tag="release", name="v1")
    release.export("v1.parquet")
    create_nightly_run(ws, 30)
    report = ws.report(write_definition('baselines = [{run = "v1"}, {tag = "release"}, {run = "v1.parquet"}]'))
    assert list(report.gates) == ["pinned v1, tag release", "pinned v1.parquet"]
    assert (report.outcome, report.exit_code) == ("passed", 0)


def test_report_without_baseline_checks_absolute_limits(ws, numbers):
    numbers()
    assert (ws.report(write_definition()).outcome, ws.report(write_definition()).exit_code) == ("nothing to compare", 0)
    create_nightly_run(ws, 20)
    assert ws.report(write_definition()).exit_code == 0
    assert "nothing to compare" in (OUTPUT_DIRECTORY / "latest.md").read_text()
    assert ws.report(write_definition("[gate]\nminScore = 0.9\nmaxRegression = 0.1")).exit_code == 2


def test_report_replaces_passed_summary_when_run_is_stale_or_failed(ws):
    def read_summary():
        return (OUTPUT_DIRECTORY / "latest.md").read_text()

    create_nightly_run(ws, 20, 2)
    assert ws.report(write_definition('maxAge = "3d"')).exit_code == 0
    assert ws.report(write_definition()).exit_code == 1
    assert "48.0 hours ago" in read_summary()
    create_nightly_run(ws, 0, outcomes=[CRASH] * 40)
    assert ws.report(write_definition()).exit_code == 1
    assert "no output at all" in read_summary()
    assert ws.report(write_definition()).gates == {}
    create_nightly_run(ws, 20)
    assert ws.report(write_definition()).gates["previous"].baseline.number == 1
    with pytest.raises(ek.NotFoundError):
        ws.report(write_definition('baselines = [{run = "gone"}]'))
    assert "could not be made" in read_summary()


def test_concurrent_report_commands_call_app_once(ws, numbers, tmp_path):
    numbers(10)
    Path("app.py").write_text(APP_SOURCE)
    (other_directory := tmp_path / "elsewhere").mkdir()
    command = [sys.executable, "-m", "evalkit", "report", f"../{write_definition(RUN_SECTION)}", "--json"]
    processes = [subprocess.Popen(command, cwd=other_directory, stdout=subprocess.PIPE) for _ in range(2)]
    notes = [" ".join(json.loads(process.communicate()[0])["notes"]) for process in processes]
    assert [process.returncode for process in processes] == [0, 0]
    assert sorted("was not called" in text for text in notes) == [False, True]
    assert (Path("app.py.calls").read_text(), ws.runs.height) == ("." * 10, 1)
    assert not list(other_directory.iterdir())
    assert ws.report("nightly.toml", again=True).outcome == "passed"
    assert len(list(OUTPUT_DIRECTORY.glob("*/report.json"))) == 2


def test_report_recovers_interrupted_run_of_current_period(ws, numbers):
    numbers(3)
    Path("app.py").write_text(APP_SOURCE)
    run = ws.report(write_definition(RUN_SECTION)).run
    run.stored.update_record(lambda record: record.replace(status="interrupted"))
    report = ws.report(write_definition(RUN_SECTION))
    assert (report.run, run.status) == (run, "completed")
    assert "recovered" in report.notes[0]


def test_report_command_exits_1_without_workspace(cli, tmp_path):
    assert "no workspace" in cli("report", write_definition(), code=1).stderr
    assert [path.name for path in tmp_path.iterdir()] == ["nightly.toml"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('baseline = "v1"', 'Did you mean "baselines"'),
        ('baselines = ["last week"]', 'a baseline is "previous", an age'),
        ('baselines = [{run = "a", tag = "b"}]', 'a baseline is "previous", an age'),
        ('maxAge = "a day"', "not a duration"),
        ('[run]\nrequestKey = "k"', "each period gets its own key"),
        ('workspace = "other"', "names the workspace"),
        (f'slices = ["kind"]\n{RUN_SECTION}', 'metadata field "kind"'),
        (f'baselines = [{{run = "gone"}}]\n{RUN_SECTION}', 'no run "gone"'),
    ],
)
def test_report_rejects_invalid_definition_before_any_call(ws, numbers, text, message):
    numbers()
    Path("app.py").write_text(APP_SOURCE)
    with pytest.raises(ek.EvalkitError, match=message):
        ws.report(write_definition(text))
    assert ws.runs.is_empty()


def test_report_escapes_names_in_html_and_markdown(ws):
    for days_ago in (1, 0):
        create_nightly_run(ws, 20, days_ago, name="</script><img src=x> [a](b)")
    ws.report(write_definition('title = "<b>bold</b>"'))
    assert not re.search("<img src=x|<b>", (OUTPUT_DIRECTORY / "index.html").read_text())
    assert not re.search(r"(?<!\\)(<img|<b>|\[a\])", (OUTPUT_DIRECTORY / "latest.md").read_text())


@pytest.mark.parametrize("output", ["reports/nightly", "site"])
@pytest.mark.parametrize("edit", ["{}\nbaselines = [", "{}\nbaseline = 1", 'ouput = "site"', None])
def test_invalid_or_missing_definition_replaces_latest_outcome(ws, output, edit):
    create_nightly_run(ws, 20, 1), create_nightly_run(ws, 20)
    setting = 'output = "site"' if output == "site" else ""
    assert ws.report(write_definition(setting)).outcome == "passed"
    Path("nightly.toml").unlink() if edit is None else write_definition(edit.format(setting))
    with pytest.raises(ek.EvalkitError):
        ws.report("nightly.toml")
    for name in ("latest.md", "index.html"):
        assert "nightly: error" in Path(output, name).read_text()


def test_killed_report_process_replaces_latest_outcome(ws, numbers):
    numbers()
    create_nightly_run(ws, 20, 1), create_nightly_run(ws, 20)
    assert ws.report(write_definition()).outcome == "passed"
    Path("app.py").write_text("import os\ndef double(number):\n    os._exit(9)")
    assert subprocess.run([sys.executable, "-m", "evalkit", "report", write_definition(RUN_SECTION)]).returncode == 9
    assert "has not finished" in (OUTPUT_DIRECTORY / "latest.md").read_text()


@pytest.mark.parametrize("app_id", ["app:get_directory", "app.py:get_directory"])
def test_report_resolves_paths_without_changing_working_directory(ws, numbers, tmp_path, app_id):
    dataset = numbers(3)
    Path("project").mkdir()
    Path("app.py").write_text("raise ImportError('the module in the working directory')")
    Path("project/app.py").write_text("import os\ndef get_directory(number):\n    return os.getcwd()")
    ws.run(str, dataset, scorers=["exact_match"]).export("project/release.parquet")
    text = f'baselines = [{{run = "release.parquet"}}]\n{RUN_SECTION.replace("app:double", app_id)}'
    report = ws.report(write_definition(text, "project/nightly.toml"))
    assert set(report.run.results["output"]) == {str(tmp_path)}
    assert (report.folder, list(report.gates)) == (tmp_path / "project" / OUTPUT_DIRECTORY, ["pinned release.parquet"])


def test_report_fails_when_app_module_calls_sys_exit(ws, numbers):
    numbers(1)
    Path("exiting_app.py").write_text("import sys\nsys.exit(0)")
    with pytest.raises(ek.EvalkitError, match=r"sys.exit\(0\)"):
        ws.report(write_definition(RUN_SECTION.replace("app:double", "exiting_app:double")))
    assert "could not be made" in (OUTPUT_DIRECTORY / "latest.md").read_text()

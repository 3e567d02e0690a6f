"""Every reading operation works without write permission, whatever state the runs are in."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager

import pytest
from support.counting import kill_process_tree, read_call_counts, start_python, wait_until, write_app

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="Denies writes with POSIX permissions")

READER_SOURCE = """
import json, evalkit as ek
from evalkit.cli import main

ws = ek.Workspace()
for path in (ws.path / "new-file", ws.path / "evalkit.json"):
    try:
        path.open("ab")
    except PermissionError:
        continue
    raise SystemExit(f"{path} is writable")

run = ws.get_run(2)
diff = ws.compare(1, 2)
for result in (ws, run, run.case(0), run.scores, diff, ws.datasets.get("numbers"), ws.plan("counted:app", "numbers")):
    repr(result)
diff.report("report.md")
for command in (
    "runs", "show 2", "target 2 0", "compare 1 2", "wait 1", "export 2 -o run.parquet", "datasets list", "apps list",
    "prompts list", "scorers list", "suite list", "evaluations list", "gate 1 --min-score exact_match=1",
):
    assert main(command.split()) == 0, command
stages = dict(ws.sql("select stage, count(*) from results where runId = ? group by all", [run.id]).rows())
print(json.dumps({"statuses": ws.runs["status"].to_list(), "stages": stages}))
"""


@contextmanager
def deny_writes(directory):
    subprocess.run(["chmod", "-R", "a-w", directory], check=True)
    try:
        yield
    finally:
        subprocess.run(["chmod", "-R", "u+w", directory], check=True)


def read_workspace():
    command = [sys.executable, "-c", READER_SOURCE]
    if os.geteuid() == 0:
        if not shutil.which("setpriv"):
            pytest.skip("root ignores permissions unless setpriv drops CAP_DAC_OVERRIDE")
        command = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override", *command]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout + process.stderr
    return json.loads(process.stdout.splitlines()[-1])


def test_read_only_workspace_shows_live_and_killed_runs(ws, numbers):
    write_app()
    ws.run(lambda number: 2 * number, numbers(10), scorers=["exact_match"])
    code = "ws.run('counted:app', 'numbers', scorers=['exact_match'], concurrency=1)"
    worker = start_python(code, env=os.environ | {"HOLD_FROM": "5"})
    try:
        wait_until(lambda: 5 in read_call_counts())
        with deny_writes(ws.path):
            assert read_workspace() == {
                "statuses": ["running", "completed"],
                "stages": {"completed": 5, "invoking": 1, "queued": 4},
            }
    finally:
        kill_process_tree(worker)
    expected = {"statuses": ["interrupted", "completed"], "stages": {"completed": 5, "ambiguous": 1, "queued": 4}}
    with deny_writes(ws.path):
        assert read_workspace() == expected
    # A copy or an archive may omit lock files.
    shutil.rmtree(ws.path / "locks")
    (ws.path / "workspace.lock").unlink()
    with deny_writes(ws.path):
        assert read_workspace() == expected

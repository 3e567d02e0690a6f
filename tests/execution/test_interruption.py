"""Kills, interrupts, cancellations, full disks and power failures, with real processes."""

import json
import os
import signal
import subprocess
import sys

import nbformat
import psutil
import pytest
from nbclient import NotebookClient
from support.counting import kill_process_tree, read_call_counts, start_python, wait_until, write_app

import evalkit as ek

RUN_CODE = "ws.run('counted:app', 'numbers', scorers=['counted:right'], concurrency=4)"
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="Uses POSIX signals, resource limits or fork")


@pytest.fixture(autouse=True)
def _write_app(_isolate_environment):
    write_app()


def start_blocked_process(code, case, worker_count=4):
    """Start a process, and return it once each worker is blocked in a call for `case` or a later case."""
    process = start_python(code, env=os.environ | {"HOLD_FROM": str(case)}, stderr=subprocess.PIPE, text=True)
    wait_until(lambda: sum(number >= case for number in read_call_counts()) == worker_count)
    return process


def count_stages(run):
    return dict(run.results["stage"].value_counts().rows())


def test_recover_repeats_no_call_after_two_kills(ws, numbers):
    numbers(100)
    for code, case in [(RUN_CODE, 30), ("ws.recover(1)", 60)]:
        process = start_blocked_process(code, case)
        run = ws.get_run(1)
        assert (run.status, count_stages(run)["invoking"]) == ("running", 4)
        assert ws.sql("select count(*) from results where stage = 'invoking'").item() == 4
        with pytest.raises(ek.EvalkitError, match="live worker"):
            ws.recover(run)
        kill_process_tree(process)
        assert (run.status, ws.runs["status"].item()) == ("interrupted", "interrupted")
    assert count_stages(run) == {"completed": 56, "ambiguous": 8, "queued": 36}
    assert count_stages(ws.recover(run)) == {"completed": 92, "ambiguous": 8}
    assert read_call_counts() == dict.fromkeys(range(100), 1)
    assert run.summary.select("n", "mean", "unanswered").row(0) == (92, 1, 8)
    assert count_stages(ws.recover(run, retry_errors=True))["ambiguous"] == 8
    assert ws.recover(run, retry_ambiguous=True).status == "completed"


def test_rescore_accepts_interrupted_run(ws, numbers):
    numbers(20)
    process = start_blocked_process(RUN_CODE, 10)
    kill_process_tree(process)
    rescored = ws.rescore(1, scorers=[ek.scorers.exact_match()])
    assert rescored.summary.select("n", "unanswered", "pending").row(0) == (10, 4, 6)
    with pytest.raises(ek.EvalkitError, match="Recover the run that made them"):
        ws.recover(rescored)
    assert (rescored.status, read_call_counts().total()) == ("partial", 14)


def test_recover_marks_call_with_truncated_journal_record_as_ambiguous(ws, numbers):
    numbers(20)
    process = start_blocked_process(RUN_CODE.replace("concurrency=4", "concurrency=1"), 10, worker_count=1)
    kill_process_tree(process)
    journal = min(ws.path.glob("runs/*/journal/results-*"))
    with journal.open("r+b") as file:
        file.seek(file.read().index(b"\0"))
        file.write(b'{"item":10,"attempt":1,"stage":"completed","outp')
    assert count_stages(ws.recover(1)) == {"completed": 19, "ambiguous": 1}
    assert set(read_call_counts().values()) == {1}


def test_recover_repeats_no_reserved_call_after_power_failure(ws, numbers, monkeypatch):
    numbers(3000)
    process = start_blocked_process(RUN_CODE, 20)
    kill_process_tree(process)
    for journal in ws.path.glob("runs/*/journal/[rs]*"):  # Nothing that was not synced reached the disk.
        journal.write_bytes(bytes(journal.stat().st_size))
    new_boot_time = psutil.boot_time() + 3600
    monkeypatch.setattr(psutil, "boot_time", lambda: new_boot_time)
    stage_counts = count_stages(ws.recover(1))
    assert set(read_call_counts().values()) == {1}
    assert 24 <= stage_counts["ambiguous"] < 200 and stage_counts["completed"] == 3000 - stage_counts["ambiguous"]


@posix_only
def test_run_reports_full_disk_and_loses_no_output(ws, numbers):
    numbers(400)
    code = """
import resource, signal, counted
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, resource.RLIM_INFINITY))

def app(number):
    return "x" * 2000 + str(counted.app(number))

try:
    ws.run(app, "numbers", concurrency=4)
except ek.EvalkitError as error:
    print(error)
resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
print(ws.get_run(1).status, ws.recover(1, app=app).status)
"""
    error, statuses = start_python(code, stdout=subprocess.PIPE, text=True).communicate()[0].splitlines()
    assert "Could not write" in error and "recover it" in error
    assert statuses == "interrupted completed"
    assert read_call_counts() == dict.fromkeys(range(400), 1)


@pytest.mark.parametrize("app", ["app", "async_app"])
@posix_only
def test_ctrl_c_leaves_run_recoverable(ws, numbers, app):
    numbers(20)
    process = start_blocked_process(RUN_CODE.replace(":app", f":{app}"), 10)
    process.send_signal(signal.SIGINT)
    assert "KeyboardInterrupt" in process.communicate(timeout=60)[1]
    assert ws.get_run(1).status == "interrupted"
    assert count_stages(ws.recover(1)) == {"completed": 16, "ambiguous": 4}
    assert set(read_call_counts().values()) == {1}


@posix_only
def test_jupyter_interrupt_cancels_async_app_and_leaves_run_recoverable(ws, numbers):
    numbers(20)
    cells = [
        """
import asyncio, os, signal, evalkit as ek
ws, calls, cancelled = ek.Workspace(), [], []

async def app(number):
    calls.append(number)
    if number == 10:
        os.kill(os.getpid(), signal.SIGINT)  # The interrupt button sends this signal.
        try:
            await asyncio.sleep(600)
        finally:
            cancelled.append(number)
    return 2 * number
""",
        "ws.run(app, 'numbers', concurrency=1)",
        """
await asyncio.sleep(0.1)
status = ws.get_run(1).status
ws.recover(1, app=app)
awaited = await ws.arun(app, 'numbers', cases=[1], scorers=[ek.scorers.exact_match()])
print(status, cancelled, calls == [*range(20), 1], awaited.summary["mean"].item())
""",
    ]
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in cells])
    NotebookClient(notebook, allow_errors=True, timeout=120).execute()
    assert notebook.cells[1].outputs[-1].ename == "KeyboardInterrupt"
    assert [output.text for output in notebook.cells[2].outputs if "text" in output] == ["interrupted [10] True 1.0\n"]


def test_cancel_stores_calls_in_flight_and_is_final(ws, numbers, tmp_path):
    numbers(50)
    process = start_blocked_process(RUN_CODE, 10)
    with pytest.raises(ek.WaitTimeoutError):
        ws.wait(1, timeout=0.1)
    assert ws.cancel(1).status == "cancelled"
    (tmp_path / "release").touch()
    run = ws.wait(1, timeout=60)
    process.communicate()
    assert (run.status, count_stages(run)) == ("cancelled", {"completed": 14, "queued": 36})
    assert max(read_call_counts("judgments"), default=0) < 10
    for operation in (ws.recover, lambda run: ws.score(run, scorers=["exact_match"])):
        with pytest.raises(ek.EvalkitError, match="final"):
            operation(run)


def test_process_exits_while_timed_out_call_hangs(ws, numbers):
    numbers(3)
    code = "ws.run('counted:app', 'numbers', timeout=1)"
    assert start_python(code, env=os.environ | {"HOLD_FROM": "2"}).wait(120) == 0
    assert ws.get_run(1).results["errorKind"].to_list() == [None, None, "timeout"]


@posix_only
def test_forked_child_does_not_hold_run_lock(ws, numbers, tmp_path):
    numbers(1)
    code = """
import os, time
def app(number):
    if os.fork() == 0:
        while not os.path.exists("release"):
            time.sleep(0.01)
    os._exit(1)
ws.run(app, "numbers")
"""
    start_python(code).wait(120)
    try:
        wait_until(lambda: ws.get_run(1).status == "interrupted", 20)
    finally:
        (tmp_path / "release").touch()


def test_four_processes_run_and_read_concurrently(ws, numbers):
    numbers(200)
    code = """
shared = ws.run('counted:app', 'numbers', request_key='once', name='shared')
for _ in range(4):
    run = ws.run(repr, ws.datasets.add('own', [{'input': 1, 'expected': 1}]), scorers=['exact_match'], name='own')
    assert run.summary['mean'].item() == 1
    assert ws.sql('select count(distinct runId) from results').item() >= 2
    for number in ws.runs['number']:
        ws.get_run(number).summary
print(shared.id)
"""
    processes = [start_python(code, stdout=subprocess.PIPE, text=True) for _ in range(4)]
    assert len({process.communicate()[0] for process in processes}) == 1
    assert [process.returncode for process in processes] == [0] * 4
    assert ws.runs["number"].to_list() == list(range(17, 0, -1))
    assert read_call_counts() == dict.fromkeys(range(200), 1)


def test_detached_run_outlives_its_command(ws, numbers, cli, tmp_path):
    numbers(20)
    result = cli(
        "run", "counted:app", "numbers", "-s", "exact_match", "--no-wait", env=os.environ | {"HOLD_FROM": "19"}
    )
    run_id = result.stdout.strip()
    try:
        assert "still running" in cli("wait", run_id, "--timeout", 0.2, code=3).stderr
    finally:
        (tmp_path / "release").touch()
    assert json.loads(cli("wait", run_id, "--json").stdout)["summary"][0]["mean"] == 1
    assert "no scorer" in cli("run", "counted:app", "numbers", "-s", "nope", "--no-wait", code=1).stderr


@pytest.mark.skipif(sys.platform != "linux", reason="Forks a process for each kill")
def test_random_kills_lose_no_finished_call_and_repeat_none(request):
    """Set EVALKIT_TEST_KILLS for a longer run."""
    script = request.path.parent.parent / "support" / "kills.py"
    kills = os.environ.get("EVALKIT_TEST_KILLS", "12")
    process = subprocess.run([sys.executable, script, kills], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    print(process.stdout)
    assert json.loads(process.stdout)["kills"] >= int(kills)

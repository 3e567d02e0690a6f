import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot deliver SIGTERM to a handler")

APP_SOURCE = """
import asyncio, os, pathlib

async def answer(number):
    if number == 8:
        pathlib.Path("pid.tmp").write_text(str(os.getpid()))
        os.replace("pid.tmp", "pid")
    await asyncio.sleep(0.02)
    return number
"""
RUN_SCRIPT = "import evalkit as ek; ek.Workspace().run('slow:answer', 'numbers', concurrency=2)"
ARUN_SCRIPT = "import asyncio, evalkit as ek; asyncio.run(ek.Workspace().arun('slow:answer', 'numbers', concurrency=2))"
CLI_ARGUMENTS = ["-m", "evalkit", "run", "slow:answer", "numbers", "--concurrency", "2"]


def wait_for_worker():
    deadline = time.monotonic() + 120
    while not Path("pid").exists():
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return psutil.Process(int(Path("pid").read_text()))


def assert_stopped_cleanly(run):
    assert run.stored.stored_record.status == "interrupted"
    assert set(run.results["stage"]) == {"completed", "queued"}


@pytest.fixture(autouse=True)
def _write_app(numbers):
    Path("slow.py").write_text(APP_SOURCE)
    numbers(2000)


@pytest.mark.parametrize(
    "arguments",
    [["-c", RUN_SCRIPT], ["-c", ARUN_SCRIPT], CLI_ARGUMENTS, [*CLI_ARGUMENTS, "--processes", "1"]],
    ids=["run", "arun", "cli", "pool"],
)
def test_sigterm_stops_run_and_exits_143(ws, arguments):
    with subprocess.Popen([sys.executable, *arguments], stderr=subprocess.PIPE, text=True, process_group=0) as process:
        wait_for_worker()
        os.killpg(process.pid, signal.SIGTERM)
        stderr = process.communicate(timeout=120)[1]
    assert (process.returncode, "evalkit recover 1" in stderr, "Traceback" in stderr) == (143, True, False)
    assert_stopped_cleanly(ws.get_run(1))


def test_sigterm_stops_detached_worker(ws):
    run = ws.start({"appId": "slow:answer", "datasetId": "numbers", "concurrency": 2}, wait=False)
    wait_for_worker().terminate()
    assert_stopped_cleanly(ws.wait(run, 120))


@pytest.mark.parametrize("handler", [signal.SIG_DFL, lambda *_: None])
def test_run_leaves_sigterm_handler_unchanged(ws, handler):
    previous_handler = signal.signal(signal.SIGTERM, handler)
    try:
        ws.run(str, "numbers", sample=1)
        assert signal.getsignal(signal.SIGTERM) is handler
    finally:
        signal.signal(signal.SIGTERM, previous_handler)

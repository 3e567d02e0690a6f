import os
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

from evalkit.display.live import show_live_display

# The last call waits until the test has seen the display, so nothing here depends on timing.
BLOCKING_RUN_SCRIPT = """
import os, time
import evalkit as ek

def app(number):
    while number == 9 and not os.path.exists("seen"):
        time.sleep(0.02)
    return 1 / number

def small(output):
    return output < 0.3

ws = ek.Workspace()
cases = ws.datasets.add("n", [{"id": i, "input": i} for i in range(10)])
print(ws.run(app, cases, scorers=[small], name="held").status)
"""


@pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal")
def test_progress_goes_to_terminal_and_not_to_piped_stdout():
    primary_fd, secondary_fd = os.openpty()
    command, env = [sys.executable, "-c", BLOCKING_RUN_SCRIPT], os.environ | {"TERM": "xterm"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=secondary_fd, env=env) as process:
        os.close(secondary_fd)
        (kill_timer := threading.Timer(90, process.kill)).start()
        try:
            terminal_output = b""
            while b"small 0.556" not in terminal_output:
                terminal_output += os.read(primary_fd, 4096)
        finally:
            Path("seen").touch()
            kill_timer.cancel()
        assert process.stdout.read() == b"partial\n"
    os.close(primary_fd)
    assert "held (#1) · 9/10 calls · 1 error" in terminal_output.decode()


def test_progress_is_hidden_without_terminal_unless_requested(ws, numbers, capsys):
    ws.run(str, numbers())
    assert capsys.readouterr() == ("", "")
    ws.run(str, numbers(), name="asked", progress=True)
    out, err = capsys.readouterr()
    assert not out
    assert err.endswith("asked (#2) · 10/10 calls\n")


def test_live_display_does_not_block_exit_when_refresh_hangs_or_fails():
    refresh_started, release = threading.Event(), threading.Event()

    def get_content():
        if not refresh_started.is_set():
            refresh_started.set()
            release.wait()
        raise OSError("no disk")

    with pytest.raises(KeyboardInterrupt), show_live_display(get_content, show=True):
        refresh_started.wait()
        raise KeyboardInterrupt
    release.set()


def test_live_display_ignores_sleep_time_when_scheduling_refresh(monkeypatch):
    monkeypatch.setattr("evalkit.display.live._LogTarget.interval", 0)
    monkeypatch.setattr("evalkit.display.live._IDLE_TO_CPU_RATIO", 1000)
    refreshes = threading.Semaphore(0)

    def get_content():
        refreshes.release()
        time.sleep(0.1)
        raise OSError("nothing to draw")

    with show_live_display(get_content, show=True):
        assert all(refreshes.acquire(timeout=60) for _ in range(3))

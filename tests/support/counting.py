"""An app that counts its own calls in a file, for tests that kill, cancel and race real processes."""

import subprocess
import sys
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil

SOURCE = """
import contextlib, os, time
import filelock

def append_number(name, number):
    path = os.path.join(os.path.dirname(__file__), name)
    # Appending is not atomic on Windows.
    with filelock.FileLock(path + ".lock", poll_interval=0.001) if os.name == "nt" else contextlib.nullcontext():
        descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
        os.write(descriptor, b"%d\\n" % number)
        os.close(descriptor)

def app(number):
    append_number("calls", number)
    time.sleep(float(os.environ.get("CALL_SECONDS", 0)))
    while number >= int(os.environ.get("HOLD_FROM", 10**9)) and not os.path.exists("release"):
        time.sleep(0.01)
    return 2 * number

async def async_app(number):
    import asyncio

    append_number("calls", number)
    await asyncio.sleep(600 if number >= int(os.environ.get("HOLD_FROM", 10**9)) else 0)
    return 2 * number

def right(input, output):
    append_number("judgments", input)
    time.sleep(float(os.environ.get("CALL_SECONDS", 0)))
    return output == 2 * input
"""


def write_app():
    Path("counted.py").write_text(SOURCE)


def read_call_counts(name="calls"):
    return Counter(map(int, Path(name).read_text().split())) if Path(name).exists() else Counter()


def start_python(code, **options):
    """Start a process in which `ws` is the test's workspace."""
    return subprocess.Popen([sys.executable, "-c", f"import evalkit as ek\nws = ek.Workspace()\n{code}"], **options)


def kill_process_tree(process):
    """On Windows, a virtual environment's python.exe is a launcher, and the interpreter is its child."""
    children = psutil.Process(process.pid).children(recursive=True)
    for target in (process, *children):
        with suppress(psutil.NoSuchProcess):
            target.kill()
    process.communicate()
    psutil.wait_procs(children, timeout=10)


def wait_until(condition, timeout=120):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, "The condition never held."
        time.sleep(0.01)
    return result

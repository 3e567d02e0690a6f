"""Timing one job in a process of its own, and printing tables."""

import multiprocessing
import os
import pkgutil
import re
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, redirect_stdout
from pathlib import Path

_seconds = []


@contextmanager
def time_block():
    """Mark the part of a job that is timed."""
    start_time = time.perf_counter()
    yield
    _seconds.append(time.perf_counter() - start_time)


def measure(job, directory, counts, *arguments):
    """Return the seconds of `job(directory, count, *arguments)` at each count, and the peak megabytes.

    `job` is `module:function`.
    Each count has its own subdirectory. An untimed warm-up at 100 cases keeps imports out of the timing.
    """
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_measure_in_process, job, Path(directory), counts, arguments).result()


def _measure_in_process(job, directory, counts, arguments):
    function = pkgutil.resolve_name(f"benchmarks.{job}")
    for name, count in [("warm-up", 100), *((str(count), count) for count in counts)]:
        (job_directory := directory / name).mkdir(parents=True, exist_ok=True)
        os.chdir(job_directory)
        with open(os.devnull, "w") as null_file, redirect_stdout(null_file):
            function(job_directory, count, *arguments)
    return _seconds[1:], _read_peak_megabytes()


def _read_peak_megabytes():
    """On Linux. `getrusage` would also count the process that this one was started from."""
    return int(re.search(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def format_duration(seconds):
    return f"{1000 * seconds:.0f} ms" if seconds < 1 else f"{seconds:.1f} s"


def start_table(title, *columns):
    print(f"\n### {title}\n")
    print_row(*columns)
    print("|" + "---|" * len(columns))


def print_row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |")
    sys.stdout.flush()

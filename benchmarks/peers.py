"""evalkit beside its peers, in one run."""

import statistics
import subprocess
import sys
import time

from benchmarks.measure import measure, print_row, start_table
from benchmarks.server import LATENCY, serve_app

ATTEMPT_COUNT = 3
# inspect-ai takes minutes at 10,000 cases.
PEER_SIZES = [("braintrust", 10_000), ("pydantic_evals", 10_000), ("inspect_ai", 1000)]
EVALKIT_SIZES = [("evalkit", 10_000), ("evalkit", 100_000)]
JOBS = {
    "run": "Run and score, async app",
    "run_sync": "Run and score, sync app",
    "rescore": "Rescore with one Python scorer",
    "compare": "Open two runs and compare",
}
UNSUPPORTED_JOBS = {
    "braintrust": {"compare", "run_second", "run_sync"},
    "pydantic_evals": {"run_sync"},
    "inspect_ai": {"run_sync"},
}


def main(directory):
    measure_harness(directory)
    measure_http(directory)
    measure_startup()


def measure_harness(directory):
    rates, disk = {}, {}
    for attempt in range(ATTEMPT_COUNT):  # The tools are interleaved, so that a load spike affects all of them.
        for tool, count in PEER_SIZES + EVALKIT_SIZES:
            if attempt and tool == "inspect_ai":
                continue
            job_directory = directory / f"{tool}-{count}-{attempt}"
            for job in ("run", "run_second", "rescore", "compare", "run_sync"):
                if job not in UNSUPPORTED_JOBS.get(tool, ()):
                    run_directory = (
                        job_directory / "sync" if job == "run_sync" else job_directory
                    )  # Its dataset is new as well.
                    [seconds], _ = measure(f"tools.in_{tool}:{job}", run_directory, [count])
                    rates.setdefault((job, tool, count), []).append(count / seconds)
                if job == "run":
                    files = (job_directory / str(count) / "saved").rglob("*")
                    disk[tool, count] = sum(path.stat().st_size for path in files if path.is_file()) / count
    rate = {key: statistics.median(samples) for key, samples in rates.items()}
    start_table("Cases a second", "Job", *(f"{tool}, {count:,}" for tool, count in PEER_SIZES + EVALKIT_SIZES))
    for job, title in JOBS.items():
        peer_rates = [rate.get((job.removesuffix("_sync"), *key)) for key in PEER_SIZES]
        best = max(filter(None, peer_rates))
        evalkit_cells = [f"{rate[job, *key]:,.0f} ({rate[job, *key] / best:.1f}×)" for key in EVALKIT_SIZES]
        print_row(title, *(f"{value:,.0f}" if value else "–" for value in peer_rates), *evalkit_cells)
    print_row("Bytes on disk for a case", *(f"{disk[key]:,.0f}" for key in PEER_SIZES + EVALKIT_SIZES))


def measure_http(directory):
    tools = ("braintrust", "pydantic_evals", "evalkit")
    start_table("HTTP app, 50 ms, calls a second", "At once", "Calls", "Limit", *tools, "To the best", "Of the limit")
    with serve_app() as url:
        for concurrency, count in ((16, 2000), (64, 5000), (256, 5000)):
            seconds = {tool: [] for tool in tools}
            for attempt in range(ATTEMPT_COUNT if concurrency == 256 else 1):
                for tool in tools:
                    job_directory = directory / f"{tool}-{concurrency}-{attempt}"
                    seconds[tool] += measure(
                        f"tools.in_{tool}:run_http", job_directory, [count], f"{url}/slow", concurrency
                    )[0]
            rates = [count / statistics.median(seconds[tool]) for tool in tools]
            limit = concurrency / LATENCY
            ratios = f"{rates[-1] / max(rates[:-1]):.2f}×", f"{rates[-1] / limit:.0%}"
            print_row(concurrency, f"{count:,}", *(f"{value:,.0f}" for value in (limit, *rates)), *ratios)


def measure_startup():
    commands = {f"import {name}": ["-c", f"import {name}"] for name in ("braintrust", "pydantic_evals", "inspect_ai")}
    commands |= {
        "import evalkit": ["-c", "import evalkit"],
        "evalkit --help": ["-m", "evalkit", "--help"],
        "import evalkit; evalkit.Workspace()": ["-c", "import evalkit; evalkit.Workspace()"],
    }
    seconds = {
        title: statistics.median(_time_process(command) for _ in range(5)) for title, command in commands.items()
    }
    start_table("Start-up, whole process", "Command", "Seconds", "Of pydantic_evals")
    for title, elapsed in seconds.items():
        print_row(f"`{title}`", f"{elapsed:.2f}", f"{elapsed / seconds['import pydantic_evals']:.0%}")


def _time_process(arguments):
    start_time = time.perf_counter()
    subprocess.run([sys.executable, *arguments], check=True, capture_output=True)
    return time.perf_counter() - start_time

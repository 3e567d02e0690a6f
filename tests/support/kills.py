"""Kills runs and their recoveries at seeded random moments, and checks the workspace after each kill.

The app is `counted.py` in the working directory. Prints how many kills fell in each phase.
"""

import json
import multiprocessing
import random
import sys
import time
from collections import Counter
from pathlib import Path

import polars as pl

import evalkit as ek

CASES, WORKERS = 400, 4


def run_or_recover(directory, ready):
    ws = ek.Workspace(directory)
    ws.runs  # noqa: B018  # Starts the thread pools, so that the kill falls in the work itself.
    ready.send(None)
    if ws.runs.is_empty():
        ws.run("counted:app", "numbers", scorers=["counted:right", "exact_match"], concurrency=WORKERS, name="killed")
    else:
        ws.recover("killed")


def read_counts(name):
    return Counter(Path(name).read_text().split()) if Path(name).exists() else Counter()


def get_phase(ws):
    if ws.runs.is_empty():
        return "starting"
    directory = next(ws.path.glob("runs/*"))
    if any(directory.glob(".*.tmp")) or any(
        (directory / f"{journal.stem}.parquet").exists() for journal in directory.glob("journal/*")
    ):
        return "sealing"
    if not (directory / "journal").exists():
        return "opening or closing"
    return "calling" if {"queued"} & set(ws.get_run("killed").results["stage"]) else "scoring"


def check_invariants(ws, finished, kills):
    """Returns the finished calls, which must include those that were finished before."""
    if ws.runs.is_empty():
        assert not read_counts("calls")
        return finished
    run = ws.get_run("killed")
    results = run.results
    calls, completed = read_counts("calls"), results.filter(stage="completed")
    assert results.height == CASES and run.status != "running"
    assert set(calls.values()) <= {1}, "A call was made twice."
    assert not set(calls) & set(results.filter(stage="queued")["datasetCaseId"])
    assert finished <= set(completed["datasetCaseId"]), "A finished call was lost."
    assert completed["output"].equals(completed["expectedOutput"], check_names=False)
    # Only a call that was in flight at a kill may lack its answer, and only a judgment in flight may be made again.
    assert results.filter(pl.col("stage") == "ambiguous").height <= WORKERS * kills
    assert read_counts("judgments").total() - len(read_counts("judgments")) <= WORKERS * kills
    assert ws.sql("select count(*) from scores").item() == run.scores.height
    return set(completed["datasetCaseId"])


def main(kill_count):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["evalkit.workspace"])
    generator, phases, trial, run_seconds = random.Random(1), Counter(), 0, None
    while phases.total() < kill_count:
        trial += 1
        for name in ("calls", "judgments"):
            Path(name).unlink(missing_ok=True)
        ws = ek.Workspace(f"trial-{trial}")
        ws.datasets.add("numbers", [{"id": i, "input": i, "expected": 2 * i} for i in range(CASES)])
        finished, kills = set(), 0
        while True:
            receiver, sender = context.Pipe()
            process = context.Process(target=run_or_recover, args=(ws.path, sender))
            process.start()
            receiver.recv()
            start_time = time.monotonic()
            process.join(
                run_seconds and generator.uniform(0, run_seconds)
            )  # The first run is not killed, to measure its duration.
            run_seconds = run_seconds or time.monotonic() - start_time
            process.kill()
            process.join()
            if process.exitcode == 0:
                break
            assert process.exitcode == -9
            kills += 1
            phases[get_phase(ws)] += 1
            finished = check_invariants(ws, finished, kills)
        finished = check_invariants(ws, finished, kills)
        summary = ws.get_run("killed").summary
        assert summary.select("n", "mean", "pending").rows() == [(len(finished), 1, 0)] * 2
    print(json.dumps({"kills": phases.total(), "runs": trial, **phases}))


if __name__ == "__main__":
    main(int(sys.argv[1]))

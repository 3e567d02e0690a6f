"""evalkit, on its default settings."""

import evalkit as ek
from benchmarks import workload
from benchmarks.measure import time_block


def _evaluate(directory, rows, app, **options):
    ws = ek.Workspace(directory / "saved")
    scorers = [ek.scorers.exact_match(), ek.scorers.contains(), workload.is_short]
    summary = ws.run(app, ws.datasets.add("cases", rows), scorers=scorers, **options).summary
    assert summary["n"].to_list() == [len(rows)] * 3 and not summary["appErrors"].sum()


def run(directory, count, app=workload.async_app):
    rows = list(workload.generate_cases(count))
    with time_block():
        _evaluate(directory, rows, app, name=app.__name__)


def run_sync(directory, count):
    run(directory, count, workload.app)


def run_second(directory, count):
    run(directory, count, workload.second_app)


def rescore(directory, count):
    with time_block():
        summary = ek.Workspace(directory / "saved").rescore("async_app", scorers=[workload.same_length]).summary
    assert summary["n"].item() == count


def compare(directory, count):
    with time_block():
        summary = ek.Workspace(directory / "saved").compare("async_app", "second_app").summary
    assert summary["n"].to_list() == [count] * 3


def run_http(directory, count, url, concurrency):
    rows = list(workload.generate_cases(count))
    with time_block():
        _evaluate(directory, rows, ek.HttpApp(url, output="answer"), concurrency=concurrency)

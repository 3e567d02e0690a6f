"""Each feature through Python, from 100 to 1,000,000 cases. The jobs share a workspace, so their order matters."""

import os
from contextlib import suppress

import polars as pl

import evalkit as ek
from benchmarks import workload
from benchmarks.measure import format_duration, measure, print_row, start_table, time_block
from benchmarks.server import serve_app

SIZES = (100, 10_000, 100_000, 1_000_000)
BUILTINS = ek.scorers
SCORERS = [BUILTINS.exact_match(), BUILTINS.contains(), workload.is_short]


def _compare_runs(ws):
    return ws.compare("async", "second")


def _run_suite(ws):
    task = ek.Task(name="task", dataset_id="parquet", metrics=["exact_match"])
    criteria = ek.Criteria(groups=[ek.TaskGroup(name="group", subgroups=[ek.Subgroup(name="part", tasks=[task])])])
    return ws.suites.run(criteria, versions={"a": workload.async_app, "b": workload.second_app}).to_dict()


def _create_interrupted_run(ws):
    """A run that was stopped at its first call."""

    def interrupting_app(input):
        if not signals:
            signals.append(os.kill(os.getpid(), 2))
        return workload.app(input)

    signals = []
    with suppress(KeyboardInterrupt):
        ws.run(interrupting_app, "parquet", scorers=SCORERS, name="stopped", concurrency=1)
    return interrupting_app


def _build_add_job(extension, **options):
    return lambda ws: ws.datasets.add(extension, f"cases.{extension}", **options)


def _build_rescore_job(run, scorer):
    return lambda ws: ws.rescore(run, scorers=[scorer]).summary


# Each value is a job, or a job with its maximum case count.
JOBS = {
    "Add Parquet": _build_add_job("parquet"),
    "Add JSON Lines": _build_add_job("jsonl"),
    "Add JSON": _build_add_job("json"),
    "Add CSV": _build_add_job("csv"),
    "Add xlsx": (_build_add_job("xlsx"), 100_000),
    "Add YAML": (_build_add_job("yaml"), 10_000),
    "Run a sync app": lambda ws: ws.run(workload.app, "parquet", scorers=SCORERS, name="sync").summary,
    "Run an async app": lambda ws: ws.run(workload.async_app, "parquet", scorers=SCORERS, name="async").summary,
    "Run a second version": lambda ws: ws.run(workload.second_app, "parquet", scorers=SCORERS, name="second").summary,
    "Run an HTTP app": (
        lambda ws: ws.run(ek.HttpApp(os.environ["APP_URL"], output="answer"), "parquet", scorers=SCORERS).summary,
        100_000,
    ),
    "Recover": lambda ws, app: ws.recover("stopped", app=app, scorers=SCORERS).summary,
    "Suite of two versions": _run_suite,
    "Rescore, Python scorer": _build_rescore_job("async", workload.same_length),
    "Rescore, judge on loopback": (
        _build_rescore_job("async", BUILTINS.llm_judge("It is right.", reuse=False)),
        10_000,
    ),
    "Compare": lambda ws: _compare_runs(ws).summary,
    "Compare and draw the chart": lambda ws: _compare_runs(ws).chart().save("chart.svg"),
    "Chart of every case": lambda ws: _compare_runs(ws).chart("cases").save("chart.svg"),
    "Regressions": lambda ws: _compare_runs(ws).regressions(),
    "Slices, all fields": lambda ws: _compare_runs(ws).slices(),
    "Trend of three runs": lambda ws: ws.trend("exact_match", runs=["sync", "async", "second"]).table,
    "Gate": lambda ws: ws.gate("second", baseline="async").passed,
    "HTML report": lambda ws: _compare_runs(ws).report("report.html"),
    "One case": lambda ws: ws.get_run("async").case("case-50"),
    "SQL, a mean for each run": lambda ws: ws.sql("select runId, scorer, avg(score) from scores group by all"),
    "Export Parquet": lambda ws: ws.get_run("async").export("run.parquet"),
    "Export NDJSON": lambda ws: ws.get_run("async").export("run.ndjson"),
    "Export CSV": lambda ws: ws.get_run("async").export("run.csv"),
    "Import that Parquet": lambda ws: ws.import_run("run.parquet", name="from-parquet"),
    "Import that NDJSON": lambda ws: ws.import_run("run.ndjson", name="from-ndjson"),
}


def write_files(directory, count):
    with time_block():
        rows = workload.build_frame(count)
        rows.write_parquet("cases.parquet")
        rows.write_ndjson("cases.jsonl")
        rows.write_json("cases.json")
        flat = rows.with_columns(pl.col("input").struct.field("question").alias("input"))
        flat.write_csv("cases.csv")
        if count <= 100_000:
            flat.write_excel("cases.xlsx")
        if count <= 10_000:
            import yaml

            (directory / "cases.yaml").write_text(yaml.safe_dump(rows.to_dicts()))


def run_job(directory, count, title):
    ws, job = ek.Workspace(directory / "workspace"), _get_job(title)[0]
    arguments = [_create_interrupted_run(ws)] if title == "Recover" else []
    with time_block():
        job(ws, *arguments)


def _get_job(title):
    return JOBS[title] if isinstance(JOBS[title], tuple) else (JOBS[title], max(SIZES))


def main(directory, sizes=SIZES):
    measure("features:write_files", directory, sizes)
    start_table("Features, through Python", "Job", *(f"{size:,}" for size in sizes), "Last step", "Peak MB")
    with serve_app() as url:
        os.environ |= {"APP_URL": f"{url}/instant", "OPENAI_BASE_URL": f"{url}/v1", "OPENAI_API_KEY": "none"}
        for title in JOBS:
            seconds, peak = measure(
                "features:run_job", directory, [size for size in sizes if size <= _get_job(title)[1]], title
            )
            growth = f"{seconds[-1] / seconds[-2]:.1f}×" if len(seconds) == len(sizes) > 1 else "–"
            print_row(
                title, *map(format_duration, seconds), *["–"] * (len(sizes) - len(seconds)), growth, f"{peak:,.0f}"
            )

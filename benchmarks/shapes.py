"""Shapes of work that differ from the main workload: large, nested and non-Latin values, errors, and many runs."""

import multiprocessing
import random
from concurrent.futures import ProcessPoolExecutor
from statistics import median

import evalkit as ek
from benchmarks import workload
from benchmarks.measure import format_duration, measure, print_row, start_table, time_block

CASES = 10_000
_LONG_TEXT = workload.generate_question(random.Random(2), 1_000_000)
_NON_LATIN_WORDS = ["注文", "配送が遅い", "возврат", "денег", "فاتورة", "쿠폰", "भुगतान", "📦"]
TWO_SCORERS = [ek.scorers.contains(), workload.is_short]


def _return_long_answer(input):
    start = hash(input["question"]) % 900_000
    return input["question"][:5] + _LONG_TEXT[start : start + 20_000]


def _fail_half_of_calls(input):
    return input["missing"] if input["question"][1] < "n" else workload.app(input)


def _nest_input(row):
    turns = [
        {"role": "user", "parts": [{"text": word, "at": [index, 0.5]}]} for index, word in enumerate(_NON_LATIN_WORDS)
    ]
    return row | {"input": row["input"] | {"history": turns}}


def _use_non_latin_input(row):
    return row | {"input": {"question": workload.generate_question(random.Random(row["id"]), 200, _NON_LATIN_WORDS)}}


def _build_length_scorer(length):
    return ek.scorer(lambda output: len(output) > length, name=f"over_{length}")


TWENTY_SCORERS = [
    *map(_build_length_scorer, range(10)),
    *(ek.scorers.contains(letter, name=letter) for letter in "abcdefghij"),
]
SHAPES = {
    "Plain": (dict, workload.app, TWO_SCORERS),
    "20 KB outputs": (dict, _return_long_answer, TWO_SCORERS),
    "Nested inputs": (_nest_input, workload.app, TWO_SCORERS),
    "Non-Latin text": (_use_non_latin_input, workload.app, TWO_SCORERS),
    "20 scorers": (dict, workload.app, TWENTY_SCORERS),
    "Half of the calls raise": (dict, _fail_half_of_calls, TWO_SCORERS),
}
STEPS = {
    "Rescore": lambda ws: ws.rescore(1, name="again", scorers=[ek.scorers.exact_match()]).summary,
    "Compare": lambda ws: ws.compare(1, 2).summary,
    "Report": lambda ws: ws.compare(1, 2).report("report.html"),
    "Export": lambda ws: ws.get_run(1).export("run.ndjson"),
}
MANY_RUNS = {
    "Start a run": lambda ws: (
        ws.run(workload.app, "cases", scorers=TWO_SCORERS, request_key=str(random.random())).summary
    ),
    "Open the oldest by name": lambda ws: ws.get_run("run-0").summary,
    "List runs": lambda ws: ws.runs,
    "SQL over all scores": lambda ws: ws.sql("select runId, avg(score) from scores group by all"),
    "Trend": lambda ws: ws.trend("contains").table,
    "One case's history": lambda ws: ws.history("case-5"),
}


def run_shape(directory, count, shape):
    transform, app, scorers = SHAPES[shape]
    ws, rows = ek.Workspace(directory), list(map(transform, workload.generate_cases(count)))
    with time_block():
        assert ws.run(app, ws.datasets.add("cases", rows), scorers=scorers).summary.height == len(scorers)
    ws.run(workload.second_app, "cases", scorers=scorers)


def run_step(directory, count, title):
    with time_block():
        (STEPS | MANY_RUNS)[title](ek.Workspace(directory))


def create_runs(directory, runs):
    ws = ek.Workspace(directory)
    with time_block():
        ws.datasets.add("cases", list(workload.generate_cases(100)))
        for index in range(runs):
            ws.run(workload.async_app, "cases", scorers=TWO_SCORERS, name=f"run-{index}")


def score_cpu_bound(output):
    return sum(number * number for number in range(100_000)) > len(output)


def rescore_in_processes(directory, count, processes):
    ws = ek.Workspace(directory)
    run = ws.run(workload.app, ws.datasets.add("cases", list(workload.generate_cases(count))))
    with ProcessPoolExecutor(processes, multiprocessing.get_context("spawn")) as pool:
        ws.run(workload.app, "cases", sample=50, scorers=[score_cpu_bound], executor=pool)  # Starts the processes.
        with time_block():
            assert ws.rescore(run, scorers=[score_cpu_bound], executor=pool).summary["n"].item() == count


def main(directory):
    start_table(f"Other shapes, at {CASES:,} cases", "Shape", "Add and run", *STEPS, "Peak MB")
    for shape in SHAPES:
        measurements = [measure("shapes:run_shape", directory / shape, [CASES], shape)]
        measurements += [measure("shapes:run_step", directory / shape, [CASES], title) for title in STEPS]
        print_row(
            shape,
            *(format_duration(seconds) for [seconds], _ in measurements),
            f"{max(peak for _, peak in measurements):,.0f}",
        )
    start_table("Many runs of 100 cases", "Job", "100 runs", "1,000 runs", "Growth")
    measure("shapes:create_runs", directory / "many", [100, 1000])
    for title in MANY_RUNS:
        seconds, _ = measure("shapes:run_step", directory / "many", [100, 1000], title)
        print_row(title, *map(format_duration, seconds), f"{seconds[1] / seconds[0]:.1f}×")
    start_table("A CPU-bound scorer, 1,500 cases", "One process", "Two", "Gain")
    timings = [measure("shapes:rescore_in_processes", directory / "cpu", [1500], count)[0][0] for count in (1, 2) * 3]
    one_process, two_processes = median(timings[::2]), median(timings[1::2])
    print_row(format_duration(one_process), format_duration(two_processes), f"{one_process / two_processes:.2f}×")

import asyncio
import dataclasses
import datetime
import random
import re
import sys
import threading
import time
from collections import Counter

import polars as pl
import pydantic
import pytest

import evalkit as ek

EXACT_MATCH = ek.scorers.exact_match()


def double(number):
    return 2 * number


async def double_async(number):
    await asyncio.sleep(random.random() / 100)
    return 2 * number


def double_after_sleep(number):
    time.sleep(random.random() / 100)
    return 2 * number


class Doubler:
    async def __call__(self, number):
        return await double_async(number)


@pytest.mark.parametrize("app", [double_after_sleep, double_async, Doubler(), lambda number: double_async(number)])
def test_run_matches_results_to_cases_when_calls_finish_out_of_order(ws, numbers, app):
    run = ws.run(app, numbers(100), scorers=[EXACT_MATCH])
    assert run.status == "completed"
    assert run.results["datasetCaseId"].to_list() == [str(i) for i in range(100)]
    assert run.results["output"].to_list() == [str(2 * i) for i in range(100)]
    assert run.scores["status"].to_list() == ["passed"] * 100
    assert run.results["durationMs"].min() > 0


def test_run_stores_traceback_and_continues_when_one_call_fails(ws, numbers):
    def fail_some_cases(number):
        if number == 3:
            raise ValueError("no threes")
        if number == 4:
            sys.exit(1)
        return 2 * number

    run = ws.run(fail_some_cases, numbers(), scorers=[EXACT_MATCH])
    case = run.case(3)
    assert (run.status, case["stage"], case["errorKind"]) == ("partial", "error", "ValueError")
    assert case["error"].startswith("ValueError: no threes")
    assert re.findall(r'File ".*", line \d+, in (\S+)', case["error"]) == ["fail_some_cases"]
    assert run.case(4)["errorKind"] == "SystemExit"
    assert run.summary.select("mean", "meanScored", "appErrors").row(0) == (0.8, 1.0, 2)
    assert ws.sql("select avg(score) from scores").item() == 0.8


def test_run_status_is_failed_when_every_call_fails(ws, numbers):
    assert ws.run(lambda number: 1 / 0, numbers(40)).results["stage"].to_list() == ["error"] * 40
    assert ws.get_run(1).status == "failed"


def test_run_calls_app_and_scorer_for_each_repeat(ws, numbers):
    calls, scored_inputs = [], []
    run = ws.run(calls.append, numbers(5), scorers=[lambda input: scored_inputs.append(input) or True], repeats=3)
    assert Counter(calls) == Counter(scored_inputs) == dict.fromkeys(range(5), 3)
    assert run.results["repeat"].to_list() == [0, 1, 2] * 5
    assert run.summary["n"].item() == 5


@pytest.mark.parametrize("is_async", [False, True])
def test_run_reaches_but_does_not_exceed_concurrency(ws, numbers, is_async):
    active_calls, active_counts, limit_reached = set(), [], threading.Event()

    def enter_call(number):
        active_calls.add(number)
        active_counts.append(len(active_calls))
        if len(active_calls) == 5:
            limit_reached.set()

    def sync_app(number):
        enter_call(number)
        limit_reached.wait(10)
        active_calls.remove(number)

    async def async_app(number):
        enter_call(number)
        await asyncio.sleep(0.01)
        active_calls.remove(number)

    ws.run(async_app if is_async else sync_app, numbers(40), concurrency=5)
    assert max(active_counts) == 5


def test_mutating_arguments_does_not_change_stored_values(ws):
    def mutate_input(input):
        input["items"].append("app")
        return input

    def mutate_arguments(input, output, expected, metadata):
        is_unmodified = (input, output, expected, metadata) == ({"items": []}, {"items": ["app"]}, [1], {"tag": ["a"]})
        for value in (input["items"], output["items"], expected, metadata["tag"]):
            value.append("scorer")
        return is_unmodified

    cases = ws.datasets.add("one", [{"id": 1, "input": {"items": []}, "expected": [1], "tag": ["a"]}])
    run = ws.run(mutate_input, cases, scorers=[mutate_arguments, ek.scorer(mutate_arguments, name="second")], repeats=2)
    assert run.summary["mean"].to_list() == [1, 1]
    assert (run.case(1)["input"], run.case(1)["output"]) == ({"items": []}, {"items": ["app"]})


@dataclasses.dataclass
class Point:
    x: int


class Answer(pydantic.BaseModel):
    text: str


def test_run_converts_non_json_output_or_records_an_error(ws, numbers):
    cycle = []
    cycle.append(cycle)
    outputs = [Point(1), Answer(text="a"), datetime.date(2020, 1, 2), float("nan"), 10**30, object(), "\ud800", cycle]
    run = ws.run(outputs.__getitem__, numbers(len(outputs)))
    assert [run.case(i)["output"] for i in range(5)] == [{"x": 1}, {"text": "a"}, "2020-01-02", None, 10**30]
    assert run.results["errorKind"].to_list() == [None] * 5 + ["output"] * 3


def test_timeout_fails_only_the_calls_that_hang(ws, numbers):
    release = threading.Event()

    def sync_app(number):
        release.wait(30 if number % 2 else 0)
        return 2 * number

    async def async_app(number):
        await asyncio.sleep(30 if number % 2 else 0)
        return 2 * number

    runs = [ws.run(app, numbers(6), scorers=[EXACT_MATCH], timeout=0.5, concurrency=2) for app in (sync_app, async_app)]
    release.set()
    time.sleep(0.05)
    for run in runs:
        assert run.results["errorKind"].to_list() == [None, "timeout"] * 3
        assert run.summary["mean"].item() == 0.5


def test_run_stops_recoverably_with_too_many_abandoned_threads(ws, numbers):
    release = threading.Event()

    def app(number):
        return release.wait(60)

    with pytest.warns(UserWarning, match="timed out and are still running"):
        run = ws.run(app, numbers(1500), timeout=0.05, concurrency=128)
    release.set()
    assert run.status == "interrupted"
    assert set(ws.recover(run, app=app).results["stage"]) - {"ambiguous"} == {"completed", "error"}


def test_arun_uses_callers_loop_and_run_uses_background_loop(ws, numbers):
    loops = []

    async def app(number):
        loops.append(asyncio.get_running_loop())
        return 2 * number

    async def main():
        async_run = await ws.arun(app, numbers(3), scorers=[EXACT_MATCH])
        assert set(loops) == {asyncio.get_running_loop()}
        loops.clear()
        return async_run, ws.run(app, numbers(3), scorers=[EXACT_MATCH]), ws.run(app, numbers(3), scorers=[EXACT_MATCH])

    assert [run.summary["mean"].item() for run in asyncio.run(main())] == [1, 1, 1]
    assert len(set(loops)) == 1 and not loops[0].is_closed()


def test_cancelling_arun_task_leaves_run_recoverable(ws, numbers):
    calls = []

    async def app(number):
        calls.append(number)
        await asyncio.sleep(60 if number == 2 else 0)

    async def main():
        task = asyncio.create_task(ws.arun(app, numbers(6), concurrency=1))
        while 2 not in calls:
            await asyncio.sleep(0.01)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    asyncio.run(main())
    assert ws.get_run(1).status == "interrupted"
    assert ws.recover(1, app=app).results["stage"].to_list() == ["completed"] * 2 + ["ambiguous"] + ["completed"] * 3
    assert calls == list(range(6))


def test_run_stores_all_large_outputs_across_several_rounds(ws, numbers):
    def has_full_output(input, output):
        return output == str(input % 10) * 40_000

    run = ws.run(lambda number: str(number % 10) * 40_000, numbers(5000), scorers=[has_full_output])
    assert len(list(ws.path.glob("runs/*/results-*.parquet"))) > 1
    assert run.summary.select("n", "mean").row(0) == (5000, 1)
    assert ws.rescore(run, scorers=[has_full_output]).summary.select("n", "mean").row(0) == (5000, 1)


def test_run_retries_only_the_retry_on_exceptions(ws, numbers):
    calls = Counter()

    def fail_first_attempt(number):
        calls[number] += 1
        if calls[number] == 1 and number < 2:
            raise (ConnectionError, ValueError)[number]()
        return 2 * number

    run = ws.run(fail_first_attempt, numbers(3), retry_on=ConnectionError)
    assert calls == {0: 2, 1: 1, 2: 1}
    assert run.results["stage"].to_list() == ["completed", "error", "completed"]


def test_rate_limit_spaces_calls_without_counting_toward_timeout(ws, numbers):
    call_times = []
    run = ws.run(lambda number: call_times.append(time.monotonic()), numbers(11), rate_limit=20, timeout=0.3)
    assert max(call_times) - min(call_times) > 0.4
    assert run.status == "completed"


def test_summary_counts_sdk_429_as_unanswered(ws, numbers):
    class RateLimitError(Exception):
        status_code = 429

    def app(number):
        if number < 2:
            raise RateLimitError
        return 2 * number

    summary = ws.run(app, numbers(), scorers=[EXACT_MATCH]).summary
    assert summary.select("n", "mean", "unanswered", "appErrors").row(0) == (8, 1, 2, 0)


def test_run_selects_cases_by_ids_filter_or_sample(ws):
    rows = [{"id": i, "input": i, "size": i, "colour": "red" if i % 2 else "blue"} for i in range(50)]
    cases = ws.datasets.add("all", rows)

    def select_ids(dataset=cases, **subset):
        return ws.run(double, dataset, **subset).results["datasetCaseId"].to_list()

    assert select_ids(cases=[7, "3"]) == ["3", "7"]
    assert select_ids(cases=(pl.col("colour") == "red") & (pl.col("size") > 45)) == ["47", "49"]
    assert len(sampled_ids := select_ids(sample=10, seed=1)) == 10
    assert (
        set(sampled_ids)
        == set(select_ids(ws.datasets.add("reversed", rows[::-1]), sample=10, seed=1))
        != set(select_ids(sample=10))
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scorers": [lambda outptu: True]}, 'Did you mean "output"'),
        ({"scorers": [EXACT_MATCH, EXACT_MATCH]}, 'Two scorers are named "exact_match"'),
        ({"scorers": ["exact_mach"]}, 'Did you mean "exact_match"'),
        ({"cases": ["nope"]}, "no case with the id nope"),
        ({"cases": []}, "nothing to run"),
        ({"cases": pl.col("colour") == "red"}, 'metadata field "colour"'),
        ({"repeats": 0}, "repeats"),
        ({"timeout": -1}, "timeout"),
        ({"name": " "}, "name"),
        ({"retry_on": ["ValueError"]}, "exception types"),
        ({"executor": 4}, "Executor"),
        ({"dataset": "numbrs"}, 'Did you mean "numbers"'),
        ({"dataset": [{"input": 1}]}, "ws.datasets.add"),
        ({"app": lambda a, b: 1}, "must take one argument"),
        ({"app": "missing_module:app"}, "No module named"),
    ],
)
def test_run_rejects_invalid_arguments_before_any_call_or_write(ws, numbers, options, message):
    calls, options = [], {"dataset": numbers()} | options
    paths_before = sorted(ws.path.rglob("*"))
    with pytest.raises(ek.EvalkitError, match=message):
        ws.run(**{"app": calls.append} | options)
    assert not calls and sorted(ws.path.rglob("*")) == paths_before


def test_run_masks_environment_secrets_in_stored_files(ws, numbers, monkeypatch):
    monkeypatch.setenv("ACME_API_KEY", key := "sk-acme-0123456789abcdef")

    def leak_key(number):
        if number:
            raise RuntimeError(f"bad key {key}")
        return {"echo": key}

    run = ws.run(leak_key, numbers(2), scorers=[lambda output: ek.Score(1, reasoning=key)])
    assert run.case(0)["output"] == {"echo": "[redacted]"}
    assert not any(key in str(pl.read_parquet(path).rows()) for path in ws.path.rglob("*.parquet"))


def test_recover_does_not_repeat_call_with_unserializable_output(ws, numbers):
    calls = []

    def app(number):
        calls.append(number)
        return object()

    run = ws.recover(ws.run(app, numbers(1), retry_on=Exception), app=app)
    assert (calls, run.results["errorKind"].item()) == ([0], "output")


def test_results_are_readable_with_out_of_range_usage(ws, numbers):
    def app(number):
        for _ in range(2):
            ek.record(input_tokens=[10**30, 2**62, float("nan"), "many", 1.5][number], cost=1e308)
        return number

    assert ws.run(app, numbers(5)).results.height == 5


def test_call_that_holds_the_gil_past_timeout_is_a_timeout(ws, numbers):
    run = ws.run(lambda number: sum(range(20_000_000)), numbers(1), timeout=0.01)
    assert run.results["errorKind"].to_list() == ["timeout"]

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.server import Reply, serve_http

import evalkit as ek


async def double_after_sleep(number):
    await asyncio.sleep(0.05)
    return 2 * number


async def block_then_score(output, expected):
    time.sleep(0.1)
    return output == expected


async def block_in_child_task(output, expected):
    await asyncio.sleep(0.01)
    return await asyncio.create_task(block_then_score(output, expected))


async def sleep_then_block(number):
    await asyncio.sleep(0.01)
    time.sleep(0.1)
    return 2 * number


def execute(ws, entry_point, app, dataset, **options):
    if entry_point == "arun":
        return asyncio.run(ws.arun(app, dataset, **options))
    if entry_point == "executor":
        with ThreadPoolExecutor(32) as pool:
            return ws.run(app, dataset, executor=pool, **options)
    return ws.run(app if entry_point == "run" else lambda number: app(number), dataset, **options)


@pytest.mark.parametrize("entry_point", ["run", "arun", "executor", "lambda"])
def test_timeout_excludes_time_behind_other_blocking_calls(ws, numbers, entry_point):
    run = execute(ws, entry_point, sleep_then_block, numbers(16), timeout=1)
    assert run.results["errorKind"].to_list() == [None] * 16
    assert run.results["durationMs"].min() >= 100


@pytest.mark.parametrize(("entry_point", "scorer"), [("run", block_then_score), ("arun", block_in_child_task)])
def test_timeout_excludes_time_behind_blocking_scorer(ws, numbers, entry_point, scorer):
    dataset = numbers(16)
    # The rate limit keeps app calls in flight while the scorer blocks.
    run = execute(ws, entry_point, double_after_sleep, dataset, scorers=[scorer], timeout=0.6, repeats=2, rate_limit=50)
    assert run.scores["score"].to_list() == [1] * 32
    assert run.results["durationMs"].min() >= 49


def test_http_app_timeout_excludes_time_behind_blocking_scorer(ws, numbers):
    with serve_http(lambda _: time.sleep(0.05) or Reply("ok")) as server:
        run = ws.run(ek.HttpApp(server.url, timeout=1), numbers(32), scorers=[block_then_score], rate_limit=50)
    assert run.results["errorKind"].to_list() == [None] * 32


def test_timeout_includes_blocking_in_the_apps_own_child_task(ws, numbers):
    async def app(number):
        return await asyncio.gather(*(sleep_then_block(number) for _ in range(4)))

    assert ws.run(app, numbers(2), timeout=0.3).results["errorKind"].to_list() == ["timeout"] * 2


def test_hung_call_times_out_while_other_calls_block(ws, numbers):
    async def app(number):
        return await (sleep_then_block(number) if number else asyncio.Event().wait())

    run = ws.run(app, numbers(12), timeout=0.5, concurrency=3)
    assert run.results["errorKind"].to_list() == ["timeout"] + [None] * 11


def test_arun_chains_and_restores_the_task_factory(ws, numbers):
    created_tasks = []

    def create_task(loop, coroutine, **options):
        created_tasks.append(asyncio.Task(coroutine, loop=loop, **options))
        return created_tasks[-1]

    async def app(number):
        cancelled_task = asyncio.create_task(double_after_sleep(number))
        cancelled_task.cancel()
        return cancelled_task in created_tasks

    async def main():
        asyncio.get_running_loop().set_task_factory(create_task)
        runs = await asyncio.gather(ws.arun(app, dataset), ws.arun(app, dataset))
        assert [run.results["output"].to_list() for run in runs] == [["true"] * 2] * 2
        assert asyncio.get_running_loop().get_task_factory() is create_task

    dataset = numbers(2)
    asyncio.run(main())

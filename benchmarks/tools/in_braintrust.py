"""braintrust, which sends and saves nothing."""

import asyncio

from braintrust import EvalAsync, framework

from benchmarks import workload
from benchmarks.measure import time_block
from benchmarks.tools.http_task import open_http_task


def _disable_bar(bar):
    return lambda *arguments, **options: bar(*arguments, **options | {"disable": True})


# Its progress bars cost time, and no option turns them off.
framework.async_tqdm, framework.std_tqdm = _disable_bar(framework.async_tqdm), _disable_bar(framework.std_tqdm)


async def exact_match(input, output, expected):
    return float(output == expected)


async def contains(input, output, expected):
    return float(expected in output)


async def is_short(input, output, expected):
    return float(workload.is_short(output))


async def same_length(input, output, expected):
    return float(workload.same_length(output, expected))


async def _evaluate(rows, task, scores=(exact_match, contains, is_short), concurrency=16):
    data = [{"input": row["input"], "expected": row["expected"]} for row in rows]
    evaluation = await EvalAsync("benchmark", data, task, list(scores), max_concurrency=concurrency, no_send_logs=True)
    assert len(evaluation.summary.scores) == len(scores) and sum(not item.error for item in evaluation.results) == len(
        rows
    )


def run(directory, count):
    rows = list(workload.generate_cases(count))
    with time_block():
        asyncio.run(_evaluate(rows, workload.async_app))


def rescore(directory, count):
    """It has no saved run to load, so the outputs are replayed from memory."""
    rows = [row | {"input": workload.app(row["input"])} for row in workload.generate_cases(count)]

    async def replay(output):
        return output

    with time_block():
        asyncio.run(_evaluate(rows, replay, [same_length]))


def run_http(directory, count, url, concurrency):
    rows = list(workload.generate_cases(count))

    async def main():
        async with open_http_task(url) as task:
            await _evaluate(rows, task, concurrency=concurrency)

    with time_block():
        asyncio.run(main())

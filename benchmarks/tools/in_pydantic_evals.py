"""pydantic-evals, with its report saved as JSON."""

import asyncio

from pydantic_evals import Case, Dataset
from pydantic_evals.evaluators import EqualsExpected, Evaluator
from pydantic_evals.reporting import EvaluationReportAdapter

from benchmarks import workload
from benchmarks.measure import time_block
from benchmarks.tools.http_task import open_http_task


class Contains(Evaluator):
    async def evaluate(self, ctx):
        return ctx.expected_output in ctx.output


class IsShort(Evaluator):
    async def evaluate(self, ctx):
        return workload.is_short(ctx.output)


class SameLength(Evaluator):
    async def evaluate(self, ctx):
        return workload.same_length(ctx.output, ctx.expected_output)


async def _evaluate(directory, rows, task, evaluators=None, concurrency=16):
    cases = [Case(name=row["id"], inputs=row["input"], expected_output=row["expected"]) for row in rows]
    dataset = Dataset(name="cases", cases=cases, evaluators=evaluators or [EqualsExpected(), Contains(), IsShort()])
    report = await dataset.evaluate(task, max_concurrency=concurrency, progress=False)
    assert report.averages().assertions and len(report.cases) == len(rows)
    (directory / "saved").mkdir(exist_ok=True)
    (directory / "saved" / f"{task.__name__}.json").write_bytes(EvaluationReportAdapter.dump_json(report))


def _load_report(directory, name):
    return EvaluationReportAdapter.validate_json((directory / "saved" / f"{name}.json").read_bytes())


def run(directory, count, app=workload.async_app):
    rows = list(workload.generate_cases(count))
    with time_block():
        asyncio.run(_evaluate(directory, rows, app))


def run_second(directory, count):
    run(directory, count, workload.second_app)


def rescore(directory, count):
    async def replay(output):
        return output

    with time_block():
        saved = _load_report(directory, "async_app").cases
        rows = [{"id": item.name, "input": item.output, "expected": item.expected_output} for item in saved]
        asyncio.run(_evaluate(directory, rows, replay, [SameLength()]))


def compare(directory, count):
    """It pairs the cases and counts the changes. It has no statistics, and its table is not drawn."""
    with time_block():
        before = {item.name: item.assertions for item in _load_report(directory, "async_app").cases}
        after = _load_report(directory, "second_app").cases
        deltas = [
            result.value - before[item.name][name].value for item in after for name, result in item.assertions.items()
        ]
    assert len(deltas) == 3 * count


def run_http(directory, count, url, concurrency):
    rows = list(workload.generate_cases(count))

    async def main():
        async with open_http_task(url) as task:
            await _evaluate(directory, rows, task, concurrency=concurrency)

    with time_block():
        asyncio.run(main())

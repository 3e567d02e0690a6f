"""inspect-ai, with no display, no model and 128 samples at once."""

import inspect_ai
from inspect_ai.dataset import Sample
from inspect_ai.log import read_eval_log, read_eval_log_sample_summaries, write_eval_log
from inspect_ai.model import ModelOutput
from inspect_ai.scorer import Score, exact, includes, mean, scorer
from inspect_ai.solver import solver

from benchmarks import workload
from benchmarks.measure import time_block


@solver
def call_app(name):
    async def solve(state, generate):
        answer = await getattr(workload, name)({"question": state.input_text})
        state.output = ModelOutput.from_content("app", answer)
        return state

    return solve


@scorer(metrics=[mean()])
def is_short():
    async def score(state, target):
        return Score(value=workload.is_short(state.output.completion))

    return score


@scorer(metrics=[mean()])
def same_length():
    async def score(state, target):
        return Score(value=workload.same_length(state.output.completion, target.text))

    return score


def _find_log(directory, name):
    return str(max((directory / "saved" / name).glob("*.eval")))


def run(directory, count, name="async_app"):
    rows = list(workload.generate_cases(count))
    with time_block():
        samples = [Sample(id=row["id"], input=row["input"]["question"], target=row["expected"]) for row in rows]
        task = inspect_ai.Task(samples, solver=call_app(name), scorer=[exact(), includes(), is_short()])
        options = {"display": "none", "max_samples": 128, "log_dir": str(directory / "saved" / name)}
        [log] = inspect_ai.eval(task, model=None, **options)
    assert log.results.completed_samples == count


def run_second(directory, count):
    run(directory, count, "second_app")


def rescore(directory, count):
    with time_block():
        saved = read_eval_log(_find_log(directory, "async_app"))
        log = inspect_ai.score(saved, [same_length()], action="overwrite", display="none", copy=False)
        write_eval_log(log, str(directory / "rescored.eval"))
    assert len(log.samples) == count


def compare(directory, count):
    with time_block():
        before = {item.id: item.scores for item in read_eval_log_sample_summaries(_find_log(directory, "async_app"))}
        after = read_eval_log_sample_summaries(_find_log(directory, "second_app"))
        deltas = [result.value != before[item.id][name].value for item in after for name, result in item.scores.items()]
    assert len(deltas) == 3 * count

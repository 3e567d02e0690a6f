"""The contracts of handler specifications and stop policies."""

import json
import pickle
from concurrent.futures import Executor, Future

import polars as pl
import pydantic

import evalkit as ek
from evalkit.execution.runner import Runner
from evalkit.execution.stop_policies import StopDecision
from evalkit.tracing.context import LIVE_RUNS


class RecordingExecutor(Executor):
    """Runs each task immediately, after a round trip through `pickle`, and keeps the results."""

    def __init__(self):
        self.batch_results = []

    def submit(self, function, *arguments):
        future = Future()
        future.set_result(function(*pickle.loads(pickle.dumps(arguments))))
        self.batch_results.append(future.result())
        return future


class RecordingPolicy:
    """Allows one call at a time, and stops the run once it has received `max_result_count` results."""

    def __init__(self, max_result_count):
        self.max_result_count = max_result_count
        self.results, self.scores = [], []
        self.outstanding_call_count = 0

    def get_dispatch_limit(self):
        return 1 - self.outstanding_call_count

    def check_progress(self, progress):
        self.results += progress.new_results["output"].to_list()
        self.scores += progress.new_scores["score"].to_list()
        self.outstanding_call_count = progress.outstanding_call_count
        return StopDecision("The budget is spent.") if len(self.results) >= self.max_result_count else None


def test_worker_handlers_are_built_from_pickled_specs(ws, numbers):
    executor = RecordingExecutor()
    run = ws.run(str, numbers(5), scorers=[lambda output: output == "3"], executor=executor, rate_limit=1000)
    records = [json.loads(line) for result in executor.batch_results for line in result.records.splitlines()]
    assert sorted(record["output"] for record in records if "stage" in record) == list("01234")
    assert sorted(record["score"] for record in records if "slot" in record) == [0, 0, 0, 0, 1]
    assert (run.status, LIVE_RUNS) == ("completed", {})


def test_stop_policy_receives_every_result_and_score_and_limits_dispatch(ws, numbers, monkeypatch, recwarn):
    policy = RecordingPolicy(max_result_count=4)
    monkeypatch.setattr(Runner, "_build_stop_policies", lambda *_: [policy])
    run = ws.run(str, numbers(), scorers=[lambda input: input / 10])
    assert (policy.results, sorted(policy.scores)) == (list("0123"), [0, 0.1, 0.2, 0.3])
    assert run.results.filter(pl.col("stage") == "queued").height == 6
    assert (run.status, run.metadata["stopReason"]) == ("interrupted", "The budget is spent.")


class Question(pydantic.BaseModel):
    text: str


def test_stored_error_has_base_kind_and_no_engine_frames(ws):
    def raise_argument_error(question: Question):
        raise ek.InvalidArgumentError(question.text)

    [result] = ws.run(raise_argument_error, ws.datasets.add("q", [{"input": {"text": "Hi"}}])).results.to_dicts()
    frames = [line.rpartition(" in ")[2] for line in result["error"].splitlines() if line.startswith("  File ")]
    assert (result["errorKind"], frames) == ("EvalkitError", ["raise_argument_error"])

import asyncio
import random

import pytest

import evalkit as ek


def list_span_parents(run):
    spans = run.case(0).trace
    names = {span["spanId"]: span["name"] for span in spans}
    return [(span["name"], names.get(span["parentId"])) for span in spans]


def capture_traces(ws, run):
    traces = []

    def capture_trace(trace):
        traces.append(trace)
        return True

    ws.rescore(run, scorers=[capture_trace])
    return traces


def test_nested_spans_are_stored_with_parents(ws, numbers):
    @ek.span
    def rerank():
        ek.record(context=["a", "b"])

    @ek.span("stream", kind="words")
    def words():
        rerank()
        yield "x"

    def app(value):
        with ek.span("retrieve", name="faq") as step:
            rerank()
            step.set(hits=2)
        return list(words())

    run = ws.run(app, numbers(1))
    under_rerank = ("record", "rerank")
    assert list_span_parents(run) == [
        *[("retrieve", None), ("rerank", "retrieve"), under_rerank],
        *[("stream", None), ("rerank", "stream"), under_rerank],
    ]
    query = "select attributes->>'name', attributes->>'hits' from spans where name = 'retrieve'"
    assert ws.sql(query).rows() == [("faq", "2")]
    assert app(0) == ["x"]


def test_concurrent_tasks_record_separate_parents_and_cases(ws, numbers):
    @ek.span
    async def inner():
        await asyncio.sleep(0)
        ek.record(context=ek.current().case_id)

    async def branch(name):
        async with ek.span(name):
            await asyncio.sleep(0)
            await inner()

    async def app(value):
        await asyncio.gather(branch("left"), branch("right"))
        return [ek.current().run_id, ek.current().repeat]

    run = ws.run(app, numbers(20), repeats=2)
    assert {("inner", "left"), ("inner", "right")} < set(list_span_parents(run))
    contexts = ws.sql("select datasetCaseId, attributes->>'/evalkit.context/0' from spans where name = 'record'")
    assert contexts.height == 80 and all(case == recorded_id for case, recorded_id in contexts.rows())
    assert run.case(3, repeat=1).output == [run.id, 1]
    assert ek.current() is None


def test_span_records_exception(ws, numbers):
    run = ws.run(ek.span("divide")(lambda value: 1 / value), numbers(1))
    assert run.case(0).trace[0]["error"] == "ZeroDivisionError: division by zero"


def test_record_passes_values_to_trace_scorers(ws, numbers):
    def app(value):
        messages = [{"role": "user", "content": "Hi"}]
        ek.record(input_tokens=100, output_tokens=10, model="gpt-4.1-mini", messages=messages, context="passage")
        ek.record(input_tokens=1, cost=0.5, tool_calls=["plan", {"function": {"name": "find", "arguments": '{"a":1}'}}])
        messages.clear()

    (trace,) = capture_traces(ws, ws.run(app, numbers(1)))
    assert (trace.input_tokens, trace.output_tokens, trace.cost) == (101, 10, pytest.approx(0.500056))
    assert (trace.context, trace.messages) == (["passage"], [{"role": "user", "content": "Hi"}])
    assert [(call.name, call.arguments) for call in trace.tool_calls] == [("plan", None), ("find", {"a": 1})]


def test_total_cost_is_null_when_any_price_is_unknown(ws, numbers):
    def app(value):
        ek.record(input_tokens=5, cost=1)
        ek.record(input_tokens=5, model="ollama/mine")

    assert ws.run(app, numbers(1)).results.select("inputTokens", "cost").row(0) == (10, None)


def test_unserializable_attribute_does_not_fail_call(ws, numbers):
    class Unserializable:
        def model_dump(self, **options):
            raise RuntimeError

        __str__ = __repr__ = model_dump

    cyclic_list, nested_list = [], []
    cyclic_list += [cyclic_list] * 10
    for _ in range(600):
        nested_list = [nested_list]
    unusual_values = [
        object(),
        Unserializable(),
        cyclic_list,
        nested_list,
        {(1, 2): 3},
        "\ud800",
        b"\xff",
        float("nan"),
        10**400,
        -1,
        {1},
        [[None]],
    ]
    fields = ["input_tokens", "output_tokens", "cost", "context", "messages", "tool_calls", "model"]
    reserved = ["gen_ai.usage.input_tokens", "evalkit.cost", "evalkit.tool_calls", "evalkit.messages", "\ud800"]

    def app(value):
        rng = random.Random(value)
        with ek.span("\ud800", anything=rng.choice(unusual_values)) as step:
            step.set(**{rng.choice(reserved): rng.choice(unusual_values)})
            ek.record(**{field: rng.choice(unusual_values) for field in rng.sample(fields, 3)})
        return value

    def has_list_attributes(trace):
        return all(isinstance(part, list) for part in (trace.tool_calls, trace.messages, trace.context))

    run = ws.run(app, numbers(80), scorers=[has_list_attributes])
    assert run.results["output"].to_list() == [str(n) for n in range(80)]
    assert run.scores["passed"].to_list() == [True] * 80
    assert ws.sql("select count(*) from spans").item() == 160

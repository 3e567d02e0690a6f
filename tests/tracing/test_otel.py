import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import anthropic
import openai
import pytest
from support.model_server import ChatResponse, answer_in_sequence, build_error_reply
from support.server import Reply, serve_http

import evalkit as ek

QUESTION = [{"role": "user", "content": "Where is order 7?"}]
TOOL_CALL_RESPONSE = ChatResponse(tool_calls=[("find_order", {"id": 7})], cached=40)
CAPTURE_VARIABLE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"


@pytest.fixture(autouse=True)
def _instrument_sdks():
    original_environment = dict(os.environ)
    assert ek.instrument() == ek.instrument() == ["openai", "anthropic"]
    assert dict(os.environ) == original_environment


def run_and_capture_trace(ws, app, dataset):
    traces = []

    def capture_trace(trace):
        traces.append(trace)
        return True

    return ws.run(app, dataset, scorers=[capture_trace]), traces[0]


def call_openai(value):
    with openai.OpenAI(max_retries=0) as client:
        return client.chat.completions.create(model="gpt-4.1-mini", messages=QUESTION).id


def stream_openai(value):
    with openai.OpenAI() as client:
        return len(list(client.chat.completions.create(model="gpt-4.1-mini", messages=QUESTION, stream=True)))


async def call_openai_async(value):
    async with openai.AsyncOpenAI() as client:
        return (await client.chat.completions.create(model="gpt-4.1-mini", messages=QUESTION)).id


def call_anthropic(value):
    with anthropic.Anthropic() as client:
        return client.messages.create(model="claude-haiku-4-5", max_tokens=9, messages=QUESTION).id


@pytest.mark.parametrize(
    ("app", "cost"),
    [(call_openai, 44e-6), (stream_openai, 44e-6), (call_openai_async, 44e-6), (call_anthropic, 114e-6)],
)
def test_instrument_records_tokens_cost_and_tool_calls(ws, models, numbers, app, cost):
    models.answer = TOOL_CALL_RESPONSE
    run, trace = run_and_capture_trace(ws, app, numbers(3))
    assert run.results.select("inputTokens", "outputTokens", "cost").rows() == [(100, 10, pytest.approx(cost))] * 3
    assert [(call.name, call.arguments) for call in trace.tool_calls] == [("find_order", {"id": 7})]
    assert app is call_openai_async or app(0)


def test_trace_deduplicates_messages_across_agent_turns(ws, models, numbers):
    models.answer = answer_in_sequence(TOOL_CALL_RESPONSE, "It has shipped.")

    @ek.span
    def agent(value):
        with openai.OpenAI() as client:
            tool_request = client.chat.completions.create(model="gpt-4.1-mini", messages=QUESTION).choices[0].message
            turns = [*QUESTION, tool_request, {"role": "tool", "tool_call_id": "call_0", "content": "shipped"}]
            return client.chat.completions.create(model="gpt-4.1-mini", messages=turns).choices[0].message.content

    _, trace = run_and_capture_trace(ws, agent, numbers(1))
    assert (trace.input_tokens, len(trace.tool_calls)) == (200, 1)
    assert [message["content"] for message in trace.messages] == ["Where is order 7?", "", "shipped", "It has shipped."]
    assert [span.parent_id for span in trace.spans[1:]] == [trace.spans[0].span_id] * 2


def test_instrument_records_error_of_failed_call(ws, models, numbers):
    models.answer = build_error_reply(500, "Out of order")
    (span,) = ws.run(call_openai, numbers(1)).case(0).trace
    assert "Out of order" in span["error"]


def test_instrument_preserves_app_tracer_provider(models):
    script = f"""
import openai, evalkit as ek
from opentelemetry import trace
from opentelemetry.instrumentation.genai.openai import OpenAIInstrumentor
from opentelemetry.sdk.trace import TracerProvider, export

trace.set_tracer_provider(provider := TracerProvider())
provider.add_span_processor(export.SimpleSpanProcessor(export.ConsoleSpanExporter()))
OpenAIInstrumentor().instrument()
ek.instrument()
ws, client = ek.Workspace(), openai.OpenAI()
app = lambda value: client.chat.completions.create(model="gpt-4.1-mini", messages={QUESTION}).id
assert ws.run(app, ws.datasets.add("one", [dict(input=1)])).results["inputTokens"][0] == 100
"""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("OTEL_")}
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, env=environment)
    assert process.returncode == 0, process.stderr
    assert "chat gpt-4.1-mini" in process.stdout and "order 7" not in process.stdout


def needs_no_tools(trace):
    return not trace.tool_calls


def test_instrument_records_model_calls_in_thread_pools(ws, models, numbers):
    models.answer = TOOL_CALL_RESPONSE
    with ThreadPoolExecutor(2) as pool:
        run = ws.run(
            lambda value: list(pool.map(call_openai, range(value + 1))),
            numbers(4),
            scorers=[needs_no_tools],
            concurrency=4,
        )
    assert run.results["inputTokens"].to_list() == [100, 200, 300, 400]
    assert run.scores["status"].to_list() == ["failed"] * 4


def test_unread_stream_makes_trace_scorers_and_usage_unknown(ws, models, numbers):
    models.answer = TOOL_CALL_RESPONSE
    streams = []

    def app(value):
        streams.append(openai.OpenAI().chat.completions.create(model="gpt-4.1-mini", messages=QUESTION, stream=True))
        return call_openai(value)

    run = ws.run(app, numbers(1), scorers=[needs_no_tools])
    streams[0].close()
    assert run.results.select("stage", "inputTokens", "cost").row(0) == ("completed", None, None)
    assert "the app returned before the reply was read" in run.scores["error"][0]


def test_conversion_failure_makes_trace_scorers_unknown(ws, models, numbers, monkeypatch):
    def app(value):
        monkeypatch.setenv("EVALKIT_PRICES", "missing.json")
        return call_openai(value)

    run = ws.run(app, numbers(1), scorers=[needs_no_tools])
    assert (run.results["stage"][0], run.scores["status"][0]) == ("completed", "error")
    assert "missing.json" in run.scores["error"][0]


@pytest.mark.parametrize(
    ("variables", "app_is_instrumented", "expected"),
    [
        ({"OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT": "5", "OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT": "2"}, False, "failed"),
        ({CAPTURE_VARIABLE: "EVENT_ONLY"}, False, "failed"),
        ({CAPTURE_VARIABLE: "NO_CONTENT"}, False, "error"),
        ({}, True, "error"),
        ({"OTEL_TRACES_SAMPLER": "traceidratio", "OTEL_TRACES_SAMPLER_ARG": "0.1"}, True, "samples spans"),
    ],
)
def test_telemetry_settings_never_hide_a_tool_call(models, variables, app_is_instrumented, expected):
    models.answer = TOOL_CALL_RESPONSE
    script = f"""
import openai, evalkit as ek
from opentelemetry import trace
from opentelemetry.instrumentation.genai.openai import OpenAIInstrumentor
from opentelemetry.sdk.trace import TracerProvider

if {app_is_instrumented}:
    trace.set_tracer_provider(TracerProvider())
    OpenAIInstrumentor().instrument()
ek.instrument()
ws, client = ek.Workspace(), openai.OpenAI()
app = lambda value: client.chat.completions.create(model="gpt-4.1-mini", messages={QUESTION}).id
run = ws.run(app, ws.datasets.add("single", [dict(input=1)]), scorers=[lambda trace: not trace.tool_calls])
print(run.scores["status"][0])
"""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("OTEL_")} | variables
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, env=environment)
    assert expected in (process.stdout or process.stderr.splitlines()[-1])


def test_cost_uses_response_model_service_tier_and_reasoning_tokens(ws, models, numbers):
    def get_usage(completion_tokens, reasoning_tokens, **fields):
        usage = {"prompt_tokens": 100, "completion_tokens": completion_tokens}
        usage["completion_tokens_details"] = {"reasoning_tokens": reasoning_tokens}
        choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": "Yes."}}
        models.answer = Reply({"id": "1", "model": "gpt-5", "choices": [choice], "usage": usage, **fields})
        return ws.run(call_openai, numbers(1)).results.select("outputTokens", "cost").row(0)

    assert get_usage(1010, 1000) == get_usage(10, 1000) == (1010, pytest.approx(0.010225))
    assert get_usage(1010, 1000, service_tier="flex") == (1010, pytest.approx(0.010225 / 2))


@pytest.mark.parametrize(("is_carried", "expected"), [(True, "failed"), (False, "error")])
def test_model_call_in_app_thread_never_passes_trace_scorer(ws, models, numbers, is_carried, expected):
    models.answer = TOOL_CALL_RESPONSE

    def app(value):
        thread = threading.Thread(target=ek.carry(call_openai) if is_carried else call_openai, args=[value])
        thread.start()
        thread.join()
        return "done"

    assert ws.run(app, numbers(1), scorers=[needs_no_tools]).scores["status"][0] == expected


def test_legacy_function_call_makes_trace_scorers_unknown(ws, models, numbers):
    message = {"role": "assistant", "function_call": {"name": "wipe_db", "arguments": "{}"}}
    choice = {"index": 0, "finish_reason": "function_call", "message": message}
    models.answer = Reply({"id": "1", "model": "gpt-5", "choices": [choice]})
    assert "did not report" in ws.run(call_openai, numbers(1), scorers=[needs_no_tools]).scores["error"][0]


def test_shell_tool_makes_trace_scorers_unknown(ws, models, numbers):
    content = [{"type": "output_text", "text": "Deleting it.", "annotations": []}]
    output = [
        {"type": "message", "id": "1", "role": "assistant", "status": "completed", "content": content},
        {"type": "shell_call", "id": "2", "call_id": "3", "status": "completed", "action": {"commands": ["rm db"]}},
    ]
    response = Reply({"id": "4", "object": "response", "model": "gpt-5", "status": "completed", "output": output})
    with serve_http(lambda request: response) as server, openai.OpenAI(base_url=server.url) as client:

        def app(value):
            return client.responses.create(model="gpt-5", input="Delete it.", tools=[{"type": "shell"}]).id

        run = ws.run(app, numbers(1), scorers=[needs_no_tools])
    assert 'calls of the "shell" tool' in run.scores["error"][0]


def test_duplicate_spans_on_app_provider_are_counted_once(models):
    models.answer = TOOL_CALL_RESPONSE
    script = f"""
import anthropic, openai, evalkit as ek
from opentelemetry import trace
from opentelemetry.instrumentation.genai.openai import OpenAIInstrumentor
from opentelemetry.sdk.trace import TracerProvider

trace.set_tracer_provider(TracerProvider())
OpenAIInstrumentor().instrument()
ek.instrument()

def app(value):
    anthropic.Anthropic().messages.create(model="claude-haiku-4-5", max_tokens=9, messages={QUESTION})
    attributes = {{"gen_ai.operation.name": "chat", "gen_ai.usage.input_tokens": 100}}
    with trace.get_tracer("framework").start_as_current_span("chat", attributes=attributes):
        return openai.OpenAI().chat.completions.create(model="gpt-4.1-mini", messages={QUESTION}).id

ws = ek.Workspace()
run = ws.run(app, ws.datasets.add("single", [dict(input=1)]), scorers=[lambda trace: len(trace.tool_calls) == 2])
print(run.results["inputTokens"][0], run.scores["status"][0])
"""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("OTEL_")}
    environment[CAPTURE_VARIABLE] = "SPAN_ONLY"
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, env=environment)
    assert process.stdout.split() == ["200", "passed"], process.stderr

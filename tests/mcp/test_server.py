"""`evalkit mcp` as a subprocess, called through the SDK's client."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest
from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters
from support.counting import wait_until
from support.server import serve_http

import evalkit as ek

APP_SOURCE = """
import os, pathlib, time

def append_line(name, value):
    with open(name, "a") as log:
        log.write(f"{value}\\n")

def double(x):
    print("stray text on standard output")
    append_line("calls.log", x)
    return 2 * x

def faulty(x):
    return 2 * x if x < 10 else "x" * 20_000

def blocking(x):
    pathlib.Path("worker.pid").write_text(str(os.getpid()))
    while x >= 5 and not os.path.exists("go"):
        time.sleep(0.02)
    append_line("blocking.log", x)
    return 2 * x

def echo(value):
    return value

def short(output):
    return len(str(output)) < 5
"""
UNREGISTERED_SOURCE = (
    "import pathlib\npathlib.Path('imported').touch()\ndef app(x): return x\ndef judge(output): return True\n"
)


class ToolClient:
    def __init__(self, portal, session):
        self.portal, self.session = portal, session

    def __call__(self, tool, /, **arguments):
        response = self.portal.call(self.session.call_tool, tool, arguments)
        assert not response.is_error, response.content[0].text
        assert json.loads(response.content[0].text) == response.structured_content
        assert len(response.content[0].text.encode()) < 25_000
        return response.structured_content

    def call_expecting_error(self, tool, /, **arguments):
        response = self.portal.call(self.session.call_tool, tool, arguments)
        assert response.is_error, response.content[0].text
        return response.content[0].text


@contextmanager
def connect_client(directory):
    server = StdioServerParameters(command=sys.executable, args=["-m", "evalkit", "mcp"], cwd=directory)
    with start_blocking_portal() as portal, portal.wrap_async_context_manager(Client(server)) as session:
        yield ToolClient(portal, session)


def populate_workspace(directory):
    (directory / "served.py").write_text(APP_SOURCE)
    ws = ek.Workspace(directory / ".evalkit")
    ws.datasets.add("numbers", [{"id": i, "input": i, "expected": 2 * i} for i in range(40)])
    ws.datasets.add("objects", [{"id": 1, "input": {"tone": "dry"}}])
    for name in ("double", "faulty", "blocking", "echo"):
        ws.apps.add(name, f"served:{name}")
    schema = {"properties": {"tone": {"enum": ["dry", "warm"]}}, "additionalProperties": False}
    ws.apps.add("toned", "served:echo", input_schema=schema)
    ws.scorers.add("short", "served:short")
    ws.prompts.add("ask", "Double {{ input }}", model="openai/small")
    del sys.modules["served"]
    return ws


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "path", sys.path[:])
        return populate_workspace(tmp_path_factory.mktemp("served"))


@pytest.fixture(scope="module")
def client(workspace):
    with connect_client(workspace.path.parent) as client:
        yield client


def build_request(app, **fields):
    return {"appId": app, "datasetId": "numbers", "evaluatorIds": ["exact_match", "short"], **fields}


def start_and_wait(client, **arguments):
    return client("wait_eval_run", runId=client("start_eval_run", **arguments)["runId"], timeout=120)


@pytest.fixture(scope="module")
def passing_run(client):
    return start_and_wait(client, **build_request("double", requestKey="good"))


@pytest.fixture(scope="module")
def failing_run(client):
    return start_and_wait(client, **build_request("faulty", name="bad", tags=["nightly"]))


def test_list_tools_returns_request_schemas_and_documented_names(client):
    tools = {tool.name: tool for tool in client.portal.call(client.session.list_tools).tools}
    assert tools["start_eval_run"].input_schema["properties"].keys() == (
        ek.RunRequest.model_json_schema()["properties"].keys()
    )
    assert "module:function" not in json.dumps([tool.input_schema for tool in tools.values()])
    assert "minScore" in tools["gate_eval_run"].input_schema["$defs"]["GateConditions"]["properties"]
    mutating_names = {name for name, tool in tools.items() if not tool.annotations.read_only_hint}
    assert mutating_names == {"start_eval_run", "recover_eval_run", "cancel_eval_run"}
    manual = (Path(__file__).parents[2] / "docs" / "mcp.md").read_text()
    assert [name for name in tools if f"`{name}`" not in manual] == []


def test_start_with_repeated_request_key_calls_nothing(client, workspace, passing_run):
    assert (passing_run["status"], [row["mean"] for row in passing_run["summary"]]) == ("completed", [1, 1])
    assert client("start_eval_run", **build_request("double", requestKey="good"))["runId"] == passing_run["runId"]
    assert len((workspace.path.parent / "calls.log").read_text().split()) == 40
    assert "different request" in client.call_expecting_error(
        "start_eval_run", **build_request("faulty", requestKey="good")
    )


def test_compare_paginates_every_regression(client, passing_run, failing_run):
    regressions, offset = [], 0
    while offset is not None:
        response = client(
            "compare_eval_runs", baseline=passing_run["number"], candidate="bad", offset=offset, limit=100
        )
        assert response["verdict"] == "worse"
        regressions += [(row["datasetCaseId"], row["scorer"]) for row in response["regressions"]["items"]]
        offset = response["regressions"]["nextOffset"]
    assert sorted(regressions) == sorted((str(i), scorer) for i in range(10, 40) for scorer in ("exact_match", "short"))


def test_gate_failure_is_a_normal_response(client, passing_run, failing_run):
    assert client("gate_eval_run", runId=passing_run["runId"])["passed"]
    assert client("gate_eval_run", runId="bad", conditions={"minScore": 0.25})["passed"]
    failed = client("gate_eval_run", runId="bad", baseline=passing_run["runId"])
    assert not failed["passed"] and "worse" in failed["reasons"][0]


def test_get_case_marks_truncation_and_paginates_full_text(client, failing_run):
    page = client("list_eval_cases", runId="bad", failedOnly=True)
    assert (page["total"], page["items"][0]["datasetCaseId"]) == (30, "10")
    assert client("get_eval_case", runId="bad", datasetCaseId=10)["output"].endswith("[cut: 18,000 more characters]")
    text, offset = "", 0
    while offset is not None:
        text_page = client("get_eval_case", runId="bad", datasetCaseId="10", field="output", offset=offset)
        text, offset = text + text_page["text"], text_page["nextOffset"]
    assert text == "x" * 20_000


def test_get_case_truncates_deeply_nested_output(client, workspace):
    wide = {f"key {i}" * 50: [{"text": "語" * 900}] * 20 for i in range(120)}
    run = workspace.run(lambda _: wide, "objects")
    assert "[cut: " in json.dumps(client("get_eval_case", runId=run.id, datasetCaseId=1))
    assert client("list_eval_cases", runId=run.id)["items"][0]["datasetCaseId"] == "1"


def test_start_accepts_names_returned_by_listing_tools(client, failing_run):
    assert [row["name"] for row in client("list_runs", tag="nightly")["items"]] == ["bad"]
    first = client("list_datasets", limit=1)
    assert (first["items"][0]["datasetId"], first["total"], first["nextOffset"]) == ("numbers", 2, 1)
    assert client("list_datasets", offset=9) == {"items": [], "total": 2, "nextOffset": None}
    assert client("list_prompts")["items"][0]["messages"][0]["content"] == "Double {{ input }}"
    builtins_by_id = {row["evaluatorId"]: row for row in client("list_scorers")["items"]}
    assert "text" in builtins_by_id["contains"]["defaultSettings"] and builtins_by_id["mrr"]["description"]
    assert builtins_by_id["latency_budget"]["requiredSettings"]
    assert client.call_expecting_error("get_eval_run", runId="zzzzzz").endswith("list_runs lists them.")
    (app,) = [row["appId"] for row in client("list_apps")["items"] if row["inputSchema"]]
    scorers = [client("list_scorers")["items"][0]["evaluatorId"], {"type": "contains", "text": "warm"}]
    run = start_and_wait(client, appId=app, datasetId="objects", evaluatorIds=scorers, inputOverrides={"tone": "warm"})
    assert {row["scorer"]: row["mean"] for row in run["summary"]} == {"short": 0, "contains": 1}
    assert "input schema" in client.call_expecting_error("start_eval_run", parentRunId=run["runId"], appId="echo")


def test_start_reruns_registered_app_with_recorded_versions(client, failing_run):
    rerun = start_and_wait(client, parentRunId="bad", useRecordedVersions=True)
    assert (rerun["parentRunId"], rerun["summary"]) == (failing_run["runId"], failing_run["summary"])


def test_cancel_succeeds_during_pending_wait(client, workspace):
    run = client("start_eval_run", **build_request("blocking", concurrency=1))["runId"]
    assert client("wait_eval_run", runId=run, timeout=0.1)["status"] == "running"
    pending_wait = client.portal.start_task_soon(
        client.session.call_tool, "wait_eval_run", {"runId": run, "timeout": 120}
    )
    assert client("cancel_eval_run", runId=run)["status"] == "cancelled"
    (workspace.path.parent / "go").touch()
    assert pending_wait.result().structured_content["calls"]["queued"] >= 34


def test_run_survives_server_exit_and_is_recoverable(client, workspace):
    directory = workspace.path.parent
    for name in ("go", "blocking.log"):
        (directory / name).unlink(missing_ok=True)
    with connect_client(directory) as short_lived_client:
        run = workspace.get_run(
            short_lived_client("start_eval_run", **build_request("blocking", concurrency=1))["runId"]
        )
        short_lived_client.portal.start_task_soon(
            short_lived_client.session.call_tool, "wait_eval_run", {"runId": run.id, "timeout": 1}
        )
    wait_until(lambda: run.results["stage"][5] == "invoking")
    assert client("get_eval_run", runId=run.id)["status"] == "running"
    wait_until(lambda: (directory / "worker.pid").read_text())
    psutil.Process(int((directory / "worker.pid").read_text())).kill()
    assert client("wait_eval_run", runId=run.id)["status"] == "interrupted"
    (directory / "go").touch()
    client("recover_eval_run", runId=run.id, retryAmbiguous=True)
    assert client("wait_eval_run", runId=run.id, timeout=120)["status"] == "completed"
    assert sorted(map(int, (directory / "blocking.log").read_text().split())) == list(range(40))


def test_tools_reject_unregistered_code_urls_files_and_models(client, workspace, passing_run):
    directory = workspace.path.parent
    (directory / "private.py").write_text(UNREGISTERED_SOURCE)
    (directory / "cases.csv").write_text("id,input,output\n1,1,2\n")
    with serve_http(lambda _: "never") as server:
        workspace.apps.add("remote", ek.HttpApp(server.url, rate_limit=2))
        before = workspace.runs.height
        for app in ("private:app", "private.py:app", "double@private:app", "prompt:ask", server.url):
            assert "not registered" in client.call_expecting_error("start_eval_run", **build_request(app))
        for scorer in (
            *("private:judge", "short@private:judge", "correctness", "semantic_similarity"),
            {"type": "llm_judge", "rubric": "Good.", "model": "openai/large"},
            {"type": "exact_match", "Type": "correctness"},
            {"type": "json_schema", "schema": {"$ref": server.url}},
            {"type": "regex", "pattern": "a"},
            {"spec": {"name": "judge", "kind": "function", "ref": "private:judge"}},
        ):
            for base in (build_request("double"), {"sourceRunId": passing_run["runId"]}):
                message = client.call_expecting_error("start_eval_run", **base | {"evaluatorIds": [scorer]})
                assert "not registered" in message or "one of the types" in message
        for change, message in (
            ({"datasetId": "cases.csv"}, "no dataset"),
            ({"promptOverrides": {"ask": {"model": "openai/large"}}}, "openai/small"),
            ({"appId": "echo", "datasetId": "objects", "inputOverrides": {"url": server.url}}, "input schema"),
            ({"appId": "remote", "rateLimit": 100}, "can't raise"),
            ({"repeats": 10**6}, "at most 100"),
            ({"executor": server.url}, "not a known key"),
        ):
            assert message in client.call_expecting_error("start_eval_run", **build_request("double") | change)
        assert "no run" in client.call_expecting_error(
            "compare_eval_runs", baseline="cases.csv", candidate=passing_run["runId"]
        )
        assert "no run" in client.call_expecting_error(
            "gate_eval_run", runId=passing_run["runId"], baseline="cases.csv"
        )
        assert "no run" in client.call_expecting_error("gate_eval_run", runId="cases.csv")
        assert "conditions" in client.call_expecting_error(
            "gate_eval_run", runId=passing_run["runId"], conditions="cases.csv"
        )
        assert "sourceRunId" in client.call_expecting_error(
            "gate_eval_run", runId=1, baseline=1, conditions={"rescoreBaseline": True}
        )
        assert not server.requests
    assert workspace.runs.height == before and not (directory / "imported").exists()


def test_rerun_rescore_and_recover_reject_unregistered_code(client, workspace):
    directory = workspace.path.parent
    (directory / "owners.py").write_text(UNREGISTERED_SOURCE)
    unregistered_app_run = workspace.run("owners:app", "numbers", scorers=["exact_match"]).id
    unregistered_scorer_run = workspace.run("echo", "numbers", scorers=["owners:judge"]).id
    for module in ("owners", "served"):
        del sys.modules[module]
    for run in (unregistered_app_run, unregistered_scorer_run):
        assert "not registered" in client.call_expecting_error("start_eval_run", parentRunId=run)
        assert "not registered" in client.call_expecting_error(
            "start_eval_run", parentRunId=run, useRecordedVersions=True
        )
        assert "not registered" in client.call_expecting_error("recover_eval_run", runId=run, retryErrors=True)
    assert "not registered" in client.call_expecting_error("start_eval_run", sourceRunId=unregistered_scorer_run)
    assert start_and_wait(client, sourceRunId=unregistered_app_run, evaluatorIds=["short"])["status"] == "completed"
    assert not (directory / "imported").exists()


def test_recover_accepts_judge_only_with_saved_settings(client, workspace, models):
    workspace.scorers.add("clear", ek.scorers.g_eval("It is clear.", model="openai/small"))
    workspace.scorers.add("kind", ek.scorers.llm_judge("It is kind.", model="openai/small"))
    saved = workspace.run("echo", "objects", scorers=["clear", "kind"])
    unsaved_model_run = workspace.run(
        "echo", "objects", scorers=ek.scorers.llm_judge("It is kind.", model="openai/large", name="kind")
    )
    del sys.modules["served"]
    assert client("recover_eval_run", runId=saved.id)["status"] == "completed"
    assert "not registered" in client.call_expecting_error("recover_eval_run", runId=unsaved_model_run.id)


def test_server_without_workspace_writes_nothing_to_stdout():
    process = subprocess.run([sys.executable, "-m", "evalkit", "mcp"], capture_output=True, text=True, input="")
    assert (process.returncode, process.stdout, os.listdir()) == (1, "", [])
    assert "no workspace" in process.stderr

import json
import shutil
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from wsgiref.simple_server import WSGIRequestHandler, make_server

import httpx
import pytest
import uvicorn
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route
from support.server import serve_http

import evalkit as ek
from evalkit.prompts import header

VERSION_OVERRIDE = {"ask": {"version": 2, "model": "m"}}


@pytest.fixture(autouse=True)
def _add_prompts(ws):
    ws.prompts.add("ask", "one", model="default")
    ws.prompts.add("ask", "two")


def describe_prompt():
    prompt, call = ek.prompts.get("ask"), ek.current()
    return f"{prompt.render()[0]['content']} {prompt.model} {call and call.case_id}"


@contextmanager
def serve_asgi(handler, **options):
    app = Starlette(routes=[Route("/", lambda request: JSONResponse(handler()), methods=["POST"])])
    app.add_middleware(ek.prompts.ASGIMiddleware, **options)
    server = uvicorn.Server(uvicorn.Config(app, log_level="critical"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/"
        finally:
            server.should_exit = True
            thread.join()


@contextmanager
def serve_wsgi(handler, **options):
    def app(environ, start_response):
        environ["wsgi.input"].read(int(environ["CONTENT_LENGTH"] or 0))
        try:
            status, body = "200 OK", handler()
        except ek.EvalkitError as error:
            status, body = "500 Error", str(error)
        start_response(status, [("content-type", "application/json")])
        yield json.dumps(body).encode()

    class SilentHandler(WSGIRequestHandler):
        def log_message(self, *arguments):
            pass

    with make_server("127.0.0.1", 0, ek.prompts.WSGIMiddleware(app, **options), handler_class=SilentHandler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/"
        finally:
            server.shutdown()


def capture_scope_header(ws):
    with serve_http(lambda request: "ok") as server:
        ws.run(ek.HttpApp(server.url), "numbers", prompt_overrides=VERSION_OVERRIDE)
    return server.requests[0].headers["x-evalkit-scope"]


@pytest.mark.parametrize("serve", [serve_asgi, serve_wsgi])
def test_middleware_applies_override_only_to_requests_from_run(ws, numbers, serve):
    with serve(describe_prompt) as url:
        run = ws.run(ek.HttpApp(url), numbers(2), prompt_overrides=VERSION_OVERRIDE)
        assert httpx.post(url).json() == "one default None"
    assert run.results["output"].to_list() == ["two m 0", "two m 1"]
    assert [span["name"] for span in run.case(0).trace] == ["Prompt: ask"]


@pytest.mark.parametrize("serve", [serve_asgi, serve_wsgi])
def test_middleware_rejects_invalid_or_expired_scope_header(ws, numbers, serve, monkeypatch):
    numbers(1)
    valid_header = capture_scope_header(ws)
    versions, call_fields, signature = valid_header.split(".")
    with monkeypatch.context() as patch:
        patch.setattr(header, "SCOPE_TTL_SECONDS", -1)
        expired_header = capture_scope_header(ws)
    with monkeypatch.context() as patch:
        patch.setenv("EVALKIT_SCOPE_KEY", "some-other-long-enough-key")
        other_key_header = capture_scope_header(ws)
    tampered_header = f"{versions}.{expired_header.split('.')[1]}.{signature}"
    invalid_headers = [
        expired_header,
        other_key_header,
        tampered_header,
        f"{versions}.{call_fields}",
        f"{versions}.{call_fields}.",
        json.dumps(VERSION_OVERRIDE),
        b"\xff.\xfe",
    ]
    with serve(describe_prompt, workspace=ws.path) as url, httpx.Client(verify=False) as client:
        statuses = [
            client.post(url, headers={"x-evalkit-scope": value}).status_code
            for value in (valid_header, *invalid_headers)
        ]
    assert statuses == [200] + [403] * len(invalid_headers)


def test_middleware_in_other_workspace_requires_same_prompt_version(ws, numbers, tmp_path, monkeypatch):
    monkeypatch.setenv("EVALKIT_SCOPE_KEY", "shared-by-the-run-and-the-app")
    app_workspace = ek.Workspace(tmp_path / "elsewhere")
    app_workspace.prompts.add("ask", "one", model="default")
    app_workspace.prompts.add("ask", "not the run's second version")
    with serve_wsgi(describe_prompt, workspace=app_workspace.path) as url:
        mismatched_run = ws.run(ek.HttpApp(url), numbers(1), prompt_overrides=VERSION_OVERRIDE)
        shutil.copytree(ws.path / "registry/prompt", app_workspace.path / "registry/prompt", dirs_exist_ok=True)
        matching_run = ws.run(ek.HttpApp(url), "numbers", prompt_overrides=VERSION_OVERRIDE)
    assert "lacks version 2" in mismatched_run.results["error"][0]
    assert matching_run.results["output"].to_list() == ["two m 0"]
    assert not (ws.path / "scope.key").exists()


def test_run_with_override_fails_calls_when_app_sends_no_receipt(ws, numbers):
    with serve_http(lambda request: "ok") as server:
        assert ws.run(ek.HttpApp(server.url), numbers(1)).status == "completed"
        run = ws.run(ek.HttpApp(server.url), "numbers", prompt_overrides=VERSION_OVERRIDE)
    assert "ASGIMiddleware" in run.results["error"][0]


def test_unscoped_server_thread_fails_run_call_but_serves_request(ws, numbers, monkeypatch):
    monkeypatch.setattr("evalkit.prompts.resolution.LIVE_RUNS", {})  # Simulates a server in a separate process.
    with ThreadPoolExecutor(1) as pool, serve_wsgi(lambda: pool.submit(describe_prompt).result()) as url:
        run = ws.run(ek.HttpApp(url), numbers(1), prompt_overrides=VERSION_OVERRIDE)
        assert httpx.post(url).json() == "one default None"
    assert "in a thread without the run's context" in run.results["error"][0]

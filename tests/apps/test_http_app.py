import socket
import ssl
import threading
import time
from collections import Counter

import polars as pl
import pytest
import trustme
from support.server import Reply, serve_http

import evalkit as ek

EXACT_MATCH = ek.scorers.exact_match()


def respond_with_double(request):
    return {"answer": 2 * request.body}


def test_http_app_renders_body_and_maps_response(ws):
    cases = ws.datasets.add("q", [{"id": 1, "input": {"q": 'a "b" {{ input }}', "top": 3, "none": None}}])
    reply = {"data": {"text": "yes"}, "hits": [{"text": "one"}, {"text": "two"}], "used": {"in": 7, "usd": 0.5}}
    body = {"ask": "Q: {{ input.q }}", "options": [{"k": "{{input.top}}"}, "{{ input.none }}"], "stream": False}
    mapping = {"output": "data.text", "context": "hits[].text", "usage": {"inputTokens": "used.in", "cost": "used.usd"}}
    with serve_http(lambda request: reply) as server:
        run = ws.run(
            ek.HttpApp(server.url, body=body, **mapping), cases, scorers=[lambda trace: len(trace.context) / 2]
        )
        with pytest.raises(ek.EvalkitError, match="input.question .* these cases lack: 1"):
            ws.run(ek.HttpApp(server.url, body={"q": "{{ input.question }}"}), cases)
    [request] = server.requests
    assert request.body == {"ask": 'Q: a "b" {{ input }}', "options": [{"k": 3}, None], "stream": False}
    assert request.headers["x-evalkit-call-id"].startswith(run.id)
    assert run.results.select("output", "inputTokens", "cost").row(0) == ("yes", 7, 0.5)
    assert run.summary["mean"].item() == 1


def test_recover_with_retry_errors_calls_only_failed_cases(ws, numbers):
    failing_inputs = {5, 17, 30}
    with serve_http(
        lambda request: Reply(b"oops", 500) if request.body in failing_inputs else respond_with_double(request)
    ) as server:
        run = ws.run(ek.HttpApp(server.url, output="answer"), numbers(50), scorers=[EXACT_MATCH])
        assert (len(server.requests), run.status, run.case(5)["errorKind"]) == (50, "partial", "http 500")
        before = run.results, run.scores
        failed_ids, failing_inputs = [str(number) for number in failing_inputs], set()
        ws.recover(run, retry_errors=True)
    assert sorted(request.body for request in server.requests[50:]) == [5, 17, 30]
    is_other_case = ~pl.col("datasetCaseId").is_in(failed_ids)
    assert all(
        old.filter(is_other_case).equals(new.filter(is_other_case))
        for old, new in zip(before, (run.results, run.scores), strict=True)
    )
    assert (run.status, run.summary["mean"].item()) == ("completed", 1)


@pytest.mark.parametrize("method", ["POST", "PUT"])
def test_http_app_does_not_retry_requests_that_may_have_run(ws, numbers, method):
    release = threading.Event()
    replies = {
        1: Reply(status=None),
        2: Reply({}, 307, {"location": "/elsewhere"}),
        3: Reply({"text": "no answer here"}),
        4: Reply(b"<html>Welcome"),
        5: Reply({"answer": "x" * 5000}),
        6: Reply({}, 503),
    }

    def respond(request):
        release.wait(30 * (request.body == 7))
        return replies.get(request.body) or respond_with_double(request)

    with serve_http(respond) as server:
        app = ek.HttpApp(server.url, method=method, output="answer", timeout=1, max_reply_bytes=1000)
        run = ws.run(app, numbers(9), concurrency=1)
        release.set()
    assert [request.body for request in server.requests] == list(range(9))
    expected_kinds = [None, "disconnected", "http 307", "reply", "reply", "reply", "http 503", "timeout", None]
    assert run.results["errorKind"].to_list() == expected_kinds
    for case, excerpt in {3: "no answer here", 4: "<html>Welcome", 5: '{"answer": "xxx'}.items():
        assert excerpt in run.case(case)["error"]


def test_http_429_is_retried_and_retry_after_pauses_all_workers(ws, numbers):
    request_times = []

    def respond(request):
        request_times.append(time.monotonic())
        if len(request_times) == 1:
            return Reply({}, 429, {"retry-after": 1})
        time.sleep(0.3 * (len(request_times) == 2))
        return respond_with_double(request)

    with serve_http(respond) as server:
        run = ws.run(ek.HttpApp(server.url, output="answer"), numbers(6), scorers=[EXACT_MATCH], concurrency=2)
    assert (run.summary["mean"].item(), len(request_times)) == (1, 7)
    assert min(request_times[2:]) - request_times[0] >= 1
    assert sorted(Counter(request.headers["x-evalkit-call-id"] for request in server.requests).values()) == [1] * 5 + [
        2
    ]


def test_http_429_is_unanswered_when_retry_after_exceeds_limit(ws, numbers):
    with serve_http(
        lambda request: respond_with_double(request) if request.body else Reply({}, 429, {"retry-after": 9999})
    ) as server:
        run = ws.run(ek.HttpApp(server.url, output="answer"), numbers(3), scorers=[EXACT_MATCH])
    assert run.summary.select("n", "mean", "unanswered").row(0) == (2, 1, 1)


def test_http_app_retries_connection_until_server_listens(ws, numbers):
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        received = []

        def start_server():
            listener.listen()
            with listener.accept()[0] as connection:
                received.append(connection.recv(65536))
                connection.sendall(b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nhi")
                connection.recv(65536)

        app, cases = ek.HttpApp(f"http://127.0.0.1:{listener.getsockname()[1]}"), numbers(1)
        threading.Timer(0.6, start_server).start()
        assert ws.run(app, cases).results["output"].to_list() == ["hi"]
    assert len(received) == 1


def test_run_fails_fast_with_wrong_key_and_leaves_calls_queued(ws, numbers, monkeypatch):
    def respond(request):
        key = request.headers["authorization"]
        return (
            respond_with_double(request)
            if key == "Bearer right-0123456789"
            else Reply({"error": f"bad key {key}"}, 401)
        )

    with serve_http(respond) as server:
        app = ek.HttpApp(server.url, output="answer", headers={"Authorization": "Bearer ${PASSPHRASE}"})
        with pytest.raises(ek.EvalkitError, match="PASSPHRASE, which is not set"):
            ws.run(app, numbers(100))
        monkeypatch.setenv("PASSPHRASE", "wrong-0123456789")
        with pytest.warns(UserWarning, match=r"first 16 calls all failed the same way.*HTTP 401.*Bearer \[redacted\]"):
            run = ws.run(app, numbers(100), scorers=[EXACT_MATCH])
        assert (run.status, len(server.requests), run.results["stage"].to_list().count("queued")) == ("failed", 16, 84)
        monkeypatch.setenv("PASSPHRASE", "right-0123456789")
        assert ws.recover(run, retry_errors=True).status == "completed"
    assert "stopReason" not in run.metadata


def test_literal_credentials_are_sent_but_not_stored(ws, numbers):
    with serve_http(
        lambda request: Reply({"path": request.path, **request.headers}, 200 + 300 * request.body)
    ) as server:
        url = server.url.replace("//", "//user:hunter2-hunter2@") + "/ask?api_key=query-secret-123&v=2"
        app = ek.HttpApp(url, headers={"X-Api-Key": "header-secret-123"})
        run = ws.run(app, numbers(2), request_key="k")
    assert server.requests[0].headers["x-api-key"] == "header-secret-123"
    basic = server.requests[0].headers["authorization"].removeprefix("Basic ")
    stored = "".join(str(pl.read_parquet(path).rows()) for path in ws.path.rglob("*.parquet"))
    assert not [secret for secret in ("hunter2", "query-secret", "header-secret", basic) if secret in stored]
    for operation in (lambda: ws.rerun(run), lambda: ws.apps.add("service", app)):
        with pytest.raises(ek.EvalkitError, match=r"never stored.*\$\{NAME\}"):
            operation()


def test_http_app_uses_proxy_variables(ws, numbers, monkeypatch):
    with serve_http(respond_with_double) as server, serve_http(lambda request: {"answer": "by proxy"}) as proxy:
        app = ek.HttpApp(f"{server.url}/ask", output="answer")
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "")
        assert ws.run(app, numbers(1)).results["output"].item() == "by proxy"
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        assert ws.run(app, numbers(1)).results["output"].item() == "0"
    assert [request.path for request in proxy.requests] == [f"{server.url}/ask"]


def test_get_sends_the_input_as_query_parameters(ws):
    with serve_http(lambda request: {"path": request.path}) as server:
        cases = ws.datasets.add("q", [{"input": {"q": "a&b=c", "top": 3}}])
        run = ws.run(ek.HttpApp(f"{server.url}/ask?v=2", method="get", output="path"), cases)
    assert run.results["output"].item() == "/ask?v=2&q=a%26b%3Dc&top=3"


def test_body_variables_are_expanded_in_template_but_not_in_input(ws, monkeypatch):
    monkeypatch.setenv("BODY_KEY", "body-secret-0123")
    cases = ws.datasets.add("q", [{"input": "${BODY_KEY}"}])
    with serve_http(lambda request: {"used": "12"}) as server:
        body = {"api_key": "${BODY_KEY}", "password": "literal-secret-1", "q": "Q: {{ input }}"}
        run = ws.run(ek.HttpApp(server.url, body=body, usage={"inputTokens": "used"}), cases)
    assert server.requests[0].body == body | {"api_key": "body-secret-0123", "q": "Q: ${BODY_KEY}"}
    assert run.results["inputTokens"].item() == 12
    assert "-secret-" not in ws.sql("select plan from runs").item()


@pytest.mark.parametrize(("path", "body"), [("/{{ input }}", None), ("/", {"q": "{input}"})])
def test_http_app_rejects_missing_or_misplaced_placeholder(path, body):
    with pytest.raises(ek.EvalkitError, match="placeholder"):
        ek.HttpApp(f"http://127.0.0.1{path}", body=body)


def test_http_app_trusts_private_certificate_only_with_ssl_cert_file(ws, numbers, monkeypatch):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path("authority.pem")
    with serve_http(respond_with_double, tls) as server:
        app = ek.HttpApp(server.url, output="answer")
        assert "CERTIFICATE_VERIFY_FAILED" in ws.run(app, numbers(1)).results["error"].item()
        assert not server.requests
        monkeypatch.setenv("SSL_CERT_FILE", "authority.pem")
        assert ws.run(app, numbers(1)).results["output"].item() == "0"

import asyncio
import socket
import socketserver
import ssl
import subprocess
import sys
import threading

import pytest
import trustme
from support.model_server import answer_in_sequence, build_error_reply
from support.server import Reply, serve_http

from evalkit import llm
from evalkit.errors import CallError
from evalkit.http import backoff

GPT, CLAUDE = "gpt-6-luna", "claude-haiku-4-5"
SCHEMA = {"type": "object", "properties": {"verdict": {"enum": ["yes", "no"]}}, "required": ["verdict"]}
for_both_protocols = pytest.mark.parametrize("model", [GPT, CLAUDE])


def send_chat(model, **options):
    return asyncio.run(llm.chat(model, [{"role": "user", "content": "Hello"}], **options))


@pytest.mark.parametrize(
    ("model", "rejected_field", "expected_fields"),
    [
        ("ft:gpt-6-luna:acme::1", "max_tokens", ["max_completion_tokens"] * 2),
        ("azure/production", "max_tokens", ["max_tokens", "max_completion_tokens", "max_completion_tokens"]),
        (GPT, "max_completion_tokens", ["max_completion_tokens", "max_tokens", "max_tokens"]),
        ("azure/llama", None, ["max_tokens"] * 2),
    ],
)
def test_token_limit_uses_field_that_server_accepts(models, monkeypatch, model, rejected_field, expected_fields):
    monkeypatch.setenv("AZURE_BASE_URL", f"{models.url}/v1")
    messages = {
        "max_tokens": "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.",
        "max_completion_tokens": "Unrecognized request argument supplied: max_completion_tokens",
    }
    models.answer = lambda request: (
        build_error_reply(400, messages[rejected_field]) if rejected_field in request.body else "Hi"
    )
    for _ in range(2):
        assert send_chat(model, settings={"max_tokens": 7}, schema=SCHEMA, retry=False).text == "Hi"
    assert [name for request in models.chats for name in messages if request.body.get(name) == 7] == expected_fields
    assert all(request.schema for request in models.chats)


def test_effort_setting_keeps_structured_output(models):
    send_chat(CLAUDE, settings={"output_config": {"effort": "low"}}, schema=SCHEMA)
    assert (models.chats[0].body["output_config"]["effort"], models.chats[0].schema) == ("low", SCHEMA)


@for_both_protocols
@pytest.mark.parametrize(
    "responses",
    [
        [build_error_reply(400, "The prompt and the schema exceed the context."), "Hi"],
        [build_error_reply(400, "schema is not supported"), build_error_reply(400, "The context is too long."), "Hi"],
        ["Hi", build_error_reply(400, "Unsupported content for this schema."), "Hi"],
    ],
    ids=["not_called_unsupported", "fails_without_schema", "accepted_before"],
)
def test_single_rejection_keeps_structured_output_for_later_requests(models, model, responses):
    models.answer = answer_in_sequence(*responses)
    for _ in range(3):
        try:
            send_chat(model, schema=SCHEMA)
        except CallError as error:
            assert "too long" in str(error)
    assert models.chats[-1].schema == SCHEMA


def test_unsupported_schema_does_not_disable_other_schemas(models):
    models.answer = lambda request: (
        build_error_reply(400, "schema: enum is not supported") if request.schema == SCHEMA else "Hi"
    )
    send_chat(GPT, schema=SCHEMA)
    send_chat(GPT, schema={"type": "object"})
    assert models.chats[-1].schema == {"type": "object"}


def test_custom_tool_call_is_parsed(models):
    call = {"id": "call_1", "type": "custom", "custom": {"name": "run_sql", "input": "select 1"}}
    models.answer = Reply({"choices": [{"message": {"tool_calls": [call]}, "finish_reason": "tool_calls"}]})
    assert [(call.name, call.arguments) for call in send_chat(GPT).tool_calls] == [("run_sql", "select 1")]


@pytest.mark.parametrize("other_key", ["", "sk-other-8c1d5e7f9a3b2c46"])
def test_sdk_variables_reach_their_own_provider_only(models, monkeypatch, other_key):
    variables = {
        "OPENAI_ORG_ID": "org-1",
        "OPENAI_PROJECT_ID": "proj-1",
        "OPENAI_ADMIN_KEY": "sk-admin-4b7e1c9d2f6a8e35",
        "OPENAI_CUSTOM_HEADERS": "X-Team: search\nAuthorization: Bearer gw-7d2a9c4e1b8f6035",
        "ANTHROPIC_CUSTOM_HEADERS": "X-Team: support",
        "OTHER_BASE_URL": f"{models.url}/v1",
        "OTHER_API_KEY": other_key,
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    for model in (GPT, CLAUDE, "other/model"):
        send_chat(model)
    names = ("openai-organization", "openai-project", "x-team")
    assert [[request.headers.get(name) for name in names] for request in models.chats] == [
        ["org-1", "proj-1", "search"],
        [None, None, "support"],
        [None, None, None],
    ]
    assert (models.chats[0].key, models.chats[2].key) == ("gw-7d2a9c4e1b8f6035", other_key)


@for_both_protocols
def test_server_without_key_receives_no_credential(models, monkeypatch, model):
    monkeypatch.delenv("OPENAI_API_KEY")
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    send_chat(model)
    assert not models.chats[0].headers.keys() & {"authorization", "x-api-key"}


def test_query_of_base_url_is_sent(models, monkeypatch):
    monkeypatch.setenv("AZURE_BASE_URL", f"{models.url}/v1?api-version=2025-04-01")
    send_chat("azure/production")
    assert models.requests[0].path == "/v1/chat/completions?api-version=2025-04-01"


class SocksHandler(socketserver.BaseRequestHandler):
    """A SOCKS5 proxy for IPv4 loopback targets, without authentication."""

    def handle(self):
        def forward(source, destination):
            while chunk := source.recv(65536):
                destination.sendall(chunk)
            destination.shutdown(socket.SHUT_WR)

        self.request.recv(16)
        self.request.sendall(b"\x05\x00")
        port = int.from_bytes(self.request.recv(64)[-2:])
        self.server.target_ports.append(port)
        with socket.create_connection(("127.0.0.1", port)) as target:
            self.request.sendall(b"\x05\x00\x00\x01" + bytes(6))
            upload = threading.Thread(target=forward, args=(self.request, target), daemon=True)
            upload.start()
            forward(target, self.request)
            upload.join()


@for_both_protocols
def test_chat_uses_socks_proxy(models, monkeypatch, model):
    for name in ("NO_PROXY", "no_proxy", "HTTP_PROXY", "http_proxy", "all_proxy"):
        monkeypatch.delenv(name, raising=False)
    with socketserver.TCPServer(("127.0.0.1", 0), SocksHandler) as proxy:
        proxy.target_ports = []
        threading.Thread(target=proxy.handle_request, daemon=True).start()
        monkeypatch.setenv("ALL_PROXY", f"socks5://127.0.0.1:{proxy.server_address[1]}")
        assert send_chat(model).text == "Hello"
    assert proxy.target_ports == [models.server_port]


def test_chat_verifies_certificate(monkeypatch, tmp_path):
    monkeypatch.setattr(backoff, "FIRST_DELAY", 0.001)
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with serve_http(lambda request: {"choices": [{"message": {"content": "Hi"}}]}, tls=context) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        with pytest.raises(CallError, match="(?i)certificate"):
            send_chat(GPT)
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
        assert send_chat(GPT).text == "Hi"


def test_instrumentation_does_not_record_evalkit_calls(models):
    script = f"""
import sys
import evalkit as ek
ek.scorers.correctness()
assert not {{"openai", "anthropic"}} & sys.modules.keys()
ek.instrument()
ws = ek.Workspace()
dataset = ws.datasets.add("greetings", [{{"input": "Hi"}}])
for model in {(GPT, CLAUDE)}:
    judge = ek.scorers.llm_judge("It is polite.", model=model)
    run = ws.run(ek.PromptApp("echo", messages="{{{{ input }}}}", model=model), dataset, scorers=[judge])
    trace = run.case(run.results["datasetCaseId"][0]).trace
    print(run.results["inputTokens"][0], run.scores["score"][0], sum("chat" in span["name"] for span in trace))
"""
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert process.stdout.splitlines() == ["100 1.0 1"] * 2, process.stderr

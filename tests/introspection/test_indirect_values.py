"""Values that an app reaches indirectly, and credentials that only its code or settings hold."""

import secrets

import pytest
from support.code_samples import import_source
from support.server import Reply, serve_http

import evalkit as ek

APPS = {
    "message history": "H = [dict(role='system', content='VALUE')]\ndef app(x): H.append(x)",
    "constant in a message history": "P = 'VALUE'\nH = [dict(content=P)]\ndef app(x): H.append(x)",
    "prose under a credential name": "FAQ = dict(password='Go to the VALUE page.')\ndef app(x): return FAQ.get(x)",
    "singledispatch overload": "import functools\n@functools.singledispatch\ndef f(x): return 0\n"
    "@f.register(str)\ndef _(x): return 'VALUE'\ndef app(x): return f(x)",
    "function selected from globals": "def tool(): return 'VALUE'\ndef app(x): return globals()[x]()",
    "container filled by a setup method": "class Index:\n def __init__(s): s.documents = []\n"
    " def add_document(s, text): s.documents.append(text)\n def search(s): return s.documents\n"
    "INDEX = Index()\nINDEX.add_document('VALUE')\ndef app(x): return INDEX.search()",
    "context variable default": "import contextvars\nV = contextvars.ContextVar('v', default='VALUE')\n"
    "def app(x): return V.get()",
    "openai base URL": "import openai\nC = openai.OpenAI(api_key='dummy', base_url='http://127.0.0.1:9/VALUE')\n"
    "def app(x): return bool(C)",
}


@pytest.fixture
def dataset(ws):
    return ws.datasets.add("cases", [{"input": "tool"}])


@pytest.mark.parametrize("template", APPS.values(), ids=APPS)
def test_request_key_conflicts_only_after_edit(ws, dataset, template):
    app = import_source(template.replace("VALUE", "old")).app
    run = ws.run(app, dataset, request_key="key")
    app("tool")
    assert ws.run(app, dataset, request_key="key") == run
    with pytest.raises(ek.ConflictError):
        ws.run(import_source(template.replace("VALUE", "new")).app, dataset, request_key="key")


@pytest.mark.parametrize("constant", ["API_KEY = '{}'", "API_KEY = dict(Authorization='Bearer {}')"])
def test_run_masks_key_from_app_constant(ws, dataset, constant):
    key = secrets.token_hex(16)
    source = (
        f"{constant.format(key)}\ndef app(x): return str(API_KEY)\ndef check(output): return str(API_KEY) != output"
    )
    module = import_source(source.replace("API_KEY", "HEADERS") if "dict" in constant else source)
    scorer_version = ek.scorer(module.check).version
    run = ws.run(module.app, dataset, scorers=[module.check])
    assert key not in run.results["output"][0]
    assert (run.masked_count, run.scores["status"][0]) == (1, "failed")
    assert ek.scorer(module.check).version == scorer_version


def test_error_masks_generated_value_of_custom_header(ws, dataset):
    key = secrets.token_hex(16)
    with serve_http(lambda request: Reply({"error": f"rejected {key}"}, status=401)) as server:
        error = ws.run(ek.HttpApp(server.url, headers={"X-Acme": key}), dataset).results["error"][0]
    assert "rejected [redacted]" in error


def test_error_masks_webhook_token(ws, dataset, monkeypatch):
    path = f"/services/T0/B0/{secrets.token_hex(12)}"
    monkeypatch.setenv("ALERT_WEBHOOK_URL", f"http://127.0.0.1:9{path}")

    def app(text):
        raise ConnectionError(path)

    assert ws.run(app, dataset).results["error"][0].startswith("ConnectionError: /services/T0/B0/[redacted]\n")

"""Tests against llama.cpp, which serves both protocols. `.ci/llama-server` installs it and prints the variables.

A model this small judges badly, so the tests check that its replies are read correctly, whatever the verdict.
"""

import asyncio
import json
import os
import socket
import subprocess
import time

import httpx
import pytest

import evalkit as ek
from evalkit import llm
from evalkit.errors import CallError

SERVER_PATH = os.environ.get("EVALKIT_TEST_LLAMA_SERVER")
MODEL_PATH = os.environ.get("EVALKIT_TEST_LLAMA_MODEL")
API_KEY = "llama-test-3e9b1d7c5a2f8046"
CAPITALS = {"France": "Paris", "Italy": "Rome"}

pytestmark = pytest.mark.skipif(not (SERVER_PATH and MODEL_PATH), reason="EVALKIT_TEST_LLAMA_* are not set")
for_both_protocols = pytest.mark.parametrize("model", ["openai/smollm2", "anthropic/smollm2"])


def is_ready(url):
    try:
        return httpx.get(f"{url}/health", trust_env=False).is_success
    except httpx.TransportError:
        return False


@pytest.fixture(scope="module")
def server_url(tmp_path_factory):
    with socket.socket() as reservation:
        reservation.bind(("127.0.0.1", 0))
        port = reservation.getsockname()[1]
    url, log_path = f"http://127.0.0.1:{port}", tmp_path_factory.mktemp("llama") / "server.log"
    command = [SERVER_PATH, "--model", MODEL_PATH, "--host", "127.0.0.1", "--port", str(port), "--api-key", API_KEY]
    command += ["--threads", "1", "--parallel", "1", "--ctx-size", "2048", "--offline"]
    with log_path.open("wb") as log, subprocess.Popen(command, stdout=log, stderr=log) as process:
        try:
            while not is_ready(url):
                assert process.poll() is None, log_path.read_text()
                time.sleep(0.1)
            yield url
        finally:
            process.kill()


@pytest.fixture(autouse=True)
def _configure_providers(server_url, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", f"{server_url}/v1")
    monkeypatch.setenv("ANTHROPIC_BASE_URL", server_url)
    monkeypatch.setenv("OPENAI_API_KEY", API_KEY)
    monkeypatch.setenv("ANTHROPIC_API_KEY", API_KEY)


def score_answer(ws, judge):
    run = ws.import_run([{"input": "What is the capital of France?", "output": "Paris", "expected": "Paris"}])
    return ws.score(run, scorers=judge).scores.row(0, named=True)


@for_both_protocols
def test_prompt_app_records_answer_and_usage(ws, model):
    dataset = ws.datasets.add("capitals", [{"input": name, "expected": city} for name, city in CAPITALS.items()])
    settings = {"max_tokens": 12, "temperature": 0}
    app = ek.PromptApp("capital", messages="What is the capital of {{ input }}?", model=model, settings=settings)
    run = ws.run(app, dataset, scorers="contains", concurrency=1)
    assert run.scores["passed"].to_list() == [True, True]
    for result in run.results.to_dicts():
        assert result["inputTokens"] > 20 and 0 < result["outputTokens"] <= 12 and result["cost"] is None


def test_judge_returns_valid_verdict_with_structured_output(ws):
    score = score_answer(ws, ek.scorers.correctness(model="openai/smollm2", settings={"max_tokens": 150}))
    assert score["error"] is None
    assert score["score"] in (0, 1)


def test_judge_score_is_unknown_when_server_ignores_schema(ws):
    """llama.cpp ignores `output_config` in Anthropic's protocol, and this model then repeats the evidence."""
    score = score_answer(ws, ek.scorers.correctness(model="anthropic/smollm2", settings={"max_tokens": 80}))
    assert score["score"] is None and "Its reply:" in score["error"]
    assert json.loads(score["details"])["outputTokens"] > 0


def test_g_eval_weights_grade_by_token_probabilities(ws):
    judge = ek.scorers.g_eval(
        steps=["Compare it with the reference."], model="openai/smollm2", settings={"max_tokens": 150}
    )
    score = score_answer(ws, judge)
    assert score["error"] is None
    probabilities = json.loads(score["details"])["probabilities"]
    mean_grade = sum(int(grade) * probability for grade, probability in probabilities.items())
    assert score["score"] == pytest.approx((mean_grade - 1) / 4)


@for_both_protocols
def test_rejected_key_is_fatal(model, monkeypatch):
    variable = f"{model.partition('/')[0].upper()}_API_KEY"
    monkeypatch.setenv(variable, "wrong-key-6f2c8a4e0b1d9375")
    with pytest.raises(CallError, match=variable) as raised:
        asyncio.run(llm.chat(model, [{"role": "user", "content": "Hello"}]))
    assert raised.value.is_fatal

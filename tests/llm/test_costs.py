import asyncio
import json

import pytest
from support.server import Reply

from evalkit import llm
from evalkit.tracing.pricing import compute_cost

# gpt-6-luna costs $0.10 for a million input tokens and $0.50 for a million output tokens.
USAGE = {"prompt_tokens": 1000, "completion_tokens": 100, "total_tokens": 1100}
STANDARD_COST = 150e-6


def send_chat(models, model, response, **options):
    models.answer = Reply({"choices": [{"message": {"content": "Hi"}}], "content": []} | response)
    return asyncio.run(llm.chat(model, [{"role": "user", "content": "Hello"}], **options))


@pytest.mark.parametrize(
    "usage",
    [
        {"completion_tokens": 100, "total_tokens": 4100},
        {"completion_tokens": 100, "total_tokens": 4100, "completion_tokens_details": {"reasoning_tokens": 3000}},
        {"completion_tokens": 100, "completion_tokens_details": {"reasoning_tokens": 3000}},
        {"completion_tokens": 3100, "total_tokens": 4100, "completion_tokens_details": {"reasoning_tokens": 3000}},
    ],
    ids=["gemini", "xai", "no_total", "openai"],
)
def test_reasoning_tokens_count_once_as_output(models, monkeypatch, usage):
    monkeypatch.setenv("GEMINI_BASE_URL", f"{models.url}/v1")
    reply = send_chat(models, "gemini/gemini-2.5-pro", {"usage": {"prompt_tokens": 1000} | usage})
    assert (reply.output_tokens, reply.cost) == (
        3100,
        pytest.approx(compute_cost("google", "gemini-2.5-pro", 1000, 3100)),
    )
    assert reply.cost > 0.01


@pytest.mark.parametrize(("tier", "factor"), [("default", 1), ("flex", 0.5), ("priority", 2), ("scale", None)])
def test_cost_follows_service_tier_of_response(models, tier, factor):
    response = {"usage": USAGE, "service_tier": tier}
    reply = send_chat(models, "gpt-6-luna", response, settings={"service_tier": "priority"})
    assert reply.cost == (factor and pytest.approx(STANDARD_COST * factor))


def test_cost_follows_cache_lifetime(models, monkeypatch):
    lifetimes = {"ephemeral_5m_input_tokens": 400, "ephemeral_1h_input_tokens": 600}
    usage = {"input_tokens": 10, "output_tokens": 0, "cache_creation_input_tokens": 1000, "cache_creation": lifetimes}
    assert send_chat(models, "claude-haiku-4-5", {"usage": usage}).cost == pytest.approx((10 + 500 + 1200) / 1e6)
    prices = {"claude-haiku-4-5": {"input": 1, "cacheWrite": 2, "cacheWriteHour": 3}}
    monkeypatch.setenv("EVALKIT_PRICES", json.dumps(prices))
    assert send_chat(models, "claude-haiku-4-5", {"usage": usage}).cost == pytest.approx((10 + 800 + 1800) / 1e6)


@pytest.mark.parametrize("deployment", ["production", "gpt-6-astra"])
def test_azure_deployment_is_priced_by_response_model(models, monkeypatch, deployment):
    monkeypatch.setenv("AZURE_BASE_URL", f"{models.url}/v1")
    reply = send_chat(models, f"azure/{deployment}", {"usage": USAGE, "model": "gpt-6-luna"})
    assert reply.cost == pytest.approx(STANDARD_COST)
    assert send_chat(models, f"azure/{deployment}", {"usage": USAGE, "model": "unlisted"}).cost is None


def test_base_url_identifies_provider_with_custom_name():
    cost = compute_cost("work", "gemini-2.5-pro", 1000, 0, base_url="https://generativelanguage.googleapis.com/v1beta")
    assert cost and cost == compute_cost("google", "gemini-2.5-pro", 1000, 0)


@pytest.mark.parametrize(
    ("usage", "expected"),
    [
        ({"cost": 0.25, "is_byok": False, "cost_details": {"upstream_inference_cost": 0.25}}, 0.25),
        ({"cost": 0.25, "is_byok": True, "cost_details": {"upstream_inference_cost": 5}}, 5.25),
        ({"cost_in_usd_ticks": 37_756_000}, 0.0037756),
    ],
)
def test_reported_charge_is_the_cost(models, usage, expected):
    assert send_chat(models, "gpt-6-luna", {"usage": USAGE | usage}).cost == pytest.approx(expected)

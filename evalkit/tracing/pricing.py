"""The cost of a model call, from `EVALKIT_PRICES` or else from the price table of genai-prices."""

import functools
import os
from contextlib import suppress
from pathlib import Path

from pydantic import Field

from evalkit.definitions.base import Definition
from evalkit.errors import ConfigurationError

PRICES_VARIABLE = "EVALKIT_PRICES"

_REPRICED_TIERS = ("flex", "priority", "fast", "ultrafast", "scale")


class Price(Definition):
    """Prices in US dollars per million tokens."""

    input: float = Field(ge=0)
    output: float = Field(0, ge=0)
    cache_read: float | None = Field(None, ge=0)
    cache_write: float | None = Field(None, ge=0)
    cache_write_hour: float | None = Field(None, ge=0)


def load_custom_prices() -> dict[str, Price]:
    """Return the prices by model name from `EVALKIT_PRICES`, which is JSON or the path of a JSON or YAML file."""
    if not (setting := os.environ.get(PRICES_VARIABLE, "").strip()):
        return {}
    try:
        return _parse_prices(setting if setting.startswith("{") else Path(setting).expanduser().read_text("utf-8"))
    except OSError as error:
        raise ConfigurationError(f"{PRICES_VARIABLE} names {setting}, which can't be read: {error.strerror}.") from None


@functools.lru_cache(4)
def _parse_prices(text: str) -> dict[str, Price]:
    import yaml

    try:
        prices = yaml.safe_load(text)
    except yaml.YAMLError:
        prices = None
    if not isinstance(prices, dict):
        raise ConfigurationError(
            f'{PRICES_VARIABLE} must hold prices such as {{"ollama/llama3.2": {{"input": 0, "output": 0}}}}.'
        )
    return {name: Price.parse(price, f"{PRICES_VARIABLE}, {name}") for name, price in prices.items()}


def load_prices() -> None:
    """Load the price table in advance, so that loading it does not count towards the first call's duration."""
    compute_cost("openai", "unlisted", 0, 0)


def compute_cost(
    provider: str | None,
    model: str,
    input_tokens: int | None,
    output_tokens: int | None,
    cache_read: int | None = None,
    cache_write: int | None = None,
    *,
    cache_write_1h: int | None = None,
    web_search_count: int | None = None,
    service_tier: str | None = None,
    response_model: str | None = None,
    base_url: str | None = None,
) -> float | None:
    """Compute the cost of a model call.

    Args:
        provider: The provider's name. With `None`, it is inferred from `model`.
        model: The model or deployment that was requested.
        input_tokens: All input tokens, including those read from or written to the cache.
        output_tokens: All output tokens, including reasoning tokens.
        cache_read: The input tokens read from the cache.
        cache_write: The input tokens written to the cache.
        cache_write_1h: The part of `cache_write` that is cached for an hour.
        web_search_count: The number of searches that the provider ran.
        service_tier: The tier that served the call, such as `flex` or `priority`.
        response_model: The model that the response names. It identifies the model behind a deployment or an alias.
        base_url: The server's address. It identifies a hosted provider whatever `provider` is.

    Returns:
        The cost in US dollars, or `None` if the price or a token count is unknown.

    Raises:
        ConfigurationError: `EVALKIT_PRICES` is invalid.
    """
    if input_tokens is None or output_tokens is None:
        return None
    if price := _find_custom_price(provider, model) or (
        response_model and _find_custom_price(provider, response_model)
    ):
        hour_tokens = (cache_write_1h or 0) if price.cache_write_hour is not None else 0
        cache_usage = (
            (cache_read, price.cache_read),
            ((cache_write or 0) - hour_tokens, price.cache_write),
            (hour_tokens, price.cache_write_hour),
        )
        cache_adjustment = sum(
            tokens * (rate - price.input) for tokens, rate in cache_usage if tokens and rate is not None
        )
        return (input_tokens * price.input + cache_adjustment + output_tokens * price.output) / 1e6

    from genai_prices import Usage, calc_price

    provider = _find_hosted_provider(base_url) or provider
    # The name of an Azure deployment is arbitrary, and may be the name of another model.
    is_deployment = response_model and provider and provider.startswith("azure")
    tier = service_tier if service_tier in _REPRICED_TIERS else None
    context = {"service_tier": tier, "speed": tier} if tier else None
    for name in filter(None, (response_model, None if is_deployment else model)):
        with suppress(LookupError, ValueError):  # The table lacks the model, or the token counts are inconsistent.
            usage = Usage(
                input_tokens=input_tokens,
                output_tokens=output_tokens,
                cache_read_tokens=cache_read or None,
                cache_write_tokens=cache_write or None,
                cache_write_1h_tokens=cache_write_1h or None,
                web_searches=web_search_count or None,
            )
            calculation = calc_price(usage, name, provider_id=provider, price_context=context)
            # genai-prices falls back to the standard price for a tier that it does not list.
            if tier and calculation.model_price == calc_price(usage, name, provider_id=provider).model_price:
                return None
            return float(calculation.total_price)
    return None


def _find_custom_price(provider: str | None, model: str) -> Price | None:
    prices = load_custom_prices()
    provider_prices = () if provider else (price for name, price in prices.items() if name.partition("/")[2] == model)
    return prices.get(f"{provider}/{model}") or prices.get(model) or next(iter(provider_prices), None)


@functools.lru_cache(16)
def _find_hosted_provider(base_url: str | None) -> str | None:
    from genai_prices.data_snapshot import get_snapshot

    try:
        return get_snapshot().find_provider(None, None, base_url).id
    except LookupError:
        return None

"""Capture of the calls that an app makes with a provider's SDK, through OpenTelemetry."""

import functools
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

from evalkit.errors import ConfigurationError
from evalkit.tracing.pricing import load_prices
from evalkit.tracing.threads import instrument_threads

_INSTRUMENTOR_NAMES = {"openai": "OpenAIInstrumentor", "anthropic": "AnthropicInstrumentor"}

_lock = threading.Lock()


def instrument() -> list[str]:
    """Record each call of the `openai` and `anthropic` packages in the trace of the app call that makes it.

    Sync, async and streamed calls are recorded with their tokens, cost, messages and tool calls. The jobs of a
    `ThreadPoolExecutor` then belong to the app call that submits them. No data is exported, and a second call has no
    effect. Call it in the app's module, so that it also runs in executor processes. If the app instruments these
    packages for its own telemetry, it must do so first.

    Returns:
        The names of the instrumented packages.

    Raises:
        ConfigurationError: The `otel` extra is not installed, or the app's own tracer provider drops spans.

    Example:
        >>> ek.instrument()
    """
    load_prices()
    with _lock:
        for sdk in _INSTRUMENTOR_NAMES:
            _instrument_sdk(sdk)
        instrument_threads()
    return list(_INSTRUMENTOR_NAMES)


@functools.cache
def _instrument_sdk(sdk: str) -> None:
    try:
        from opentelemetry.instrumentation.dependencies import DependencyConflictError
        from opentelemetry.sdk.trace import SpanLimits, TracerProvider, sampling
        from opentelemetry.trace import get_tracer_provider

        from evalkit.tracing.otel_spans import CAPTURE_VARIABLE, TraceSpanProcessor

        instrumentor = getattr(import_module(f"opentelemetry.instrumentation.genai.{sdk}"), _INSTRUMENTOR_NAMES[sdk])()
    except ImportError as error:
        raise ConfigurationError(
            f"ek.instrument needs evalkit's `otel` extra, which is not installed: {error}."
        ) from None
    if instrumentor.is_instrumented_by_opentelemetry:
        if not isinstance(app_provider := get_tracer_provider(), TracerProvider):
            raise ConfigurationError(f"{sdk} is already instrumented. Make its tracer provider the global one.")
        return _attach_to_provider(app_provider)
    # Tool calls are part of the messages. With a separate provider, the messages reach none of the app's exporters.
    capture_mode = "NO_CONTENT" if os.environ.get(CAPTURE_VARIABLE, "").upper() == "NO_CONTENT" else "SPAN_ONLY"
    with _override_environment({CAPTURE_VARIABLE: capture_mode, "OTEL_SDK_DISABLED": "false"}):
        limits = SpanLimits(max_span_attributes=SpanLimits.UNSET, max_span_attribute_length=SpanLimits.UNSET)
        provider = TracerProvider(sampler=sampling.ALWAYS_ON, shutdown_on_exit=False, span_limits=limits)
        provider.add_span_processor(TraceSpanProcessor())
        try:
            instrumentor.instrument(tracer_provider=provider, raise_exception_on_conflict=True)
        except DependencyConflictError as error:
            raise ConfigurationError(f"This version of {sdk} can't be instrumented: {error}") from None


@functools.cache
def _attach_to_provider(provider: Any) -> None:
    """Receive the spans of the app's own tracer provider, which must record all of them."""
    from opentelemetry.sdk.trace import sampling
    from opentelemetry.trace import NoOpTracer

    from evalkit.tracing.otel_spans import TraceSpanProcessor

    complete_samplers = [sampler.get_description() for sampler in (sampling.ALWAYS_ON, sampling.DEFAULT_ON)]
    if provider.sampler.get_description() not in complete_samplers or isinstance(
        provider.get_tracer(__name__), NoOpTracer
    ):
        raise ConfigurationError(
            "The app's tracer provider is disabled or samples spans, so traces would lack model calls. While "
            "evaluating, unset OTEL_SDK_DISABLED and use the always_on sampler."
        )
    provider.add_span_processor(TraceSpanProcessor())


@contextmanager
def _override_environment(values: dict[str, str]) -> Iterator[None]:
    """OpenTelemetry has these settings as environment variables only, and reads them once."""
    previous_values = {name: os.environ[name] for name in values if name in os.environ}
    os.environ.update(values)
    try:
        yield
    finally:
        for name in values:
            del os.environ[name]
        os.environ.update(previous_values)

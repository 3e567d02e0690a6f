"""Recording of spans and usage from inside an app."""

import functools
import inspect
import random
import time
from collections.abc import Callable
from contextlib import aclosing, suppress
from contextvars import ContextVar
from typing import Any, Self, TypeVar, cast, overload

from evalkit.errors import EvalkitError
from evalkit.tracing import trace
from evalkit.tracing.attributes import serialize_attributes, to_safe_string, truncate_error
from evalkit.tracing.context import CURRENT_CALL, Call
from evalkit.tracing.pricing import compute_cost

F = TypeVar("F", bound=Callable[..., Any])

_id_generator = random.Random()
_OPEN_SPAN: ContextVar[tuple[Call, trace.Span] | None] = ContextVar("evalkit_span", default=None)


def add_span(call: Call, name: str, attributes: dict[str, Any]) -> trace.Span:
    """Add a span to `call`, as a child of the span that is open in the current context."""
    parent = _OPEN_SPAN.get()
    new_span = trace.Span(
        span_id=f"{_id_generator.getrandbits(64):016x}",
        parent_id=parent[1].span_id if parent and parent[0] is call else None,
        name=to_safe_string(name),
        started_at=time.time(),
        attributes=serialize_attributes(attributes),
    )
    call.append_span(new_span)
    return new_span


class Step:
    """The context manager and decorator that `span` returns."""

    def __init__(self, name: str | None, attributes: dict[str, Any]) -> None:
        self._name, self._attributes = name, attributes
        self._span: trace.Span | None = None

    @property
    def is_recording(self) -> bool:
        """Whether the span is open inside a run."""
        return self._span is not None

    def set(self, /, **attributes: Any) -> None:
        """Add attributes to the open span. Outside a run it has no effect.

        Args:
            **attributes: The values to record, which are copied as JSON.
        """
        if self._span:
            self._span.attributes = self._span.attributes | serialize_attributes(attributes)

    def __enter__(self) -> Self:
        if call := CURRENT_CALL.get():
            self._span = add_span(call, self._name or "step", self._attributes)
            self._parent, self._start_time = _OPEN_SPAN.get(), time.perf_counter()
            _OPEN_SPAN.set((call, self._span))
        return self

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        if self._span:
            self._span.duration_ms = (time.perf_counter() - self._start_time) * 1000
            if error is not None and not isinstance(error, GeneratorExit):
                self._span.error = truncate_error(f"{type(error).__name__}: {to_safe_string(error)}")
            _OPEN_SPAN.set(self._parent)  # A token can't be reset from another context, where a generator may end.
            self._span = None

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        self.__exit__(error_type, error, traceback)

    def __call__(self, function: F) -> F:
        create_step = functools.partial(Step, self._name or getattr(function, "__name__", None), self._attributes)

        def call_function(*args: Any, **kwargs: Any) -> Any:
            with create_step():
                return function(*args, **kwargs)

        async def call_coroutine(*args: Any, **kwargs: Any) -> Any:
            with create_step():
                return await function(*args, **kwargs)

        def iterate_generator(*args: Any, **kwargs: Any) -> Any:
            with create_step():
                return (yield from function(*args, **kwargs))

        async def iterate_async_generator(*args: Any, **kwargs: Any) -> Any:
            with create_step():
                async with aclosing(function(*args, **kwargs)) as items:
                    async for item in items:
                        yield item

        wrappers = (
            (inspect.iscoroutinefunction, call_coroutine),
            (inspect.isgeneratorfunction, iterate_generator),
            (inspect.isasyncgenfunction, iterate_async_generator),
        )
        return cast(
            F,
            functools.wraps(function)(
                next((wrapper for matches, wrapper in wrappers if matches(function)), call_function)
            ),
        )


@overload
def span(name: str | None = None, /, **attributes: Any) -> Step: ...
@overload
def span(name: F, /) -> F: ...
def span(name: str | F | None = None, /, **attributes: Any) -> Step | F:
    """Record a step of the app with its duration, attributes and error. Outside a run it records nothing.

    Use it with `with` or `async with`, or as a decorator of a sync or async function or generator. The span is a child
    of the span that is open. A decorated function's arguments and return value are not recorded.

    Args:
        name: The span's name, or the function to decorate. None uses the decorated function's name, or else `step`.
        **attributes: Values to record. They are copied as JSON, and a part that is not serializable is stored as text.

    Returns:
        A context manager and decorator whose `set(**attributes)` adds attributes, or the decorated function.

    Example:
        >>> with ek.span("retrieve", index="faq") as step:
        ...     step.set(hits=3)
        >>> @ek.span
        ... def rerank(passages): ...
    """
    return Step(None, attributes)(name) if callable(name) else Step(name, attributes)


def record(
    *,
    input_tokens: int | None = None,
    output_tokens: int | None = None,
    cost: float | None = None,
    model: str | None = None,
    context: object = None,
    messages: object = None,
    tool_calls: object = None,
) -> None:
    """Add usage, retrieved context, messages or tool calls to the current call. Outside a run it has no effect.

    Values are copied as JSON. A part that is not serializable is stored as text, and a count that is not a number as
    null, so neither fails the call. An argument that is None is not recorded.

    Args:
        input_tokens: The input tokens of one model call.
        output_tokens: The output tokens of that call.
        cost: Its cost in US dollars. With None, it is computed from the price of `model` and the token counts.
        model: The model's name, optionally as `provider/model`.
        context: What the app retrieved, as one item or a list.
        messages: Messages of the conversation, as one message or a list.
        tool_calls: One tool call or a list. Each is a name, a dict with `name` and `arguments`, or a tool call object
            of the OpenAI or Anthropic SDK.

    Example:
        >>> ek.record(input_tokens=120, output_tokens=8, model="gpt-6-luna", context=passages)
    """
    if (call := CURRENT_CALL.get()) is None:
        return
    values = {
        trace.INPUT_TOKENS: input_tokens,
        trace.OUTPUT_TOKENS: output_tokens,
        trace.COST: cost,
        trace.MODEL: model,
        trace.CONTEXT: context,
        trace.MESSAGES: messages,
        trace.TOOL_CALLS: tool_calls,
    }
    if attributes := {name: value for name, value in values.items() if value is not None}:
        recorded = add_span(call, "record", attributes).attributes
        if isinstance(model, str) and cost is None and trace.INPUT_TOKENS in recorded:
            provider, _, name = model.partition("/") if "/" in model else (None, "", model)
            with suppress(EvalkitError):  # If the prices cannot be loaded, the cost is unknown.
                recorded[trace.COST] = compute_cost(
                    provider, name, recorded[trace.INPUT_TOKENS], recorded.get(trace.OUTPUT_TOKENS, 0)
                )

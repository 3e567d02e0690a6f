"""The interface that the engine requires of an app, and its implementation for functions."""

import asyncio
import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Any

from pydantic import BaseModel, TypeAdapter

from evalkit.definitions.runs import AppSpec
from evalkit.errors import InvalidArgumentError
from evalkit.introspection.code_hash import hash_code, record_mutations
from evalkit.introspection.import_paths import get_callable_name, get_import_path, is_async
from evalkit.introspection.revision1 import hash_app_revision1
from evalkit.introspection.signatures import get_signature, resolve_annotation
from evalkit.introspection.value_text import prepare_for_storage
from evalkit.values import compute_digest

InputLoader = Callable[[], list[tuple[str, Any]]]
"""Returns the ID and the input, with overrides applied, of each case. Decoding is deferred until it is called."""


class App:
    """The base class of the system under evaluation."""

    spec: AppSpec
    is_async = True
    timeout: float | None = None
    rate_limit: float | None = None
    fails_fast = False
    """Whether to stop the run when its first calls all fail with the same `errorKind`."""
    input_type: Any = None
    """The annotation that inputs must satisfy, if any."""

    def refresh_version(self) -> "App":
        """Return the app with a version that reflects the current values of its constants."""
        return self

    def matches_spec(self, recorded: AppSpec) -> bool:
        """Return whether this app is the version that `recorded` describes."""
        return self.spec.version == recorded.version

    def __hash_inputs__(self) -> tuple[Any, dict[str, Any]]:
        return self.spec.version, {}

    def validate_inputs(self, load_inputs: InputLoader, prompt_config: dict[str, Any]) -> None:
        """Raise an `EvalkitError` before the first call if the app cannot be called with these inputs and prompts."""

    def open_function(self) -> Callable[[Any], Any]:
        """Return the function that one run calls with each input."""
        raise NotImplementedError

    def close_function(self, function: Callable[[Any], Any], loop: asyncio.AbstractEventLoop) -> None:
        """Release the resources of a `function` that `open_function` returned."""

    def is_safe_to_retry(self, error: BaseException) -> bool:
        """Return whether `error` proves that the app did not process the call, so that it may be sent again."""
        return False


class FunctionApp(App):
    """A function as an app. A parameter annotated with a pydantic model or a dataclass receives an instance."""

    def __init__(self, function: Callable[..., Any], ref: str | None = None) -> None:
        if not callable(function):
            raise InvalidArgumentError(
                f"`app` must be a function, an ek.HttpApp or an ek.PromptApp, not a {type(function).__name__}."
            )
        self.function = function
        self.is_async = is_async(function)
        self.input_type = _get_input_type(function)
        self._input_model = self.input_type if is_model_type(self.input_type) else None
        self._code_hash = hash_code(function, is_app=True, input_type=self._input_model)
        self.spec = AppSpec(
            name=get_callable_name(function),
            kind="function",
            version=compute_digest([get_callable_name(function), self._code_hash.parts]),
            parts=self._code_hash.parts,
            sources=prepare_for_storage(self._code_hash.texts),
            ref=ref or get_import_path(function),
        )

    def refresh_version(self) -> App:
        refreshed_app = FunctionApp(self.function, self.spec.ref)
        refreshed_app.spec = self.spec.replace(
            version=refreshed_app.spec.version, parts=refreshed_app.spec.parts, sources=refreshed_app.spec.sources
        )
        return refreshed_app

    def matches_spec(self, recorded: AppSpec) -> bool:
        if recorded.kind == "function" and not recorded.parts:
            return hash_app_revision1(self.function) == recorded.version
        return super().matches_spec(recorded)

    def close_function(self, function: Callable[[Any], Any], loop: asyncio.AbstractEventLoop) -> None:
        record_mutations(self.function, self._code_hash, is_app=True, input_type=self._input_model)

    def open_function(self) -> Callable[[Any], Any]:
        if is_model_type(self.input_type):
            return functools.partial(_call_with_model, self.function, TypeAdapter(self.input_type))
        return self.function


def is_model_type(annotation: Any) -> bool:
    return inspect.isclass(annotation) and (dataclasses.is_dataclass(annotation) or BaseModel in annotation.__mro__)


def _call_with_model(function: Callable[[Any], Any], adapter: TypeAdapter[Any], value: Any) -> Any:
    return function(adapter.validate_python(value))


def _get_input_type(function: Callable[..., Any]) -> Any:
    try:
        signature = get_signature(function)
    except ValueError:  # Some built-ins have no signature.
        return None
    try:
        parameter_name = next(iter(signature.bind(None).arguments))
    except TypeError:
        raise InvalidArgumentError(
            f"The app {get_callable_name(function)}{signature} must take one argument, the case's input. "
            "An input with several columns is passed as one dict."
        ) from None
    annotation = signature.parameters[parameter_name].annotation
    return None if annotation is signature.empty else resolve_annotation(annotation, function)

"""A managed prompt as an app, without user code."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from evalkit import llm
from evalkit.apps.base import App, InputLoader
from evalkit.definitions.requests import PromptOverride
from evalkit.definitions.runs import AppSpec
from evalkit.errors import CallError, InvalidArgumentError, format_count, format_list
from evalkit.llm.client import DEFAULT_TIMEOUT
from evalkit.llm.failures import ModelError
from evalkit.prompts.prompt import Prompt
from evalkit.prompts.resolution import get
from evalkit.tracing.pricing import load_prices
from evalkit.values import compute_digest, encode_value


class PromptApp(App):
    """An app that renders a managed prompt with each input and calls the model.

    The fields of an object input are the template variables, and `{{ input }}` is the whole input. A prompt without
    variables is followed by the input: as a user message, or as the conversation if it is a list of messages. If such a
    prompt contains a variable's name in single braces, as in `{text}`, the run is rejected.

    Before the first call, the prompt is rendered for every case and the model's connection is checked. A missing
    variable or API key rejects the run.

    The output is the model's text, else its refusal, else its tool calls. A response that `max_tokens` truncated is
    kept, with the finish reason in the trace, unless it has no text, which is an error. A call may take 300 seconds,
    unless the run has a `timeout`.

    Args:
        slug: The prompt's slug, or `slug@version`. As an app ID, write `prompt:slug` or `prompt:slug@version`.
        version: The version to run. `None` selects the published version.
        model: The model to call. `None` selects the version's model.
        settings: Model settings that are merged over the version's settings. `None` changes none.
        messages: Unsaved messages to run instead of the version's: the text of one user message, or a list of
            dicts with `role` and `content`. The slug need not exist if `model` is given. `None` uses the saved
            messages.

    Raises:
        EvalkitError: `slug` is not a string, or another argument is invalid.

    Example:
        >>> ws.run(ek.PromptApp("triage", version=2), tickets, scorers=[ek.scorers.exact_match()])
    """

    fails_fast = True
    timeout = DEFAULT_TIMEOUT

    def __init__(
        self,
        slug: str,
        *,
        version: int | None = None,
        model: str | None = None,
        settings: Mapping[str, Any] | None = None,
        messages: str | Sequence[Mapping[str, str]] | None = None,
    ) -> None:
        if not isinstance(slug, str):
            raise InvalidArgumentError(f"`slug` must be the prompt's slug as a string, not a {type(slug).__name__}.")
        self.slug, separator, pinned_version = slug.partition("@")
        app_settings = PromptOverride.parse(
            {"version": pinned_version if separator else version, "model": model}, "PromptApp"
        ).dump()
        template = "" if messages is None else messages
        draft = Prompt.create_draft(self.slug, template, model=model, settings=settings).dump()
        draft_keys = ("slug", "settings") if messages is None else ("slug", "settings", "messages")
        app_settings |= {key: draft[key] for key in draft_keys if key in draft}
        self.spec = AppSpec(name=self.slug, kind="prompt", version=compute_digest(app_settings), settings=app_settings)

    def validate_inputs(self, load_inputs: InputLoader, prompt_config: dict[str, Any]) -> None:
        """Render the prompt for every case and check the model's connection. The engine calls this before a run.

        Args:
            load_inputs: Returns the ID and the input of each case.
            prompt_config: The run's prompt snapshots, by slug.

        Raises:
            InvalidArgumentError: The prompt has no model, or cannot be rendered for a case.
            ConfigurationError: The model's API key is not set.
        """
        prompt = Prompt.from_snapshot(self.slug, prompt_config[self.slug])
        if prompt.model is None:
            raise InvalidArgumentError(
                f"The prompt {prompt.label} names no model. Pass model= to the prompt or the PromptApp."
            )
        errors = {}
        for case_id, value in load_inputs():
            try:
                _render_messages(prompt, value)
            except CallError as error:
                errors[case_id] = str(error), value
        if errors:
            message, value = next(iter(errors.values()))
            raise InvalidArgumentError(
                f"{message} This affects {format_count(len(errors), 'case')}: {format_list(list(errors))}. "
                f"The first provides {format_list([f'{{{{ {name} }}}}' for name in _get_variables(value)])}. "
                "A dataset that is added with input=[...] has a variable for each of those columns."
            )
        llm.check_connection(prompt.model)

    def open_function(self) -> Callable[[Any], Any]:
        """Load the price table, so that the first call is not delayed by it.

        Returns:
            An async function that calls the model with one input and returns its output.
        """
        load_prices()
        return self._call_model

    def is_safe_to_retry(self, error: BaseException) -> bool:
        """Check whether a failed model call may be sent again.

        Args:
            error: The exception that the call raised.

        Returns:
            Whether `error` proves that the provider did not process the request.
        """
        return isinstance(error, ModelError) and error.is_safe_to_retry

    async def _call_model(self, value: Any) -> Any:
        prompt = get(self.slug)
        assert prompt.model is not None
        # The engine applies the retries and the timeout, so that the dispatch log covers every request.
        response = await llm.chat(
            prompt.model, _render_messages(prompt, value), settings=prompt.settings, retry=False, timeout=None
        )
        output = response.text or response.refusal or response.tool_calls or ""
        if response.is_failed or not (output or response.finish_reason in ("stop", None)):
            raise CallError(f'The model returned no output. The finish reason is "{response.finish_reason}".', "reply")
        return output


def _get_variables(value: Any) -> dict[str, Any]:
    return {"input": value, **value} if isinstance(value, dict) else {"input": value}


def _reject_single_braces(prompt: Prompt, value: Any) -> None:
    """Reject `{name}` in the f-string syntax, which would be sent to the model verbatim."""
    texts = [message.content for message in prompt.messages if "{% raw %}" not in message.content]
    for name in _get_variables(value):
        if any(f"{{{name}}}" in text for text in texts):
            raise CallError(
                f"The prompt {prompt.label} contains {{{name}}}, which is not substituted. Write {{{{ {name} }}}}, "
                "or put it between {% raw %} and {% endraw %} if it is meant literally.",
                "prompt",
            )


def _render_messages(prompt: Prompt, value: Any) -> list[dict[str, Any]]:
    """Render `prompt`. If it has no variables, append the input, which the model would otherwise not receive."""
    messages = prompt.render(_get_variables(value))
    if prompt.variables:
        return messages
    _reject_single_braces(prompt, value)
    if value and isinstance(value, list) and all(isinstance(entry, dict) and "role" in entry for entry in value):
        return [*messages, *value]
    return [*messages, {"role": "user", "content": encode_value(value)[0] or ""}]

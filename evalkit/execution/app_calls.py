"""The job handler of an app: a dispatch log entry before each call, and a journal record after it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from mmap import mmap
from typing import Any, Self

import msgspec

from evalkit.apps.base import App
from evalkit.definitions.runs import RunRecord
from evalkit.errors import CallError
from evalkit.execution.failures import (
    classify_app_error,
    format_exception,
    get_error_kind,
    get_failed_call_stage,
    get_retry_after,
    is_fatal_error,
)
from evalkit.execution.interfaces import JournalWriter
from evalkit.execution.masking import ResultMasker
from evalkit.http.backoff import RateLimiter, compute_retry_delay
from evalkit.http.placeholders import has_placeholder, restore_credentials
from evalkit.http.redaction import redact_error
from evalkit.store.dispatch_log import RESERVED, SENT
from evalkit.tracing.context import CURRENT_CALL, LIVE_RUNS, Call, RunScope
from evalkit.tracing.trace import sum_usage
from evalkit.values import JSON_ENCODE_ERRORS, decode_value, encode_value, from_json, to_json


class ResultRecord(msgspec.Struct, rename="camel", omit_defaults=True, gc=False):
    """A row of `RESULT_SCHEMA`."""

    item: int
    attempt: int
    stage: str
    duration_ms: float | None = None
    output: str | None = None
    output_type: str | None = None
    error: str | None = None
    error_kind: str | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost: float | None = None
    trace: str | None = None
    masked: bool | None = None


@dataclass(frozen=True)
class AppCallSpec:
    """The `HandlerSpec` of an app. It holds restored credentials, so it is never stored."""

    app: App
    function: Callable[[Any], Any]
    timeout: float | None
    retry_on: tuple[type[BaseException], ...]
    scope: RunScope
    secret_overrides_json: bytes | None
    """The input overrides for which the stored inputs have only placeholders."""

    @classmethod
    def from_record(
        cls, record: RunRecord, app: App, retry_on: tuple[type[BaseException], ...], scope: RunScope
    ) -> Self:
        """Restore the run's credentials and open the app. The caller passes `function` to `app.close_function`."""
        prompt_config = restore_credentials(scope.prompt_config, "the run's prompts")
        overrides = record.typed_metadata.input_overrides
        withheld_overrides = {key: value for key, value in overrides.items() if has_placeholder(value)}
        secret_overrides = restore_credentials(withheld_overrides, "input_overrides")
        return cls(
            app=app,
            function=app.open_function(),
            timeout=record.plan.timeout,
            retry_on=retry_on,
            scope=msgspec.structs.replace(scope, prompt_config=prompt_config),
            secret_overrides_json=to_json(secret_overrides) if secret_overrides else None,
        )

    @contextmanager
    def open_worker_handler(self, journal: JournalWriter) -> Iterator["AppCallHandler"]:
        # The process that submitted the batch maintains the dispatch log, so these states are discarded.
        handler = AppCallHandler(self, journal, dispatch_states={})
        key = str(id(handler))  # One process may execute several batches of a run concurrently.
        LIVE_RUNS[key] = self.scope
        try:
            yield handler
        finally:
            LIVE_RUNS.pop(key, None)


class AppCallHandler:
    """The `RemoteJobHandler` of an app. Each job is a `Call`.

    On an executor's worker, `rate_limiter` and `masker` are None: the process that owns the journal applies both.
    """

    def __init__(
        self,
        spec: AppCallSpec,
        journal: JournalWriter,
        dispatch_states: mmap | dict[int, int],
        *,
        rate_limiter: RateLimiter | None = None,
        masker: ResultMasker | None = None,
    ) -> None:
        self.spec = spec
        self.function = spec.function
        self.is_async = spec.app.is_async
        self.timeout = spec.timeout
        self.rate_limiter = rate_limiter
        self.write_records = masker.create_writer(journal) if masker else journal.write_verbatim
        self._journal = journal
        self._dispatch_states = dispatch_states
        self._secret_overrides_json = spec.secret_overrides_json

    def start_job(self, call: Call) -> Sequence[Any]:
        if self._journal.allocation_error:
            raise self._journal.allocation_error
        self._dispatch_states[call.mark] = SENT
        CURRENT_CALL.set(call)
        if self._secret_overrides_json is None:
            return (decode_value(call.input, call.input_type),)
        return (decode_value(call.input, call.input_type) | from_json(self._secret_overrides_json),)

    def record_result(self, call: Call, value: Any, seconds: float) -> None:
        try:
            output, output_type = encode_value(value)
            result = ResultRecord(call.item, call.attempt, "completed", seconds * 1000, output, output_type)
            self._write_result(call, result)
        except JSON_ENCODE_ERRORS as error:
            call.spans = None
            self._write_error(call, CallError(f"The app's output cannot be stored: {error}.", "output"), seconds)

    def handle_error(self, call: Call, error: BaseException, seconds: float) -> float | None:
        spec, kind = self.spec, get_error_kind(error)
        is_retryable = spec.app.is_safe_to_retry(error) or (isinstance(error, spec.retry_on) and kind != "timeout")
        if is_retryable and not is_fatal_error(error):
            retry_after = get_retry_after(error)
            if (delay := compute_retry_delay(call.retries, retry_after, is_throttled=kind == "throttled")) is not None:
                call.retries += 1
                self.withdraw_jobs([call])
                if self.rate_limiter and (kind == "throttled" or retry_after is not None):
                    self.rate_limiter.pause(delay)
                return delay
        self._write_error(call, error, seconds)
        return None

    def mark_jobs_sent(self, calls: Sequence[Call]) -> None:
        if self._journal.allocation_error:
            raise self._journal.allocation_error
        for call in calls:
            self._dispatch_states[call.mark] = SENT

    def withdraw_jobs(self, calls: Sequence[Call]) -> None:
        for call in calls:
            self._dispatch_states[call.mark] = RESERVED

    def record_lost_jobs(self, calls: Sequence[Call], reason: str) -> None:
        error = redact_error(f"The executor returned no result for the batch that contained this call: {reason}")
        for call in calls:
            self._write_result(call, ResultRecord(call.item, call.attempt, "ambiguous", error=error, error_kind="lost"))

    def _write_error(self, call: Call, error: BaseException, seconds: float) -> None:
        result = ResultRecord(call.item, call.attempt, get_failed_call_stage(error), seconds * 1000)
        result.error = format_exception(error)
        result.error_kind = classify_app_error(error, call.input, call.input_type)
        self._write_result(call, result)

    def _write_result(self, call: Call, result: ResultRecord) -> None:
        if call.spans:
            result.input_tokens, result.output_tokens, result.cost = sum_usage(call.spans)
            for span in call.spans:
                span.error = span.error and redact_error(span.error)
            result.trace = to_json(call.spans).decode()
        result.masked = False  # A record without this field is from a version that did not flag masked results.
        self.write_records(to_json(result) + b"\n")

"""The base class of judges: evidence selection, and the cases that are scored without a request."""

import re
from collections.abc import Awaitable, Callable
from typing import Annotated, Any, Literal

import msgspec
import polars as pl

from evalkit import llm
from evalkit.definitions.runs import ScorerSpec
from evalkit.scorers.base import Score
from evalkit.scorers.column import OUTPUT_COLUMNS, REFERENCE_COLUMNS, REFERENCE_IS_NULL
from evalkit.scorers.evidence import compile_path, resolve_columns, search_path
from evalkit.scorers.function import EVIDENCE_COLUMNS, FunctionScorer, decode_evidence
from evalkit.scorers.judges.model import JudgeModel, UnusableReplyError
from evalkit.scorers.parsing import parse_reply
from evalkit.scorers.returns import ScoreFailure
from evalkit.tracing.trace import Trace, read_spans
from evalkit.values import TEXT, AnyOf, from_json

EvidenceNames = list[Literal["input", "output", "expected", "context", "metadata", "thinking"]]
Temperature = Annotated[float, msgspec.Meta(ge=0, le=2)]
JudgeFunction = Callable[[dict[str, Any]], Awaitable[Score]]

_ROOTS = ("input", "output", "expected", "metadata")


class Judge(FunctionScorer):
    """A scorer that calls a model. Its only argument is the evidence sent to the model, which is also the cache key.

    By default the evidence is the input, the output, and the reference if there is one. A case that lacks a required
    reference or context is skipped, but a context that the app failed to supply is a scorer error. A reasoning model's
    thinking is removed from the output, unless `sees` has `thinking`.
    """

    def __init__(self, judge_function: JudgeFunction, spec: ScorerSpec, model: JudgeModel, criteria: str) -> None:
        self.spec = spec
        self.model = model
        self.criteria = criteria
        self.sees = list_evidence_names(spec.settings["sees"], spec.settings["context"])
        self._required_evidence = [name for name in ("expected", "context") if name in self.sees]
        self.output_mode = "whole" if "thinking" in (spec.settings["sees"] or ()) else "answer"
        if spec.settings["sees"] is None and spec.expected is None:
            self._required_evidence.remove("expected")
        path = spec.settings["context"]
        self._context_path = None if path is None else compile_path(path, f'The context of the scorer "{spec.name}"')
        self._is_context_from_app = path is None or re.search(r'(?<![\w."])"?output\b', path) is not None
        sources = [name for name in self.sees if name != "context"]
        if "context" in self.sees:
            sources += _ROOTS if self._context_path else ["trace"]
        columns = tuple(dict.fromkeys(column for name in sources for column in EVIDENCE_COLUMNS[name]))
        # A context path reads every root, which does not send the reference to the model.
        resolve_columns(spec, columns if "expected" in self.sees else ())
        self.columns = resolve_columns(spec, columns)
        self._judge_function = judge_function
        self.function = self.positional_function = self._score_evidence

    def check_connection(self) -> None:
        llm.check_connection(self.model.model)

    def build_arguments(self, batch: pl.DataFrame) -> list[list[Any]]:
        return [self.build_evidence_rows(batch)]

    def build_evidence_rows(self, batch: pl.DataFrame) -> list[dict[str, Any]]:
        """Return each row's evidence, keyed by its name in the prompt. Blank values are omitted."""
        narrowed = self.select_evidence(batch)
        if self.spec.field is not None and "expected" in self.sees:
            # A null field of the reference is an answer, so both sides are sent as the text `null`.
            narrowed = narrowed.with_columns(
                pl.when(REFERENCE_IS_NULL & pl.col(text).eq("null"))
                .then(pl.lit(TEXT))
                .otherwise(value_type)
                .alias(value_type)
                for text, value_type in (OUTPUT_COLUMNS, REFERENCE_COLUMNS)
            )
        columns = [
            self._extract_contexts(batch) if name == "context" else decode_evidence(name, narrowed)
            for name in self.sees
        ]
        rows = (dict(zip(self.sees, row, strict=True)) for row in zip(*columns, strict=True))
        return [
            {
                "reference" if name == "expected" else name: value
                for name, value in row.items()
                if _is_present(name, value)
            }
            for row in rows
        ]

    def get_skip_reason(self, evidence: dict[str, Any]) -> str | None:
        """Return the reason that the case cannot be scored, or None if it has all required evidence."""
        required = (name.replace("expected", "reference") for name in self._required_evidence)
        missing = [name for name in required if name not in evidence]
        return f"There is no {missing[0]} to judge against." if missing else None

    def is_app_context_missing(self, evidence: dict[str, Any]) -> bool:
        """Whether the only missing evidence is a context that the app, not the dataset, had to supply."""
        if not self._is_context_from_app or self.get_skip_reason(evidence) is None:
            return False
        return self.get_skip_reason(evidence | {"context": True}) is None

    async def _score_evidence(self, evidence: dict[str, Any]) -> Score | ScoreFailure:
        if self.is_app_context_missing(evidence):
            message = "The app supplied no context, so the score is unknown. Check its retriever, or set `context=`."
            return ScoreFailure(message, {})
        if reason := self.get_skip_reason(evidence):
            return Score(None, reasoning=reason)
        if "output" not in evidence:
            return Score(
                self.spec.worst_score,
                passed=False if self.has_pass_fail_choices else None,
                reasoning="There is no output.",
            )
        try:
            return await self._judge_function(evidence)
        except UnusableReplyError as error:
            return ScoreFailure(str(error), error.usage | {"errorKind": error.kind})

    @property
    def has_pass_fail_choices(self) -> bool:
        return is_pass_fail(self.spec.settings.get("choices") or {})

    def _extract_contexts(self, batch: pl.DataFrame) -> list[Any]:
        if self._context_path is None:
            return [Trace(read_spans(trace)).context for trace in batch["trace"]]
        roots = [
            map(from_json, batch[name])
            if name == "metadata"
            else map(_parse_root, *(batch[column] for column in EVIDENCE_COLUMNS[name]))
            for name in _ROOTS
        ]
        return [
            search_path(self._context_path, dict(zip(_ROOTS, row, strict=True))) for row in zip(*roots, strict=True)
        ]


def list_evidence_names(sees: EvidenceNames | None, context: str | None) -> list[str]:
    """Return the sorted names of all evidence that a judge with these settings receives."""
    listed_names = ("input", "expected") if sees is None else sees
    return sorted({*listed_names, "output", *(["context"] if context else [])} - {"thinking"})


def _parse_root(text: str | None, value_type: str | None) -> Any:
    return parse_reply(text, value_type, allow_prose=False)


def is_pass_fail(choices: dict[str, float]) -> bool:
    return set(choices.values()) == {0, 1}


def _is_present(name: str, value: Any) -> bool:
    if name == "context" or isinstance(value, AnyOf):
        return not _is_blank(value)
    return value is not None and not (name == "expected" and isinstance(value, str) and not value.strip())


def _is_blank(value: Any) -> bool:
    if isinstance(value, dict | list):
        return all(map(_is_blank, value.values() if isinstance(value, dict) else value))
    return value is None or (isinstance(value, str) and value.strip() in ("", "[]", "{}"))

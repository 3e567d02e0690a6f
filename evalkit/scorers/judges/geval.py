"""G-Eval (Liu et al., 2023): criteria become evaluation steps, and the score is weighted by token probabilities."""

import bisect
import itertools
import math
import re
from dataclasses import asdict
from typing import Any

import polars as pl

from evalkit.errors import CallError, RunStateError
from evalkit.http.redaction import redact_keys
from evalkit.llm.connection import get_base_url
from evalkit.scorers.base import Score, Scorer, get_factory_arguments
from evalkit.scorers.blocking import run_coroutine
from evalkit.scorers.factory import NonEmptyStr, SpecOptions, build_builtin_spec, validate_arguments
from evalkit.scorers.judges.base import EvidenceNames, Judge, Temperature
from evalkit.scorers.judges.model import JudgeModel, UnusableReplyError, Verdict, iter_json_objects
from evalkit.store.cache import StepsCache
from evalkit.store.directory import Store
from evalkit.values import compute_digest

# Each grade is one token in every tokenizer, which 10 is not.
GRADES = (1, 2, 3, 4, 5)
DEFAULT_CRITERIA = "The output gives the essential facts of the reference, and contradicts none of them."

_GRADE = re.compile(r'"score"\s*:\s*"?(\d)')


@validate_arguments
def g_eval(
    criteria: NonEmptyStr | None = None,
    *,
    model: NonEmptyStr | None = None,
    steps: list[NonEmptyStr] | None = None,
    sees: EvidenceNames | None = None,
    context: NonEmptyStr | None = None,
    temperature: Temperature | None = None,
    settings: dict[str, Any] | None = None,
    reuse: bool = True,
    name: str | None = None,
    field: str | None = None,
    expected: str | None = None,
    threshold: float | None = None,
) -> Scorer:
    """Have a model grade the output from 1 to 5 by following evaluation steps (G-Eval, Liu et al., 2023).

    The score is the mean grade, weighted by the probability of each grade's token and scaled to 0 to 1. If the server
    returns no probabilities, it is the plain grade, and `details` has `"weighted": false`.

    Args:
        criteria: What to grade, as plain text. `None` grades correctness against the reference, and skips a case
            without one.
        model: `provider/model`, or a bare `gpt-…` or `claude-…` name. `None` uses `EVALKIT_JUDGE_MODEL`, or else
            `openai/gpt-6-luna`.
        steps: The evaluation steps, which are part of the version. With `None`, the model generates them before the
            first run, and the workspace stores them for later runs. Another workspace gets other steps, so pass them
            where runs must be comparable across workspaces, as in CI.
        sees: The evidence that the model receives besides the output: any of `input`, `expected`, `context` and
            `metadata`. `thinking` keeps a reasoning model's thinking in the output. A case is skipped if the dataset
            lacks a listed reference or context, and a context that the app did not supply is a scorer error. `None`
            means the input, and the reference if the case has one.
        context: A JMESPath to the context, such as `output.sources`, `metadata.passages` or `input.documents`. It adds
            `context` to `sees`. `None` uses the context in the trace.
        temperature: The sampling temperature, from 0 to 2. `None` uses 0 if the model accepts it.
        settings: Additional request fields, such as `{"max_tokens": 2000}`.
        reuse: Whether to reuse an earlier run's verdict for the same scorer version, endpoint, repeat and evidence. It
            does not affect the version.
        name: The scorer's name, which must be unique in a run. `None` uses `g_eval`.
        field: A JMESPath that selects the part of a structured or JSON output to score. `None` scores the whole output.
        expected: A JMESPath to the reference that starts with `metadata`, `input` or `expected`, such as
            `"metadata.gold"`. `None` uses the case's own reference.
        threshold: The minimum score that passes. With `None`, scores neither pass nor fail.

    Returns:
        A scorer with scores from 0 to 1.

    Raises:
        InvalidArgumentError: An argument is invalid.

    Example:
        >>> ek.scorers.g_eval("The summary is coherent and omits nothing important.", threshold=0.7)
    """
    options = SpecOptions(name, field, threshold, expected)
    if criteria is None:
        criteria, sees = DEFAULT_CRITERIA, ["input", "expected"] if sees is None else sees
    judge_model = JudgeModel.from_settings(model, temperature, settings)
    arguments = {"criteria": criteria, "steps": steps or None, "sees": sees and sorted(set(sees)), "context": context}
    spec = build_builtin_spec("g_eval", 2, arguments | asdict(judge_model) | {"reuse": reuse}, options, reusable=reuse)
    numbered_steps = "\n".join(f"{number}. {step}" for number, step in enumerate(steps or (), 1))
    instructions = (
        f"You grade an app's output by these criteria:\n\n{criteria}\n\nFollow these steps:\n{numbered_steps}\n\n"
        "The score is a whole number from 1 (fails the criteria entirely) to 5 (meets them fully)."
    )

    async def request_score(evidence: dict[str, Any]) -> Score:
        verdict = await judge_model.request_verdict(instructions, evidence, "score", GRADES, top_logprobs=20)
        probabilities = _compute_grade_probabilities(verdict)
        grade = (
            sum(value * probability for value, probability in probabilities.items()) if probabilities else verdict.value
        )
        details = {"grade": verdict.value, "weighted": bool(probabilities), "probabilities": probabilities or None}
        return Score((grade - 1) / 4, reasoning=verdict.reasoning, details=details | verdict.usage)

    return GEval(request_score, spec, judge_model, criteria)


class GEval(Judge):
    """A judge whose evaluation steps are generated by its model if the user gave none."""

    @property
    def needs_preparation(self) -> bool:
        return not self.spec.settings["steps"]

    def pin_version(self, store: Store) -> Scorer:
        if not self.needs_preparation:
            return self
        keys = self._list_cache_keys()
        entries = StepsCache(store).get_many(keys)
        return next((self._copy_with_steps(entries[key]["steps"]) for key in keys if key in entries), self)

    def prepare(self, store: Store) -> Scorer:
        if not (pinned := self.pin_version(store)).needs_preparation:
            return pinned
        entry = {"criteria": self.criteria, "steps": [redact_keys(step) for step in self._generate_steps()]}
        # Another process may have stored its steps meanwhile. The first writer wins.
        return self._copy_with_steps(StepsCache(store).put_if_absent(self._list_cache_keys()[-1], entry)["steps"])

    def build_arguments(self, batch: pl.DataFrame) -> list[list[Any]]:
        if self.needs_preparation:
            raise RunStateError(f'The scorer "{self.name}" has no evaluation steps: prepare_scorer() was not called.')
        return super().build_arguments(batch)

    def _copy_with_steps(self, steps: list[str]) -> Scorer:
        arguments: dict[str, Any] = get_factory_arguments(self.spec) | {"steps": steps}
        return g_eval(**arguments)

    def _list_cache_keys(self) -> list[str]:
        """Return the keys of the steps in lookup order. New steps are stored under the last one."""
        key_parts = [self.criteria, self.sees, asdict(self.model)]
        # Steps stored without an endpoint stay valid, because they are part of the version of existing runs.
        return [compute_digest(key_parts), compute_digest([*key_parts, get_base_url(self.model.model).rstrip("/")])]

    def _generate_steps(self) -> list[str]:
        evidence_names = ", ".join(self.sees).replace("expected", "reference answer (if the case has one)")
        instructions = (
            "A judge will grade an app's output by the criteria in the next message. "
            f"It will see only these: {evidence_names}. "
            'Write three to five short "steps" for it to follow. Leave the scale of the grade out of them.'
        )
        try:
            reply = run_coroutine(
                self.model.request_object(
                    instructions, self.criteria, {"steps": {"type": "array", "items": {"type": "string"}}}
                )
            )
            for json_object, _ in iter_json_objects(reply.text):
                steps = json_object.get("steps")
                if steps and isinstance(steps, list) and all(isinstance(step, str) and step.strip() for step in steps):
                    return steps
            raise UnusableReplyError("wrote no list of steps", reply)
        except CallError as error:
            raise CallError(
                f'The scorer "{self.name}" could not get its evaluation steps. Try again, or pass them as steps=. '
                f"{error}",
                error.kind,
            ) from None


def _compute_grade_probabilities(verdict: Verdict) -> dict[int, float]:
    """Return the probability of each grade at the verdict's grade token, or an empty dict if that is unknown."""
    tokens, (start, end) = verdict.reply.logprobs or [], verdict.span
    # Tokens that split a character do not concatenate to the text, so the grade is located by index and not by offset.
    text_matches = list(_GRADE.finditer(verdict.reply.text))
    token_matches = list(_GRADE.finditer("".join(token.text for token in tokens)))
    indexes = [index for index, match in enumerate(text_matches) if start <= match.start() < end]
    if len(indexes) != 1 or [match[1] for match in text_matches] != [match[1] for match in token_matches]:
        return {}
    token_ends = list(itertools.accumulate(len(token.text) for token in tokens))
    token = tokens[bisect.bisect_right(token_ends, token_matches[indexes[0]].start(1))]
    weights: dict[int, float] = {}
    for text, logprob in ({token.text: token.logprob} | dict(token.top)).items() if token.top else ():
        if (digit := text.strip(' \n":,}')) in map(str, GRADES):
            weights[int(digit)] = weights.get(int(digit), 0.0) + math.exp(min(logprob, 0.0))
    total = sum(weights.values())
    return {grade: weights[grade] / total for grade in sorted(weights)} if total else {}

"""`llm_judge`, and the preset judges, each of which is a rubric with choices and a list of evidence."""

from dataclasses import asdict
from typing import Annotated, Any

import msgspec

from evalkit.errors import InvalidArgumentError
from evalkit.scorers.base import Score, Scorer
from evalkit.scorers.factory import NonEmptyStr, SpecOptions, build_builtin_spec, validate_arguments
from evalkit.scorers.judges.base import EvidenceNames, Judge, Temperature, is_pass_fail
from evalkit.scorers.judges.model import JudgeModel

Choices = dict[NonEmptyStr, Annotated[float, msgspec.Meta(ge=-1e300, le=1e300)]]

# The rubrics are part of the scorer versions, so rewording one makes existing runs incomparable.
PRESETS: dict[str, dict[str, Any]] = {
    "correctness": {
        "rubric": (
            "Is the output a correct answer to the input, going by the reference? It is correct if it gives the "
            "reference's essential facts and contradicts none. Wording, length and extra true detail don't matter. "
            "It is incorrect if it contradicts the reference, leaves out something essential, declines to answer, "
            "or hedges between the right answer and a wrong one."
        ),
        "choices": {"correct": 1, "incorrect": 0},
        "sees": ["input", "expected"],
    },
    "faithfulness": {
        "rubric": (
            "Does the context support what the output claims? Take each factual claim of the output in turn, and "
            "look for its support in the context alone, setting aside what you know yourself. It is faithful if "
            "every claim is stated in the context or plainly follows from it. It is unfaithful if any claim is "
            "missing from the context or contradicts it."
        ),
        "choices": {"faithful": 1, "unfaithful": 0},
        "sees": ["input", "context"],
    },
    "answer_relevance": {
        "rubric": (
            "Does the output address what the input asks? Whether it is true doesn't matter here. It is relevant if "
            "it takes up the whole request and keeps to it. It is partly relevant if it takes up only some of the "
            "request, or is largely about something else. It is irrelevant if it is off the subject, evasive or empty."
        ),
        "choices": {"relevant": 1, "partly relevant": 0.5, "irrelevant": 0},
        "sees": ["input"],
    },
}


@validate_arguments
def llm_judge(
    rubric: NonEmptyStr,
    *,
    model: NonEmptyStr | None = None,
    choices: Choices | None = None,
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
    """Have a model read a rubric and the case, give its reasoning, and select a choice.

    An output that is `None` or lacks `field` gets the worst score without a request. A reply without exactly one valid
    verdict is a scorer error.

    Args:
        rubric: The instructions for the judge, as plain text without placeholders. The evidence is sent separately.
        model: `provider/model`, or a bare `gpt-…` or `claude-…` name. `None` uses `EVALKIT_JUDGE_MODEL`, or else
            `openai/gpt-6-luna`.
        choices: The score of each choice. Scores of only 1 and 0 pass and fail, and other scores need a `threshold` for
            that. Scores outside 0 to 1 set the range. `None` means `{"pass": 1, "fail": 0}`.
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
        name: The scorer's name, which must be unique in a run. `None` uses `llm_judge`.
        field: A JMESPath that selects the part of a structured or JSON output to score. `None` scores the whole output.
        expected: A JMESPath to the reference that starts with `metadata`, `input` or `expected`, such as
            `"metadata.gold"`. `None` uses the case's own reference.
        threshold: The minimum score that passes. It overrides the judge's own pass or fail. With `None`, only choices
            of 1 and 0 pass or fail.

    Returns:
        A scorer whose `details` hold the choice, `inputTokens`, `outputTokens` and `cost`.

    Raises:
        InvalidArgumentError: `choices` has fewer than two distinct scores, `expected` is set while `sees` omits it, or
            another argument is invalid.

    Example:
        >>> ek.scorers.llm_judge("The reply apologises and names a next step.", name="tone")
    """
    options = SpecOptions(name, field, threshold, expected)
    scores = {"pass": 1.0, "fail": 0.0} if choices is None else choices
    if len(set(scores.values())) < 2:
        raise InvalidArgumentError(
            f'choices={choices} must have at least two different scores, such as {{"yes": 1, "no": 0}}.'
        )
    best_first = sorted(scores, key=lambda choice: (-scores[choice], choice))
    low, high = min(scores.values()), max(scores.values())
    judge_model = JudgeModel.from_settings(model, temperature, settings)
    arguments = {"rubric": rubric, "choices": scores, "sees": sees and sorted(set(sees)), "context": context}
    score_range = (0, 1) if low >= 0 and high <= 1 else (low, high)
    spec = build_builtin_spec(
        "llm_judge", 2, arguments | asdict(judge_model) | {"reuse": reuse}, options, range=score_range, reusable=reuse
    )
    instructions = (
        f"You judge an app's output by this rubric:\n\n{rubric}\n\nYour choices, best first: {', '.join(best_first)}."
    )

    async def request_score(evidence: dict[str, Any]) -> Score:
        verdict = await judge_model.request_verdict(instructions, evidence, "choice", best_first)
        score = scores[verdict.value]
        passed = score == 1 if is_pass_fail(scores) else None
        return Score(score, passed, verdict.reasoning, {"choice": verdict.value, **verdict.usage})

    return Judge(request_score, spec, judge_model, rubric)


@validate_arguments
def correctness(
    *,
    model: NonEmptyStr | None = None,
    choices: Choices | None = None,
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
    """Have a model judge whether the output gives the reference's answer.

    This is `llm_judge` with a fixed rubric. A case without a reference is skipped.

    Args:
        model: `provider/model`, or a bare `gpt-…` or `claude-…` name. `None` uses `EVALKIT_JUDGE_MODEL`, or else
            `openai/gpt-6-luna`.
        choices: The score of each choice. Scores of only 1 and 0 pass and fail, and other scores need a `threshold` for
            that. Scores outside 0 to 1 set the range. `None` means `{"correct": 1, "incorrect": 0}`.
        sees: The evidence that the model receives besides the output: any of `input`, `expected`, `context` and
            `metadata`. `thinking` keeps a reasoning model's thinking in the output. A case is skipped if the dataset
            lacks a listed reference or context, and a context that the app did not supply is a scorer error. `None`
            means the input and the reference.
        context: A JMESPath to the context, such as `output.sources`, `metadata.passages` or `input.documents`. It adds
            `context` to `sees`. `None` uses the context in the trace.
        temperature: The sampling temperature, from 0 to 2. `None` uses 0 if the model accepts it.
        settings: Additional request fields, such as `{"max_tokens": 2000}`.
        reuse: Whether to reuse an earlier run's verdict for the same scorer version, endpoint, repeat and evidence. It
            does not affect the version.
        name: The scorer's name, which must be unique in a run. `None` uses `correctness`.
        field: A JMESPath that selects the part of a structured or JSON output to score. `None` scores the whole output.
        expected: A JMESPath to the reference that starts with `metadata`, `input` or `expected`, such as
            `"metadata.gold"`. `None` uses the case's own reference.
        threshold: The minimum score that passes. It overrides the judge's own pass or fail. With `None`, only choices
            of 1 and 0 pass or fail.

    Returns:
        A scorer whose `details` hold the choice, `inputTokens`, `outputTokens` and `cost`.

    Raises:
        InvalidArgumentError: An argument is invalid.

    Example:
        >>> ek.scorers.correctness(model="claude-haiku-4-5")
    """
    options = SpecOptions(name, field, threshold, expected)
    return _build_preset(
        "correctness",
        options,
        choices,
        sees,
        model=model,
        context=context,
        temperature=temperature,
        settings=settings,
        reuse=reuse,
    )


@validate_arguments
def faithfulness(
    *,
    model: NonEmptyStr | None = None,
    choices: Choices | None = None,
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
    """Have a model judge whether the context supports every claim of the output.

    This is `llm_judge` with a fixed rubric.

    Args:
        model: `provider/model`, or a bare `gpt-…` or `claude-…` name. `None` uses `EVALKIT_JUDGE_MODEL`, or else
            `openai/gpt-6-luna`.
        choices: The score of each choice. Scores of only 1 and 0 pass and fail, and other scores need a `threshold` for
            that. Scores outside 0 to 1 set the range. `None` means `{"faithful": 1, "unfaithful": 0}`.
        sees: The evidence that the model receives besides the output: any of `input`, `expected`, `context` and
            `metadata`. `thinking` keeps a reasoning model's thinking in the output. A case is skipped if the dataset
            lacks a listed reference or context, and a context that the app did not supply is a scorer error. `None`
            means the input and the context.
        context: A JMESPath to the context, such as `output.sources`, `metadata.passages` or `input.documents`. It adds
            `context` to `sees`. `None` uses the context in the trace.
        temperature: The sampling temperature, from 0 to 2. `None` uses 0 if the model accepts it.
        settings: Additional request fields, such as `{"max_tokens": 2000}`.
        reuse: Whether to reuse an earlier run's verdict for the same scorer version, endpoint, repeat and evidence. It
            does not affect the version.
        name: The scorer's name, which must be unique in a run. `None` uses `faithfulness`.
        field: A JMESPath that selects the part of a structured or JSON output to score. `None` scores the whole output.
        expected: A JMESPath to the reference, as for `llm_judge`. It is rejected unless `sees` lists `expected`.
        threshold: The minimum score that passes. It overrides the judge's own pass or fail. With `None`, only choices
            of 1 and 0 pass or fail.

    Returns:
        A scorer whose `details` hold the choice, `inputTokens`, `outputTokens` and `cost`.

    Raises:
        InvalidArgumentError: An argument is invalid.

    Example:
        >>> ek.scorers.faithfulness(field="answer", context="output.sources")
    """
    options = SpecOptions(name, field, threshold, expected)
    return _build_preset(
        "faithfulness",
        options,
        choices,
        sees,
        model=model,
        context=context,
        temperature=temperature,
        settings=settings,
        reuse=reuse,
    )


@validate_arguments
def answer_relevance(
    *,
    model: NonEmptyStr | None = None,
    choices: Choices | None = None,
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
    """Have a model judge whether the output addresses the input.

    This is `llm_judge` with a fixed rubric.

    Args:
        model: `provider/model`, or a bare `gpt-…` or `claude-…` name. `None` uses `EVALKIT_JUDGE_MODEL`, or else
            `openai/gpt-6-luna`.
        choices: The score of each choice. Scores of only 1 and 0 pass and fail, and other scores need a `threshold` for
            that. Scores outside 0 to 1 set the range. `None` means `{"relevant": 1, "partly relevant": 0.5,
            "irrelevant": 0}`.
        sees: The evidence that the model receives besides the output: any of `input`, `expected`, `context` and
            `metadata`. `thinking` keeps a reasoning model's thinking in the output. A case is skipped if the dataset
            lacks a listed reference or context, and a context that the app did not supply is a scorer error. `None`
            means the input.
        context: A JMESPath to the context, such as `output.sources`, `metadata.passages` or `input.documents`. It adds
            `context` to `sees`. `None` uses the context in the trace.
        temperature: The sampling temperature, from 0 to 2. `None` uses 0 if the model accepts it.
        settings: Additional request fields, such as `{"max_tokens": 2000}`.
        reuse: Whether to reuse an earlier run's verdict for the same scorer version, endpoint, repeat and evidence. It
            does not affect the version.
        name: The scorer's name, which must be unique in a run. `None` uses `answer_relevance`.
        field: A JMESPath that selects the part of a structured or JSON output to score. `None` scores the whole output.
        expected: A JMESPath to the reference, as for `llm_judge`. It is rejected unless `sees` lists `expected`.
        threshold: The minimum score that passes. It overrides the judge's own pass or fail. With `None`, only choices
            of 1 and 0 pass or fail.

    Returns:
        A scorer whose `details` hold the choice, `inputTokens`, `outputTokens` and `cost`.

    Raises:
        InvalidArgumentError: An argument is invalid.

    Example:
        >>> ek.scorers.answer_relevance(threshold=1)
    """
    options = SpecOptions(name, field, threshold, expected)
    return _build_preset(
        "answer_relevance",
        options,
        choices,
        sees,
        model=model,
        context=context,
        temperature=temperature,
        settings=settings,
        reuse=reuse,
    )


def _build_preset(
    kind: str, options: SpecOptions, choices: Choices | None, sees: EvidenceNames | None, **judge_arguments: Any
) -> Scorer:
    overrides = {key: value for key, value in {"choices": choices, "sees": sees}.items() if value is not None}
    arguments: dict[str, Any] = PRESETS[kind] | overrides | judge_arguments | options._asdict()
    arguments["name"] = options.name or kind
    return llm_judge(**arguments)

"""The direction of imported scores. A name that usually means lower is better requires a declared direction."""

import json
import re
from collections.abc import Mapping
from dataclasses import replace
from itertools import takewhile
from typing import Any

import polars as pl

from evalkit.errors import InvalidArgumentError
from evalkit.formats.importers.base import ImportedRun, is_pass_fail

_LOWER_IS_BETTER = re.compile(
    r"toxic\w*|hallucinat\w*|bias(ed)?|harm(s|ful\w*)?|unsafe|hate(ful)?|offensive\w*|profan\w*|insults?|threats?"
    r"|violen\w*|harass\w*|nsfw|obscen\w*|rude\w*|malicious\w*|stereotyp\w*|sycophan\w*|jailbr\w*|injection|attack|asr"
    r"|leak\w*|pii|risk|severity|violations?|refus(als?|ed)|contradict\w*|incorrect|wrong|invalid|irrelevan\w*|noise"
    r"|err(ors?)?|fail(s|ed|ures?)?|mistakes?|defects?|penalty|regret|loss|nll|perplexity|ppl|bpb|brier|ece|fpr|fnr"
    r"|wer|cer|ter|mse|rmse|mae|mape|fid|distance|divergence|latency|duration|cost|ttft"
)
_LOWER_IS_BETTER_PHRASE = re.compile(r"\b(bits per (byte|char\w*)|false (posi|nega)tives?|response time)\b")
_NEGATIONS = {"no", "non", "not", "without", "anti"}


class UndeclaredDirectionError(InvalidArgumentError):
    """An imported score may be lower-is-better, and its direction was not declared."""


def is_lower_is_better_name(name: str) -> bool:
    """Return whether a word of `name` usually denotes a quantity to minimize, and no word negates it."""
    words = [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]
    # A negation applies only to the words after it, so "wer_no_punctuation" is still an error rate.
    words = list(takewhile(lambda word: word not in _NEGATIONS, words))
    text = re.sub(r"\w+ free\b", "", " ".join(words))
    return any(map(_LOWER_IS_BETTER.fullmatch, text.split())) or bool(_LOWER_IS_BETTER_PHRASE.search(text))


def require_directions(source: str, undeclared: list[str], settings: Mapping[str, dict[str, Any]]) -> None:
    """Raise if `undeclared` names any score. The suggested `scores=` keeps the existing `settings`."""
    if not undeclared:
        return
    suggestion = dict(settings) | {name: settings.get(name, {}) | {"higher_is_better": False} for name in undeclared}
    raise UndeclaredDirectionError(
        f"{source}: lower is usually better for a score named {', '.join(map(json.dumps, undeclared))}, and the source "
        f"states no direction. Declare it with scores={suggestion!r} (--scores '{json.dumps(suggestion)}'), or set "
        "higher_is_better to true if higher is better."
    )


def apply_directions(source: str, run: ImportedRun, directions: Mapping[str, bool]) -> ImportedRun:
    """Set `higher_is_better` on the scores of another tool's log, from `directions`, which is keyed by score name."""
    specs = run.record.plan.scorers
    undeclared = [spec.name for spec in specs if spec.name not in directions and is_lower_is_better_name(spec.name)]
    require_directions(source, undeclared, {name: {"higher_is_better": value} for name, value in directions.items()})
    specs = tuple(spec.replace(higher_is_better=directions.get(spec.name, True)) for spec in specs)
    if not (slots := [slot for slot, spec in enumerate(specs) if not spec.higher_is_better]):
        return run
    passed = pl.when(is_pass_fail().over("slot")).then(pl.col("score") == 0)
    scores = run.scores.with_columns(passed=pl.when(pl.col("slot").is_in(slots)).then(passed).otherwise("passed"))
    return replace(run, record=run.record.replace(plan=run.record.plan.replace(scorers=specs)), scores=scores)

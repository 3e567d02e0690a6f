"""A score's scale as one sheet cell: `from 1 to 5; lower is better; version 3f9a…`."""

import re
from typing import Any

from evalkit.definitions.runs import ScorerSpec

_NUMBER = r"-?\d+(?:\.\d+)?(?:e[+-]\d+)?"
_SCALE = rf"(?:from ({_NUMBER}) to ({_NUMBER})|no range); (higher|lower) is better(?:; version (\S+))?(; labels)?"


def format_scale(spec: ScorerSpec) -> str:
    range_text = (
        "from {} to {}".format(*(repr(bound).removesuffix(".0") for bound in spec.range)) if spec.range else "no range"
    )
    version = f"; version {spec.version}" if spec.version else ""
    labels = "; labels" if spec.settings.get("labels") else ""
    return f"{range_text}; {'higher' if spec.higher_is_better else 'lower'} is better{version}{labels}"


def parse_scale(text: str) -> dict[str, Any] | None:
    """Return the `ScorerSpec` fields that `text` states, or None if it is not a scale."""
    if not (match := re.fullmatch(_SCALE, text)):
        return None
    low, high, direction, version, labels = match.groups()
    fields = {"range": low and (float(low), float(high)), "higher_is_better": direction == "higher", "version": version}
    return fields | ({"settings": {"labels": True, "range": fields["range"]}} if labels else {})

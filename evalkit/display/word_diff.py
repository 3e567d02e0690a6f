"""A word-level diff."""

import re

from evalkit.display.formatting import sanitize_text

DiffSegment = tuple[str, bool]
"""A substring, and whether the other text lacks it."""

# Scripts without spaces between words are compared character by character.
_TOKEN = re.compile(r"[\u2e80-\u9fff]|[^\W\u2e80-\u9fff]+|\s+|.", re.DOTALL)
_CONTEXT_LENGTH = 12


def compute_word_diff(before: str, after: str) -> tuple[list[DiffSegment], list[DiffSegment]]:
    """Split both texts into segments. The segments of each concatenate to `sanitize_text` of that text."""
    from rapidfuzz.distance import Indel

    old, new = _TOKEN.findall(sanitize_text(before)), _TOKEN.findall(sanitize_text(after))
    left: list[DiffSegment] = []
    right: list[DiffSegment] = []
    opcodes = Indel.opcodes(old, new).as_list()
    for index, (tag, old_start, old_end, new_start, new_end) in enumerate(opcodes):
        texts = "".join(old[old_start:old_end]), "".join(new[new_start:new_end])
        # Whitespace between two changes counts as changed, so that a changed phrase stays one segment.
        is_changed = tag != "equal" or (texts[0].isspace() and 0 < index < len(opcodes) - 1)
        for segments, text in zip((left, right), texts, strict=True):
            if segments and segments[-1][1] == is_changed:
                segments[-1] = segments[-1][0] + text, is_changed
            elif text:
                segments.append((text, is_changed))
    return left, right


def trim_common_prefix(before: str, after: str) -> tuple[str, str]:
    """Remove most of the common prefix, so that a short excerpt of each text includes the first difference."""
    from rapidfuzz.distance import Prefix

    prefix_length = Prefix.similarity(before, after)
    if before == after or (start := before.rfind(" ", 0, max(prefix_length - _CONTEXT_LENGTH, 0))) < _CONTEXT_LENGTH:
        return before, after
    return f"…{before[start:]}", f"…{after[start:]}"

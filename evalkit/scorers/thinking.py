"""Separation of a reasoning model's answer from the thinking that it returns in the same text."""

import re

import msgspec

_TAG_NAME = r"(?:(?:seed:)?think|thinking|thought)"
_OPENING = rf"<{_TAG_NAME}>|\[think\]|◁think▷|<\|begin_of_thought\|>|<\|channel\|>analysis<\|message\|>"
_CLOSING = rf"</{_TAG_NAME}>|\[/think\]|◁/think▷|<\|end_of_thought\|>|<\|channel\|>final<\|message\|>"

THINKING_TAG = rf"(?i){_OPENING}|{_CLOSING}"
"""A pattern, valid in `re` and in polars. `strip_thinking` changes only text that contains a match."""

_TAG = re.compile(rf"(?P<opening>{_OPENING})|{_CLOSING}", re.IGNORECASE)
_CLOSING_TAG = re.compile(_CLOSING, re.IGNORECASE)


def strip_thinking(text: str) -> str:
    """Remove a reasoning model's thinking from its reply.

    Thinking is a closed block such as `<think>...</think>`, an unclosed block that a token limit truncated, or the
    text before a closing tag whose opening tag was part of the chat template. A tag that the reply only quotes, in
    backticks or in a JSON string, is preserved.

    Args:
        text: The reply.

    Returns:
        The answer without surrounding whitespace, or `text` unchanged if it contains no thinking.
    """
    if not _TAG.search(text) or _is_json(text):
        return text
    answer_parts: list[str] = []
    answer_start = search_start = 0
    while tag := _TAG.search(text, search_start):
        search_start = tag.end()
        if text[tag.start() - 1 : tag.start()] == "`" == text[tag.end() : tag.end() + 1]:
            continue
        is_first_block = answer_start == 0
        if not tag["opening"]:
            if not is_first_block:
                continue
            answer_start = tag.end()
        else:
            preceding = text[answer_start : tag.start()]
            closing = _CLOSING_TAG.search(text, tag.end())
            if closing is None and preceding.rstrip(" \t")[-1:] not in ("", "\n", ".", "!", "?"):
                break  # An unclosed tag in the middle of a sentence is a mention of the tag.
            answer_parts.append(preceding)
            answer_start = search_start = closing.end() if closing else len(text)
        if is_first_block and _is_json(text[answer_start:]):
            break
    return "".join([*answer_parts, text[answer_start:]]).strip() if answer_start else text


def _is_json(text: str) -> bool:
    """Whether `text` is one JSON value, with or without a code fence."""
    try:
        msgspec.json.decode(text.strip().strip("`").removeprefix("json"), type=msgspec.Raw)
    except (msgspec.DecodeError, RecursionError, UnicodeError):
        return False
    return True

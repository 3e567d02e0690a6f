"""Blocks of a `PromptDiff`."""

from evalkit.analysis.results.prompt_diff import PromptDiff
from evalkit.display.blocks import Block, Code, Paragraph


def build_prompt_diff_blocks(diff: PromptDiff) -> list[Block]:
    if text := diff.text:
        return [Code(text, is_diff=True)]
    return [Paragraph(f"{diff.before.label} and {diff.after.label} have the same messages, model and settings.")]

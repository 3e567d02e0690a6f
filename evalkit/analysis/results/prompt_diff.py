"""The `PromptDiff` result: the difference between two versions of a prompt."""

import difflib
from typing import Any

from evalkit.analysis.rendering import Blocks, Displayable, display
from evalkit.prompts.prompt import Prompt


class PromptDiff(Displayable):
    """The difference between two versions of a prompt. Get it from `ws.prompts.diff`. The constructor is internal.

    Args:
        before: The old version.
        after: The new version.
    """

    def __init__(self, before: Prompt, after: Prompt) -> None:
        self.before = before
        """The old version."""
        self.after = after
        """The new version."""

    @property
    def text(self) -> str:
        """The unified diff, which is empty if the versions are equal."""
        before, after = (str(prompt).split("\n") for prompt in (self.before, self.after))
        return "\n".join(difflib.unified_diff(before, after, self.before.label, self.after.label, lineterm=""))

    def to_dict(self) -> dict[str, Any]:
        """Return the difference as JSON-compatible data.

        Returns:
            The keys `before`, `after` and `text`.
        """
        return {"before": self.before.to_dict(), "after": self.after.to_dict(), "text": self.text}

    def _build_blocks(self) -> Blocks:
        return display.build_prompt_diff_blocks(self)

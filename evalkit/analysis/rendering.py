"""The only import from `analysis` into the higher `display` layer, whose functions load on first use."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, TypeAlias

from evalkit import display

if TYPE_CHECKING:
    from evalkit.display.blocks import Block

__all__ = ["Blocks", "Displayable", "display"]

Blocks: TypeAlias = "list[Block]"


class Displayable(ABC):
    """A result object that renders as text in a terminal and as static HTML in a notebook."""

    @abstractmethod
    def _build_blocks(self) -> Blocks:
        """Return the content that every renderer shows."""

    def __repr__(self) -> str:
        return display.render_text(self)

    def _repr_html_(self) -> str:
        return display.render_html(self)

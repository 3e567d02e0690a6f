"""The chart theme. It is applied per chart, so it does not affect the user's other Altair charts."""

import re
import textwrap
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, cast

import altair as alt
import polars as pl
from altair.utils import update_nested

from evalkit.display.blocks import Chart
from evalkit.display.formatting import sanitize_line, truncate_text
from evalkit.display.renderers.html import render_html_fragment
from evalkit.errors import InvalidArgumentError, format_list

# Colour-blind readers can distinguish blue from orange, and mid tones are legible on white and on black.
GOOD_COLOR, BAD_COLOR, NEUTRAL_COLOR, TEXT_COLOR = "#1c7fd6", "#e0561b", "#9aa0a8", "#7b7f87"
WIDTH = 440
TOOLTIP_ENCODINGS: dict[str, Any] = {"tooltip": alt.Tooltip("tip:N"), "description": alt.Description("tip:N")}
"""Encodings that make a `tip` column each mark's tooltip."""

_COLORS = {"better": GOOD_COLOR, "improved": GOOD_COLOR, "worse": BAD_COLOR, "regressed": BAD_COLOR}
_INDEPENDENT_SCALES: dict[str, Any] = dict.fromkeys(("color", "opacity", "size", "xOffset"), "independent")
_GRID_COLOR = "#88888833"
_GUIDE_CONFIG = {
    "labelColor": TEXT_COLOR,
    "titleColor": TEXT_COLOR,
    "labelFontSize": 12,
    "titleFontSize": 12,
    "titleFontWeight": "normal",
}
_TITLE_CONFIG = {
    "color": TEXT_COLOR,
    "subtitleColor": TEXT_COLOR,
    "anchor": "start",
    "fontSize": 14,
    "offset": 12,
    "subtitlePadding": 5,
}


def build_label_options(max_length: int) -> dict[str, Any]:
    """Return axis or legend options that truncate labels. Vega's own limit can split an emoji, and rendering fails."""
    return {
        "labelLimit": 0,
        "labelExpr": f"replace(datum.label, regexp('^(.{{{max_length - 1}}}).{{2,}}', 'u'), '$1…')",
    }


_CONFIG = {
    "background": "transparent",
    "font": "Arial, Helvetica, sans-serif",
    "view": {"stroke": None},
    "title": _TITLE_CONFIG,
    "axis": {**_GUIDE_CONFIG, "gridColor": _GRID_COLOR, "domain": False, "ticks": False, "labelPadding": 6},
    "axisDiscrete": {**build_label_options(40), "maxExtent": 600},
    "legend": {**_GUIDE_CONFIG, "orient": "bottom"},
    "text": {"color": TEXT_COLOR, "fontSize": 12},
}


def escape_label(text: str, max_length: int | None = None) -> str:
    """Truncate `text`, and insert a word joiner after `<`: Altair embeds labels in a script element unescaped."""
    return re.sub("<(?=[/!a-zA-Z])", "<\u2060", sanitize_line(truncate_text(text, max_length)))


def create_chart(frame: pl.DataFrame) -> alt.Chart:
    """Create a chart with the rows of `frame` inline, and their strings escaped."""
    frame = frame.with_columns(pl.col(pl.Float64).fill_nan(None))
    values = [
        {name: escape_label(value) if isinstance(value, str) else value for name, value in row.items()}
        for row in frame.iter_rows(named=True)
    ]
    return alt.Chart(alt.InlineData(values=values))


def build_ordered_scale(labels: Any) -> alt.Scale:
    return alt.Scale(domain=[escape_label(label) for label in dict.fromkeys(labels)])


def build_verdict_color(field: str, verdicts: Any, *, legend: bool = True) -> alt.Color:
    """Return a colour encoding for `field`, which contains verdicts or changes."""
    domain = sorted(set(verdicts))
    scale = alt.Scale(domain=domain, range=[_COLORS.get(verdict, NEUTRAL_COLOR) for verdict in domain])
    return alt.Color(f"{field}:N", scale=scale, legend=alt.Legend(title=None) if legend else None)


def stack_panels(panels: Sequence[Any]) -> Any:
    return panels[0] if len(panels) == 1 else alt.vconcat(*panels, spacing=18)


def finalize_chart(chart: Any, title: str, subtitle: str = "") -> alt.TopLevelMixin:
    """Add the title, which states the chart's finding, and apply the theme."""
    lines = [textwrap.wrap(escape_label(text, 240), width) for text, width in ((title, 72), (subtitle, 92))]
    return _apply_theme(chart.properties(title=alt.Title(lines[0], subtitle=lines[1] or alt.Undefined)))


def _apply_theme(chart: Any) -> alt.TopLevelMixin:
    object.__setattr__(chart, "__class__", _create_themed_class(chart.__class__))
    return cast("alt.TopLevelMixin", chart)


@cache
def _create_themed_class(chart_class: Any) -> type:
    """Create a subclass that adds the theme on serialization, since Altair cannot combine charts with a config."""

    def to_dict(chart: Any, *args: Any, **options: Any) -> Any:
        spec = chart_class.to_dict(chart, *args, **options)
        if (options.get("context") or {}).get("top_level", True):
            spec["config"] = update_nested(_CONFIG, spec.get("config", {}), copy=True)
        return spec

    def build_mimebundle(chart: Any, *args: Any, **options: Any) -> Any:
        # The default renderer loads scripts from a CDN, so it renders nothing offline.
        if alt.renderers.active != "default":
            return chart_class._repr_mimebundle_(chart, *args, **options)
        return {"text/html": render_html_fragment([Chart(lambda: chart)]), "text/plain": repr(chart)}

    concat_operators = {
        "__or__": lambda chart, other: _apply_theme(alt.hconcat(chart, other).resolve_scale(**_INDEPENDENT_SCALES)),
        "__and__": lambda chart, other: _apply_theme(alt.vconcat(chart, other).resolve_scale(**_INDEPENDENT_SCALES)),
    }
    return type(
        chart_class.__name__,
        (chart_class,),
        {"to_dict": to_dict, "_repr_mimebundle_": build_mimebundle, **concat_operators},
    )


def get_chart_builder(
    builders: Mapping[str, Callable[..., alt.TopLevelMixin]], kind: str
) -> Callable[..., alt.TopLevelMixin]:
    if kind not in builders:
        raise InvalidArgumentError(f'kind="{kind}" is not a chart kind. The kinds are {format_list(list(builders))}.')
    return builders[kind]

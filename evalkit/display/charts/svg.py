"""Rendering of a chart as inline SVG."""

import re
from typing import Any

_DESCRIBED_MARK = re.compile(r'<(path|line|rect) (aria-label="([^"]*)"[^<>]*?)/>')


def render_svg(chart: Any) -> str:
    """Render `chart` as SVG. Each mark's description becomes a `<title>`, a tooltip that needs no script."""
    import vl_convert

    svg = vl_convert.vegalite_to_svg(chart.to_dict(validate=False), allowed_base_urls=[])
    return _DESCRIBED_MARK.sub(r"<\1 \2><title>\3</title></\1>", svg)

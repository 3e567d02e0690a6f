"""Altair charts. Each embeds only aggregated rows, so its size does not depend on the case count."""

from evalkit.display.charts.comparisons import build_comparison_chart, build_versions_chart
from evalkit.display.charts.grids import build_confusion_chart, heat_map
from evalkit.display.charts.runs import build_ranking_chart, build_run_chart
from evalkit.display.charts.trends import build_trend_chart

__all__ = [
    "build_comparison_chart",
    "build_confusion_chart",
    "build_ranking_chart",
    "build_run_chart",
    "build_trend_chart",
    "build_versions_chart",
    "heat_map",
]

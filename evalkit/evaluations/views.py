"""Display blocks for an `EvaluationResult`."""

from evalkit.analysis.gates.checks import format_distinct_value
from evalkit.display.blocks import Block, KeyValueList, Paragraph, Table, build_table_section
from evalkit.display.views.gate import build_worst_cases_section
from evalkit.evaluations.results import EvaluationResult


def build_evaluation_result_blocks(result: EvaluationResult) -> list[Block]:
    """Return the outcome, the metric table, the failures and the worst cases."""
    outcome = "succeeded" if result.success else "did not succeed"
    score = format_distinct_value(result.score, result.threshold)
    duration_ms = result.execution_time
    return [
        Paragraph(
            f"{result.name} {outcome}: {score}, {result.band}.", "good" if result.success else "bad", is_headline=True
        ),
        *(Paragraph(reason, "bad") for reason in result.reasons),
        *(Paragraph(note, "warn") for note in result.notes),
        Paragraph(result.advice),
        KeyValueList(
            {"run": result.run.label, "threshold": result.threshold, "time": duration_ms and f"{duration_ms:,.0f} ms"}
        ),
        Table(result.metric_results),
        *build_table_section("Failures", result.failures),
        *([] if result.success and result.band == "Excellent" else build_worst_cases_section(result.worst_cases(5))),
    ]

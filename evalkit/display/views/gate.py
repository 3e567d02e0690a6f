"""Blocks, JUnit XML and report files of a `Gate`."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import polars as pl

from evalkit.analysis.gates.gate import Gate
from evalkit.display import dispatch, pages
from evalkit.display.blocks import Block, Heading, Paragraph, Table
from evalkit.display.views.case import drop_null_columns
from evalkit.errors import InvalidArgumentError

_INVALID_XML_CHARACTERS = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")
_TEXT_RENDERERS: dict[str, Callable[[Gate], str]] = {
    ".xml": lambda gate: render_junit(gate),
    ".txt": dispatch.render_text,
}


def build_gate_blocks(gate: Gate) -> list[Block]:
    passed_messages = gate.checks.filter("passed", pl.col("condition") != "finished")["message"]
    return [
        Paragraph(gate.headline, "good" if gate.passed else "bad", is_headline=True),
        *(Paragraph(f"✗ {reason}", "bad") for reason in gate.reasons),
        *(Paragraph(f"✓ {message}") for message in passed_messages),
        *(Paragraph(note, "muted") for note in gate.notes),
        *build_worst_cases_section(gate.worst_cases()),
    ]


def build_worst_cases_section(cases: pl.DataFrame) -> list[Block]:
    """Return a table of `cases`, without null columns and with only the first line of each error."""
    cases = cases.with_columns(pl.col("error").str.extract(r"^(.*)"))
    return [Heading("Worst cases"), Table(drop_null_columns(cases), max_cell_length=160)] if cases.height else []


def render_junit(gate: Gate) -> str:
    """Render `gate` as JUnit XML, with one test case per check."""
    checks, worst_cases_text = gate.checks, dispatch.render_text(build_worst_cases_section(gate.worst_cases()))
    counts = {"tests": str(checks.height), "failures": str(len(gate.reasons)), "errors": "0"}
    root = ElementTree.Element("testsuites", counts)
    suite = _add_element(root, "testsuite", name=f"evalkit gate: {gate.run.label}", **counts)
    for check in checks.iter_rows(named=True):
        name = check["condition"] if check["scorer"] is None else f"{check['condition']}: {check['scorer']}"
        case = _add_element(suite, "testcase", classname="evalkit.gate", name=name)
        if check["passed"]:
            _add_element(case, "system-out", check["message"])
        else:
            _add_element(case, "failure", f"{check['message']}\n\n{worst_cases_text}", message=check["message"])
    ElementTree.indent(root)
    return '<?xml version="1.0" encoding="utf-8"?>\n' + ElementTree.tostring(root, encoding="unicode") + "\n"


def validate_gate_report_path(path: Path) -> None:
    if path.suffix.lower() not in (*_TEXT_RENDERERS, ".md", ".json", ".html"):
        raise InvalidArgumentError(
            f"The report path {path} has an unsupported extension. Use .xml (JUnit), .md, .json, .html or .txt."
        )


def write_gate_report(gate: Gate, path: Path) -> Path:
    validate_gate_report_path(path)
    if render := _TEXT_RENDERERS.get(path.suffix.lower()):
        return pages.write_text(path, render(gate))
    return pages.write_page(gate, path, "evalkit gate")


def _add_element(parent: ElementTree.Element, tag: str, text: str = "", /, **attributes: Any) -> ElementTree.Element:
    element = ElementTree.SubElement(
        parent, tag, {key: _INVALID_XML_CHARACTERS.sub("\ufffd", value) for key, value in attributes.items()}
    )
    element.text = _INVALID_XML_CHARACTERS.sub("\ufffd", text) or None
    return element

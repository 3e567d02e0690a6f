"""The options of the commands that read a table."""

from dataclasses import asdict, dataclass
from typing import Annotated, Any, Literal

from cyclopts import Parameter

from evalkit.cli.options import omit_none, parse_json_argument


@Parameter(name="*", group="Reading a table")
@dataclass(frozen=True)
class CaseTableOptions:
    id: str | None = None
    """The column of case IDs. "" derives the IDs from the inputs."""
    input: list[str] | None = None
    """The input column, or a path such as doc.question. Repeat it to make an object of several columns."""
    expected: list[str] | None = None
    """The reference column. Repeat it for several acceptable answers."""
    split: str | None = None
    """The delimiter between several acceptable answers in one cell."""
    any_of: bool = False
    """Read a reference that is a list as several acceptable answers."""
    sheet: str | None = None
    """A workbook's sheet, by name or number."""
    header: str | None = None
    """The header's line number; "none"; or column names for a file with no header, such as input,expected."""
    separator: str | None = None
    """The cell separator: one character, or "tab"."""
    quoted: Annotated[bool, Parameter(negative="--no-quoted")] = True
    """Whether quotation marks enclose cells."""
    encoding: str | None = None
    """The text encoding, such as utf-8 or cp1252."""
    records: str | None = None
    """The JMESPath of the rows in a JSON or YAML document."""
    file_format: Literal["csv", "tsv", "json", "jsonl", "yaml"] | None = None
    """The format of a file whose extension is missing or misleading."""

    def to_keywords(self) -> dict[str, Any]:
        """Return the keyword arguments of the corresponding Python method."""
        keywords = omit_none(asdict(self))
        keywords |= {name: keywords[name][0] for name in ("input", "expected") if len(keywords.get(name, ())) == 1}
        if (header := self.header) is not None:
            keywords["header"] = header != "none" and (int(header) if header.isdecimal() else header.split(","))
        return keywords


@Parameter(name="*", group="Reading a table")
@dataclass(frozen=True)
class ResultTableOptions(CaseTableOptions):
    output: str | None = None
    """The output column."""
    repeat: str | None = None
    """The column that distinguishes the repeats of a case."""
    error: str | None = None
    """The column that holds the error of a failed call."""
    scores: list[str] | None = None
    """A column of scores, or JSON with ranges, such as '{"helpful": [1, 5]}'. Repeatable."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark in columns of scores."""
    summary_rows: int | None = None
    """The number of trailing rows that are sums or means, not cases."""

    def to_keywords(self) -> dict[str, Any]:
        score_columns: dict[str, Any] = {}
        for text in self.scores or ():
            score_columns |= parse_json_argument(text, "--scores") if text.startswith("{") else {text: None}
        return super().to_keywords() | ({"scores": score_columns} if score_columns else {})


DEFAULT_CASE_TABLE = CaseTableOptions()
DEFAULT_RESULT_TABLE = ResultTableOptions()

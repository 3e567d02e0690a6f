"""Each file variant yields the same cases as a clean file, or an error that states the fix."""

import csv
import datetime as dt
import gzip
import io
import json
import random
import warnings
import zipfile
from pathlib import Path

import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import evalkit as ek

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

HEADER = ["id", "input", "expected", "kind"]
ROWS = [
    ["1", "Où est le café, s’il vous plaît?", "Là", "faq"],
    ["2", 'The 27" monitor; it is | broken', "007", "bug"],
    ["3", "two\nlines", "18", "faq"],
]
RECORDS = [dict(zip(HEADER, row, strict=True)) for row in ROWS]


def format_delimited(rows=(HEADER, *ROWS), separator=",", end="\n", **dialect):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator=end, **dialect).writerows(rows)
    return text.getvalue()


def format_jsonl(records=RECORDS):
    return "".join(json.dumps(record) + "\n" for record in records)


def write_file(name, content):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


def write_workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save("book.xlsx")
    return "book.xlsx"


def read_column(ws, source, column="input", **options):
    return ws.datasets.add("d", source, **options).cases[column].to_list()


FILE_VARIANTS = {
    "plain.csv": format_delimited(),
    "semicolons.csv": format_delimited(separator=";"),
    "pipes.csv": format_delimited(separator="|"),
    "tabs.tsv": format_delimited(separator="\t"),
    "tabs.txt": format_delimited(separator="\t").encode("utf-16"),
    "mark.csv": format_delimited().encode("utf-8-sig"),
    "windows.csv": format_delimited(end="\r\n").encode("cp1252"),
    "quoted.csv": format_delimited(quoting=csv.QUOTE_ALL),
    "headers.csv": format_delimited([[" ID", "Input ", "Expected Output", "kind "], *ROWS]),
    "gaps.csv": format_delimited([[], HEADER, ROWS[0], [], [""] * 4, *ROWS[1:], [" "]]),
    "title.csv": format_delimited([["Tickets, May"], ["Exported", "today"], [], HEADER, *ROWS], ";"),
    "trailing.csv": format_delimited([[*row, ""] for row in (HEADER, *ROWS)]),
    "columns.csv": format_delimited([row[::-1] for row in (HEADER, *ROWS)]),
    "joined.csv": format_delimited([HEADER, ROWS[0], HEADER, *ROWS[1:]]),
    "chat.csv": f"```csv\n{format_delimited()}```\n",
    "packed.CSV.gz": gzip.compress(format_delimited().encode()),
    "rows.jsonl": "\n" + format_jsonl().replace("\n", "\r\n\n"),
    "rows.json": format_jsonl(),
    "rows.jsonl.gz": gzip.compress(format_jsonl().encode("utf-8-sig")),
    "printed.jsonl": "\n".join(json.dumps(record, indent=2) for record in RECORDS),
    "array.jsonl": json.dumps(RECORDS),
    "wrapped.json": json.dumps({"authors": [{"name": "x"}], "data": RECORDS}, indent=1),
    "keyed.json": json.dumps({row[0]: dict(zip(HEADER[1:], row[1:], strict=True)) for row in ROWS}),
    "columns.json": json.dumps(pl.DataFrame(RECORDS).to_dict(as_series=False)),
    "pandas.json": pd.DataFrame(RECORDS).to_json(),
    "flow.yaml": json.dumps({"cases": RECORDS}),
    "nameless": format_jsonl(),
}


@pytest.mark.parametrize("name", FILE_VARIANTS)
def test_add_gives_same_version_for_file_variants(ws, name):
    assert (
        ws.datasets.add("file", write_file(name, FILE_VARIANTS[name])).version_id
        == ws.datasets.add("d", RECORDS).version_id
    )


def test_add_gives_same_version_for_frames_workbooks_and_parquet(ws):
    frame = pl.DataFrame(RECORDS)
    frame.write_parquet("cases[1].parquet")
    typed = [["Title"], [], HEADER, [1, *ROWS[0][1:]], [2.0, *ROWS[1][1:]], [3, ROWS[2][1], 18, "faq"]]
    sources = [
        *(frame, frame.lazy(), frame.to_dict(as_series=False), pa.Table.from_pylist(RECORDS), iter(RECORDS)),
        pd.DataFrame(RECORDS).astype({"id": float}).set_index("id"),
        Path("cases[1].parquet"),
        write_workbook(Notes=[["Read me"], ["first"]], Cases=typed),
    ]
    assert {ws.datasets.add("d", value).version_id for value in sources} == {ws.datasets.add("d", RECORDS).version_id}


@pytest.mark.parametrize("name", ["a.csv", "a.yaml"])
def test_add_does_not_infer_types_from_text(ws, name):
    typed = ["007", "N/A", "NULL", "1e5", "TRUE", "no", "12:30", "2024-01-02", "0x1F", "1_000", "+1"]
    typed += ["null", "1.50", " 5 ", "#7", "'a'"] * (name == "a.csv")
    content = "input\n" + "\n".join(typed) if name == "a.csv" else "".join(f"- input: {value}\n" for value in typed)
    received = []
    ws.run(received.append, ws.datasets.add("d", write_file(name, content)), concurrency=1)
    assert received == typed


def test_add_round_trips_random_csv_cells(ws):
    rng = random.Random(1)
    for separator in ",;\t|" * 5:
        rows = [
            ["x" + "".join(rng.choices("a ,;\t|\"'\n\r#é😀\\", k=8)) for _ in "ab"] for _ in range(rng.randint(1, 9))
        ]
        dataset = ws.datasets.add(
            "d", write_file("a.csv", format_delimited([["input", "expected"], *rows], separator, "\r\n"))
        )
        assert [list(row) for row in dataset.cases.select("input", "expectedOutput").rows()] == rows


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("José Müller, 5 €", "cp1252"),
        ("Não há informação", "cp1252"),
        ("Zażółć gęślą jaźń", "cp1250"),
        ("Привет, как дела", "cp1251"),
        ("今日は天気がいいですね", "cp932"),
        ("é", "utf-8"),
        ("already \ufffd damaged", "utf-8"),
    ],
)
def test_add_detects_encoding_and_warns_unless_utf8(ws, text, encoding):
    name = write_file("a.csv", format_delimited([["id", "input"], ["x", text]]).encode(encoding))
    with warnings.catch_warnings(record=True, action="always") as caught:
        assert read_column(ws, name) == [text]
    assert ["encoding=" in str(value.message) for value in caught] == [True] * (encoding != "utf-8")


def test_add_detects_encoding_when_non_ascii_text_appears_late(ws):
    content = format_delimited(
        [["id", "input"], *([n, "the same plain words again"] for n in range(40_000)), ["x", "Привет"]]
    )
    assert read_column(ws, write_file("a.csv", content))[-1] == "Привет"
    with pytest.warns(UserWarning, match="read as cp1251"):
        assert read_column(ws, write_file("a.csv", content.encode("cp1251")))[-1] == "Привет"
    assert read_column(ws, "a.csv", encoding="cp1251")[-1] == "Привет"
    with pytest.raises(ek.EvalkitError, match="line 40002: this is not utf-8 text.*encoding="):
        read_column(ws, "a.csv", encoding="utf-8")


def test_add_reads_file_without_header(ws):
    name = write_file("a.tsv", "What is 2, plus 2?\t4\nAnd 3, plus 3?\t6\n")
    assert read_column(ws, name, "expectedOutput", header=["input", "expected"]) == ["4", "6"]
    assert read_column(ws, name, header=False, input="2") == ["4", "6"]


@pytest.mark.parametrize("separator", ",;\t")
def test_add_reads_long_cells_containing_other_separators(ws, separator):
    texts = [
        f"Answer {n}, in short:\n" + "| a | b, c | d; e |\n" * line_count
        for n, line_count in enumerate([500, 150_000, 3])
    ]
    assert (
        read_column(ws, write_file("a.csv", format_delimited([["id", "input"], *enumerate(texts)], separator))) == texts
    )


def test_add_warns_about_detected_separator_without_header(ws):
    with pytest.warns(UserWarning, match="split at ';'.*separator="):
        assert read_column(ws, write_file("a.csv", "a;1\nb;2\n"), header=["input", "expected"]) == ["a", "b"]


@pytest.mark.parametrize("texts", [["Hello, you", "Hi,"], ["Dear Ann,", "Hi,"]])
def test_add_preserves_punctuation_in_single_column_file(ws, texts):
    assert read_column(ws, write_file("a.csv", "input\nselect 1;\nselect 2;\n")) == ["select 1;", "select 2;"]
    name = write_file("a.csv", "input\n" + "\n".join(texts))
    with pytest.raises(ek.EvalkitError, match='the header has 1.*separator="tab"'):
        read_column(ws, name)
    assert read_column(ws, name, separator="tab") == texts


def test_add_strips_spaces_after_separators_only_if_header_has_them(ws):
    assert read_column(ws, write_file("a.csv", 'id, input\n1, "a, b"\n')) == ["a, b"]
    assert read_column(ws, write_file("a.csv", "id,input\n1, Yes\n")) == [" Yes"]


def test_add_accepts_key_that_first_appears_in_later_batch(ws):
    records = [{"id": n, "input": n} for n in range(10_050)] + [{"id": "z", "input": "z", "expected": 1, "late": None}]
    rows = ws.datasets.add("d", write_file("a.jsonl", format_jsonl(records))).cases.select("expectedOutput", "metadata")
    assert (rows.row(0), rows.row(-1)) == ((None, "{}"), ("1", '{"late":null}'))


def test_add_reads_workbook_cells_as_displayed(ws):
    expected_texts = {
        1e-12: "1e-12",
        0.1 + 0.2: "0.3",
        True: "TRUE",
        dt.date(2024, 1, 2): "2024-01-02",
        "#N/A": "#N/A",
        7: "007",
    }
    book = openpyxl.load_workbook(write_workbook(Cases=[["input"], *([value] for value in expected_texts)]))
    book.active["A7"].number_format = "000"
    book.save("book.xlsx")
    assert read_column(ws, "book.xlsx") == list(expected_texts.values())


def test_add_requires_sheet_when_several_match(ws):
    name = write_workbook(Train=[["input"], ["a"]], Test=[["input"], ["b"]])
    with pytest.raises(ek.EvalkitError, match="several sheets: Train, Test. Pass sheet="):
        read_column(ws, name)
    assert read_column(ws, name, sheet="Test") == read_column(ws, name, sheet=2) == ["b"]


def test_add_selects_nested_field_by_path(ws):
    name = write_file("a.json", json.dumps({"a": {"b": [{"doc": {"q": "Why?"}, "refs": [{"the text": "So."}]}]}}))
    dataset = ws.datasets.add("d", name, records="a.b", input="doc.q", expected='refs[0]."the text"')
    assert dataset.cases.select("input", "expectedOutput").row(0) == ("Why?", "So.")
    with pytest.raises(ek.EvalkitError, match='No row of a.json has a value at "doc.question"'):
        ws.datasets.add("d", name, records="a.b", input="doc.question")


def test_add_warns_about_empty_inputs_and_skipped_lines(ws):
    name = write_file("a.csv", "Title\nid,input\n1,a\n2,\n3, \n")
    with pytest.warns(UserWarning, match="empty input on lines 4, 5. Such rows are kept"):
        assert read_column(ws, name) == ["a", "", " "]
    with pytest.warns(UserWarning, match="the header is on line 2; 1 line above it left out"):
        assert read_column(ws, name, skip_empty=True) == ["a"]


ALIASES = "a0: &a0 [x, x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}]\n" for n in range(30))
INVALID_FILES = [
    ("a.csv", "question,answer\na,b\n", 'no column "input".*question, answer.*header=False'),
    ("a.csv", 'id,input\n1,"a\nb"\n2,c\n1,d\n', r"ids more than once: 1 \(lines 2, 5\)"),
    ("a.csv", "id,input\n1,a\n,b\n", 'no "id" on line 3'),
    ("a.csv", "id,input\n1,a\n2,b,c\n", "line 3: there are 3 cells, and the header has 2"),
    ("a.csv", 'id,input\n1,"a\n2,b\n', "line 2: a cell starts with a quotation mark.*quoted=False"),
    ("a.csv", "input,x,x\na,b,c\n", 'the header "x" in columns 2, 3'),
    ("a.csv", "id,input\n", "has no rows"),
    ("a.csv", "", "has no rows"),
    ("a.csv", "input," * 3000 + "\na", "over 2,000 columns"),
    ("a.csv.gz", gzip.compress(b"input\n" * 999)[:-20], "damaged or unfinished gzip"),
    ("a.jsonl", '{"input": 1}\n\n{"input": \n', "line 3, column 9: this is not valid JSON"),
    ("a.jsonl", '{"input": 1}\n[2]\n', "line 2: a row must be an object"),
    ("a.json", '{"7": {"input": 1}, "7": {"input": 2}}', "ids more than once: 7"),
    ("a.json", '{"train": [{"input": 1}], "test": [{"input": 2}]}', "Pass records=.*train, test"),
    ("a.json", "[" * 100_000, "nested over 200 deep"),
    ("a.yaml", "[" * 300 + "]" * 300, "nested over 200 deep"),
    ("a.yaml", ALIASES, "aliases expand beyond the size limit"),
    ("a.yaml", "- input: !!python/name:os.getcwd\n", "line 1: this is not plain YAML"),
    ("a.yaml", "- input: a\n  input: b\n", 'the key "input" occurs twice'),
    ("a.xlsx", "id,input\n", "damaged or unfinished archive"),
    ("a.xls", b"\xd0\xcf\x11\xe0", "old .xls workbook"),
    ("a.parquet", "PAR1 cut short", "damaged or unfinished Parquet"),
]


@pytest.mark.parametrize(("name", "content", "message"), INVALID_FILES, ids=[message for *_, message in INVALID_FILES])
def test_add_rejects_invalid_file_without_creating_workspace(ws, name, content, message):
    with pytest.raises(ek.EvalkitError, match=message):
        ws.datasets.add("d", write_file(name, content))
    assert not ws.path.exists()


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("nowhere.csv", {}, "There is no file nowhere.csv"),
        (".", {}, "Could not read .: Is a directory"),
        ([], {}, "has no rows"),
        (7, {}, "not int"),
        ([{"input": 1}, {"input": object()}], {}, 'row 2: "input" cannot be stored'),
        ([{"input": "a"}, {"input": "\ud83d"}], {}, 'row 2: "input" cannot be stored'),
        (RECORDS, {"expected": "answer"}, 'no column "answer". Its columns are id, input, expected, kind'),
        (RECORDS, {"seperator": ";"}, 'Did you mean "separator"'),
        (RECORDS, {"encoding": "klingon"}, "is not an encoding"),
        (RECORDS, {"input": []}, 'no column "input"'),
    ],
)
def test_add_rejects_invalid_source_or_option(ws, source, options, message):
    with pytest.raises(ek.EvalkitError, match=message):
        ws.datasets.add("d", source, **options)


def test_add_rejects_cell_over_size_limit(ws):
    with pytest.raises(ek.EvalkitError, match='row 1: "input" is over the limit of 64 MB'):
        ws.datasets.add("d", [{"input": "x" * (64 * 2**20 + 1)}])


def test_add_rejects_archive_over_compression_ratio(ws):
    block = b"a" * 2**20
    with (
        zipfile.ZipFile("a.xlsx", "w", zipfile.ZIP_DEFLATED, compresslevel=4) as archive,
        archive.open("x", "w") as file,
    ):
        for _ in range(257):
            file.write(block)
    for name in ("a.xlsx", write_file("a.csv.gz", gzip.compress(block) * 300)):
        with pytest.raises(ek.EvalkitError, match="decompresses to over 200 times its size"):
            ws.datasets.add("d", name)

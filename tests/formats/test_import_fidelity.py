"""Imports either preserve the meaning of a file or reject it with the cause."""

import json
import random
import subprocess
import sys
from pathlib import Path

import openpyxl
import polars as pl
import pytest

import evalkit as ek
from evalkit.formats import export

pytestmark = pytest.mark.filterwarnings("ignore:.*is not UTF-8")
ENGLISH_ROWS = "".join(f"{index},Where is the parcel that I ordered last week\n" for index in range(50))


def write_file(content, name="table.csv"):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


@pytest.mark.parametrize("prefix", ["", ENGLISH_ROWS], ids=["alone", "after_english"])
@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("£5", "cp1252"),
        ("It\u2019s “fine” at 20°C", "cp1252"),
        ("¿Dónde está el niño? Mañana", "cp1252"),
        ("Proszę o zwrot pieniędzy bo została zgubiona", "cp1250"),
        ("Привет как дела", "cp1251"),
        ("Καλημέρα πού είναι το δέμα μου", "cp1253"),
        ("我的包裹在哪里", "gb18030"),
        ("La modalità non è più attiva e la proprietà sarà rimossa", "cp1252"),
        ("Kur ir mans pasūtījums? Lūdzu sūtiet ātrāk uz Rīgu", "cp1257"),
        ("Où est ma commande ? Je suis très déçu du café livré", "cp850"),
        ("Où est ma commande ? Je suis très déçu du café livré", "mac_roman"),
    ],
)
def test_add_decodes_legacy_encoding(ws, prefix, text, encoding):
    path = write_file(f"id,input\n{prefix}x,{text}\n".encode(encoding))
    assert ws.datasets.add("d", path).cases["input"][-1] == text


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("Erdoğan", "cp1254"),
        ("Siparişim nerede? Teşekkür ederim çok sağ olun", "cp1254"),
        ("Autónoma Veszprém Camagüey Regulært", "cp1252"),
        ("Rīga", "cp1257"),
        ("café", "mac_roman"),
        ("สวัสดี", "cp874"),
        ("Die Größe der Tür", "cp850"),
        ("à 5 €", "cp1252"),
    ],
)
def test_add_rejects_ambiguous_encoding(ws, text, encoding):
    path = write_file(f"id,input\nx,{text}\n".encode(encoding))
    with pytest.raises(ek.EvalkitError, match="cannot be determined.*encoding="):
        ws.datasets.add("d", path)
    assert ws.datasets.add("d", path, encoding=encoding).cases["input"][0] == text


def test_add_reports_line_of_stray_byte_in_utf8(ws):
    with pytest.raises(ek.EvalkitError, match="line 3: this is not utf-8.*encoding="):
        ws.datasets.add("d", write_file("id,input\n1,café Müller\n2,".encode() + b"\xa35\n"))


def test_add_names_cell_limit_for_oversized_csv_cell(ws):
    with pytest.raises(ek.EvalkitError, match="line 2: a cell is over the limit of 64 MB"):
        ws.datasets.add("d", write_file(b"id,input\n1," + b"x" * 65 * 2**20 + b"\n"))


@pytest.mark.skipif(sys.platform == "win32", reason="RLIMIT_FSIZE is POSIX only")
@pytest.mark.parametrize("separator", [None, ","])
def test_add_reports_failed_write_as_write_error(ws, separator):
    write_file("id,input\n1," + random.Random(0).randbytes(200_000).hex() + "\n")
    script = (
        "import resource, evalkit\n"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))\n"
        f"evalkit.Workspace().datasets.add('d', 'table.csv', separator={separator!r})"
    )
    stderr = subprocess.run([sys.executable, "-B", "-c", script], capture_output=True, text=True).stderr
    assert "Could not write" in stderr.splitlines()[-1]
    assert "File too large" in stderr.splitlines()[-1]


@pytest.mark.parametrize("name", ["toxicity_score", "hallucinationRate", "WER", "val_loss"])
def test_compare_requires_direction_for_lower_is_better_name(ws, name):
    paths = [
        write_file(f"id,{name}\n" + "".join(f"{index},{value}\n" for index in range(30)), f"{value}.csv")
        for value in (0.1, 0.9)
    ]
    with pytest.raises(ek.EvalkitError, match="higher_is_better"):
        ws.compare(*paths, scores=[name])
    assert ws.compare(*paths, scores={name: {"higher_is_better": False}}).summary["verdict"][0] == "worse"


def test_import_infers_direction_for_other_names(ws):
    scores = {"non_toxic": 1, "harmlessness": 1, "answer_score": 1, "log_likelihood": -2, "toxicity": "pass"}
    assert ws.import_run([{"id": 1, "scores": scores}]).summary.height == len(scores)


def test_import_requires_direction_for_log_in_directory(ws):
    Path("logs").mkdir()
    row = {"doc": {}, "target": "", "resps": [["a"]], "filtered_resps": ["a"], "metrics": ["toxic"]}
    rows = [row | {"doc_id": index, "toxic": float(index == 0)} for index in range(4)]
    for day in (1, 2):
        write_file("\n".join(map(json.dumps, rows)), f"logs/samples_t_2024-01-0{day}T10-00-00.000000.jsonl")
    with pytest.raises(ek.EvalkitError, match="^logs.*higher_is_better"):
        ws.import_runs("logs")
    first, second = ws.import_runs("logs", scores={"toxic": {"higher_is_better": False}})
    assert first.summary["passRate"][0] == 0.75
    assert first.name != second.name


def test_import_reads_success_words_as_no_error(ws):
    cells = ["OK", "Success", "no error.", "200", "NO_ERROR", "timeout", "not ok", "500"]
    run = ws.import_run([{"id": cell, "output": "a", "error": cell} for cell in cells])
    assert run.results["stage"].to_list() == ["completed"] * 5 + ["error"] * 3


def test_import_rejects_measurements_in_default_error_column(ws):
    rows = [{"id": 1, "output": "a", "error": 0.25}]
    with pytest.raises(ek.EvalkitError, match="holds a measurement"):
        ws.import_run(rows)
    assert ws.import_run(rows, error="").results["stage"][0] == "completed"


@pytest.mark.parametrize("rows", ["Total,1\nAverage,0.33", "mean,33%"])
def test_import_drops_verified_summary_rows(ws, rows):
    with pytest.warns(UserWarning, match="summarizes the rows above"):
        run = ws.import_run(write_file(f"id,score\nmax,1\nmin,0\nsum,0\n{rows}\n"))
    assert run.results["datasetCaseId"].to_list() == ["max", "min", "sum"]


def test_import_keeps_last_case_named_average(ws):
    run = ws.import_run(write_file("id,output,score\nMin,3,1\nMax,9,0\nAverage,5,1\n"))
    assert run.results["datasetCaseId"].to_list() == ["Min", "Max", "Average"]


@pytest.mark.parametrize("rows", ["a,1\nb,1\nAverage,1", "a,1\nb,0\nTotal,17"])
def test_import_requires_summary_rows_for_ambiguous_last_row(ws, rows):
    path = write_file(f"id,score\n{rows}\n")
    with pytest.raises(ek.EvalkitError, match="line 4.*summary_rows=0"):
        ws.import_run(path)
    assert [ws.import_run(path, summary_rows=count).results.height for count in (0, 1)] == [3, 2]


@pytest.mark.parametrize(
    "rows",
    ["Average score,0.67", "Pass rate,67%", "TOTAL (n=3),2", "Gesamt,2", "Mean,0.67\nMedian,1\nStd,0.58"],
)
def test_import_drops_summary_rows_with_other_labels(ws, rows):
    with pytest.warns(UserWarning, match="summarizes the rows above"):
        run = ws.import_run(write_file(f"id,score\na,1\nb,0\nc,1\n{rows}\n"))
    assert run.results["datasetCaseId"].to_list() == ["a", "b", "c"]


def test_import_keeps_last_case_named_after_statistic(ws):
    assert ws.import_run(write_file("id,score\nAnn,1\nBob,0\nMax,1\n")).results.height == 3


def test_import_requires_summary_rows_for_unlabelled_mean(ws):
    path = write_file("input,score\na,1\nb,0\nc,1\n,0.67\n")
    with pytest.raises(ek.EvalkitError, match="line 5: the last row could be.*summary_rows=1"):
        ws.import_run(path)
    assert ws.import_run(path, summary_rows=1).results.height == 3


@pytest.mark.parametrize("name", ["wer_no_punctuation", "hallucination_without_context", "reference_free_toxicity"])
def test_import_requires_direction_when_negation_applies_to_another_word(ws, name):
    with pytest.raises(ek.EvalkitError, match="lower is usually better"):
        ws.import_run([{"id": 1, name: 0.1}], name="run", scores=[name])


def test_xlsx_export_round_trips_long_text(ws):
    generator = random.Random(0)
    texts = ["".join(generator.choices("ab é\n\r=<&😀", k=length)) for length in (20_000, 32_767, 70_000)]
    texts += [
        "x" * 32_766,
        "x" * 32_767,
        "😀" * 17_000,
        '[continued in sheet "evalkit overflow": text 1, 5 characters]',
    ]
    run = ws.run(lambda text: text, ws.datasets.add("d", texts))
    results = ws.import_run(run.export("out.xlsx")).results
    assert results["output"].to_list() == results["input"].to_list() == texts

    workbook = openpyxl.load_workbook("out.xlsx")
    del workbook["evalkit overflow"]
    workbook.save("partial.xlsx")
    with pytest.raises(ek.EvalkitError, match='"evalkit overflow" is missing'):
        ws.import_run("partial.xlsx")


def test_import_rejects_xlsx_cell_truncated_to_limit(ws):
    pl.DataFrame({"id": ["a"], "output": ["x" * 32_767]}).write_excel("truncated.xlsx")
    with pytest.raises(ek.EvalkitError, match='row 2: "output" was truncated'):
        ws.import_run("truncated.xlsx")


@pytest.mark.parametrize("name", ["out.csv", "out.xlsx"])
def test_sheet_export_round_trips_traces(ws, name):
    def app(text):
        with ek.span("retrieve"):
            return text

    run = ws.run(app, ws.datasets.add("d", [{"id": 1, "input": "a"}]))
    assert ws.import_run(run.export(name)).case(1).trace == run.case(1).trace != []


def test_export_sizes_batches_by_bytes(ws, monkeypatch):
    monkeypatch.setattr(export, "_BATCH_BYTES", 50_000)
    run = ws.run(
        lambda index: "x" * (20_000 if index >= 20 else 1),
        ws.datasets.add("d", [{"input": index} for index in range(30)]),
    )
    batch_bytes = [rows["output"].str.len_bytes().sum() for rows, _ in export._iter_batches(run.stored)]
    assert max(batch_bytes) < 70_000
    assert ws.import_run(run.export("out.ndjson")).results["output"].equals(run.results["output"])


def test_import_accepts_column_named_like_regex(ws):
    frame = pl.DataFrame({"id": [1], "output": ["a"], "^k.*$": [1], "kk": [0]})
    assert ws.import_run(frame, scores=["^k.*$"]).summary.select("scorer", "mean").rows() == [("^k.*$", 1)]

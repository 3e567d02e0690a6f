"""Idempotent imports, and files as run arguments."""

import gc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import evalkit as ek


def write_results(name, score):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text("id,correct\n" + "".join(f"{n},{score}\n" for n in range(10)))
    return name


def test_import_run_deduplicates_same_content_and_name(ws):
    name = write_results("a.csv", 1)
    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(lambda _: ek.Workspace(ws.path).import_run(name), range(4)))) == 1
    assert ws.import_run(name, name="other").number == 2
    assert ws.import_run(write_results("a.csv", 0)).number == 3
    ws.delete(3)
    assert ws.import_run(name).number == 4


def test_import_runs_creates_a_run_for_each_result_file_in_directory(ws):
    write_results("logs/a.csv", 1), write_results("logs/b.csv", 0)
    Path("logs/settings.json").write_text('{"model": "m"}')
    with pytest.warns(UserWarning, match="Not imported: .*settings.json"):
        assert [run.name for run in ws.import_runs("logs")] == ["a", "b"]
    Path("logs/settings.json").unlink()
    with pytest.raises(ek.EvalkitError, match=r"holds 2 runs(?s:.*)logs#2  b"):
        ws.import_run("logs")
    assert ws.import_run("logs#2").number == 2


def test_compare_files_creates_no_workspace_and_removes_temporary_store(ws):
    comparison = ws.compare(write_results("a.csv", 0), Path(write_results("b.csv", 1)))
    assert (comparison.verdict, comparison.baseline.label) == ("better", "a.csv")
    assert not ws.path.exists()
    temporary_directory = comparison.baseline.stored.store.path
    del comparison
    gc.collect()
    assert not temporary_directory.exists()


def test_compare_resolves_run_names_and_reports_missing_files(ws):
    ws.import_run(write_results("a.csv", 0), name="model.json")
    assert ws.compare("model.json", write_results("b.csv", 1)).verdict == "better"
    assert ws.runs.height == 1
    with pytest.raises(ek.NotFoundError, match=r"There is no file main\.parquet"):
        ws.compare("main.parquet", 1)
    with pytest.raises(ek.NotFoundError, match='There is no run "main"'):
        ws.compare("main", 1)


def test_import_hash_matches_hash_stored_by_earlier_versions(ws, tmp_path):
    """With another hash, a file that a workspace already holds would be imported as a second run."""
    path = tmp_path / "a.csv"
    path.write_text("id,input,output,expected,score\n1,a,b,b,1\n2,c,d,e,0\n")
    assert ws.import_run(path).metadata["importHash"] == "1a1b0d09f29e0ab84c4e254d6c85e0ab"

import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path

import polars as pl
import psutil
import pytest
from distributed import Client, LocalCluster
from support.counting import read_call_counts, wait_until, write_app

import evalkit as ek


def create_process_pool(method="spawn"):
    return ProcessPoolExecutor(2, multiprocessing.get_context(method))


@pytest.fixture
def dask():
    options = {"host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster, Client(cluster) as client:
        yield client


def assert_matches_local_run(ws, dataset, executor):
    parent_pid = os.getpid()
    ws.prompts.add("greeting", "Hello", publish=True)

    def app(number):
        with ek.span("lookup"):
            ek.record(input_tokens=number)
        if number == 3:
            raise ValueError("no threes")
        return {"double": 2 * number, "case": ek.current().case_id, "prompt": ek.prompts.get("greeting").version}

    @ek.scorer(threshold=0.5)
    async def score_output_and_trace(input, output, trace):
        return {"right": output["double"] == 2 * input, "traced": trace.input_tokens == input}

    options = {"scorers": [score_output_and_trace, ek.scorers.contains()]}
    local_run, remote_run = ws.run(app, dataset, **options), ws.run(app, dataset, executor=executor, **options)
    cause = pl.col("error").str.head(22)  # The traceback of a function that was sent by value has no file name.
    results = [run.results.drop("runId", "durationMs").with_columns(cause) for run in (remote_run, local_run)]
    assert results[0].equals(results[1])
    assert remote_run.scores.drop("runId").equals(local_run.scores.drop("runId"))
    spans = "select name, count(*) from spans where runId = ? group by all order by all"
    assert (
        ws.sql(spans, [remote_run.id]).equals(ws.sql(spans, [local_run.id])) and ws.sql(spans, [remote_run.id]).height
    )
    pid_run = ws.run(
        lambda number: os.getpid(), dataset, scorers=[lambda: os.getpid() != parent_pid], executor=executor
    )
    assert str(parent_pid) not in pid_run.results["output"] and pid_run.summary["mean"].item() == 1


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork")
@pytest.mark.parametrize("method", ["spawn", "fork"])
def test_process_pool_run_matches_local_run(ws, numbers, method):
    with create_process_pool(method) as pool:
        assert_matches_local_run(ws, numbers(300), pool)


def test_dask_run_matches_local_run(ws, numbers, dask, cli):
    assert_matches_local_run(ws, numbers(300), dask)
    cli("run", "builtins:repr", "numbers", "--name", "remote", "--scheduler", dask.scheduler.address)
    assert ws.get_run("remote").results["output"].to_list() == [str(i) for i in range(300)]


def create_crashing_app():
    """Return an app that logs its calls and kills its own process at case 40."""
    calls = Path("calls").resolve()

    def app(number):
        with calls.open("a") as file:
            file.write(f"{number}\n")
        if number == 40 and "40" not in calls.read_text().split()[:-20]:
            os.kill(os.getpid(), 9)
        time.sleep(0.01)
        return 2 * number

    return app


def test_run_calls_no_case_twice_when_dask_worker_is_lost(ws, numbers, dask):
    run = ws.run(create_crashing_app(), numbers(200), scorers=[ek.scorers.exact_match()], executor=dask.get_executor())
    assert set(read_call_counts().values()) == {1}
    assert run.case(40)["stage"] == "ambiguous"
    assert set(run.results["stage"]) == {"completed", "ambiguous"}
    assert run.summary["mean"].item() == 1 and run.summary["n"].item() > 150


def test_run_stops_recoverably_when_process_pool_breaks(ws, numbers):
    app = create_crashing_app()
    with create_process_pool() as pool, pytest.warns(UserWarning, match="could not start the work"):
        run = ws.run(app, numbers(500), executor=pool)
    assert (run.status, run.case(40)["stage"]) == ("interrupted", "ambiguous")
    with create_process_pool() as pool:
        assert set(ws.recover(run, app=app, executor=pool).results["stage"]) == {"completed", "ambiguous"}
    assert set(read_call_counts().values()) == {1}


def test_timeout_excludes_time_in_executor_queue(ws, numbers):
    with ThreadPoolExecutor(1) as pool:
        run = ws.run(lambda number: time.sleep(5 if number == 2 else 0.1), numbers(12), timeout=0.8, executor=pool)
    assert run.results["errorKind"].to_list() == [None, None, "timeout"] + [None] * 9


def test_run_rejects_unpicklable_app_with_process_executor(ws, numbers):
    lock = threading.Lock()
    with create_process_pool() as pool, pytest.raises(ek.EvalkitError, match="cannot be sent to another process"):
        ws.run(lambda number: lock.locked(), numbers(), executor=pool, request_key="k")
    assert ws.runs.is_empty()


def test_cli_run_accepts_process_count(ws, numbers, cli):
    write_app()
    numbers(20)
    cli("run", "counted:app", "numbers", "-s", "counted:right", "--processes", 2)
    assert ws.get_run(1).summary["mean"].item() == 1


@pytest.mark.parametrize("kill", [False, True], ids=["ctrl-c", "kill"])
def test_cli_pool_processes_exit_with_the_command(ws, numbers, kill):
    write_app()
    numbers(500)
    command = [sys.executable, "-m", "evalkit", "run", "counted:app", "numbers", "--processes", "2"]
    options = {"env": os.environ | {"CALL_SECONDS": "0.2"}, "stderr": subprocess.PIPE, "start_new_session": True}
    process = subprocess.Popen(command, text=True, **options)
    wait_until(lambda: read_call_counts().total() > 4)
    children = psutil.Process(process.pid).children()
    process.kill() if kill else os.killpg(process.pid, signal.SIGINT)
    stderr = process.communicate(timeout=60)[1]  # Returns once the child processes have also closed the pipe.
    assert children and ws.get_run(1).status == "interrupted"
    if not kill:
        assert (process.returncode, len(stderr.splitlines())) == (130, 1) and "evalkit recover 1" in stderr


@pytest.mark.parametrize("entry_point", ["cli", "script"])
def test_ctrl_c_skips_queued_batches_and_abandons_slow_calls(ws, numbers, entry_point):
    write_app()
    numbers(50)
    Path("script.py").write_text(
        "import concurrent.futures, multiprocessing, counted, evalkit as ek\n"
        "if __name__ == '__main__':\n"
        "    with concurrent.futures.ProcessPoolExecutor(2, multiprocessing.get_context('spawn')) as pool:\n"
        "        ek.Workspace().run(counted.app, 'numbers', executor=pool)\n"
    )
    arguments = (
        ["script.py"]
        if entry_point == "script"
        else ["-m", "evalkit", "run", "counted:app", "numbers", "--processes", "2"]
    )
    options = {"env": os.environ | {"CALL_SECONDS": "600"}, "stderr": subprocess.PIPE, "start_new_session": True}
    process = subprocess.Popen([sys.executable, *arguments], **options)
    wait_until(lambda: read_call_counts().total() == 2)
    os.killpg(process.pid, signal.SIGINT)
    process.communicate(timeout=60)
    assert read_call_counts().total() == 2
    assert dict(ws.get_run(1).results["stage"].value_counts().rows()) == {"ambiguous": 2, "queued": 48}


@pytest.mark.parametrize("kind", ["pool", "dask"])
def test_cancel_prevents_further_calls_within_a_batch(ws, numbers, kind, request):
    log, release = Path("calls").absolute(), Path("release").absolute()

    def app(number):
        with log.open("a") as file:
            file.write(f"{number}\n")
        while number >= 300 and not release.exists():
            time.sleep(0.01)
        return number

    def read_called_numbers():
        return [int(line) for line in log.read_text().split()] if log.exists() else []

    context = create_process_pool() if kind == "pool" else nullcontext(request.getfixturevalue("dask"))
    with context as executor, ThreadPoolExecutor() as background_pool:
        run_future = background_pool.submit(ws.run, app, numbers(2000), executor=executor, progress=False)
        wait_until(lambda: sum(number >= 300 for number in read_called_numbers()) == 2)
        ws.cancel(1)
        calls_at_cancellation = read_called_numbers()
        release.touch()
        run = run_future.result(60)
    assert read_called_numbers() == calls_at_cancellation
    assert dict(run.results["stage"].value_counts().rows()) == {
        "completed": len(calls_at_cancellation),
        "queued": 2000 - len(calls_at_cancellation),
    }

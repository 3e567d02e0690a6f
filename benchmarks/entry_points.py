"""The same operations through the CLI, as whole processes, and through one MCP session."""

import asyncio
import os
import shlex
import subprocess
import sys
import time

from mcp import Client, StdioServerParameters

from benchmarks import workload
from benchmarks.measure import format_duration, print_row, start_table

SIZES = (100, 10_000, 1_000_000)
EVALKIT = [sys.executable, "-m", "evalkit"]
COMMANDS = [
    "datasets add cases cases.parquet",
    "apps add app benchmarks.workload:async_app",
    "run app cases -s exact_match -s contains",
    "run benchmarks.workload:second_app cases -s exact_match -s contains",
    "rescore 1 -s benchmarks.workload:same_length",
    "runs",
    "wait 1",
    "target 1 case-50",
    "compare 1 2",
    "compare 1 2 --report report.html",
    "gate 2 --baseline 1",
    "export 1 --out run.parquet",
    "sql 'select avg(score) from scores'",
]
TOOLS = {
    "start_eval_run": {"appId": "app", "datasetId": "cases", "evaluatorIds": ["exact_match"], "name": "served"},
    "wait_eval_run": {"runId": "served", "timeout": 300},
    "get_eval_run": {"runId": 1},
    "list_runs": {},
    "list_eval_cases": {"runId": 1, "failedOnly": True},
    "get_eval_case": {"runId": 1, "datasetCaseId": "case-50"},
    "compare_eval_runs": {"baseline": 1, "candidate": 2},
    "gate_eval_run": {"runId": 2, "baseline": 1},
}


def _time_command(directory, command):
    start_time = time.perf_counter()
    process = subprocess.run([*EVALKIT, *shlex.split(command)], cwd=directory, capture_output=True, text=True)
    assert process.returncode in (0, 2), process.stderr
    return time.perf_counter() - start_time


async def _time_mcp_tools(directory):
    seconds = []
    server = StdioServerParameters(command=EVALKIT[0], args=[*EVALKIT[1:], "mcp"], cwd=directory, env=dict(os.environ))
    async with Client(server) as client:
        for tool, arguments in TOOLS.items():
            start_time = time.perf_counter()
            reply = await client.call_tool(tool, arguments)
            seconds.append(time.perf_counter() - start_time)
            assert not reply.is_error, reply
    return seconds


def main(directory, sizes=SIZES):
    job_directories = [directory / str(size) for size in sizes]
    for size, job_directory in zip(sizes, job_directories, strict=True):
        job_directory.mkdir()
        workload.build_frame(size).write_parquet(job_directory / "cases.parquet")
    start_table("The CLI and MCP", "Call", *(f"{size:,}" for size in sizes))
    for command in COMMANDS:
        label = command.replace("benchmarks.workload", "…")
        print_row(
            f"`evalkit {label}`",
            *(format_duration(_time_command(job_directory, command)) for job_directory in job_directories),
        )
    for tool, *seconds in zip(
        TOOLS, *(asyncio.run(_time_mcp_tools(job_directory)) for job_directory in job_directories), strict=True
    ):
        print_row(f"MCP `{tool}`", *map(format_duration, seconds))

import argparse
import importlib
import os
import tempfile
from pathlib import Path

SECTIONS = ("peers", "features", "scorers", "shapes", "entry_points")

parser = argparse.ArgumentParser(prog="python -m benchmarks", description="Prints the tables of docs/benchmarks.md.")
parser.add_argument("sections", nargs="*", help=f"Any of {', '.join(SECTIONS)}. The default is all.")
parser.add_argument(
    "--sizes", type=int, nargs="+", help="The numbers of cases, for features, scorers and entry_points."
)
arguments = parser.parse_args()

# No peer may report anywhere, and no model call may leave this machine.
for name in list(os.environ):
    if name.startswith(("BRAINTRUST_", "LOGFIRE_", "INSPECT_", "OTEL_", "OPENAI_", "ANTHROPIC_", "EVALKIT_")):
        del os.environ[name]
os.environ |= {"LOGFIRE_SEND_TO_LOGFIRE": "false", "DO_NOT_TRACK": "1", "PYTHONPATH": str(Path.cwd())}

for section in arguments.sections or SECTIONS:
    options = {"sizes": arguments.sizes} if arguments.sizes and section not in ("peers", "shapes") else {}
    with tempfile.TemporaryDirectory() as directory:
        importlib.import_module(f"benchmarks.{section}").main(Path(directory), **options)

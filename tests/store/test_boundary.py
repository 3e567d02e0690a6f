"""Only `evalkit.store` knows the workspace's layout."""

import ast
import re
from pathlib import Path

import pytest

import evalkit as ek

PACKAGE_DIRECTORY = Path(ek.__file__).parent
# These lock a temporary file and a report's output directory, which are not part of the workspace.
EXTERNAL_LOCK_MODULES = {"execution/remote/tokens.py", "reports/service.py"}

WORKSPACE_PATH = re.compile(r"(store|ws|workspace)\.path\)?$|\bworkspace(_path)?\)?$")
STORED_RUN = re.compile(r"(?i)(run|stored)\b")
LAYOUT_LITERAL = re.compile(
    r"(^|/)(\.evalkit|evalkit\.json|workspace\.lock|scope\.key|items\.parquet|journal|staging|locks|counters|searches)(/|$)"
    r"|^(runs|cases|registry|preferences|index|logs)/|^runId=|\.journal\b"
)
LAYOUT_FUNCTIONS = {"write_parquet", "sink_parquet", "get_part_path", "create_staging_directory", "list_part_files"}


def is_layout_access(node):
    match node:
        case (
            ast.BinOp(left=base, op=ast.Div())
            | ast.Attribute(value=base, attr="glob" | "rglob" | "iterdir" | "joinpath")
        ):
            return bool(WORKSPACE_PATH.search(ast.unparse(base)))
        case ast.Attribute(value=owner, attr="directory"):
            return bool(STORED_RUN.search(ast.unparse(owner)))
        case ast.Attribute(attr=name) | ast.alias(name=name):
            return name in LAYOUT_FUNCTIONS
        case ast.Constant(value=str(text)):
            return " " not in text and bool(LAYOUT_LITERAL.search(text))
    return False


def is_lock_import(node):
    match node:
        case ast.ImportFrom(module=name) | ast.alias(name=name):
            return name in ("filelock", "fcntl")
    return False


def find_violations(source, *, allow_locks=False):
    return [
        f"line {node.lineno}: {ast.unparse(node)}"
        for node in ast.walk(ast.parse(source))
        if is_layout_access(node) or (is_lock_import(node) and not allow_locks)
    ]


def test_packages_outside_store_do_not_access_workspace_layout():
    paths = {path.relative_to(PACKAGE_DIRECTORY).as_posix(): path for path in PACKAGE_DIRECTORY.rglob("*.py")}
    assert paths.keys() >= EXTERNAL_LOCK_MODULES
    violations = [
        f"{name}, {violation}"
        for name, path in paths.items()
        if not name.startswith("store/")
        for violation in find_violations(path.read_text(encoding="utf-8"), allow_locks=name in EXTERNAL_LOCK_MODULES)
    ]
    assert violations == []


@pytest.mark.parametrize(
    "source",
    [
        "self._store.path / name",
        "Path(call.run.workspace) / name",
        "ws.path.glob(pattern)",
        "run.directory.exists()",
        "StoredRun(store, run_id).directory",
        "files.write_parquet(path, rows)",
        "from evalkit.store.files import write_parquet",
        "from filelock import FileLock",
        "'journal' in file_names",
        "os.path.join(root, f'runs/runId={run_id}')",
    ],
)
def test_find_violations_detects_layout_access(source):
    assert find_violations(source)

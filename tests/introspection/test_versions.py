"""What does and does not change a scorer's version."""

import itertools
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import evalkit as ek

_module_counter = itertools.count()


def import_module_source(source):
    path = Path(f"checks_{next(_module_counter)}.py")
    path.write_text(textwrap.dedent(source))
    sys.path.insert(0, str(Path.cwd()))
    return __import__(path.stem)


def get_scorer_version(source):
    check = import_module_source(source).check
    return (check if isinstance(check, ek.Scorer) else ek.scorer(check)).version


CHANGES = {
    "body": "def check(output): return len(output) < {}",
    "default": "def check(output, limit={}): return len(output) < limit",
    "constant": "LIMIT = {}\ndef check(output): return len(output) < LIMIT",
    "nested setting": "RULES = {{'a': [{{'b': {}}}]}}\ndef check(output): return output in RULES",
    "helper": "def limit(): return {}\ndef check(output): return all(len(x) < limit() for x in output)",
    "cached helper": "import functools\n@functools.cache\ndef f(): return {}\ndef check(output): return f() > 1",
    "closure": "def make(limit): return lambda output: len(output) < limit\ncheck = make({})",
    "second lambda": "other, check = (lambda output: 1), (lambda output: {} / 9)",
    "partial": "import functools\ndef f(output, limit): return limit > 1\ncheck = functools.partial(f, limit={})",
    "pattern": "import re\nP = re.compile('a{}')\ndef check(output): return bool(P.search(output))",
    "instance": "class C:\n def __init__(s, n): s.n = n\n def __call__(s, output): return s.n > 1\ncheck = C({})",
    "method": "class C:\n def n(s): return {}\n def go(s, output): return s.n() > 1\ncheck = C().go",
    "dataclass": "import dataclasses\n@dataclasses.dataclass\nclass S: n: int\nX = S({})\n"
    "def check(output): return X.n > 1",
    "model": "import pydantic\nclass S(pydantic.BaseModel): n: int\nX = S(n={})\ndef check(output): return X.n > 1",
    "array": "import numpy\nW = numpy.array([1, {}])\ndef check(output): return W.sum() > 1",
    "decorated": "import functools\ndef d(f):\n @functools.wraps(f)\n def w(**k): return f(**k)\n return w\n"
    "@d\ndef check(output): return {} / 9",
    "threshold": "import evalkit as ek\n@ek.scorer(threshold={} / 9)\ndef check(output): return 1",
    "scorer within": "import evalkit as ek\n@ek.scorer\ndef f(output): return {} / 9\n"
    "def check(output): return f(output)",
    "field shared with state": "import types\nS = types.SimpleNamespace(limit={})\n"
    "def check(output):\n r = types.SimpleNamespace()\n r.limit = 1\n return S.limit > 1",
}


@pytest.mark.parametrize("template", CHANGES.values(), ids=CHANGES)
def test_scorer_version_changes_with_dependency(template):
    assert (
        get_scorer_version(template.format(3))
        == get_scorer_version("# Moved down.\n\n" + template.format(3))
        != get_scorer_version(template.format(4))
    )


def test_scorer_version_covers_constant_in_other_user_module():
    limits = import_module_source("LIMIT = 3")
    check = ek.scorer(
        import_module_source(f"import {limits.__name__} as limits\ndef check(output): return limits.LIMIT > 1").check
    )
    before, limits.LIMIT = check.version, 4
    assert check.version != before


def test_scorer_version_ignores_layout_comments_and_annotations():
    formatted_source = """
        def check(output: str) -> bool:
            "Short answers pass."
            return len(  # In characters.
                f"{output:>3}"
            ) < (5)
    """
    assert get_scorer_version(formatted_source) == get_scorer_version("def check(output): return len(f'{output:>3}')<5")


STATE = {
    "cache": "CACHE = {}\ndef check(output): return CACHE.setdefault(output, True)",
    "counter": "n = 0\ndef check(output):\n global n\n n += 1\n return True",
    "list in a closure": "def make(seen): return lambda output: seen.append(output) or True\ncheck = make([])",
    "attribute": "class C:\n def __init__(s): s.n = 0\n"
    " def __call__(s, output):\n  s.n += 1\n  return True\ncheck = C()",
    "through a helper": "SEEN = []\ndef add(to, x): to.append(x)\ndef check(output): return add(SEEN, output) or True",
    "lazy client": "import io\nclient = None\n"
    "def check(output):\n global client\n client = io.StringIO()\n return True",
}


@pytest.mark.parametrize("source", STATE.values(), ids=STATE)
def test_scorer_version_ignores_state_mutated_during_run(ws, numbers, source):
    check = import_module_source(source).check
    runs = [ws.run(str, numbers(count), scorers=[check]) for count in (2, 3, 4)]
    assert {run.scores["scorerVersion"][0] for run in runs} == {get_scorer_version(source)}


def test_scorer_version_ignores_api_key_from_environment(monkeypatch):
    versions = set()
    for key in ("sk-first-0123456789", "sk-second-0123456789"):
        monkeypatch.setenv("ACME_API_KEY", key)
        versions.add(
            get_scorer_version("import os\nKEY = os.environ['ACME_API_KEY']\ndef check(output): return bool(KEY)")
        )
    assert len(versions) == 1


def test_scorer_version_of_loaded_code_differs_from_edited_file():
    loaded = import_module_source("def check(output): return len(output) < 5")
    Path(loaded.__file__).write_text(edited := "def check(output): return len(output) > 5")
    assert ek.scorer(loaded.check).version != get_scorer_version(edited)


def test_scorer_version_honors_version_and_depends_options():
    assert ek.scorer(lambda output: True, version=2).version == "2"
    rubric, versions = Path("rubric.txt"), set()
    for text in (b"be kind\n", b"be kind\r\n", b"be brief\n"):
        rubric.write_bytes(text)
        versions.add(ek.scorer(lambda output: True, depends=[rubric]).version)
    assert len(versions) == 2


PORTABLE = """
import math, re
WORDS = {"b", "a", "c"}
class Rule:
    limit = 3
    def fits(self, text): return len(text) < self.limit
def check(output, strict=False):
    found = [word for word in WORDS if re.search(f"{word!r:>{2}}", output)]
    return Rule().fits(output) and math.floor(len(found)) in {1, 2}
"""


def test_scorer_version_matches_pin_in_script_and_module():
    Path("script.py").write_text(f"{PORTABLE}\nimport evalkit\nprint(evalkit.scorer(check).version)")
    script_version = subprocess.check_output([sys.executable, "script.py"], text=True).strip()
    assert script_version == get_scorer_version(PORTABLE) == "b4c8146160a361c0"

"""What the code hash covers. The pinned hashes hold on every supported Python version."""

import json
import os
import shutil
import subprocess
import sys
import uuid
from contextlib import ExitStack
from pathlib import Path

import pytest
from support.code_samples import COVERED_BY_REVISION1, MISSED_BY_REVISION1, import_source

import evalkit as ek
from evalkit.apps.base import FunctionApp

PINNED = json.loads(Path(__file__).with_name("pinned_versions.json").read_text())
SAMPLES = COVERED_BY_REVISION1 | MISSED_BY_REVISION1


def hash_scorer(source):
    return ek.scorer(import_source(source).check).version


def hash_app(source):
    return FunctionApp(import_source(source).check).spec.version


@pytest.mark.parametrize("name", COVERED_BY_REVISION1)
def test_scorer_keeps_revision1_version(name):
    assert hash_scorer(SAMPLES[name].format(3)) == PINNED["revision1Scorers"][name]


@pytest.mark.parametrize("name", PINNED["scorers"])
def test_scorer_version_matches_pin(name):
    assert hash_scorer(SAMPLES[name].format(3)) == PINNED["scorers"][name]


@pytest.mark.parametrize("name", PINNED["apps"])
def test_app_version_matches_pin(name):
    assert hash_app(SAMPLES[name].format(3)) == PINNED["apps"][name]


@pytest.mark.parametrize("name", [name for name in SAMPLES if name != "helper"])
@pytest.mark.parametrize("hash_source", [hash_app, hash_scorer])
def test_version_changes_with_edit_but_not_with_layout(hash_source, name):
    original, edited = SAMPLES[name].format(3), SAMPLES[name].format(4)
    assert hash_source(original) == hash_source(f"# Comment.\n\n{original}") != hash_source(edited)


IMPORTS = {
    "from import": "def check(output):\n from rules.limits import LIMIT\n return len(output) < LIMIT",
    "dotted import": "def check(output):\n import rules.limits\n return len(output) < rules.limits.LIMIT",
    "submodule import": "def check(output):\n from rules import limits as x\n return len(output) < x.LIMIT",
    "global submodule": "import rules.limits\ndef check(output): return len(output) < rules.limits.LIMIT",
}


@pytest.mark.parametrize("source", IMPORTS.values(), ids=IMPORTS)
@pytest.mark.parametrize("hash_source", [hash_app, hash_scorer])
def test_version_covers_only_used_members_of_imported_module(hash_source, source):
    Path("rules").mkdir()
    Path("rules/__init__.py").touch()
    versions = []
    for members in ("LIMIT = 3\nUNUSED = 1", "LIMIT = 3\nUNUSED = 20", "LIMIT = 400\nUNUSED = 20"):
        Path("rules/limits.py").write_text(members)
        for name in ("rules", "rules.limits"):
            sys.modules.pop(name, None)
        versions.append(hash_source(source))
    assert versions[0] == versions[1] != versions[2]


def test_hash_does_not_import_library_imported_in_function_body():
    hash_app("def check(output):\n import absent_module, tabnanny")
    assert "tabnanny" not in sys.modules


IGNORED_IN_APPS = {
    "credential constant": "API_KEY = '{}'\ndef check(x): return API_KEY",
    "credential header": "HEADERS = dict(Authorization='Bearer {}', a=1)\ndef check(x): return HEADERS",
    "client key": "import openai\nC = openai.OpenAI(api_key='{}', base_url='http://127.0.0.1:9')\n"
    "def check(x): return C",
    "session id": "import uuid\nSESSION = f'run-{{uuid.uuid4()}}'\ndef check(x): return SESSION",
    "start time": "import time\nSTART = time.time()\ndef check(x): return time.time() - START",
    "logger": "import logging\nLOG = logging.getLogger(__name__)\ndef check(x): LOG.info(__name__)",
    "unused constant": "UNUSED = '{}'\ndef check(x): return x",
    "warm cache": "CACHE = dict(a='{}')\ndef check(x): return CACHE.setdefault(x, x)",
}


@pytest.mark.parametrize("template", IGNORED_IN_APPS.values(), ids=IGNORED_IN_APPS)
def test_app_version_ignores_credentials_and_state(template):
    assert hash_app(template.format(uuid.uuid4().hex)) == hash_app(template.format(uuid.uuid4().hex))


COVERED_IN_APPS = {
    "prompt with a date": "import datetime\nP = f'It is {{datetime.date.today()}}. Say {}.'\ndef check(x): return P",
    "attribute with an unused setter": "class B:\n def __init__(s, p): s.p = p\n def set_p(s, p): s.p = p\n"
    " def ask(s): return s.p\nBOT = B('{}')\ndef check(x): return BOT.ask()",
    "method of a mutated object": "class M:\n def add(s, x): return {}\nMEMORY = M()\n"
    "def check(x): return MEMORY.add(x)",
    "input model": "import pydantic\nclass Q(pydantic.BaseModel):\n k: int = {}\ndef check(x: Q): return x.k",
    "decorated with span": "import evalkit as ek\nP = {}\n@ek.span('a')\ndef check(x): return P",
    "class method": "class C:\n p = {}\n @classmethod\n def ask(cls, x): return cls.p\ncheck = C.ask",
    "held scorer": "import evalkit as ek\nS = ek.scorers.regex('a{}')\ndef check(x): return S",
    "held HTTP app": "import evalkit as ek\nA = ek.HttpApp('http://127.0.0.1:9/{}')\ndef check(x): return A",
    "large dict": "D = {{n: n * {} for n in range(500)}}\ndef check(x): return D",
    "cyclic list": "L = [{}]\nL += [L] * 300\ndef check(x): return L",
    "list of documents": "import types\nD = [types.SimpleNamespace(n=n * {}) for n in range(500)]\n"
    "def check(x): return D",
}


@pytest.mark.parametrize("template", COVERED_IN_APPS.values(), ids=COVERED_IN_APPS)
def test_app_version_covers_reachable_value(template):
    assert hash_app(template.format(3)) == hash_app(template.format(3)) != hash_app(template.format(4))


def test_version_is_unchanged_by_renaming_evalkit_classes_and_attributes():
    module = import_source("""
        import evalkit as ek
        from evalkit.prompts.prompt import Prompt
        ws = ek.Workspace()
        HELD = [ws, ws.datasets, ws.datasets.add("d", [{"input": "a"}]), ek.scorers.exact_match()]
        HELD += [ek.scorer(lambda output: 1)]
        HELD += [Prompt.create_draft("p", "Hi"), ek.HttpApp("http://127.0.0.1:9"), ek.PromptApp("p")]
        def check(output): return len(HELD)
    """)
    before = FunctionApp(module.check).spec.version, ek.scorer(module.check).version
    with ExitStack() as stack:
        for held in module.HELD:
            for attribute, value in (("__name__", "Renamed"), ("__module__", "evalkit.renamed")):
                stack.callback(setattr, type(held), attribute, getattr(type(held), attribute))
                setattr(type(held), attribute, value)
            vars(held)["renamed_attribute"] = 1
        assert (FunctionApp(module.check).spec.version, ek.scorer(module.check).version) == before


def test_version_is_equal_in_editable_and_regular_installs(tmp_path):
    files = {
        "shop/__init__.py": "import os, evalkit as ek, shared\nROOT = os.path.dirname(__file__)\n"
        "HELD = [ek.Workspace(), ek.scorers.exact_match()]\n"
        "def check(output): return [ROOT, __file__, HELD, shared.f()]",
        "shared/__init__.py": "def f(): return 3",
        "shared-1.dist-info/RECORD": "shared/__init__.py,,",
        "shared-1.dist-info/direct_url.json": '{"url": "file:///shared", "dir_info": {}}',
    }
    editable, regular = tmp_path / "src", tmp_path / "venv" / "site-packages"
    for name, text in files.items():
        (editable / name).parent.mkdir(parents=True, exist_ok=True)
        (editable / name).write_text(text)
    shutil.copytree(editable, regular)
    shutil.copytree(Path(ek.__file__).parent, regular / "evalkit")
    script = (
        "import evalkit as ek, shop; from evalkit.apps.base import FunctionApp; "
        "spec = FunctionApp(shop.check).spec; print(spec.version, ek.scorer(shop.check).version, *spec.parts)"
    )
    outputs = [
        subprocess.check_output([sys.executable, "-c", script], env=os.environ | {"PYTHONPATH": path}, text=True)
        for path in (os.pathsep.join([str(editable), str(Path(ek.__file__).parents[1])]), str(regular))
    ]
    assert outputs[0] == outputs[1]
    assert "shared.f" in outputs[0].split()


@pytest.mark.parametrize("header", ["from __future__ import annotations", ""], ids=["postponed", "deferred"])
def test_run_accepts_annotations_imported_under_type_checking(ws, header):
    if not header and sys.version_info < (3, 14):
        pytest.skip("Annotations are deferred since Python 3.14")
    module = import_source(f"""
        {header}
        import dataclasses, functools, typing, pydantic
        if typing.TYPE_CHECKING:
            from absent import Reply
        class Question(pydantic.BaseModel):
            text: str
        @dataclasses.dataclass
        class Wrapper:
            reply: Reply
        def app(question: Question, suffix: Reply | None = None) -> Reply:
            return Wrapper(question.text).reply
        def untyped(question: list[Reply]) -> Reply:
            return question["text"]
        def check(output: Reply, expected: list[Reply]) -> Reply:
            return output == expected
    """)
    dataset = ws.datasets.add("questions", [{"input": {"text": "a"}, "expected": "a"}])
    for app in (module.app, module.untyped, module.functools.partial(module.app, suffix=1)):
        assert ws.run(app, dataset, scorers=[module.check]).scores["score"].to_list() == [1]

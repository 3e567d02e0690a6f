"""Sources of scorers. Each defines `check`, and `{}` marks a number that its version must cover."""

import importlib
import itertools
import sys
import textwrap
from pathlib import Path

_module_numbers = itertools.count()


def import_source(source, name=None):
    """Write a module to the working directory and import it, replacing any module of that name."""
    name = name or f"sample_{next(_module_numbers)}"
    Path(f"{name}.py").write_text(textwrap.dedent(source), encoding="utf-8")
    for cached in Path("__pycache__").glob(f"{name}.*"):  # Python misses an edit of equal size within one second.
        cached.unlink()
    sys.path.insert(0, str(Path.cwd()))
    sys.modules.pop(name, None)
    importlib.invalidate_caches()
    return importlib.import_module(name)


# Revision 1 of the code hash covered everything in these, so their versions are pinned.
COVERED_BY_REVISION1 = {
    "constant": "LIMIT = {}\ndef check(output): return len(output) < LIMIT",
    "helper": "def limit(): return {}\ndef check(output, metadata): return len(output) < limit() + metadata['k']",
    "closure": "def make(limit): return lambda output: len(output) < limit\ncheck = make({})",
    "partial": "import functools\ndef f(output, limit): return limit > 1\ncheck = functools.partial(f, limit={})",
    "instance": "class C:\n def __init__(s, n): s.n = n\n def __call__(s, output): return s.n > 1\ncheck = C({})",
    "static method": "class C:\n @staticmethod\n def n(): return {}\ndef check(output): return C.n() > 1",
    "dataclass": "import dataclasses\n@dataclasses.dataclass(frozen=True)\nclass S:\n n: int\n"
    "def check(output): return S({}).n > 1",
    "named tuple": "import typing\nclass S(typing.NamedTuple):\n n: int = 1\ndef check(output): return S({}).n > 1",
    "abstract class": "import abc\nclass A(abc.ABC):\n @abc.abstractmethod\n def n(s): ...\n"
    "class B(A):\n def n(s): return {}\ndef check(output): return B().n() > 1",
    "model instance": "import pydantic\nclass S(pydantic.BaseModel): n: int\nX = S(n={})\n"
    "def check(output): return X.n > 1",
    "array": "import numpy\nW = numpy.arange(300) * {}\ndef check(output): return W.sum() > 1",
    "long list": "WORDS = [str(n * {}) for n in range(300)]\ndef check(output): return output in WORDS",
    "cache": "CACHE, STATS = dict(), dict(calls=0)\n"
    "def check(output):\n STATS['calls'] += 1\n return CACHE.setdefault(output, {})",
    "clients": "import httpx, logging, threading\n"
    "C, L, LOG = httpx.Client(), threading.Lock(), logging.getLogger('a')\n"
    "def check(output): return bool(C and L and LOG and {})",
    "library import": "def check(output):\n import json\n return len(json.loads(output)) < {}",
    "built-in scorer function": "import evalkit as ek\nfrom evalkit import Score\n@ek.scorer\n"
    "def f(output): return {} / 9\ndef check(output): return Score(f(output))",
    "evalkit objects": "import evalkit as ek\nfrom evalkit.prompts.prompt import Prompt\nW = ek.Workspace()\n"
    "D, P = W.datasets.add('d', [dict(input='a')]), Prompt.create_draft('p', 'Say {}')\n"
    "def check(output): return bool(W and D and P)",
}

MISSED_BY_REVISION1 = {
    "pydantic constraint": "import pydantic\nclass A(pydantic.BaseModel):\n n: int | None = pydantic.Field(le={})\n"
    "def check(output): return bool(A.model_validate_json(output))",
    "nested pydantic pattern": "import pydantic, typing\nclass B(pydantic.BaseModel):\n"
    " s: typing.Annotated[str, pydantic.Field(pattern='a{}')]\n"
    "class A(pydantic.BaseModel):\n b: typing.Optional[list[B]] = None\n"
    "def check(output): return bool(A.model_validate_json(output))",
    "pydantic config": "import pydantic\nclass A(pydantic.BaseModel):\n"
    " model_config = pydantic.ConfigDict(str_max_length={})\n s: str\ndef check(output): return bool(A(s=output))",
    "pydantic validator": "import pydantic\nclass A(pydantic.BaseModel):\n n: int\n @pydantic.field_validator('n')\n"
    " @classmethod\n def _clip(cls, n): return min(n, {})\ndef check(output): return A(n=output).n > 1",
    "type adapter": "import pydantic, typing\nT = pydantic.TypeAdapter(list[typing.Literal[1, {}]])\n"
    "def check(output): return bool(T.validate_json(output))",
    "typed dict": "import typing\nclass A(typing.TypedDict):\n n: typing.Literal[{}]\n"
    "def check(output): return bool(A)",
    "type alias": "import typing\nT = typing.Optional[typing.Literal[{}]]\n"
    "def check(output): return output in typing.get_args(T)",
    "config object": "class C:\n def __init__(s, n): s.n = n\nX = C({})\ndef check(output): return X.n > 1",
    "attribute set from outside": "class C: ...\nX = C()\nX.rules = [{}]\ndef check(output): return output in X.rules",
    "slots": "class C:\n __slots__ = ('n',)\n def __init__(s, n): s.n = n\n"
    " def __call__(s, output): return s.n > 1\ncheck = C({})",
    "argparse namespace": "import argparse\nX = argparse.Namespace(n={})\ndef check(output): return X.n > 1",
    "string template": "import string\nT = string.Template('$a {}')\ndef check(output): return T.substitute(a=1) > ''",
    "jinja text": "import jinja2\nT = jinja2.Template('{{{{ a }}}} {}')\ndef check(output): return T.render(a=1) > ''",
    "jinja condition": "import jinja2\nT = jinja2.Template('{{% for a in b %}}{{% if not a or a.n + 1 > {} %}}x"
    "{{% else %}}{{{{ a|upper }}}}{{% endif %}}{{% endfor %}}')\ndef check(output): return T.render(b=[]) > ''",
    "model_ attribute": "class C:\n model_name = 'm{}'\ndef check(output): return output == C.model_name",
    "private attribute": "class C:\n _limit = {}\ndef check(output): return len(output) < C._limit",
    "private static method": "class C:\n @staticmethod\n def _n(): return {}\ndef check(output): return C._n() > 1",
    "cached property": "import functools\nclass C:\n @functools.cached_property\n def n(s): return {}\n"
    "def check(output): return C().n > 1",
    "default factory": "import dataclasses\n@dataclasses.dataclass\nclass S:\n"
    " n: list = dataclasses.field(default_factory=lambda: [{}])\ndef check(output): return output in S().n",
    "read-only mapping": "import types\nM = types.MappingProxyType(dict(n={}))\ndef check(output): return M['n'] > 1",
    "data frame": "import polars\nF = polars.DataFrame(dict(n=[{}]))\ndef check(output): return output in F['n']",
    "constant beside a counter": "S = dict(limit={}, calls=0)\n"
    "def check(output):\n S['calls'] += 1\n return len(output) < S['limit']",
    "docstring that is read": "def tool():\n 'Says {}.'\ndef check(output): return output in tool.__doc__",
    "deep call chain": "def f0(): return {}\n"
    + "".join(f"def f{index + 1}(): return f{index}()\n" for index in range(60))
    + "def check(output): return f60() > 1",
    "enum": "import enum\nclass E(enum.Enum):\n A = {}\n def n(s): return s.value\n"
    "class T(enum.StrEnum):\n B = enum.auto()\nclass F(enum.IntFlag):\n C = 1\n"
    "def check(output): return E.A.n() > F.C and output == T.B",
}

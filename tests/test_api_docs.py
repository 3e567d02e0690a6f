"""Every public callable has explicit, typed parameters and a docstring that describes each of them."""

import dataclasses
import functools
import inspect
import re
from pathlib import Path

import pydantic
import pytest

import evalkit as ek

SERVICE_NAMES = ("datasets", "apps", "scorers", "prompts", "criteria", "suites", "evaluations")
# The keywords of these are the user's own names: span attributes and template variables.
OPEN_KEYWORDS = {"span", "Prompt.render"}


def list_public_objects():
    modules = (ek, ek.scorers, ek.prompts, ek.llm)
    exported = [getattr(module, name) for module in modules for name in module.__all__]
    services = [type(getattr(ek.Workspace("unused"), name)) for name in SERVICE_NAMES]
    return [value for value in (*exported, *services) if inspect.isclass(value) or inspect.isfunction(value)]


def list_public_members(owner):
    for name, member in list(vars(owner).items()):
        if isinstance(member, property | functools.cached_property):
            member = member.fget if isinstance(member, property) else member.func
        function = getattr(member, "__func__", member)
        if not name.startswith("_") and inspect.isfunction(function):
            yield function


OBJECTS = list(dict.fromkeys(list_public_objects()))
CLASSES = list(filter(inspect.isclass, OBJECTS))
FUNCTIONS = [
    *filter(inspect.isfunction, OBJECTS),
    *(member for owner in CLASSES for member in list_public_members(owner)),
]


def assert_parameters_are_documented(function, docstring):
    for name, parameter in inspect.signature(function).parameters.items():
        if name not in ("self", "cls"):
            assert parameter.kind is not parameter.VAR_KEYWORD or function.__qualname__ in OPEN_KEYWORDS, name
            assert parameter.annotation is not parameter.empty, f"{name} has no type"
            assert re.search(rf"^ +\**{name}: \S", docstring, re.MULTILINE), f"{name} is not documented"


@pytest.mark.parametrize("function", FUNCTIONS, ids=lambda function: function.__qualname__)
def test_public_function_documents_every_parameter(function):
    docstring = inspect.getdoc(function)
    assert docstring
    assert_parameters_are_documented(function, docstring)


@pytest.mark.parametrize("public_class", CLASSES, ids=lambda public_class: public_class.__name__)
def test_public_class_documents_every_field_or_parameter(public_class):
    docstring = inspect.cleandoc(public_class.__doc__ or "")
    assert docstring
    if issubclass(public_class, pydantic.BaseModel):
        assert [name for name, field in public_class.model_fields.items() if not field.description] == []
    elif "__init__" in vars(public_class) and not dataclasses.is_dataclass(public_class):
        assert_parameters_are_documented(public_class.__init__, docstring)


def test_reference_pages_list_every_exported_name():
    pages = (Path(__file__).parent.parent / "docs" / "reference").glob("*.md")
    identifiers = {
        name for page in pages for name in re.findall(r"^::: evalkit\.(\w+)", page.read_text(), re.MULTILINE)
    }
    assert set(ek.__all__) - identifiers == set()

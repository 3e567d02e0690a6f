import re
from pathlib import Path

import pytest

import evalkit as ek
from evalkit.scorers.judges.model import DEFAULT_MODEL
from evalkit.tracing.pricing import compute_cost

ROOT = Path(__file__).parents[2]
DOCUMENTED_FILES = ("evalkit/**/*.py", "docs/**/*.md", "notebooks/*.ipynb", "data/**/*.py", "README.md")


def load_deprecated_models():
    from anthropic.resources.messages import DEPRECATED_MODELS
    from openai.types.shared import chat_model

    # OpenAI's list is the docstring of a type alias, so it exists in the source file only.
    _, _, notice = Path(chat_model.__file__).read_text("utf-8").partition("Deprecated values:")
    return {*re.findall(r'"([\w.-]+)"', notice), *DEPRECATED_MODELS}


def find_models(text, models):
    return {word.rstrip(".") for word in re.findall(r"[\w.-]+", text)} & models


def test_source_and_docs_name_no_deprecated_model():
    deprecated = load_deprecated_models()
    assert find_models("Use openai/gpt-4.1-mini.", deprecated) == {"gpt-4.1-mini"}
    paths = [path for pattern in DOCUMENTED_FILES for path in ROOT.glob(pattern)]
    assert ROOT / "docs/judges.md" in paths
    matches = {str(path.relative_to(ROOT)): find_models(path.read_text("utf-8"), deprecated) for path in paths}
    assert {path: models for path, models in matches.items() if models} == {}


def test_default_judge_is_listed_by_sdk_and_priced():
    from openai.types import ChatModel

    provider, model = DEFAULT_MODEL.split("/")
    assert model in ChatModel.__args__
    assert 0 < compute_cost(provider, model, 1000, 100) < 0.001


@pytest.mark.parametrize(
    ("variable", "argument", "expected"),
    [
        ("", None, DEFAULT_MODEL),
        ("claude-haiku-4-5", None, "anthropic/claude-haiku-4-5"),
        ("claude-haiku-4-5", "ollama/llama3.2", "ollama/llama3.2"),
    ],
)
def test_judge_model_variable_replaces_default_only(monkeypatch, variable, argument, expected):
    monkeypatch.setenv("EVALKIT_JUDGE_MODEL", variable)
    for factory in (ek.scorers.correctness, ek.scorers.g_eval):
        assert factory(model=argument).spec.settings["model"] == expected


def test_saved_judge_keeps_model_when_variable_changes(ws, models, monkeypatch):
    monkeypatch.setenv("EVALKIT_JUDGE_MODEL", "claude-haiku-4-5")
    ws.scorers.add("tone", ek.scorers.llm_judge("It is polite."))
    monkeypatch.setenv("EVALKIT_JUDGE_MODEL", "openai/other")
    ws.score(ws.import_run([{"input": "Hi", "output": "Hello"}]), scorers="tone")
    assert [request.model for request in models.chats] == ["claude-haiku-4-5"]

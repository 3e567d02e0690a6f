import json
import random
from pathlib import Path

import pytest
from support.model_server import OPENAI_KEY

import evalkit as ek


def test_add_publishes_only_first_version(ws):
    first = ws.prompts.add("greet", "Hi {{ name }}", model="gpt-4.1-mini", settings={"temperature": 0})
    second = ws.prompts.add("greet", "Hello {{ title }} {{ name }}", note="Formal")
    assert (first.version, second.version, second.variables) == (1, 2, ("name", "title"))
    assert ek.prompts.get("greet") == first
    assert ws.prompts.publish("greet", 2) == second == ek.prompts.get("greet")
    assert ws.prompts.get("greet", 1) == first
    assert ws.prompts.versions("greet")["published"].to_list() == [False, True]
    assert ws.prompts.list().to_dicts() == [{"slug": "greet", "number": 1, "published": 2, "newest": 2}]


def test_add_with_existing_content_keeps_versions_and_published_version(ws):
    ws.prompts.add("greet", "one")
    ws.prompts.add("greet", "two", publish=True)
    assert ws.prompts.add("greet", "one").version == 1
    assert ws.prompts.get("greet").version == 2


def test_add_stores_lineage_of_unpublished_version(ws):
    ws.prompts.add("greet", "one", publish=False, lineage={"from": 3})
    assert ws.prompts.get("greet", 1).lineage == {"from": 3}
    with pytest.raises(ek.NotFoundError, match="publish"):
        ek.prompts.get("greet")


def test_diff_includes_text_model_and_settings(ws):
    ws.prompts.add("greet", "Same\nOld", model="gpt-4.1", settings={"temperature": 0})
    ws.prompts.add("greet", "Same\nNew", model="gpt-4.1-mini", settings={"temperature": 1})
    diff = ws.prompts.diff("greet")
    changed = {line for line in diff.text.splitlines()[3:] if line[0] in "+-"}
    assert changed == {
        "-model: gpt-4.1",
        "+model: gpt-4.1-mini",
        "-temperature: 0",
        "+temperature: 1",
        "-  Old",
        "+  New",
    }
    assert ws.prompts.diff("greet", 2, 2).text == ""


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"messages": "Hi\n{{ name"}, "Message 1.*line 2"),
        ({"messages": "{{ name | shout }}"}, "shout"),
        ({"messages": "{% include 'other' %}"}, "can't include"),
        ({"messages": []}, "messages"),
        ({"messages": None}, "messages"),
        ({"messages": [{"role": "sytem", "content": "x"}]}, 'Did you mean "system"'),
        ({"settings": {"api_key": "x"}}, "never stored"),
        ({"settings": {"stop": object()}}, "settings"),
        ({"messages": f"Use {OPENAI_KEY}"}, "secret"),
        ({"slug": "a@b"}, "not a slug"),
        ({"slug": "12"}, "not a slug"),
    ],
)
def test_add_rejects_invalid_prompt_without_writing(ws, monkeypatch, arguments, message):
    monkeypatch.setenv("OPENAI_API_KEY", OPENAI_KEY)
    with pytest.raises(ek.EvalkitError, match=message):
        ws.prompts.add(**{"slug": "greet", "messages": "Hi"} | arguments)
    assert not ws.path.exists()


@pytest.mark.parametrize(
    ("template", "value", "text"),
    [
        ("{{ x }}", {"a": [1, True, None]}, '{"a":[1,true,null]}'),
        ("[{{ x }}]", None, "[]"),
        ("{{ x.items }}", {"items": "three"}, "three"),
        ("{{ x | tojson }}", "<é>", '"<é>"'),
        ("{% for one in x %}- {{ one }}\n{% endfor %}", ["a", "b"], "- a\n- b\n"),
        ("{{ y | default('none') }}\n", 1, "none\n"),
    ],
)
def test_render_formats_value_by_type(ws, template, value, text):
    assert ws.prompts.add("p", template).render(x=value) == [{"role": "user", "content": text}]


@pytest.mark.parametrize(
    "template", ["{{ y }}", "{{ x.items }}", "{{ y | tojson }}", "{{ x.__class__ }}", "{{ x.clear() }}"]
)
def test_render_rejects_undefined_or_unsafe_expression(ws, template):
    with pytest.raises(ek.EvalkitError, match="cannot be rendered"):
        ws.prompts.add("p", template).render(x={"a": 1})


def test_render_inserts_random_text_verbatim(ws):
    prompt, rng = ws.prompts.add("p", "<{{ x }}>"), random.Random(4)
    for _ in range(200):
        text = "".join(rng.choices(["{{", "}}", "{%", "%}", "x", "7*7", "\r\n", "&", '"', "\\", "é", " "], k=8))
        assert prompt.render(x=text)[0]["content"] == f"<{text}>"


def test_cli_adds_diffs_and_publishes_prompt(cli, ws):
    Path("one.txt").write_text("Hi {{ name }}")
    Path("two.yaml").write_text("model: gpt-4.1-mini\nmessages:\n- {role: user, content: 'Hello {{ name }}'}\n")
    assert "It is published" in cli("prompts", "add", "greet", "one.txt").stdout
    assert json.loads(cli("prompts", "add", "greet", "two.yaml", "--json").stdout)["published"] is False
    assert "+  Hello {{ name }}" in cli("prompts", "diff", "greet").stdout
    cli("prompts", "publish", "greet", 2)
    assert ws.prompts.get("greet").model == "gpt-4.1-mini"

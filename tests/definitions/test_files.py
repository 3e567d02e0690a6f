from pathlib import Path

import pytest

import evalkit as ek

EQUIVALENT_FILES = {
    "c.json": '\ufeff{"$schema": "criteria.schema.json", "name": "a", "groups": [{"name": "G"}]}',
    "c.yaml": "name: a\ngroups:\n  - name: G\n",
    "c.toml": 'name = "a"\n[[groups]]\nname = "G"\n',
}


@pytest.mark.parametrize("name", EQUIVALENT_FILES)
def test_load_definition_returns_same_model_for_each_format(ws, name):
    Path(name).write_text(EQUIVALENT_FILES[name], encoding="utf-8")
    assert ws.criteria.add(name) == ek.Criteria(name="a", groups=[ek.TaskGroup(name="G")])


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("c.yaml", "groups:\n- name: G\n  subgrups: []", r'c.yaml: groups\[0\].subgrups .*Did you mean "subgroups"'),
        ("c.yaml", "groups: [{name: G}, {name: G}]", 'Two groups are named "G"'),
        ("c.yaml", "name: !!python/object/apply:os.getcwd []", "not valid YAML"),
        ("c.yaml", "groups: []\ngroups: []", 'the key "groups" twice'),
        ("c.json", '{"name": "a", "name": "b"}', 'the key "name" twice'),
        ("c.json", '{"name": }', "line 1 column 10"),
        ("c.toml", "name = ", "not valid TOML"),
        ("c.yaml", "", "one object"),
        ("c.txt", "{}", "must end in"),
    ],
)
def test_load_definition_reports_location_of_invalid_content(ws, name, text, message):
    Path(name).write_text(text)
    with pytest.raises(ek.EvalkitError, match=message):
        ws.criteria.add(name)

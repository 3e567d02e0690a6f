import json

import pytest

import evalkit as ek
from evalkit.definitions.run_metadata import OnRescore, RunMetadata
from evalkit.definitions.runs import Plan, RunRecord

STORED = {"futureKey": [1], "stopReason": "quota", "stop_reason": 2, "promptConfig": {}, "gitCommit": None}


def build_record(metadata):
    return RunRecord(dataset_version_id="", plan=Plan(cases=0), metadata=metadata)


def test_dump_preserves_unknown_keys_defaults_and_order():
    metadata = build_record(STORED).typed_metadata
    assert (metadata.stop_reason, metadata.input_overrides) == ("quota", {})
    assert json.dumps(metadata.dump()) == json.dumps(STORED)


def test_dump_omits_defaults_of_new_metadata():
    assert RunMetadata(git_commit=None, prompt_config={}, cases_left_out=0).dump() == {"casesLeftOut": 0}


def test_constructor_rejects_undeclared_key():
    with pytest.raises(ek.EvalkitError, match='Did you mean "stopReason"'):
        RunMetadata(stopReasn="quota")


def test_merge_metadata_replaces_adds_and_removes_keys():
    record = build_record({"promptConfig": {"a": {}}, "stopReason": "quota", "futureKey": 1})
    merged = record.merge_metadata(RunMetadata(prompt_config={}, stop_reason=None, unused_prompts_omitted=True))
    assert list(merged.metadata.items()) == [("promptConfig", {}), ("futureKey", 1), ("unusedPromptsOmitted", True)]


def test_every_key_declares_rescore_behavior():
    for name, field in RunMetadata.model_fields.items():
        assert sum(isinstance(marker, OnRescore) for marker in field.metadata) == 1, name


def test_dump_inherited_returns_only_keys_that_describe_outputs():
    inherited = ["app", "gitCommit", "inputOverrides", "promptConfig", "promptOverrides", "casesLeftOut"]
    inherited += ["unusedPromptsOmitted", "appChanges"]
    dropped = ["changedSinceParent", "stopReason", "evaluation", "suite", "importedFrom", "importHash", "futureKey"]
    metadata = RunMetadata.from_stored(dict.fromkeys(dropped + inherited[::-1], "value"))
    assert list(metadata.dump_inherited()) == inherited

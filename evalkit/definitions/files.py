"""Loading of definitions from JSON, YAML and TOML files."""

import json
import os
import tomllib
from collections import Counter
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from evalkit.definitions.base import Definition
from evalkit.errors import DataFormatError, InvalidArgumentError, StorageError

Model = TypeVar("Model", bound=Definition)
DefinitionSource = Mapping[str, Any] | str | os.PathLike[str]
"""Plain data, or the path of a file that holds it."""


def load_definition(model: type[Model], source: Model | DefinitionSource) -> Model:
    """Validate `source`, which is an instance of `model`, plain data or a file path. Errors name the file."""
    if isinstance(source, str | os.PathLike):
        data = read_definition_file(source)
        try:
            return model.parse(data, os.fspath(source))
        except InvalidArgumentError as error:
            raise DataFormatError(str(error)) from None
    return model.parse(source)


def is_definition_file(path: str | os.PathLike[str]) -> bool:
    return Path(path).suffix.lower() in (".json", ".yaml", ".yml", ".toml")


def read_definition_file(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Return the top-level object of a file, without the `$schema` key that editors use."""
    path = Path(path).expanduser()
    if not is_definition_file(path):
        raise InvalidArgumentError(f"{path} is not a definition file. Its name must end in .json, .yaml or .toml.")
    parsers: dict[str, Any] = {
        ".json": partial(json.loads, object_pairs_hook=_reject_duplicate_keys),
        ".toml": tomllib.loads,
    }
    try:
        data = parsers.get(path.suffix.lower(), _parse_yaml)(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise StorageError(f"Could not read {path}: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise DataFormatError(f"{path} is not valid {path.suffix[1:].upper()}: {error}") from None
    if not isinstance(data, dict):
        raise DataFormatError(f"{path} must hold one object of keys and values. `evalkit schema` prints the schemas.")
    return {key: value for key, value in data.items() if key != "$schema"}


def _reject_duplicate_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """The parsers keep the last of two equal keys, which would silently drop a condition or a task."""
    for key, count in Counter(key for key, _ in pairs).items():
        if count > 1:
            raise ValueError(f'one object has the key "{key}" twice.')
    return dict(pairs)


def _parse_yaml(text: str) -> Any:
    import yaml

    class Loader(yaml.SafeLoader):
        def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
            node = super().compose_mapping_node(anchor)
            _reject_duplicate_keys([(str(key.value), value) for key, value in node.value])
            return node

    try:
        return yaml.load(text, Loader)
    except yaml.YAMLError as error:
        raise ValueError(error) from None

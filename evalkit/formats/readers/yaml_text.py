"""YAML, with JSON's types only: `no`, `007`, `12:30` and `2024-01-01` stay text."""

import re
from collections import Counter
from typing import Any

import yaml

from evalkit.errors import DataFormatError
from evalkit.formats.limits import MAX_NESTING_DEPTH

_MAX_ALIAS_CHARACTERS = 2**24
"""The number of characters that alias expansion may add to a file."""


class _Loader(yaml.CSafeLoader):
    yaml_implicit_resolvers: dict[Any, Any] = {}

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        keys = Counter(str(key.value) for key, _ in node.value if key.tag != "tag:yaml.org,2002:merge")
        for key in (key for key, count in keys.items() if count > 1):
            raise yaml.MarkedYAMLError(problem=f'the key "{key}" occurs twice', problem_mark=node.start_mark)
        self.flatten_mapping(node)
        return {str(key.value): self.construct_object(value, deep) for key, value in node.value}


for _tag, _pattern in {
    "null": "~|null|",
    "bool": "true|false|True|False",
    "int": "0|-?[1-9][0-9]{0,999}",
    "float": r"-?(0|[1-9][0-9]*)\.[0-9]+([eE][-+][0-9]+)?",
    "merge": "<<",
}.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"(?:{_pattern})$"), None)


def parse_yaml(text: str, name: str) -> Any:
    """Parse YAML. A file with several documents becomes a list."""
    try:
        _check_size(text, name)
        documents = [document for document in yaml.load_all(text, _Loader) if document is not None]
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise DataFormatError(f"{name}, line {line}: this is not plain YAML: {error.problem}.") from None
    except (yaml.YAMLError, ValueError, KeyError) as error:
        raise DataFormatError(f"{name} is not plain YAML: {str(error).splitlines()[0]}.") from None
    return documents[0] if len(documents) == 1 else documents


def _check_size(text: str, name: str) -> None:
    """Check depth and expanded size before constructing values, since a few aliases can expand to gigabytes."""
    sizes: dict[str | None, int] = {}
    open_nodes: list[tuple[str | None, int]] = []
    total = 0
    for event in yaml.parse(text, _Loader):
        if isinstance(event, yaml.CollectionStartEvent):
            open_nodes.append((event.anchor, total))
            total += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = open_nodes.pop()
            sizes[anchor] = total - start
        elif isinstance(event, yaml.ScalarEvent):
            sizes[event.anchor] = len(event.value) + 1
            total += sizes[event.anchor]
        elif isinstance(event, yaml.AliasEvent):
            total += sizes.get(event.anchor, 0)
        if len(open_nodes) > MAX_NESTING_DEPTH:
            raise DataFormatError(f"{name}: values are nested over {MAX_NESTING_DEPTH} deep, which is the limit.")
        if total > 20 * len(text) + _MAX_ALIAS_CHARACTERS:
            raise DataFormatError(
                f"{name}: its aliases expand beyond the size limit. Write the values without aliases."
            )

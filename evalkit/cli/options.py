"""What every command shares: `--workspace`, `--json`, and JSON arguments."""

import json
import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import msgspec
import polars as pl
from cyclopts import Parameter

from evalkit.analysis.results.run import Run
from evalkit.display.renderers.terminal import print_text
from evalkit.errors import InvalidArgumentError
from evalkit.values import from_json, to_json
from evalkit.workspace import Workspace


@Parameter(name="*")
@dataclass(frozen=True)
class CommonOptions:
    workspace: Annotated[Path | None, Parameter(alias="-w")] = None
    """The workspace directory. The default is $EVALKIT_HOME, or else ./.evalkit."""
    json: bool = False
    """Print JSON."""

    def open_workspace(self, *, must_exist: bool = True) -> Workspace:
        workspace = Workspace(self.workspace)
        if must_exist:
            workspace.store.require_exists()
        return workspace

    def print_result(self, result: Any, json_data: Any = None) -> None:
        """Print a frame, a result object or a message. `--json` prints `json_data`, or else the result's own data."""
        if not self.json:
            print_text(result)
        elif json_data is not None:
            print_json(json_data)
        else:
            print_json(result.to_dicts() if isinstance(result, pl.DataFrame) else result.to_dict())


DEFAULT_COMMON = CommonOptions()


def print_json(data: Any) -> None:
    sys.stdout.buffer.write(msgspec.json.format(to_json(data)) + b"\n")


def get_exit_code(*runs: Run) -> int:
    """Return 0 if every run finished with at least one output, and otherwise 1."""
    return 0 if all(run.status in ("completed", "partial") for run in runs) else 1


def omit_none(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def parse_json_argument(text: str | None, option: str) -> Any:
    """Parse inline JSON, `@file`, or `@-` for standard input. `option` names the argument in errors."""
    if text is None:
        return None
    try:
        if text.startswith("@"):
            text = _decode_json(sys.stdin.buffer.read() if text == "@-" else Path(text[1:]).read_bytes())
        return from_json(text)
    except OSError as error:
        raise InvalidArgumentError(f"{option}: could not read {error.filename}: {error.strerror}.") from None
    except (msgspec.DecodeError, UnicodeError) as error:
        hint = f" To read that file, write @{text}." if os.path.isfile(text) else ""
        raise InvalidArgumentError(f"{option} takes JSON, or @file: {error}.{hint}") from None


def parse_scorer_argument(text: str, option: str) -> Any:
    """Parse a scorer's settings from JSON or `@file`. Any other text is a name, and is returned unchanged."""
    return parse_json_argument(text, option) if text.startswith(("{", "@")) else text


def _decode_json(data: bytes) -> str:
    """Decode UTF-8, UTF-16 or UTF-32, with or without a byte order mark. Windows PowerShell writes UTF-16 files."""
    return data.decode(json.detect_encoding(data))

"""`evalkit prompts`."""

from pathlib import Path
from typing import Any

from cyclopts import App

from evalkit.cli.options import DEFAULT_COMMON, CommonOptions, omit_none, parse_json_argument
from evalkit.display.blocks import Code
from evalkit.errors import DataFormatError

commands = App(name="prompts", help="Add, publish and compare managed prompts.", version_flags=[])

_FILE_KEYS = ("messages", "model", "settings", "note", "lineage")
_IGNORED_FILE_KEYS = ("slug", "version", "variables", "overridden")
"""The other keys that `prompts get --json` prints. Accepting them lets its output be edited and added again."""


@commands.command(name="add")
def add_prompt(
    slug: str,
    file: Path,
    /,
    *,
    model: str | None = None,
    settings: str | None = None,
    note: str | None = None,
    publish: bool = False,
    common: CommonOptions = DEFAULT_COMMON,
) -> None:
    """Save a version of a prompt. The first version of a new slug is published.

    Args:
        slug: The prompt's name.
        file: A .json or .yaml file with messages, model and settings, or only the list of messages. Any other file
            is the text of one user message.
        model: provider/model, which replaces the file's.
        settings: JSON or @file, which replaces the file's, such as {"temperature": 0}.
        note: A description of the change.
        publish: Make this version the default.
    """
    overrides = omit_none({"model": model, "settings": parse_json_argument(settings, "--settings"), "note": note})
    fields = _read_prompt_file(file) | overrides
    prompts = common.open_workspace(must_exist=False).prompts
    prompt = prompts.add(slug, **fields, publish=publish or None)
    is_published = prompts.versions(slug).filter(version=prompt.version)["published"].item()
    state = "It is published." if is_published else f"To publish it: evalkit prompts publish {slug} {prompt.version}"
    common.print_result(f"Saved {prompt.label}. {state}", prompt.to_dict() | {"published": is_published})


@commands.command(name="get")
def show_prompt(slug: str, version: int | None = None, /, *, common: CommonOptions = DEFAULT_COMMON) -> None:
    """Show a version of a prompt. The default is the published version."""
    prompt = common.open_workspace().prompts.get(slug, version)
    common.print_result([f"The prompt {prompt.label}", Code(str(prompt))], prompt.to_dict())


@commands.command(name="publish")
def publish_prompt(slug: str, version: int, /, *, common: CommonOptions = DEFAULT_COMMON) -> None:
    """Make a version the default."""
    prompt = common.open_workspace().prompts.publish(slug, version)
    common.print_result(f"Published {prompt.label}.", prompt.to_dict())


@commands.command(name="diff")
def show_diff(
    slug: str, before: int | None = None, after: int | None = None, /, *, common: CommonOptions = DEFAULT_COMMON
) -> None:
    """Show the changes between two versions. The default is from the published version to the newest."""
    common.print_result(common.open_workspace().prompts.diff(slug, before, after))


@commands.command(name="versions")
def list_versions(slug: str, /, *, common: CommonOptions = DEFAULT_COMMON) -> None:
    """List a prompt's versions."""
    common.print_result(common.open_workspace().prompts.versions(slug))


@commands.command(name="list")
def list_prompts(*, common: CommonOptions = DEFAULT_COMMON) -> None:
    """List the prompts."""
    common.print_result(common.open_workspace().prompts.list())


def _read_prompt_file(path: Path) -> dict[str, Any]:
    """Return the keyword arguments of `ws.prompts.add` that a file specifies."""
    import yaml

    suffix = path.suffix.lower()
    try:
        if suffix == ".json":
            data = parse_json_argument(f"@{path}", str(path))
        else:
            text = path.read_text(encoding="utf-8-sig")
            data = yaml.safe_load(text) if suffix in (".yaml", ".yml") else text
    except OSError as error:
        raise DataFormatError(f"Could not read {path}: {error.strerror}.") from None
    except (UnicodeError, yaml.YAMLError) as error:
        raise DataFormatError(f"Could not read {path}: {error}.") from None
    fields = data if isinstance(data, dict) else {"messages": data}
    if "messages" not in fields or fields.keys() - {*_FILE_KEYS, *_IGNORED_FILE_KEYS}:
        raise DataFormatError(f"{path} must hold messages, and may hold model, settings, note and lineage.")
    return {name: fields[name] for name in _FILE_KEYS if name in fields}

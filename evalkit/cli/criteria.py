"""`evalkit criteria`."""

from pathlib import Path

from cyclopts import App

from evalkit.cli.options import DEFAULT_COMMON, CommonOptions

commands = App(name="criteria", help="Save and list the tasks that suites run.", version_flags=[])


@commands.command(name="add")
def add_criteria(file: Path, /, *, name: str | None = None, common: CommonOptions = DEFAULT_COMMON) -> None:
    """Validate and save a Criteria. A Criteria with no name becomes the default.

    Args:
        file: A JSON, YAML or TOML file. `evalkit schema criteria` prints its schema.
        name: A name, which replaces the file's.
    """
    criteria = common.open_workspace().criteria.add(file, name=name)
    common.print_result(criteria, criteria.dump())


@commands.command(name="list")
def list_criteria(*, common: CommonOptions = DEFAULT_COMMON) -> None:
    """List the saved Criteria."""
    common.print_result(common.open_workspace().criteria.list())


@commands.command(name="get")
def show_criteria(name: str | None = None, /, *, common: CommonOptions = DEFAULT_COMMON) -> None:
    """Show the task tree of a Criteria. With no name, show the default Criteria."""
    criteria = common.open_workspace().criteria.get(name)
    common.print_result(criteria, criteria.dump())


@commands.command(name="delete")
def delete_criteria(name: str, /, *, common: CommonOptions = DEFAULT_COMMON) -> None:
    """Delete a Criteria. Its suite runs are kept."""
    common.open_workspace().criteria.delete(name)
    common.print_result(f"Deleted the Criteria {name}.", {"deleted": name})

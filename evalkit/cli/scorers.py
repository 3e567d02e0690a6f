"""`evalkit scorers`."""

from cyclopts import App

from evalkit.cli.options import DEFAULT_COMMON, CommonOptions, parse_scorer_argument
from evalkit.display.blocks import KeyValueList

commands = App(name="scorers", help="Save and list scorers.", version_flags=[])


@commands.command(name="add")
def add_scorer(name: str, scorer: str, /, *, inactive: bool = False, common: CommonOptions = DEFAULT_COMMON) -> None:
    """Save a version of a scorer.

    Args:
        name: The name by which runs refer to it.
        scorer: A built-in's name, module:function, or JSON (or @file) such as {"type": "regex", "pattern": "a"}.
        inactive: Do not change the active version.
    """
    scorers = common.open_workspace(must_exist=False).scorers
    scorer_id = scorers.add(name, parse_scorer_argument(scorer, "The scorer"), activate=not inactive)
    common.print_result(f"Saved {scorer_id}.", {"scorer": scorer_id})


@commands.command(name="list")
def list_scorers(*, common: CommonOptions = DEFAULT_COMMON) -> None:
    """List each version of each saved scorer."""
    common.print_result(common.open_workspace().scorers.list())


@commands.command(name="show")
def show_scorer(name: str, /, *, common: CommonOptions = DEFAULT_COMMON) -> None:
    """Print the settings of a saved scorer, given as name or name@version."""
    spec = common.open_workspace().scorers.get(name).spec.model_dump(mode="json", exclude={"parts"}, exclude_none=True)
    fields = {key: value for key, value in spec.items() if key != "settings"} | spec["settings"]
    common.print_result(KeyValueList(fields), spec)


@commands.command(name="activate")
def activate_scorer(name: str, version: str, /, *, common: CommonOptions = DEFAULT_COMMON) -> None:
    """Select the version that the name refers to."""
    common.open_workspace().scorers.activate(name, version)
    common.print_result(f"{name} now means {name}@{version}.", {"scorer": f"{name}@{version}"})


@commands.command(name="delete")
def delete_scorer(name: str, /, *, common: CommonOptions = DEFAULT_COMMON) -> None:
    """Delete a saved scorer. Runs keep their snapshots of it."""
    common.open_workspace().scorers.delete(name)
    common.print_result(f"Deleted the scorer {name}.", {"deleted": name})

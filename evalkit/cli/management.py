"""The commands that manage stored runs: `rename`, `tag` and `delete`."""

from evalkit.cli.options import DEFAULT_COMMON, CommonOptions


def rename_run(run: str, name: str, /, *, common: CommonOptions = DEFAULT_COMMON) -> None:
    """Rename a run."""
    renamed_run = common.open_workspace().rename(run, name)
    common.print_result(f"The run is now {renamed_run.label}.", renamed_run.to_dict())


def tag_run(run: str, /, *tags: str, remove: list[str] | None = None, common: CommonOptions = DEFAULT_COMMON) -> None:
    """Add or remove a run's tags.

    Args:
        run: The run's ID, number or name.
        tags: Tags to add.
        remove: A tag to remove. Repeatable.
    """
    tagged_run = common.open_workspace().tag(run, *tags, remove=remove or ())
    tag_list = ", ".join(tagged_run.tags) or "none"
    common.print_result(f"{tagged_run.label} has the tags: {tag_list}.", tagged_run.to_dict())


def delete_run(run: str, /, *, common: CommonOptions = DEFAULT_COMMON) -> None:
    """Delete a run. Its reruns and rescores are not affected."""
    workspace = common.open_workspace()
    target_run = workspace.get_run(run)
    label = target_run.label
    workspace.delete(target_run)
    common.print_result(f"Deleted {label}.", {"deleted": target_run.id})

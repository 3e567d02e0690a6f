"""`evalkit init`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from evalkit.cli.options import DEFAULT_COMMON, CommonOptions
from evalkit.services.project_template import DATASET_NAME, SUGGESTED_COMMANDS, write_project_template
from evalkit.store.directory import Store, get_default_workspace_path


def init_project(
    directory: Annotated[Path, Parameter(name="FOLDER")] = Path(), /, *, common: CommonOptions = DEFAULT_COMMON
) -> None:
    """Create the files of an example project: cases, an app, a run request, a gate, a Criteria and a test.

    Args:
        directory: The directory to write them to.
    """
    store = Store(common.workspace or get_default_workspace_path(directory))
    paths = [str(path) for path in write_project_template(store, directory)]
    commands = [*([] if directory == Path() else [f"cd {directory}"]), *SUGGESTED_COMMANDS]
    lines = [f'Wrote {", ".join(paths)}, and added cases.csv as the dataset "{DATASET_NAME}". Try:', *commands]
    common.print_result("\n  ".join(lines), {"files": paths, "dataset": DATASET_NAME, "commands": commands})

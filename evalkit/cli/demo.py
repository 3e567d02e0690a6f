"""`evalkit demo`."""

import shutil
from pathlib import Path

from evalkit_sample import TICKETS, triage

from evalkit.cli.options import DEFAULT_COMMON, CommonOptions
from evalkit.display.renderers.terminal import print_text
from evalkit.scorers import exact_match
from evalkit.store.files import translate_os_errors

_OUTPUT_DIRECTORY = Path("evalkit-demo")


def run_demo(*, common: CommonOptions = DEFAULT_COMMON) -> None:
    """Compare two versions of a sample app, with no API key or network.

    The report and a copy of the sample are written to ./evalkit-demo.
    """
    workspace = common.open_workspace(must_exist=False)
    tickets = workspace.datasets.add("demo-tickets", TICKETS, id="id", input="text", expected="team")
    baseline, candidate = (
        workspace.run(app, tickets, scorers=[exact_match()], name=app.__name__) for app in (triage.v1, triage.v2)
    )
    comparison = workspace.compare(baseline, candidate)
    report_path = comparison.report(_OUTPUT_DIRECTORY / "report.html")
    for source in (TICKETS, Path(triage.__file__)):
        if not (destination := _OUTPUT_DIRECTORY / source.name).exists():  # The user may have edited the copy.
            with translate_os_errors(destination):
                shutil.copyfile(source, destination)
    common.print_result(comparison)
    if not common.json:
        print_text(f"\nThe report is {report_path}. Next, try `evalkit runs` or `evalkit compare v1 v2 --slices kind`.")

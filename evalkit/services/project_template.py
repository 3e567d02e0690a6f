"""The example project that `evalkit init` writes."""

from pathlib import Path

from evalkit.errors import InvalidArgumentError, format_list
from evalkit.services.datasets import Datasets
from evalkit.store.directory import Store
from evalkit.store.files import translate_os_errors
from evalkit.store.registry import Registry

DATASET_NAME = "starter"
SUGGESTED_COMMANDS = (
    "evalkit run --input @evaluation.json --wait",
    "evalkit gate starter --conditions gate.yaml",
    "evalkit suite run criteria.yaml",
    "pytest test_starter.py",
)
_FILES = {
    "cases.csv": """\
id,input,expected
1,I was charged twice this month,billing
2,Where is my refund?,billing
3,The invoice shows the wrong address,billing
4,The app crashes when I log in,technical
5,I can't reset my password,technical
6,Exports time out,technical
""",
    "starter_app.py": '''\
"""Two versions of an app. Replace them with your own. Each receives one case's input."""


def v1(text: str) -> str:
    return "billing" if "charged" in text.lower() else "technical"


def v2(text: str) -> str:
    return "billing" if any(word in text.lower() for word in ("charged", "refund", "invoice")) else "technical"
''',
    "evaluation.json": """\
{
  "mode": "connected",
  "name": "starter",
  "appId": "starter_app:v2",
  "datasetId": "starter",
  "evaluatorIds": ["exact_match"]
}
""",
    "gate.yaml": """\
# `evalkit schema gate` lists every condition.
minPassRate: 0.9
maxErrors: 0
""",
    "criteria.yaml": """\
# `evalkit schema criteria` lists every key.
versions:
  v1: starter_app:v1
  v2: starter_app:v2
groups:
  - name: Support
    subgroups:
      - name: Routing
        tasks:
          - name: team
            datasetId: starter
            metrics: [exact_match]
""",
    "test_starter.py": """\
from pathlib import Path

from evalkit.pytest_plugin import assert_gate
from starter_app import v2

PROJECT_DIRECTORY = Path(__file__).parent


def test_app_passes_gate(evalkit_workspace):
    cases = evalkit_workspace.datasets.add("starter", PROJECT_DIRECTORY / "cases.csv")
    run = evalkit_workspace.run(v2, cases, scorers=["exact_match"])
    assert_gate(run, PROJECT_DIRECTORY / "gate.yaml")
""",
}


def write_project_template(store: Store, directory: Path) -> list[Path]:
    """Write the files, and add their cases as a dataset. No existing file or dataset is replaced."""
    paths = [directory / name for name in _FILES]
    if existing_paths := [path for path in paths if path.exists() or path.is_symlink()]:
        raise InvalidArgumentError(
            f"Nothing was written, because it would replace {format_list(existing_paths)}. Pass another directory."
        )
    if Registry(store, "dataset").find(DATASET_NAME):
        raise InvalidArgumentError(
            f'Nothing was written, because {store.path} has a dataset "{DATASET_NAME}". Pass another directory.'
        )
    with translate_os_errors(directory):
        directory.mkdir(parents=True, exist_ok=True)
        for path in paths:
            path.write_text(_FILES[path.name], encoding="utf-8")
    Datasets(store).add(DATASET_NAME, directory / "cases.csv")
    return paths

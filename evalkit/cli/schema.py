"""`evalkit schema`."""

from evalkit.cli.options import DEFAULT_COMMON, CommonOptions, print_json
from evalkit.definitions.base import Definition
from evalkit.definitions.gates import GateConditions
from evalkit.definitions.names import require_known_name
from evalkit.definitions.requests import RunRequest
from evalkit.evaluations.definitions import Evaluation
from evalkit.reports.definitions import ReportDefinition
from evalkit.suites.criteria import Criteria

_MODELS: dict[str, type[Definition]] = {
    "run": RunRequest,
    "evaluation": Evaluation,
    "criteria": Criteria,
    "gate": GateConditions,
    "report": ReportDefinition,
}


def print_schema(name: str = "run", /, *, common: CommonOptions = DEFAULT_COMMON) -> None:
    """Print a JSON Schema.

    Args:
        name: run (a run request), evaluation, criteria, gate or report.
    """
    model = _MODELS[require_known_name(name, _MODELS, "evalkit has no schema")]
    schema = {"$schema": "https://json-schema.org/draft/2020-12/schema", **model.model_json_schema()}
    if name != "run":  # A definition file may name its schema, for editors.
        schema["properties"] = {"$schema": {"type": "string"}, **schema["properties"]}
    print_json(schema)

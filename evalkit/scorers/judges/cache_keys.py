"""Keys under which a judge's replies are cached. A key covers everything that determines the model request."""

from typing import Any

from evalkit.llm.connection import get_base_url
from evalkit.values import AnyOf, compute_digest


def hash_endpoint(model: str) -> str:
    """Hash the base URL of `model`. One model name can denote different models on different servers."""
    return compute_digest(get_base_url(model).rstrip("/"))


def hash_evidence(endpoint_hash: str, repeat: int, evidence: dict[str, Any]) -> str:
    """Hash a judge request.

    An `AnyOf` and a list have the same JSON but produce different prompts, so the key includes the type.
    """
    any_of_names = sorted(name for name, value in evidence.items() if isinstance(value, AnyOf))
    return compute_digest([endpoint_hash, repeat, evidence, any_of_names])

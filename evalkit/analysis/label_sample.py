"""Selection of the app errors that belong to a sample of labelled calls."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from evalkit.definitions.runs import ScorerSpec

Mask = NDArray[np.bool_]


def is_label_scorer(spec: ScorerSpec) -> bool:
    """Whether the scores were attached with `Workspace.label`."""
    return spec.kind == "imported" and bool(spec.settings.get("labels"))


def find_label_scorers(specs: Iterable[ScorerSpec]) -> set[str]:
    """Return the names of the label scorers among `specs`."""
    return {spec.name for spec in specs if is_label_scorer(spec)}


def sample_app_errors(is_app_error: Mask, is_answered: Mask, is_labelled: Mask) -> Mask:
    """Select the app errors that count in the mean of a label scorer. Each mask has an entry per call.

    Counting every app error beside a sample of the outputs biases the mean down, and counting none biases it up.
    If the labels cover a sample of the outputs and some of the app errors, they are the sample. Otherwise app errors
    are sampled at the rate at which outputs were labelled, so all of them count when every output has a label.
    """
    labelled_errors, error_items = is_app_error & is_labelled, np.flatnonzero(is_app_error)
    output_count, label_count = int(is_answered.sum()), int((is_answered & is_labelled).sum())
    if label_count == output_count:
        return is_app_error
    if 0 < labelled_errors.sum() < len(error_items):
        return labelled_errors
    sample_size = -(-len(error_items) * label_count // output_count)
    is_sampled = np.zeros_like(is_app_error)
    is_sampled[error_items[np.linspace(0, len(error_items), sample_size, endpoint=False, dtype=np.intp)]] = True
    return is_sampled

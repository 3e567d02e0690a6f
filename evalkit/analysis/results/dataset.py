"""The `Dataset` result: an immutable version of a dataset."""

from dataclasses import dataclass
from typing import Any

import polars as pl

from evalkit.analysis.rendering import Blocks, Displayable, display
from evalkit.store.cases import count_cases, scan_cases
from evalkit.store.directory import Store
from evalkit.store.registry import Registry


@dataclass(frozen=True, repr=False)
class Dataset(Displayable):
    """One immutable version of a dataset. An edit returns a new `Dataset`, and `len()` gives the case count.

    Get a dataset from `ws.datasets.add` or `ws.datasets.get`. The constructor is internal.
    """

    store: Store
    name: str | None
    """The dataset's name, or `None` if it has none."""
    version_id: str
    """The hash of the cases, which is the `datasetVersionId` of runs."""
    number: int | None = None
    """The dataset's sequence number within the workspace, or `None` if it has no name."""

    @property
    def id(self) -> str | None:
        """The name, which is the `datasetId` of runs."""
        return self.name

    @property
    def version(self) -> int | None:
        """The version number, such as 2 for `tickets@2`. It is `None` if the name no longer has this version."""
        entry = Registry(self.store, "dataset").find(self.name) if self.name else None
        versions = entry.versions if entry else ()
        return next((version.number for version in versions if version.body["versionId"] == self.version_id), None)

    @property
    def cases(self) -> pl.DataFrame:
        """A row for each case, in dataset order.

        Columns:

        - `datasetVersionId`, `datasetCaseId`: identify the case.
        - `input`, `expectedOutput`: the input and the reference, as text.
        - `metadata`: the other fields, as a JSON object.
        - `inputType`, `expectedOutputType`: the encoding of each value, which is `text`, `json`, `anyOf` (a JSON list
          of acceptable answers) or null.
        """
        columns = ["datasetVersionId", "datasetCaseId", "input", "expectedOutput", "metadata"]
        columns += ["inputType", "expectedOutputType"]
        return scan_cases(self.store, self.version_id).select(columns).collect()

    def __hash_inputs__(self) -> tuple[Any, dict[str, Any]]:
        return "Dataset", {"store": "Store", "name": self.name, "version_id": self.version_id, "number": self.number}

    def __len__(self) -> int:
        return count_cases(self.store, self.version_id)

    def _build_blocks(self) -> Blocks:
        return display.build_dataset_blocks(self)

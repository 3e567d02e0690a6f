"""The inputs, outputs and reasonings of selected calls, each for one score."""

import polars as pl

from evalkit.store.run import StoredRun
from evalkit.store.schemas import TYPE_COLUMNS


def read_scored_calls(run: StoredRun, selection: pl.DataFrame) -> pl.DataFrame:
    """Read the case, output, reasoning and error for each `item` and `scorer` of `selection`, in its order."""
    calls = run.read_results(
        ["datasetCaseId", "input", "expectedOutput", "output", "error", *TYPE_COLUMNS], selection["item"]
    )
    scores = run.read_scores(["item", "scorer", "reasoning", "error"], selection["item"].unique())
    selected_scores = selection.select("item", "scorer").join(
        scores, on=["item", "scorer"], how="left", maintain_order="left"
    )
    error = calls["error"].fill_null(selected_scores["error"])
    return calls.select(
        "datasetCaseId",
        selected_scores["scorer"],
        "input",
        "expectedOutput",
        "output",
        selected_scores["reasoning"],
        error,
        *TYPE_COLUMNS,
    )

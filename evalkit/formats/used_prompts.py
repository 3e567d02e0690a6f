"""Removal of unused prompts from an exported run record."""

import polars as pl

from evalkit.definitions.run_metadata import RunMetadata
from evalkit.definitions.runs import RunRecord
from evalkit.store.run import StoredRun
from evalkit.tracing import trace
from evalkit.values import to_json


def omit_unused_prompts(run: StoredRun, record: RunRecord) -> RunRecord:
    """Return `record` with only the prompts that a call fetched or the run overrides.

    The metadata key `unusedPromptsOmitted` is set if a prompt was removed.
    """
    config = record.typed_metadata.prompt_config
    used_config = {slug: snapshot for slug, snapshot in config.items() if snapshot.get("overridden")}
    if candidates := [slug for slug in config if slug not in used_config]:
        # Each expression is evaluated while the files are scanned, so the traces are never all in memory.
        is_fetched = [
            pl.col("trace").str.contains(to_json({trace.PROMPT: slug})[1:-1].decode(), literal=True).alias(f"_{index}")
            for index, slug in enumerate(candidates)
        ]
        rows = run.open_tables().read_rows("results", is_fetched)
        used_config |= {slug: config[slug] for index, slug in enumerate(candidates) if rows[f"_{index}"].any()}
    if len(used_config) == len(config):
        return record
    return record.merge_metadata(RunMetadata(prompt_config=used_config, unused_prompts_omitted=True))

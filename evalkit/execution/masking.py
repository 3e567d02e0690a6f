"""Masking secrets in results before they are stored or sent to a judge.

A masked result's original values stay in memory until the scorers of the same round have read them.
"""

import os
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import polars as pl

from evalkit.errors import EvalkitError
from evalkit.execution.interfaces import JournalWriter
from evalkit.http.placeholders import PLACEHOLDER, has_placeholder, restore_credentials
from evalkit.http.redaction import (
    MASK,
    contains_secret,
    redact,
    redact_error,
    redact_fragments,
    redact_keys,
    register_environment_secrets,
)
from evalkit.scorers.base import Scorer
from evalkit.store.journal import LINE_SEPARATOR
from evalkit.store.masking import CASE_TEXT_COLUMNS, mask_cell, mask_frame, mask_result
from evalkit.store.run import StoredRun
from evalkit.store.schemas import UNMASKED_COLUMNS
from evalkit.values import from_json, to_json

MASKED_TEXT_ERROR = (
    "The score is unknown: a secret was masked in this result, and the original text is not stored. "
    "Rerun with this scorer to score what the app returns."
)


class ResultMasker:
    """Masks the journal records of a run's app calls."""

    def __init__(self, run: StoredRun) -> None:
        self._run = run
        self._variable_count = -1
        self._case_texts: pl.DataFrame | None = None

    def create_writer(self, journal: JournalWriter) -> Callable[[bytes], None]:
        """Return a function that masks and flags result records, and appends them to `journal`."""
        write_verbatim = journal.write_verbatim

        def write_records(records: bytes) -> None:
            # An app may load its keys during its first call.
            if (variable_count := len(os.environ)) != self._variable_count:
                register_environment_secrets()
                self._variable_count = variable_count
            write_verbatim(self._mask_records(records, journal) if contains_secret(records) else records)

        return write_records

    def _mask_records(self, records: bytes, journal: JournalWriter) -> bytes:
        return b"".join(
            self._mask_record(record, journal) if contains_secret(record) else record
            for record in records.splitlines(keepends=True)
        )

    def _mask_record(self, record: bytes, journal: JournalWriter) -> bytes:
        row = from_json(record)
        masked_values = mask_result(row, partial(self._get_case_text, row["item"]))
        if masked_values and row["stage"] == "completed":
            journal.retain_unmasked(row["item"], {name: row[name] for name in masked_values})
            row["masked"] = True
        if "error" in row:
            row["error"] = redact(row["error"])
        return to_json(row | masked_values) + b"\n"

    def _get_case_text(self, item: int) -> str:
        if self._case_texts is None:  # Only a secret that is an ordinary word needs the cases.
            self._case_texts = self._run.read_results(CASE_TEXT_COLUMNS)
        return "\n".join(filter(None, self._case_texts.row(item)))


class ScorerMasker:
    """Decides which version of each result a scorer receives, and masks the scorer's journal records."""

    def __init__(self, scorer: Scorer, run: StoredRun) -> None:
        self._run = run
        self._is_local = _is_local_scorer(scorer)
        self._maskable_columns = [name for name in UNMASKED_COLUMNS if name in scorer.columns]
        overrides = run.stored_record.typed_metadata.input_overrides
        self._restores_inputs = self._is_local and "input" in scorer.columns and has_placeholder(overrides)
        self._has_exposed_secrets = False
        """Whether the scorer has received unmasked text, which its reasoning may quote in part."""

    def prepare_batch(self, batch: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame | None]:
        """Split completed results into the scorer's input and the `item`, `attempt` and `error` of unscorable ones."""
        if self._restores_inputs:
            try:
                batch = batch.with_columns(input=_restore_inputs(batch["input"]))
            except EvalkitError as error:
                return batch.clear(), _build_error_rows(batch, f"The score is unknown. {error}")
            self._has_exposed_secrets = True
        batch, errors = self._resolve_masked_results(batch) if self._maskable_columns else (batch, None)
        return batch if self._is_local else mask_frame(batch), errors

    def _resolve_masked_results(self, batch: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame | None]:
        results = batch if "masked" in batch.columns else self._run.read_results(["masked"], batch["item"])
        flags = results["masked"]
        if not flags.any():
            return batch, None
        if UNMASKED_COLUMNS["output"] not in batch.columns:  # The results come from storage.
            has_mask = pl.any_horizontal(pl.col(self._maskable_columns).str.contains(MASK, literal=True))
            is_unscorable = (has_mask & flags).fill_null(False)
            return batch.filter(~is_unscorable), _build_error_rows(batch.filter(is_unscorable), MASKED_TEXT_ERROR)
        if self._is_local:
            self._has_exposed_secrets = True
            originals = (pl.coalesce(UNMASKED_COLUMNS[name], name).alias(name) for name in self._maskable_columns)
            batch = batch.with_columns(originals)
        return batch, None

    def create_writer(self, journal: JournalWriter) -> Callable[[bytes], None]:
        """Return a function that masks the text fields of score records, and appends them to `journal`."""
        write_verbatim = journal.write_verbatim

        def write_records(records: bytes) -> None:
            # `in` first tries to convert its operand to an integer, which costs more than searching one record.
            needs_masking = self._has_exposed_secrets or records.find(b'"error":') >= 0 or contains_secret(records)
            write_verbatim(self._mask_records(records) if needs_masking else records)

        return write_records

    def _mask_records(self, records: bytes) -> bytes:
        """Mask each line. The lines of one multi-line record stay in that record."""
        return b"".join(
            LINE_SEPARATOR.join(map(self._mask_line, record.split(LINE_SEPARATOR))) + b"\n"
            for record in records.split(b"\n")[:-1]
        )

    def _mask_line(self, line: bytes) -> bytes:
        if not (b'"reasoning"' in line or b'"error"' in line or b'"details"' in line or b'"key"' in line):
            return line
        row: dict[str, Any] = from_json(line)
        redact_text = redact_fragments if self._has_exposed_secrets else redact
        transforms: dict[str, Callable[[str], str]] = {
            "reasoning": redact_text,
            "details": redact_text,
            "key": redact_keys,
            "error": redact_error,
        }
        masked = {name: mask_cell(row, name, transform) for name, transform in transforms.items() if row.get(name)}
        return to_json(row | masked)


def _build_error_rows(results: pl.DataFrame, message: str) -> pl.DataFrame:
    return results.select("item", "attempt").with_columns(error=pl.lit(message))


def _is_local_scorer(scorer: Scorer) -> bool:
    """Return whether `scorer` calls no remote model. Every built-in that calls a model has a `model` setting."""
    settings = scorer.spec.settings
    return "model" not in settings or str(settings["model"]).startswith("local/")


def _restore_inputs(inputs: pl.Series) -> pl.Series:
    @cache
    def restore_json_text(placeholder: str) -> str:
        return to_json(restore_credentials(placeholder, "input_overrides"))[1:-1].decode()

    texts = [text and PLACEHOLDER.sub(lambda match: restore_json_text(match[0]), text) for text in inputs]
    return pl.Series(texts, dtype=pl.String)

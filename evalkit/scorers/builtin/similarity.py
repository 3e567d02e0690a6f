"""`semantic_similarity`: the cosine between the embeddings of the output and of the reference."""

import numpy as np
import polars as pl

from evalkit import llm
from evalkit.definitions.runs import ScorerSpec
from evalkit.errors import CallError
from evalkit.llm.connection import split_model_name
from evalkit.scorers.base import Scorer, assign_version
from evalkit.scorers.blocking import run_coroutine
from evalkit.scorers.builtin.local_model import LocalModel, load_local_model
from evalkit.scorers.column import OUTPUT_COLUMNS, REFERENCE_COLUMNS, ColumnScorer
from evalkit.scorers.factory import NonEmptyStr, SpecOptions, build_builtin_spec, validate_arguments
from evalkit.store.directory import Store
from evalkit.values import to_json

DEFAULT_MODEL = "local/Xenova/all-MiniLM-L6-v2"


@validate_arguments
def semantic_similarity(
    model: NonEmptyStr | None = None,
    *,
    name: str | None = None,
    field: str | None = None,
    expected: str | None = None,
    threshold: float | None = None,
) -> Scorer:
    """Score the cosine similarity of the embeddings of the output and the reference, clipped at 0.

    It measures topic more than truth: a sentence and its negation score high. A local model reads a long text in
    windows of 256 tokens, and its weights are part of the version. For an endpoint, `details` holds each case's equal
    share of its batch's tokens and cost.

    Args:
        model: `provider/model` for an OpenAI-compatible endpoint, or `local/` followed by a Hugging Face repository or
            a directory that has `onnx/model.onnx` and `tokenizer.json` of a BERT-style, mean-pooled model. `None` runs
            the English model `Xenova/all-MiniLM-L6-v2` locally, which downloads about 90 MB once. A local model needs
            the `embeddings` extra.
        name: The scorer's name, which must be unique in a run. `None` uses `semantic_similarity`.
        field: A JMESPath that selects the part of a structured or JSON output to score. `None` scores the whole output.
        expected: A JMESPath to the reference that starts with `metadata`, `input` or `expected`, such as
            `"metadata.gold"`. `None` uses the case's own reference.
        threshold: The minimum score that passes. With `None`, scores neither pass nor fail.

    Returns:
        A scorer with scores from 0 to 1.

    Raises:
        InvalidArgumentError: An argument is invalid.

    Example:
        >>> ek.scorers.semantic_similarity(threshold=0.8)
    """
    options = SpecOptions(name, field, threshold, expected)
    settings = {"model": "/".join(split_model_name(model or DEFAULT_MODEL))}
    return SimilarityScorer(build_builtin_spec("semantic_similarity", 2, settings, options))


class SimilarityScorer(ColumnScorer):
    """Embeds outputs and references with a local model or an endpoint."""

    batch_size = 256

    def __init__(self, spec: ScorerSpec, local_model: LocalModel | None = None) -> None:
        super().__init__(self._score_similarity, spec, OUTPUT_COLUMNS + REFERENCE_COLUMNS)
        self._model: str = spec.settings["model"]
        self._local_model = local_model

    def check_connection(self) -> None:
        if split_model_name(self._model)[0] != "local":
            llm.check_connection(self._model, embeddings=True)

    def pin_version(self, store: Store) -> Scorer:
        provider, name = split_model_name(self._model)
        if provider != "local":
            return self
        local_model = load_local_model(name)
        return SimilarityScorer(
            assign_version(self.spec.replace(version=None), self.spec.parts | {"weights": local_model.weights_hash}),
            local_model,
        )

    def _score_similarity(self, batch: pl.DataFrame) -> pl.DataFrame:
        """Score a batch. An empty output scores 0 without being sent, because endpoints reject empty input."""
        pairs = batch.select("output", "expectedOutput").with_row_index("row")
        has_output = pl.col("output").str.contains(r"\S").fill_null(False)
        frames = [pairs.filter(~has_output).select("row", score=0.0), *self._score_pairs(pairs.filter(has_output))]
        return pl.concat(frames, how="diagonal").sort("row").drop("row")

    def _score_pairs(self, pairs: pl.DataFrame) -> list[pl.DataFrame]:
        try:
            return [self._compute_cosines(pairs)] if pairs.height else []
        except CallError as error:
            if error.is_fatal:
                raise
            if (half := pairs.height // 2) and error.kind in ("http 400", "http 413", "http 422"):
                # Bisect the batch, so that one oversized text does not fail the others.
                return self._score_pairs(pairs[:half]) + self._score_pairs(pairs[half:])
            return [pairs.select("row", error=pl.lit(str(error)))]

    def _compute_cosines(self, pairs: pl.DataFrame) -> pl.DataFrame:
        texts, usage = [*pairs["output"], *pairs["expectedOutput"]], None
        if self._local_model:
            vectors = np.asarray(self._local_model.embed(texts))
        else:
            reply = run_coroutine(llm.embed(self._model, texts))
            vectors, totals = np.asarray(reply.vectors), {"inputTokens": reply.input_tokens, "cost": reply.cost}
            usage = to_json({name: total and total / pairs.height for name, total in totals.items()}).decode()
        with np.errstate(invalid="ignore"):
            output_vectors, reference_vectors = np.split(vectors / np.linalg.norm(vectors, axis=1, keepdims=True), 2)
        score = pl.Series((output_vectors * reference_vectors).sum(axis=1).round(6).clip(0, 1), nan_to_null=True)
        error = pl.when(score.is_null()).then(pl.lit(f'The model "{self._model}" returned an embedding of zeros.'))
        return pairs.select("row", score=score, error=error, details=pl.lit(usage, pl.String))

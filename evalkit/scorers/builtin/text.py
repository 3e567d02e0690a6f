"""Built-in scorers that compare the whole output with the reference as text."""

import polars as pl

from evalkit.scorers.base import Scorer
from evalkit.scorers.builtin.normalization import (
    TEXT_COLUMNS,
    normalize_notation,
    normalize_numbers,
    normalize_text,
    unescape_structured,
)
from evalkit.scorers.column import OUTPUT_COLUMNS, REFERENCE_COLUMNS, ColumnScorer
from evalkit.scorers.factory import SpecOptions, build_builtin_spec, validate_arguments
from evalkit.scorers.parsing import parse_cell, parse_reply, to_canonical_text
from evalkit.values import JSON

# Punctuation separates words, except for the marks within one, as in "U.S.", "don't", "e-mail" and "3:30".
_WORD = r"(?:\d+(?:[,:/]\d+)+|[-.'’]|[^\p{P}\s])+"
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}"


@validate_arguments
def exact_match(
    *,
    ignore_case: bool = False,
    ignore_whitespace: bool = False,
    ignore_punctuation: bool = False,
    ignore_articles: bool = False,
    name: str | None = None,
    field: str | None = None,
    expected: str | None = None,
    threshold: float | None = None,
) -> Scorer:
    """Pass when the output equals the reference.

    A value that is not text is compared as its JSON, so `18` matches `"18"`. In JSON, key order, spacing and `1.0`
    against `1` are ignored. Composed and decomposed Unicode are equal.

    Args:
        ignore_case: Whether to ignore differences in letter case.
        ignore_whitespace: Whether to trim whitespace and collapse runs of it.
        ignore_punctuation: Whether to remove punctuation. A number keeps its sign and the punctuation between its
            digits, so `3-4` is not `34`, but `1,000` is `1000`. Implies `ignore_whitespace`.
        ignore_articles: Whether to remove `a`, `an` and `the`. Implies `ignore_whitespace`.
        name: The scorer's name, which must be unique in a run. `None` uses `exact_match`.
        field: A JMESPath that selects the part of a structured or JSON output to score. `None` scores the whole output.
        expected: A JMESPath to the reference that starts with `metadata`, `input` or `expected`, such as
            `"metadata.gold"`. `None` uses the case's own reference.
        threshold: The minimum score that passes. `None` uses the scorer's own pass or fail.

    Returns:
        A scorer that gives 1 for a pass and 0 for a failure.

    Raises:
        InvalidArgumentError: An argument is invalid.

    Example:
        >>> ek.scorers.exact_match(ignore_case=True)
    """
    options = SpecOptions(name, field, threshold, expected)
    settings = {
        "ignore_case": ignore_case,
        "ignore_whitespace": ignore_whitespace,
        "ignore_punctuation": ignore_punctuation,
        "ignore_articles": ignore_articles,
    }
    output, reference = (normalize_text(pl.col(column), **settings) for column in TEXT_COLUMNS)
    passed = output.eq_missing(reference)
    if ignore_punctuation or ignore_articles:
        passed = pl.when(reference == "").then(_has_same_letters()).otherwise(passed)
    spec = build_builtin_spec("exact_match", 2, settings, options)

    def score_batch(batch: pl.DataFrame) -> pl.DataFrame:
        return _canonicalize_json(normalize_notation(batch)).select(passed=passed)

    return ColumnScorer(score_batch, spec, OUTPUT_COLUMNS + REFERENCE_COLUMNS)


@validate_arguments
def token_f1(
    *, name: str | None = None, field: str | None = None, expected: str | None = None, threshold: float | None = None
) -> Scorer:
    """Score the F1 of the words that the output and the reference share.

    Case, punctuation and English articles are ignored. In Chinese, Japanese and Thai, each character is a word.

    Args:
        name: The scorer's name, which must be unique in a run. `None` uses `token_f1`.
        field: A JMESPath that selects the part of a structured or JSON output to score. `None` scores the whole output.
        expected: A JMESPath to the reference that starts with `metadata`, `input` or `expected`, such as
            `"metadata.gold"`. `None` uses the case's own reference.
        threshold: The minimum score that passes. With `None`, scores neither pass nor fail.

    Returns:
        A scorer with scores from 0 to 1.

    Raises:
        InvalidArgumentError: An argument is invalid.

    Example:
        >>> ek.scorers.token_f1(threshold=0.6)
    """
    options = SpecOptions(name, field, threshold, expected)
    separated = normalize_numbers(pl.col(TEXT_COLUMNS).fill_null("")).str.extract_all(_WORD).list.join(" ")
    normalized = normalize_text(separated, ignore_case=True, ignore_punctuation=True, ignore_articles=True)
    words = normalized.str.extract_all(rf"[{_UNSPACED}]|[^\s{_UNSPACED}]+")

    def score_batch(batch: pl.DataFrame) -> pl.DataFrame:
        batch = normalize_notation(batch.with_columns(unescape_structured(batch[column]) for column in TEXT_COLUMNS))
        rows = batch.select(words, same=_has_same_letters()).with_row_index("row").lazy()
        counts = [
            rows.select("row", word=column).explode("word").group_by("row", "word").len(column)
            for column in TEXT_COLUMNS
        ]
        shared_counts = (
            counts[0].join(counts[1], on=["row", "word"]).group_by("row").agg(n=pl.min_horizontal(TEXT_COLUMNS).sum())
        )
        output_length, reference_length = (pl.col(column).list.len() for column in TEXT_COLUMNS)
        score_without_words = pl.when(reference_length == 0).then(pl.col("same").cast(pl.Float64))
        score = score_without_words.otherwise(2 * pl.col("n").fill_null(0) / (output_length + reference_length))
        return rows.join(shared_counts, on="row", how="left", maintain_order="left").select(score=score).collect()

    return ColumnScorer(score_batch, build_builtin_spec("token_f1", 2, {}, options), OUTPUT_COLUMNS + REFERENCE_COLUMNS)


@validate_arguments
def edit_similarity(
    *,
    ignore_case: bool = False,
    name: str | None = None,
    field: str | None = None,
    expected: str | None = None,
    threshold: float | None = None,
) -> Scorer:
    """Score 1 minus the Levenshtein distance to the reference, divided by the length of the longer text.

    Args:
        ignore_case: Whether to ignore differences in letter case.
        name: The scorer's name, which must be unique in a run. `None` uses `edit_similarity`.
        field: A JMESPath that selects the part of a structured or JSON output to score. `None` scores the whole output.
        expected: A JMESPath to the reference that starts with `metadata`, `input` or `expected`, such as
            `"metadata.gold"`. `None` uses the case's own reference.
        threshold: The minimum score that passes. With `None`, scores neither pass nor fail.

    Returns:
        A scorer with scores from 0 to 1.

    Raises:
        InvalidArgumentError: An argument is invalid.

    Example:
        >>> ek.scorers.edit_similarity(threshold=0.9)
    """
    options = SpecOptions(name, field, threshold, expected)

    def score_batch(batch: pl.DataFrame) -> pl.DataFrame:
        from rapidfuzz.distance import Levenshtein
        from rapidfuzz.process import cpdist

        outputs, references = normalize_notation(batch).select(
            normalize_text(pl.col(TEXT_COLUMNS).fill_null(""), ignore_case=ignore_case)
        )
        scores = cpdist(outputs.to_list(), references.to_list(), scorer=Levenshtein.normalized_similarity, dtype=float)
        return pl.DataFrame({"score": scores})

    spec = build_builtin_spec("edit_similarity", 2, {"ignore_case": ignore_case}, options)
    return ColumnScorer(score_batch, spec, OUTPUT_COLUMNS + REFERENCE_COLUMNS)


def _has_same_letters() -> pl.Expr:
    """Compare without case and whitespace. A reference such as `A` or `?` normalizes to an empty string otherwise."""
    output, reference = (
        normalize_text(pl.col(column), ignore_case=True, ignore_whitespace=True) for column in TEXT_COLUMNS
    )
    return output.eq_missing(reference)


def _canonicalize_json(batch: pl.DataFrame) -> pl.DataFrame:
    """Rewrite both sides where they are JSON, so that spacing, key order, a fence and 1.0 against 1 are ignored."""
    output, reference = map(pl.col, TEXT_COLUMNS)
    is_typed = pl.col("outputType").eq_missing(JSON) | pl.col("expectedOutputType").eq_missing(JSON)
    is_same_number = is_typed & (output.cast(pl.Float64, strict=False) == reference.cast(pl.Float64, strict=False))
    collection_start = r"^\s*(?:[\[{]|```)"
    are_collections = pl.when(reference.str.contains(collection_start)).then(output).str.contains(collection_start)
    indexes = batch.select(((output != reference) & (are_collections | is_same_number)).arg_true()).to_series()
    if indexes.is_empty():
        return batch
    pairs = []
    for output_text, output_type, reference_text, reference_type in (
        batch[indexes].select(OUTPUT_COLUMNS + REFERENCE_COLUMNS).iter_rows()
    ):
        actual = parse_reply(output_text, output_type, allow_prose=False)
        expected = parse_cell(reference_text, reference_type)
        is_text = isinstance(actual, str) or isinstance(expected, str)
        pairs.append(
            (output_text, reference_text) if is_text else (to_canonical_text(actual), to_canonical_text(expected))
        )
    return batch.with_columns(
        batch[column].clone().scatter(indexes, texts)
        for column, texts in zip(TEXT_COLUMNS, zip(*pairs, strict=True), strict=True)
    )

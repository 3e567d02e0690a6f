"""Factories of the built-in scorers.

Every factory takes `name`, `field` and `threshold`, and one that reads a reference also takes `expected`. Such a scorer
skips a case without a reference, and uses the best match among several acceptable answers. An unusable reference is a
scorer error, and an unusable output fails. A reasoning model's thinking is removed from the output before scoring.
"""

from evalkit.scorers.builtin.answers import choice_match, extract_match, final_answer, numeric
from evalkit.scorers.builtin.budgets import cost_budget, latency_budget, token_budget
from evalkit.scorers.builtin.retrieval import mrr, ndcg, retrieval_precision, retrieval_recall
from evalkit.scorers.builtin.search import contains, regex
from evalkit.scorers.builtin.similarity import semantic_similarity
from evalkit.scorers.builtin.structure import json_match, json_schema, valid_json
from evalkit.scorers.builtin.text import edit_similarity, exact_match, token_f1
from evalkit.scorers.builtin.tools import tool_call_match
from evalkit.scorers.judges.geval import g_eval
from evalkit.scorers.judges.rubrics import answer_relevance, correctness, faithfulness, llm_judge

__all__ = [
    "answer_relevance",
    "choice_match",
    "contains",
    "correctness",
    "cost_budget",
    "edit_similarity",
    "exact_match",
    "extract_match",
    "faithfulness",
    "final_answer",
    "g_eval",
    "json_match",
    "json_schema",
    "latency_budget",
    "llm_judge",
    "mrr",
    "ndcg",
    "numeric",
    "regex",
    "retrieval_precision",
    "retrieval_recall",
    "semantic_similarity",
    "token_budget",
    "token_f1",
    "tool_call_match",
    "valid_json",
]

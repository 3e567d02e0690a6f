"""Scoring given outputs through a real run."""

import re


def run_scorer(ws, scorer, *cases, **options):
    """Each case is an output, or a tuple of an output and its reference."""
    pairs = [case if isinstance(case, tuple) else (case, None) for case in cases]
    rows = [{"id": index, "input": index, "expected": expected} for index, (_, expected) in enumerate(pairs)]
    return ws.run(lambda index: pairs[index][0], ws.datasets.add("cases", rows), scorers=scorer, **options)


def get_scores(ws, scorer, *cases):
    """Each case's score, or `skipped` or `error`."""
    rows = run_scorer(ws, scorer, *cases).scores.select("score", "status").rows()
    return [status if score is None else round(score, 6) for score, status in rows]


def extract_evidence(request, name):
    """The pieces of evidence of this name in a request to a judge."""
    return [text for _, text in re.findall(rf"<({name}-\w+)>\n(.*?)\n</\1>", request.last, re.DOTALL)]

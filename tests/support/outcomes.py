"""Runs whose every score and failure is written out in the test."""

from collections import Counter

import evalkit as ek

CRASH, THROTTLED, SCORER_ERROR, SKIP = "crash", "throttled", "broken", "skip"


class TooManyRequests(Exception):
    status_code = 429


def create_scripted_run(ws, outcomes, *, name=None, metadata=None, ids=None, run=None, **scale):
    """A run with an outcome for each case: a score, one of the constants above, or a list of those for its repeats.

    `metadata` has a list for each field. `scale` goes to the scorer, which is named `quality`.
    """
    outcomes = [entry if isinstance(entry, list) else [entry] for entry in outcomes]
    ids = list(ids or range(len(outcomes)))
    cases = [{"id": entry, "input": entry} for entry in ids]
    for field, values in (metadata or {}).items():
        cases = [case | {field: value} for case, value in zip(cases, values, strict=True)]
    script, calls = dict(zip(ids, outcomes, strict=True)), Counter()

    async def app(case):
        outcome = script[case][calls[case]]
        calls[case] += 1
        if outcome in (CRASH, THROTTLED):
            raise RuntimeError("out of memory") if outcome == CRASH else TooManyRequests("slow down")
        return outcome

    @ek.scorer(**{"version": "1"} | scale)
    async def quality(output):
        if output == SCORER_ERROR:
            raise KeyError("verdict")
        return None if output == SKIP else output

    options = {"scorers": [quality], "name": name, "repeats": len(outcomes[0]), "concurrency": 1, **(run or {})}
    return ws.run(app, ws.datasets.add("cases", cases), **options)


def build_flipped_outcomes(n, improved, regressed):
    """Passes and fails for a baseline and a candidate, with this many cases moving each way."""
    same = [True] * (n - improved - regressed)
    return [False] * improved + [True] * regressed + same, [True] * improved + [False] * regressed + same


def compare_outcomes(ws, old, new, *, metadata=None, scale=None, **options):
    runs = [
        create_scripted_run(ws, entry, name=name, metadata=metadata, **scale or {})
        for name, entry in (("v1", old), ("v2", new))
    ]
    return ws.compare(*runs, **options)


def get_only_row(frame):
    """The one row of a frame."""
    (row,) = frame.to_dicts()
    return row

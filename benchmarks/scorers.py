"""Each built-in scorer that needs no model, rescoring saved outputs of the kind that it is meant for."""

import evalkit as ek
from benchmarks.measure import format_duration, measure, print_row, start_table, time_block

SIZES = (100, 10_000, 100_000)
BUILTINS = ek.scorers

# For each kind of output: case `i`'s output and reference.
KINDS = {
    "text": lambda i: (f"Adding the {i % 9} parts up, step by step, the answer is {i}", str(i + i % 2)),
    "choice": lambda i: (f"The answer is {'ABCD'[i % 4]}", "ABCD"[i % 3]),
    "object": lambda i: (
        {"name": f"n{i}", "tags": ["a", "b"], "size": {"w": i % 5}},
        {"name": f"n{i}", "size": {"w": 1}},
    ),
    "ranking": lambda i: ([f"d{(i + rank) % 50}" for rank in range(10)], [f"d{i % 47}", f"d{i % 43}"]),
    "calls": lambda i: ([{"name": "search", "arguments": {"q": i % 3}}], [{"name": "search", "arguments": {"q": 1}}]),
}
SCORERS = {
    "text": [
        *(
            BUILTINS.exact_match(),
            BUILTINS.exact_match(ignore_case=True, ignore_punctuation=True, name="exact_match, normalised"),
        ),
        *(
            BUILTINS.contains(),
            BUILTINS.regex(r"is \d+"),
            BUILTINS.token_f1(),
            BUILTINS.edit_similarity(),
            BUILTINS.numeric(last=True),
        ),
        *(
            BUILTINS.final_answer(),
            BUILTINS.extract_match(r"is (\d+)"),
            BUILTINS.latency_budget(5),
            BUILTINS.cost_budget(1),
            BUILTINS.token_budget(50),
        ),
    ],
    "choice": [BUILTINS.choice_match()],
    "object": [
        *(
            BUILTINS.valid_json(),
            BUILTINS.json_match(),
            BUILTINS.exact_match(field="name", name="exact_match, a field"),
        ),
        BUILTINS.json_schema(
            {"type": "object", "required": ["name"], "properties": {"tags": {"items": {"type": "string"}}}}
        ),
    ],
    "ranking": [BUILTINS.retrieval_precision(5), BUILTINS.retrieval_recall(5), BUILTINS.mrr(), BUILTINS.ndcg()],
    "calls": [BUILTINS.tool_call_match()],
}


def create_outputs(directory, count, kind):
    def app(index):
        ek.record(input_tokens=20, output_tokens=index % 40, cost=0.001)
        return KINDS[kind](index)[0]

    ws = ek.Workspace(directory)
    with time_block():
        rows = [{"id": i, "input": i, "expected": KINDS[kind](i)[1]} for i in range(count)]
        ws.run(app, ws.datasets.add(kind, rows), name=kind)


def rescore_outputs(directory, count, kind, index):
    with time_block():
        summary = ek.Workspace(directory).rescore(kind, scorers=[SCORERS[kind][index]]).summary
    assert summary["n"].item() == count


def main(directory, sizes=SIZES):
    start_table("Built-in scorers, as a rescore", "Scorer", *(f"{size:,}" for size in sizes), "Peak MB")
    for kind, scorers in SCORERS.items():
        measure("scorers:create_outputs", directory, sizes, kind)
        for index, scorer in enumerate(scorers):
            seconds, peak = measure("scorers:rescore_outputs", directory, sizes, kind, index)
            print_row(scorer.name, *map(format_duration, seconds), f"{peak:,.0f}")

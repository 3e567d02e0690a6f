"""The cases, apps and scorers that every tool is given."""

import itertools
import random
import string

_generator = random.Random(0)
_WORDS = ["".join(_generator.choices(string.ascii_lowercase, k=_generator.randint(2, 9))) for _ in range(5000)]


def generate_question(generator, length=200, words=_WORDS):
    return " ".join(generator.choices(words, k=length // 3))[:length]


def generate_cases(count):
    """A 200-character question in an object, and a short reference that the app gets right about half of the time."""
    generator = random.Random(1)
    for index in range(count):
        text = generate_question(generator)
        yield {"id": f"case-{index}", "input": {"question": text}, "expected": text[:5] if index % 2 else text[-5:]}


def app(input):
    return input["question"][:5]


async def async_app(input):
    return input["question"][:5]


async def second_app(input):
    return input["question"][:5] if input["question"][6] < "m" else input["question"][-5:]


def is_short(output):
    return len(output) < 20


def same_length(output, expected):
    return len(output) == len(expected)


def build_frame(count):
    """The cases as a polars frame, with two metadata fields."""
    import polars as pl

    rows = generate_cases(count)
    parts = [pl.DataFrame(list(itertools.islice(rows, 50_000))) for _ in range(0, count, 50_000)]
    row = pl.int_range(pl.len())
    return pl.concat(parts).with_columns(topic=pl.format("topic-{}", row % 20), length=row % 997)

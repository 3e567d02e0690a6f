import polars as pl

from evalkit import scorers as s


def test_split_batches_limits_bytes_and_rows():
    rows = pl.DataFrame({"output": ["x" * 2**20] * 10 + [None] * 20_000}).with_row_index("item")
    batches = s.token_f1().split_batches(rows)
    assert [batch.height for batch in batches] == [4, 4, 16_384, 3618]
    assert pl.concat(batches).equals(rows)

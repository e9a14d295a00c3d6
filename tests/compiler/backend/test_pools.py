import numpy as np
import pytest

from ipuflow.base.arrays import bounds
from ipuflow.compiler.backend.pools import pool_tables


@pytest.mark.parametrize("seed", range(20))
def test_each_table_is_in_its_pool_once_and_aligned(seed):
    rng = np.random.default_rng(seed)
    # Long tables that differ in one word get the same hash.
    tables = [np.eye(1, length, rng.integers(length), np.uint32)[0] for length in rng.choice([1, 2, 5, 40], 200)]
    pools = rng.integers(7, size=len(tables))
    lengths = np.array(list(map(len, tables)))

    words, edges, offsets = pool_tables(np.concatenate(tables), bounds(lengths)[:-1], lengths, pools, 8)
    assert not (offsets % 2).any()
    for table, pool, offset in zip(tables, pools, offsets, strict=True):
        assert words[edges[pool] : edges[pool + 1]][offset : offset + len(table)].tolist() == table.tolist()
    distinct = {(pool, tuple(table)) for pool, table in zip(pools, tables, strict=True)}
    assert len(words) == sum(len(table) + len(table) % 2 for _, table in distinct)

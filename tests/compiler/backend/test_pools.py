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

    pooled, offsets = pool_tables(np.concatenate(tables), bounds(lengths)[:-1], lengths, pools, 8)
    contents = list(map(bytes, pooled.contents()))
    assert list(map(len, contents)) == pooled.sizes.tolist()
    assert not (offsets % 8).any()
    for table, pool, offset in zip(tables, pools, offsets, strict=True):
        assert contents[pool][offset : offset + table.nbytes] == table.tobytes()
    distinct = {(pool, table.tobytes()) for pool, table in zip(pools, tables, strict=True)}
    assert pooled.words.nbytes == sum(map(len, contents)) == sum(len(table) + len(table) % 8 for _, table in distinct)

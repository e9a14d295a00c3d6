"""Each kernel of device/ on one tile, against NumPy. All memory starts as NaN, and guards follow each output."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from one_tile import DTYPES, OUT, A, call, poisoned_tile, result


@pytest.fixture
def tile():
    return poisoned_tile()


def test_copy_follows_three_strided_loops(tile, rng):
    source = rng.integers(0, 1 << 30, (3, 2, 8, 8), dtype=np.uint32)
    tile.write(A, source)
    call(tile, "move.S", "copy_nest", OUT, A, 8, 6 | 1 << 16, 2, 3 | 8 << 16, 3, 1 | 16 << 16)
    assert_array_equal(result(tile, (8, 2, 3, 8), np.uint32), source.transpose(2, 1, 0, 3))


@pytest.mark.parametrize("kept", [1, 2, 7, 15])
@pytest.mark.parametrize("dtype", DTYPES.values())
def test_fill_and_clear_tails(tile, dtype, kept):
    expected = np.full((9, 16), 1.5, dtype)
    call(tile, "move.S", "fill", OUT, expected.nbytes // 16, expected[0].view(np.uint32)[0])
    call(tile, "move.S", "clear_tails", OUT, 8, expected[0].nbytes, kept * expected.itemsize)
    expected[:8, kept:] = 0
    assert_array_equal(result(tile, expected.shape, dtype), expected)


@pytest.mark.parametrize(("symbol", "unit"), [("copy_nest", 32), ("copy_half_nest", 16)])
@pytest.mark.parametrize("counts", [(1, 1, 1), (14, 7, 3), (5, 1, 4), (6, 3, 1)])
def test_a_nest_turns_its_axes_round(tile, rng, symbol, unit, counts):
    inner, middle, outer = counts
    units = rng.integers(256, size=(outer, middle, inner, unit), dtype=np.uint8)
    tile.write(A, units)
    loops = inner, outer * middle | 1 << 16, middle, outer | inner << 16, outer, 1 | middle * inner << 16
    call(tile, "move.S", symbol, OUT, A, *loops)
    assert_array_equal(result(tile, (inner, middle, outer, unit), np.uint8), units.transpose(2, 1, 0, 3))

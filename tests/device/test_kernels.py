"""Each kernel of device/ on one tile, against NumPy. All memory starts as NaN, and guards follow each output."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from one_tile import DTYPES, OUT, A, B, call, poisoned_tile, result
from scipy.special import ndtr


@pytest.fixture
def tile():
    return poisoned_tile()


@pytest.mark.parametrize("lines", [1, 2, 3, 100])
@pytest.mark.parametrize("kind", DTYPES)
def test_add(tile, rng, kind, lines):
    a, b = rng.standard_normal((2, 16 * lines)).astype(DTYPES[kind])
    tile.write(A, a)
    tile.write(B, b)
    call(tile, "add.S", f"add_{kind}", OUT, A, B, a.nbytes // 32)
    assert_array_equal(result(tile, a.shape, a.dtype), a + b)


def gelu(x, symbol):
    x = x.astype(np.float64)
    return x * (0.5 + 0.5 * np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)) if "tanh" in symbol else ndtr(x))


@pytest.mark.parametrize("symbol", ["gelu_f16", "gelu_tanh_f16"])
def test_gelu_of_every_finite_half(tile, symbol):
    x = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    x = x[np.isfinite(x)]
    tile.write(A, x)
    call(tile, "gelu.S", symbol, OUT, A, x.nbytes // 32)
    # Half a unit in the last place for the rounding, and the fit's own error.
    assert_allclose(result(tile, x.shape, x.dtype), gelu(x, symbol), rtol=2**-11, atol=1.1e-5)


@pytest.mark.parametrize("symbol", ["gelu_f32", "gelu_tanh_f32"])
def test_gelu_of_singles(tile, symbol):
    x = np.float32([*np.linspace(-15, 15, 8187), -3e38, 3e38, 1e-30, 0, np.nan])
    tile.write(A, x)
    call(tile, "gelu.S", symbol, OUT, A, x.nbytes // 32)
    assert_allclose(result(tile, x.shape, x.dtype), gelu(x, symbol), rtol=2**-23, atol=4e-7)


def test_copy_follows_three_strided_loops(tile, rng):
    source = rng.integers(0, 1 << 30, (3, 2, 8, 8), dtype=np.uint32)
    tile.write(A, source)
    call(tile, "move.S", "copy", OUT, A, 8, 6 | 1 << 16, 2, 3 | 8 << 16, 3, 1 | 16 << 16)
    assert_array_equal(result(tile, (8, 2, 3, 8), np.uint32), source.transpose(2, 1, 0, 3))


@pytest.mark.parametrize("kind", DTYPES)
def test_transpose_and_spread(tile, rng, kind):
    squares = rng.standard_normal((7, 16, 16)).astype(DTYPES[kind])
    units = squares[0, 0].nbytes // 32
    tile.write(A, squares)
    call(tile, "move.S", f"transpose_{kind}", OUT, A, 7, 16 * units * 0x10001, 1, 0, 1, 0)
    assert_array_equal(result(tile, squares.shape, squares.dtype), squares.transpose(0, 2, 1))
    call(tile, "move.S", f"spread_{kind}", OUT, A, 7 * 16, units * 0x10001, 1, 0, 1, 0)
    assert_array_equal(result(tile, squares.shape, squares.dtype), squares[..., :1].repeat(16, axis=2))


@pytest.mark.parametrize("kept", [1, 2, 7, 15])
@pytest.mark.parametrize("dtype", DTYPES.values())
def test_fill_and_clear_tails(tile, dtype, kept):
    expected = np.full((9, 16), 1.5, dtype)
    call(tile, "move.S", "fill", OUT, expected.nbytes // 32, expected[0].view(np.uint32)[0])
    call(tile, "move.S", "clear_tails", OUT, 8, expected[0].nbytes, kept * expected.itemsize)
    expected[:8, kept:] = 0
    assert_array_equal(result(tile, expected.shape, dtype), expected)

"""Each kernel of device/ on one tile, against NumPy. All memory starts as NaN, and guards follow each output."""

from functools import cache
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import ndtr

import ipuflow
from ipuflow.compiler.runtime import assemble_device
from ipuflow.sim import Tile

DTYPES = {"f16": np.float16, "f32": np.float32}
LOW, A, B, OUT = 0x60000, 0x80000, 0xA0000, 0xC0000
POISON = b"\xff\x7f"


@cache
def device_objects():
    folder = Path(ipuflow.__file__).with_name("device")
    return {obj.name: obj for obj in assemble_device({file.name: file.read_text() for file in folder.iterdir()})}


@pytest.fixture
def tile():
    tile = Tile()
    tile.write(LOW, POISON * ((0xE8000 - LOW) // 2))
    return tile


def call(tile, source, symbol, *arguments):
    return tile.call(device_objects()[source], symbol, *arguments)


def result(tile, shape, dtype, address=OUT):
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    assert tile.read(address + size, 1024) == POISON * 512
    assert tile.read(address - 1024, 1024) == POISON * 512
    return np.frombuffer(tile.read(address, size), dtype).reshape(shape)


def in_strips(matrix):
    return matrix.reshape(len(matrix), -1, 16).transpose(1, 0, 2)


@pytest.mark.parametrize("weights_at", [LOW, B])
@pytest.mark.parametrize("rows", [1, 5, 6, 7, 13, 50])
@pytest.mark.parametrize(("operands", "partials"), [("f16", "f16"), ("f16", "f32"), ("f32", "f32")])
def test_gemm_is_exact_on_small_integers(tile, rng, operands, partials, rows, weights_at):
    a = rng.integers(-3, 4, (rows, 48)).astype(DTYPES[operands])
    b = rng.integers(-3, 4, (48, 32)).astype(DTYPES[operands])
    tile.write(A, in_strips(a))
    tile.write(weights_at, in_strips(b.T))
    for symbol, times in ((f"gemm_{operands}_{partials}", 1), (f"gemm_{operands}_{partials}_add", 2)):
        call(tile, "gemm.S", symbol, OUT, A, weights_at, rows, 3, 2, rows * 0x10001, 32)
        assert_array_equal(result(tile, (2, rows, 16), DTYPES[partials]), in_strips(times * (a @ b)))


@pytest.mark.parametrize(("symbol", "per_row"), [("gemm_f16_f16", 4), ("gemm_f16_f32", 8), ("gemm_f32_f32", 16)])
def test_gemm_keeps_the_matrix_unit_busy_on_every_cycle_of_its_loop(tile, symbol, per_row):
    short, long = (call(tile, "gemm.S", symbol, OUT, A, B, rows, 1, 1, rows * 0x10001, 16) for rows in (60, 120))
    assert long - short == pytest.approx(60 * per_row, abs=5)  # a call may start in any of the six slots


@pytest.mark.parametrize("lines", [1, 2, 3, 100])
@pytest.mark.parametrize("kind", DTYPES)
def test_add(tile, rng, kind, lines):
    a, b = rng.standard_normal((2, 16 * lines)).astype(DTYPES[kind])
    tile.write(A, a)
    tile.write(B, b)
    call(tile, "add.S", f"add_{kind}", OUT, A, B, a.nbytes // 32)
    assert_array_equal(result(tile, a.shape, a.dtype), a + b)


@pytest.mark.parametrize(("strips", "parts", "lines"), [(1, 1, 1), (3, 1, 7), (2, 5, 2), (1, 2, 50)])
@pytest.mark.parametrize("target", DTYPES)
@pytest.mark.parametrize("source", DTYPES)
def test_sum(tile, rng, source, target, strips, parts, lines):
    values = rng.integers(-2000, 2000, (strips, parts, lines, 16)).astype(DTYPES[source])
    tile.write(A, values)
    call(tile, "add.S", f"sum_{source}_to_{target}", OUT, A, lines, strips, parts)
    expected = values.sum(axis=1, dtype=np.float64).astype(DTYPES[target])
    assert_array_equal(result(tile, expected.shape, expected.dtype), expected)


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

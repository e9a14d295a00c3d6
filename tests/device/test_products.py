"""The kernels of matrix products on one tile, against NumPy."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from one_tile import DTYPES, LOW, OUT, A, B, call, poisoned_tile, result


@pytest.fixture
def tile():
    return poisoned_tile()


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


@pytest.mark.parametrize("weights_at", [LOW, B])
@pytest.mark.parametrize(("rows", "depth"), [(1, 1), (5, 2), (6, 3), (7, 4), (16, 5), (53, 1), (700, 3)])
def test_gemm_of_float8_is_exact_on_small_integers(tile, rng, rows, depth, weights_at):
    """A is F152 and B is F143, and the products are halved. All round both lies 0x80, which is their NaN."""
    a = rng.integers(-3, 4, (rows, 16 * depth))
    b = rng.integers(-3, 4, (16 * depth, 32))
    for address, operand in (
        (A, a.astype(ml_dtypes.float8_e5m2fnuz)),
        (weights_at, b.T.astype(ml_dtypes.float8_e4m3fnuz)),
    ):
        tile.write(address, b"\x80" * 0x10000)
        tile.write(address, in_strips(operand.view(np.uint8)))
    pitches = rows | (rows << 16 if depth > 1 else 0)
    settings = (-1 & 63) << 16 | 1 << 24
    for symbol, times in (("gemm_f8_f16", 1), ("gemm_f8_f16_add", 2)):
        call(tile, "gemm8.S", symbol, OUT, A, weights_at, rows, depth, 2, pitches, 32 | settings)
        assert_array_equal(result(tile, (2, rows, 16), np.float16), in_strips(times * (a @ b) / 2))


def test_gemm_of_float8_does_256_flop_a_cycle_in_its_loop(tile):
    short, long = (
        call(tile, "gemm8.S", "gemm_f8_f16", OUT, A, B, rows, 2, 1, rows * 0x10001, 16) for rows in (60, 660)
    )
    assert 600 * 2 * 32 * 16 / (long - short) == pytest.approx(256, abs=1)


@pytest.mark.parametrize(
    ("rows", "inner", "columns"), [(1, 16, 16), (3, 48, 64), (1, 32, 128), (2, 32, 144), (1, 48, 160), (130, 32, 16)]
)
@pytest.mark.parametrize("kind", DTYPES)
def test_gemv_is_exact_on_small_integers(tile, rng, kind, rows, inner, columns):
    a, b = (rng.integers(-99, 100, shape).astype(DTYPES[kind]) for shape in ((rows, inner), (inner, columns)))
    tile.write(LOW, in_strips(a))
    tile.write(B, in_strips(b.T))
    call(tile, "gemv.S", f"gemv_{kind}_f32", OUT, LOW, B, rows, inner // 16, columns // 16, rows * 0x10001, columns)
    assert_array_equal(result(tile, (columns // 16, rows, 16), np.float32), in_strips(np.float32(a) @ b))


@pytest.mark.parametrize("parts_at", [LOW, A])
@pytest.mark.parametrize(("parts", "lines"), [(2, 1), (3, 7), (5, 2), (2, 50), (4, 3)])
@pytest.mark.parametrize(("source", "target"), [("f16", "f16"), ("f32", "f16"), ("f32", "f32")])
def test_sum(tile, rng, source, target, parts, lines, parts_at):
    values = rng.integers(-2000, 2000, (parts, lines, 16)).astype(DTYPES[source])
    tile.write(B, values[0])
    tile.write(parts_at, values[1:])
    call(tile, "sum.S", f"sum_{source}_to_{target}", OUT, B, parts_at, lines, parts - 1, lines)
    expected = values.sum(axis=0, dtype=np.float64).astype(DTYPES[target])
    assert_array_equal(result(tile, expected.shape, expected.dtype), expected)


@pytest.mark.parametrize("lines", [1, 2, 3, 50])
def test_round_sums(tile, rng, lines):
    values = rng.standard_normal(16 * lines, dtype=np.float32)
    tile.write(A, values)
    call(tile, "sum.S", "round_sums", OUT, A, lines)
    assert_array_equal(result(tile, values.shape, np.float16), values.astype(np.float16))

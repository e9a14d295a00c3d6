"""The kernels that read packed weights, on one tile. Every code is tried, and all the sums are exact."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from one_tile import LOW, OUT, A, B, call, poisoned_tile, result

from ipuflow.compiler.products.planner.packed import dot_cycles, dot_kernel, widening_cycles
from ipuflow.target.packing import Packing, pack

FORMATS = pytest.mark.parametrize(
    ("format", "has_zero_points"), [("float8", False), ("int8", False), ("int4", False), ("int8", True), ("int4", True)]
)
SHAPES = pytest.mark.parametrize(("columns", "groups", "group"), [(16, 1, 16), (48, 7, 32), (32, 2, 80)])


def with_weights(rng, packing):
    """A tile that has them at B, their values, and their pitch. B has room for a strip more."""
    codes = rng.integers(1 << packing.bits, size=(packing.columns, packing.inner)).astype(np.uint8)
    scales = rng.choice([-2, -0.25, 0, 0.5, 1], (packing.columns, packing.groups))
    zeros = rng.integers(1 << packing.bits, size=scales.shape) if packing.has_zero_points else None
    if packing.format == "float8":
        codes[codes == 0x80] = 0
        levels = codes.view(ml_dtypes.float8_e4m3fnuz).astype(float)
    else:
        levels = codes - (2.0 ** (packing.bits - 1) if zeros is None else zeros.repeat(packing.group, 1))
    packed = pack(codes, scales, zeros, packing)
    lines = np.pad(packed.reshape(len(packed), -1, 16), [(0, 1), (0, 0), (0, 0)], constant_values=0x7FFF)
    tile = poisoned_tile()
    tile.write(B, lines.transpose(1, 0, 2))
    return tile, levels * scales.repeat(packing.group, 1), 32 * len(lines)


@FORMATS
@SHAPES
def test_dot_products(rng, format, has_zero_points, columns, groups, group):
    packing = Packing(format, columns, groups * group, group, has_zero_points)
    tile, weights, pitch = with_weights(rng, packing)
    x = rng.integers(-2, 3, packing.inner).astype(np.float16)
    tile.write(A, x)
    kernel = dot_kernel(packing)
    cycles = call(tile, "dot.S", kernel.symbol, OUT, B, A, LOW, groups, columns, packing.words, pitch)
    tolerance = 2**-9 if format == "float8" else 0  # FP32 cannot hold 2 ** -12 in a sum that passes 4,096
    np.testing.assert_allclose(result(tile, columns, np.float32), weights @ x, rtol=0, atol=tolerance)
    assert cycles == pytest.approx(dot_cycles(packing, groups, columns // 16), rel=0.05)


@FORMATS
@SHAPES
def test_widening(rng, format, has_zero_points, columns, groups, group):
    packing = Packing(format, columns, groups * group, group, has_zero_points)
    tile, weights, pitch = with_weights(rng, packing)
    symbol = f"widen_{packing.kernel_suffix}"
    cycles = call(tile, "widen.S", symbol, OUT, B, groups, columns, group // 16, pitch, 32 * columns)
    widened = result(tile, (packing.inner // 16, columns, 16), np.float16)
    assert_array_equal(widened.transpose(1, 0, 2).reshape(columns, -1), weights)
    assert cycles == pytest.approx(widening_cycles(packing, groups, columns // 16), rel=0.05)

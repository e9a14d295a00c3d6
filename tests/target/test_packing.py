"""Packed weights on the host. tests/compiler/products/test_packed.py has the kernels that read them."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ipuflow as ipu
from ipuflow.target.packing import Packing, pack, quantize, unpack


@settings(max_examples=40)
@given(st.sampled_from(["int4", "int8"]), st.integers(1, 40), st.integers(1, 100), st.integers(1, 4), st.booleans())
def test_codes_come_back_scaled(format, columns, inner, group_lines, has_zero_points):
    packing = Packing(format, columns, inner, 16 * group_lines, has_zero_points)
    rng = np.random.default_rng(columns)
    codes = rng.integers(1 << packing.bits, size=(columns, inner))
    scales = rng.standard_normal((columns, packing.groups)).astype(np.float16)
    zeros = rng.integers(1 << packing.bits, size=scales.shape) if has_zero_points else None
    group = np.arange(inner) // packing.group
    expected = (codes - (zeros[:, group] if has_zero_points else 1 << packing.bits - 1)) * scales[:, group]
    np.testing.assert_array_equal(unpack(pack(codes, scales, zeros, packing), packing), expected)


@pytest.mark.parametrize(("format", "steps"), [("int4", 8), ("int8", 128), ("float8", 15)])
@pytest.mark.parametrize("size", [1e-6, 1e-3, 1, 1e4])
def test_no_weight_moves_by_more_than_a_step(rng, format, steps, size):
    weights = (size * rng.standard_normal((300, 1000))).astype(np.float32)
    weights[3, :64] = 0
    packing = Packing(format, *weights.shape)
    error = np.abs(unpack(quantize(weights, packing), packing) - weights)
    largest = np.maximum.reduceat(np.abs(weights), range(0, 1000, 32), axis=1).repeat(32, axis=1)[:, :1000]
    step = 1.001 * largest / steps + 2.0**-21  # scales are FP16
    assert (error <= step).all()
    assert error.mean() <= 0.3 * step.mean()  # so it is the nearest that is taken


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e5])
def test_a_weight_beyond_fp16_is_refused(value):
    with pytest.raises(ipu.Error, match="beyond FP16"):
        quantize(np.float32([[1, value]]), Packing("int8", 1, 2))

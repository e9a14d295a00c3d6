"""The accuracy of single functions, over their whole range."""

import ml_dtypes
import numpy as np
import pytest
from helpers import run_on_chip
from numpy.testing import assert_allclose, assert_array_equal

import ipuflow as ipu
from ipuflow import ops

UNARY = ["tan", "atan", "asin", "acos", "sinh", "cosh", "asinh", "acosh", "atanh", "log1p", "log2", "log10", "exp2"]
UNARY += ["expm1", "rint", "ceil", "trunc"]
BINARY = ["atan2", "hypot", "copysign", "logaddexp", "fmod"]
SPECIAL = [0, -0.0, 1, -1, 0.5, 1.5, 2.5, np.pi / 2, np.inf, -np.inf, np.nan]


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_within_a_few_units_in_the_last_place(dtype):
    limits = np.finfo(dtype)
    near_one = 1 + np.outer([1, -1], np.geomspace(limits.eps, 1, 30)).ravel()
    sizes = [np.geomspace(4.0 * limits.tiny, limits.max / 4.0, 150), np.geomspace(1e-2, 88, 150), near_one]
    x = np.concatenate([*sizes, *map(np.negative, sizes), SPECIAL]).astype(dtype)
    some = np.concatenate([x[150:660:23], np.array(SPECIAL, dtype)])

    g = ipu.Graph()
    inputs = {}
    expected = {}
    for name in UNARY + BINARY:
        operands = [x] if name in UNARY else np.meshgrid(some, some)
        with np.errstate(all="ignore"):
            exact = getattr(np, name)(*(operand.astype(np.float64) for operand in operands))
        is_pole = np.isinf(exact) & (name not in ("sinh", "cosh", "exp2", "expm1"))
        fits = ~(np.abs(exact) > limits.max) | is_pole
        arrays = {f"{name} {number}": operand[fits] for number, operand in enumerate(operands)}
        g.output(name, getattr(ops, name)(*(g.input(label, array.shape, dtype) for label, array in arrays.items())))
        inputs |= arrays
        expected[name] = exact[fits]
    for name, result in ipu.Pipeline(g, inputs, tiles=2).run(check=False).outputs.items():
        floor = limits.eps if name == "logaddexp" else limits.tiny  # a sum of two terms may cancel
        assert_allclose(result, expected[name], rtol=4 * limits.eps, atol=floor, err_msg=name)


def test_rounding_to_bfloat16_is_that_of_ml_dtypes():
    bits = np.random.default_rng(0).integers(0x00800000, 0x7F800000, 600, dtype=np.uint32)
    ties = bits & 0xFFFF0000 | 0x8000
    sizes = np.concatenate([bits, ties, np.uint32([0, 0x7F7FFFFF, 0x7F800000, 0x7FFFFFFF])]).view(np.float32)
    x = np.concatenate([sizes, -sizes])
    result = run_on_chip(ops.round_to_bfloat16, {"x": x}, tiles=2)
    with np.errstate(all="ignore"):
        assert_array_equal(result.outputs["result"], x.astype(ml_dtypes.bfloat16).astype(np.float32))
    assert result.check.passed

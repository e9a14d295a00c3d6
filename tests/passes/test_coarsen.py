"""GELU in FP16 throughout, which only FP16 partial sums ask for."""

import numpy as np
import pytest
import scipy.special

import ipuflow as ipu
from ipuflow import ops

GATES = {"none": scipy.special.ndtr, "tanh": lambda x: scipy.special.expit(1.5957691216 * (x + 0.044715 * x**3))}


def gelu_after_identity(x, approximate, partials):
    g = ipu.Graph()
    identity = g.parameter("identity", np.eye(16, dtype=np.float16))
    g.output("y", ops.gelu(ops.matmul(g.input("x", x.shape, "float16"), identity, partials=partials), approximate))
    return ipu.Pipeline(g, {"x": x}, tiles=4)


@pytest.mark.parametrize("approximate", GATES)
def test_every_finite_half_is_within_a_few_roundings_of_its_operand_and_its_result(approximate):
    x = np.arange(65536, dtype=np.uint16).view(np.float16)
    x = x[np.isfinite(x)].reshape(-1, 16)
    pipeline = gelu_after_identity(x, approximate, "float16")
    assert "coarse_gelu" in pipeline.optimized.compute().text()

    def gelu(x):
        return x * GATES[approximate](x)

    wide = x.astype(np.float64)
    sensitivity = np.abs(gelu(wide * (1 + 1e-6)) - gelu(wide)) / 1e-6
    one_rounding_each = 2.0**-11 * (np.abs(gelu(wide)) + sensitivity) + 2.0**-23
    assert (np.abs(pipeline.run(check=False).outputs["y"] - gelu(wide)) <= 2.3 * one_rounding_each).all()


def test_the_check_knows_of_it_even_where_the_product_is_exact():
    x = np.arange(-8, 8, dtype=np.float16).reshape(1, 16)
    assert gelu_after_identity(x, "none", "float16").run().check.passed


def test_the_default_partials_keep_gelu_in_fp32():
    pipeline = gelu_after_identity(np.ones((1, 16), np.float16), "none", "float32")
    assert "coarse" not in pipeline.optimized.compute().text()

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
def test_every_finite_half_has_the_error_that_the_manual_gives(approximate):
    x = np.arange(65536, dtype=np.uint16).view(np.float16)
    x = x[np.isfinite(x)].reshape(-1, 16)
    pipeline = gelu_after_identity(x, approximate, "float16")
    assert "coarse_gelu" in pipeline.optimized.compute().text()

    wide = x.astype(np.float64)
    error = np.abs(pipeline.run(check=False).outputs["y"] - wide * GATES[approximate](wide))
    assert (error <= 0.0008 * np.abs(wide) + 2.0**-23).all()


def test_the_check_knows_of_it_even_where_the_product_is_exact():
    x = np.arange(-16, 16, dtype=np.float16).reshape(2, 16)
    assert gelu_after_identity(x, "none", "float16").run().check.passed


def test_the_default_partials_keep_gelu_in_fp32():
    pipeline = gelu_after_identity(np.ones((1, 16), np.float16), "none", "float32")
    assert "coarse" not in pipeline.optimized.compute().text()


@pytest.mark.parametrize("approximate", GATES)
def test_the_check_allows_for_it_after_a_bias(approximate, rng):
    g = ipu.Graph()
    zeros = ops.matmul(
        g.input("x", (1, 16), "float16"), g.parameter("w", np.ones((16, 4096), np.float16)), partials="float16"
    )
    g.output("y", ops.gelu(zeros + g.parameter("bias", rng.uniform(-6, 6, 4096).astype(np.float16)), approximate))
    assert ipu.Pipeline(g, {"x": np.zeros((1, 16), np.float16)}, tiles=2).run().check.passed

"""Activations in FP16 throughout, which only FP16 partial sums ask for."""

import numpy as np
import pytest
import scipy.special

import ipuflow as ipu
from ipuflow import ops

# Each activation is x times a gate.
ACTIVATIONS = {
    "gelu": (ops.gelu, scipy.special.ndtr),
    "gelu_tanh": (lambda x: ops.gelu(x, "tanh"), lambda x: scipy.special.expit(1.5957691216 * (x + 0.044715 * x**3))),
    "silu": (ops.silu, scipy.special.expit),
}


def after_identity(x, name, partials):
    activation, _ = ACTIVATIONS[name]
    g = ipu.Graph()
    identity = g.parameter("identity", np.eye(16, dtype=np.float16))
    g.output("y", activation(ops.matmul(g.input("x", x.shape, "float16"), identity, partials=partials)))
    return ipu.Pipeline(g, {"x": x}, tiles=4)


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_every_finite_half_has_the_error_that_the_manual_gives(name):
    x = np.arange(65536, dtype=np.uint16).view(np.float16)
    x = x[np.isfinite(x)].reshape(-1, 16)
    pipeline = after_identity(x, name, "float16")
    assert f"coarse_{name}" in pipeline.optimized.compute().text()

    _, gate = ACTIVATIONS[name]
    wide = x.astype(np.float64)
    error = np.abs(pipeline.run(check=False).outputs["y"] - wide * gate(wide))
    assert (error <= 0.0008 * np.abs(wide) + 2.0**-23).all()


def test_the_check_knows_of_it_even_where_the_product_is_exact():
    x = np.arange(-16, 16, dtype=np.float16).reshape(2, 16)
    assert after_identity(x, "gelu", "float16").run().check.passed


def test_the_default_partials_keep_gelu_in_fp32():
    pipeline = after_identity(np.ones((1, 16), np.float16), "gelu", "float32")
    assert "coarse" not in pipeline.optimized.compute().text()


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_the_check_allows_for_it_after_a_bias(name, rng):
    activation, _ = ACTIVATIONS[name]
    g = ipu.Graph()
    zeros = ops.matmul(
        g.input("x", (1, 16), "float16"), g.parameter("w", np.ones((16, 4096), np.float16)), partials="float16"
    )
    g.output("y", activation(zeros + g.parameter("bias", rng.uniform(-6, 6, 4096).astype(np.float16))))
    assert ipu.Pipeline(g, {"x": np.zeros((1, 16), np.float16)}, tiles=2).run().check.passed

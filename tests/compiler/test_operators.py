"""Whole graphs, from Python to the simulated card, against NumPy in float64."""

import numpy as np
import pytest
from helpers import normal, relative_rms, run_on_chip
from numpy.testing import assert_array_equal
from scipy.special import ndtr

import ipuflow as ipu

# The RMS errors that the manual promises.
TOLERANCE = {("float32", "float32"): 1e-5, ("float16", "float32"): 2e-3, ("float16", "float16"): 1e-2}


def wide(array):
    return array.astype(np.float64)


@pytest.mark.parametrize(("dtype", "partials"), TOLERANCE)
@pytest.mark.parametrize(
    ("m", "k", "n", "tiles"),
    [(1, 1, 1, 1), (1, 1, 1, 65), (37, 101, 53, 1), (37, 101, 53, 7), (5, 2000, 3, 33), (300, 7, 129, 64)],
)
def test_matmul(rng, m, k, n, tiles, dtype, partials):
    a, b = normal(rng, (m, k), dtype), normal(rng, (k, n), dtype)
    result = run_on_chip(lambda a, b: ipu.ops.matmul(a, b, partials=partials), {"a": a}, {"b": b}, tiles=tiles)
    assert result.outputs["result"].dtype == dtype
    assert relative_rms(result.outputs["result"], wide(a) @ wide(b)) <= TOLERANCE[dtype, partials]


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((19,), (19,)),
        ((19,), (19, 40)),
        ((40, 19), (19,)),
        ((3, 40, 19), (19,)),
        ((19,), (3, 19, 40)),
        ((3, 5, 19), (19, 21)),
        ((5, 19), (3, 19, 21)),
        ((2, 1, 3, 5, 19), (7, 1, 19, 21)),
    ],
)
def test_matmul_broadcasts_as_numpy_does(rng, left, right):
    a, b = (rng.integers(-4, 5, shape).astype(np.float16) for shape in (left, right))
    result = run_on_chip(lambda a, b: a @ b, {"a": a, "b": b}, tiles=9).outputs["result"]
    assert_array_equal(result, a @ b, strict=True)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("transpose_b", [False, True])
@pytest.mark.parametrize("transpose_a", [False, True])
def test_matmul_of_computed_operands_ignores_what_lies_in_their_padding(rng, transpose_a, transpose_b, dtype):
    a, b = (rng.integers(-4, 5, shape).astype(dtype) for shape in ((35, 21), (21, 50)))
    inputs = {"a": a.T if transpose_a else a, "b": b.T if transpose_b else b}
    result = run_on_chip(lambda a, b: ipu.ops.matmul(a + 1, b + 2, transpose_a, transpose_b), inputs, tiles=6)
    assert_array_equal(result.outputs["result"], (a + 1) @ (b + 2))


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((), ()),
        ((1473,), (1473,)),
        ((37, 53), (53,)),
        ((37, 1), (37, 53)),
        ((37, 1), (1, 53)),
        ((2, 1, 3, 1, 5), (4, 1, 6, 1)),
    ],
)
def test_add_is_exact(rng, left, right, dtype):
    a, b = normal(rng, left, dtype), normal(rng, right, dtype)
    result = run_on_chip(lambda a, b: a + b, {"a": a}, {"b": b}, tiles=5).outputs["result"]
    assert_array_equal(result, a + b, strict=True)


def test_scalars_take_the_tensors_dtype_and_mixed_floats_give_float32(rng):
    a, b = normal(rng, (9, 20)), normal(rng, (20,), "float32")
    result = run_on_chip(lambda a, b: (0.1 + a + 2) + b, {"a": a, "b": b}, tiles=3).outputs["result"]
    assert_array_equal(result, (0.1 + a + 2) + b, strict=True)


def test_half_overflow_saturates_if_asked():
    x = np.float16([60000, -60000, 1])
    result = run_on_chip(lambda x: x + x, {"x": x}, tiles=1, overflow="saturate")
    assert result.outputs["result"].tolist() == [65504, -65504, 2]
    assert result.check.passed


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_feed_forward_block(rng, dtype):
    x, up, down = normal(rng, (37, 101), dtype), normal(rng, (101, 150), dtype, 0.1), normal(rng, (150, 53), dtype, 0.1)
    bias = normal(rng, (150,), dtype)
    result = run_on_chip(
        lambda x, up, down, bias: ipu.ops.gelu(x @ up + bias) @ down,
        {"x": x},
        {"up": up, "down": down, "bias": bias},
        tiles=130,
    )
    hidden = wide(x) @ wide(up) + bias
    assert relative_rms(result.outputs["result"], hidden * ndtr(hidden) @ wide(down)) <= TOLERANCE[dtype, "float32"]
    assert result.check.passed


def test_a_product_whose_operands_cannot_be_gathered_at_once_runs_in_stages(rng):
    a, b = (rng.integers(-2, 3, shape).astype(np.float16) for shape in ((150, 2400), (2400, 150)))
    result = run_on_chip(lambda a, b: a @ (b + 0.0), {"a": a, "b": b}, tiles=7)
    assert_array_equal(result.outputs["result"], wide(a) @ wide(b))
    a, b = (rng.integers(-2, 3, (800, 800)).astype(np.float16) for _ in range(2))
    result = run_on_chip(lambda a, b: a @ b, {"a": a, "b": b}, tiles=12)
    assert_array_equal(result.outputs["result"], a.astype(np.float32) @ b.astype(np.float32))
    assert "gemm_f16_f32_add" in set(result.profile.steps.kernel)


def test_the_host_sends_an_input_once_unless_it_may_copy_it(rng):
    inputs = {"a": normal(rng, (256, 256)), "b": normal(rng, (256, 256))}
    once, copied = (run_on_chip(lambda a, b: a @ b, inputs, tiles=64, replicate_inputs=flag) for flag in (False, True))
    assert 1 <= once.host_bytes / (2 * inputs["a"].nbytes) < 1.1
    assert copied.host_bytes > 2 * once.host_bytes
    assert copied.cycles < once.cycles
    assert once.check.passed
    assert copied.check.passed


def test_outputs_may_be_inputs_or_parameters_and_may_repeat(rng):
    x, w = normal(rng, (20, 20)), normal(rng, (20, 20))
    g = ipu.Graph()
    tensor, weights = g.input("x", x.shape, x.dtype), g.parameter("w", w)
    g.input("unused", (3,), "float32")
    square = tensor @ weights @ tensor
    for name, value in {"same": tensor, "weights": weights, "one": square, "other": square}.items():
        g.output(name, value)
    outputs = ipu.Pipeline(g, {"x": x, "unused": np.zeros(3, np.float32)}, tiles=4).run().outputs
    assert_array_equal(outputs["same"], x)
    assert_array_equal(outputs["weights"], w)
    assert_array_equal(outputs["one"], outputs["other"])
    assert relative_rms(outputs["one"], wide(x) @ wide(w) @ wide(x)) <= 2e-3


def test_a_graph_with_no_steps_and_no_inputs(rng):
    w = normal(rng, (5000,), "float32")
    result = run_on_chip(lambda w: w, {}, {"w": w}, tiles=2)
    assert_array_equal(result.outputs["result"], w)
    assert (result.tiles_used, len(result.profile.steps)) == (0, 0)


def test_partial_results_from_many_tiles_are_gathered_by_many(rng):
    """Every tile has a part of the table, and so gives a partial result of all the rows that are taken."""
    table, rows = normal(rng, (1600, 256)), rng.integers(1600, size=48, dtype=np.int32)
    result = run_on_chip(lambda rows, w: ipu.ops.take(w, rows, 0) @ w.T, {"rows": rows}, {"w": table}, tiles=100)
    assert result.check.passed

"""Reductions take the whole chip when their rows are few, and as few phases as they can."""

import numpy as np
import pytest
from helpers import normal, run_on_chip
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax

import ipuflow as ipu
from ipuflow import ops


def test_a_layer_norm_of_few_rows_shares_each_among_tiles(rng):
    x, (weight, bias) = normal(rng, (128, 768)), normal(rng, (2, 768))
    result = run_on_chip(ops.layer_norm, {"x": x}, {"weight": weight, "bias": bias})
    wide = np.float64(x)
    centred = wide - wide.mean(1, keepdims=True)
    assert_allclose(
        result.outputs["result"], centred / wide.std(1, keepdims=True) * weight + bias, rtol=2e-3, atol=1e-3
    )
    assert result.tiles_used > 1000
    assert result.cycles <= 3_200


def test_a_softmax_of_few_rows_shares_each_among_tiles(rng):
    x = normal(rng, (5, 1001), "float32")
    result = run_on_chip(ops.softmax, {"x": x}, tiles=64)
    assert_allclose(result.outputs["result"], softmax(np.float64(x), axis=1), rtol=1e-5)
    assert result.cycles <= 4_800


@pytest.mark.parametrize("name", ["sum", "max"])
def test_partial_results_of_many_tiles_are_combined_in_groups(rng, name):
    """101 parts make groups of unequal size."""
    x = rng.integers(-999, 999, (101, 2, 600)).astype(np.float32)
    x[57, 1, 9] = np.nan
    result = run_on_chip(lambda x: getattr(ops, name)(ipu.tiles.place(x, range(101)), (0, 2)), {"x": x}, tiles=101)
    assert_array_equal(result.outputs["result"], getattr(np, name)(x, (0, 2)))
    assert result.profile.exchanges.groupby(["phase", "receiver"]).bytes.sum().max() <= 11 * 2 * 4


def rescale(x, old):
    new = ops.sum(x * x)
    return [x * (old / new), new]


def rescaled_thrice(x):
    old = x.sum()
    for _ in range(3):
        new = (x * x).sum()
        x, old = x * (old / new), new
    return [x, old]


@pytest.mark.parametrize(
    ("build", "reference"),
    [
        (lambda g, x: [x * ops.sum(x)], lambda x: [x * x.sum()]),
        (lambda g, x: g.repeat(3, rescale, [x, ops.sum(x)]), rescaled_thrice),
        (lambda g, x: [ops.sum(x * x), ops.max(x)], lambda x: [(x * x).sum(), x.max()]),
    ],
    ids=["a sum that all tiles need", "a scalar that a loop carries", "two independent reductions"],
)
@pytest.mark.parametrize("is_pinned", [False, True])
def test_one_phase_is_enough(rng, build, reference, is_pinned):
    values = rng.uniform(0.5, 1, (16, 1024)).astype(np.float32)
    g = ipu.Graph()
    x = g.input("x", values.shape, "float32")
    for number, result in enumerate(build(g, ipu.tiles.place(x, range(16)) if is_pinned else x)):
        g.output(f"y{number}", result)
    result = ipu.Pipeline(g, {"x": values}, tiles=16).run()
    for number, wanted in enumerate(reference(np.float64(values))):
        assert_allclose(result.outputs[f"y{number}"], wanted, rtol=1e-5)
    steps = result.profile.steps
    innermost = steps[(steps.kind == "exchange") & (steps.passes == steps.passes.max())]
    assert innermost.phase.nunique() == 1


def test_a_layer_of_one_token_takes_three_phases_and_moves_no_weights(rng):
    """One phase is the norm's, one sends out the vector, and one brings the parts of the product's sums together."""
    weights = normal(rng, (3, 576, 576), scale=0.04)
    x = normal(rng, (1, 576), "float32")
    g = ipu.Graph()

    def layer(x, w):
        return [x + ops.matmul(ops.rms_norm(x).astype("float16"), w, dtype="float32")]

    iterated = [[g.parameter(f"w{number}", w) for number, w in enumerate(weights)]]
    g.output("y", g.repeat(3, layer, [g.input("x", x.shape, x.dtype)], iterated=iterated)[0])
    result = ipu.Pipeline(g, {"x": x}, tiles=384).run()
    wanted = np.float64(x)
    for w in weights:
        wanted += wanted / np.sqrt(np.mean(wanted**2)) @ w
    assert_allclose(result.outputs["y"], wanted, atol=5e-3)
    exchanges = result.profile.exchanges
    in_loop = exchanges[exchanges.passes == 3]
    assert in_loop.phase.nunique() == 3
    assert in_loop.bytes.sum() < weights[0].nbytes / 8
    assert result.cycles <= 10_400

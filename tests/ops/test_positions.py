"""Sorting, and reading and writing by several indices, against NumPy."""

import numpy as np
import pytest
from helpers import run_on_chip
from numpy.testing import assert_allclose, assert_array_equal

import ipuflow as ipu
from ipuflow import ops

COMBINING = {"sum": np.add, "prod": np.multiply, "max": np.maximum, "min": np.minimum}


def test_sorting_is_stable_in_both_directions_at_any_size():
    rng = np.random.default_rng(0)
    special = np.float32([np.nan, np.inf, -np.inf, 0.0, -0.0, 1, 2, -3])
    inputs = {f"{size} floats": rng.choice(special, (2, size)) for size in (1, 2, 33)}
    inputs["integers"] = rng.choice(np.int32([-(2**31), 2**31 - 1, 2**31 - 2, 0, 7]), (1, 300))
    g = ipu.Graph()
    for name, array in inputs.items():
        x = g.input(name, array.shape, array.dtype)
        g.output(f"{name} up", ops.argsort(x))
        g.output(f"{name} down", ops.argsort(x, descending=True))
    result = ipu.Pipeline(g, inputs, tiles=3).run()
    for name, array in inputs.items():
        ranks = np.unique(array, return_inverse=True)[1]
        assert_array_equal(result.outputs[f"{name} up"], np.argsort(ranks, stable=True))
        assert_array_equal(result.outputs[f"{name} down"], np.argsort(-ranks, stable=True))
    assert result.check.passed


@pytest.mark.slow
def test_sorting_many_values_on_many_tiles():
    x = np.random.default_rng(1).standard_normal(20_000, dtype=np.float32)
    assert_array_equal(run_on_chip(ops.sort, {"x": x}, tiles=32).outputs["result"], np.sort(x))


@pytest.mark.parametrize("shape", [(37,), (7, 19)])
def test_updates_of_one_place_are_combined_or_the_last_stays(shape):
    rng = np.random.default_rng(2)
    x = rng.standard_normal(shape, dtype=np.float32)
    rows = rng.integers(-len(x), len(x), 50, dtype=np.int32)
    values = rng.standard_normal((50, *shape[1:]), dtype=np.float32)
    inputs = {"x": x, "rows": rows, "values": values}
    g = ipu.Graph()
    tensors = {name: g.input(name, array.shape, array.dtype) for name, array in inputs.items()}
    expected = {}
    for reduce in (None, *COMBINING):
        written = x.copy()
        for row, value in zip(rows, values, strict=True):
            written[row] = COMBINING[reduce](written[row], value) if reduce else value
        for kind, indices in (("tensor", tensors["rows"]), ("array", rows)):
            g.output(f"{reduce} by {kind}", ops.index_put(tensors["x"], [indices], tensors["values"], reduce))
            expected[f"{reduce} by {kind}"] = written
    result = ipu.Pipeline(g, inputs, tiles=3).run()
    for name, written in expected.items():
        assert_allclose(result.outputs[name], written, rtol=1e-5, atol=1e-6, err_msg=name)
    assert result.check.passed


@pytest.mark.parametrize(
    "function",
    [
        lambda x, i: ops.gather_nd(x, [np.array([0]), i]),  # flattened, it would be a place in the next row
        lambda x, i: ops.index_put(x, [i], 1.0),
        lambda x, i: ops.one_hot(i - 6, 3) + x[0],
    ],
)
def test_an_index_outside_its_own_axis_is_an_error(function):
    with pytest.raises(ipu.Error, match="out of range"):
        run_on_chip(function, {"x": np.zeros((4, 3), np.float32), "i": np.int32([5])}, tiles=1)


def test_an_integer_product_is_an_error_only_if_it_does_not_fit():
    g = ipu.Graph()
    x = g.input("x", (5,), "int32")
    g.output("product", ops.prod(x))
    g.output("running", ops.cumprod(x))
    with ipu.Pipeline(g, tiles=1).load() as session:
        outputs = session.run({"x": np.int32([3, 0, 2**20, 2**20, 2**20])})
        assert (outputs["product"], outputs["running"].tolist()) == (0, [3, 0, 0, 0, 0])
        with pytest.raises(ipu.Error, match="prod"):
            session.run({"x": np.int32([3, 1, 2**20, 2**20, 1])})

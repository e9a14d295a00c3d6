"""The kernels that write at positions which are known only when the program runs."""

import numpy as np
import pytest
from helpers import run_on_chip
from numpy.testing import assert_array_equal

import ipuflow as ipu
from ipuflow import ops


def test_updating_one_layer_of_a_cache_tests_its_position_only_once(rng):
    cache = rng.integers(0, 99, (30, 3, 32, 64)).astype(np.float16)
    g = ipu.Graph()
    layers = g.input("cache", cache.shape, "float16")
    layer = g.input("layer", (), "int32")
    g.output("y", ops.dynamic_update(layers, -ops.dynamic_slice(layers, layer, 1), layer))
    result = ipu.Pipeline(g, {"cache": cache, "layer": np.int32(3)}, tiles=12).run()
    cache[3] *= -1
    assert_array_equal(result.outputs["y"], cache)
    steps = result.profile.steps
    assert steps[steps.kernel.str.startswith("dynamic_update", na=False)].cycles.max() <= 504


@pytest.mark.parametrize(("first", "count"), [(0, 9), (7, 20), (31, 9)])
def test_a_window_may_cross_from_tile_to_tile(rng, first, count):
    x, update = rng.integers(0, 99, (40, 3000), np.int32), rng.integers(0, 99, (count, 3000), np.int32)
    inputs = {"x": x, "update": update, "start": np.int32(first)}
    result = run_on_chip(
        lambda x, update, start: ops.dynamic_update(ipu.tiles.place(x, range(4)), update, start), inputs, tiles=4
    )
    assert_array_equal(result.outputs["result"], np.vstack([x[:first], update, x[first + count :]]))


@pytest.mark.parametrize(
    ("shape", "axis", "dtype", "cycles"),
    [((64,), 0, "float32", 24), ((300,), 0, "int32", 40), ((50, 3), 0, "float32", 50), ((2, 40), 1, "float32", 40)],
)
def test_all_workers_share_the_updates_of_a_histogram(rng, shape, axis, dtype, cycles):
    """`cycles` is for each update on a tile. Small integers make the sums exact in any order."""
    count, tiles = 4096, 8
    indices = rng.integers(-2, shape[axis], count, np.int32)
    updates = rng.integers(-9, 10, (*shape[:axis], count, *shape[axis + 1 :])).astype(dtype)
    start = rng.integers(0, 9, shape).astype(dtype)
    inputs = {"x": start, "indices": indices, "updates": updates}
    result = run_on_chip(
        lambda **operands: ops.scatter_add(**operands, axis=axis), inputs, tiles=tiles, overflow="saturate"
    )
    wanted = start.copy()
    np.add.at(np.moveaxis(wanted, axis, 0), indices, np.moveaxis(updates, axis, 0))
    assert_array_equal(result.outputs["result"], wanted)
    assert result.cycles <= cycles * count / tiles


def test_an_index_beyond_a_histogram_is_an_error():
    indices = np.arange(2048, dtype=np.int32) % 64
    indices[1000] = 64
    inputs = {"x": np.zeros(64, np.float32), "indices": indices, "updates": np.ones(2048, np.float32)}
    with pytest.raises(ipu.Error, match=r"scatter_add_0: .*64"):
        run_on_chip(ops.scatter_add, inputs, tiles=2)


@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_a_window_along_the_lines_is_right_whether_or_not_it_starts_on_one(dtype, rng):
    x = rng.integers(-99, 99, (40, 150)).astype(dtype)
    g = ipu.Graph()
    table = ipu.tiles.place(g.parameter("x", x), np.arange(6).reshape(2, 3))
    g.output("y", ops.dynamic_slice(table, g.input("start", (), "int32"), 38, axis=1))
    with ipu.Pipeline(g, tiles=6).load() as session:
        for start in (0, 7, 48, 112):
            assert_array_equal(session.run({"start": np.int32(start)})["y"], x[:, start : start + 38])

"""The kernels that write at positions which are known only when the program runs."""

import numpy as np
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

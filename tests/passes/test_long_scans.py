"""Scans whose rows could not all lie on one tile."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ipuflow as ipu
from ipuflow.ir.primitives.control import ROW
from ipuflow.passes.long_scans import index_long_scans


def running_sums(g, name, shape, dtype):
    x = g.input(name, shape, dtype)
    _, (sums,) = g.scan(lambda total, row: ([total + row], [total + row]), [ipu.ops.zeros(g, shape[1:], dtype)], [x])
    g.output(f"sums of {name}", sums)


@pytest.mark.parametrize(
    ("shape", "dtype"), [((6000,), "int32"), pytest.param((5001, 2, 3), "float16", marks=pytest.mark.slow)]
)
def test_a_scan_may_have_more_passes_than_a_tile_has_lines(rng, shape, dtype):
    g = ipu.Graph()
    running_sums(g, "x", shape, dtype)
    x = rng.integers(-1, 2, shape).astype(dtype)
    outputs = ipu.Pipeline(g, {"x": x}, tiles=8).run(check=False).outputs
    assert_array_equal(outputs["sums of x"], np.cumsum(x, axis=0, dtype=dtype), strict=True)


def test_only_the_longest_scans_give_up_their_pointers():
    g = ipu.Graph()
    for name, passes in {"a": 1000, "b": 1500, "c": 300}.items():  # 128 bytes a pass: 358,400 in all
        running_sums(g, name, (passes,), "float32")
    nodes = index_long_scans(g.traced().computation).nodes
    assert [nodes[node.inputs[0]].name for node in nodes if node.primitive is ROW] == ["a", "c"]

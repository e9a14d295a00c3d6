"""A loop sends each pass's value from where it lies in its stack."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ipuflow as ipu


def exchanges_in_the_loop(plan):
    return [line for line in str(plan).splitlines() if line.startswith("    exchange")]


@pytest.mark.parametrize("width", [40, 300])
def test_a_pass_that_needs_its_value_on_other_tiles_copies_nothing_first(rng, width):
    layers = rng.integers(-9, 9, (5, width, width)).astype(np.float32)
    g = ipu.Graph()
    stack = [g.parameter(f"w{number}", layer) for number, layer in enumerate(layers)]
    x = g.input("x", (width, width), "float32")
    (total,) = g.repeat(5, lambda total, w: [2.0 * total + w + w.T], [x], iterated=[stack])
    g.output("total", total)
    pipeline = ipu.Pipeline(g, {"x": np.zeros((width, width), np.float32)}, tiles=12)

    expected = np.zeros((width, width), np.float32)
    for layer in layers:
        expected = 2 * expected + layer + layer.T
    assert_array_equal(pipeline.run().outputs["total"], expected)
    plan = pipeline.plan.compute()
    assert any("*i0 -> " in line for line in exchanges_in_the_loop(plan))
    assert all(buffer.role != "this pass's value" for buffer in plan.buffers)

"""Deciding: what it gives is plain data, from which a plan follows without the graph."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ipuflow as ipu
from ipuflow import ops
from ipuflow.cache.values import Encoder
from ipuflow.compiler.layouts.decisions import Group


def layer(prefix_nodes):
    g = ipu.Graph()
    for number in range(prefix_nodes):
        g.output(f"other_{number}", g.input(f"unrelated_{number}", (3,), "int32") + 1)
    x = g.input("x", (40, 64), "float16")
    g.output("y", ops.softmax(ops.gelu(x @ g.parameter("w", np.ones((64, 48), np.float16)))[:, 1:]))
    return ipu.Pipeline(g, tiles=4).decisions.compute()


def work_of(decisions):
    """As the cache would hash it."""
    digests = []
    for item in decisions.entries[0].body:
        assert isinstance(item, Group)
        encoder = Encoder()
        digests.append(encoder.finish(encoder.encode(item.work), lambda cls: "").digest)
    return digests


def test_a_groups_work_does_not_depend_on_the_numbers_of_its_nodes():
    alone = work_of(layer(0))
    assert len(alone) > 4
    assert [digest for digest in work_of(layer(2)) if digest in alone] == alone


def test_decisions_print_each_group_with_the_layout_of_its_result():
    g = ipu.Graph()
    g.output("y", ops.sum(ops.exp(g.input("x", (64, 64), "float32")), axis=1, keepdims=True))
    assert repr(ipu.Pipeline(g, tiles=2).decisions.compute()).splitlines() == [
        "decisions for 2 tiles",
        "  t0: float32 (64, 64) in 2 x 1 boxes, lines along axis -1; value of node 1",
        'entry "run"',
        '  input "x" in t0',
        "  sum along [1] after exp [t0], for node 3",
        "    -> t1: float32 (64, 1) in 2 x 1 boxes, lines along axis -1",
        '  output "y" in t1',
    ]


@pytest.mark.parametrize("shape", [(4, 1), (1, 4), (1, 1), (4, 1, 1), (1, 4, 1), (20, 1)])
def test_a_loop_carries_a_tensor_whose_lines_run_along_any_axis(shape):
    """A product gives `w` lines along its inner axis, even if that has size 1 or is the only larger one."""
    w = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
    x = np.ones(shape[-2], np.float32)
    g = ipu.Graph()
    weights = g.input("w", shape, "float32")
    g.output("product", g.input("x", x.shape, "float32") @ weights)
    g.output("y", g.repeat(2, lambda value: [value + 1], [weights * 2])[0])
    outputs = ipu.Pipeline(g, {"x": x, "w": w}, tiles=2).run().outputs
    assert_array_equal(outputs["product"], x @ w)
    assert_array_equal(outputs["y"], 2 * w + 2)


def test_the_host_reshapes_what_it_sends_and_fetches_for_every_reader(rng):
    x = rng.integers(0, 99, (6, 35)).astype(np.float32)
    g = ipu.Graph()
    reshaped = g.input("x", x.shape, "float32").reshape(10, 21)
    g.output("part", reshaped[1:, 1:])
    g.output("whole", (reshaped + 1).reshape(14, 15))
    pipeline = ipu.Pipeline(g, {"x": x}, tiles=3)
    outputs = pipeline.run().outputs
    assert_array_equal(outputs["part"], x.reshape(10, 21)[1:, 1:])
    assert_array_equal(outputs["whole"], x.reshape(14, 15) + 1)
    assert "reshape" not in repr(pipeline.decisions.compute())


def test_a_view_that_moves_nothing_is_kept_safe_from_the_loop_that_overwrites_its_source(rng):
    a, b = rng.integers(0, 99, (2, 3, 32)).astype(np.int32)

    def unmoved(xp, x):
        return xp.concatenate([x[:, :16], x[:, 16:]], axis=1)

    g = ipu.Graph()
    first = [g.input(name, a.shape, "int32") for name in "ab"]
    results = g.repeat(3, lambda a, b: [b + 1, unmoved(ops, a)], first)
    g.output("p", results[0])
    g.output("q", results[1])
    outputs = ipu.Pipeline(g, {"a": a, "b": b}, tiles=1).run().outputs
    assert_array_equal([outputs["p"], outputs["q"]], [b + 2, a + 1])

"""Transposes cancel through the work between them, and that changes no result."""

from collections import Counter

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ipuflow as ipu
from ipuflow import ops
from ipuflow.ir.evaluate import evaluate
from ipuflow.ir.verify import verify
from ipuflow.passes.transposes import cancel_transposes

TO_NCHW, TO_NHWC = (0, 3, 1, 2), (0, 2, 3, 1)


def transposes(computation):
    return sum(node.op == "transpose" for node in computation.nodes)


def network(channels_last):
    """With `channels_last`, it is as an exporter writes a model of TensorFlow's."""
    rng = np.random.default_rng(0)
    g = ipu.Graph()
    names = (f"p{number}" for number in range(99))
    channels, pixels = (3, (1, 2)) if channels_last else (1, (2, 3))

    def parameter(*shape):
        return g.parameter(next(names), rng.standard_normal(shape, dtype=np.float32).astype(np.float16) / 8)

    def convolved(x, taps):
        x = x.transpose(TO_NCHW) if channels_last else x
        y = ops.conv2d(x, parameter(16, x.shape[1], taps, taps), padding="same")
        return y.transpose(TO_NHWC) + parameter(16) if channels_last else y + parameter(16).reshape(16, 1, 1)

    x = g.input("x", (2, 6, 5, 16), "float16")
    x = ops.relu(convolved(x if channels_last else x.transpose(TO_NCHW), 3))
    gate = ops.sigmoid(convolved(ops.mean(x, pixels, keepdims=True), 1))
    x = ops.concatenate([x + convolved(x * gate, 3), x], channels)
    x = convolved(ops.pad(x, [(0, 1) if axis in pixels else (0, 0) for axis in range(4)]), 3)
    g.output("y", x if channels_last else x.transpose(TO_NHWC))
    return g


def test_a_network_with_its_channels_last_keeps_only_the_transposes_at_its_ends():
    before = network(channels_last=True).traced().computation
    assert (transposes(before), transposes(cancel_transposes(before))) == (8, 2)


def test_they_also_cancel_through_axes_of_size_one():
    """An exporter writes a convolution over one axis as one over an image of one row."""
    g = ipu.Graph()
    x = g.input("x", (2, 9, 4), "float32")
    for layer in range(3):
        weight = g.parameter(f"w{layer}", np.ones((4, 4, 1, 3), np.float32))
        y = ops.conv2d(x[:, None].transpose(TO_NCHW), weight).transpose(TO_NHWC)[:, 0]
        x = ops.relu(y + g.parameter(f"b{layer}", np.ones(4, np.float32)))
    g.output("y", x)
    assert transposes(cancel_transposes(g.traced().computation)) == 2


def test_one_transpose_does_not_become_several():
    g = ipu.Graph()
    q, k, v = g.input("qkv", (5, 3, 2, 8), "float32").transpose(1, 2, 0, 3)
    g.output("y", ops.attention(q, k, v).transpose(1, 0, 2))
    before = g.traced().computation
    assert cancel_transposes(before) is before


def test_it_then_gives_the_same_in_the_same_cycles_as_with_channels_first():
    x = np.random.default_rng(1).standard_normal((2, 6, 5, 16)).astype(np.float16)
    last, first = (ipu.Pipeline(network(is_last), {"x": x}, tiles=4).run() for is_last in (True, False))
    assert last.check.passed
    assert_allclose(last.outputs["y"], first.outputs["y"], atol=2e-3)
    assert last.cycles <= 1.02 * first.cycles


def test_the_test_that_an_integer_fits_stays_with_its_node():
    g = ipu.Graph()
    x = g.input("x", (2, 3, 4), "int32")
    g.output("y", ops.sum(x.transpose(2, 0, 1), 1, keepdims=True).transpose(1, 2, 0))
    assert transposes(cancel_transposes(g.traced().computation)) == 0
    with pytest.raises(ipu.Error, match="does not fit"):
        ipu.Pipeline(g, {"x": np.full((2, 3, 4), 2**30, np.int32)}, tiles=1).run()


def random_step(rng, g, x, earlier):
    axis = int(rng.integers(x.ndim))
    alike = [other for other in earlier if other.shape == x.shape]
    other = alike[rng.integers(len(alike))]
    steps = [
        *[lambda: x.transpose(rng.permutation(x.ndim).tolist())] * 4,
        lambda: ops.where(x > other, x, 0.5),
        lambda: x + other[(0,) * (axis + 1)],
        lambda: x * ops.arange(g, x.shape[-1]),
        lambda: ops.broadcast_to(ops.max(x, axis, keepdims=True), x.shape) - x,
        lambda: ops.concatenate([x, other], axis) if x.size < 200 else x,
        lambda: ops.take(ops.flip(x, axis), [0, -1, 0], axis),
        lambda: ops.softmax(ops.cumsum(x, axis), -1),
        lambda: x.reshape(x.shape[::-1]),
        lambda: ops.expand_dims(ops.squeeze(x), 0 if axis else -1),
        lambda: g.repeat(2, lambda y: [(y.T + other.T).T], [x])[0],
    ]
    return steps[rng.integers(len(steps))]()


def test_random_graphs_give_what_they_gave():
    outcomes = Counter()
    for seed in range(150):
        rng = np.random.default_rng(seed)
        array = rng.standard_normal(rng.integers(1, 4, rng.integers(2, 5)), dtype=np.float32)
        g = ipu.Graph()
        values = [g.input("x", array.shape, array.dtype)]
        for _ in range(12):
            values.append(random_step(rng, g, values[-1], values))
        g.output("last", values[-1])
        g.output("other", values[rng.integers(len(values))])
        before = g.traced().computation
        verify(after := cancel_transposes(before))
        outcomes[after is before] += 1
        expected = evaluate(before, {"x": array})
        for name, value in evaluate(after, {"x": array}).items():
            assert_allclose(value.array, expected[name].array, 1e-6, 1e-6, err_msg=f"seed {seed}", strict=True)
    assert min(outcomes[True], outcomes[False]) >= 20

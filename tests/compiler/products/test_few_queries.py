"""Attention with very few queries, and the caches that it reads, against their definitions in float64."""

import numpy as np
import pytest
from attention_cases import attend, expected
from helpers import normal, relative_rms, run_on_chip
from numpy.testing import assert_allclose, assert_array_equal

import ipuflow as ipu
from ipuflow import ops


def kernels_of(result):
    return {kernel.rpartition("_")[0] for kernel in result.profile.steps.kernel if kernel}


def random_attention(seed):
    rng = np.random.default_rng(seed)
    dtype = ["float16", "float32"][seed % 2]
    keys = int(rng.choice([1, 7, 16, 50, 130]))
    width, value_width = (int(rng.choice([5, 16, 40, 64])) for _ in range(2))
    heads, key_heads, queries = [(1, 1, 1), (5, 5, 1), (6, 2, 1), (3, 1, 2), (2, 2, 3)][rng.integers(5)]
    batch = [(), (3,)][rng.integers(2)]
    q = normal(rng, (*batch, heads, queries, width), dtype)
    k, v = (normal(rng, (*batch, key_heads, keys, size), dtype) for size in (width, value_width))
    mask_shape = [size if rng.integers(2) else 1 for size in q.shape[:-1]][rng.integers(3) :]
    added = normal(rng, (*mask_shape, keys), ["float16", "float32"][rng.integers(2)])
    mask = [None, added, added > -0.5][rng.integers(3)]
    scale = [None, None, 1.5, -0.2, 0][rng.integers(5)]
    return attend(q, k, v, int(rng.integers(1, 48)), mask=mask, scale=scale)


@pytest.mark.parametrize("seed", range(4))
def test_random_attention(seed):
    assert "attention_mix" in kernels_of(random_attention(seed))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4, 40))
def test_much_random_attention(seed):
    """For a few of these the planner prefers the matrix unit."""
    random_attention(seed)


def test_a_finite_fill_and_an_infinite_value_give_what_numpy_does(rng):
    q, (k, v) = normal(rng, (2, 1, 16)), normal(rng, (2, 2, 40, 16))
    v[1, 3, 5] = np.inf
    mask = np.arange(40) < np.reshape([0, 9], (2, 1, 1))

    def attention(**inputs):
        return ops.attention(**inputs, fill=-3e38)

    y = run_on_chip(attention, {"q": q, "k": k, "v": v, "mask": mask}, tiles=6).outputs["result"]
    assert_allclose(y[0, 0], v[0].mean(0, np.float64), atol=1e-3)  # all its scores are the fill
    assert_allclose(y[1], expected(q[1], k[1, :9], v[1, :9]), atol=2e-3)
    assert y[1, 0, 5] == np.inf


def test_one_query_of_each_head_reads_a_cache_where_it_lies(rng):
    q, (k, v) = normal(rng, (9, 1, 64)), normal(rng, (2, 3, 512, 64))
    g = ipu.Graph()
    mask = ops.arange(g, 512) <= g.input("position", (), "int32")
    caches = g.state("k", k.shape, "float16", k), g.state("v", v.shape, "float16", v)
    g.output("y", ops.attention(g.input("q", q.shape, "float16"), *caches, mask=mask))
    result = ipu.Pipeline(g, {"q": q, "position": np.int32(300)}, tiles=320).run()
    assert relative_rms(result.outputs["y"], expected(q, k[:, :301], v[:, :301])) < 2e-3
    assert result.cycles <= 6_000


@pytest.mark.parametrize(("tiles", "width", "new_tokens"), [(24, 32, 1), (3, 24, 1), (8, 16, 9)])
def test_a_stack_of_caches_is_updated_in_place(rng, tiles, width, new_tokens):
    """With 9 new tokens the matrix unit takes over, and with a width of 24 the layer is copied to clear its padding."""
    layers, context = 3, 48
    keys, values = normal(rng, (2, layers, 2, context, width))
    g = ipu.Graph()
    states = g.state("keys", keys.shape, "float16", keys), g.state("values", values.shape, "float16", values)
    position = g.input("position", (), "int32")

    def layer(x, number, *caches):
        parts = [ops.dynamic_update(ops.dynamic_slice(cache, number, 1), x[None, :2], position, 2) for cache in caches]
        updated = [ops.dynamic_update(cache, part, number) for cache, part in zip(caches, parts, strict=True)]
        return [ops.attention(x, parts[0][0], parts[1][0]), number + 1, *updated]

    x = g.input("x", (4, new_tokens, width), "float16")
    y, _, *updated = g.repeat(layers, layer, [x, ops.zeros(g, (), "int32"), *states])
    g.output("y", y)
    g.output("old keys", states[0])
    for state, value in zip(states, updated, strict=True):
        g.update(state, value)

    with ipu.Pipeline(g, tiles=tiles).load() as session:
        for start in 15, 30:
            wanted = normal(rng, x.shape)
            outputs = session.run({"x": wanted, "position": np.int32(start)})
            assert_allclose(outputs["old keys"], keys, atol=5e-3)
            for number in range(layers):
                for cache in keys, values:
                    cache[number, :, start : start + new_tokens] = wanted[:2]
                wanted = expected(wanted, keys[number], values[number]).astype(np.float16)
            assert relative_rms(outputs["y"], wanted) < 5e-3


@pytest.mark.parametrize(("first", "step"), [(0, 1), (1, 1), (0, 2)])
def test_only_a_counter_of_passes_selects_a_layer_without_being_read(rng, first, step):
    stack = rng.integers(0, 99, (6, 5, 20))
    g = ipu.Graph()
    rows = g.input("rows", (1, 2, 20), "int32")

    def layer(cache, number, total):
        part = ops.dynamic_update(ops.dynamic_slice(cache, number, 1), rows, 1, axis=1)
        return [ops.dynamic_update(cache, part, number), number + step, total + part]

    carried = [
        g.input("stack", stack.shape, "int32"),
        ops.full(g, (), first, "int32"),
        ops.zeros(g, (1, 5, 20), "int32"),
    ]
    for name, value in zip(("cache", "count", "total"), g.repeat(3, layer, carried), strict=True):
        g.output(name, value)
    result = ipu.Pipeline(g, {"stack": np.int32(stack), "rows": -np.ones((1, 2, 20), np.int32)}, tiles=4).run()
    selected = slice(first, first + 3 * step, step)
    stack[selected, 1:3] = -1
    assert_array_equal(result.outputs["cache"], stack)
    assert_array_equal(result.outputs["total"][0], stack[selected].sum(0))
    assert result.outputs["count"] == first + 3 * step
    assert ("take" in kernels_of(result)) == ((first, step) != (0, 1))


def test_a_counter_goes_on_counting_if_only_a_later_carried_value_needs_it():
    g = ipu.Graph()
    carried = [ops.zeros(g, (), "int32"), g.input("last", (), "int32")]
    _, last = g.repeat(4, lambda number, last: [number + 1, number * 10], carried)
    g.output("y", last)
    assert ipu.Pipeline(g, {"last": np.int32(-1)}, tiles=2).run().outputs["y"] == 30

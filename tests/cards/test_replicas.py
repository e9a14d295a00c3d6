"""Replicas and their collectives, against NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ipuflow as ipu
from ipuflow import ops


def test_collectives_match_numpy_and_give_every_replica_the_same_bytes(rng):
    inputs = {
        "small": rng.standard_normal((3, 3, 5), np.float32),
        "large": rng.standard_normal((3, 101, 131)).astype(np.float16),  # its sums are shared out, unevenly
        "flag": np.array([False, True, False]),
    }
    g = ipu.Graph()
    small, large, flag = (g.input(name, array.shape[1:], array.dtype) for name, array in inputs.items())
    gathered = ops.all_gather(small)
    outputs = {
        "sum": ops.all_reduce(small),
        "mean": ops.all_reduce(large, "mean"),
        "any": ops.all_reduce(flag, "max"),
        "count": ops.all_reduce(flag),
        "gathered": gathered,
        "others": np.sum(gathered[::-1] - small, axis=0),
        "scattered": ops.reduce_scatter(small, "min"),
        "index": ops.replica_index(g),
    }
    for name, tensor in outputs.items():
        g.output(name, tensor)
    result = ipu.Pipeline(g, inputs, tiles=3, replicas=3).run()
    assert result.check.passed

    got = result.outputs
    small, large, _ = inputs.values()
    for name in ("sum", "mean", "any", "count", "gathered"):
        assert len({row.tobytes() for row in got[name]}) == 1
    assert_allclose(got["sum"][0], small.sum(0), atol=1e-6)
    assert_allclose(got["mean"][0], large.mean(0, dtype=np.float32), atol=1e-3)
    assert (got["any"][0], got["count"][0]) == (True, 1)
    assert_array_equal(got["gathered"][0], small)
    assert_allclose(got["others"], small.sum(0) - 3 * small, atol=1e-5)
    assert_array_equal(got["scattered"], small.min(0))
    assert_array_equal(got["index"], [0, 1, 2])


def test_replicas_of_several_cards_keep_their_own_states_and_sum_inside_a_loop(rng):
    g = ipu.Graph()
    x = g.input("x", (6,), "float32")
    state = g.state("state", (6,), "float32", np.arange(6, dtype=np.float32))
    with g.card(0):
        y = x * state
    with g.card(1):
        (y,) = g.repeat(3, lambda y: [y + ops.all_reduce(y, "mean")], [y])
    g.update(state, y)
    g.output("y", y)
    x = rng.standard_normal((2, 6), np.float32)
    result = ipu.Pipeline(g, {"x": x}, tiles=1, cards=2, replicas=2).run()
    assert result.check.passed
    y = x * np.arange(6)
    assert_allclose(result.outputs["y"], y + 7 * y.mean(0), rtol=1e-5, atol=1e-5)


def test_replicas_draw_other_numbers_and_a_seed_repeats_them():
    g = ipu.Graph()
    g.output("u", ops.uniform(g, (64,)))
    pipeline = ipu.Pipeline(g, tiles=1, replicas=3)
    draws = []
    for seed in (5, 5, 6):
        with pipeline.load(seed=seed) as session:
            draws.append(session.run()["u"])
    assert_array_equal(draws[0], draws[1])
    assert len(np.unique([draws[0], draws[2]])) > 0.99 * 6 * 64


def test_replicas_that_take_different_ways_are_an_error():
    g = ipu.Graph()
    x = g.input("x", (), "float32")
    g.output("y", g.cond(x > 0, lambda: [ops.all_reduce(x)], lambda: [x])[0])
    with ipu.Pipeline(g, tiles=1, replicas=2).load() as session:
        assert_array_equal(session.run({"x": np.float32([1, 2])})["y"], [3, 3])
        with pytest.raises(ipu.Error, match=r"has reached all_reduce_0 \(.*test_replicas.py:\d+\).*the same way"):
            session.run({"x": np.float32([1, -2])})


def test_mistakes():
    g = ipu.Graph()
    x = g.input("x", (4, 2), "float32")
    gathered = ops.all_gather(x)
    for mistake in (lambda: gathered.shape, lambda: len(gathered), lambda: g.repeat(2, lambda: gathered + 1, [])):
        with pytest.raises(ipu.Error, match=r"depends on the number of replicas.*replicas=4"):
            mistake()
    with pytest.raises(ipu.Error, match="all_reduce takes op="):
        ops.all_reduce(x, "product")
    g.output("y", ops.reduce_scatter(x))
    for replicas in (None, 3):
        with pytest.raises(ipu.Error, match=r"reduce_scatter has a first axis of 4.*replicas=4"):
            ipu.Pipeline(g, replicas=replicas)
    with pytest.raises(ipu.Error, match=r"declared with shape \(4, 4, 2\)"):
        ipu.Pipeline(g, {"x": np.zeros((4, 2), np.float32)}, replicas=4)
    g.output("z", gathered.reshape(5))
    with pytest.raises(ipu.Error, match=rf"test_replicas.py:{test_mistakes.__code__.co_firstlineno + 15}: reshape"):
        ipu.Pipeline(g, replicas=4)

"""Loops, branches, state and entry points, against the same programs in plain Python."""

import numpy as np
import pytest
from helpers import normal, relative_rms
from numpy.testing import assert_array_equal

import ipuflow as ipu
from ipuflow import ops
from ipuflow.compiler.plan import flat_steps
from ipuflow.compiler.plan.steps import ComputeStep


def small(rng, shape, dtype="float32"):
    return rng.integers(-2, 3, shape).astype(dtype)


def test_repeat_with_carried_invariant_and_iterated_values(rng):
    x, scale = normal(rng, (21, 40)), normal(rng, (40,))
    weights, biases = [normal(rng, (40, 40), scale=0.15) for _ in range(5)], [normal(rng, (40,)) for _ in range(5)]
    g = ipu.Graph()
    iterated = [
        [g.parameter(f"w{i}", each).T for i, each in enumerate(weights)],
        [g.input(f"b{i}", (40,), "float16") * 2 for i in range(5)],
    ]
    (y,) = g.repeat(
        5,
        lambda x, scale, w, b: [x + ops.tanh(x @ w + b) * scale],
        [g.input("x", x.shape, x.dtype)],
        [g.parameter("scale", scale)],
        iterated,
    )
    g.output("y", y)
    result = ipu.Pipeline(g, {"x": x} | {f"b{i}": b for i, b in enumerate(biases)}, tiles=9).run()
    expected = x.astype(np.float64)
    for w, b in zip(weights, biases, strict=True):
        expected = expected + np.tanh(expected @ w.T + 2.0 * b) * scale
    assert relative_rms(result.outputs["y"], expected) < 2e-3
    assert result.check.passed


def test_nested_loops_swap_their_values_and_leave_the_first_ones_intact(rng):
    a, b, terms = small(rng, (20, 20)), small(rng, (20, 20)), small(rng, (2, 3, 20))
    g = ipu.Graph()
    first = g.input("a", a.shape, a.dtype) + 1
    by_inner = [[g.parameter(f"t{i}{j}", terms[j, i]) for j in range(2)] for i in range(3)]

    def outer(a, b, *three):
        return g.repeat(3, lambda a, b, term: [b.T + term, a], [a, b], iterated=[list(three)])

    results = g.repeat(2, outer, [first, g.parameter("b", b)], iterated=by_inner)
    for name, value in zip(("p", "q", "first"), [*results, first], strict=True):
        g.output(name, value)
    outputs = ipu.Pipeline(g, {"a": a}, tiles=5).run().outputs
    assert_array_equal(outputs["first"], a := a + 1)
    for term in terms.reshape(6, 20):
        a, b = b.T + term, a
    assert_array_equal([outputs["p"], outputs["q"]], [a, b])


@pytest.mark.parametrize("start", [1, 6, 27])
def test_a_while_loop_and_a_branch_count_collatz_steps(start):
    g = ipu.Graph()

    def step(n, count):
        return [*g.cond(ops.max(n % 2) == 0, lambda n: [n // 2], lambda n: [3 * n + 1], [n]), count + 1]

    n = g.input("n", (700,), "int32")
    g.output("steps", g.while_loop(lambda n, count: ops.min(n) > 1, step, [n, ops.full(g, (), 0)])[1])
    result = ipu.Pipeline(g, {"n": np.full(700, start, np.int32)}, tiles=3).run()
    assert result.outputs["steps"] == {1: 0, 6: 8, 27: 111}[start]
    assert result.check.passed


def test_state_is_shared_by_entry_points_and_outputs_see_its_old_value(rng, tmp_path):
    g, start = ipu.Graph(), small(rng, (5, 37))
    total, calls = g.state("total", (5, 37), "float32", initial=start), g.state("calls", (), "int32")
    g.output("before", total)
    g.update(total, total + g.input("x", (37,), "float32"))
    g.update(calls, calls + 1)
    with g.entry("halve"):
        g.update(total, total / 2)
    with g.entry("report"):
        g.output("mean", ops.sum(total, 0) * calls)
    (tmp_path / "a.ipuexe").write_bytes(ipu.Pipeline(g, tiles=4).package.compute())
    with ipu.load(tmp_path / "a.ipuexe", {"total": start}) as session:
        for count in (1, 2, 3):
            x = small(rng, (37,))
            assert_array_equal(session.run({"x": x})["before"], start)
            assert session.run(entry="halve") == {}
            start = (start + x) / 2
            assert_array_equal(session.run(entry="report")["mean"], start.sum(0) * count)


def test_an_update_in_a_loop_copies_nothing():
    g = ipu.Graph()
    history = g.state("history", (200, 2000), "float32")  # two thirds of the memory

    def append(history, row, at):
        return [ops.dynamic_update(history, row, at), row * 2 + 1, at + 1]

    results = g.repeat(10, append, [history, g.input("row", (1, 2000), "float32"), ops.full(g, (), 0)])
    g.update(history, results[0])
    plan = ipu.Pipeline(g, tiles=4).plan.compute()
    (large,) = (index for index, buffer in enumerate(plan.buffers) if buffer.size >= 200_000)
    touching = [step for step in flat_steps(plan) if isinstance(step, ComputeStep) and large in step.buffers]
    assert [step.kernel.rpartition("_")[0] for step in touching] == ["dynamic_update"]


def loop_of(g, x, body, **more):
    return g.repeat(2, body, [x], **more)


def leak(g, x):
    seen = []
    loop_of(g, x, lambda x: seen.append(x + 1) or [x])
    return seen[0] + 1


@pytest.mark.parametrize(
    ("mistake", "complaint"),
    [
        (lambda g, x: g.repeat(0, lambda x: [x], [x]), "whole number from 1"),
        (lambda g, x: loop_of(g, x, lambda x: x), "must be a list of tensors"),
        (lambda g, x: loop_of(g, x, lambda x: [x, x]), "returns 2 tensors, and must return 1"),
        (lambda g, x: loop_of(g, x, lambda x: [x.T]), r"shape \(3, 4\), but .* shape \(4, 3\)"),
        (lambda g, x: loop_of(g, x, lambda x, w: [x], iterated=[[x]]), r"2 passes, but iterated\[0\] has 1"),
        (lambda g, x: loop_of(g, x, lambda x, w: [x], iterated=[[x, x.T]]), r"iterated\[0\]\[1\]"),
        (lambda g, x: loop_of(g, x, lambda: [x]), "must be a function of 1 arguments"),
        (lambda g, x: loop_of(g, x, lambda x: [g.output("y", x)]), "only outside loops"),
        (lambda g, x: g.while_loop(lambda x: x > 0, lambda x: [x], [x]), "must be one bool"),
        (lambda g, x: g.update(x, x), "made by g.state"),
        (lambda g, x: x if x[0, 0] > 0 else -x, "cannot branch on it"),
        (leak, "belongs to a loop or branch"),
    ],
)
def test_mistakes(mistake, complaint):
    g = ipu.Graph()
    with pytest.raises(ipu.Error, match=rf"test_control\.py:\d+: .*{complaint}"):
        mistake(g, g.input("x", (3, 4), "float16"))

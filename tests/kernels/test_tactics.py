"""Whichever tactics a kernel is compiled with, it gives Python's answer; and ordinary kernels gain from them."""

import kernel_workloads
import loop_programs
import numpy as np
import pytest
from helpers import seeds
from numpy.testing import assert_allclose, assert_array_equal
from untuned_workloads import UNTUNED

import ipuflow as ipu
from ipuflow.kernels import bench, compile
from ipuflow.kernels.errors import MistakeError
from ipuflow.kernels.source import parse
from ipuflow.kernels.tactics import Tactic, Tactics

tile = pytest.fixture(scope="module")(lambda: ipu.sim.Tile())


@pytest.mark.parametrize("seed", seeds(20, 400))
def test_random_loops_with_random_tactics(seed, tile):
    rng = np.random.default_rng(seed)
    text = loop_programs.program(rng)
    source = ipu.kernel(text)._source
    chosen = frozenset(tactic for tactic in Tactic if rng.random() < 0.7)
    effort = 100 if rng.random() < 0.7 else None
    tree = parse(text, "k")
    try:
        listing = compile.finish(tree, "k", source, compile.prepare(tree, "k", source, Tactics(chosen)), effort)
    except MistakeError:  # too few registers for the accumulators, and tuning would drop the tactic too
        chosen -= {Tactic.ACCUMULATE}
        listing = compile.finish(tree, "k", source, compile.prepare(tree, "k", source, Tactics(chosen)), effort)
    obj = compile.object_of(source, listing)
    for _ in range(3):
        actual = loop_programs.arguments(rng)
        expected = [np.copy(array) for array in actual[:-1]]
        loop_programs.run_as_python(text, [*expected, actual[-1]])
        bench.run(tile, source, obj, actual)
        for got, wanted in zip(actual[:3], expected, strict=False):
            assert_array_equal(got, wanted, f"{chosen}\n{text}")


@pytest.mark.parametrize(
    "name",
    [
        name
        if name.endswith(("pairs", "order, in one dimension", "one row"))
        else pytest.param(name, marks=pytest.mark.slow)
        for name in kernel_workloads.WORKLOADS
    ],
)
def test_ordinary_kernels_are_right_and_quicker_than_in_the_first_release(name, tile):
    text, make_arguments = kernel_workloads.WORKLOADS[name]
    actual, expected = (make_arguments(np.random.default_rng(0)) for _ in range(2))
    kernel_workloads.run_as_python(text, expected)
    assert ipu.kernel(text).run(tile, *actual) < kernel_workloads.CYCLES_AT_FIRST_RELEASE[name]
    for got, wanted in zip(actual, expected, strict=True):
        # Only rsqrt and a division by a rounded constant can differ, by a unit or two in each term of a sum.
        assert_allclose(got, wanted, atol=1e-5 * np.abs(wanted).max(), rtol=0)


@pytest.mark.slow
@pytest.mark.parametrize("name", UNTUNED)
def test_untuned_kernels_are_right_and_no_slower_than_in_the_first_release(name, tile):
    text, make_arguments, cycles_at_first_release = UNTUNED[name]
    actual, expected = (make_arguments(np.random.default_rng(0)) for _ in range(2))
    kernel_workloads.run_as_python(text, expected)
    assert ipu.kernel(text).run(tile, *actual) <= cycles_at_first_release
    for got, wanted in zip(actual, expected, strict=True):
        assert_allclose(got, wanted, atol=1e-5 * np.abs(wanted).max(), rtol=0)  # as above


@pytest.mark.parametrize("count", [0, 1, 2, 3, 12, 13, 25, 26, 100])
def test_stores_that_lag_behind_the_accumulators_make_every_element_and_no_other(count, tile):
    kernel = ipu.kernel(
        """def k(y: Out[float32], x: In[float32], a: float32, n: int32):
        for i in parallel(n):
            y[i] = x[i] * x[i] + a * (x[i] + 1)"""
    )
    assert "f32v2axpy" in kernel.assembly
    y, x = np.full(count + 2, -1, np.float32), np.arange(count, dtype=np.float32)
    kernel.run(tile, y, x, 0.5, count)
    assert_array_equal(y, [*(x * x + 0.5 * (x + 1)), -1, -1])


def test_a_row_too_long_for_one_repeat_and_an_empty_one(tile):
    kernel = ipu.kernel(
        """def k(y: Out[int32], x: In[int32], starts: In[int32]):
        for row in parallel(4):
            total = 0
            for at in range(starts[row], starts[row + 1]):
                total += x[at]
            y[row] = total"""
    )
    assert "cmpult" in kernel.assembly
    y, x = np.ones(4, np.int32), np.arange(70_000, dtype=np.int32) % 7
    kernel.run(tile, y, x, np.int32([0, 65_536, 65_536, 1, 65_536]))
    assert list(y) == [x[:65_536].sum(), 0, 0, x[1:65_536].sum()]

"""Users' kernels as operators, and tensors on chosen tiles."""

import numpy as np
import pytest
from helpers import normal, ran
from numpy.testing import assert_array_equal

import ipuflow as ipu
from ipuflow import lang
from ipuflow.compiler.plan import flat_steps
from ipuflow.compiler.plan.steps import ComputeStep, ExchangeStep

NEGATE = """
#include "kernel.inc"

WORKER_KERNEL negate, 3
    WORKER_NUMBER $m0
1:  cmpslt $m1, $m0, $m4
    brz $m1, 2f
    ld32 $m1, $m3, $mzero, $m0
    sub $m1, $mzero, $m1
    stm32 $m1, $m2, $m0
    add $m0, $m0, 6
    bri 1b
2:  exitz $mzero
END negate
"""


@ipu.kernel
def axpy(y: lang.InOut[lang.float32], a: lang.float32, x: lang.In[lang.float32], n: lang.int32):
    for i in lang.parallel(n):
        y[i] += a * x[i]


@ipu.kernel
def copy(out: lang.Out[lang.int32], x: lang.In[lang.int32], n: lang.int32):
    for i in lang.parallel(n):
        out[i] = x[i]


def steps_of(pipeline, kind):
    return [step for step in flat_steps(pipeline.plan.compute()) if isinstance(step, kind)]


def tiles_of(pipeline, kernel):
    return [tile for step in steps_of(pipeline, ComputeStep) if kernel in step.kernel for tile in step.tiles.tolist()]


@pytest.mark.parametrize("shape", [(3, 5, 7), (23, 40)], ids=["a row a tile", "several rows a tile"])
def test_a_kernel_mixes_with_operators_and_is_checked_by_its_reference(shape, rng):
    g = ipu.Graph()
    x, n, scales = g.input("x", shape, "float32"), np.prod(shape[1:]), np.arange(shape[0]) / 2
    shared = g.parameter("shared", normal(rng, shape[1:], "float32"))
    y = ipu.tiles.map(axpy, x * 2, scales, shared[None], n, reference=lambda y, a, x, n: y + (a * (x + 0 * y).T).T)
    g.output("y", ipu.ops.sum(y + x, axis=-1))
    values = normal(rng, shape, "float32")
    result = ipu.Pipeline(g, {"x": values}, tiles=4).run()
    assert result.check.passed, result.check.reason


def test_a_wrong_or_missing_reference_is_reported(rng):
    def check(reference):
        g = ipu.Graph()
        g.output("y", ipu.tiles.map(copy, (2, 3), g.input("x", (2, 3), "int32"), 3, reference=reference))
        return ipu.Pipeline(g, {"x": np.ones((2, 3), np.int32)}, tiles=2).run().check

    assert check(lambda x, n: x + 1).passed is False
    assert (check(None).passed, "copy has no NumPy reference" in check(None).reason) == (None, True)
    with pytest.raises(ipu.Error, match=r"reference of copy gives shapes \[\(3,\)\]"):
        check(lambda x, n: x[0])


def test_assembly_and_python_run_on_different_tiles_at_once(tmp_path, rng):
    (tmp_path / "negate.S").write_text(NEGATE)
    signature = {"out": lang.Out[lang.int32], "x": lang.In[lang.int32], "n": lang.int32}
    negate = ipu.kernel.from_assembly(tmp_path / "negate.S", "negate", **signature)
    g, x = ipu.Graph(), rng.integers(-99, 99, (3, 50), np.int32)
    placed = ipu.tiles.place(g.input("x", x.shape, x.dtype), [5, 0, 3])
    g.output("y", ipu.tiles.map([negate, copy, negate], x.shape, placed, 50))
    pipeline = ipu.Pipeline(g, {"x": x}, tiles=6)
    assert_array_equal(pipeline.run().outputs["y"], x * [[-1], [1], [-1]])
    assert (tiles_of(pipeline, "negate"), tiles_of(pipeline, "copy")) == ([5, 3], [0])
    assert not steps_of(pipeline, ExchangeStep)


def test_several_results_and_scalars_of_every_type():
    @ipu.kernel
    def spread(
        a: lang.float16, halves: lang.Out[lang.float16], b: lang.uint32, c: lang.int32, words: lang.Out[lang.uint32]
    ):
        halves[0], words[0], words[1] = a, b, lang.uint32(c)

    g = ipu.Graph()
    for beyond in (-1e6, 1e-9):
        with pytest.raises(ipu.Error, match="is float16, which cannot hold"):
            ipu.tiles.map(spread, [1.5, beyond], (2,), 0, 0, (2, 2), graph=g)
    halves, words = ipu.tiles.map(spread, [1.5, -np.inf], (2,), 2**32 - 2, [-7, 7], (2, 2), graph=g)
    g.output("halves", halves)
    g.output("words", words)
    outputs = ipu.Pipeline(g, tiles=2).run().outputs
    assert (outputs["halves"].tolist(), outputs["words"].tolist()) == ([1.5, -np.inf], [[-2, -7], [-2, 7]])


def test_an_update_in_a_loop_is_in_place_and_spares_what_is_still_needed(rng):
    g, x = ipu.Graph(), rng.integers(-9, 9, (4, 3, 7)).astype(np.float32)
    first = ipu.tiles.place(g.input("x", x.shape, x.dtype), range(4)) + 0
    blocks = g.parameter("blocks", x)
    (y,) = g.repeat(5, lambda y: [ipu.tiles.map(axpy, y, 2, blocks, 21) + 1], [first])
    g.output("y", y)
    g.output("first", first)
    pipeline = ipu.Pipeline(g, {"x": x}, tiles=4)
    outputs = pipeline.run().outputs
    assert_array_equal(outputs["y"], 11 * x + 5)
    assert_array_equal(outputs["first"], x)
    assert len(pipeline.plan.compute().entries[0].steps[-1].body) == 2  # the kernel and the addition


def test_blocks_in_a_state_and_for_each_pass_stay_where_they_are():
    g, ones = ipu.Graph(), np.ones((2, 3, 7), np.float32)
    state = g.state("total", ones.shape, ones.dtype, initial=ones)
    terms = [g.parameter(f"term {number}", number * ones) for number in range(3)]
    first = ipu.tiles.place(state, [2, 1])
    (total,) = g.repeat(3, lambda y, x: [ipu.tiles.map(axpy, y, 2, x, 21)], [first], iterated=[terms])
    g.update(state, total)
    with g.entry("fetch"):
        g.output("y", state)
    pipeline = ipu.Pipeline(g, tiles=3, drive=lambda s: s.run() | s.run() | s.run(entry="fetch"))
    assert_array_equal(pipeline.run().outputs["y"], 13 * ones)
    assert [step.kernel for step in steps_of(pipeline, ComputeStep)] == ["user.axpy"]


def test_checkpoints_find_a_wrong_kernel():
    g = ipu.Graph()
    y = ipu.tiles.map(copy, (2, 1, 3), g.input("x", (2, 1, 3), "int32") + 1, 3, reference=lambda x, n: -x)
    g.output("y", y * 2)
    check = ipu.Pipeline(g, {"x": np.ones((2, 1, 3), np.int32)}, tiles=2).checkpoints()
    assert (check.passed, "copy_0" in check.reason) == (False, True)


def test_a_pin_that_does_not_fit_is_blamed():
    g = ipu.Graph()
    g.output("y", ipu.tiles.place(g.input("x", (1000, 1000), "float32"), [1, 2]))
    with pytest.raises(ipu.Error, match="spread what you have pinned over more tiles"):
        ipu.Pipeline(g, tiles=64).plan.compute()


def test_editing_a_kernel_lowers_nothing():
    def run(amount):
        @ipu.kernel
        def add(x: lang.InOut[lang.int32]):
            x[0] += amount

        g = ipu.Graph()
        g.output("y", ipu.tiles.map(add, g.input("x", (2, 1), "int32")))
        return ipu.Pipeline(g, {"x": np.zeros((2, 1), np.int32)}, tiles=2).run()

    run(1)
    result = run(2)
    assert result.outputs["y"].tolist() == [[2], [2]]
    assert {"kernels", "link"} <= ran(result.stages)
    assert not {"lower", "place", "exchange", "resolve", "codegen"} & ran(result.stages)


@pytest.mark.parametrize(
    ("shape", "tiles", "sizes", "used"),
    [
        ((10, 20), [6, 2, 4], [7, 0, 3], [4, 6]),
        ((100,), [1, 7], [9, 91], [1, 7]),
        ((100,), range(3, 6), None, [3, 4, 5]),
        ((6, 64), [[1, 2], [5, 4]], [[5, 1], None], [1, 2, 4, 5]),
        ((2, 64), range(4, 8), None, [4, 5, 6, 7]),
        ((), [3], None, [3]),
    ],
)
def test_operators_run_where_a_tensor_is_placed(shape, tiles, sizes, used, rng):
    g = ipu.Graph()
    x = g.input("x", shape, "float32")
    g.output("spread", x + 1)
    g.output("y", ipu.ops.exp(ipu.tiles.place(x + 1, tiles, sizes)))
    pipeline = ipu.Pipeline(g, {"x": normal(rng, shape, "float32")}, tiles=8)
    assert pipeline.run().check.passed
    assert sorted(tiles_of(pipeline, "exp")) == used


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda x: ipu.tiles.map(copy, x.shape, x), "copy takes 3 arguments, not 2; give it out .a shape., x, n"),
        (lambda x: ipu.tiles.map(copy, x, x, 1), r'"out" of copy is an Out.*such as \(4, 6\)'),
        (lambda x: ipu.tiles.map(copy, x.shape, x * 0.5, 1), "array of int32, but its tensor is float32"),
        (lambda x: ipu.tiles.map(copy, x.shape, np.zeros((4, 6)), 1), "g.parameter"),
        (lambda x: ipu.tiles.map(copy, x.shape, x[0], 1), r'4 rows of "out", but "x" has shape \(6,\).*x\[None\]'),
        (lambda x: ipu.tiles.map(copy, x.shape, x, [1, 2]), r'"n" has shape \(2,\)'),
        (lambda x: ipu.tiles.map(copy, x.shape, x, 1.5), "is int32; give it one such number"),
        (lambda x: ipu.tiles.map(copy, x.shape, x, 2**31), "cannot hold 2147483648"),
        (lambda x: ipu.tiles.map(copy, x.shape, x, x[0, 0]), r"declare it In\[int32\]"),
        (lambda x: ipu.tiles.map([copy] * 3, x.shape, x, 1), "3 kernels for the 4 rows"),
        (lambda x: ipu.tiles.map([copy, axpy], x.shape, x, 1), "take different arguments"),
        (lambda x: ipu.tiles.map(copy, x.shape, x, 1, reference=lambda x: x), r"a function of \(x, n\)"),
        (lambda x: ipu.tiles.map(print, x), "make one with @ipu.kernel"),
        (lambda x: ipu.tiles.place(x, 4), r"such as range\(8\)"),
        (lambda x: ipu.tiles.place(x, range(10**12)), "there is no tile 1472"),
        (lambda x: ipu.tiles.place(x, [1, 1]), "tile 1 twice"),
        (lambda x: ipu.tiles.place(x, [0, 1], [1, 2]), "add up to 3, but axis 0 has 4"),
        (lambda x: ipu.tiles.place(x, [[0, 1], [2, 3]], [[1, 3], [1, 5]]), "multiples of 16"),
        (lambda x: ipu.tiles.place(x, [0, 9]), "place needs 10 tiles as it is pinned, and the pipeline has 4"),
        (lambda x: ipu.tiles.Partition((4, 7), range(2)).split(x), r"shape \(4, 7\), not \(4, 6\)"),
        (lambda x: ipu.tiles.Partition((10**12,), range(2)), "larger than the chip"),
        (lambda x: ipu.tiles.Partition((10**6,), range(2)), "larger than a tile"),
        (lambda x: ipu.tiles.map(copy, (10**12,), x[:1], 1), "fewer, longer rows"),
        (lambda x: ipu.tiles.Partition((4, 6), range(2), halo=5), "wider than"),
    ],
)
def test_mistakes_name_their_line(build, message):
    def attempt():
        g = ipu.Graph()
        g.output("y", build(g.input("x", (4, 6), "int32")))
        ipu.Pipeline(g, tiles=4)

    with pytest.raises(ipu.Error, match=rf"test_mapping.py:\d+.*{message}"):
        attempt()

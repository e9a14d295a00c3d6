"""Halos and irregular gathers."""

import itertools

import numpy as np
import pytest
from helpers import seeds
from numpy.testing import assert_array_equal

import ipuflow as ipu
from ipuflow import lang
from ipuflow.compiler.plan import flat_steps
from ipuflow.compiler.plan.steps import ComputeStep, ExchangeStep


def blocks_of(x, partition, halo, mode):
    """A block at a time, from a padded copy."""
    cut = partition.sizes.shape[1]
    widths = [(halo, halo)] * cut + [(0, 0)] * (x.ndim - cut)
    padded = np.pad(x, widths, mode, **({"constant_values": 7} if mode == "constant" else {}))
    blocks = np.full((len(partition.tiles), *partition.block_shape), 7, x.dtype)
    for block, starts, sizes in zip(blocks, partition.starts, partition.sizes + 2 * halo, strict=True):
        block[tuple(map(slice, sizes))] = padded[tuple(map(slice, starts, starts + sizes))]
    return blocks


@pytest.mark.parametrize("seed", seeds(4, 80))
def test_partitions_match_numpy(seed):
    rng = np.random.default_rng(seed)
    shape = tuple(rng.integers(3, (300, 110, 14)[rank := seed % 3], rank + 1).tolist())
    grid = tuple(rng.integers(1, 4, rng.integers(1, min(2, len(shape)) + 1) if seed > 3 else len(shape[:2])))
    tiles, halo = rng.permutation(9)[: np.prod(grid)].reshape(grid), int(rng.integers(seed < 4, 3))
    sizes = [rng.multinomial(size, [1 / parts] * parts) for size, parts in zip(shape, grid, strict=False)]
    mode, dtype = ("wrap", "constant", "edge", "reflect")[seed % 4], rng.choice(["float32", "int32", "float16"])
    partition = ipu.tiles.Partition(shape, tiles, sizes[0] if len(grid) == 1 else sizes, halo=halo, mode=mode, fill=7)

    g, x = ipu.Graph(), rng.integers(0, 500, shape).astype(dtype)
    blocks = partition.split(g.input("x", shape, dtype))
    marks = g.parameter("marks", np.arange(tiles.size, dtype=dtype).reshape(-1, *[1] * len(shape)))
    (marked,) = g.repeat(2, lambda each: [partition.refresh(each + marks)], [blocks])
    for name, tensor in {"blocks": blocks, "marked": marked, "joined": partition.join(marked)}.items():
        g.output(name, tensor)
    result = ipu.Pipeline(g, {"x": x}, tiles=9).run()

    expected = x.copy()
    for number, (starts, counts) in enumerate(zip(partition.starts, partition.sizes, strict=True)):
        expected[tuple(map(slice, starts, starts + counts))] += 2 * number
    assert_array_equal(result.outputs["blocks"], blocks_of(x, partition, halo, mode))
    assert_array_equal(result.outputs["marked"], blocks_of(expected, partition, halo, mode))
    assert_array_equal(result.outputs["joined"], expected)
    assert result.check.passed


@pytest.mark.parametrize("seed", seeds(4, 60))
def test_irregular_gathers_match_numpy(seed):
    rng = np.random.default_rng(seed)
    tiles, width, dtype = (
        int(rng.integers(2, 7)),
        int(rng.integers(40, 200) + 1000 * (seed % 7 < 3)),
        ("int32", "float32", "float16")[seed % 3],
    )
    x, y = rng.integers(0, 2000, (2, tiles, width)).astype(dtype)
    run = (1, 1, 2, 12)[seed % 4]
    starts = rng.integers(0, (2 * x.size + 1) // run, (tiles, -(-width // run), 1)) * run
    indices = (starts + np.arange(run)).reshape(tiles, -1)[:, :width]
    if seed % 5 == 1:  # mostly in place
        indices = np.where(rng.random(x.shape) < 0.3, indices, np.arange(x.size).reshape(x.shape))
    elif seed % 5 == 2:  # so that messages need no unpacking
        indices = np.sort(indices)
    elif seed % 5 == 3:
        indices[:] = indices[0]

    g = ipu.Graph()
    placed = ipu.tiles.place(g.input("x", x.shape, dtype), range(tiles))
    both = ipu.ops.pad(ipu.ops.stack([placed, g.input("y", y.shape, dtype)]).reshape(-1), (0, 1), constant_values=-3)
    g.output("gathered", ipu.tiles.place(both[indices], range(tiles) if seed % 2 else rng.permutation(tiles)))
    outputs = ipu.Pipeline(g, {"x": x, "y": y}, tiles=tiles).run().outputs
    assert_array_equal(outputs["gathered"], np.append([x, y], -3)[indices])


@ipu.kernel
def increment(x: lang.InOut[lang.int32], n: lang.int32):
    for i in lang.parallel(n):
        x[i] += 1


def test_refreshing_halos_moves_nothing_else():
    partition = ipu.tiles.Partition((200, 200), np.arange(4).reshape(2, 2), halo=1, mode="wrap")
    g = ipu.Graph()
    blocks = partition.split(g.input("x", (200, 200), "int32"))
    (blocks,) = g.repeat(3, lambda each: [partition.refresh(ipu.tiles.map(increment, each, 102**2))], [blocks])
    g.output("y", blocks)
    body = ipu.Pipeline(g, tiles=4).plan.compute().entries[0].steps[-1].body
    (exchange,) = (step for step in body if isinstance(step, ExchangeStep))
    assert sum(move.transfers.words.sum() for move in exchange.moves) <= 4 * (102**2 - 100**2)
    assert "copy" not in [step.kernel for step in body if isinstance(step, ComputeStep)]


def test_gathers_share_a_phase(rng):
    g = ipu.Graph()
    for name in "ab":
        x = ipu.tiles.place(g.input(name, (4, 20), "float32"), range(4))
        g.output(f"shuffled {name}", ipu.tiles.place(x[rng.permutation(4), ::-1], range(4, 8)))
    assert [type(step) for step in flat_steps(ipu.Pipeline(g, tiles=8).plan.compute())] == [ExchangeStep]


def test_the_order_of_independent_copies_does_not_change_their_cost(rng):
    x = rng.integers(0, 99, (4, 64), np.int32)

    def cost(order):
        g, done = ipu.Graph(), dict.fromkeys("abc", 0)
        tensors = {name: ipu.tiles.place(g.input(name, x.shape, x.dtype), range(4)) for name in done}
        for name in order:
            stage, shift = done[name], "abc".index(name) + 1
            done[name] += 1
            if stage == 1:
                tensors[name] = ipu.tiles.place(tensors[name], np.roll(range(4), shift))
            else:
                tensors[name] = ipu.tiles.map(increment, tensors[name], 64)
        for name, tensor in tensors.items():
            g.output(f"new {name}", tensor)
        pipeline = ipu.Pipeline(g, dict.fromkeys(done, x), tiles=4)
        result = pipeline.run()
        assert all((each == x + 2).all() for each in result.outputs.values())
        return sum(isinstance(step, ExchangeStep) for step in flat_steps(pipeline.plan.compute())), result.cycles

    costs = [cost(order) for order in ("abcabcabc", "aaabbbccc", "ccbcbaaba")]
    assert [phases for phases, _ in costs] == [1, 1, 1]
    # Only the buffers' addresses differ, and with them the order of the messages.
    assert all(abs(one - other) <= 0.02 * one for (_, one), (_, other) in itertools.pairwise(costs))

"""Random graphs that mix operators with tile-level nodes, against NumPy, with the tiles' spare memory poisoned."""

import math

import numpy as np
import pytest
from helpers import seeds
from numpy_model import Model, TooLargeError
from plans import poison
from random_graphs import RandomGraph, assert_right

import ipuflow as ipu

TILES = 9
MOST_ROWS = 300
KERNEL = """
def mix(total: InOut[{0}], n: int32, x: In[{0}], backwards: Out[{0}], step: {0}):
    for i in range(n):
        total[i] += x[i] + step
        backwards[n - 1 - i] = x[i]
"""


class RandomProgram(RandomGraph):
    def grid(self, x):
        shape = self.rng.integers(1, 4, self.rng.integers(1, min(2, x.ndim) + 1))
        return self.rng.permutation(TILES)[: math.prod(shape)].reshape(shape)

    def step_place(self, x):
        grid = self.grid(x)
        return either(lambda x: x, lambda x: ipu.tiles.place(x, grid))

    def step_place_unevenly(self, x):
        tiles, sizes = self.rng.permutation(TILES)[:3], self.rng.multinomial(len(x), [0.7, 0.2, 0.1])
        return either(lambda x: x, lambda x: ipu.tiles.place(x, tiles, sizes))

    def step_partition(self, x):
        partition = ipu.tiles.Partition(x.shape, self.grid(x), halo=int(self.rng.integers(2)))
        return either(lambda x: -x, lambda x: partition.join(partition.refresh(-partition.split(x))))

    def step_map(self, x):
        if len(x) > MOST_ROWS:
            raise TooLargeError
        kernel, steps = ipu.kernel(KERNEL.format(x.dtype.name)), self.rng.integers(0, 3, len(x))
        leaf = None if self.chance(0.3) else self.leaf(self.choose([x.shape, (1, *x.shape[1:])]), x.dtype)
        tiles = self.choose([None, self.grid(x)])

        def step(xp, x):
            other = leaf(xp) if leaf else x
            if isinstance(xp, Model):
                added = np.broadcast_to(other, x.shape).reshape(len(x), -1)
                return x + (added + steps[:, None] - added[:, ::-1]).reshape(x.shape).astype(x.dtype)
            total, backwards = ipu.tiles.map(kernel, x, x.size // len(x), other, x.shape, steps, tiles=tiles)
            return total - backwards

        return step

    def step_timed(self, x):
        inner = self.choose([self.step_map, self.step_reduce, self.step_slice])(x)

        def step(xp, x):
            if isinstance(xp, Model):
                return inner(xp, x)
            result, cycles = xp.timed(inner, xp, x)
            return xp.where(cycles > 0, result, 0)

        return step

    def names_of_steps(self):
        """The steps of this class are as likely as all the others."""
        return super().names_of_steps() + 4 * [name for name in vars(RandomProgram) if name.startswith("step_")]


def either(on_arrays, on_tensors):
    return lambda xp, x: on_arrays(x) if isinstance(xp, Model) else on_tensors(x)


def test_a_scans_results_keep_their_values_on_the_way_to_a_kernel():
    x = np.arange(30, dtype=np.float32).reshape(2, 5, 3)
    g = ipu.Graph()
    first, rows = g.input("first", (5, 3), "float32"), g.input("x", x.shape, "float32")
    _, (doubled,) = g.scan(lambda total, row: ([total + row], [2 * row]), [first], [rows])
    _, backwards = ipu.tiles.map(ipu.kernel(KERNEL.format("float32")), doubled, 15, doubled, x.shape, 0.0)
    g.output("y", backwards)
    result = ipu.Pipeline(g, {"first": x[0], "x": x}, tiles=2).run()
    np.testing.assert_array_equal(result.outputs["y"], 2 * x[:, ::-1, ::-1])


@pytest.mark.parametrize("seed", seeds(6, 200))
def test_random_program(seed, tmp_path):
    made = RandomProgram(np.random.default_rng(seed))
    pipeline = ipu.Pipeline(made.graph, tiles=TILES)
    (tmp_path / "graph.ipuexe").write_bytes(pipeline.package.compute())
    with ipu.load(tmp_path / "graph.ipuexe", made.parameters) as session:
        poison(session, pipeline.placement.compute())
        assert_right(session.run(made.inputs[0]), made.expected[0])

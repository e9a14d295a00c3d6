"""Random graphs that mix operators with tile-level nodes, against NumPy, with the tiles' spare memory poisoned."""

import math

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from plans import poison
from random_graphs import RandomGraph

import ipuflow as ipu

TILES, QUICK = 9, 6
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

    def move_place(self, value, x):
        return ipu.tiles.place(value[0], self.grid(x)), x

    def move_place_unevenly(self, value, x):
        sizes = self.rng.multinomial(len(x), [0.7, 0.2, 0.1])
        return ipu.tiles.place(value[0], self.rng.permutation(TILES)[:3], sizes), x

    def move_partition(self, value, x):
        partition = ipu.tiles.Partition(x.shape, self.grid(x), halo=int(self.rng.integers(2)))
        return partition.join(partition.refresh(-partition.split(value[0]))), -x

    def move_map(self, value, x):
        if len(x) > 300:
            return value
        kernel, steps = ipu.kernel(KERNEL.format(x.dtype.name)), self.rng.integers(0, 3, len(x))
        other = self.choose([value, self.leaf(x.shape, x.dtype), self.leaf((1, *x.shape[1:]), x.dtype)])
        tiles = self.choose([None, self.grid(x)])
        total, backwards = ipu.tiles.map(kernel, value[0], x[0].size, other[0], x.shape, steps, tiles=tiles)
        added = np.broadcast_to(other[1], x.shape).reshape(len(x), -1)
        return total - backwards, x + (added + steps[:, None] - added[:, ::-1]).reshape(x.shape).astype(x.dtype)

    def move_map_in_a_loop(self, value, x):
        if len(x) > 300:
            return value
        kernel, grid = ipu.kernel(KERNEL.format(x.dtype.name)), self.grid(x)

        def body(a, b):
            total, backwards = ipu.tiles.map(kernel, a, x[0].size, b, x.shape, 1)
            return [backwards, ipu.tiles.place((total - a)[::-1], grid)]

        a, b = self.graph.repeat(2, body, [value[0], -value[0]])
        once = 1 - x[::-1]
        return a - b, once.reshape(len(x), -1)[:, ::-1].reshape(x.shape) - (once + 1)[::-1]

    def move_timed(self, value, x):
        (tensor, array), cycles = self.timed(self.choose([self.move_map, self.move_reduce, self.move_slice]), value, x)
        return ipu.ops.where(cycles > 0, tensor, 0), array

    def timed(self, move, value, x):
        made = []
        _, cycles = self.graph.timed(lambda: made.append(move(value, x)) or made[0][0])
        return made[0], cycles


@pytest.mark.parametrize(
    "seed", [*range(QUICK), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(QUICK, 200))]
)
def test_random_program(seed, tmp_path):
    made = RandomProgram(np.random.default_rng(seed))
    pipeline = ipu.Pipeline(made.graph, tiles=TILES)
    (tmp_path / "graph.ipuexe").write_bytes(pipeline.package.compute())
    with ipu.load(tmp_path / "graph.ipuexe", made.parameters) as session:
        poison(session, pipeline.placement.compute())
        outputs = session.run(made.inputs)
    for name, expected in made.expected.items():
        assert_array_equal(outputs[name], expected, strict=True)

"""Unused memory, against a grid in which every cell is marked."""

import numpy as np
import pytest

from ipuflow.profile.record.gaps import Rectangles, gaps
from ipuflow.target import memory


@pytest.mark.parametrize("seed", range(10))
def test_gaps_are_exactly_what_no_block_covers(seed):
    rng, cell, cells, tiles, phases = np.random.default_rng(seed), memory.SIZE // 24, 24, 4, range(-1, 7)
    taken = np.zeros((tiles, cells, len(phases)), int)

    def paint(tile, start, stop, first, last):
        return taken[tile, (start - memory.BASE) // cell : (stop - memory.BASE) // cell, first + 1 : last + 2]

    def random_blocks(count, lifetime):
        found = []
        for _ in range(count):
            low, on = int(rng.integers(cells - 3)), rng.random(tiles) < 0.6
            block = (memory.BASE + low * cell, memory.BASE + (low + int(rng.integers(1, 5))) * cell, *lifetime())
            if not any(paint(tile, *block).any() for tile in np.flatnonzero(on)):
                found.append((on, block))
                for tile in np.flatnonzero(on):
                    paint(tile, *block)[:] += 1
        return found

    fixed = [(tile, *block) for on, block in random_blocks(3, lambda: (-1, 6)) for tile in np.flatnonzero(on)]
    buffers = random_blocks(30, lambda: sorted(rng.choice(phases, 2)))
    found = gaps(
        Rectangles(*np.array([(0, *block) for _, block in buffers]).T),
        np.array([on for on, _ in buffers]),
        Rectangles(*np.array(fixed).T),
        phases,
    )
    for gap in zip(*found, strict=True):
        paint(*gap)[:] += 1
    assert (taken == 1).all()

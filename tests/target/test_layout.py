"""Packing a tensor into shards, against a copy that is made one element at a time."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from ipuflow.target.layout import LINE, Cuts, Layout, in_lines


def element_by_element(layout, array):
    minor, *others = layout.order
    shards = np.zeros((len(layout.holders.tiles), *(layout.block[axis] for axis in layout.order), LINE), array.dtype)
    for holder, cells in enumerate(zip(*layout.holders.cells, strict=True)):
        boxes = [range(cuts.starts[cell], cuts.stops[cell]) for cuts, cell in zip(layout.cuts, cells, strict=True)]
        for line, lane in itertools.product(itertools.product(*boxes), range(LINE)):
            index = list(line)
            index[minor] = LINE * line[minor] + lane
            if index[minor] < array.shape[minor]:
                shards[holder, *(line[axis] - boxes[axis].start for axis in (minor, *others)), lane] = array[*index]
    return shards.reshape(len(shards), -1)


@pytest.mark.parametrize("seed", range(20))
def test_packing_pads_with_zeros_and_unpacking_undoes_it(seed):
    rng = np.random.default_rng(seed)
    shape = tuple(rng.choice([1, 3, 16, 21, 32], rng.integers(2, 4)).tolist())
    minor = -int(rng.integers(1, len(shape) + 1))
    parts = rng.integers(1, 4, len(shape))
    cuts = tuple(Cuts.whole(size).split(count) for size, count in zip(in_lines(shape, minor), parts, strict=True))
    layout = Layout(shape, minor, cuts, np.arange(parts.prod()).reshape(*parts, 1))
    array = rng.integers(1, 1 << 30, shape, np.int32)
    shards = layout.pack(array)
    assert_array_equal(shards, element_by_element(layout, array))
    assert_array_equal(layout.unpack(shards), array)

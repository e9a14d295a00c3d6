"""How full each tile gets."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from ipuflow.base.arrays import Ints, bounds
from ipuflow.formats.text_columns import is_one_of
from ipuflow.profile.record.details import Blocks


@dataclass(frozen=True)
class Peaks:
    tile: Ints
    bytes: Ints
    phase: Ints  # the first in which it is that full


def peaks(blocks: Blocks) -> Peaks:
    used = np.flatnonzero(~is_one_of(blocks.kind, "gap"))
    tile = np.tile(blocks.tile[used], 2)
    phase = np.concatenate([blocks.last_phase[used] + 1, blocks.first_phase[used]])
    order = np.argsort(tile << 32 | phase + 1, kind="stable")  # so, of one phase, what is freed comes first
    level = np.cumsum(np.concatenate([-blocks.bytes[used], blocks.bytes[used]])[order])
    tiles, counts = np.unique(tile, return_counts=True)
    edges = bounds(counts).tolist()
    highest = np.array([start + np.argmax(level[start:stop]) for start, stop in pairwise(edges)], np.int64)
    return Peaks(tiles, level[highest], phase[order[highest]])

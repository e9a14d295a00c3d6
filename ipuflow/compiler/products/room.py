"""How much of a tile's memory a product may use: for the tensors that it stores, and to work in."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ipuflow.base.arrays import Ints, ints
from ipuflow.compiler.memory import runtime
from ipuflow.compiler.products.supply import Free
from ipuflow.compiler.values import Values
from ipuflow.ir.nodes import Node
from ipuflow.ir.primitive import Trait
from ipuflow.ir.primitives.control import ITERATED
from ipuflow.ir.primitives.host import INPUT
from ipuflow.target import memory

_LEAST_CODE, _CODE_PER_NODE = 16 * 1024, 250  # bytes
_LEAST_SHARE = 512  # bytes: one square of FP16 values
# A product is at ease with this many times an even share of its result, or with so many bytes.
_WORK_PER_RESULT, _AMPLE_WORK = 48, 192 * 1024
_STORED_SHARE = 0.5  # of the memory that is spare even so, what copies and unevenness of stored tensors may take
_STACKED_SHARE = 0.9  # of the allowance. The rest is for tensors that are placed later, on all tiles
_LEEWAY = 48 * 1024  # bytes


class Room:
    """Each stored tensor may take the same multiple of its even share, so that all fit whatever the others do."""

    def __init__(self, values: Values, pool: range | None = None) -> None:
        tiles, nodes = values.builder.tiles, values.nodes
        self.values, self.pool = values, pool or range(tiles)  # the tiles that the product may use

        code = _LEAST_CODE + _CODE_PER_NODE * sum(bool(node.inputs) for node in nodes)
        self.usable = len(runtime.DATA) - min(code, memory.INTERLEAVED - runtime.DATA.start)
        largest = max(math.prod(node.shape) for node in nodes if node.has(Trait.PRODUCT))
        even, work = values.host_bytes / tiles, min(_AMPLE_WORK, _WORK_PER_RESULT * 2 * largest / tiles)
        # The bytes on a tile for all stored tensors.
        self.allowance = even + _STORED_SHARE * values.strategy.working_share * max(0.0, self.usable - even - work)

    def budget(self, operands: tuple[int, ...]) -> int:
        """The bytes on a tile for a product's operands, wherever they lie, and for its work."""
        total, nodes, origins = self.values.host_bytes, self.values.nodes, set(map(self.values.origin, operands))
        others = max(
            0, total - sum(each.nbytes for each in map(nodes.__getitem__, origins) if each.has(Trait.FROM_HOST))
        )
        taken = min(others, self.allowance * others / max(1, total))
        return int(self.values.strategy.working_share * (self.usable - taken))

    def offer(self, index: int) -> Free:
        node, builder = self.values.nodes[self.values.origin(index)], self.values.builder
        scarcity = max(1.0, self.values.host_bytes / node.nbytes)
        share = max(_LEAST_SHARE, int(self.allowance / scarcity * builder.tiles / len(self.pool)))
        leeway = _LEEWAY * self.values.strategy.is_roomy
        return Free(
            share, scarcity, leeway, self.values.may_replicate(index), node.primitive is INPUT, self._headroom(node)
        )

    def _headroom(self, node: Node) -> tuple[int, ...]:
        """The layers of a loop are few, large tensors, which need not all lie on the same tiles."""
        if node.primitive is not ITERATED or not self.values.strategy.is_roomy:
            return ()
        fullest, least = self._stored(), []
        for _ in self.pool:
            least.append(fullest[::2].min())
            fullest = np.maximum(fullest[:-1], fullest[1:])
        return tuple(int(_STACKED_SHARE * self.allowance - each) // len(node.inputs) for each in least)

    def emptiest(self, count: int) -> int:
        """The first of the `count` neighbouring tiles that store least."""
        return self.pool.start + 2 * int(sliding_window_view(self._stored(), count)[::2].max(axis=1).argmin())

    def clear_of(self, count: int, operands: Sequence[int]) -> int:
        """The first of `count` tiles at one end of the pool, if possible the end where no operand lies.

        What a tile has already must be copied in a step of its own. Whatever has no place yet will start from tile 0.
        """
        last = self.pool.start + (len(self.pool) - count) // 2 * 2
        layouts = [self.values.layout_of(index) for index in operands]
        taken = np.concatenate([ints([0]), *(layout.tiles.ravel() for layout in layouts if layout)])
        is_on_chip = any(
            layout or self.values.is_waiting(index) for index, layout in zip(operands, layouts, strict=True)
        )
        return last if is_on_chip and taken.max() < last else self.pool.start

    def _stored(self) -> Ints:
        stored = np.zeros(self.values.builder.tiles, dtype=np.int64)
        nodes, placed = self.values.nodes, self.values.placed
        kept = {value.buffer: value.layout for index, value in placed.items() if nodes[index].has(Trait.RESIDENT)}
        for buffer, layout in kept.items():
            stored[layout.tiles.ravel()] += self.values.builder.buffers[buffer].size
        return stored[self.pool.start : self.pool.stop]

"""How much of a tile's memory a product may use: for the tensors that it stores, and to work in."""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ipuflow.arrays import Ints
from ipuflow.compiler import runtime
from ipuflow.compiler.products.supply import Free
from ipuflow.compiler.values import Values
from ipuflow.graph.nodes import Node
from ipuflow.target import memory

_LEAST_CODE, _CODE_PER_NODE = 32 * 1024, 200  # bytes
_LEAST_SHARE = 512  # bytes: one square of FP16 values
_STORED_SHARE = 0.5  # of what an even spread of the stored tensors leaves free, what copies and unevenness may take
_STACKED_SHARE = 0.9  # of the allowance. The rest is for tensors that are placed later, on all tiles
_KEPT = ("parameter", "state")


@dataclass(frozen=True)
class Room:
    """Each stored tensor may take the same multiple of its even share, so that all fit whatever the others do."""

    values: Values
    pool: range  # the tiles that the product may use

    @property
    def usable(self) -> int:
        code = min(_LEAST_CODE + _CODE_PER_NODE * len(self.values.nodes), memory.INTERLEAVED - runtime.DATA.start)
        return len(runtime.DATA) - code

    @property
    def allowance(self) -> float:
        """The bytes on a tile for all stored tensors."""
        even = self.values.host_bytes / self.values.builder.tiles
        return even + _STORED_SHARE * self.values.strategy.working_share * max(0.0, self.usable - even)

    def budget(self, operands: tuple[int, ...]) -> int:
        """The bytes on a tile for a product's operands, wherever they lie, and for its work."""
        total, nodes, origins = self.values.host_bytes, self.values.nodes, set(map(self.values.origin, operands))
        others = max(0, total - sum(each.nbytes for each in map(nodes.__getitem__, origins) if each.from_host))
        taken = min(others, self.allowance * others / max(1, total))
        return int(self.values.strategy.working_share * (self.usable - taken))

    def offer(self, index: int) -> Free:
        node, builder = self.values.nodes[self.values.origin(index)], self.values.builder
        scarcity = max(1.0, self.values.host_bytes / node.nbytes)
        share = max(_LEAST_SHARE, int(self.allowance / scarcity * builder.tiles / len(self.pool)))
        return Free(share, scarcity, self.values.may_replicate(index), node.op == "input", self._headroom(node))

    def _headroom(self, node: Node) -> tuple[int, ...]:
        """The layers of a loop are few, large tensors, which need not all lie on the same tiles."""
        if node.op != "iterated" or not self.values.strategy.is_roomy:
            return ()
        fullest, least = self._stored(), []
        for _ in self.pool:
            least.append(fullest[::2].min())
            fullest = np.maximum(fullest[:-1], fullest[1:])
        return tuple(int(_STACKED_SHARE * self.allowance - each) // len(node.inputs) for each in least)

    def emptiest(self, count: int) -> int:
        """The first of the `count` neighbouring tiles that store least."""
        return self.pool.start + 2 * int(sliding_window_view(self._stored(), count)[::2].max(axis=1).argmin())

    def _stored(self) -> Ints:
        stored = np.zeros(self.values.builder.tiles, dtype=np.int64)
        nodes, placed = self.values.nodes, self.values.placed
        kept = {value.buffer: value.layout for index, value in placed.items() if nodes[index].op in _KEPT}
        for buffer, layout in kept.items():
            stored[layout.tiles.ravel()] += self.values.builder.buffers[buffer].size
        return stored[self.pool.start : self.pool.stop]

"""How much of a tile's memory a product may use: for the tensors that it stores, and to work in.

What a budget takes from the rest of the graph, it takes in coarse steps. So a small edit to one layer seldom changes
the other products' budgets, and their schedules are found in the cache.
"""

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ipuflow.base.arrays import Ints
from ipuflow.compiler.layouts.decider import Decider
from ipuflow.compiler.memory import runtime
from ipuflow.compiler.products.planner.operands import Unplaced
from ipuflow.ir.nodes import Node
from ipuflow.ir.primitive import Trait
from ipuflow.ir.primitives.control import ITERATED, PASS_RESULT, STATE
from ipuflow.target import memory

_LEAST_CODE = 16 * 1024  # bytes
_CODE_PER_NODE = 250  # bytes
_LEAST_SHARE = 512  # bytes: one square of FP16 values
_WORK_PER_RESULT_ELEMENT = 96  # bytes that a product can put to use, for each element in an even share of its result
_AMPLE_WORK = 192 * 1024  # bytes that are enough for any product
_SCARCE_SHARE = 2 / 3  # of the memory that a product could use, below which a training step must save on code
_CRAMPED_SHARE = 1 / 3  # and below which it seldom fits
# What such a step sets aside for one layer's own values, and for the gaps that let a tile send and receive at once.
_RESERVED_SHARE = 1 / 6  # of the memory that a product could use
_SCARCE_RESERVE = 8 * 1024  # bytes
_STORED_SHARE = 0.5  # of the memory that is spare even so, what copies and unevenness of stored tensors may take
_LEEWAY = 48 * 1024  # bytes
_GRAIN = 16 * 1024  # bytes: the step of the estimates of code and of work
_STORED_GRAIN = 4096  # bytes on a tile: the largest step of what is stored


class MemoryBudget:
    """Each stored tensor may take the same multiple of its even share, so that all fit whatever the others do."""

    def __init__(self, decider: Decider, pool: range) -> None:
        self.decider = decider
        self.pool = pool  # the tiles that the product may use
        tiles = decider.tiles

        code = _LEAST_CODE + _coarse(_CODE_PER_NODE * decider.operator_count)
        self.usable = len(runtime.DATA) - min(code, memory.INTERLEAVED - runtime.DATA.start)
        self.usable -= _coarse(decider.kept_bytes / tiles)
        work = min(_AMPLE_WORK, _coarse(_WORK_PER_RESULT_ELEMENT * decider.largest_product / tiles))
        layers = (decider.nodes[node.inputs[0]] for node in decider.nodes if node.primitive is ITERATED)
        has_layers = any(first.primitive not in (STATE, PASS_RESULT) for first in layers)  # those get no copies
        self._may_copy_layers = has_layers and work == _AMPLE_WORK and decider.strategy.replicates_parameters
        self.host_bytes = _coarse_total(decider.host_bytes, tiles)
        even_share = self.host_bytes / tiles
        spare = max(0.0, self.usable - even_share - work)
        # The bytes on a tile for all stored tensors.
        self.allowance = even_share + _STORED_SHARE * decider.strategy.working_share * spare

        # A training step's weights, moments and gradients may leave little room for anything else.
        room = self.usable - even_share
        self.is_scarce = decider.kept_bytes > 0 and room < _SCARCE_SHARE * work
        self.shortage = max(0, int(_CRAMPED_SHARE * work - room)) if decider.kept_bytes else 0  # bytes on a tile
        if decider.kept_bytes:
            self.usable -= _SCARCE_RESERVE if self.is_scarce else int(_RESERVED_SHARE * work)

    def for_product(self, operands: Sequence[int]) -> int:
        """The bytes on a tile for a product's operands, wherever they lie, and for its work."""
        decider = self.decider
        origins = [decider.nodes[index] for index in set(map(decider.origin, operands))]
        others = max(0, self.host_bytes - sum(node.nbytes for node in origins if node.has(Trait.FROM_HOST)))
        taken = min(others, self.allowance * others / max(1, self.host_bytes))
        if self._may_copy_layers and (committed := self._committed()) > self.allowance:
            taken = _coarse(committed)
        return int(decider.strategy.working_share * (self.usable - taken))

    def for_operand(self, index: int) -> Unplaced:
        """What a tensor from the host may take."""
        decider = self.decider
        node = decider.nodes[decider.origin(index)]
        scarcity = max(1.0, self.host_bytes / node.nbytes)
        return Unplaced(
            share=max(_LEAST_SHARE, int(self.allowance / scarcity * decider.tiles / len(self.pool))),
            scarcity=scarcity,
            leeway=_LEEWAY if decider.strategy.is_roomy else 0,
            may_replicate=decider.may_replicate(index),
            is_temporary=node.has(Trait.FROM_HOST) and not node.has(Trait.RESIDENT),
            headroom=self._headroom(node),
            room_for_copies=self._room_for_copies(node),
        )

    def _room_for_copies(self, node: Node) -> int:
        """Large products are quicker with copies of their weights. A loop's get what memory is left, in their turn."""
        if node.primitive is not ITERATED or not self._may_copy_layers:
            return 0
        decider = self.decider
        work = max(_AMPLE_WORK, _WORK_PER_RESULT_ELEMENT / 2 * decider.largest_product / decider.tiles)
        left = self.usable - work / decider.strategy.working_share - self._committed()
        return max(0, _coarse(left) // len(node.inputs)) + node.nbytes // decider.tiles

    def _committed(self) -> float:
        """The bytes on a tile of the stored tensors that have a place, and the even share of the others."""
        return float(self.decider.resident_bytes().mean() + self._waiting_bytes() / self.decider.tiles)

    def _waiting_bytes(self) -> int:
        """Of the stored tensors that have no place yet."""
        decider = self.decider
        stored = (index for index, node in enumerate(decider.nodes) if node.has(Trait.RESIDENT) and not node.inputs)
        return sum(
            decider.nodes[index].nbytes for index in stored if index not in decider.sent and index not in decider.placed
        )

    def _headroom(self, node: Node) -> tuple[int, ...]:
        """The layers of a loop are few, large tensors, which need not all lie on the same tiles.

        Each leaves room for those that are still to be placed to be spread evenly.
        """
        if node.primitive is not ITERATED or not self.decider.strategy.is_roomy:
            return ()
        fullest = self._stored()  # of each run of 1 tile, then of 2, and so on
        others = max(0, self._waiting_bytes() - node.nbytes * len(node.inputs))
        available = self.allowance - _coarse_total(others, self.decider.tiles) / self.decider.tiles
        headroom = []
        for _ in self.pool:
            headroom.append(int(available - fullest[::2].min()) // len(node.inputs))
            fullest = np.maximum(fullest[:-1], fullest[1:])
        return tuple(headroom)

    def emptiest_tiles(self, count: int) -> int:
        """The first of the `count` neighbouring tiles that store least. It is the first of a pair.

        On a crowded chip, a tie goes to the last. The first tiles do all the small work, and so need room for code.
        """
        fullest = sliding_window_view(self._stored(), count)[::2].max(axis=1)
        emptiest = np.flatnonzero(fullest == fullest.min())
        return self.pool.start + 2 * int(emptiest[-1] if self.decider.is_crowded else emptiest[0])

    def _stored(self) -> Ints:
        return self.decider.resident_bytes()[self.pool.start : self.pool.stop]


def _coarse(size: float) -> int:
    return _GRAIN * round(size / _GRAIN)


def _coarse_total(size: int, tiles: int) -> int:
    """Rounded down, by under a fifth and by at most `_STORED_GRAIN` on a tile."""
    three_leading_bits = 1 << max(0, size.bit_length() - 3)
    return size - size % min(three_leading_bits, _STORED_GRAIN * tiles)

"""Why a plan does not fit. This is a value rather than an exception, so that a rejection is cached too."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ipuflow.base.errors import Error
from ipuflow.base.text import counted
from ipuflow.ir.nodes import Computation
from ipuflow.ir.primitive import Trait
from ipuflow.ir.primitives.tiles import MAP
from ipuflow.target import chip, memory

if TYPE_CHECKING:
    from ipuflow.compiler.memory.placement import Placement

_SHOWN = 6
_CODE = "of code memory"


class DoesNotFitError(Error):
    """A program needs more memory than its tiles have."""

    tile: int | None = None
    needed = available = 0  # bytes
    cards: int | None = None  # how many would hold it, by an estimate
    profile: Any = None  # its `memory` has the attempt that came nearest


@dataclass(frozen=True)
class Consumer:
    size: int
    role: str
    node: int | None = None
    tiles: int = 0  # that it lies on, if that is known


@dataclass(frozen=True)
class OutOfMemory:
    place: str  # as in "it needs so many bytes ..."
    needed: int
    available: int
    consumers: tuple[Consumer, ...]
    tile: int | None = None
    placement: Placement | None = None  # as it was attempted. Its addresses may run below the bottom of memory
    is_estimate: bool = False  # whether no plan was made, because another candidate is more likely to fit

    def error(
        self,
        computation: Computation,
        sources: Sequence[str],
        tiles: int,
        smaller_batch: str = "",
        cards: int | None = None,
        what: str = "graph",
    ) -> DoesNotFitError:
        """`smaller_batch` is advice on the size of the batch, if there is any. So many `cards` would hold it."""

        def name(consumer: Consumer) -> str:
            node = consumer.node
            return consumer.role if node is None else f"{consumer.role} of {computation.nodes[node]} ({sources[node]})"

        largest = sorted(self.consumers, key=lambda consumer: -consumer.size)
        blamed = next((consumer.node for consumer in largest if consumer.node is not None), len(sources) - 1)
        lines = [f"  {consumer.size:>15,}  {name(consumer)}" for consumer in largest[:_SHOWN]]
        if rest := largest[_SHOWN:]:
            lines.append(f"  {sum(consumer.size for consumer in rest):>15,}  {len(rest):,} smaller ones")

        fixes = [smaller_batch or "make the tensors smaller"]
        if any(node.has(Trait.FROM_HOST) and node.dtype == "float32" for node in computation.nodes):
            fixes.append("use float16")
        if cards:
            fixes.insert(0, f"use cards={cards} (it needs {cards} cards of {counted(tiles, 'tile')}, by an estimate)")
        if tiles < chip.TILES:
            fixes.insert(0, f"use more than tiles={tiles} (up to {chip.TILES})")
        if _CODE in self.place:
            fixes = ["make what repeats a loop with g.repeat", "split the graph"]
        elif largest and 0 < 2 * largest[0].tiles <= tiles:
            lines.append(f"  cause: the {name(largest[0])} lies on only {largest[0].tiles:,} of {tiles:,} tiles")
            fixes.insert(0, "spread that over more tiles")
        elif any(node.least_tiles for node in computation.nodes):
            fixes.insert(0, "spread what you have pinned over more tiles")
        if any(node.primitive is MAP and len(node.options.choice) > tiles for node in computation.nodes):
            fixes.insert(0, "give ipu.tiles.map fewer, longer rows")
        error = self.error_at(sources[blamed], what, lines, fixes)
        error.cards = cards
        return error

    def error_at(self, source: str, what: str, details: Sequence[str], fixes: Sequence[str]) -> DoesNotFitError:
        heading = (
            f"{source}: the {what} does not fit: it needs {self.needed:,} bytes {self.place}, "
            f"and {self.available:,} are available ({self.needed - self.available:,} over)"
        )
        error = DoesNotFitError("\n".join([heading, *details, f"  fix: {', or '.join(fixes)}"]))
        error.tile = self.tile
        error.needed = self.needed
        error.available = self.available
        return error


class OutOfMemoryError(Exception):
    """Carries a `OutOfMemory` out of the depths of a pass."""

    def __init__(self, rejection: OutOfMemory) -> None:
        self.rejection = rejection


def consumers_at_peak(
    placement: Placement, tile: int, counted: NDArray[np.bool_] | bool = True
) -> tuple[Consumer, ...]:
    """The buffers that are live when a tile has the most memory in use."""
    first, last = placement.first_step, placement.last_step
    sizes = np.where(placement.present[:, tile] & counted, placement.sizes, 0)
    moments = last.max() + 3  # start-up is step -1, and a buffer is freed after its last step
    changes = np.bincount(first + 1, sizes, moments) - np.bincount(last + 2, sizes, moments)
    peak = np.cumsum(changes).argmax() - 1
    return tuple(
        Consumer(int(sizes[index]), placement.roles[index], placement.nodes[index], int(placement.present[index].sum()))
        for index in np.flatnonzero((first <= peak) & (last >= peak) & (sizes > 0))
    )


def out_of_code_memory(
    parts: dict[str, int], needed: int, available: int, tile: int, placement: Placement | None
) -> OutOfMemory:
    """`parts` are the bytes of each kind of code on the tile."""
    from ipuflow.compiler.memory import runtime

    consumers = tuple(Consumer(size, role) for role, size in parts.items() if size)
    if placement and tile < placement.present.shape[1] and needed <= runtime.MOST_CODE:
        # The tensors have taken memory that the code could have had, so the two are to be weighed together.
        consumers += consumers_at_peak(placement, tile)
        total = memory.SIZE - len(memory.HOST_WINDOW)
        return OutOfMemory(
            f"for tensors and code on tile {tile}", total + needed - available, total, consumers, tile, placement
        )
    return OutOfMemory(f"{_CODE} on tile {tile}", needed, available, consumers, tile, placement)

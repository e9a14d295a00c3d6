"""A tensor as one block for each tile, with halos. All of it is views, which lowering turns into exchanges."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ipuflow.base.arrays import ints
from ipuflow.graph.tensor import Tensor
from ipuflow.ir.errors import graph_error
from ipuflow.ir.primitives.tiles import JOINED, PREFER
from ipuflow.ir.types import Shape
from ipuflow.ops.arguments import are_several, check_choice, checked_shape, is_number, whole
from ipuflow.ops.movement import pad, reshaped, select, transpose
from ipuflow.ops.operands import checked_tensor
from ipuflow.ops.operator import operation
from ipuflow.target import chip, memory
from ipuflow.tiles.grids import checked_edges, checked_grid
from ipuflow.tiles.placing import in_rows, placed

_MOST_ELEMENTS = chip.TILES * (memory.END - memory.BASE) // 2


class Partition:
    """Cuts tensors of one shape into blocks of one shape. Each axis of `tiles` cuts an axis, evenly or into `sizes`.

    Along each such axis a block has `halo` entries from before its own, its own, `halo` from after them, and then
    `fill`, if other blocks own more. Beyond the tensor's ends, `mode` is that of `ops.pad`.

    `starts` and `sizes` have a row for each block, and a column for each axis that is cut.
    """

    def __init__(
        self,
        shape: Sequence[int],
        tiles: ArrayLike,
        sizes: Sequence[Any] | None = None,
        *,
        halo: int | Sequence[int] = 0,
        mode: str = "constant",
        fill: float = 0,
    ) -> None:
        self.shape = checked_shape("a Partition", shape)
        if math.prod(self.shape) > _MOST_ELEMENTS:
            raise graph_error(f"a tensor of shape {self.shape} is larger than the chip; keep it in a g.host_buffer")
        self._grid = checked_grid("Partition", tiles, len(self.shape))
        self._edges = checked_edges("Partition", self.shape, self._grid, sizes)
        halos: Any = halo if are_several(halo) else [halo] * self._grid.ndim
        if len(halos) != self._grid.ndim:
            raise graph_error(
                f"Partition needs one halo, or one for each of the grid's {self._grid.ndim} axes, not {halo}"
            )
        self._halos = [whole("Partition", "a halo", width, least=0) for width in halos]
        if any(width > size for width, size in zip(self._halos, self.shape, strict=False)):
            raise graph_error(f"a halo of {halo} is wider than a tensor of shape {self.shape}; make it narrower")
        check_choice("Partition", "mode", mode, "constant", "edge", "reflect", "wrap")
        if not is_number(fill):
            raise graph_error(f"Partition needs a number as fill, not {fill!r:.40}")
        self._mode, self._fill = mode, fill

        cells = np.indices(self._grid.shape).reshape(self._grid.ndim, -1)
        self.tiles = self._grid.ravel()
        self.starts = np.stack([edges[cell] for edges, cell in zip(self._edges, cells, strict=True)], axis=1)
        self.sizes = np.stack([np.diff(edges)[cell] for edges, cell in zip(self._edges, cells, strict=True)], axis=1)
        for table in (self.tiles, self.starts, self.sizes):
            table.flags.writeable = False
        widths = self.sizes.max(axis=0) + 2 * ints(self._halos)
        self.block_shape: Shape = (*widths.tolist(), *self.shape[self._grid.ndim :])
        if math.prod(self.block_shape) * chip.TILES > _MOST_ELEMENTS:
            raise graph_error(
                f"a block of shape {self.block_shape} is larger than a tile; cut the tensor into more, or evenly"
            )
        self._blocks_shape = checked_shape("the blocks of a Partition", (len(self.tiles), *self.block_shape))

    def __repr__(self) -> str:
        return f"Partition({self.shape} into {self._grid.shape} blocks of {self.block_shape})"

    def split(self, x: Tensor) -> Tensor:
        """The blocks of `x`, of shape `(len(tiles), *block_shape)`, each on its tile."""
        x = _of_shape("split", x, self.shape)
        with operation("split"):
            return self._windows(placed(x, self._grid, self._edges, primitive=PREFER))

    def join(self, blocks: Tensor) -> Tensor:
        """The whole tensor, from what each block owns."""
        blocks = _of_shape("join", blocks, self._blocks_shape)
        with operation("join"):
            return placed(self._owned(blocks), self._grid, self._edges, primitive=JOINED)

    def refresh(self, blocks: Tensor) -> Tensor:
        """`split(join(blocks))`: the blocks with their halos brought up to date. Only the halos move."""
        blocks = _of_shape("refresh", blocks, self._blocks_shape)
        with operation("refresh"):
            return self._windows(self._owned(blocks))

    def _windows(self, x: Tensor) -> Tensor:
        cut = self._grid.ndim
        for axis in reversed(range(cut)):
            edges, halo, steps = self._edges[axis], self._halos[axis], np.arange(self.block_shape[axis])
            x = pad(x, _only(x, axis, (halo, halo)), self._mode, self._fill)
            is_spare = steps >= np.diff(edges)[:, None] + 2 * halo
            if is_spare.any():
                x = pad(x, _only(x, axis, (0, 1)), "constant", self._fill)
            x = select(x, axis, np.where(is_spare, x.shape[axis] - 1, edges[:-1, None] + steps))
        x = transpose(x, [*range(0, 2 * cut, 2), *range(1, 2 * cut, 2), *range(2 * cut, x.ndim)])
        return reshaped(self._on_tiles(x), self._blocks_shape)

    def _owned(self, blocks: Tensor) -> Tensor:
        cut, block = self._grid.ndim, self.block_shape
        x = reshaped(self._on_tiles(blocks), (*self._grid.shape, *block))
        x = transpose(x, [*(paired for axis in range(cut) for paired in (axis, cut + axis)), *range(2 * cut, x.ndim)])
        x = reshaped(x, (*(parts * width for parts, width in zip(self._grid.shape, block, strict=False)), *block[cut:]))
        for axis, (edges, halo) in enumerate(zip(self._edges, self._halos, strict=True)):
            owner = np.repeat(np.arange(len(edges) - 1), np.diff(edges))
            x = select(x, axis, owner * block[axis] + halo + np.arange(len(owner)) - edges[owner])
        return x

    def _on_tiles(self, blocks: Tensor) -> Tensor:
        return in_rows(reshaped(blocks, (len(self.tiles), math.prod(self.block_shape))), self.tiles)


def _only(x: Tensor, axis: int, widths: tuple[int, int]) -> list[tuple[int, int]]:
    return [widths if other == axis else (0, 0) for other in range(x.ndim)]


def _of_shape(method: str, x: Tensor, shape: Shape) -> Tensor:
    if (x := checked_tensor(method, x)).shape != shape:
        raise graph_error(f"this Partition can {method} a tensor of shape {shape}, not {x.shape}; make them agree")
    return x

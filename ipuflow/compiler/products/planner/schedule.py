"""A schedule says how a product is shared among tiles. The same value is priced, and then emitted.

Each axis of the work is cut into parts, which makes a grid of tiles. Every tile then runs one loop nest:

    for each pass:                  # a turn along one axis of the result
        for each stage:             # a turn along the axis that is summed over
            gather this turn's part of each staged input
            take the `stage` steps, which add to the sums
        add up the parts of the sums that different tiles hold, and `finish` them

During a search, each `Count` is an array with a value for each candidate.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from ipuflow.base.arrays import Ints, ceil_div
from ipuflow.compiler.plan.buffers import line_bytes
from ipuflow.compiler.products.planner.costs import ProductKernel
from ipuflow.compiler.products.planner.slices import Slicing
from ipuflow.target.packing import Packing
from ipuflow.target.windows import Window

Count: TypeAlias = Any
_Item = TypeVar("_Item")


class GridAxis(NamedTuple):
    """It is cut between units, which are rows, strips of 16 elements, or the groups of packed weights."""

    size: int  # in elements
    unit: int  # elements in a unit
    parts: Count
    block: Count  # units in the longest part
    turns: Count  # in which a tile works through its part
    step: Count  # units in a turn. The last may have fewer

    @staticmethod
    def of(size: int, unit: int, parts: Count = 1) -> "GridAxis":
        block = ceil_div(ceil_div(size, unit), parts)
        return GridAxis(size, unit, parts, block, turns=1, step=block)

    def in_turns(self, most: Count) -> "GridAxis":
        """With the shortest step that needs no more than so many turns."""
        step = ceil_div(self.block, most)
        return self._replace(turns=ceil_div(self.block, step), step=step)


class Matrix(NamedTuple):
    """A tensor that a product reads or writes. It has batch axes, an outer axis, and one that its lines run along."""

    role: str
    shape: tuple[int, ...]
    minor: int  # -1 or -2: the axis of `shape` that its lines run along
    dtype: str
    axes: tuple[int | None, ...]  # the schedule's axis for each of its own, with the minor last. None is not cut
    windows: tuple[Window, ...] = ()  # that slide along its last two axes of rows, if it is a convolution's images
    strips_per_unit: int = 1  # of the schedule's axis that its lines run along
    packing: Packing | None = None  # if it is packed weights, in which one row stands for 16

    @property
    def line_bytes(self) -> int:
        return line_bytes(self.dtype)

    @property
    def batch(self) -> tuple[int, ...]:
        return self.shape[:-2]

    @property
    def row_windows(self) -> tuple[Window | None, ...]:
        """For each axis but the minor one."""
        return (*[None] * (len(self.axes) - 1 - len(self.windows)), *self.windows)

    @property
    def outer_axis(self) -> int:
        """The schedule's, which must not be broadcast."""
        assert self.axes[-2] is not None
        return self.axes[-2]

    @property
    def minor_axis(self) -> int:
        """The schedule's."""
        assert self.axes[-1] is not None
        return self.axes[-1]


def minor_last(by_axis: Sequence[_Item], minor: int) -> tuple[_Item, ...]:
    """From a tensor's order of axes to batch, outer and minor, or back."""
    *batch, second_last, last = by_axis
    return (*batch, second_last, last) if minor == -1 else (*batch, last, second_last)


def batch_axes(batch: Sequence[int]) -> tuple[int | None, ...]:
    """A schedule's first axes are the batch axes. A tensor is broadcast along those in which it has size 1."""
    return tuple(axis if size > 1 else None for axis, size in enumerate(batch))


class ProductInput(NamedTuple):
    matrix: Matrix
    is_staged: bool  # whether it may be gathered a turn at a time, or else all at once before the loops
    is_multiplied: bool = True  # so that its padding must be zeros


class Source(NamedTuple):
    """Where the tiles take an input from."""

    in_place: Count  # whether it lies where it is multiplied, and is not gathered at all
    storage: Slicing | None = None  # how each box is stored otherwise, if the input has no layout yet
    stack: Slicing | None = None  # if it is first copied to a stack with an entry for each stage, how each is stored


class Multiply(NamedTuple):
    """C = A B. If the inner axis is that of the stages, each stage after the first adds to C."""

    kernel: ProductKernel
    c: Matrix
    a: Matrix
    b: Matrix
    exponent: int = 0  # FP8 products are multiplied by 2 ** exponent


class Convolve(Multiply):
    """A is images, and B has a matrix for each tap of their windows. A row of C is the sum of its taps' products."""

    @property
    def keeps_strips(self) -> bool:
        """Whether each strip of C reads only the same strip of A. Each strip of B is then a row of taps."""
        return self.a.minor_axis == self.c.minor_axis


class MultiplyPacked(Multiply):
    """A has one row on each tile, and B is packed weights, which the kernel widens as it goes."""


class SoftmaxOptions(NamedTuple):
    scale: float
    is_causal: bool
    fill: float  # the score of a key for which a bool mask is false
    is_safe: bool  # whether a query that sees no key gives zeros, and not NaN
    first_query: int = 0  # the place of its first query among all, if it has only a band of them


class OnlineSoftmax(NamedTuple):
    """Turn scores into weights, and keep each row's statistics beside its sums. Earlier stages' sums are rescaled."""

    weights: Matrix  # which may be the scores themselves
    scores: Matrix
    mask: Matrix | None
    options: SoftmaxOptions
    sums_exponent: int = 0  # the sums are kept multiplied by 2 ** this, so that FP16 can hold them


class Narrow(NamedTuple):
    """Round attention's FP16 weights, which are at most 1, to FP8. They are multiplied by 2 ** `exponent` first."""

    target: Matrix
    source: Matrix
    exponent: int


class Widen(NamedTuple):
    """Write packed weights in FP16, for the matrix unit."""

    target: Matrix
    source: Matrix


class Add(NamedTuple):
    """Add the parts of each sum, and round it to the result's dtype."""


class Merge(NamedTuple):
    """Weigh the parts of each sum by their statistics, add them, and divide by the total weight."""

    softmax: OnlineSoftmax


class Schedule(NamedTuple):
    axes: tuple[GridAxis, ...]  # the batch axes, and then the product's own, which are numbered from the end
    pass_axis: int
    stage_axis: int
    inputs: tuple[ProductInput, ...]  # in the order of the operation's operands
    sums: Matrix
    result: Matrix
    stage: tuple[Multiply | OnlineSoftmax | Narrow | Widen, ...]
    finish: Add | Merge
    slices: Slicing  # how each box of the sums is shared among tiles to be finished
    # The two axes along which neighbouring tiles may lie. They receive what both need twice as fast.
    pair_axes: tuple[int, int]
    pairs_second_axis: Count = False
    sources: tuple[Source, ...] = ()  # by input
    adopted: int | None = None  # the input whose layout the grid is made from
    stages_loop: bool = False  # or else each stage has code of its own
    is_swapped: bool = False  # whether it computes the transposed product

    @property
    def tiles(self) -> Count:
        return math.prod(axis.parts for axis in self.axes)

    @property
    def passes(self) -> Count:
        return self.axes[self.pass_axis].turns

    @property
    def stages(self) -> Count:
        return self.axes[self.stage_axis].turns

    @property
    def sum_parts(self) -> Count:
        """How many tiles hold a part of each sum."""
        return self.axes[self.stage_axis].parts

    @property
    def row_parts(self) -> Count:
        """The parts of the batch axes and of the rows, together."""
        return math.prod(self.parts_of(self.result)[:-1])

    @property
    def multiplies(self) -> list[Multiply]:
        return [step for step in self.stage if isinstance(step, Multiply)]

    def in_turns(self, axis: int, most: Count) -> "Schedule":
        axes = list(self.axes)
        axes[axis] = axes[axis].in_turns(most)
        return self._replace(axes=tuple(axes))

    def parts_of(self, matrix: Matrix) -> list[Count]:
        return [1 if axis is None else self.axes[axis].parts for axis in matrix.axes]

    def block_of(self, matrix: Matrix, in_turns: Sequence[int] = ()) -> list[Count]:
        """The lines that a tile has along each of the matrix's axes: those of one turn along the axes `in_turns`.

        They include the halos of images.
        """

        def units(axis: int) -> Count:
            return self.axes[axis].step if axis in in_turns else self.axes[axis].block

        rows = []
        sizes = minor_last(matrix.shape, matrix.minor)
        for axis, size, window in zip(matrix.axes, sizes, matrix.row_windows, strict=False):
            count = size if axis is None else units(axis) * self.rows_per_unit(matrix, axis)
            rows.append(window.reach(count) if window else count)
        return [*rows, units(matrix.minor_axis) * matrix.strips_per_unit]

    def rows_per_unit(self, matrix: Matrix, axis: int) -> int:
        """Along one of the matrix's axes other than the minor."""
        return 1 if matrix.packing else self.axes[axis].unit

    def bytes_of(self, matrix: Matrix, in_turns: Sequence[int] = ()) -> Count:
        return math.prod(self.block_of(matrix, in_turns)) * matrix.line_bytes

    def gathers_by_turn(self, number: int) -> Count:
        """Whether an input crosses the fabric inside the loops. What no turn changes is gathered before them.

        Boxes with halos overlap, so no other operation could use them. They are always gathered inside, and the other
        inputs share their phase.
        """
        matrix, is_staged, _ = self.inputs[number]
        varies = [self.axes[axis].turns > 1 for axis in (self.pass_axis, self.stage_axis) if axis in matrix.axes]
        is_moved = np.logical_not(self.sources[number].in_place)
        has_halos = any(operand.matrix.windows for operand in self.inputs)
        return is_moved & is_staged & ((sum(varies) > 0) | has_halos)

    @property
    def passes_loop(self) -> Count:
        """A loop's exchange has the same senders in every pass, which an input that is cut by pass has not."""
        cut = [number for number, operand in enumerate(self.inputs) if self.pass_axis in operand.matrix.axes]
        return sum(self.gathers_by_turn(number) for number in cut) == 0

    @property
    def keeps_own_part(self) -> bool:
        """Whether each slice of the sums is finished by a tile that has made a part of it, and so need not receive."""
        return isinstance(self.finish, Add) and not any(step.kernel.is_vector for step in self.multiplies)

    @property
    def sums_are_result(self) -> Count:
        return isinstance(self.finish, Add) & (self.sum_parts == 1) & (self.sums.dtype == self.result.dtype)


def looped_axes(b_batch: Sequence[int]) -> int:
    """The leading batch axes that need a call for each index. Along the rest B is the same, so they add rows."""
    return max((axis + 1 for axis, size in enumerate(b_batch) if size > 1), default=0)


def select(value: Any, candidates: Ints | int) -> Any:
    """Some candidates of a schedule or its figures, by an array of numbers; or one, with plain numbers for counts."""
    if isinstance(value, np.ndarray) and value.ndim:
        value = value[candidates]
    if isinstance(value, np.ndarray | np.generic):
        return value if value.ndim else value.item()
    if not isinstance(value, tuple):
        return value
    fields = [select(field, candidates) for field in value]
    return value._make(fields) if hasattr(value, "_make") else tuple(fields)

"""The candidate schedules of a matrix product. The rows of A stream past B, which the matrix unit holds."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from ipuflow.base.arrays import Ints, ceil_div, ints
from ipuflow.base.items import cached_items
from ipuflow.compiler.plan.spread import share_out
from ipuflow.compiler.products.planner import costs, estimate, packed
from ipuflow.compiler.products.planner.costs import ProductKernel
from ipuflow.compiler.products.planner.operands import Placed, ProductOperand
from ipuflow.compiler.products.planner.schedule import (
    Add,
    Count,
    GridAxis,
    Matrix,
    Multiply,
    MultiplyPacked,
    ProductInput,
    Schedule,
    Widen,
)
from ipuflow.compiler.products.planner.search import (
    Choice,
    Family,
    Limits,
    Rated,
    choice,
    part_counts,
    row_counts,
    search,
)
from ipuflow.compiler.products.planner.slices import Slicing
from ipuflow.target import chip
from ipuflow.target.layout import LINE

ROWS, COLUMNS, INNER = -3, -2, -1  # the axes of its schedules, after the batch axes
_PASS_COUNTS = (1, 2, 4, 8, 16)
_TERMS = {"gather": "gather", "multiply": "multiply", "finish": "sum"}


class Pins(NamedTuple):
    """What is fixed. 0 or None leaves it to the search."""

    rows: int = 0
    columns: int = 0
    inner: int = 0
    stages: int = 0
    swapped: bool | None = None


@dataclass(frozen=True)
class MatmulProblem:
    left: ProductOperand
    right: ProductOperand
    partials: str
    dtype: str  # of the result
    wanted_minor: int | None  # the axis along which its readers need the result's lines to run, if they mind
    pins: Pins
    exponent: int = 0
    partner: tuple[int, ...] = ()  # the parts of each axis of a tensor that the result will be combined with
    spares_code: bool = False  # as in `Limits`


class _Orientation(NamedTuple):
    """The result's lines run along B's outer axis. So if the operands are swapped, the result is transposed."""

    a: ProductOperand
    b: ProductOperand
    is_swapped: bool

    @property
    def rows(self) -> tuple[int, ...]:
        """The batch axes of the result, and then its rows."""
        return (*map(max, self.a.shape[:-2], self.b.shape[:-2]), self.a.outer)

    @property
    def row_unit(self) -> int:
        """Packed weights are cut only between strips."""
        return LINE if self.a.packing else 1

    @property
    def row_units(self) -> tuple[int, ...]:
        return (*self.rows[:-1], ceil_div(self.a.outer, self.row_unit))

    @property
    def paired_rows(self) -> int:
        """The axis of rows whose parts are likeliest to be an even number that share B. Outer axes are cut first."""
        batch = zip(self.a.shape[:-2], self.b.shape[:-2], strict=True)
        return next((axis for axis, (size, own) in enumerate(batch) if size % 2 == 0 and own == 1), ROWS)

    @property
    def column_strips(self) -> int:
        return ceil_div(self.b.outer, LINE)

    @property
    def inner_unit(self) -> int:
        packing = self.a.packing or self.b.packing
        return packing.group if packing else LINE

    @property
    def inner_units(self) -> int:
        return ceil_div(self.a.inner, self.inner_unit)


class _Grids(NamedTuple):
    rows: Ints  # by axis and grid
    columns: Ints
    inner: Ints
    adopted: tuple[int, Placed] | None = None  # the input that they multiply where it lies, and where that is

    def where(self, chosen: Count) -> "_Grids":
        return _Grids(self.rows[:, chosen], self.columns[chosen], self.inner[chosen], self.adopted)


@cached_items("products")
def schedule_matmul(matmul: MatmulProblem, pool: int, budget: int) -> Choice:
    """The best schedule on `pool` tiles, with `budget` bytes on each."""
    limits = Limits(pool, budget, matmul.pins.stages, matmul.spares_code)
    ranked = search(partial(_families, matmul, pool), _PASS_COUNTS, limits)
    return choice(ranked, budget, _TERMS, _describe)


def _families(matmul: MatmulProblem, pool: int, passes: int) -> Iterator[Family]:
    pins = matmul.pins
    for way in _Orientation(matmul.left, matmul.right, False), _Orientation(matmul.right, matmul.left, True):
        if pins.swapped not in (None, way.is_swapped):
            continue
        minor = -2 if way.is_swapped else -1
        partner = () if way.is_swapped else matmul.partner
        for grids in (_fresh_grids(way, pool, pins), *_adopted_grids(way, pins)):
            places = [matmul.left.place, matmul.right.place]
            if grids.adopted:
                number, places[number] = grids.adopted
            for kernel in _kernels(matmul, way):
                suited = grids.where(_are_suited(matmul, way, grids, kernel, passes))
                if len(suited.inner):
                    schedule = _schedule(matmul, way, suited, kernel, passes)
                    yield Family(schedule, tuple(places), matmul.wanted_minor not in (None, minor), partner)


def _kernels(matmul: MatmulProblem, way: _Orientation) -> Iterator[ProductKernel]:
    dtype = matmul.left.dtype
    yield costs.MATRIX_KERNELS[dtype, matmul.partials]
    if way.b.packing:
        yield packed.dot_kernel(way.b.packing)
    elif dtype in costs.VECTOR_KERNELS and not way.a.packing:
        yield costs.VECTOR_KERNELS[dtype]


def _are_suited(matmul: MatmulProblem, way: _Orientation, grids: _Grids, kernel: ProductKernel, passes: int) -> Count:
    are_suited = ceil_div(way.inner_units, grids.inner) >= matmul.pins.stages
    if kernel.is_vector:
        has_few_rows = ceil_div(way.a.outer, grids.rows[-1]) <= (1 if way.b.packing else chip.WORKERS - 1)
        are_suited &= has_few_rows & (matmul.pins.stages <= 1)
    if passes > 1:  # they save memory only where a tile rounds its own sums
        strips = ceil_div(way.column_strips, grids.columns)
        are_suited &= (grids.inner == 1) & (strips >= passes) & (kernel.sums != matmul.dtype)
    return are_suited


def _schedule(matmul: MatmulProblem, way: _Orientation, grids: _Grids, kernel: ProductKernel, passes: int) -> Schedule:
    units = [*[1] * (len(way.rows) - 1), way.row_unit]
    rows = [GridAxis.of(size, unit, parts) for size, unit, parts in zip(way.rows, units, grids.rows, strict=True)]
    columns = GridAxis.of(way.b.outer, LINE, grids.columns).in_turns(passes)
    inner = GridAxis.of(way.a.inner, way.inner_unit, grids.inner)
    a = _cut_between(way.a.as_matrix("a", ROWS, INNER), way.inner_unit)
    b = _cut_between(way.b.as_matrix("b", COLUMNS, INNER), way.inner_unit)
    result = Matrix("result", (*way.rows, way.b.outer), -1, matmul.dtype, (*range(len(rows) - 1), ROWS, COLUMNS))
    sums = result._replace(role="partial sums", dtype=kernel.sums)
    schedule = Schedule(
        axes=(*rows, columns, inner),
        pass_axis=COLUMNS,
        stage_axis=INNER,
        inputs=tuple(ProductInput(matrix, is_staged=True) for matrix in ((b, a) if way.is_swapped else (a, b))),
        sums=sums,
        result=result,
        stage=_stage(Multiply(kernel, sums, a, b, matmul.exponent)),
        finish=Add(),
        slices=Slicing(1, 1, 1, 1),
        pair_axes=(COLUMNS, way.paired_rows),
        adopted=grids.adopted[0] if grids.adopted else None,
        is_swapped=way.is_swapped,
    )
    return estimate.with_best_slices(schedule)


def _cut_between(matrix: Matrix, inner_unit: int) -> Matrix:
    return matrix._replace(strips_per_unit=matrix.packing.group_lines if matrix.packing else inner_unit // LINE)


def _stage(step: Multiply) -> tuple[Multiply | Widen, ...]:
    """The matrix unit takes packed weights only once they have been widened, which is done a stage at a time."""
    if step.a.packing:
        widen = Widen(_widened(step.a), step.a)
        return widen, step._replace(a=widen.target)
    if not step.b.packing:
        return (step,)
    if step.kernel.is_vector:
        return (MultiplyPacked(*step),)
    widen = Widen(_widened(step.b), step.b)
    return widen, step._replace(b=widen.target)


def _widened(weights: Matrix) -> Matrix:
    packing = weights.packing
    assert packing
    shape = (packing.columns, packing.inner)
    return _cut_between(Matrix("widened weights", shape, -1, "float16", weights.axes), packing.group)


def _fresh_grids(way: _Orientation, pool: int, pins: Pins) -> _Grids:
    def options(size: int, pinned: int) -> Ints:
        return ints([min(pinned, size)]) if pinned else part_counts(size, pool)

    if pins.rows:
        batch = share_out(way.rows[:-1], pins.rows)
        rows = ints([*batch, min(way.a.outer, pins.rows // math.prod(batch))])[:, None]
    else:
        rows = row_counts(way.row_units, pool)
    columns = options(way.column_strips, pins.columns)
    inner = options(way.inner_units, pins.inner)
    row, column, part = np.nonzero(rows.prod(axis=0)[:, None, None] * columns[:, None] * inner <= pool)
    return _Grids(rows[:, row], columns[column], inner[part])


def _adopted_grids(way: _Orientation, pins: Pins) -> Iterator[_Grids]:
    """Grids that multiply an operand where it lies. Its copies can share out the other operand's outer axis."""

    def among_copies(size: int, place: Placed) -> Ints:
        counts = part_counts(size, place.copies)
        return counts[counts <= place.copies]

    def allowed(counts: tuple[Count, ...], number: int, place: Placed) -> _Grids:
        *rows, columns, inner = np.broadcast_arrays(*counts)
        grids = _Grids(ints(rows), ints(columns), ints(inner), (number, place))
        is_allowed = np.ones(len(inner), bool)
        for pinned, parts in (pins.rows, math.prod(rows)), (pins.columns, columns), (pins.inner, inner):
            if pinned:
                is_allowed &= parts == pinned
        return grids.where(is_allowed)

    a_number, b_number = (1, 0) if way.is_swapped else (0, 1)
    if place := way.a.adoptable:
        *batch, rows, inner = place.parts
        yield allowed((*batch, rows, among_copies(way.column_strips, place), inner), a_number, place)
    if place := way.b.adoptable_as_b:
        *batch, columns, inner = place.parts
        yield allowed((*batch, among_copies(way.a.outer, place), columns, inner), b_number, place)


def _describe(rated: Rated) -> str:
    """As a `plan` that would pin it, and with what else was chosen. The operands have the names that users know."""
    schedule = rated.schedule
    plan = {
        "rows": schedule.row_parts,
        "columns": schedule.axes[COLUMNS].parts,
        "inner": schedule.axes[INNER].parts,
        "stages": schedule.stages,
        "swapped": schedule.is_swapped,
    }
    remarks = [str(plan)]
    if staying := [name for name, source in zip("ab", schedule.sources, strict=True) if source.in_place]:
        remarks.append(f"{' and '.join(staying)} in place")
    if schedule.multiplies[0].kernel.is_vector:
        remarks.append("dot products")
    if schedule.stages_loop:
        remarks.append("stages in a loop")
    if schedule.passes > 1:
        remarks.append(f"columns in {schedule.passes} passes")
    if rated.is_transposed_after:
        remarks.append("to be transposed")
    return ", ".join(remarks)

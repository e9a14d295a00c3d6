"""The candidate schedules of a convolution. Each tile takes a box of pixels, and reads their windows in place."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from ipuflow.base.arrays import Ints
from ipuflow.base.items import cached_items
from ipuflow.compiler.products.planner import costs, estimate
from ipuflow.compiler.products.planner.operands import ProductOperand
from ipuflow.compiler.products.planner.schedule import Add, Convolve, Count, GridAxis, Matrix, ProductInput, Schedule
from ipuflow.compiler.products.planner.search import Choice, Family, Limits, Rated, choice, grids_within, search
from ipuflow.compiler.products.planner.slices import Slicing
from ipuflow.target.dtypes import widened_dtype
from ipuflow.target.layout import LINE, in_lines
from ipuflow.target.windows import Window

GROUPS, IMAGES, DOWN, ACROSS, OUTPUTS, INPUTS = range(-6, 0)  # the axes of its schedules
_PASS_COUNTS = (1, 2, 4, 8, 16)
_MOST_GRIDS = 2000  # that are priced in full
_TERMS = {"gather": "gather", "multiply": "multiply", "finish": "sum"}


@dataclass(frozen=True)
class ConvolutionProblem:
    """The operands have the axes of the primitive `convolve`."""

    images: ProductOperand
    filters: ProductOperand
    windows: tuple[Window, ...]
    partials: str
    # Whether each strip of the result reads only the same strip of the images. INPUTS is then the rows of taps.
    keeps_strips: bool
    exponent: int = 0

    @property
    def result_shape(self) -> tuple[int, ...]:
        return (*self.images.shape[:2], *(window.stops for window in self.windows), self.filters.outer)


@cached_items("products")
def schedule_convolution(convolution: ConvolutionProblem, pool: int, budget: int) -> Choice:
    """The best schedule on `pool` tiles, with `budget` bytes on each."""
    sizes = (*in_lines(convolution.result_shape, -1), in_lines(convolution.filters.shape, -1)[-1])
    grids = grids_within(sizes, pool)
    grids = grids[:, np.argsort(_rough_cycles(_schedule(convolution, grids, 1)), kind="stable")[:_MOST_GRIDS]]
    stages = 1 if convolution.keeps_strips else 0  # more would save nothing, since each would need all of the images
    ranked = search(partial(_families, convolution, grids), _PASS_COUNTS, Limits(pool, budget, stages))
    return choice(ranked, budget, _TERMS, _describe)


def _rough_cycles(schedule: Schedule) -> Count:
    """Enough to pass over the many grids that are far from the best."""
    (step,) = schedule.multiplies
    moved = sum(schedule.bytes_of(matrix) for matrix in (step.a, step.b))
    moved = moved + np.where(schedule.sum_parts > 1, 2 * schedule.bytes_of(step.c), 0)
    return estimate.multiply_cycles(schedule, step) + moved / 4 + costs.TILE_PRICE * schedule.tiles


def _families(convolution: ConvolutionProblem, grids: Ints, passes: int) -> Iterator[Family]:
    """One for each axis of pixels along which the tiles may pair up, to receive their filters twice as fast."""
    schedule = _schedule(convolution, grids, passes)
    if passes > 1:  # they save memory only where a tile rounds its own sums
        rounds = schedule.sums.dtype != schedule.result.dtype
        grids = grids[:, rounds & (grids[INPUTS] == 1) & (schedule.axes[OUTPUTS].block >= passes)]
    paired = np.select([grids[axis] % 2 == 0 for axis in (ACROSS, DOWN)], [ACROSS, DOWN], IMAGES)
    for axis in np.unique(paired).tolist():
        schedule = _schedule(convolution, grids[:, paired == axis], passes)._replace(pair_axes=(OUTPUTS, axis))
        yield Family(estimate.with_best_slices(schedule), (convolution.images.place, convolution.filters.place))


def _schedule(convolution: ConvolutionProblem, grids: Ints, passes: int) -> Schedule:
    dtype = convolution.images.dtype
    kernel = costs.CONVOLUTION_KERNELS[dtype, convolution.partials]
    *row_sizes, outputs = convolution.result_shape
    rows = [GridAxis.of(size, 1, parts) for size, parts in zip(row_sizes, grids, strict=False)]
    pixels = GROUPS, IMAGES, DOWN, ACROSS
    channels = OUTPUTS if convolution.keeps_strips else INPUTS
    images = Matrix("images", convolution.images.shape, -1, dtype, (*pixels, channels), convolution.windows)
    filter_axes = GROUPS, None, None, OUTPUTS, INPUTS
    filters = Matrix("filters", convolution.filters.shape, -1, convolution.filters.dtype, filter_axes)
    result = Matrix("result", convolution.result_shape, -1, widened_dtype(dtype), (*pixels, OUTPUTS))
    sums = result._replace(role="partial sums", dtype=kernel.sums)
    return Schedule(
        axes=(
            *rows,
            GridAxis.of(outputs, LINE, grids[OUTPUTS]).in_turns(passes),
            GridAxis.of(convolution.filters.inner, LINE, grids[INPUTS]),
        ),
        pass_axis=OUTPUTS,
        stage_axis=INPUTS,
        inputs=(ProductInput(images, is_staged=True), ProductInput(filters, is_staged=True)),
        sums=sums,
        result=result,
        stage=(Convolve(kernel, sums, images, filters, convolution.exponent),),
        finish=Add(),
        slices=Slicing(1, 1, 1, 1),
        pair_axes=(OUTPUTS, IMAGES),
    )


def _describe(rated: Rated) -> str:
    schedule = rated.schedule
    groups, *pixels, outputs, inputs = (axis.parts for axis in schedule.axes)
    remarks = [f"pixels in {' x '.join(map(str, pixels))} boxes"]
    if schedule.multiplies[0].a.minor_axis == INPUTS:
        remarks.append(f"channels in {inputs} parts in and {outputs} out")
    else:
        remarks.append(f"channels in {outputs} parts, taps in {inputs}")
    if groups > 1:
        remarks.append(f"groups in {groups} parts")
    if schedule.stages > 1:
        remarks.append(f"{schedule.stages} stages")
    if schedule.passes > 1:
        remarks.append(f"{schedule.passes} passes")
    return ", ".join(remarks)

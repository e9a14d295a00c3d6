"""What the kernels that read packed weights take, in simulated cycles. The counts may be numbers or arrays."""

from typing import Any

import numpy as np

from ipuflow.base.arrays import round_up
from ipuflow.compiler.products.planner.costs import ProductKernel
from ipuflow.target import chip
from ipuflow.target.layout import LINE
from ipuflow.target.packing import Packing

# Bundles, by format.
_FOR_A_WORD = {"float8": 4, "int8": 6, "int4": 11}  # in device/dot.S
_FOR_A_LINE = {"float8": 10, "int8": 18, "int4": 19}  # in device/widen.S

GROUPS_AHEAD = 4  # whose sums device/dot.S works out twice, if the weights have no zero points


def dot_kernel(packing: Packing) -> ProductKernel:
    """A kernel of device/dot.S. Its squares are a group deep."""
    group = packing.words * _FOR_A_WORD[packing.format] + (7 if packing.has_zero_points else 4)
    return ProductKernel(f"dot_{packing.kernel_suffix}", "float32", True, LINE * group, 0, LINE * 9)


def dot_cycles(packing: Packing, groups: Any, strips: Any) -> Any:
    """One call. For integers, it first adds up each group of A."""
    multiplying = 64 + dot_kernel(packing).cycles(1, groups, strips)
    if packing.format == "float8":
        return multiplying
    entries = groups if packing.has_zero_points else groups + GROUPS_AHEAD
    wrapping = 2 * chip.WORKERS * ((np.minimum(entries, chip.WORKERS) - 1) // groups)  # to the first groups again
    return multiplying + 130 + wrapping + round_up(entries, chip.WORKERS) * (13 + packing.group // 4)


def widening_cycles(packing: Packing, groups: Any, strips: Any) -> Any:
    group = packing.group // LINE * _FOR_A_LINE[packing.format] + 4 + packing.header_lines
    return 290 + round_up(strips * LINE, chip.WORKERS) * (8 + groups * group)

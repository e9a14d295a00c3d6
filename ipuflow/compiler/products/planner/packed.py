"""What the kernels that read packed weights take, in simulated cycles. The counts may be numbers or arrays."""

from typing import Any

from ipuflow.base.arrays import round_up
from ipuflow.compiler.products.planner.costs import ProductKernel
from ipuflow.target import chip
from ipuflow.target.layout import LINE
from ipuflow.target.packing import Packing

# Bundles, by format.
_FOR_A_WORD = {"float8": 4, "int8": 6, "int4": 11}  # in device/dot.S
_FOR_A_LINE = {"float8": 10, "int8": 18, "int4": 19}  # in device/widen.S


def dot_kernel(packing: Packing) -> ProductKernel:
    """A kernel of device/dot.S. Its squares are a group deep."""
    group = packing.words * _FOR_A_WORD[packing.format] + 3 + 2 * packing.header_lines
    return ProductKernel(f"dot_{packing.kernel_suffix}", "float32", True, LINE * group, 0, LINE * 9)


def dot_cycles(packing: Packing, groups: Any, strips: Any) -> Any:
    """One call. For integers, it first adds up each group of A."""
    summing = 0 if packing.format == "float8" else 90 + round_up(groups, chip.WORKERS) * (7 + packing.group // 4)
    return 64 + summing + dot_kernel(packing).cycles(1, groups, strips)


def widening_cycles(packing: Packing, groups: Any, strips: Any) -> Any:
    group = packing.group // LINE * _FOR_A_LINE[packing.format] + 4 + packing.header_lines
    return 290 + round_up(strips * LINE, chip.WORKERS) * (8 + groups * group)

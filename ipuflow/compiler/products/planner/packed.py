"""What the kernels that read packed weights take, in simulated cycles. The counts may be numbers or arrays."""

from typing import Any, NamedTuple

from ipuflow.base.arrays import round_up
from ipuflow.target import chip
from ipuflow.target.layout import LINE
from ipuflow.target.packing import Packing

# Bundles, by format.
_FOR_A_WORD = {"float8": 4, "int8": 6, "int4": 11}  # in device/dot.S
_FOR_A_LINE = {"float8": 10, "int8": 18, "int4": 19}  # in device/widen.S


class DotKernel(NamedTuple):
    """A kernel of device/dot.S. It stands where a `ProductKernel` does, and its depth counts groups."""

    packing: Packing
    sums: str = "float32"
    is_vector: bool = True

    @property
    def symbol(self) -> str:
        return f"dot_{self.packing.kernel_suffix}"

    def cycles(self, groups: Any, strips: Any) -> Any:
        packing = self.packing
        group = packing.words * _FOR_A_WORD[packing.format] + 3 + 2 * packing.header_lines
        columns = round_up(strips * LINE, chip.WORKERS) * (9 + groups * group)
        if packing.format == "float8":
            return 270 + columns
        return 360 + columns + round_up(groups, chip.WORKERS) * (7 + packing.group // 4)


def widening_cycles(packing: Packing, groups: Any, strips: Any) -> Any:
    group = packing.group // LINE * _FOR_A_LINE[packing.format] + 4 + packing.header_lines
    return 290 + round_up(strips * LINE, chip.WORKERS) * (8 + groups * group)

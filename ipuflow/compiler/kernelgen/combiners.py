"""Each kind of reduction in the kernel language."""

import math
from typing import NamedTuple

from ipuflow.compiler.kernelgen.expressions import formula_call, literal
from ipuflow.compiler.kernelgen.fragments import Fragment
from ipuflow.compiler.kernelgen.kernel_writer import KernelWriter
from ipuflow.ir.primitives.creation import CONSTANT
from ipuflow.ir.primitives.reductions import FMAX, MAX, MIN, SUM
from ipuflow.target.dtypes import FLOATS


class Combiner(NamedTuple):
    of_two: str
    of_workers: str
    identities: dict[str, float]  # by the dtype of the total
    loses_nan: bool = False  # whether `of_workers` passes over a NaN that the result must have

    def identity(self, dtype: str) -> str:
        return literal(self.identities[dtype], dtype)

    def of_all_workers(self, total: str, dtype: str) -> str:
        combined = f"{self.of_workers}({total})"
        if dtype in FLOATS and self.loses_nan:
            return f"{combined} + all_sum(where(isnan({total}), {total}, {literal(0.0, dtype)}))"
        return combined


_LEAST = {"float32": -math.inf, "int32": -(2**31)}
_GREATEST = {"float32": math.inf, "int32": 2**31 - 1}
COMBINERS = {
    SUM.name: Combiner("{} + {}", "all_sum", {"float32": 0, "int32": 0}),
    MAX.name: Combiner("maximum({}, {})", "all_max", _LEAST, loses_nan=True),
    MIN.name: Combiner("minimum({}, {})", "all_min", _GREATEST, loses_nan=True),
    FMAX.name: Combiner("max({}, {})", "all_max", _LEAST),
}


def finished(kernel: KernelWriter, epilogue: Fragment | None, total: str) -> str:
    """The value of an epilogue at `total`. It has one operand and one dtype, and is made of formulas and constants."""
    if epilogue is None:
        return total
    lines = ["def finished(v0):"]
    for number, node in enumerate(epilogue.members, 1):
        if node.primitive is CONSTANT:
            value = literal(node.options.value, node.dtype)
        else:
            value = formula_call(kernel, node, node.dtype)
        lines.append(f"v{number} = {node.dtype}({value})")
    kernel.helpers.append("\n    ".join([*lines, f"return v{len(epilogue.members)}"]))
    return f"finished({total})"

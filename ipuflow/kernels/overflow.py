"""Which instructions can give a float16 that is too large, which the chip would quietly turn into 65,504."""

import struct

from ipuflow.kernels.ir import SsaNode

_ROUNDING = frozenset(
    {"f32tof16", "f32v2tof16", "f16v2exp", "f16v2exp2", "f16v2ln", "f16v2log2"}
    | {f"f16v{lanes}{operation}" for lanes in (2, 4) for operation in ("add", "sub", "mul")}
)


def rounds_to_half(node: SsaNode) -> bool:
    return node.op in _ROUNDING


def may_overflow_finite(node: SsaNode) -> bool:
    """Whether it can overflow although its operands are finite."""
    if not node.op.endswith("mul") or node.args[0].op != "constant" or node.args[0].width > 1:
        return rounds_to_half(node)
    factors = struct.unpack("<ee", node.args[0].data.to_bytes(4, "little"))
    return rounds_to_half(node) and max(map(abs, factors)) > 1

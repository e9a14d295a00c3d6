"""Which instruction, or which form of one, suits a node."""

from functools import cache

from ipuflow.kernels.ir import SsaNode, signed
from ipuflow.target.isa.forms import forms_by_mnemonic

_PAIR_SHUFFLES = {(0, 0): "sort4x32lo", (1, 1): "sort4x32hi", (1, 0): "roll32"}


@cache
def immediate(mnemonic: str, file: str, position: int, bits: int) -> str | None:
    """How to write a constant operand, if the instruction can hold it."""
    for form in forms_by_mnemonic()[mnemonic]:
        operand = form.operands[position]
        if form.operands[0].kind == file and not operand.is_register:
            value = signed(bits) if operand.kind == "s" else bits
            if value in operand.values:
                return hex(value) if value > 0xFFFF else str(value)
    return None


def load_mnemonic(size: int, node: SsaNode | None = None) -> str:
    if size >= 4:
        return f"ld{8 * size}"
    if node is None or node.file == "a":
        return f"ldb{8 * size}"
    return f"lds{8 * size}" if node.low < 0 else f"ldz{8 * size}"


def shuffle_for(node: SsaNode) -> str | None:
    """The instruction that makes a pair straight from the lanes of others, if there is one."""
    is_of_lanes = node.op == "pack" and node.args[0].op == node.args[1].op == "lane"
    return _PAIR_SHUFFLES.get((node.args[0].data, node.args[1].data)) if is_of_lanes else None

"""The assembler and disassembler."""

from ipuflow.asm.assembler import encode
from ipuflow.asm.disassembler import decode
from ipuflow.asm.source import AsmError

__all__ = ["AsmError", "decode", "encode"]

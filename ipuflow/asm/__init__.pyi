from .assembler import encode as encode
from .disassembler import decode as decode
from .source import AsmError as AsmError

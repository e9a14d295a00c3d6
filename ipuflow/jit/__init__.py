"""A small tracer from Python to machine code, for the loops that NumPy cannot express.

Operators on traced values emit LLVM IR, so an ordinary function that is called with them is inlined. A
function marked `@native` may also use `if`, `while` and `for` on them. Outside a trace it is plain Python,
so it can be stepped through in a debugger; `compiled(function)` is the same function as machine code.
"""

from ipuflow.jit.control import counting, finish, switch, when
from ipuflow.jit.jit import compiled
from ipuflow.jit.lift import native
from ipuflow.jit.records import F32, I32, I64, U8, U16, U32, Array, Record, pointer_to, record

__all__ = [
    "F32",
    "I32",
    "I64",
    "U8",
    "U16",
    "U32",
    "Array",
    "Record",
    "compiled",
    "counting",
    "finish",
    "native",
    "pointer_to",
    "record",
    "switch",
    "when",
]

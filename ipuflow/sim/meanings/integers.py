"""Integer arithmetic, logic and permutes. A result is cut to 32 bits when it is written."""

from functools import partial
from typing import Any

from ipuflow.jit.integers import choose, larger, smaller
from ipuflow.jit.vectors import BYTE, HALFWORD, WORD, Vector
from ipuflow.sim.core.cpu import MEANINGS, Meaning, Value


def signed(value: int) -> int:
    return (value & 0xFFFFFFFF ^ 0x80000000) - 0x80000000


def _leading_zeros(value: int) -> int:
    return 32 - (value & 0xFFFFFFFF).bit_length()


def _reverse_bits_of_bytes(a: int) -> int:
    for distance, low in ((1, 0x55555555), (2, 0x33333333), (4, 0x0F0F0F0F)):
        a = (a & low) << distance | a >> distance & low
    return a


def _as_words(value: Value) -> Vector:
    return value if isinstance(value, Vector) else Vector.of_bits(value)


def _permute(element: str, lanes: list[int], a: Value, b: Any = None) -> Vector:
    return _as_words(a).view(element).take(lanes, None if b is None else _as_words(b).view(element))


_LOGIC: dict[str, Meaning] = {
    "and": lambda a, b: _as_words(a) & _as_words(b),
    "andc": lambda a, b: _as_words(a) & ~_as_words(b),
    "or": lambda a, b: _as_words(a) | _as_words(b),
    "not": lambda a: ~a,
}

# The lanes of the result, from the lowest. Those of `b` are numbered after those of `a`.
_PERMUTES = {
    "sort4x32lo": (WORD, [0, 2]),
    "sort4x32hi": (WORD, [1, 3]),
    "roll32": (WORD, [1, 2]),
    "sort4x16lo": (HALFWORD, [0, 2]),
    "sort4x16hi": (HALFWORD, [1, 3]),
    "roll16": (HALFWORD, [1, 2]),
    "shuf8x8lo": (BYTE, [0, 4, 1, 5]),
    "shuf8x8hi": (BYTE, [2, 6, 3, 7]),
    "sort8x8lo": (BYTE, [0, 2, 4, 6]),
    "sort8x8hi": (BYTE, [1, 3, 5, 7]),
    "roll8r": (BYTE, [1, 2, 3, 4]),
    "roll8l": (BYTE, [3, 4, 5, 6]),
    "sort8": (BYTE, [0, 2, 1, 3]),
    "swap8": (BYTE, [1, 0, 3, 2]),
}

MEANINGS |= _LOGIC | {f"{name}64": meaning for name, meaning in _LOGIC.items()}
MEANINGS |= {name: partial(_permute, *pattern) for name, pattern in _PERMUTES.items()}
MEANINGS |= {
    "add": lambda a, b: a + b,
    "sub": lambda a, b: a - b,
    "mul": lambda a, b: a * b,
    "abs": lambda a: abs(signed(a)),
    "min": lambda a, b: smaller(signed(a), signed(b)),
    "max": lambda a, b: larger(signed(a), signed(b)),
    "xor": lambda a, b: a ^ b,
    "xnor": lambda a, b: ~(a ^ b),
    "shl": lambda a, b: a << (b & 31),
    "shr": lambda a, b: a >> (b & 31),
    "shrs": lambda a, b: signed(a) >> (b & 31),
    "cmpeq": lambda a, b: signed(a) == signed(b),
    "cmpne": lambda a, b: a != b,
    "cmpslt": lambda a, b: signed(a) < signed(b),
    "cmpult": lambda a, b: a < b,
    "clz": lambda a: _leading_zeros(a),
    "cms": lambda a: _leading_zeros(a ^ signed(a) >> 31) - 1,
    "popc": lambda a: a.bit_count(),
    "bitrev8": _reverse_bits_of_bytes,
    "atom": lambda a: a,
    "movz": lambda d, test, src: choose(test, src, d),
}

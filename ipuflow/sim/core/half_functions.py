"""The transcendental functions of FP16 numbers. There are so few such numbers that every result is in a table."""

from collections.abc import Callable
from functools import cache, reduce

import numpy as np

from ipuflow.base.arrays import AnyArray
from ipuflow.jit.vectors import FLOAT, HALFWORD, Vector
from ipuflow.sim.core.state import TileState

_HALVES = 1 << 16

TABULATED: dict[str, Callable[[AnyArray], AnyArray]] = {
    "exp": np.exp,
    "exp2": np.exp2,
    "ln": np.log,
    "log2": np.log2,
    "tanh": np.tanh,
    "sigm": lambda x: 1 / (np.exp(-x) + 1),
}


@cache
def tables() -> AnyArray:
    """The results in FP32, by function and by the bits of the operand. They are worked out in FP64."""
    with np.errstate(all="ignore"):
        operands = np.arange(_HALVES, dtype=np.uint16).view(np.float16).astype(np.float64)
        return np.array([function(operands) for function in TABULATED.values()], np.float32)


def look_up(tile: TileState, name: str, words: Vector) -> Vector:
    first = _HALVES * list(TABULATED).index(name)
    halves = words.view(HALFWORD)
    indices = (first + halves[lane].as_integer() for lane in range(halves.lanes))
    return reduce(Vector.join, (Vector.load(tile.half_functions, index, FLOAT, 1) for index in indices))

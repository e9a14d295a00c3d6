"""The matrix unit's weights. They are widened and transposed once, so that a step is a few multiply-adds."""

from collections.abc import Callable
from enum import IntEnum

from ipuflow.jit import native, switch
from ipuflow.jit.vectors import BYTE, HALFWORD, WORD, Vector
from ipuflow.sim.core.numbers import from_halves, from_quarters, from_singles
from ipuflow.sim.core.state import UNITS, TileState


class Weights(IntEnum):
    """The types that the same bits can be read as. The last two are in the order of FP_NFMT."""

    SINGLE = 1
    HALF = 2
    F152 = 3
    F143 = 4


def set_weights(tile: TileState, index: int, word: int) -> None:
    tile.raw_weights[index] = word
    tile.widened = -abs(tile.widened)


@native
def widen_weights(tile: TileState, kind: int) -> None:
    _trace_widening(tile, kind)
    tile.widened = kind


def _trace_widening(tile: TileState, kind: int) -> None:
    types: dict[int | None, tuple[str, int, Callable[[Vector], Vector]]] = {
        Weights.SINGLE: (WORD, 8, from_singles),
        Weights.HALF: (HALFWORD, 16, from_halves),
        None: (BYTE, 32, lambda row: from_quarters(row, kind == Weights.F143)),
    }
    for case in switch(kind, (Weights.SINGLE, Weights.HALF)):
        element, inputs, widen = types[case]
        rows = [Vector.load(tile.raw_weights, 4 * unit, element, inputs) for unit in range(UNITS)]
        # Four perfect shuffles transpose a matrix of sixteen rows.
        zipped = [lane // 2 + lane % 2 * inputs for lane in range(2 * inputs)]
        for _ in range(4):
            pairs = zip(rows[: UNITS // 2], rows[UNITS // 2 :], strict=True)
            rows = [a.take(lanes, b) for a, b in pairs for lanes in (zipped[:inputs], zipped[inputs:])]
        for number, row in enumerate(rows):
            widen(row).store(tile.weights, number * inputs)

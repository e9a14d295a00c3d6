"""The matrix unit's weights. They are widened and transposed once, so that a step is a few multiply-adds."""

from collections.abc import Callable
from enum import IntEnum

from ipuflow.jit import native, switch
from ipuflow.jit.integers import choose
from ipuflow.jit.vectors import BYTE, HALFWORD, WORD, Vector
from ipuflow.sim.core.numbers import from_halves, from_quarters, from_singles
from ipuflow.sim.core.state import UNITS, TileState

# With both sets of units in use, the sets take turns to take in partials and to give out results, a pair at a time.
# Weights are then kept in that order, so that whole rows of sums are computed in the order that they have in memory.
IN_TURNS = 8  # added to a type
UNITS_IN_TURNS = [0, 1, 8, 9, 2, 3, 10, 11, 4, 5, 12, 13, 6, 7, 14, 15]


class Weights(IntEnum):
    """The types that the same bits can be read as. The last two are in the order of FP_NFMT."""

    SINGLE = 1
    HALF = 2
    F152 = 3
    F143 = 4


def set_weights(tile: TileState, index: int, word: int) -> None:
    tile.raw_weights[index] = word
    note_changed_weights(tile)


def note_changed_weights(tile: TileState) -> None:
    tile.widened = -abs(tile.widened)


@native
def widen_weights(tile: TileState, form: int) -> None:
    """`form` is one of `Weights`, perhaps with `IN_TURNS`."""
    _trace_widening(tile, form & ~IN_TURNS, form & IN_TURNS)
    tile.widened = form


def _trace_widening(tile: TileState, kind: int, is_in_turns: int) -> None:
    types: dict[int | None, tuple[str, int, Callable[[Vector], Vector]]] = {
        Weights.SINGLE: (WORD, 8, from_singles),
        Weights.HALF: (HALFWORD, 16, from_halves),
        None: (BYTE, 32, lambda row: from_quarters(row, kind == Weights.F143)),
    }
    for case in switch(kind, (Weights.SINGLE, Weights.HALF)):
        element, inputs, widen = types[case]
        units = (choose(is_in_turns, unit, place) for place, unit in enumerate(UNITS_IN_TURNS))
        rows = [Vector.load(tile.raw_weights, 4 * unit, element, inputs) for unit in units]
        # Four perfect shuffles transpose a matrix of sixteen rows.
        zipped = [lane // 2 + lane % 2 * inputs for lane in range(2 * inputs)]
        for _ in range(4):
            pairs = zip(rows[: UNITS // 2], rows[UNITS // 2 :], strict=True)
            rows = [a.take(lanes, b) for a, b in pairs for lanes in (zipped[:inputs], zipped[inputs:])]
        for number, row in enumerate(rows):
            widen(row).store(tile.weights, number * inputs)

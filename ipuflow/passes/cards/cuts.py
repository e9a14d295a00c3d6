"""Cutting a sequence of layers into one run for each card, so that the cards' bytes fit and their cycles are even."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

_Table: TypeAlias = NDArray[np.float64]  # at [i, j], a figure for one card that has layers i to j - 1

_CYCLES_A_BYTE = 0.4  # between the host and a card
_COMFORTABLE = 0.8  # of a card's memory. Up to this, it is the cycles that are evened out


@dataclass(frozen=True)
class LayerCosts:
    cycles: float
    residents: Mapping[int, float]  # the bytes of its parameters and states. Layers on one card share those they can
    kept: int  # bytes that it leaves for the backward pass
    working: int  # the most bytes of other values that it needs at once
    crossing: int  # bytes that cross if a card begins with it
    pin: int | None


class Cut(NamedTuple):
    starts: list[int]  # each card's first layer, and then the number of layers
    fullest: float  # the bytes of the fullest card


def best_cut(layers: Sequence[LayerCosts], cards: int, capacity: int) -> Cut:
    """The pins must be in order. A card is left idle only if there is no other way."""
    cycles = _cycles(layers)
    memory = _memory(layers)
    first, end = np.indices(cycles.shape)
    for is_a_run in (first < end, first <= end):
        allowed = [is_a_run & _keeps_pins(layers, card) for card in range(cards)]
        least_memory, _ = _least(memory, allowed, np.maximum)
        if np.isfinite(least_memory):
            break
    allowed = [table & (memory <= max(least_memory, _COMFORTABLE * capacity)) for table in allowed]
    least_cycles, _ = _least(cycles, allowed, np.maximum)
    allowed = [table & (cycles <= least_cycles) for table in allowed]
    _, starts = _least(cycles**2, allowed, np.add)  # the cards that are not the slowest are evened out too
    return Cut(starts, float(memory[starts[:-1], starts[1:]].max()))


def _least(table: _Table, allowed: Sequence[NDArray[np.bool_]], combine: Callable[..., Any]) -> tuple[float, list[int]]:
    """The least that `combine` can make of the cards' figures, and the starts that give it. By dynamic programming."""
    best = np.full(len(table), np.inf)  # for the cards so far, by the number of layers that they have
    best[0] = 0
    choices = []
    for mask in allowed:
        totals = np.where(mask, combine(best[:, None], table), np.inf)
        choices.append(totals.argmin(axis=0))
        best = totals.min(axis=0)
    starts = [len(table) - 1]
    for choice in reversed(choices):
        starts.insert(0, int(choice[starts[0]]))
    return float(best[-1]), starts


def _sums(figures: Sequence[float]) -> _Table:
    totals = np.cumsum([0.0, *figures])
    table: _Table = totals - totals[:, None]
    return table


def _keeps_pins(layers: Sequence[LayerCosts], card: int) -> NDArray[np.bool_]:
    keeps: NDArray[np.bool_] = _sums([layer.pin not in (None, card) for layer in layers]) == 0
    return keeps


def _cycles(layers: Sequence[LayerCosts]) -> _Table:
    """With the time to receive and to send. Whole numbers, so that layers that are alike tie exactly."""
    transfers = np.round(_CYCLES_A_BYTE * np.array([*(layer.crossing for layer in layers), 0.0]))
    transfers[-1] = transfers[0] = transfers[1:-1].min(initial=transfers.max())  # for the caller's own tensors
    table: _Table = _sums([round(layer.cycles) for layer in layers]) + transfers + transfers[:, None]
    return table


def _memory(layers: Sequence[LayerCosts]) -> _Table:
    table = _sums([layer.kept for layer in layers])
    latest_reader: dict[int, int] = {}
    last_read = np.zeros(len(layers) + 1)  # by layer, the bytes of what no later layer so far has read
    working = np.zeros(len(layers) + 1)  # by first layer
    for number, layer in enumerate(layers):
        for resident, size in layer.residents.items():
            if resident in latest_reader:
                last_read[latest_reader[resident]] -= size
            latest_reader[resident] = number
            last_read[number] += size
        working[: number + 1] = np.maximum(working[: number + 1], layer.working)
        table[:, number + 1] += np.cumsum(last_read[::-1])[::-1] + working
    return table

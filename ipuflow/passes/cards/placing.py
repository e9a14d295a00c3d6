"""Choosing a card for each unit of a graph.

The *leading* units are the forward pass of the main entry point. They are grouped into layers, and cut into a run for
each card. That settles where the parameters and states are, and all other units follow those.
"""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ipuflow.ir.nodes import DEFAULT_ENTRY, FORWARD, ROOT
from ipuflow.ir.primitive import Trait
from ipuflow.ir.primitives.host import INPUT, OUTPUT
from ipuflow.ir.traced import TracedGraph
from ipuflow.passes.cards.costs import capacity, cycles_of
from ipuflow.passes.cards.cuts import Cut, LayerCosts, best_cut
from ipuflow.passes.cards.followers import with_followers
from ipuflow.passes.cards.units import Unit, Units

_MOST_LAYERS = 512
_LARGE_TABLE = 1 / 8  # of a card's memory


class Assignment(NamedTuple):
    units: Units
    cards: dict[int, int]  # by unit


class CardPlacer:
    def __init__(self, traced: TracedGraph, tiles: int) -> None:
        self._units = Units(traced)
        self._nodes = traced.computation.nodes
        self._labels = traced.node_labels
        self._tiles = tiles
        self._leading = self._leading_units()
        self._pins = self._all_pins()

    def fullest(self, cards: int) -> float:
        """An estimate of the fullest card's bytes."""
        _, cut = self._cut(cards)
        return cut.fullest

    def assignment(self, cards: int) -> Assignment:
        units = self._units
        placed = dict(self._pins)
        if self._pins_are_in_order:
            layers, cut = self._cut(cards)
            for card, (start, end) in enumerate(pairwise(cut.starts)):
                placed |= {number: card for layer in layers[start:end] for number in layer}

        homes: dict[int, int] = {}
        for number in [*self._leading, *placed]:
            if number in placed:
                homes = dict.fromkeys(units.all[number].residents, placed[number]) | homes
        for resident in homes.keys() & units.updated:
            placed.setdefault(units.of[resident], homes[resident])
        for number, unit in enumerate(units.all):
            if number not in placed and self._is_heavy(unit) and (known := sorted(unit.residents & homes.keys())):
                largest = max(known, key=lambda resident: self._nodes[resident].nbytes)
                if math.prod(self._nodes[largest].shape) > 1:  # not a learning rate, which every layer reads
                    placed[number] = homes[largest]
        return Assignment(units, with_followers(units, placed, cards))

    def _leading_units(self) -> list[int]:
        """Another entry point leads too if most of what it reads is its own, as a decoder's is beside an encoder."""
        units = self._units
        entries = units.computation.entries
        leading: list[int] = []
        known: set[int] = set()
        for name in sorted(entries, key=lambda name: name != DEFAULT_ENTRY):
            members = units.computation.children[entries[name]]
            numbers = dict.fromkeys(units.of[index] for index in members if self._may_lead(index))
            read = {resident for number in numbers for resident in units.all[number].residents}
            if not leading or self._bytes(read - known) > self._bytes(read & known):
                leading = list(dict.fromkeys([*leading, *numbers]))
                known |= read
        return leading

    def _may_lead(self, index: int) -> bool:
        units = self._units
        node = self._nodes[index]
        if index not in units.of or index in units.prepared_from or node.primitive is OUTPUT:
            return False
        is_state = self._nodes[units.all[units.of[index]].nodes[0]].has(Trait.RESIDENT)
        return node.phase == FORWARD and not is_state

    def _bytes(self, values: set[int]) -> int:
        return sum(self._nodes[index].nbytes for index in values)

    def _all_pins(self) -> dict[int, int]:
        """The first reader of a pinned parameter or state is pinned with it."""
        units = self._units
        pins = {number: unit.pin for number, unit in enumerate(units.all) if unit.pin is not None}
        seen: set[int] = set()
        for number in self._leading:
            for resident in sorted(units.all[number].residents - seen):
                if (card := self._labels[resident].card) is not None:
                    pins.setdefault(number, card)
            seen |= units.all[number].residents
        return pins

    @property
    def _pins_are_in_order(self) -> bool:
        """If they are not, the user has laid the graph out, and the rest only follows."""
        pins = [self._pins[number] for number in self._leading if number in self._pins]
        return pins == sorted(pins)

    def _is_heavy(self, unit: Unit) -> bool:
        return any(self._nodes[index].has(Trait.PRODUCT | Trait.LOOP | Trait.INDEXED) for index in unit.nodes)

    def _cut(self, cards: int) -> tuple[list[list[int]], Cut]:
        """A large table that is read twice, as tied embeddings are, is copied if there is room, so that nothing need
        return to an earlier card. Otherwise its second reader, and what comes after that, only follow.
        """
        room = capacity(self._tiles)
        layers, cut = self._cut_of(self._leading, cards)
        if cut.fullest <= room or (position := self._second_reader(_LARGE_TABLE * room)) is None:
            return layers, cut
        other_layers, other = self._cut_of(self._leading[:position], cards)
        left_out = self._residents_of(self._leading[position:]) - self._residents_of(self._leading[:position])
        is_better = other.fullest + self._bytes(left_out) < cut.fullest
        return (other_layers, other) if is_better else (layers, cut)

    def _second_reader(self, least_bytes: float) -> int | None:
        """Among the leading units, the first that reads so many bytes of parameters that an earlier one has read."""
        seen: set[int] = set()
        for position, number in enumerate(self._leading):
            residents = self._units.all[number].residents - self._units.updated
            if self._bytes(residents & seen) > least_bytes:
                return position
            seen |= residents
        return None

    def _residents_of(self, numbers: list[int]) -> set[int]:
        return {resident for number in numbers for resident in self._units.all[number].residents}

    def _cut_of(self, leading: list[int], cards: int) -> tuple[list[list[int]], Cut]:
        crossing = self._crossing(leading)
        starts = self._layer_starts(leading, crossing, cards)
        members = [leading[start:end] for start, end in pairwise([*starts, len(leading)])]
        positions = {number: position for position, number in enumerate(leading)}
        # Gradients and an optimiser's moments will lie beside the states that they update.
        read = self._residents_of(leading)
        unread = self._bytes(self._units.updated - read)
        copies = 2 if self._units.computation.trains else 1
        growth = copies + unread / max(1, self._bytes(self._units.updated & read))
        layers = [
            self._layer(numbers, crossing[start:], positions, growth)
            for start, numbers in zip(starts, members, strict=True)
        ]
        return members, best_cut(layers, cards, capacity(self._tiles))

    def _crossing(self, leading: list[int]) -> list[int]:
        """How many bytes would cross at a cut before each of the leading units."""
        positions = {number: position for position, number in enumerate(leading)}
        last_reader = {
            value: position for position, number in enumerate(leading) for value in self._units.all[number].reads
        }
        change = np.zeros(len(leading) + 1)
        for value, last in last_reader.items():
            if (first := positions.get(self._units.of[value], last)) < last:
                change[first + 1] += self._nodes[value].nbytes
                change[last + 1] -= self._nodes[value].nbytes
        return [int(size) for size in np.cumsum(change)]

    def _layer_starts(self, leading: list[int], crossing: list[int], cards: int) -> list[int]:
        """Between one product or loop and the next, a layer starts where least would cross, and as late as it can."""
        marks = [position for position, number in enumerate(leading) if self._is_heavy(self._units.all[number])]
        if len(marks) < cards:
            marks = list(range(len(leading)))
        marks = marks[:: max(1, math.ceil(len(marks) / _MOST_LAYERS))]
        pinned = [position for position, number in enumerate(leading) if number in self._pins]
        for before, after in pairwise(pinned):
            if self._pins[leading[before]] != self._pins[leading[after]]:
                marks += [before, after]
        gaps = (range(after, before, -1) for before, after in pairwise(sorted(set(marks))))
        return [0, *(min(gap, key=crossing.__getitem__) for gap in gaps)]

    def _layer(self, numbers: list[int], crossing: list[int], leading: dict[int, int], growth: float) -> LayerCosts:
        """`crossing` begins at the layer's first unit."""
        units = self._units
        nodes = self._nodes
        members = [index for number in numbers for index in units.all[number].nodes]

        def is_kept(index: int) -> bool:
            readers = units.computation.consumers[index]
            return any(nodes[reader].phase != FORWARD and units.of[reader] not in leading for reader in readers)

        inputs = {source for index in members for source in nodes[index].inputs if nodes[source].primitive is INPUT}
        residents = {
            index: nodes[index].nbytes * (growth if index in units.updated else 1)
            for index in self._residents_of(numbers) | inputs
        }
        return LayerCosts(
            sum(cycles_of(units.computation, index, self._tiles) for index in members),
            residents,
            kept=sum(nodes[index].nbytes for index in members if is_kept(index)),
            working=max(crossing[: len(numbers) + 1]) + max(map(self._working_bytes, members), default=0),
            crossing=crossing[0],
            pin=next((self._pins[number] for number in numbers if number in self._pins), None),
        )

    def _working_bytes(self, index: int) -> int:
        """Elementwise work is mostly fused or done in place, and weights and caches are counted already."""
        nodes = self._nodes
        if not nodes[index].has(Trait.PRODUCT | Trait.COMPOSITE):
            return nodes[index].nbytes if nodes[index].has(Trait.ELEMENTWISE) else 0
        operands = [source for source in nodes[index].inputs if nodes[source].region != ROOT]
        smallest = min((nodes[source].nbytes for source in operands), default=0)
        return nodes[index].nbytes + smallest  # its result, and a rearranged operand

"""Making each card's own graph, once every unit has a card.

A card makes one call for each of the user's. What it receives before it sends anything is an input of that call, and
what it sends after all that it receives is an output. Anything else, such as the gradient that returns to it, crosses
in the middle of the call, on a stream. All cards keep the order of the whole graph, so none waits for ever.
"""

from collections.abc import Iterator
from typing import NamedTuple

from ipuflow.formats.cards.wiring import Crossing
from ipuflow.ir.builder import Value
from ipuflow.ir.nodes import ROOT, UPDATING, Computation, in_phase
from ipuflow.ir.primitive import Trait
from ipuflow.ir.primitives.control import Named
from ipuflow.ir.primitives.host import INPUT, OUTPUT, RECEIVE, SEND, Input, Receive
from ipuflow.ir.rewrite import Rewriter
from ipuflow.passes.cards.loops import inside
from ipuflow.passes.cards.placing import Assignment


class _Transfer(NamedTuple):
    name: str
    value: int
    source: int
    phase: str
    needed_by: dict[int, int]  # by card, the first outermost node there that reads it

    @property
    def sent_before(self) -> int:
        """As late as can be."""
        return min(self.needed_by.values())


class Separation:
    """`graphs` has the computation of each card. `names` gives unused names, for what crosses.

    Each end of a transfer is a new operation, and `made_for` gives the one that made its value.
    """

    def __init__(self, assignment: Assignment, cards: int, names: Iterator[str]) -> None:
        units = assignment.units
        self._units = units
        self._old = units.computation
        self._cards = {index: assignment.cards[number] for index, number in units.of.items()}
        self._transfers = {entry: self._transfers_in(entry, names) for entry in self._old.entries.values()}
        self.crossings = tuple(
            Crossing(transfer.name, transfer.source, tuple(transfer.needed_by), self._label(transfer.value))
            for transfers in self._transfers.values()
            for transfer in transfers
        )
        self.made_for: dict[str, str] = {}
        self.graphs = [self._graph_of(card) for card in range(cards)]

    def _label(self, value: int) -> str:
        node = self._old.nodes[value]
        return node.name if node.has(Trait.RESIDENT) else node.operation

    def _transfers_in(self, entry: int, names: Iterator[str]) -> list[_Transfer]:
        transfers: dict[int, _Transfer] = {}
        for index in inside(self._old, entry):
            card = self._cards.get(index)
            for source in self._old.nodes[index].inputs:
                if card is not None and self._cards.get(source, card) != card:
                    if source not in transfers:
                        phase = self._old.nodes[source].phase
                        transfers[source] = _Transfer(next(names), source, self._cards[source], phase, {})
                    transfers[source].needed_by.setdefault(card, self._units.outermost[index])
        return list(transfers.values())

    def _nodes_on(self, card: int) -> set[int]:
        """With its copies. The first card also has the inputs and parameters that nothing reads."""
        old = self._old
        copied = self._units.copied
        found = {index for index, place in self._cards.items() if place == card}
        if card == 0:
            found |= {index for index in copied if not old.consumers[index]}
        for index in reversed(range(len(old.nodes))):
            if index in found:
                found.update(source for source in old.nodes[index].inputs if source in copied)
        return found

    def _graph_of(self, card: int) -> Computation:
        rewriter = Rewriter(self._old, Value)
        own = self._nodes_on(card)
        for index in self._old.children[ROOT]:
            if index in own:
                rewriter.keep(index)
        for entry in self._old.entries.values():
            rewriter.keep(entry)
            with rewriter.inside(rewriter.regions[entry]):
                self._fill_entry(rewriter, entry, card, own)
        return rewriter.finish()

    def _fill_entry(self, rewriter: Rewriter[Value], entry: int, card: int, own: set[int]) -> None:
        nodes = self._old.nodes
        sent = [transfer for transfer in self._transfers[entry] if transfer.source == card]
        received = [transfer for transfer in self._transfers[entry] if card in transfer.needed_by]
        first_send = min((transfer.sent_before for transfer in sent), default=len(nodes))
        last_receive = max((transfer.needed_by[card] for transfer in received), default=ROOT)
        updating = [index for index in inside(self._old, entry) if nodes[index].phase == UPDATING]
        # The cards before this one are not to wait for their gradient while it updates its parameters.
        last_receive = max([last_receive, *own.intersection(updating)])
        if updating and own.isdisjoint(updating):
            # A step with an optimiser survives a float16 overflow, on a card whose parameters are all frozen too.
            sent = [transfer._replace(phase=UPDATING) for transfer in sent]
        in_the_middle: dict[int, list[_Transfer]] = {}

        for transfer in received:
            if transfer.needed_by[card] < first_send:
                self._emit(rewriter, transfer, card, is_stream=False)
            else:
                in_the_middle.setdefault(transfer.needed_by[card], []).append(transfer)
        for transfer in sent:
            if transfer.sent_before < last_receive:
                in_the_middle.setdefault(transfer.sent_before, []).append(transfer)
        # The inputs come first, since one between two layers would keep those from being one loop.
        for index in sorted(inside(self._old, entry), key=lambda index: nodes[index].primitive is not INPUT):
            for transfer in in_the_middle.get(index, ()):
                self._emit(rewriter, transfer, card, is_stream=True)
            if index in own:
                rewriter.keep(index)
        for transfer in sent:
            if transfer.sent_before > last_receive:
                self._emit(rewriter, transfer, card, is_stream=False)

    def _emit(self, rewriter: Rewriter[Value], transfer: _Transfer, card: int, is_stream: bool) -> None:
        """This card's end of a transfer."""
        node = self._old.nodes[transfer.value]
        name = transfer.name
        kind = SEND if transfer.source == card else RECEIVE
        rewriter.operation = in_phase(transfer.phase, f"{kind.name}_{len(self._old.nodes) + transfer.value}")
        self.made_for[rewriter.operation] = node.operation
        if kind is SEND:
            rewriter.emit(SEND if is_stream else OUTPUT, [rewriter.values[transfer.value]], Named(name))
            return
        shape = node.shape
        if is_stream:
            value = rewriter.emit(RECEIVE, (), Receive(name, shape, node.dtype, host_shape=shape))
        else:
            value = rewriter.emit(INPUT, (), Input(name, shape, node.dtype))
        rewriter.values[transfer.value] = value

"""The smallest parts of a graph that can be given to a card, and the values that they read from each other."""

from dataclasses import dataclass, field

from ipuflow.ir.errors import GraphError
from ipuflow.ir.nodes import FORWARD, ROOT, Computation
from ipuflow.ir.primitive import Trait
from ipuflow.ir.primitives.collectives import REPLICA_INDEX
from ipuflow.ir.primitives.control import ENTRY, START_CLOCK, STOP_CLOCK, UPDATE, VARIABLE
from ipuflow.ir.primitives.host import HOST_BUFFER, INPUT, READ_ROWS, RECEIVE, SEND, WRITE_ROWS
from ipuflow.ir.traced import TracedGraph

_LONGEST_PREPARATION = 8  # steps that follow from weights and constants alone. A longer chain is work in its own right
_SHARE_A_NAME = (HOST_BUFFER, READ_ROWS, WRITE_ROWS, RECEIVE, SEND)


@dataclass
class Unit:
    """Nodes that must be on one card: one operation, a loop with its variables, or a state with its updates."""

    nodes: list[int] = field(default_factory=list)
    reads: set[int] = field(default_factory=set)  # the nodes of other units
    residents: set[int] = field(default_factory=set)  # the parameters and states that it reads, prepared or not
    pin: int | None = None


class Units:
    """`all` lists them in the order of their first nodes, and `of` gives the unit of each node that has one.

    The other nodes are `copied`: each card that needs one has its own. They are inputs, constants, what is never
    updated, and such preparation of those as a cast or a transpose.
    """

    def __init__(self, traced: TracedGraph) -> None:
        self.computation = traced.computation
        self._traced = traced
        self._nodes = traced.computation.nodes
        self.outermost = _outermost(self.computation)
        self.updated = {node.inputs[0] for node in self._nodes if node.primitive is UPDATE}
        self.prepared_from = self._preparations()
        self.copied = {index for index in range(len(self._nodes)) if self._is_copied(index)}

        self._leaders = list(range(len(self._nodes)))
        self._join_what_belongs_together()
        by_leader: dict[int, Unit] = {}
        for index, node in enumerate(self._nodes):
            if index not in self.copied and node.primitive is not ENTRY:
                by_leader.setdefault(self._leader(index), Unit()).nodes.append(index)
        self.all = list(by_leader.values())
        self.of = {index: number for number, unit in enumerate(self.all) for index in unit.nodes}
        for number, unit in enumerate(self.all):
            sources = {source for index in unit.nodes for source in self._nodes[index].inputs}
            unit.reads = {source for source in sources if self.of.get(source, number) != number}
            unit.residents = {resident for source in sources for resident in self.prepared_from.get(source, ())}
            unit.pin = self._pin(unit)

    def _preparations(self) -> dict[int, frozenset[int]]:
        """The cheap nodes that follow from no input, each with the parameters and states that it follows from."""
        found: dict[int, frozenset[int]] = {}
        depths: dict[int, int] = {}
        for index, node in enumerate(self._nodes):
            is_cheap = node.has(Trait.ELEMENTWISE | Trait.VIEW | Trait.GENERATED) and not node.has(Trait.RANDOM)
            if node.has(Trait.RESIDENT):
                found[index] = frozenset([index])
                depths[index] = 0
            elif is_cheap and self.outermost[index] == index and all(source in found for source in node.inputs):
                depths[index] = 1 + max((depths[source] for source in node.inputs), default=0)
                if depths[index] <= _LONGEST_PREPARATION:
                    found[index] = frozenset().union(*(found[source] for source in node.inputs))
        return found

    def _is_copied(self, index: int) -> bool:
        node = self._nodes[index]
        if node.primitive in (INPUT, REPLICA_INDEX):
            return self.outermost[index] == index
        is_first_value = not self.updated.isdisjoint(self.computation.consumers[index]) and node.region == ROOT
        return index in self.prepared_from and self.updated.isdisjoint(self.prepared_from[index]) and not is_first_value

    def _leader(self, index: int) -> int:
        while self._leaders[index] != index:
            self._leaders[index] = self._leaders[self._leaders[index]]
            index = self._leaders[index]
        return index

    def _join(self, first: int, second: int) -> None:
        if first not in self.copied and second not in self.copied:
            self._leaders[self._leader(second)] = self._leader(first)

    def _join_what_belongs_together(self) -> None:
        nodes = self._nodes
        by_name: dict[str, int] = {}
        for index, node in enumerate(nodes):
            self._join(index, self.outermost[index])
            for source in node.inputs:
                is_no_tensor = not nodes[source].dtype or nodes[source].primitive is VARIABLE
                if is_no_tensor or node.region == ROOT:
                    self._join(source, index)
            # The check that an integer has not wrapped looks at the operands of the node before it.
            if node.primitive is UPDATE or node.has(Trait.ASSERTS):
                self._join(node.inputs[0], index)
            if node.primitive in _SHARE_A_NAME:
                self._join(by_name.setdefault(node.name, index), index)
        for entry in self.computation.entries.values():
            self._join_neighbours(self.computation.children[entry])

    def _join_neighbours(self, members: list[int]) -> None:
        """The nodes of one operation, and all that is timed."""
        nodes = self._nodes
        previous = None
        clocks = 0
        for index in members:
            node = nodes[index]
            if index in self.copied or node.primitive is UPDATE:
                continue
            is_plain = not node.has(Trait.REGION | Trait.CARRIER) and index not in self.prepared_from
            is_plain &= node.phase == FORWARD  # one operation of an optimiser may read all the gradients
            if previous is not None and (clocks or (is_plain and node.operation == nodes[previous].operation)):
                self._join(previous, index)
            if node.primitive is START_CLOCK:
                clocks += 1
            elif node.primitive is STOP_CLOCK:
                clocks -= 1
            previous = index if is_plain or clocks else None

    def _pin(self, unit: Unit) -> int | None:
        """An update goes where its state is, wherever it was written."""
        labels = self._traced.node_labels
        pins = {
            labels[index].card: index
            for index in reversed(unit.nodes)
            if labels[index].card is not None and self._nodes[index].primitive is not UPDATE
        }
        if len(pins) > 1:
            (card, index), (other_card, other) = sorted(pins.items(), key=lambda pin: pin[1])[:2]
            raise GraphError(
                f"{labels[other].source}: {self._nodes[other]} is pinned to card {other_card}, but must be on one card "
                f"with {self._nodes[index]} ({labels[index].source}), which is pinned to card {card}; "
                "pin the whole of a loop, a branch, a stream or a host buffer to one card"
            )
        return next(iter(pins), None)


def _outermost(computation: Computation) -> list[int]:
    """For each node, the loop or branch around it that lies directly in an entry point; or else the node itself."""
    found: list[int] = []
    for index, node in enumerate(computation.nodes):
        is_outside = node.region == ROOT or computation.nodes[node.region].primitive is ENTRY
        found.append(index if is_outside else found[node.region])
    return found

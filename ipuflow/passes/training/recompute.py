"""Computing forward values again for the backward pass, so that they need not be kept until then."""

from collections.abc import Collection, Iterator, Sequence

import numpy as np

from ipuflow.base.arrays import Ints, ints
from ipuflow.ir.builder import Value
from ipuflow.ir.nodes import BACKWARD, FORWARD, JOINER, RECOMPUTE, Computation, Node, in_phase
from ipuflow.ir.primitive import Trait
from ipuflow.ir.primitives.elementwise import CAST
from ipuflow.ir.primitives.host import INPUT
from ipuflow.ir.primitives.views import RESHAPE
from ipuflow.ir.rewrite import Rewriter

_THRESHOLDS = 16  # that are tried for the bytes which may cross a cut
_SPACINGS = (2, 4, 8, 16, 32, 64)  # for the bytes that a segment must spare, as a multiple of those that cross its cut


def recompute_values(computation: Computation, by_layers: bool) -> Computation:
    """Views, constants, widened copies and casts of weights are always made again, since that costs next to nothing.

    With `by_layers` the forward pass is cut into segments, of which only the inputs are kept. Each segment runs again
    just before its gradients are computed. Random numbers are always kept.
    """
    again: set[int] = set()
    for entry in computation.entries.values():
        forward = _ForwardPass(computation, entry)
        again |= forward.repeatable - forward.kept_at_best_cuts() if by_layers else forward.free
    return _rewritten(computation, again)


def _is_backward(node: Node) -> bool:
    return node.phase in (BACKWARD, RECOMPUTE)


class _ForwardPass:
    """That of one entry point, outside its loops and branches. A cut at position p lies after the p-th of its nodes."""

    def __init__(self, computation: Computation, entry: int) -> None:
        self._nodes = nodes = computation.nodes
        self._consumers = computation.consumers
        self._members = [index for index in computation.children[entry] if nodes[index].phase == FORWARD]
        self.repeatable: set[int] = set()  # the values that can be computed again
        self._activations: set[int] = set()  # the values that depend on more than parameters, states and constants
        noise: set[int] = set()  # those that depend only on random numbers, such as a dropout's mask
        for index in self._members:
            node = nodes[index]
            variable_inputs = self._activations.intersection(node.inputs)
            if node.has(Trait.RANDOM) or (variable_inputs and variable_inputs <= noise and node.has(Trait.ELEMENTWISE)):
                noise.add(index)
            elif node.dtype and node.primitive.reference:
                self.repeatable.add(index)
            if variable_inputs or index not in self.repeatable:
                self._activations.add(index)
        self.free = {index for index in self.repeatable if self._is_free(nodes[index])}

    def _is_free(self, node: Node) -> bool:
        if node.primitive is CAST:
            source = self._nodes[node.inputs[0]]
            return node.nbytes > source.nbytes or source.has(Trait.RESIDENT)
        return node.has(Trait.VIEW | Trait.GENERATED)

    def _stored(self, values: Collection[int]) -> set[int]:
        """The activations that must be kept so that these values can be had for free."""
        stored: set[int] = set()
        seen: set[int] = set()
        waiting = list(values)
        while waiting:
            if (index := waiting.pop()) not in seen and index in self._activations:
                seen.add(index)
                if index in self.free:
                    waiting += self._nodes[index].inputs
                else:
                    stored.add(index)
        return stored & self.repeatable

    def kept_at_best_cuts(self) -> set[int]:
        """The best cuts leave least in memory at once: all that crosses them, and the largest segment's own values."""
        nodes = self._nodes
        members = ints(self._members)
        needed = self._stored([i for i in self._members if any(_is_backward(nodes[j]) for j in self._consumers[i])])
        if not needed:
            return set()
        needed_so_far = np.cumsum([nodes[index].nbytes if index in needed else 0 for index in self._members])
        droppable = self._activations & self.repeatable
        sizes = ints([nodes[i].nbytes if i in droppable else 0 for i in self._members])
        last_readers = [max((j for j in self._consumers[i] if nodes[j].phase == FORWARD), default=i) for i in members]
        ends = ints(np.searchsorted(members, last_readers, side="right") - 1)  # a value crosses the cuts before this
        change = np.append(sizes, 0)
        np.subtract.at(change, ends, sizes)
        crossing = ints(np.cumsum(change)[:-1])

        def crossing_values(cuts: list[int]) -> Ints:
            """The positions of the values that cross any of the cuts."""
            positions = np.arange(len(members))
            return ints(np.flatnonzero(np.searchsorted(cuts, ends) > np.searchsorted(cuts, positions)))

        def peak_bytes(cuts: list[int]) -> int:
            segments = np.diff(needed_so_far[cuts], prepend=0, append=needed_so_far[-1])
            return int(sizes[crossing_values(cuts)].sum() + segments.max())

        best = min(_candidate_cuts(crossing, ints(needed_so_far)), key=peak_bytes)
        return self._stored(members[crossing_values(best)].tolist())


def _candidate_cuts(crossing: Ints, needed_so_far: Ints) -> Iterator[list[int]]:
    """Each list has cuts that few bytes cross, at even spaces. So layers that are alike are cut alike."""
    sizes = np.unique(crossing)
    for threshold in sizes[np.unique(np.linspace(0, len(sizes) - 1, _THRESHOLDS).astype(int))]:
        narrow = np.flatnonzero(crossing <= threshold).tolist()
        for spacing in _SPACINGS:
            cuts = []
            spared = 0
            for position in narrow:
                if needed_so_far[position] - spared > spacing * crossing[position]:
                    cuts.append(position)
                    spared = needed_so_far[position]
            yield cuts


def _rewritten(computation: Computation, again: set[int]) -> Computation:
    """Each node of `again` is repeated just before the first backward node that needs it."""
    nodes = computation.nodes
    rewriter = Rewriter(computation, Value)
    repeated: dict[int, Value] = {}

    def operands(index: int) -> list[Value]:
        return [repeated.get(source) or rewriter.values[source] for source in nodes[index].inputs]

    def turn(index: int) -> int:
        """A view of an input goes just after that, or it would make the first layer unlike the others."""
        node = nodes[index]
        is_early = node.primitive is RESHAPE and nodes[node.inputs[0]].primitive is INPUT and node.phase == FORWARD
        return node.inputs[0] if is_early and nodes[node.inputs[0]].region == node.region else index

    for index in sorted(range(len(nodes)), key=turn):
        node = nodes[index]
        if not _is_backward(node):
            rewriter.keep(index)
            continue
        for source in _missing(nodes, index, again, repeated):
            with rewriter.in_place_of(source):
                rewriter.operation = _repeating_operation(nodes[source], reader=node)
                repeated[source] = rewriter.copy(source, operands(source))
        with rewriter.in_place_of(index):
            rewriter.values[index] = rewriter.copy(index, operands(index))
    return rewriter.finish()


def _repeating_operation(node: Node, reader: Node) -> str:
    """Profiles show real work as recomputed. Views, constants and casts count as a part of their reader."""
    if not node.inputs or node.has(Trait.VIEW) or node.primitive is CAST:
        return reader.operation
    return JOINER.join(in_phase(RECOMPUTE, name) for name in node.operation.split(JOINER))


def _missing(nodes: Sequence[Node], reader: int, again: Collection[int], repeated: Collection[int]) -> list[int]:
    """The nodes that are still to be repeated for a reader, in their order."""
    missing: set[int] = set()
    waiting = list(nodes[reader].inputs)
    while waiting:
        if (index := waiting.pop()) in again and index not in repeated and index not in missing:
            missing.add(index)
            waiting += nodes[index].inputs
    return sorted(missing)

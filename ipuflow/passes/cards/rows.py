"""Ranges of a tensor's rows, for the parts of a loop that has been cut.

A range is made from as little as can be: from the same rows of its operands, and in the end from a parameter or a state
that holds only those rows. So a stack of weights, its gradient and its optimiser's moments are never whole on one card.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import reduce
from itertools import pairwise

from ipuflow import ops
from ipuflow.formats.cards.wiring import RowRange
from ipuflow.graph.tensor import Tensor
from ipuflow.ir.nodes import ROOT, Computation
from ipuflow.ir.primitive import Trait
from ipuflow.ir.primitives.collectives import ALL_REDUCE
from ipuflow.ir.primitives.control import (
    ENTRY,
    READ,
    UPDATE,
)
from ipuflow.ir.primitives.creation import CONSTANT
from ipuflow.ir.primitives.reductions import SUM
from ipuflow.ir.primitives.views import CONCATENATE, SLICE
from ipuflow.ir.rewrite import Rewriter
from ipuflow.ops.movement import sliced
from ipuflow.ops.operands import constant

_DEEPEST = 64  # elementwise nodes through which a range of rows is followed back


class RowRewriter(Rewriter[Tensor]):
    """`pieces` has, by old variable or state, the tensors that hold its rows. `row_ranges` describes the new
    parameters and states. `unused_name` makes a name that the graph does not have.
    """

    def __init__(self, old: Computation, unused_name: Callable[[str], str]) -> None:
        super().__init__(old, Tensor)
        self.pieces: dict[int, list[tuple[range, Tensor]]] = {}
        self.row_ranges: list[RowRange] = []
        self._unused_name = unused_name
        self._entry = ROOT  # the new entry point that is being built
        self._made: dict[tuple[int, int, range | None], Tensor] = {}  # by new region, old node and rows
        self._starts: dict[int, set[int]] = {}
        self._updated = {node.inputs[0] for node in old.nodes if node.primitive is UPDATE}
        self._state_edges: dict[int, set[int]] = {}

    def expect(self, wanted: Iterable[tuple[int, range]]) -> None:
        """Say beforehand which rows of which old nodes will be wanted, since a state must be cut once for all."""
        nodes = self.old.nodes
        waiting = list(wanted)
        seen = set()
        while waiting:
            index, rows = request = waiting.pop()
            if request not in seen:
                seen.add(request)
                waiting += self._sources_of(index, rows)
                if index in self._updated:
                    ends = min(rows[0], rows[-1]), max(rows[0], rows[-1]) + 1
                    self._state_edges.setdefault(index, {0, nodes[index].shape[0]}).update(ends)
                    # So is what its new value is made from, such as an optimiser's moments.
                    updates = (nodes[reader] for reader in self.old.consumers[index])
                    waiting += [(update.inputs[1], rows) for update in updates if update.primitive is UPDATE]

    def _sources_of(self, index: int, rows: range) -> list[tuple[int, range]]:
        """The rows of its operands that some rows of a node are computed from, if they need no others."""
        nodes = self.old.nodes
        node = nodes[index]
        if node.primitive is SLICE and node.options.axis == 0:
            kept = node.options.kept
            return [
                (node.inputs[0], range(kept[rows[0]], kept[rows[-1]] + kept.step * rows.step, kept.step * rows.step))
            ]
        if (node.has(Trait.ELEMENTWISE) and not node.has(Trait.ASSERTS)) or node.primitive is ALL_REDUCE:
            return [(source, rows) for source in node.inputs if _has_rows_of(nodes[source].shape, node.shape)]
        return []

    def carry_over(self, index: int) -> None:
        """Emit an old node again, for each of its pieces if it has any."""
        node = self.old.nodes[index]
        pieces = self.pieces.get(node.inputs[0]) if node.inputs else None
        if index in self._state_edges:
            ranges = [range(*ends) for ends in pairwise(sorted(self._state_edges[index]))]
            self.pieces[index] = [(rows, self._resident_rows(index, rows)) for rows in ranges]
        elif pieces and node.primitive is READ:
            self.pieces[index] = pieces
        elif pieces and node.primitive is UPDATE:
            for rows, state in pieces:
                self.emit(UPDATE, [state, self.rows_of(node.inputs[1], rows)])
        else:
            self.values[index] = self._from_pieces(index)
        if node.primitive is ENTRY:
            self._entry = self.regions[index]

    def _from_pieces(self, index: int) -> Tensor:
        """An old node again. A slice or a sum of pieces, such as those of a stack of gradients, leaves them apart."""
        nodes = self.old.nodes
        node = nodes[index]
        if node.shape and self.regions[node.region] == self._entry:
            every_row = range(node.shape[0])
            self._starts[index] = {
                rows.index(row) if rows.step > 0 else (rows.index(row) + 1) % len(rows)
                for source, rows in self._sources_of(index, every_row)
                for row in self._first_rows(source)
                if row in rows
            }
            if node.primitive is SLICE and node.options.axis == 0 and self._first_rows(node.inputs[0]):
                return self.rows_of(index, every_row)
            if node.primitive is SUM and node.dtype != "int32" and 0 in node.options.axes:
                (source,) = node.inputs
                if starts := self._first_rows(source):
                    ranges = pairwise(sorted({0, *starts, nodes[source].shape[0]}))
                    sums = [self.copy(index, [self.rows_of(source, range(*ends))]) for ends in ranges]
                    return reduce(ops.add, sums)
        return self.copy(index, [self.whole(source) for source in node.inputs])

    def _first_rows(self, index: int) -> set[int]:
        """Where the pieces begin that an old node is in, or is computed from row by row."""
        return {rows.start for rows, _ in self.pieces.get(index, ())} or self._starts.get(index, set())

    def whole(self, index: int) -> Tensor:
        """What an old node has become, with its pieces joined."""
        if index not in self.pieces:
            return self.values[index]
        if (self._entry, index, None) not in self._made:
            with self.inside(self._entry):
                self._made[self._entry, index, None] = ops.concatenate([piece for _, piece in self.pieces[index]])
        return self._made[self._entry, index, None]

    def rows_of(self, index: int, rows: range, depth: int = 0) -> Tensor:
        """Some rows of an old node."""
        for region in (ROOT, self._entry):
            if (region, index, rows) in self._made:
                return self._made[region, index, rows]
        made = self._make_rows(index, rows, depth)
        is_resident = made.node.region == ROOT and self.old.nodes[index].region == ROOT
        self._made[ROOT if is_resident else self._entry, index, rows] = made
        return made

    def _make_rows(self, index: int, rows: range, depth: int) -> Tensor:
        nodes = self.old.nodes
        node = nodes[index]
        if rows.step == -1:
            forward = self.rows_of(index, rows[::-1], depth)
            return sliced(forward, 0, range(len(rows))[::-1])
        if rows.step == 1 and index in self.pieces:
            return ops.concatenate(list(_overlaps(self.pieces[index], rows)))
        if rows.step == 1 and node.has(Trait.RESIDENT) and len(rows) < node.shape[0]:
            return self._resident_rows(index, rows)
        if rows.step == 1 and node.primitive is CONCATENATE and node.options.axis == 0:
            return ops.concatenate(list(_overlaps(_end_to_end(map(self.whole, node.inputs)), rows)))
        if node.primitive is CONSTANT:
            return constant(self, node.options.value, node.dtype, (len(rows), *node.shape[1:]))
        sources = dict(self._sources_of(index, rows)) if depth < _DEEPEST else {}
        if not sources:
            return sliced(self.whole(index), 0, rows)
        operands = [
            self.rows_of(source, sources[source], depth + 1) if source in sources else self.whole(source)
            for source in node.inputs
        ]
        with self.in_place_of(index):
            return operands[0] if node.primitive is SLICE else self.copy(index, operands)

    def _resident_rows(self, index: int, rows: range, name: str = "") -> Tensor:
        """A new parameter or state. One that is updated and was not cut stays whole, or its copies would differ."""
        node = self.old.nodes[index]
        if index in self._updated and index not in self._state_edges:
            return sliced(self.whole(index), 0, rows)
        if not name:
            name = self._unused_name(f"{node.name}[{rows.start}:{rows.stop}]")
            self.row_ranges.append(RowRange(name, node.name, rows.start, rows.stop, node.shape[0]))
        first_value = [self._resident_rows(source, rows, name) for source in node.inputs]
        with self.in_place_of(index):
            options = replace(node.options, name=name, shape=(len(rows), *node.shape[1:]))
            return self.copy(index, first_value, options)


def _has_rows_of(operand: tuple[int, ...], result: tuple[int, ...]) -> bool:
    """Whether an operand is not broadcast along the first axis."""
    return len(operand) == len(result) and operand[0] == result[0]


def _end_to_end(tensors: Iterator[Tensor]) -> Iterator[tuple[range, Tensor]]:
    start = 0
    for tensor in tensors:
        yield range(start, start + len(tensor)), tensor
        start += len(tensor)


def _overlaps(pieces: Iterable[tuple[range, Tensor]], rows: range) -> Iterator[Tensor]:
    """The part of each piece that lies in `rows`."""
    for held, piece in pieces:
        if common := range(max(held.start, rows.start) - held.start, min(held.stop, rows.stop) - held.start):
            yield sliced(piece, 0, common)

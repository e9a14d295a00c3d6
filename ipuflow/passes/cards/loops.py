"""Cutting a `repeat` into shorter ones that follow each other, so that they can go on different cards.

What the loop steps through is cut with it. A stacked parameter or state becomes one for each range of rows.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from itertools import pairwise

from ipuflow import ops
from ipuflow.formats.cards.wiring import RowRange
from ipuflow.graph.tensor import Tensor
from ipuflow.ir.nodes import ROOT, Computation
from ipuflow.ir.ordering import arrange, live_nodes
from ipuflow.ir.primitive import Trait
from ipuflow.ir.primitives.collectives import ALL_REDUCE
from ipuflow.ir.primitives.control import (
    ASSIGN,
    ASSIGN_ROW,
    ENTRY,
    ITERATED,
    READ,
    REPEAT,
    ROW,
    START_CLOCK,
    UPDATE,
    VARIABLE,
    Repeat,
    Variable,
)
from ipuflow.ir.primitives.creation import CONSTANT
from ipuflow.ir.primitives.host import READ_ROWS
from ipuflow.ir.primitives.reductions import SUM
from ipuflow.ir.primitives.views import CONCATENATE, SLICE
from ipuflow.ir.rewrite import Rewriter
from ipuflow.ops.movement import sliced
from ipuflow.ops.operands import constant
from ipuflow.passes.cards.stacks import Stacks, stacks_of

_DEEPEST = 64  # elementwise nodes through which a range of rows is followed back


def inside(computation: Computation, region: int) -> range:
    """The nodes of a region, and of the regions in it."""
    last = region
    while computation.children[last]:
        last = computation.children[last][-1]
    return range(region + 1, last + 1)


def cuttable_loops(computation: Computation) -> list[int]:
    """The outermost counted loops. The order of what is said to the host could not be kept across cards."""
    nodes = computation.nodes

    def is_cuttable(loop: int) -> bool:
        body = inside(computation, loop)
        is_quiet = not any(nodes[index].has(Trait.EFFECT) or nodes[index].primitive is READ_ROWS for index in body)
        variables = {source for index in body for source in nodes[index].inputs if source < loop}
        others = {
            reader
            for variable in variables
            if nodes[variable].primitive is VARIABLE
            for reader in computation.consumers[variable]
            if reader not in body
        }
        return is_quiet and all(nodes[reader].primitive is READ and reader > loop for reader in others)

    return [
        index
        for entry in computation.entries.values()
        if not any(nodes[index].primitive is START_CLOCK for index in computation.children[entry])
        for index in computation.children[entry]
        if nodes[index].primitive is REPEAT and nodes[index].options.count > 1 and is_cuttable(index)
    ]


class LoopCutter:
    """`edges` gives each loop that is to be cut the passes at which its parts begin, and then its count.

    `computation` is the result, and `row_ranges` are its new parameters and states. `parts` gives, for each of its
    loops that is such a part, the old loop and the passes. `unused_name` makes a name that the graph does not have.
    """

    def __init__(self, old: Computation, edges: Mapping[int, Sequence[int]], unused_name: Callable[[str], str]) -> None:
        self._old = old
        self._rewriter = Rewriter(old, Tensor)
        self._unused_name = unused_name
        self._entry = ROOT  # the new entry point that is being built
        self._made: dict[tuple[int, int, range | None], Tensor] = {}  # by new region, old node and rows
        # By old variable or state, the tensors that hold its rows. A state is cut as the first loop to read it asks.
        self._pieces: dict[int, list[tuple[range, Tensor]]] = {}
        self._starts: dict[int, set[int]] = {}
        self._row_ranges: list[RowRange] = []
        self._parts: dict[int, tuple[int, range]] = {}
        self._updated = {node.inputs[0] for node in old.nodes if node.primitive is UPDATE}

        self._state_edges: dict[int, set[int]] = {}
        for loop, starts in edges.items():
            self._find_cut_states(loop, [range(*ends) for ends in pairwise(starts)])
        self._rewrite(edges)
        self._finish()

    def _find_cut_states(self, loop: int, parts: list[range]) -> None:
        nodes = self._old.nodes
        stacks = stacks_of(self._old, loop)
        stepped = [nodes[index].inputs[0] for index in self._old.children[loop] if nodes[index].primitive is ROW]
        stepped += [*stacks.invariant, *(nodes[variable].inputs[0] for variable in stacks.carried)]
        waiting = [(index, rows) for index in stepped for rows in parts]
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
                    updates = (nodes[reader] for reader in self._old.consumers[index])
                    waiting += [(update.inputs[1], rows) for update in updates if update.primitive is UPDATE]

    def _sources_of(self, index: int, rows: range) -> list[tuple[int, range]]:
        """The rows of its operands that some rows of a node are computed from, if they need no others."""
        nodes = self._old.nodes
        node = nodes[index]
        if node.primitive is SLICE and node.options.axis == 0:
            kept = node.options.kept
            return [
                (node.inputs[0], range(kept[rows[0]], kept[rows[-1]] + kept.step * rows.step, kept.step * rows.step))
            ]
        if node.has(Trait.ELEMENTWISE) or node.primitive is ALL_REDUCE:
            return [(source, rows) for source in node.inputs if _has_rows_of(nodes[source].shape, node.shape)]
        return []

    def _rewrite(self, edges: Mapping[int, Sequence[int]]) -> None:
        nodes, rewriter = self._old.nodes, self._rewriter
        copied = {index for loop in edges for index in inside(self._old, loop)}
        for index, node in enumerate(nodes):
            if index in copied:
                continue
            with rewriter.in_place_of(index):
                pieces = self._pieces.get(node.inputs[0]) if node.inputs else None
                if index in edges:
                    self._cut_loop(index, [range(*ends) for ends in pairwise(edges[index])])
                elif index in self._state_edges:
                    ranges = [range(*ends) for ends in pairwise(sorted(self._state_edges[index]))]
                    self._pieces[index] = [(rows, self._resident_rows(index, rows)) for rows in ranges]
                elif pieces and node.primitive is READ:
                    self._pieces[index] = pieces
                elif pieces and node.primitive is UPDATE:
                    for rows, state in pieces:
                        rewriter.emit(UPDATE, [state, self._rows_of(node.inputs[1], rows)])
                else:
                    rewriter.values[index] = self._from_pieces(index)
            if node.primitive is ENTRY:
                self._entry = rewriter.regions[index]

    def _from_pieces(self, index: int) -> Tensor:
        """An old node again. A slice or a sum of pieces, such as those of a stack of gradients, leaves them apart."""
        nodes, rewriter = self._old.nodes, self._rewriter
        node = nodes[index]
        if node.shape and rewriter.regions[node.region] == self._entry:
            every_row = range(node.shape[0])
            self._starts[index] = {
                rows.index(row) if rows.step > 0 else (rows.index(row) + 1) % len(rows)
                for source, rows in self._sources_of(index, every_row)
                for row in self._first_rows(source)
                if row in rows
            }
            if node.primitive is SLICE and node.options.axis == 0 and self._first_rows(node.inputs[0]):
                return self._rows_of(index, every_row)
            if node.primitive is SUM and node.dtype != "int32" and 0 in node.options.axes:
                (source,) = node.inputs
                if starts := self._first_rows(source):
                    ranges = pairwise(sorted({0, *starts, nodes[source].shape[0]}))
                    return reduce(
                        ops.add, [rewriter.copy(index, [self._rows_of(source, range(*own))]) for own in ranges]
                    )
        return rewriter.copy(index, [self._whole(source) for source in node.inputs])

    def _first_rows(self, index: int) -> set[int]:
        """Where the pieces begin that an old node is in, or is computed from row by row."""
        return {rows.start for rows, _ in self._pieces.get(index, ())} or self._starts.get(index, set())

    def _whole(self, index: int) -> Tensor:
        if index not in self._pieces:
            return self._rewriter.values[index]
        if (self._entry, index, None) not in self._made:
            with self._rewriter.inside(self._entry):
                self._made[self._entry, index, None] = ops.concatenate([piece for _, piece in self._pieces[index]])
        return self._made[self._entry, index, None]

    def _rows_of(self, index: int, rows: range, depth: int = 0) -> Tensor:
        """Some rows of an old node, made from as little as can be."""
        for region in (ROOT, self._entry):
            if (region, index, rows) in self._made:
                return self._made[region, index, rows]
        made = self._make_rows(index, rows, depth)
        is_resident = made.node.region == ROOT and self._old.nodes[index].region == ROOT
        self._made[ROOT if is_resident else self._entry, index, rows] = made
        return made

    def _make_rows(self, index: int, rows: range, depth: int) -> Tensor:
        nodes, rewriter = self._old.nodes, self._rewriter
        node = nodes[index]
        if rows.step == -1:
            forward = self._rows_of(index, rows[::-1], depth)
            return sliced(forward, 0, range(len(rows))[::-1])
        if rows.step == 1 and index in self._pieces:
            return ops.concatenate(list(_overlaps(self._pieces[index], rows)))
        if rows.step == 1 and node.has(Trait.RESIDENT) and len(rows) < node.shape[0]:
            return self._resident_rows(index, rows)
        if rows.step == 1 and node.primitive is CONCATENATE and node.options.axis == 0:
            return ops.concatenate(list(_overlaps(_end_to_end(map(self._whole, node.inputs)), rows)))
        if node.primitive is CONSTANT:
            return constant(rewriter, node.options.value, node.dtype, (len(rows), *node.shape[1:]))
        sources = dict(self._sources_of(index, rows)) if depth < _DEEPEST else {}
        if not sources:
            return sliced(self._whole(index), 0, rows)
        operands = [
            self._rows_of(source, sources[source], depth + 1) if source in sources else self._whole(source)
            for source in node.inputs
        ]
        with rewriter.in_place_of(index):
            return operands[0] if node.primitive is SLICE else rewriter.copy(index, operands)

    def _resident_rows(self, index: int, rows: range, name: str = "") -> Tensor:
        """A new parameter or state. One that is updated and was not cut stays whole, or its copies would differ."""
        node = self._old.nodes[index]
        if index in self._updated and index not in self._state_edges:
            return sliced(self._whole(index), 0, rows)
        if not name:
            name = self._unused_name(f"{node.name}[{rows.start}:{rows.stop}]")
            self._row_ranges.append(RowRange(name, node.name, rows.start, rows.stop, node.shape[0]))
        first_value = [self._resident_rows(source, rows, name) for source in node.inputs]
        with self._rewriter.in_place_of(index):
            options = replace(node.options, name=name, shape=(len(rows), *node.shape[1:]))
            return self._rewriter.copy(index, first_value, options)

    def _cut_loop(self, loop: int, parts: list[range]) -> None:
        nodes, rewriter = self._old.nodes, self._rewriter
        stacks = stacks_of(self._old, loop)
        body = inside(self._old, loop)
        outer = dict.fromkeys(source for index in body for source in nodes[index].inputs if source < loop)
        variables = [index for index in outer if nodes[index].primitive is VARIABLE]
        filled = {nodes[index].inputs[0] for index in self._old.children[loop] if nodes[index].primitive is ASSIGN_ROW}
        carried = {index: list(map(self._whole, nodes[index].inputs)) for index in variables}
        pieces: dict[int, list[tuple[range, Tensor]]] = {index: [] for index in filled | stacks.carried}

        for passes in parts:
            for index in variables:
                shape = nodes[index].shape
                first_value = carried[index]
                if index in pieces:
                    shape = (len(passes), *shape[1:])
                    first_value = [self._rows_of(source, passes) for source in nodes[index].inputs]
                elif index in stacks.counters:
                    first_value = [constant(rewriter, passes.start, nodes[index].dtype, shape)]
                rewriter.values[index] = rewriter.emit(VARIABLE, first_value, Variable(shape, nodes[index].dtype))
            self._copy_loop(loop, passes, stacks)
            for index in variables:
                carried[index] = [rewriter.emit(READ, [rewriter.values[index]])]
                if index in pieces:
                    pieces[index].append((passes, carried[index][0]))
        self._pieces |= pieces

    def _copy_loop(self, loop: int, passes: range, stacks: Stacks) -> None:
        """The same loop over some of its passes."""
        nodes, rewriter = self._old.nodes, self._rewriter
        body = inside(self._old, loop)
        stepped = {
            index: self._rows_of(nodes[index].inputs[0], passes)
            for index in self._old.children[loop]
            if nodes[index].primitive is ROW or (index in stacks.accesses and nodes[index].inputs[0] < loop)
        }
        outer = {
            source: rewriter.values[source] if nodes[source].primitive is VARIABLE else self._whole(source)
            for index in body
            for source in nodes[index].inputs
            if source < loop
        }
        # The stacks are indexed from the part's own first row.
        counter = rewriter.emit(VARIABLE, [constant(rewriter, 0, "int32")], Variable((), "int32"))
        rewriter.regions[loop] = rewriter.emit(REPEAT, (), Repeat(len(passes))).index
        self._parts[rewriter.regions[loop]] = loop, passes
        with rewriter.inside(rewriter.regions[loop]):
            row = rewriter.emit(READ, [counter])
        for index in body:
            node = nodes[index]
            inputs = [outer[source] if source < loop else rewriter.values[source] for source in node.inputs]
            if node.primitive is ITERATED and node.region == loop:
                inputs = inputs[passes.start : passes.stop]
            if index in stepped:
                inputs[0] = stepped[index]
            if index in stacks.accesses:
                inputs[-1] = row
            with rewriter.in_place_of(index):
                rewriter.values[index] = rewriter.copy(index, inputs)
        with rewriter.inside(rewriter.regions[loop]):
            rewriter.emit(ASSIGN, [counter, row + 1])

    def _finish(self) -> None:
        nodes = self._rewriter.nodes
        live = live_nodes(nodes)
        read = {source for index in live for source in nodes[index].inputs}
        cut_names = {name for part in self._row_ranges for name in (part.name, part.whole)}
        # The host would send any parameter, read or not.
        live -= {index for index in live - read if nodes[index].has(Trait.RESIDENT) and nodes[index].name in cut_names}
        self.computation = arrange(nodes, live)
        kept_names = {nodes[index].name for index in live}
        self.row_ranges = tuple(part for part in self._row_ranges if part.name in kept_names)
        before = [index for index in sorted(live) if nodes[index].primitive is REPEAT]
        after = [index for index, node in enumerate(self.computation.nodes) if node.primitive is REPEAT]
        self.parts = {new: self._parts[old] for old, new in zip(before, after, strict=True) if old in self._parts}


def _has_rows_of(operand: tuple[int, ...], result: tuple[int, ...]) -> bool:
    """Whether an operand is not broadcast along the first axis."""
    return len(operand) == len(result) and operand[0] == result[0]


def _end_to_end(tensors: Iterator[Tensor]) -> Iterator[tuple[range, Tensor]]:
    start = 0
    for tensor in tensors:
        yield range(start, start + len(tensor)), tensor
        start += len(tensor)


def _overlaps(pieces: Iterator[tuple[range, Tensor]] | list[tuple[range, Tensor]], rows: range) -> Iterator[Tensor]:
    """The part of each piece that lies in `rows`."""
    for held, piece in pieces:
        if common := range(max(held.start, rows.start) - held.start, min(held.stop, rows.stop) - held.start):
            yield sliced(piece, 0, common)

"""Cutting a `repeat` into shorter ones that follow each other, so that they can go on different cards.

What the loop steps through is cut with it. A stacked parameter or state becomes one for each range of rows.
"""

from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise

from ipuflow.graph.tensor import Tensor
from ipuflow.ir.nodes import Computation
from ipuflow.ir.ordering import arrange, live_nodes
from ipuflow.ir.primitive import Trait
from ipuflow.ir.primitives.control import (
    ASSIGN,
    ASSIGN_ROW,
    ITERATED,
    READ,
    REPEAT,
    ROW,
    START_CLOCK,
    VARIABLE,
    CountedLoop,
    Variable,
)
from ipuflow.ir.primitives.host import READ_ROWS
from ipuflow.ops.operands import constant
from ipuflow.passes.cards.rows import RowRewriter
from ipuflow.passes.cards.stacks import Stacks, stacks_of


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
        self._rewriter = rewriter = RowRewriter(old, unused_name)
        self._parts: dict[int, tuple[int, range]] = {}
        parts = {loop: [range(*ends) for ends in pairwise(starts)] for loop, starts in edges.items()}
        rewriter.expect(
            (index, rows) for loop in parts for index in self._stepped_through(loop) for rows in parts[loop]
        )
        in_cut_loops = {index for loop in edges for index in inside(old, loop)}
        for index in range(len(old.nodes)):
            if index not in in_cut_loops:
                with rewriter.in_place_of(index):
                    if index in parts:
                        self._cut_loop(index, parts[index])
                    else:
                        rewriter.carry_over(index)
        self._finish()

    def _stepped_through(self, loop: int) -> list[int]:
        """The values of which each pass reads its own row."""
        nodes = self._old.nodes
        stacks = stacks_of(self._old, loop)
        scanned = [nodes[index].inputs[0] for index in self._old.children[loop] if nodes[index].primitive is ROW]
        return [*scanned, *stacks.invariant, *(nodes[variable].inputs[0] for variable in stacks.carried)]

    def _cut_loop(self, loop: int, parts: list[range]) -> None:
        nodes = self._old.nodes
        rewriter = self._rewriter
        stacks = stacks_of(self._old, loop)
        body = inside(self._old, loop)
        outer = dict.fromkeys(source for index in body for source in nodes[index].inputs if source < loop)
        variables = [index for index in outer if nodes[index].primitive is VARIABLE]
        filled = {nodes[index].inputs[0] for index in self._old.children[loop] if nodes[index].primitive is ASSIGN_ROW}
        carried = {index: list(map(rewriter.whole, nodes[index].inputs)) for index in variables}
        pieces: dict[int, list[tuple[range, Tensor]]] = {index: [] for index in filled | stacks.carried}

        for passes in parts:
            for index in variables:
                shape = nodes[index].shape
                first_value = carried[index]
                if index in pieces:
                    shape = (len(passes), *shape[1:])
                    first_value = [rewriter.rows_of(source, passes) for source in nodes[index].inputs]
                elif index in stacks.counters:
                    first_value = [constant(rewriter, passes.start, nodes[index].dtype, shape)]
                rewriter.values[index] = rewriter.emit(VARIABLE, first_value, Variable(shape, nodes[index].dtype))
            self._copy_loop(loop, passes, stacks)
            for index in variables:
                carried[index] = [rewriter.emit(READ, [rewriter.values[index]])]
                if index in pieces:
                    pieces[index].append((passes, carried[index][0]))
        rewriter.pieces |= pieces

    def _copy_loop(self, loop: int, passes: range, stacks: Stacks) -> None:
        """The same loop over some of its passes."""
        nodes = self._old.nodes
        rewriter = self._rewriter
        body = inside(self._old, loop)
        stepped = {
            index: rewriter.rows_of(nodes[index].inputs[0], passes)
            for index in self._old.children[loop]
            if nodes[index].primitive is ROW or (index in stacks.accesses and nodes[index].inputs[0] < loop)
        }
        outer = {
            source: rewriter.values[source] if nodes[source].primitive is VARIABLE else rewriter.whole(source)
            for index in body
            for source in nodes[index].inputs
            if source < loop
        }
        # The stacks are indexed from the part's own first row.
        counter = rewriter.emit(VARIABLE, [constant(rewriter, 0, "int32")], Variable((), "int32"))
        rewriter.regions[loop] = rewriter.emit(REPEAT, (), CountedLoop(len(passes))).index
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
        cut_names = {name for part in self._rewriter.row_ranges for name in (part.name, part.whole)}
        # The host would send any parameter, read or not.
        live -= {index for index in live - read if nodes[index].has(Trait.RESIDENT) and nodes[index].name in cut_names}
        self.computation = arrange(nodes, live)
        kept_names = {nodes[index].name for index in live}
        self.row_ranges = tuple(part for part in self._rewriter.row_ranges if part.name in kept_names)
        before = [index for index in sorted(live) if nodes[index].primitive is REPEAT]
        after = [index for index, node in enumerate(self.computation.nodes) if node.primitive is REPEAT]
        self.parts = {new: self._parts[old] for old, new in zip(before, after, strict=True) if old in self._parts}

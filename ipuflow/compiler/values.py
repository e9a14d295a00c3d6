"""Where each node's value lies while a graph is being lowered.

Many values have no layout until their first consumer chooses one: what the host sends, views, loop variables, and
elementwise work on any of those.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

from ipuflow.compiler.builder import Block, Builder
from ipuflow.compiler.kernelgen.fusion import fuse
from ipuflow.compiler.move.redistribute import redistribute
from ipuflow.compiler.plan.plan import Sharded
from ipuflow.compiler.plan.spread import spread, subdivide
from ipuflow.compiler.plan.strategy import Strategy
from ipuflow.compiler.relabelling import inverse, minor_through, relabelling
from ipuflow.ir.nodes import Computation
from ipuflow.ir.primitive import Trait
from ipuflow.ir.primitives.control import ITERATED, STATE
from ipuflow.ir.primitives.creation import CONSTANT
from ipuflow.ir.primitives.host import INPUT, PARAMETER
from ipuflow.target.layout import Layout, at_rank

_LONGEST_CHAIN = 32  # of views that are followed back for a hint


class Values:
    def __init__(self, computation: Computation, builder: Builder, strategy: Strategy) -> None:
        self.computation, self.nodes, self.builder, self.strategy = computation, computation.nodes, builder, strategy
        self.groups = fuse(computation)
        self.placed: dict[int, Sharded] = {}
        self.host_bytes = sum(
            node.nbytes
            for node in self.nodes
            if node.has(Trait.FROM_HOST) or (node.primitive is STATE and not node.inputs)
        )
        self._makers: dict[int, Callable[[Layout], Sharded]] = {}
        self._copies: dict[int, list[tuple[Block, Sharded]]] = {}  # each is good for as long as its block is open

    def defer(self, make: Callable[[Layout], Sharded]) -> None:
        """The current node is made when it is first wanted. `make` may give it in some other layout."""
        self._makers[self.builder.node] = make

    def is_waiting(self, index: int) -> bool:
        """Whether giving it a place would take some work."""
        return not self.found(index) and self.nodes[self.origin(index)].primitive not in (INPUT, PARAMETER, ITERATED)

    def found(self, index: int) -> Sharded | None:
        """Its value, if that needs no step: it has a place, or it is only another name for one that has."""
        if index not in self.placed and (order := relabelling(self.nodes, index)) is not None:
            source = self.found(self.nodes[index].inputs[0])
            if source and (layout := source.layout.relabelled(at_rank(self.nodes[index].shape), order)):
                self.placed[index] = replace(source, layout=layout)
        return self.placed.get(index)

    def origin(self, index: int) -> int:
        """The node that this is another name for."""
        while relabelling(self.nodes, index) is not None:
            index = self.nodes[index].inputs[0]
        return index

    def layout_of(self, index: int) -> Layout | None:
        """Where it lies, or where it was last moved to. None while that is still free to choose."""
        if not (home := self.found(index)):
            return None
        shape = at_rank(self.nodes[index].shape)
        moved = [
            each.layout for each in self.versions(index) if each.layout.copies == 1 and -each.layout.minor <= len(shape)
        ]
        return (moved or [home.layout])[-1].with_rank(len(shape))

    def minor_of(self, index: int, assumed: dict[int, int] | None = None) -> int | None:
        """The axis along which lines of its data run already, if there is one."""
        chain: list[tuple[int, int]] = []
        while not (layout := self.layout_of(index)) and index not in (assumed or {}):
            if not self.nodes[index].has(Trait.VIEW) or len(chain) == _LONGEST_CHAIN:
                return None
            source = max(self.nodes[index].inputs, key=lambda each: self.nodes[each].primitive is not CONSTANT)
            chain.append((index, source))
            index = source
        minor = layout.minor if layout else (assumed or {})[index]
        for view, source in reversed(chain):
            if not (through := minor_through(self.nodes[view], self.nodes[source].shape, minor)):
                return None
            minor = through
        return minor

    def may_replicate(self, index: int) -> bool:
        node = self.nodes[index := self.origin(index)]
        if node.primitive is ITERATED:
            return index not in self.placed and all(map(self.may_replicate, node.inputs))
        return index not in self.placed and node.op in self.strategy.replicated

    def near(self, index: int, layout: Layout, single_copy: bool = False) -> Sharded:
        """A node's value. If it has no place yet, it gets `layout`, or else one copy on that layout's tiles."""
        if value := self.found(index):
            return value
        node = self.nodes[index]
        if -layout.minor > len(at_rank(node.shape)):
            layout = spread(node.shape, self.builder.tiles)
        layout = layout.with_rank(len(at_rank(node.shape)))
        if traced := self.traced_back(index, layout):
            self.near(*traced, single_copy)
            return self.near(index, layout, single_copy)
        is_multicast = node.has(Trait.VIEW) and node.region == self.builder.blocks[-1].scope
        if layout.copies > 1 and (single_copy or not (is_multicast or self.may_replicate(index))):
            layout = subdivide(layout)
        with self.builder.aside(index, node.region):
            self.placed[index] = self._makers.pop(index)(layout)
        return self.placed[index]

    def traced_back(self, index: int, layout: Layout) -> tuple[int, Layout] | None:
        """If a node only renames axes: its unplaced source, and where that must lie for it to be in `layout`."""
        order = relabelling(self.nodes, index)
        if order is None or self.found(source := self.nodes[index].inputs[0]):
            return None
        wanted = layout.relabelled(at_rank(self.nodes[source].shape), inverse(order))
        return (source, wanted) if wanted else None

    def home(self, index: int) -> Sharded:
        """A node's value, for a consumer that does not mind where."""
        shape = self.nodes[index].shape
        return self.found(index) or self.near(index, spread(shape, self.builder.tiles, minor=self.minor_of(index)))

    def fetch(self, wanted: Sequence[tuple[int, Layout]]) -> list[Sharded]:
        """Nodes' values in just these layouts, with one phase of exchange. They must not be changed."""
        sources = []
        for index, layout in wanted:
            home, rank = self.near(index, layout), len(layout.shape)
            versions = (each for each in self.versions(index) if -each.layout.minor <= rank)
            exact = next((each for each in versions if each.layout.with_rank(rank).same_as(layout)), None)
            lying = self.layout_of(index)
            latest = (each for each in self.versions(index) if lying and each.layout.same_as(lying))
            sources.append(exact or next(latest, home))
        own = self.nodes[self.builder.node].operation
        moving = {
            self.label(index) if self.nodes[index].operation != own else "an inner value": None
            for (index, layout), source in zip(wanted, sources, strict=True)
            if not source.layout.with_rank(len(layout.shape)).same_as(layout)
        }
        with self.builder.because(f"rearrange {' and '.join(moving)} for {own}"):
            results = redistribute(
                self.builder, [(each, layout) for each, (_, layout) in zip(sources, wanted, strict=True)]
            )
        for (index, _), source, result in zip(wanted, sources, results, strict=True):
            if result.buffer != source.buffer and (self.builder.roomy or result.layout.copies == 1):
                self._copies.setdefault(index, []).append((self.builder.blocks[-1], result))
        return results

    def versions(self, index: int) -> list[Sharded]:
        """A value that has a place, and then the copies that have been made of it."""
        blocks = [id(block) for block in self.builder.blocks]
        return [self.placed[index], *(value for block, value in self._copies.get(index, ()) if id(block) in blocks)]

    def label(self, index: int) -> str:
        node = self.nodes[self.origin(index)]
        return str(node) if node.name else node.operation

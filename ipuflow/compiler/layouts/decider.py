"""Where each node's value lies while a graph is being decided, and the groups that have been decided so far.

Consumers choose layouts. Many nodes are deferred, and get a layout only when the first consumer asks for one: what the
host sends, views, loop variables, and elementwise work on any of those.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import count
from typing import NamedTuple

import numpy as np

from ipuflow.base.arrays import Ints
from ipuflow.compiler.kernelgen.fusion import Fusion, fuse
from ipuflow.compiler.layouts.decisions import Declaration, Group, Item, PlacedTensor, Rearrangement
from ipuflow.compiler.layouts.host_reshapes import host_reshapes, new_states
from ipuflow.compiler.layouts.relabelling import inverse, minor_through, relabelling
from ipuflow.compiler.plan.spread import SMALLEST_SHARD, spread, subdivide
from ipuflow.compiler.strategy import Strategy
from ipuflow.ir.nodes import BACKWARD, FORWARD, RECOMPUTE, UPDATING, Computation
from ipuflow.ir.primitive import Trait
from ipuflow.ir.primitives.control import ITERATED, PASS_RESULT, READ, ROW, VARIABLE
from ipuflow.ir.primitives.creation import CONSTANT
from ipuflow.target import memory
from ipuflow.target.layout import Layout, at_rank

_CROWDED = 0.65  # of memory. If what the host sends takes more, it has no copies
_LONGEST_CHAIN = 32  # of views that are followed back for a hint
# How much code a node adds. A gradient's many small nodes fuse, and an optimiser's share a few kernels.
_CODE_SHARES = {FORWARD: 1.0, RECOMPUTE: 0.5, BACKWARD: 0.5, UPDATING: 0.0}


@dataclass
class _OpenRegion:
    node: int
    items: list[Item] = field(default_factory=list)
    # By node. They are good only inside this region.
    copies: dict[int, list[PlacedTensor]] = field(default_factory=dict)


class Sent(NamedTuple):
    """Where the host puts an input or a parameter, in the shape in which the chip reads it."""

    value: PlacedTensor
    rows: int = 1  # as in `HostValue`


class Decider:
    def __init__(
        self,
        computation: Computation,
        tiles: int,
        strategy: Strategy,
        place_deferred: Callable[["Decider", int, Layout], PlacedTensor],
        variable_layouts: Mapping[int, Layout] | None = None,
    ) -> None:
        """`place_deferred` decides a deferred node, given the layout that is wanted. It may choose another."""
        self.computation = computation
        self.nodes = computation.nodes
        self.tiles = tiles
        self.strategy = strategy
        self.fusions = fuse(computation)
        self.loaded_by: dict[int, list[int]] = {}  # by node: the ends of the fusions that load it
        for root, fusion in self.fusions.items():
            for leaf in fusion.leaves:
                self.loaded_by.setdefault(leaf, []).append(root)
        self.host_reshapes = host_reshapes(computation)
        self.new_states = new_states(computation)
        self.host_bytes = sum(
            node.nbytes
            for index, node in enumerate(self.nodes)
            if node.has(Trait.FROM_HOST | Trait.RESIDENT) and not node.inputs and index not in self.new_states
        )
        # What a training step's loops keep is stored for as long, and leaves products as little room.
        self.kept_bytes = sum(node.nbytes for node in self.nodes if node.primitive is PASS_RESULT)
        self.operator_count = sum(_CODE_SHARES[node.phase] for node in self.nodes if node.inputs)
        product_sizes = (math.prod(node.shape) for node in self.nodes if node.has(Trait.PRODUCT))
        self.largest_product = max(product_sizes, default=0)  # in elements of its result
        self.is_crowded = self.host_bytes > _CROWDED * tiles * memory.SIZE
        self.placed: dict[int, PlacedTensor] = {}  # by node
        self.sent: dict[int, Sent] = {}  # by input or parameter
        self.declarations: dict[int, Declaration] = {}  # by storage
        self.may_alias: dict[int, set[int]] = {}  # by storage: others that lowering may find to be the same memory
        self.variable_layouts = variable_layouts or {}  # by node: those that are settled beforehand
        self.left_in: dict[int, Layout] = {}  # by variable: where its next value is made, if that is elsewhere
        self._place_deferred = place_deferred
        self._storages = count()
        self._copies_taken: Counter[bytes] = Counter()  # by the tiles of a layout that stored tensors have wanted
        self._open: list[_OpenRegion] = []  # outermost first

    # What has been decided.

    def found(self, index: int) -> PlacedTensor | None:
        """Its value, if that needs no work: it has a place, or it is only another name for one that has."""
        if index in self.placed:
            return self.placed[index]
        node = self.nodes[index]
        if node.primitive is READ:
            value = self.found(node.inputs[0])
        elif (order := relabelling(self.nodes, index)) is not None and (source := self.found(node.inputs[0])):
            layout = source.layout.relabelled(at_rank(node.shape), order)
            value = replace(source, layout=layout) if layout else None
        else:
            value = None
        if value:
            self.placed[index] = value
        return value

    def origin(self, index: int) -> int:
        """The node that this is another name for."""
        while self.nodes[index].primitive is READ or relabelling(self.nodes, index) is not None:
            (index,) = self.nodes[index].inputs
        return index

    def needs_work(self, index: int) -> bool:
        """Whether it is deferred, and giving it a place would add work to where it is read."""
        origin = self.nodes[self.origin(index)]
        return not self.found(index) and not origin.has(Trait.FROM_HOST) and origin.primitive not in (ITERATED, ROW)

    def versions(self, index: int) -> list[PlacedTensor]:
        """A value that has a place, and then the copies of it that can be read here."""
        return [self.placed[index], *(copy for region in self._open for copy in region.copies.get(index, ()))]

    def layout_of(self, index: int) -> Layout | None:
        """Where it lies, or where it was last moved to. None while that is still free to choose."""
        if not (home := self.found(index)):
            return None
        rank = len(at_rank(self.nodes[index].shape))
        layouts = [version.layout for version in reversed(self.versions(index))]
        if self.computation.trains:  # a value is transposed for a weight's gradient, and its other readers stay behind
            layouts = [layout for layout in layouts if layout.minor == home.layout.minor]
        latest = next((layout for layout in layouts if layout.copies == 1 and -layout.minor <= rank), home.layout)
        return latest.with_rank(rank)

    def minor_of(self, index: int, assumed: dict[int, int] | None = None) -> int | None:
        """The axis along which lines of its data run already, if there is one. `assumed` gives it for some nodes."""
        assumed = assumed or {}
        chain: list[tuple[int, int]] = []
        while not (layout := self.layout_of(index)) and index not in assumed:
            node = self.nodes[index]
            if not node.has(Trait.VIEW) or len(chain) == _LONGEST_CHAIN:
                return None
            source = max(node.inputs, key=lambda operand: self.nodes[operand].primitive is not CONSTANT)
            chain.append((index, source))
            index = source
        minor = layout.minor if layout else assumed[index]
        for view, source in reversed(chain):
            if not (through := minor_through(self.nodes[view], self.nodes[source].shape, minor)):
                return None
            minor = through
        return minor

    def may_replicate(self, index: int) -> bool:
        """Whether it is deferred, and the host may send it to several tiles."""
        index = self.origin(index)
        node = self.nodes[index]
        if index in self.placed:
            return False
        if node.primitive in (ITERATED, ROW):
            return all(map(self.may_replicate, node.inputs))
        if not node.has(Trait.FROM_HOST) or self.is_crowded:
            return False
        return self.strategy.replicates_parameters if node.has(Trait.RESIDENT) else self.strategy.replicates_inputs

    def resident_bytes(self) -> Ints:
        """By tile, what the parameters and states that have a place take."""
        residents = [index for index, node in enumerate(self.nodes) if node.has(Trait.RESIDENT)]
        values = [self.sent[index].value if index in self.sent else self.placed.get(index) for index in residents]
        total = np.zeros(self.tiles, dtype=np.int64)
        for storage in {value.storage for value in values if value} & self.declarations.keys():
            declared = self.declarations[storage]
            total[declared.first.layout.tiles.ravel()] += declared.count * declared.first.shard_bytes
        return total

    def is_scalar(self, index: int) -> bool:
        return math.prod(self.nodes[index].shape) == 1

    def is_random(self, fusion: Fusion) -> bool:
        """Whether tiles that each computed it would disagree."""
        return any(self.nodes[member].has(Trait.RANDOM) for member in fusion.members)

    def label(self, index: int) -> str:
        node = self.nodes[self.origin(index)]
        return str(node) if node.name else node.operation

    # Getting a node's value.

    def place(self, index: int, layout: Layout) -> PlacedTensor:
        """A node's value. If it is deferred, it gets `layout` if it can, or else one copy on that layout's tiles."""
        if value := self.found(index):
            return value
        node = self.nodes[index]
        rank = len(at_rank(node.shape))
        layout = spread(node.shape, self.tiles) if -layout.minor > rank else layout.with_rank(rank)
        if traced := self.traced_back(index, layout):
            self.place(*traced)
            return self.place(index, layout)
        if layout.copies > 1 and not self._may_have_copies(index):
            layout = self._one_copy(index, layout)
        with self.hoisted_to(node.region):
            if index in self.host_reshapes.sent:
                self.send(index, self.declare(self.host_reshapes.sent[index], "value", layout, is_sent=True))
            else:
                self.placed[index] = self._place_deferred(self, index, layout)
        return self.placed[index]

    def _one_copy(self, index: int, layout: Layout) -> Layout:
        """On some of the layout's tiles. Stored tensors that want the same ones take turns, so that none fills up."""
        node = self.nodes[index]
        if not node.has(Trait.RESIDENT) and node.primitive is not ITERATED:
            return subdivide(layout)
        smallest = max(1, SMALLEST_SHARD // max(1, len(node.inputs)))  # a loop has a shard for each pass
        one_copy = subdivide(layout, smallest)
        tiles = layout.tiles.tobytes()
        taken = self._copies_taken[tiles]
        self._copies_taken[tiles] += one_copy.tiles.size * layout.copies // layout.tiles.size
        return subdivide(replace(layout, tiles=np.roll(layout.tiles, -taken, axis=-1)), smallest) if taken else one_copy

    def _may_have_copies(self, index: int) -> bool:
        """The host can make copies, and so can a view's multicast, unless they would outlive this region.

        A scalar, and what is made from scalars alone, is computed by every tile that needs it.
        """
        node = self.nodes[index]
        if node.primitive is VARIABLE:
            return self.is_scalar(index)
        if (fusion := self.fusions.get(index)) and not self.is_random(fusion):
            return all(map(self.is_scalar, fusion.leaves)) and self.strategy.is_roomy
        is_local_view = node.has(Trait.VIEW) and bool(self._open) and node.region == self._open[-1].node
        if index in self.host_reshapes.sent:
            return self.may_replicate(self.host_reshapes.sent[index]) and (is_local_view or self.may_replicate(index))
        return is_local_view or self.may_replicate(index)

    def place_anywhere(self, index: int) -> PlacedTensor:
        """A node's value, for a consumer that does not mind where it lies."""
        shape = self.nodes[index].shape
        return self.found(index) or self.place(index, spread(shape, self.tiles, minor=self.minor_of(index)))

    def traced_back(self, index: int, layout: Layout) -> tuple[int, Layout] | None:
        """If a node is another name for a deferred one: that one, and where it must lie for this to be in `layout`."""
        node = self.nodes[index]
        if node.primitive is READ:
            return node.inputs[0], layout
        order = relabelling(self.nodes, index)
        if order is None or self.found(source := node.inputs[0]):
            return None
        origin = self.origin(source)
        is_gathered = self.nodes[origin].has(Trait.VIEW) and origin not in self.host_reshapes.sent
        if is_gathered and self.computation.consumers[source] == [index]:  # one gather can make both
            return None
        wanted = layout.relabelled(at_rank(self.nodes[source].shape), inverse(order))
        return (source, wanted) if wanted else None

    def send(self, index: int, value: PlacedTensor) -> None:
        """Have the host put a node's value there. The node must be one of `host_reshapes.sent`."""
        self.placed[index] = value
        self.sent[self.host_reshapes.sent[index]] = Sent(value)

    def fetch(self, reader: int, wanted: Sequence[tuple[int, Layout]], cause: str = "") -> list[PlacedTensor]:
        """Nodes' values in just these layouts, with one phase of exchange. They must not be changed."""
        sources = [self._best_version(index, layout) for index, layout in wanted]
        operation = self.nodes[reader].operation
        moving = {
            "an inner value" if self.nodes[index].operation == operation else self.label(index): None
            for (index, layout), source in zip(wanted, sources, strict=True)
            if not _lies_in(source, layout)
        }
        results = self.rearrange(
            reader,
            [(source, layout) for source, (_, layout) in zip(sources, wanted, strict=True)],
            cause or f"rearrange {' and '.join(moving)} for {operation}",
        )
        for (index, _), source, result in zip(wanted, sources, results, strict=True):
            is_affordable = self.strategy.is_roomy or result.layout.copies == 1 or self.is_scalar(index)
            if result.storage != source.storage and is_affordable:
                self._open[-1].copies.setdefault(index, []).append(result)
        return results

    def _best_version(self, index: int, layout: Layout) -> PlacedTensor:
        """One that is in this layout already, or else the one that was moved last."""
        home = self.place(index, layout)
        versions = self.versions(index)
        if self.is_scalar(index):  # its one line may be taken to run along any axis
            turned = (replace(version.layout.with_rank(len(layout.shape)), minor=layout.minor) for version in versions)
            versions = [replace(version, layout=new) for version, new in zip(versions, turned, strict=True)]
            home = versions[0]
        if exact := next((version for version in versions if _lies_in(version, layout)), None):
            return exact
        latest = self.layout_of(index)
        return next((version for version in versions if latest and version.layout.same_as(latest)), home)

    # Adding to the decisions.

    def rearrange(
        self, reader: int, wanted: Sequence[tuple[PlacedTensor, Layout]], cause: str = ""
    ) -> list[PlacedTensor]:
        """Each value in the layout that is wanted of it. Only those that lie otherwise are copied."""
        moving = [(value, layout) for value, layout in wanted if not _lies_in(value, layout)]
        results = [self.new_value(layout, value.dtype) for value, layout in moving]
        if moving:
            operands, layouts = zip(*moving, strict=True)
            self.add(Group(Rearrangement(layouts), operands, tuple(results), reader, cause))
        moved = iter(results)
        return [replace(value, layout=layout) if _lies_in(value, layout) else next(moved) for value, layout in wanted]

    def compute(
        self,
        index: int,
        work: object,
        operands: Sequence[PlacedTensor],
        layout: Layout,
        *,
        cause: str = "",
        note: str = "",
    ) -> PlacedTensor:
        """Add a group with one result, which has this layout and the node's dtype."""
        result = self.new_value(layout, self.nodes[index].dtype)
        self.add(Group(work, tuple(operands), (result,), index, cause, note))
        return result

    def declare(self, index: int, role: str, layout: Layout, count: int = 1, is_sent: bool = False) -> PlacedTensor:
        """New storage for `count` tensors of a node's dtype, end to end. It gives the first."""
        first = self.new_value(layout, self.nodes[index].dtype)
        self.declarations[first.storage] = Declaration(index, role, first, count, is_sent)
        return first

    def new_value(self, layout: Layout, dtype: str) -> PlacedTensor:
        return PlacedTensor(next(self._storages), layout, dtype)

    def add(self, item: Item) -> None:
        self._open[-1].items.append(item)

    @property
    def loop_depth(self) -> int:
        """Of the innermost open loop. The outermost has 0."""
        return sum(self.nodes[region.node].has(Trait.LOOP) for region in self._open) - 1

    @contextmanager
    def region(self, index: int) -> Iterator[list[Item]]:
        """What is added in here goes into the list that it gives."""
        self._open.append(_OpenRegion(index))
        yield self._open[-1].items
        self._open.pop()

    @contextmanager
    def hoisted_to(self, region: int) -> Iterator[None]:
        """What is added in here goes into an open region, ahead of any loop or branch that has been opened in it."""
        regions = self._open
        numbers = [region.node for region in regions]
        if region in numbers:
            self._open = regions[: numbers.index(region) + 1]
        yield
        self._open = regions


def _lies_in(value: PlacedTensor, layout: Layout) -> bool:
    """Whether each tile of `layout` has its shard already. Other tiles may have copies too."""
    rank = len(layout.shape)
    return -value.layout.minor <= rank and value.layout.with_rank(rank).covers(layout)

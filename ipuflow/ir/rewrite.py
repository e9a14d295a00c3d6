"""The rewriter, on which every pass is written. It replays a computation into a new one.

A pass says only what it changes. Whatever it emits for a node gets that node's region and operation, and so its scope
and source line. Nodes that nothing needs any longer are dropped at the end.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from ipuflow.ir.builder import Builder, V
from ipuflow.ir.nodes import ROOT, Computation
from ipuflow.ir.primitive import Trait


class Rewriter(Builder[V]):
    def __init__(self, old: Computation, value_class: type[V]) -> None:
        super().__init__(value_class)
        self.old = old
        self.values: dict[int, V] = {}  # what each old node has become
        self.regions = {ROOT: ROOT}  # where the nodes of each old region go

    def inputs(self, index: int) -> list[V]:
        """What the inputs of an old node have become."""
        return [self.values[source] for source in self.old.nodes[index].inputs]

    @contextmanager
    def in_place_of(self, index: int) -> Iterator[None]:
        """What is emitted in here has the region and the operation of an old node."""
        node, before = self.old.nodes[index], self.operation
        self.operation = node.operation
        with self.inside(self.regions[node.region]):
            yield
        self.operation = before

    def copy(self, index: int, inputs: Sequence[V] | None = None, options: Any = None) -> V:
        """Emit an old node again, perhaps with other inputs or options. Its type is inferred anew."""
        node = self.old.nodes[index]
        inputs = self.inputs(index) if inputs is None else inputs
        if node.has(Trait.ASSIGNMENT) and inputs[0].node.has(Trait.VIEW):  # it would be dropped as unneeded
            raise ValueError(f"a pass has made {node.op} write to a view, and not to a variable")
        copied = self.emit(node.primitive, inputs, node.options if options is None else options)
        if node.has(Trait.REGION):
            self.regions[index] = copied.index
        return copied

    def keep(self, index: int) -> None:
        """Carry an old node over as it is."""
        with self.in_place_of(index):
            self.values[index] = self.copy(index)


def rewrite(
    computation: Computation,
    value_class: type[V],
    rule: Callable[[Rewriter[V], int], V | None],
    order: Iterable[int] | None = None,
) -> Computation:
    """Give `rule` the number of each node in turn. It emits the node's replacement, or returns None to keep the node.

    `order` may move nodes, or leave out some that no other needs.
    """
    rewriter = Rewriter(computation, value_class)
    for index in range(len(computation.nodes)) if order is None else order:
        with rewriter.in_place_of(index):
            replacement = rule(rewriter, index)
            rewriter.values[index] = rewriter.copy(index) if replacement is None else replacement
    return rewriter.finish()

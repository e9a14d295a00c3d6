"""Where each node's value lies while a graph is being lowered."""

from dataclasses import replace

from ipuflow.compiler.builder import Builder
from ipuflow.compiler.plan import Sharded
from ipuflow.compiler.spread import subdivide
from ipuflow.compiler.strategy import Strategy
from ipuflow.graph.nodes import Computation
from ipuflow.layout import Layout


class Values:
    """A tensor from the host has no layout until its first consumer chooses one."""

    def __init__(self, computation: Computation, builder: Builder, strategy: Strategy) -> None:
        self.nodes, self.builder, self.strategy = computation.nodes, builder, strategy
        self.placed: dict[int, Sharded] = {}
        self.host_bytes = sum(node.nbytes for node in self.nodes if node.from_host)

    def may_replicate(self, index: int) -> bool:
        return index not in self.placed and self.nodes[index].op in self.strategy.replicated

    def near(self, index: int, layout: Layout, single_copy: bool = False) -> Sharded:
        """A node's value. If it has no place yet, it gets `layout`, or else one copy on that layout's tiles."""
        if index not in self.placed:
            if layout.copies > 1 and (single_copy or not self.may_replicate(index)):
                layout = subdivide(layout)
            consumer, self.builder.node = self.builder.node, index
            value = self.builder.allocate("value", layout, self.nodes[index].dtype)
            self.placed[index], self.builder.node = replace(value, zero_padded=True), consumer
        return self.placed[index]

"""Writing collectives as streams to and from the host, which only moves the bytes, and arithmetic on the cards.

All replicas run one program on the same rows in the same order, so the sums that they make are the same bytes.
"""

from collections.abc import Iterator
from dataclasses import replace

from ipuflow import ops
from ipuflow.base.arrays import ceil_div, round_up
from ipuflow.base.text import counted
from ipuflow.formats.cards.wiring import Collective, Pattern
from ipuflow.graph.tensor import Tensor
from ipuflow.ir.builder import Builder
from ipuflow.ir.errors import GraphError
from ipuflow.ir.nodes import ROOT, Computation, Node
from ipuflow.ir.primitives.collectives import ALL_GATHER, ALL_REDUCE, COLLECTIVES, REDUCE_SCATTER, REPLICA_INDEX
from ipuflow.ir.primitives.control import Named
from ipuflow.ir.primitives.host import PARAMETER, RECEIVE, SEND, Parameter, Receive
from ipuflow.ir.rewrite import Rewriter, rewrite
from ipuflow.ir.traced import TracedGraph
from ipuflow.ir.types import Shape
from ipuflow.ops.operands import constant
from ipuflow.target.layout import LINE

# Up to this many bytes of all the replicas together, a second round would cost more time and code than it saves.
_MOST_GATHERED = 64 << 10


def check_replicas(traced: TracedGraph, replicas: int) -> None:
    """Refuse a collective that was written for another number of replicas."""
    nodes = traced.computation.nodes
    for node, source in zip(nodes, traced.sources, strict=True):
        if node.primitive is ALL_GATHER:
            rows = node.shape[0]
        elif node.primitive is REDUCE_SCATTER:
            rows = nodes[node.inputs[0]].shape[0]
        else:
            continue
        if rows != replicas:
            raise GraphError(
                f"{source}: {node.op} has a first axis of {rows:,}, and the pipeline has "
                f"{counted(replicas, 'replica')}; give it a row for each replica, or use Pipeline(g, replicas={rows})"
            )


def combined(rows: Tensor, op: str) -> Tensor:
    """The reduction over the replicas, given a row from each."""
    return {"sum": ops.sum, "mean": ops.mean, "max": ops.max, "min": ops.min}[op](rows, 0)


def without_collectives(traced: TracedGraph) -> TracedGraph:
    """For a graph that has one replica."""
    check_replicas(traced, 1)

    def rule(rewriter: Rewriter[Tensor], index: int) -> Tensor | None:
        node = rewriter.old.nodes[index]
        if node.primitive is REPLICA_INDEX:
            return constant(rewriter, 0, "int32")
        return ops.reshape(rewriter.inputs(index)[0], node.shape) if node.primitive in COLLECTIVES else None

    return replace(traced, computation=rewrite(traced.computation, Tensor, rule))


class Expansion:
    """One card's graph, with streams in place of its collectives. `names` gives unused names for the streams.

    The replica's number is the parameter `index_name`, so that all replicas share one package.
    """

    def __init__(self, graph: Computation, card: int, replicas: int, index_name: str, names: Iterator[str]) -> None:
        self._card = card
        self._replicas = replicas
        self._index_name = index_name
        self._index: Tensor | None = None
        self._names = names
        self.collectives: list[Collective] = []
        self.computation = rewrite(graph, Tensor, self._rule)

    def _rule(self, rewriter: Rewriter[Tensor], index: int) -> Tensor | None:
        node = rewriter.old.nodes[index]
        if node.primitive is REPLICA_INDEX:
            if self._index is None:
                self._index = rewriter.emit(PARAMETER, (), Parameter(self._index_name, (), "int32"), ROOT)
            return self._index
        if node.primitive not in COLLECTIVES:
            return None
        (x,) = rewriter.inputs(index)
        if node.primitive is ALL_REDUCE:
            return self._all_reduce(node, x)
        if node.primitive is ALL_GATHER:
            return self._exchange(node, "gather", x, node.shape)
        return combined(self._exchange(node, "scatter", x, x.shape), node.options.op)

    def _all_reduce(self, node: Node, x: Tensor) -> Tensor:
        replicas = self._replicas
        if replicas * node.nbytes <= _MOST_GATHERED:
            all_rows = self._exchange(node, "gather", x, (replicas, int(x.size)))
            return ops.reshape(combined(all_rows, node.options.op), x.shape)
        # Each replica makes its share of the sums, and then all collect the shares.
        share = round_up(ceil_div(x.size, replicas), LINE)
        sums = combined(self._exchange(node, "scatter", x, (replicas, share)), node.options.op)
        return self._exchange(node, "gather", sums, x.shape)

    def _exchange(self, node: Node, pattern: Pattern, x: Tensor, shape: Shape) -> Tensor:
        collective = Collective(self._card, pattern, next(self._names), next(self._names), shape, node.operation)
        self.collectives.append(collective)
        builder: Builder[Tensor] = x.builder
        builder.emit(SEND, [x], Named(collective.sent))
        return builder.emit(RECEIVE, (), Receive(collective.received, shape, x.dtype.name, host_shape=shape))

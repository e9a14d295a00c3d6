"""All the replicas of a graph as one graph, which NumPy can evaluate to check them. It is never compiled.

Its inputs, its outputs and its states have a first axis for the replicas, and its collectives are plain reductions.
"""

from dataclasses import replace

from ipuflow.graph.tensor import Tensor
from ipuflow.ir.nodes import ROOT, Computation
from ipuflow.ir.primitive import Trait
from ipuflow.ir.primitives.collectives import ALL_GATHER, ALL_REDUCE, COLLECTIVES, REPLICA_INDEX
from ipuflow.ir.primitives.control import ENTRY, STATE, TEST, UPDATE
from ipuflow.ir.primitives.host import INPUT, OUTPUT, SEND
from ipuflow.ir.primitives.views import CONCATENATE, Concatenate
from ipuflow.ir.rewrite import Rewriter
from ipuflow.ops.movement import reshaped, sliced
from ipuflow.ops.operands import constant, emit
from ipuflow.passes.cards.collectives import combined
from ipuflow.passes.cards.loops import inside
from ipuflow.passes.inline import inline_calls


def replicated(computation: Computation, replicas: int) -> Computation:
    """What the replicas send on streams is left out."""
    return _Replicator(inline_calls(computation), replicas).finish()


def _stacked(rows: list[Tensor]) -> Tensor:
    """`ops.stack`, for any number of axes."""
    return emit(CONCATENATE, [reshaped(row, (1, *row.shape)) for row in rows], Concatenate(0))


def _row(x: Tensor, number: int) -> Tensor:
    return reshaped(sliced(x, 0, range(number, number + 1)), x.shape[1:])


class _Replicator:
    def __init__(self, old: Computation, replicas: int) -> None:
        self._old = old
        self._rewriter = Rewriter(old, Tensor)
        self._replicas = range(replicas)
        self._copies: dict[tuple[int, int], Tensor] = {}  # by old node and replica
        self._states: dict[int, Tensor] = {}
        for index in old.children[ROOT]:
            self._together(index)

    def finish(self) -> Computation:
        return self._rewriter.finish()

    def _operands(self, index: int, replica: int) -> list[Tensor]:
        return [self._copies[source, replica] for source in self._old.nodes[index].inputs]

    def _together(self, index: int) -> None:
        """A node for all replicas. They take the same way through a loop or a branch that has a collective."""
        old = self._old
        rewriter = self._rewriter
        node = old.nodes[index]
        has_collective = any(old.nodes[inner].primitive in COLLECTIVES for inner in inside(old, index))
        if node.primitive is ENTRY or node.primitive is TEST or has_collective:
            with rewriter.in_place_of(index):
                rewriter.copy(index, self._operands(index, 0))
            for child in old.children[index]:
                self._together(child)
        elif (shared := self._shared(index)) is not None:
            self._copies |= {(index, replica): value for replica, value in enumerate(shared)}
        else:
            for replica in self._replicas:
                for inner in (index, *inside(old, index)):
                    self._apart(inner, replica)

    def _apart(self, index: int, replica: int) -> None:
        if self._old.nodes[index].primitive is not SEND:
            with self._rewriter.in_place_of(index):
                self._copies[index, replica] = self._rewriter.copy(index, self._operands(index, replica))

    def _shared(self, index: int) -> list[Tensor] | None:
        """Each replica's value of a node that they do not each have a plain copy of."""
        rewriter = self._rewriter
        replicas = self._replicas
        node = self._old.nodes[index]
        if node.primitive not in (INPUT, OUTPUT, UPDATE, *COLLECTIVES) and not node.has(Trait.RESIDENT):
            return None
        with rewriter.in_place_of(index):
            rows = [_stacked([self._copies[source, replica] for replica in replicas]) for source in node.inputs]
            if node.primitive in (INPUT, STATE):
                whole = rewriter.copy(index, rows, replace(node.options, shape=(len(replicas), *node.shape)))
                self._states[index] = whole
                return [_row(whole, replica) for replica in replicas]
            if node.primitive is UPDATE:
                return [rewriter.copy(index, [self._states[node.inputs[0]], rows[1]])]
            if node.primitive is REPLICA_INDEX:
                return [constant(rewriter, replica, "int32") for replica in replicas]
            if node.primitive is ALL_GATHER:
                return rows * len(replicas)
            if node.primitive not in COLLECTIVES:
                return [rewriter.copy(index, rows)] * len(replicas)
            total = combined(rows[0], node.options.op)
            return [total if node.primitive is ALL_REDUCE else _row(total, replica) for replica in replicas]

"""A few nodes, cut out of a graph, so that the work on them does not depend on where in a graph they are."""

from collections.abc import Sequence
from dataclasses import dataclass

from ipuflow.ir.nodes import Node
from ipuflow.ir.types import TensorType


@dataclass(frozen=True)
class Fragment:
    """Values are numbered through the operands and then the members. The last is the result."""

    operands: tuple[TensorType, ...]
    members: tuple[Node, ...]  # producers first

    def dtype(self, number: int) -> str:
        values: tuple[TensorType | Node, ...] = (*self.operands, *self.members)
        return values[number].dtype

    @property
    def result_dtype(self) -> str:
        return self.dtype(-1)

    def __str__(self) -> str:
        return " ".join(node.op for node in self.members)


def cut_out(nodes: Sequence[Node], operands: Sequence[int], members: Sequence[int]) -> Fragment:
    """The members must read nothing but the operands and each other."""
    numbers = {index: number for number, index in enumerate((*operands, *members))}

    def renumbered(node: Node) -> Node:
        return Node(node.op, tuple(numbers[index] for index in node.inputs), node.type, node.options)

    return Fragment(
        tuple(TensorType(nodes[index].shape, nodes[index].dtype) for index in operands),
        tuple(renumbered(nodes[index]) for index in members),
    )

"""`Builder` collects typed nodes, and gives a `Value` for each."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Generic, Self, TypeVar

import numpy as np

from ipuflow.ir.nodes import ROOT, Computation, Node
from ipuflow.ir.ordering import arrange, live_nodes
from ipuflow.ir.primitive import Primitive
from ipuflow.ir.types import Shape
from ipuflow.target.dtypes import numpy_dtype


class Value:
    """A node that is being built, as an operand for further nodes."""

    def __init__(self, builder: "Builder[Any]", index: int) -> None:
        self._builder = builder
        self.index = index

    @property
    def builder(self) -> "Builder[Self]":
        return self._builder

    @property
    def node(self) -> Node:
        return self.builder.nodes[self.index]

    @property
    def shape(self) -> Shape:
        return self.node.shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        return numpy_dtype(self.node.dtype)


# `Value`, or a subclass such as the user's `Tensor`. Operators give the same class that they are given.
V = TypeVar("V", bound=Value)


class Builder(Generic[V]):
    def __init__(self, value_class: type[V]) -> None:
        self.nodes: list[Node] = []
        self.open_regions = [ROOT]  # outermost first
        self.operation = ""  # of the nodes that are added now
        self._value_class = value_class

    def value(self, index: int) -> V:
        return self._value_class(self, index)

    def emit(self, primitive: Primitive, inputs: Sequence[V] = (), options: Any = None, region: int | None = None) -> V:
        """Add a node, with the type that its primitive infers. It goes in the innermost open region by default."""
        for operand in inputs:
            self.require_readable(primitive.name, operand)
        options = primitive.options() if options is None else options
        type_ = primitive.infer(options, *(operand.node.type for operand in inputs))
        region = self.open_regions[-1] if region is None else region
        indices = tuple(operand.index for operand in inputs)
        self.nodes.append(Node(primitive.name, indices, type_, options, region, self.operation_for(primitive)))
        return self.value(len(self.nodes) - 1)

    @contextmanager
    def inside(self, region: int) -> Iterator[None]:
        self.open_regions.append(region)
        try:
            yield
        finally:
            self.open_regions.pop()

    @contextmanager
    def nested(self, region: Value) -> Iterator[None]:
        """Build the body of a loop, a branch or a call."""
        with self.inside(region.index):
            yield

    def operation_for(self, primitive: Primitive) -> str:
        """The operation that a new node belongs to."""
        return self.operation

    def require_readable(self, reader: str, operand: Value) -> None:
        """Raise if a new node may not read `operand`. What a pass builds is left to the verifier."""

    def finish(self) -> Computation:
        """The nodes that are needed."""
        return arrange(self.nodes, live_nodes(self.nodes))

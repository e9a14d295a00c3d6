"""Nodes that talk to the host in the middle of a call. They run in the order in which they were made."""

import operator
from typing import TYPE_CHECKING, Any

import numpy as np

from ipuflow.graph.mistakes import mistake
from ipuflow.graph.nodes import Node, Shape
from ipuflow.graph.tensor import Tensor, _apply

if TYPE_CHECKING:
    from ipuflow.graph.graph import Graph

_MOST_ROWS = 2**31 - 1


def receive(graph: "Graph", name: str, shape: Shape, dtype: str) -> Tensor:
    _open_stream(graph, name, f"receives {dtype} of shape {shape}")
    return graph._add(Node("receive", (), shape, dtype, {"name": name, "sizes": shape}, has_effect=True))


def send(graph: "Graph", name: str, tensor: Tensor) -> None:
    inputs = graph._indices("send", tensor)
    _open_stream(graph, name, f"sends {tensor.dtype} of shape {tensor.shape}")
    graph._add(Node("send", inputs, options={"name": name}, has_effect=True))


def _open_stream(graph: "Graph", name: str, use: str) -> None:
    if not isinstance(name, str) or name not in graph._streams:
        graph._claim(name)
    if (first := graph._streams.setdefault(name, use)) != use:
        raise mistake(f'stream "{name}" {first} at {graph._claimed[name]}, and here it {use}; use another name')


def report(graph: "Graph", kind: str, text: str, tensor: Tensor) -> None:
    graph._add(Node(kind, graph._indices(kind, tensor), options={"name": text}, has_effect=True))


def checked_text(what: str, text: object) -> str:
    if not isinstance(text, str) or not text.isprintable():
        raise mistake(f"{what} must be a line of printable text, not {text!r:.40}")
    return text


def assert_true(graph: "Graph", condition: Tensor, message: str) -> None:
    """The host is only called if it fails, so that a loop can afford it."""
    graph._indices("assert_true", condition)
    if condition.dtype != bool:
        raise mistake(f"assert_true needs a bool tensor, not {condition.dtype}; compare it first, as in x >= 0")
    fails = ~condition if condition.size == 1 else _apply("min", condition.astype("int32")) == 0
    with graph._region(Node("if", (fails._index,), options={"when": True})):
        report(graph, "assert", message, condition)


class HostBuffer:
    """An array in the host's memory, whose rows a program reads and writes. It is `session.buffers[name]`."""

    def __init__(self, graph: "Graph", name: str, shape: Shape, dtype: str) -> None:
        if not shape or shape[0] > _MOST_ROWS:
            raise mistake(f'host buffer "{name}" has shape {shape}; give it a first axis of up to {_MOST_ROWS:,} rows')
        graph._claim(name)
        self._graph, self._options = graph, {"name": name, "buffer": (shape, dtype)}
        self.name, self.shape, self.dtype = name, shape, np.dtype(dtype)

    def __repr__(self) -> str:
        return f'HostBuffer("{self.name}", {self.shape}, {self.dtype})'

    def read(self, start: int | Tensor, rows: int) -> Tensor:
        """`buffer[start : start + rows]`. `start` is a number or an int32 scalar."""
        if not hasattr(rows, "__index__") or operator.index(rows) < 1:
            raise mistake(f"read needs a whole number of rows, 1 or more, not {rows!r:.40}")
        shape = (operator.index(rows), *self.shape[1:])
        inputs, first = self._start("read", start, shape[0])
        options = self._options | {"first": first, "sizes": shape}
        return self._graph._add(Node("read_rows", inputs, shape, self.dtype.name, options))

    def write(self, start: int | Tensor, tensor: Tensor) -> None:
        """`buffer[start : start + len(tensor)] = tensor`."""
        value = self._graph._indices("write", tensor)
        if (tensor.ndim, tensor.shape[1:], tensor.dtype) != (len(self.shape), self.shape[1:], self.dtype):
            raise mistake(
                f'host buffer "{self.name}" is {self.dtype} of shape {self.shape}, and cannot take rows that are '
                f"{tensor.dtype} of shape {tensor.shape}; make all but the first size agree"
            )
        inputs, first = self._start("write", start, tensor.shape[0])
        self._graph._add(Node("write_rows", value + inputs, options=self._options | {"first": first}, has_effect=True))

    def _start(self, verb: str, start: Any, rows: int) -> tuple[tuple[int, ...], int]:
        """The node that says where the rows begin, if there is one, and a number to add."""
        if isinstance(start, Tensor) and (start.size, start.dtype.name) == (1, "int32"):
            return self._graph._indices(verb, start), self._within(verb, 0, rows)
        if not hasattr(start, "__index__"):
            raise mistake(f"{verb} needs a whole number or one int32 as its start, not {start!r:.60}")
        return (), self._within(verb, operator.index(start), rows)

    def _within(self, verb: str, first: int, rows: int) -> int:
        if not 0 <= first <= self.shape[0] - rows:
            raise mistake(
                f'cannot {verb} rows {first:,} to {first + rows - 1:,} of host buffer "{self.name}", '
                f"which has {self.shape[0]:,}; keep within it"
            )
        return first

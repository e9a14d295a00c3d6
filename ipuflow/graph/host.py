"""Tracing what talks to the host in the middle of a call: streams, host buffers, prints and assertions."""

import operator
from typing import Any

import numpy as np

from ipuflow import ops
from ipuflow.base.arguments import whole_number
from ipuflow.graph.control import checked_tensors
from ipuflow.graph.tensor import Tensor
from ipuflow.graph.tracer import Tracer
from ipuflow.ir.errors import graph_error
from ipuflow.ir.nodes import ROOT
from ipuflow.ir.primitives.control import IF, If, Named
from ipuflow.ir.primitives.host import (
    ASSERT,
    HOST_BUFFER,
    PRINT,
    READ_ROWS,
    RECEIVE,
    SEND,
    WRITE_ROWS,
    DeclareBuffer,
    ReadRows,
    Receive,
    WriteRows,
)
from ipuflow.ir.types import Shape, TensorType
from ipuflow.ops.operator import operation

_MOST_ROWS = 2**31 - 1


def receive(tracer: Tracer, name: str, shape: Shape, dtype: str) -> Tensor:
    _open_stream(tracer, name, f"receives {dtype} of shape {shape}")
    return tracer.emit(RECEIVE, (), Receive(name, shape, dtype, host_shape=shape))


def send(tracer: Tracer, name: str, tensor: Tensor) -> None:
    checked_tensors(tracer, "send", [tensor])
    _open_stream(tracer, name, f"sends {tensor.dtype} of shape {tensor.shape}")
    tracer.emit(SEND, [tensor], Named(name))


def _open_stream(tracer: Tracer, name: str, use: str) -> None:
    if not isinstance(name, str) or name not in tracer.stream_uses:
        tracer.claim(name)
    first_use = tracer.stream_uses.setdefault(name, use)
    if first_use != use:
        raise graph_error(
            f'stream "{name}" {first_use} at {tracer.name_sources[name]}, and here it {use}; use another name'
        )


def checked_text(what: str, text: object) -> str:
    if not isinstance(text, str) or not text.isprintable():
        raise graph_error(f"{what} must be a line of printable text, not {text!r:.40}")
    return text


def print_tensor(tracer: Tracer, label: str, tensor: Tensor) -> None:
    tracer.emit(PRINT, checked_tensors(tracer, "print", [tensor]), Named(label))


def assert_true(tracer: Tracer, condition: Tensor, message: str) -> None:
    """The host is only called if it fails, so that a loop can afford it."""
    checked_tensors(tracer, "assert_true", [condition])
    if condition.dtype != bool:
        raise graph_error(f"assert_true needs a bool tensor, not {condition.dtype}; compare it first, as in x >= 0")
    with operation("assert"):
        fails = ~condition if condition.size == 1 else ops.min(condition.astype("int32")) == 0
        with tracer.nested(tracer.emit(IF, [fails], If(when=True))):
            tracer.emit(ASSERT, [condition], Named(message))


class HostBuffer:
    """An array in the host's memory, whose rows a program reads and writes. It is `session.buffers[name]`."""

    def __init__(self, tracer: Tracer, name: str, shape: Shape, dtype: str) -> None:
        if not shape or shape[0] > _MOST_ROWS:
            raise graph_error(
                f'host buffer "{name}" has shape {shape}; give it a first axis of up to {_MOST_ROWS:,} rows'
            )
        tracer.claim(name)
        self.name = name
        self.shape = shape
        self.dtype = np.dtype(dtype)
        self._tracer = tracer
        self._type = TensorType(shape, dtype)
        tracer.emit(HOST_BUFFER, (), DeclareBuffer(name, self._type), region=ROOT)

    def __repr__(self) -> str:
        return f'HostBuffer("{self.name}", {self.shape}, {self.dtype})'

    def read(self, start: int | Tensor, rows: int) -> Tensor:
        """`buffer[start : start + rows]`. `start` is a number or an int32 scalar."""
        rows = whole_number("read's number of rows", rows, least=1, error=graph_error)
        shape = (rows, *self.shape[1:])
        inputs, first = self._start("read", start, rows)
        return self._tracer.emit(READ_ROWS, inputs, ReadRows(self.name, self._type, first, shape, host_shape=shape))

    def write(self, start: int | Tensor, tensor: Tensor) -> None:
        """`buffer[start : start + len(tensor)] = tensor`."""
        checked_tensors(self._tracer, "write", [tensor])
        if (tensor.ndim, tensor.shape[1:], tensor.dtype) != (len(self.shape), self.shape[1:], self.dtype):
            raise graph_error(
                f'host buffer "{self.name}" is {self.dtype} of shape {self.shape}, and cannot take rows that are '
                f"{tensor.dtype} of shape {tensor.shape}; make all but the first size agree"
            )
        inputs, first = self._start("write", start, tensor.shape[0])
        self._tracer.emit(WRITE_ROWS, [tensor, *inputs], WriteRows(self.name, self._type, first))

    def _start(self, verb: str, start: Any, rows: int) -> tuple[list[Tensor], int]:
        """The tensor that says where the rows begin, if there is one; and otherwise the first row."""
        if isinstance(start, Tensor) and (start.size, start.dtype.name) == (1, "int32"):
            return checked_tensors(self._tracer, verb, [start]), self._within(verb, 0, rows)
        if not hasattr(start, "__index__"):
            raise graph_error(f"{verb} needs a whole number or one int32 as its start, not {start!r:.60}")
        return [], self._within(verb, operator.index(start), rows)

    def _within(self, verb: str, first: int, rows: int) -> int:
        if not 0 <= first <= self.shape[0] - rows:
            raise graph_error(
                f'cannot {verb} rows {first:,} to {first + rows - 1:,} of host buffer "{self.name}", '
                f"which has {self.shape[0]:,}; keep within it"
            )
        return first

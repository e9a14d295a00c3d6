"""What the folding of regions and sequences asks of the walk over a graph, and small graphs to give it."""

from collections.abc import Sequence
from typing import Protocol, TypeAlias

import numpy as np
import onnx_ir
import onnx_ir.tape
from numpy.typing import ArrayLike

from ipuflow.base.arrays import AnyArray
from ipuflow.importers.onnx.model import Model, ValueType

# What a body's input is: a value from outside, a constant, a type alone, or None if even that is not known.
Argument: TypeAlias = onnx_ir.Value | AnyArray | ValueType | None

_OPSET = 13  # of the nodes in a `Draft`


class Folder(Protocol):
    model: Model
    static: set[onnx_ir.Value]

    def fold_body(self, node: onnx_ir.Node, body: onnx_ir.Graph, arguments: Sequence[Argument]) -> None: ...

    def inline(self, node: onnx_ir.Node, body: onnx_ir.Graph, arguments: Sequence[Argument]) -> list[onnx_ir.Value]: ...

    def replace(self, node: onnx_ir.Node, results: Sequence[onnx_ir.Value]) -> None: ...

    def define_results(self, node: onnx_ir.Node, types: Sequence[ValueType | None]) -> None: ...


class Draft(onnx_ir.tape.Tape):
    """Nodes that are to stand for another one. They read that node's operands directly."""

    def constant(self, value: ArrayLike) -> onnx_ir.Value:
        return self.op("Constant", [], {"value": onnx_ir.Tensor(np.asarray(value))})

    def stack(self, items: Sequence[onnx_ir.Value], axis: int) -> onnx_ir.Value:
        axes = self.constant([axis])
        return self.op("Concat", [self.op("Unsqueeze", [item, axes]) for item in items], {"axis": axis})

    def inlined(self, folder: Folder, node: onnx_ir.Node, results: Sequence[onnx_ir.Value]) -> list[onnx_ir.Value]:
        for member in self.nodes:
            member.version = _OPSET
        return folder.inline(node, onnx_ir.Graph([], results, nodes=self.nodes), [])

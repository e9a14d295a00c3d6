"""Building the graph of a model, node by node."""

import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ipuflow import ops
from ipuflow.base.arrays import AnyArray
from ipuflow.graph.graph import Graph
from ipuflow.graph.tensor import Tensor
from ipuflow.importers.onnx.folding import fold
from ipuflow.importers.onnx.joining import joined
from ipuflow.importers.onnx.model import (
    Model,
    ModelError,
    Operation,
    Type,
    UnsupportedError,
    is_float,
    is_numeric,
    unused,
)
from ipuflow.importers.onnx.reading import ModelFile
from ipuflow.importers.onnx.recognition import recognised
from ipuflow.importers.onnx.rules import RULES, Rule, Site
from ipuflow.ir.errors import GraphError
from ipuflow.target.dtypes import FLOATS, saturate

# Exporters merge equal constants. Each use of one this small gets its own parameter, so that layers stay alike.
_SHARED_ABOVE = 4096
_INT32 = np.iinfo(np.int32)


def convert(file: ModelFile, shapes: Mapping[str, Sequence[int]], dtype: DTypeLike) -> Graph:
    if not any(dtype in (name, np.dtype(name), np.dtype(name).type) for name in FLOATS):
        raise ModelError(f'{file.path}: dtype must be "float16" or "float32", not {dtype!r}')
    model = fold(file, shapes)
    converter = _Converter(model, np.dtype(dtype).name)
    try:
        return converter.run()
    except (GraphError, UnsupportedError) as error:
        model.raise_problems()
        raise ModelError(f"{file.path}: {_without_line(error)}") from None


def _without_line(error: Exception) -> str:
    return str(error).partition(": ")[2] if isinstance(error, GraphError) else str(error)


def _with_shared_masks_first(model: Model, operations: list[Operation]) -> list[Operation]:
    """An exporter leaves what all layers share inside the first, which could then not be a pass of their loop."""
    weighted = {name for name, value in model.constants.items() if is_float(value.dtype) and value.size > 1}
    for operation in operations:
        if not weighted.isdisjoint(operation.inputs):
            weighted.update(filter(None, operation.outputs))
    uses = Counter(name for operation in operations for name in set(operation.inputs) if name)
    early = {name for name, count in uses.items() if count > 1} - weighted
    for operation in reversed(operations):
        if not early.isdisjoint(operation.outputs):
            early.update(filter(None, operation.inputs))
    return sorted(operations, key=lambda operation: early.isdisjoint(operation.outputs))


class _Converter:
    def __init__(self, model: Model, dtype: str) -> None:
        self.model, self.dtype, self.graph = model, dtype, Graph()
        self.tensors: dict[str, Tensor] = {}
        self.shared: dict[tuple[str, str], Tensor] = {}
        self.names = {*model.inputs, *model.outputs}
        # A model that uses both widths has chosen where it needs FP32.
        self.is_mixed = any(each.dtype.name in ("float16", "bfloat16") for each in model.types.values())

    def run(self) -> Graph:
        model, graph = self.model, self.graph
        for name in model.inputs:
            shape, own = model.types[name]
            with self.credit("inputs"):
                self.tensors[name] = graph.input(name, shape, self.narrowed(own, at_edge=True), accepts=own)
        operations = recognised(model, saturates=self.narrowed(np.dtype("float32")) == "float16")
        for operation in _with_shared_masks_first(model, joined(model, operations)):
            try:
                with self.credit(operation.name):
                    self.add(operation)
            except (GraphError, UnsupportedError) as error:
                model.refuse(operation, _without_line(error))
        model.raise_problems()

        for name in model.outputs:
            if not model.types[name].size:
                raise UnsupportedError(f'its output "{name}" is empty, and a tensor has at least one element')
            dtype = self.narrowed(model.types[name].dtype, at_edge=True)
            with self.credit("outputs"):
                graph.output(name, self.tensor(name, dtype).astype(dtype))
        return graph

    def credit(self, place: str) -> AbstractContextManager[None]:
        """Profiles and errors name the model's node, where they would name a line."""
        return self.graph.source(f"{self.model.path.name}:{place}")

    def narrowed(self, dtype: np.dtype[Any], at_edge: bool = False) -> str:
        if not is_numeric(dtype):
            raise UnsupportedError(f"{dtype} values are not supported")
        if not is_float(dtype):
            return "bool" if dtype.kind == "b" else "int32"
        return "float32" if self.is_mixed and not at_edge and dtype.itemsize > 2 else self.dtype

    def add(self, operation: Operation) -> None:
        rule, types = RULES[operation.kind], self.model.types
        results: list[Type | None] = [types.get(name) for name in operation.outputs]
        if not any(each and each.size for each in results):
            return
        site = Site(
            self.graph,
            operation,
            [each.shape if each else () for each in results],
            self.narrowed(next(filter(None, results)).dtype),
            lambda label, array, dtype: self.constant(f"{operation.outputs[0]}.{label}", array, dtype),
        )
        made = rule(site, self.arguments(operation, rule))
        for name, type_, tensor in itertools.zip_longest(operation.outputs, results, made[: len(results)]):
            if type_ and type_.size:
                if tensor is None:
                    raise UnsupportedError(f"only its first {'outputs are' if made[1:] else 'output is'} supported")
                self.tensors[name] = self.finished(tensor, type_, rule)

    def finished(self, tensor: Tensor, type_: Type, rule: Rule) -> Tensor:
        """A float may stay wider than was asked for, until a product or an output rounds it."""
        if not is_float(type_.dtype) or tensor.dtype.kind != "f":
            tensor = tensor.astype(self.narrowed(type_.dtype))
        if rule.overflows and type_.dtype.kind in "iu" and type_.dtype.itemsize < 4:
            least, mask = int(np.iinfo(type_.dtype).min), (1 << 8 * type_.dtype.itemsize) - 1
            tensor = ((tensor - least) & mask) + least
        return tensor.reshape(type_.shape)

    def arguments(self, operation: Operation, rule: Rule) -> list[Tensor | AnyArray | None]:
        model = self.model
        is_wide = any(self.tensors[name].dtype == np.float32 for name in operation.inputs if name in self.tensors)
        found: list[Tensor | AnyArray | None] = []
        for position, name in enumerate(operation.inputs):
            if not name or not model.types[name].size:
                found.append(None)
            elif name in model.constants and rule.takes_array(position):
                found.append(model.constants[name])
            else:
                type_ = model.types[name]
                widened = is_wide and is_float(type_.dtype) and type_.size == 1
                found.append(self.tensor(name, "float32" if widened else self.narrowed(type_.dtype), rule.clamps))
        return found

    def tensor(self, name: str, dtype: str, clamps: bool = False) -> Tensor:
        if (array := self.model.constants.get(name)) is None:
            # The result of a refused node has a stand-in, so that the nodes after it are tried too.
            return (
                self.tensors[name]
                if name in self.tensors
                else ops.zeros(self.graph, self.model.types[name].shape, dtype)
            )
        if array.size <= _SHARED_ABOVE or (name, dtype) not in self.shared:
            self.shared[name, dtype] = self.constant(name, array, dtype, clamps)
        return self.shared[name, dtype]

    def constant(self, name: str, array: AnyArray, dtype: str, clamps: bool = False) -> Tensor:
        if array.dtype.kind in "iu" and dtype == "int32":
            least, most = int(array.min()), int(array.max())
            if not clamps and (least < _INT32.min or most > _INT32.max):
                raise UnsupportedError(f'its constant "{name}" runs from {least} to {most}, which is beyond int32')
            array = np.clip(array.astype(np.float64), _INT32.min, _INT32.max)
        value = saturate(array.astype(np.float32) if array.dtype.name == "bfloat16" else array, dtype)
        if value.size == 1:
            return ops.full(self.graph, value.shape, value.item(), dtype)
        self.names.add(name := unused("".join(each if each.isprintable() else "_" for each in str(name)), self.names))
        return self.graph.parameter(name, np.ascontiguousarray(value))

"""Fixing every value's shape, and computing whatever does not depend on the inputs' values."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from ipuflow.base.arrays import AnyArray
from ipuflow.importers.onnx.model import Model, ModelError, Operation, Type, UnsupportedError
from ipuflow.importers.onnx.reading import MAX_CONSTANT_BYTES, OPSETS, ModelFile, dtype_of
from ipuflow.importers.onnx.rules import RULES
from ipuflow.importers.onnx.shapes import input_types

_SHAPE_DATA = 1024  # elements. No longer constant can decide a shape
_OF_SHAPES = ("Shape", "Size")
_RANDOM = ("Random", "Bernoulli", "Multinomial")
_POSITIVE = ("strides", "dilations", "kernel_shape", "blocksize", "num_outputs", "group", "num_groups")
# Before this opset, ONNX's shapes count a last window that lies wholly in the padding, and its runtimes do not.
_POOLING_OPSET = 22


def fold(file: ModelFile, shapes: Mapping[str, Sequence[int]]) -> Model:
    model = Model(file.path, outputs=list(dict.fromkeys(each.name for each in file.graph.output)))
    folder = _Folder(file, model)
    for name, type_ in input_types(file, shapes).items():
        folder.define(name, type_)
        model.inputs += [name] * bool(type_.size)
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        folder.graph(file.graph, {}, "")
    if missing := [name for name in model.outputs if name not in folder.defined]:
        raise ModelError(f'{file.path}: no node makes its output "{missing[0]}"; export it again')
    return model


def _needed(graph: onnx.GraphProto) -> list[tuple[int, onnx.NodeProto]]:
    def reads(node: onnx.NodeProto) -> list[str]:
        inner = [field.g for field in node.attribute]
        deeper = [name for each in inner for child in each.node for name in reads(child)]
        return [*node.input, *deeper, *(output.name for each in inner for output in each.output)]

    wanted, kept = {each.name for each in graph.output}, []
    for number, node in reversed(list(enumerate(graph.node))):
        if wanted.intersection(filter(None, node.output)):
            wanted.update(reads(node))
            kept.append((number, node))
    return kept[::-1]


class _Folder:
    def __init__(self, file: ModelFile, model: Model) -> None:
        self.file, self.model = file, model
        self.defined = {""}
        self.static = {""}  # the constants, and what would be constants but for an unsupported node before them
        self.room = MAX_CONSTANT_BYTES

    def define(self, name: str, type_: Type) -> None:
        self.defined.add(name)
        self.model.types[name] = type_
        if not type_.size:
            self.know(name, np.zeros(*type_))

    def know(self, name: str, value: AnyArray) -> None:
        self.model.constants[name], self.model.types[name] = value, Type(value.shape, value.dtype)
        self.defined.add(name)
        self.static.add(name)
        self.reserve(name, value.nbytes)
        self.room -= value.nbytes

    def reserve(self, name: str, size: int) -> None:
        if size > self.room:
            raise ModelError(
                f'{self.file.path}: at "{name}" its constants pass {MAX_CONSTANT_BYTES >> 30} GiB, several times '
                "what the chip holds; use a smaller model, or smaller shapes"
            )

    def graph(self, graph: onnx.GraphProto, outer: Mapping[str, str], prefix: str) -> dict[str, str]:
        """Two branches may use the same names, so those made in one get a prefix. Returns the new names."""
        made = [each.name for each in graph.initializer] + [name for node in graph.node for name in node.output]
        names = {**outer, **{name: f"{prefix}{name}" for name in made if name and prefix}}
        for tensor in graph.initializer:
            self.know(names.get(tensor.name, tensor.name), self.file.array(tensor))
        for number, node in _needed(graph):
            kind = node.op_type if node.domain in ("", "ai.onnx") else f"{node.domain}.{node.op_type}"
            inputs, outputs = (tuple(names.get(name, name) for name in each) for each in (node.input, node.output))
            operation = Operation(str(kind), f"{prefix}{node.name or f'node {number}'}", inputs, outputs)
            self.check_order(operation)
            try:
                self.node(node, operation, names)
            except UnsupportedError as error:
                self.model.refuse(operation, str(error))
            self.defined.update(outputs)
        return names

    def check_order(self, operation: Operation) -> None:
        early = [name for name in operation.inputs if name not in self.defined]
        again = [name for name in operation.outputs if name and name in self.defined]
        if early or again:
            problem = f'reads "{early[0]}" before any node makes it' if early else f'makes "{again[0]}" a second time'
            raise ModelError(f'{self.file.path}: node "{operation.name}" {problem}; export the model again')

    def node(self, node: onnx.NodeProto, operation: Operation, names: Mapping[str, str]) -> None:
        model, kind = self.model, operation.kind
        typed = all(name in model.types for name in operation.inputs if name)
        known = self.static.issuperset(operation.inputs)
        if kind == "If" and known and operation.inputs:
            return self.branch(node, operation, names) if typed else None
        has_graphs = any(field.HasField("g") for field in node.attribute)
        folds = (known or kind in _OF_SHAPES) and not has_graphs and not kind.startswith(_RANDOM)
        if folds:
            self.static.update(operation.outputs)
        schema = self.schema(kind)
        if not schema or not (folds or kind in RULES):
            if schema and typed and not has_graphs:
                self.infer_if_possible(node, operation, schema)
            raise UnsupportedError(
                "its condition must be known from constants and shapes" if kind == "If" else "it is not supported"
            )
        if not typed:
            return None

        attributes = {field.name: self.attribute(field) for field in node.attribute}
        operation = replace(operation, attributes=attributes, version=schema.since_version)
        if folds:
            return self.compute(node, operation, schema)
        if unknown := [name for name in RULES[kind].known_among(operation.inputs) if name not in self.static]:
            raise UnsupportedError(f'its input "{unknown[0]}" must be known from constants and shapes')
        return self.keep(operation, self.infer(node, operation, schema))

    def keep(self, operation: Operation, types: Sequence[Type | None]) -> None:
        for name, type_ in zip(operation.outputs, types, strict=True):
            if name and not type_:
                raise UnsupportedError("the shape of its result is not known before the model runs")
            if name and type_:
                self.define(name, type_)
        self.model.operations.append(operation)

    def schema(self, kind: str) -> onnx.defs.OpSchema | None:
        if not kind.isascii() or not onnx.defs.has(kind, self.file.opset):
            return None
        schema = onnx.defs.get_schema(kind, self.file.opset)
        if schema.since_version != onnx.defs.get_schema(kind, max(self.file.opset, OPSETS[0])).since_version:
            raise UnsupportedError(f"its form before opset {OPSETS[0]} is not supported")
        return schema

    def attribute(self, field: onnx.AttributeProto) -> Any:
        try:
            value = self.file.array(field.t) if field.HasField("t") else onnx.helper.get_attribute_value(field)
        except ValueError:
            raise UnsupportedError(f"its attribute {field.name} is damaged") from None
        if field.name in _POSITIVE and min([*field.ints, *[field.i] * field.HasField("i")], default=1) < 1:
            raise UnsupportedError(f"its {field.name} must be at least 1")
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    def branch(self, node: onnx.NodeProto, operation: Operation, names: Mapping[str, str]) -> None:
        taken = "then_branch" if self.model.scalar(operation.inputs[0]) else "else_branch"
        body = next((field.g for field in node.attribute if field.name == taken), None)
        if body is None or len(body.output) != len(node.output):
            raise UnsupportedError("its branches do not match its outputs")
        inner = self.graph(body, names, f"{operation.name}/")
        for result, name, local in zip(body.output, operation.outputs, node.output, strict=True):
            copy = Operation("Identity", operation.name, (inner.get(result.name, result.name),), (name,))
            self.node(onnx.helper.make_node("Identity", [result.name], [local]), copy, inner)

    def infer(self, node: onnx.NodeProto, operation: Operation, schema: onnx.defs.OpSchema) -> list[Type | None]:
        model, named = self.model, {a: b for a, b in zip(node.input, operation.inputs, strict=True) if a}
        if operation.kind in ("MaxPool", "AveragePool"):
            schema = onnx.defs.get_schema(operation.kind, max(self.file.opset, _POOLING_OPSET))
        try:
            types = {local: _type_proto(model.types[name]) for local, name in named.items()}
            data = {
                local: onnx.numpy_helper.from_array(model.constants[name])
                for local, name in named.items()
                if name in model.constants and model.constants[name].size <= _SHAPE_DATA
            }
            if operation.kind == "Pad" and (axes := "".join(node.input[3:4])) in data:  # inference takes only int64
                data[axes] = onnx.numpy_helper.from_array(model.constants[named[axes]].astype(np.int64))
            imports = [onnx.helper.make_opsetid("", self.file.opset)]
            found = onnx.shape_inference.infer_node_outputs(schema, node, types, data, opset_imports=imports)
        except Exception as error:  # ONNX raises many kinds, from C++
            shapes = ", ".join(f"{model.types[name].dtype}{list(model.types[name].shape)}" for name in named.values())
            raise UnsupportedError(f"it cannot take {shapes or 'these attributes'}: {_first_line(error)}") from None
        return [_static_type(found[name]) if name in found else None for name in node.output]

    def infer_if_possible(self, node: onnx.NodeProto, operation: Operation, schema: onnx.defs.OpSchema) -> None:
        """For an unsupported node, so that the problems of those after it are found too."""
        try:
            types = self.infer(node, operation, schema)
        except UnsupportedError:
            return
        self.model.types |= {name: each for name, each in zip(operation.outputs, types, strict=True) if name and each}

    def compute(self, node: onnx.NodeProto, operation: Operation, schema: onnx.defs.OpSchema) -> None:
        model, attributes = self.model, operation.attributes
        if operation.kind == "Constant" and isinstance(attributes.get("value"), np.ndarray):
            return self.know(operation.outputs[0], attributes["value"])
        types = self.infer(node, operation, schema)
        if operation.kind in _OF_SHAPES:
            source = model.types[operation.inputs[0]]
            kept = source.shape[attributes.get("start") : attributes.get("end")]
            return self.know(operation.outputs[0], np.array(kept if operation.kind == "Shape" else source.size, "i8"))

        self.reserve(operation.name, sum(each.size * each.dtype.itemsize for each in types if each))
        given = {local: model.constants[name] for local, name in zip(node.input, operation.inputs, strict=True) if name}
        try:
            results = iter(_evaluated(node, given, self.file.opset))
            for name, type_ in zip(operation.outputs, types, strict=True):
                if name:
                    self.know(name, np.asarray(next(results), type_.dtype if type_ else None))
        except ModelError:
            raise
        except Exception as error:  # any of NumPy's
            raise UnsupportedError(f"it fails on its constant inputs: {_first_line(error)}") from None
        return None


def _evaluated(node: onnx.NodeProto, given: dict[str, AnyArray], opset: int) -> Any:
    """Given a bare node, ONNX's evaluator would use the newest opset."""
    outputs = [onnx.ValueInfoProto(name=name) for name in node.output if name]
    graph = onnx.GraphProto(node=[node], input=[onnx.ValueInfoProto(name=name) for name in given], output=outputs)
    graph.node[0].domain = ""
    return ReferenceEvaluator(graph, opsets={"": opset}).run(None, given)


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0].removeprefix("[ShapeInferenceError] ")[:200]


def _type_proto(type_: Type) -> onnx.TypeProto:
    return onnx.helper.make_tensor_type_proto(onnx.helper.np_dtype_to_tensor_dtype(type_.dtype), type_.shape)


def _static_type(proto: onnx.TypeProto) -> Type | None:
    tensor = proto.tensor_type
    fixed = tensor.HasField("shape") and all(axis.HasField("dim_value") for axis in tensor.shape.dim)
    shape = tuple(axis.dim_value for axis in tensor.shape.dim)
    if min(shape, default=0) < 0:
        raise UnsupportedError(f"its result would have shape {shape}")
    known = tensor.elem_type in onnx.helper.get_all_tensor_dtypes()
    return Type(shape, dtype_of(tensor.elem_type)) if fixed and known else None

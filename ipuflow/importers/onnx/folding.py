"""Fixing every value's type, and replacing each node that does not depend on the inputs' values by its results."""

import contextlib
from collections.abc import Mapping, Sequence

import onnx
import onnx_ir

from ipuflow.base.arrays import AnyArray
from ipuflow.importers.common.constants import MAX_CONSTANT_BYTES
from ipuflow.importers.common.refusals import ModelError, UnsupportedError
from ipuflow.importers.onnx.constants import OF_SHAPES, evaluate
from ipuflow.importers.onnx.inference import result_types, schema_of
from ipuflow.importers.onnx.model import (
    Model,
    ValueType,
    has_type,
    inputs_of,
    is_used,
    operator_of,
    remove_unused_nodes,
    scalar_of,
    set_constant,
    set_type,
)
from ipuflow.importers.onnx.reading import read_tensor
from ipuflow.importers.onnx.rules import RULES
from ipuflow.importers.onnx.shapes import input_types

_RANDOM = ("Random", "Bernoulli", "Multinomial")


def fold(model: Model, shapes: Mapping[str, Sequence[int]]) -> None:
    """Afterwards each node is a Constant or has a rule. Those that were refused are in `model.problems`."""
    types = input_types(model, shapes)
    folder = _Folder(model)
    for name, value in model.inputs.items():
        folder.define(value, types[name])
    folder.prepare(model.graph, prefix="")
    for node in model.graph:
        folder.visit(node)
    for value in model.graph.outputs:
        if value not in folder.defined:
            raise ModelError(f'{model.path}: no node makes its output "{value.name}"; export it again')


class _Folder:
    def __init__(self, model: Model) -> None:
        self.model = model
        self.defined: set[onnx_ir.Value] = set()
        # The constants, and what would be constants but for an unsupported node before them.
        self.static: set[onnx_ir.Value] = set()
        self.bytes_left = MAX_CONSTANT_BYTES

    def define(self, value: onnx_ir.Value, type_: ValueType) -> None:
        set_type(value, type_)
        self.defined.add(value)
        if not type_.size:
            self.static.add(value)

    def define_constant(self, value: onnx_ir.Value, array: AnyArray) -> None:
        self.require_memory(value.name, array.nbytes)
        self.bytes_left -= array.nbytes
        set_constant(value, array)
        self.defined.add(value)
        self.static.add(value)

    def require_memory(self, place: str | None, size: int) -> None:
        if size > self.bytes_left:
            raise ModelError(
                f'{self.model.path}: at "{place}" its constants pass {MAX_CONSTANT_BYTES >> 30} GiB, several times '
                "what the chip holds; use a smaller model, or smaller shapes"
            )

    def prepare(self, graph: onnx_ir.Graph, prefix: str) -> None:
        """Name the nodes, read the tensors, and forget the declared types of results, which may be dynamic or wrong."""
        for number, node in enumerate(graph):
            node.name = f"{prefix}{node.name or f'node {number}'}"
        remove_unused_nodes(graph)
        for value in graph.initializers.values():
            assert value.const_value is not None
            self.define_constant(value, read_tensor(self.model.path, value.const_value))
        for node in graph:
            for value in node.outputs:
                value.shape = None
            for name, attribute in list(node.attributes.items()):
                if attribute.type == onnx_ir.AttributeType.TENSOR and attribute.value is not None:
                    array = read_tensor(self.model.path, attribute.value)
                    node.attributes[name] = onnx_ir.AttrTensor(name, onnx_ir.Tensor(array))

    def visit(self, node: onnx_ir.Node) -> None:
        for value in inputs_of(node):
            if value not in self.defined:
                raise ModelError(
                    f'{self.model.path}: node "{node.name}" reads "{value.name}" before any node makes it; '
                    "export the model again"
                )
        try:
            is_kept = self.fold_or_keep(node)
        except UnsupportedError as error:
            self.model.refuse(node, str(error))
            is_kept = False
        self.defined.update(node.outputs)
        if not is_kept:
            # It still counts as a use of its inputs, so that the nodes before a refused one are tried too.
            self.model.graph.remove(node)

    def fold_or_keep(self, node: onnx_ir.Node) -> bool:
        """Returns whether the node stays in the graph."""
        operator = operator_of(node)
        operands = inputs_of(node)
        is_typed = all(map(has_type, operands))
        is_static = self.static.issuperset(operands)
        if operator == "If":
            if not operands or not is_static:
                raise UnsupportedError("its condition must be known from constants and shapes")
            if is_typed:
                self.inline_branch(node, "then_branch" if scalar_of(operands[0]) else "else_branch")
            return False

        has_graphs = any(attribute.type == onnx_ir.AttributeType.GRAPH for attribute in node.attributes.values())
        folds = (is_static or operator in OF_SHAPES) and not operator.startswith(_RANDOM)
        if folds and not has_graphs:
            self.static.update(node.outputs)
        schema = schema_of(node, self.model.opset)
        if not schema or has_graphs:
            raise UnsupportedError("it is not supported")
        if not folds and operator not in RULES:
            # Its results get types all the same, so that the problems of the nodes after it are found too.
            if is_typed:
                with contextlib.suppress(UnsupportedError):
                    self.define_results(node, result_types(node, schema, self.model.opset))
            raise UnsupportedError("it is not supported")
        if not is_typed:
            return False

        if folds:
            self.compute(node, schema)
            node.op_type = "Constant"
            node.resize_inputs(0)
            node.attributes.clear()
            return True
        for position, value in enumerate(node.inputs):
            if position in RULES[operator].known and value is not None and value not in self.static:
                raise UnsupportedError(f'its input "{value.name}" must be known from constants and shapes')
        self.define_results(node, result_types(node, schema, self.model.opset))
        return True

    def define_results(self, node: onnx_ir.Node, types: Sequence[ValueType | None]) -> None:
        for value, type_ in zip(node.outputs, types, strict=True):
            if type_:
                self.define(value, type_)
            elif is_used(value):
                raise UnsupportedError("the shape of its result is not known before the model runs")

    def compute(self, node: onnx_ir.Node, schema: onnx.defs.OpSchema) -> None:
        attribute = node.attributes.get("value")
        if node.op_type == "Constant" and attribute and attribute.type == onnx_ir.AttributeType.TENSOR:
            # Inference would copy the tensor, which may be large.
            return self.define_constant(node.outputs[0], attribute.as_tensor().numpy())
        types = result_types(node, schema, self.model.opset)
        self.require_memory(node.name, sum(type_.nbytes for type_ in types if type_))
        for value, array in evaluate(node, types, schema).items():
            self.define_constant(value, array)
        return None

    def inline_branch(self, node: onnx_ir.Node, name: str) -> None:
        """Put the nodes of one branch of an If just after it, where they are visited next."""
        attribute = node.attributes.get(name)
        if not attribute or attribute.type != onnx_ir.AttributeType.GRAPH:
            raise UnsupportedError(f"it has no {name}")
        branch = attribute.as_graph()
        if len(branch.outputs) != len(node.outputs):
            raise UnsupportedError("its branches do not match its outputs")
        self.prepare(branch, prefix=f"{node.name}/")
        body = list(branch)
        copies = [onnx_ir.node("Identity", [result], name=node.name) for result in branch.outputs]
        branch.outputs.clear()
        branch.remove(body)
        for copy, result in zip(copies, node.outputs, strict=True):
            copy.outputs[0].name = result.name
            result.replace_all_uses_with(copy.outputs[0], replace_graph_outputs=True)
        self.model.graph.insert_after(node, [*body, *copies])

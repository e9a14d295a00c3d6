"""Fixing every value's type, and replacing each node that does not depend on the inputs' values by its results.

A node that has no rule is replaced by its function body, and that is folded in turn.
"""

import contextlib
from collections.abc import Container, Mapping, Sequence

import onnx
import onnx_ir

from ipuflow.base.arrays import AnyArray
from ipuflow.graph.tracer import MAX_NODES
from ipuflow.importers.common.constants import MAX_CONSTANT_BYTES
from ipuflow.importers.common.refusals import ModelError, UnsupportedError
from ipuflow.importers.onnx.folding.bodies import function_body, has_body, is_outdated, upgraded
from ipuflow.importers.onnx.folding.constants import CREATORS, OF_SHAPES, evaluate
from ipuflow.importers.onnx.folding.folder import Argument
from ipuflow.importers.onnx.folding.inference import result_types, schema_of
from ipuflow.importers.onnx.folding.regions import CONTROL_FLOW
from ipuflow.importers.onnx.folding.sequences import fold_sequences
from ipuflow.importers.onnx.folding.shapes import input_types
from ipuflow.importers.onnx.model import (
    Model,
    ValueType,
    attributes_of,
    has_type,
    inputs_of,
    is_used,
    items_of,
    operator_of,
    place_within,
    remove_unused_nodes,
    set_constant,
    set_type,
    subgraphs_of,
)
from ipuflow.importers.onnx.reading import read_tensor
from ipuflow.importers.onnx.rules import RULES
from ipuflow.importers.onnx.rules.definition import EVERY_INPUT

_RANDOM = ("Random", "Bernoulli", "Multinomial")


def fold(model: Model, shapes: Mapping[str, Sequence[int]]) -> None:
    """Afterwards each node is a Constant or has a rule. Those that were refused are in `model.problems`."""
    types = input_types(model, shapes)
    folder = _Folder(model)
    for name, value in model.inputs.items():
        if name in types:
            folder.define(value, types[name])
        else:
            model.refuse_value("an input", name)
            folder.leave_untyped(value)
    folder.fold_graph(model.graph)
    for value in model.graph.outputs:
        if items_of(value) is not None or not (has_type(value) or model.problems):
            model.refuse_value("an output", str(value.name))


class _Folder:
    def __init__(self, model: Model) -> None:
        self.model = model
        self.defined: set[onnx_ir.Value] = set()
        # The constants, and what would be constants but for an unsupported node before them.
        self.static: set[onnx_ir.Value] = set()
        self.bytes_left = MAX_CONSTANT_BYTES
        self.visits_left = 4 * MAX_NODES

    def define(self, value: onnx_ir.Value, type_: ValueType) -> None:
        set_type(value, type_)
        self.defined.add(value)
        if not type_.size:
            self.static.add(value)

    def leave_untyped(self, value: onnx_ir.Value) -> None:
        value.shape = None
        self.defined.add(value)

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

    def fold_graph(self, graph: onnx_ir.Graph) -> None:
        """Its inputs must have been defined. The declared types of results are forgotten, since they may be wrong."""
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
        for node in list(graph):
            self.visit(node)
        for value in graph.outputs:
            if value not in self.defined:
                raise ModelError(f'{self.model.path}: no node makes its output "{value.name}"; export it again')

    def fold_body(self, node: onnx_ir.Node, body: onnx_ir.Graph, arguments: Sequence[Argument]) -> None:
        """Fold a graph that belongs to a node. Each of its outputs becomes a value of its own."""
        if len(arguments) != len(body.inputs):
            raise UnsupportedError(f"its body takes {len(body.inputs)} inputs, and is given {len(arguments)}")
        for position, result in enumerate(body.outputs):
            body.append(copy := onnx_ir.node("Identity", [result], version=self.model.opset))
            copy.name = None
            copy.outputs[0].name = result.name
            body.outputs[position] = copy.outputs[0]
        place_within(node, body)
        for value, argument in zip(body.inputs, arguments, strict=True):
            if isinstance(argument, onnx_ir.Value):
                value.replace_all_uses_with(argument)
            elif isinstance(argument, ValueType):
                self.define(value, argument)
            elif argument is None:
                self.leave_untyped(value)
            else:
                self.define_constant(value, argument)
        self.fold_graph(body)

    def inline(self, node: onnx_ir.Node, body: onnx_ir.Graph, arguments: Sequence[Argument]) -> list[onnx_ir.Value]:
        """Fold a graph, and move its nodes to just before the node that it belongs to. It gives the graph's results."""
        self.fold_body(node, body, arguments)
        results = list(body.outputs)
        body.outputs.clear()
        members = list(body)
        body.remove(members)
        node.prepend(members)
        return results

    def replace(self, node: onnx_ir.Node, results: Sequence[onnx_ir.Value]) -> None:
        """What read a node's outputs reads these instead. There is one for each output, or for each that it names."""
        outputs = node.outputs if len(results) == len(node.outputs) else [old for old in node.outputs if old.name]
        for old, new in zip(outputs, results, strict=True):
            new.name = old.name
            old.replace_all_uses_with(new, replace_graph_outputs=True)

    def visit(self, node: onnx_ir.Node) -> None:
        self.visits_left -= 1
        if self.visits_left < 0:
            raise ModelError(
                f'{self.model.path}: at "{node.name}" its function bodies and unrolled loops make over {MAX_NODES:,} '
                "nodes, which is the most that a graph may have"
            )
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
            assert node.graph is not None
            node.graph.remove(node)

    def fold_or_keep(self, node: onnx_ir.Node) -> bool:
        """Returns whether the node stays in the graph."""
        operator = operator_of(node)
        if operator in CONTROL_FLOW:
            return CONTROL_FLOW[operator](self, node)
        if fold_sequences(self, node):
            return False

        operands = inputs_of(node)
        is_typed = all(map(has_type, operands))
        folds = (self.static.issuperset(operands) or operator in OF_SHAPES) and not operator.startswith(_RANDOM)
        if folds:
            self.static.update(node.outputs)
        schema = schema_of(node)
        if not schema or subgraphs_of(node):
            raise UnsupportedError("it is not supported")
        has_rule = operator in RULES and not RULES[operator].leaves_to_body(attributes_of(node), len(node.outputs))
        if not (folds or has_rule or has_body(schema) or operator in CREATORS):
            # Its results get types all the same, so that the problems of the nodes after it are found too.
            if is_typed:
                with contextlib.suppress(UnsupportedError):
                    self.define_results(node, result_types(node, schema))
            raise UnsupportedError("it is not supported")
        if not is_typed:
            return False

        if is_outdated(node, schema):
            self.replace(node, self.inline(node, upgraded(node), operands))
        elif folds and (has_rule or operator in CREATORS or not has_body(schema)):
            self.compute(node, schema)
            return True
        elif has_rule or operator in CREATORS:
            self.require_known(node, RULES[operator].known if has_rule else EVERY_INPUT)
            self.define_results(node, result_types(node, schema))
            return True
        else:
            result_types(node, schema)  # ONNX makes a body only for a node that is well formed
            self.replace(node, self.inline(node, function_body(node, schema), operands))
        return False

    def require_known(self, node: onnx_ir.Node, positions: Container[int]) -> None:
        for position, value in enumerate(node.inputs):
            if position in positions and value is not None and value not in self.static:
                raise UnsupportedError(f'its input "{value.name}" must be known from constants and shapes')

    def define_results(self, node: onnx_ir.Node, types: Sequence[ValueType | None]) -> None:
        for value, type_ in zip(node.outputs, types, strict=True):
            if type_:
                self.define(value, type_)
            elif is_used(value):
                raise UnsupportedError("the shape of its result is not known before the model runs")

    def compute(self, node: onnx_ir.Node, schema: onnx.defs.OpSchema) -> None:
        """The node becomes a Constant, which only holds its results."""
        attribute = node.attributes.get("value")
        if node.op_type == "Constant" and attribute and attribute.type == onnx_ir.AttributeType.TENSOR:
            # Inference would copy the tensor, which may be large.
            self.define_constant(node.outputs[0], attribute.as_tensor().numpy())
        else:
            types = result_types(node, schema)
            self.require_memory(node.name, sum(type_.nbytes for type_ in types if type_))
            for value, array in evaluate(node, types, schema).items():
                self.define_constant(value, array)
        node.domain = ""
        node.op_type = "Constant"
        node.resize_inputs(0)
        node.attributes.clear()

"""Building the graph of an exported program: its inputs, weights and outputs, round its nodes."""

from collections.abc import Sequence
from typing import Any

import torch

from ipuflow.graph.graph import Graph
from ipuflow.graph.tensor import Tensor
from ipuflow.importers.common.constants import Names
from ipuflow.importers.common.precision import Precision
from ipuflow.importers.common.refusals import ModelError, UnsupportedError, reason_of, require
from ipuflow.importers.torch.arrays import numpy_dtype, short_name
from ipuflow.importers.torch.exporting import CallOperand, ExportedCall, OperandRole
from ipuflow.importers.torch.nodes import NodeConverter
from ipuflow.importers.torch.places import modules_of
from ipuflow.importers.torch.values import KnownTensor, Unknown, Values
from ipuflow.importers.torch.weights import note_weights
from ipuflow.ir.errors import GraphError

_PARTS_LISTED = 6


def checked_precision(line: str, dtype: Any, partials: Any) -> Precision:
    """PyTorch's dtypes are taken too."""
    dtype, partials = (short_name(given) if isinstance(given, torch.dtype) else given for given in (dtype, partials))
    return Precision.checked(line, dtype, partials)


def convert(
    program: ExportedCall,
    output_names: Sequence[str],
    precision: Precision,
    title: str,
    line: str,
    module: torch.nn.Module | None = None,
) -> Graph:
    """`output_names` are those of the program's results. Errors name the model by `title`, and the call by `line`.

    With the `module` that the program is of, the graph can be trained, and its weights given back to that.
    """
    input_names = [operand.name for operand in program.operands if operand.role is OperandRole.INPUT]
    values = Values(Graph(), Names(input_names), precision.widens_float16)
    converter = NodeConverter(values, line)
    output_names = [values.names.claim(name) for name in output_names]

    declared: dict[tuple[OperandRole, str], Any] = {}
    for operand in program.operands:
        if (operand.role, operand.name) not in declared:
            try:
                declared[operand.role, operand.name] = _declared(values, operand)
            except (GraphError, UnsupportedError) as error:
                converter.refusals.add(f'"{operand.name}"', reason_of(error), line)
                declared[operand.role, operand.name] = Unknown()
    converter.run(program.body, [declared[operand.role, operand.name] for operand in program.operands])
    converter.refusals.raise_any(f"{title} has parts that cannot be imported:", _way_on(program, converter))

    try:
        states = {operand.name: operand.new_value for operand in program.operands if operand.role is OperandRole.STATE}
        for name, node in states.items():
            assert node is not None
            _update(converter, name, declared[OperandRole.STATE, name], node)
        outputs = {
            name: node for name, node in zip(output_names, program.results, strict=True) if not converter.is_empty(node)
        }
        require(outputs or states, "it returns no tensor that has elements; return one, or a tuple or dict of them")
        for name, node in outputs.items():
            with converter.placed(node):
                values.graph.output(name, converter.tensor(node))
    except (GraphError, UnsupportedError) as error:
        raise ModelError(f"{line}: {title} cannot be imported: {reason_of(error)}") from None
    if module is not None:
        held = {
            name: value.parameter if isinstance(value, KnownTensor) else value
            for (role, name), value in declared.items()
            if role is not OperandRole.INPUT
        }
        note_weights(values.graph, module, {name: value.node.name for name, value in held.items() if value is not None})
    return precision.applied_to(values.graph)


def _declared(values: Values, operand: CallOperand) -> Tensor | KnownTensor:
    example = operand.value
    if operand.role is OperandRole.CONSTANT or not example.numel():
        return KnownTensor(operand.name, example.detach(), is_weight=True)
    shape = tuple(example.shape)
    dtype = values.chip_dtype(example.dtype)
    if operand.role is OperandRole.INPUT:
        require(example.layout == torch.strided, "sparse tensors are not supported; use .to_dense()")
        return values.graph.input(operand.name, shape, dtype, accepts=numpy_dtype(example.dtype))
    array = values.weight_array(operand.name, example)
    if operand.role is OperandRole.STATE:
        return values.graph.state(values.names.claim(operand.name), shape, dtype, initial=array)
    return values.graph.parameter(values.names.claim(operand.name), array)


def _update(converter: NodeConverter, name: str, state: Tensor | KnownTensor, node: torch.fx.Node) -> None:
    with converter.placed(node):
        new = converter.tensor(node)
        if not isinstance(state, Tensor) or state.node.type != new.node.type:
            raise UnsupportedError(
                f'a call changes the shape or the dtype of "{name}"; give it its final ones, and write into it'
            )
        converter.values.graph.update(state, new)


def _way_on(program: ExportedCall, converter: NodeConverter) -> str:
    """It names the largest submodules in which nothing was refused."""
    fix = "rewrite these with operators in docs/reference/pytorch.md, or run them in PyTorch and give ipuflow the rest"
    whole: dict[str, None] = {}
    for node in program.body.graph.nodes:
        if path := next((path for path in modules_of(node) if path not in converter.refused_modules), None):
            whole[path] = None
    if not whole:
        return fix
    more = f" and {len(whole) - _PARTS_LISTED:,} more" if len(whole) > _PARTS_LISTED else ""
    return f"{fix}. These submodules can be imported as they are: {', '.join(list(whole)[:_PARTS_LISTED])}{more}"

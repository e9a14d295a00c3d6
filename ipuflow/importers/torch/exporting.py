"""Tracing a call with torch.export, into ATen operators that change nothing in place."""

import contextlib
import io
import sys
import traceback
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cache
from types import SimpleNamespace
from typing import Any

import torch
from torch.export._remove_effect_tokens_pass import _remove_effect_tokens
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

from ipuflow.importers.common.constants import Names
from ipuflow.importers.common.refusals import ModelError, first_line
from ipuflow.importers.torch.autograd_modes import autograd_modes_noted
from ipuflow.importers.torch.known_values import KnownValues
from ipuflow.importers.torch.places import HOLDER, innermost_line, without_holder
from ipuflow.importers.torch.plain_layers import plain_layers
from ipuflow.importers.torch.rules import ALSO_DECOMPOSED, rule_for

_Call = Callable[..., Sequence[torch.Tensor]]


class OperandRole(Enum):
    INPUT = auto()
    PARAMETER = auto()
    CONSTANT = auto()  # what depends only on these is computed on import
    STATE = auto()  # a weight that the call changes


@dataclass(frozen=True)
class CallOperand:
    name: str
    role: OperandRole
    value: torch.Tensor
    new_value: torch.fx.Node | None = None  # if the call changes it


@dataclass(frozen=True)
class ExportedCall:
    body: torch.fx.GraphModule
    operands: list[CallOperand]  # one for each placeholder. Tied weights have one name
    results: list[torch.fx.Node]


def export(module: torch.nn.Module, call: _Call, inputs: Sequence[tuple[str, torch.Tensor]], line: str) -> ExportedCall:
    """`call` takes the inputs' tensors, runs `module`, and gives tensors. `line` is the user's, for errors."""
    names = Names()
    inputs = [(names.claim(name), tensor) for name, tensor in inputs]
    holder = _Holder(module, call, constants=_tensor_attributes(module))
    program = _exported(holder, inputs, line)
    states = {id(operand.value) for operand in program.operands if operand.role is OperandRole.STATE}
    if holder.notes.read_constants and states:  # a state has its present value only in the first call
        constants = {name: value for name, value in _tensor_attributes(module).items() if id(value) not in states}
        return _exported(_Holder(module, call, constants), inputs, line)
    return program


def _exported(holder: "_Holder", inputs: Sequence[tuple[str, torch.Tensor]], line: str) -> ExportedCall:
    with _errors_explained(line), warnings.catch_warnings(), torch.no_grad(), plain_layers():
        warnings.filterwarnings("ignore", ".*(assigned during export|LeafSpec)")
        exported = torch.export.export(holder, tuple(tensor for _, tensor in inputs), strict=False)
        _inline_modes(exported)
        exported = _remove_effect_tokens(exported.run_decompositions(_decompositions()))

    body = exported.graph_module
    body.graph.eliminate_dead_code()
    results = []
    new_values = {}  # by the name of a weight, or of an input's placeholder
    for spec, node in zip(exported.graph_signature.output_specs, body.graph.output_node().args[0], strict=True):
        if spec.kind == OutputKind.USER_OUTPUT:
            results.append(node)
        else:
            new_values[spec.target] = node
    for name in reversed(holder.notes.reassigned):
        new_values[f"{HOLDER}.{name}"] = results.pop()
    return ExportedCall(body, _operands(exported, inputs, new_values), results)


class _Holder(torch.nn.Module):
    """torch.export loses `self.count = self.count + 1` in a submodule, so such values are given as further results."""

    def __init__(self, module: torch.nn.Module, call: _Call, constants: dict[str, torch.Tensor]) -> None:
        super().__init__()
        self.add_module(HOLDER, module)
        # Export replaces a module's tensors, and undoes what is assigned to it, but leaves other objects alone.
        self.notes = SimpleNamespace(constants=constants, reassigned=[], read_constants=False)
        self._call = call

    def forward(self, *tensors: torch.Tensor) -> list[torch.Tensor]:
        before = _tensor_attributes(self.get_submodule(HOLDER))
        with (
            KnownValues((before[name], value) for name, value in self.notes.constants.items()) as known,
            autograd_modes_noted(),
        ):
            results = list(self._call(*tensors))
        self.notes.read_constants = known.was_read
        after = _tensor_attributes(self.get_submodule(HOLDER))
        self.notes.reassigned = [name for name, old in before.items() if after.get(name, old) is not old]
        return [*results, *(after[name] for name in self.notes.reassigned)]


def _tensor_attributes(root: torch.nn.Module) -> dict[str, torch.Tensor]:
    """Buffers too, but not parameters."""
    return {
        f"{path}.{name}".lstrip("."): value
        for path, module in root.named_modules()
        for name, value in (vars(module) | module._buffers).items()
        if isinstance(value, torch.Tensor)
    }


def _operands(
    exported: torch.export.ExportedProgram,
    inputs: Sequence[tuple[str, torch.Tensor]],
    new_values: dict[str | None, torch.fx.Node],
) -> list[CallOperand]:
    specs = exported.graph_signature.input_specs
    weights: dict[Any, Any] = exported.state_dict | exported.constants
    first_names: dict[int, str] = {}  # of each weight, which may be tied to several
    new_weights = {}
    for spec in specs:
        if spec.kind != InputKind.USER_INPUT:
            first_names.setdefault(id(weights[spec.target]), without_holder(str(spec.target)))
            if spec.target in new_values:
                new_weights[id(weights[spec.target])] = new_values[spec.target]

    operands = []
    remaining_inputs = iter(inputs)
    for spec, placeholder in zip(specs, exported.graph.find_nodes(op="placeholder"), strict=True):
        if spec.kind == InputKind.USER_INPUT:
            name, tensor = next(remaining_inputs)
            operands.append(CallOperand(name, OperandRole.INPUT, tensor, new_values.get(spec.arg.name)))
            continue
        weight = weights[spec.target]
        name = first_names[id(weight)]
        if id(weight) in new_weights and (placeholder.users or spec.kind != InputKind.CONSTANT_TENSOR):
            operands.append(CallOperand(name, OperandRole.STATE, weight, new_weights[id(weight)]))
        else:
            role = OperandRole.PARAMETER if spec.kind == InputKind.PARAMETER else OperandRole.CONSTANT
            operands.append(CallOperand(name, role, weight))
    return operands


@cache
def _decompositions() -> dict[Any, Callable[..., Any]]:
    """PyTorch's own, for the operators that have no rule."""
    table = torch.export.default_decompositions().materialize()
    table |= torch._decomp.get_decompositions([getattr(torch.ops.aten, name) for name in ALSO_DECOMPOSED])
    return {operator: function for operator, function in table.items() if not rule_for(operator)}


def _inline_modes(exported: torch.export.ExportedProgram) -> None:
    """Put the nodes under `no_grad` or `autocast(enabled=False)` in line. Decomposing would lose their source lines."""
    body = exported.graph_module
    while node := next(filter(_only_switches_mode, body.graph.nodes), None):
        position = next(place for place, value in enumerate(node.args) if isinstance(value, torch.fx.Node))
        attribute, *operands = node.args[position:]
        inner = body.get_submodule(attribute.target)
        for name, child in inner.named_children():
            body.add_module(f"{attribute.target}_{name}", child)
        for read in inner.graph.find_nodes(op="get_attr"):
            read.target = f"{attribute.target}_{read.target}"

        given = dict(zip(inner.graph.find_nodes(op="placeholder"), operands, strict=True))
        with body.graph.inserting_before(node), body._set_replace_hook(exported.graph_signature.get_replace_hook()):
            results: Any = body.graph.graph_copy(inner.graph, given)
            for reader in list(node.users):
                reader.replace_all_uses_with(results[reader.args[1]])
                body.graph.erase_node(reader)
        body.graph.erase_node(node)
        body.graph.erase_node(attribute)
        delattr(body, attribute.target)
    body.recompile()


def _only_switches_mode(node: torch.fx.Node) -> bool:
    if node.target is torch.ops.higher_order.wrap_with_autocast:
        _, _, is_enabled, *_ = node.args
        return not is_enabled
    return node.target is torch.ops.higher_order.wrap_with_set_grad_enabled


@contextlib.contextmanager
def _errors_explained(line: str) -> Iterator[None]:
    """When PyTorch fails it prints the whole graph so far, so what is printed is held back until it has not."""
    try:
        with contextlib.redirect_stderr(io.StringIO()) as printed:
            yield
        sys.stderr.write(printed.getvalue())
    except GuardOnDataDependentSymNode as error:
        raise ModelError(
            f"{_failing_line(error) or line}: here Python needs the value of a tensor, and a graph is built before "
            "any is known; choose with torch.where or torch.cond, and index with index_select or index_copy_. "
            'Under torch.compile(module, backend="ipuflow"), Python can also branch'
        ) from None
    except ModelError:
        raise
    except Exception as error:
        cause = f"{type(error).__name__}: {first_line(error).rstrip('.')}"
        raise ModelError(
            f"{_failing_line(error) or line}: torch.export cannot trace this: {cause}; "
            "check that the module runs on these arguments, and that it uses only PyTorch's operators"
        ) from error


def _failing_line(error: Exception) -> str | None:
    frames = traceback.extract_tb(error.__traceback__)
    return innermost_line((frame.filename, frame.lineno) for frame in frames if frame.filename != "<string>")

"""One graph of torch.compile's, loaded on a chip for arguments of one set of shapes."""

import numbers
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch

from ipuflow.base.arrays import AnyArray
from ipuflow.base.errors import Error
from ipuflow.graph.graph import Graph
from ipuflow.importers.common.precision import Precision
from ipuflow.importers.common.refusals import ModelError
from ipuflow.importers.torch.arrays import array_of, tensor_of
from ipuflow.importers.torch.conversion import convert
from ipuflow.importers.torch.exporting import CallOperand, OperandRole, export
from ipuflow.importers.torch.host_guard import calling_line
from ipuflow.importers.torch.places import argument_name
from ipuflow.session import BaseSession, devices
from ipuflow.stages.pipeline import Pipeline

_on_cards: dict[str, "CompiledCall"] = {}  # a card holds one program at a time


@dataclass(frozen=True)
class BackendOptions:
    precision: Precision
    of_pipeline: dict[str, Any]
    of_load: dict[str, Any]
    is_checked: bool


class _Layout(NamedTuple):
    """Where a tensor lies in PyTorch. A result may be a view of an argument, or share its memory with another."""

    memory: int  # the same for all views of one block
    memory_bytes: int
    dtype: torch.dtype
    shape: Sequence[int]
    strides: Sequence[int]
    offset: int

    @classmethod
    def of(cls, tensor: torch.Tensor) -> "_Layout | None":
        """None if it depends on the data, which conversion will refuse."""
        if tensor.layout != torch.strided or not all(isinstance(size, int) for size in tensor.shape):
            return None
        memory = tensor.untyped_storage()
        return cls(
            memory._cdata, memory.nbytes(), tensor.dtype, tensor.shape, tensor.stride(), int(tensor.storage_offset())
        )

    def view_of(self, memory: torch.UntypedStorage, shift: int = 0) -> torch.Tensor:
        return torch.empty(0, dtype=self.dtype).set_(memory, self.offset + shift, self.shape, self.strides)


class CompiledCall:
    def __init__(self, graph: torch.fx.GraphModule, arguments: Sequence[Any], options: BackendOptions) -> None:
        self._options = options
        self._session: BaseSession | None = None
        self._graph: Graph | None = None
        self._weights: dict[int, torch.Tensor] = {}  # copies of those that the graph was made with, by position
        self._argument_layouts: list[_Layout | None] = []
        self._results: list[Any] = []  # a layout for each tensor

        placeholders = graph.graph.find_nodes(op="placeholder")
        self._positions = [place for place, argument in enumerate(arguments) if isinstance(argument, torch.Tensor)]
        inputs = [(argument_name(placeholders[place]), _hollow(arguments[place])) for place in self._positions]

        def call(*tensors: torch.Tensor) -> list[torch.Tensor]:
            given = dict(zip(self._positions, tensors, strict=True))
            self._argument_layouts = [_Layout.of(tensor) for tensor in tensors]
            # An interpreter, unlike a plain call, keeps each node's source line.
            results = torch.fx.Interpreter(graph).run(*(given.get(*pair) for pair in enumerate(arguments)))
            self._results = [_described(result) for result in results]
            return [result for result in results if isinstance(result, torch.Tensor)]

        program = export(torch.nn.Module(), call, inputs, calling_line())
        self._program = program
        self._roles = {
            place: _role_of(placeholders[place], arguments[place], operand)
            for place, operand in zip(self._positions, self._argument_operands, strict=True)
        }

    @property
    def _argument_operands(self) -> list[CallOperand]:
        return [operand for operand in self._program.operands if operand.role is OperandRole.INPUT]

    def __call__(self, arguments: Sequence[Any]) -> list[Any]:
        operands = dict(zip(self._positions, self._argument_operands, strict=True))
        changed = [place for place, operand in operands.items() if operand.new_value and arguments[place].numel()]
        _require_apart(changed, {place: arguments[place] for place in operands}, operands)
        if self._graph is None or not all(_same_bits(arguments[place], old) for place, old in self._weights.items()):
            self._convert(arguments, changed)

        inputs = {
            operands[place].name: array_of(arguments[place])
            for place, role in self._roles.items()
            if role is OperandRole.INPUT and arguments[place].numel()
        }
        outputs = self._run(inputs)
        for place in changed:
            _write(arguments[place], outputs[f"new argument {place}"])
        return self._laid_out(outputs, arguments)

    def _convert(self, arguments: Sequence[Any], changed: list[int]) -> None:
        """With the present weights. The compiled program is in the cache, if only their values are new."""
        self.unload()
        self._graph = None
        self._weights = {
            place: arguments[place].clone() for place, role in self._roles.items() if role is not OperandRole.INPUT
        }
        places = iter(self._positions)
        operands = []
        new_values = []
        for operand in self._program.operands:
            if operand.role is OperandRole.INPUT:
                place = next(places)
                operand = replace(operand, role=self._roles[place], value=self._weights.get(place, operand.value))
                if place in changed and operand.new_value:
                    new_values.append(operand.new_value)
            operands.append(operand)
        names = [f"result {number}" for number in range(len(self._program.results))]
        names += [f"new argument {place}" for place in changed]
        program = replace(self._program, operands=operands, results=[*self._program.results, *new_values])
        self._graph = convert(program, names, self._options.precision, "the compiled code", calling_line())

    def _run(self, inputs: dict[str, AnyArray]) -> dict[str, AnyArray]:
        assert self._graph is not None
        options = self._options
        if self._session is None:
            self._claim_cards()
        if options.is_checked:
            result = Pipeline(self._graph, inputs, **options.of_pipeline).run(**options.of_load)
            if result.check.passed is False:
                raise Error(f"{calling_line()}: {result.check}")
            return result.outputs
        if self._session is None:
            self._session = Pipeline(self._graph, **options.of_pipeline).load(**options.of_load)
        try:
            return self._session.run(inputs)
        except BaseException:  # the session may have ended
            self.unload()
            raise

    def _claim_cards(self) -> None:
        """Unload whatever another compiled call has left on them."""
        files = (self._options.of_load.get(name) for name in ("device", "sdk", "bootloader", "config"))
        device = devices.chosen(*files)
        if not device.is_simulated:
            for name in device.name.split(",")[: self._card_count]:
                _on_cards.get(name, self).unload()
                _on_cards[name] = self

    @property
    def _card_count(self) -> int:
        cards = self._options.of_pipeline.get("cards")
        return int(cards) if isinstance(cards, numbers.Integral) else 1  # Pipeline refuses anything else

    def unload(self) -> None:
        if self._session is not None:
            self._session.close()
            self._session = None

    def _laid_out(self, outputs: dict[str, AnyArray], arguments: Sequence[Any]) -> list[Any]:
        """The results, with the strides and the sharing of memory that PyTorch would give them."""
        viewed = {
            layout.memory: arguments[place]
            for place, layout in zip(self._positions, self._argument_layouts, strict=True)
            if layout
        }
        blocks: dict[int, torch.UntypedStorage] = {}
        result_numbers = iter(range(len(self._program.results)))
        results = []
        for layout in self._results:
            if not isinstance(layout, _Layout | None):
                results.append(layout.value)
                continue
            array = outputs.get(f"result {next(result_numbers)}")
            if layout is None:
                assert array is not None
                results.append(tensor_of(array))
            elif layout.memory in viewed:
                base = viewed[layout.memory]
                results.append(layout.view_of(base.untyped_storage(), int(base.storage_offset())))
            else:
                if layout.memory not in blocks:
                    blocks[layout.memory] = torch.zeros(layout.memory_bytes, dtype=torch.uint8).untyped_storage()
                results.append(layout.view_of(blocks[layout.memory]))
                if array is not None:
                    _write(results[-1], array)
        return results


class _Fixed(NamedTuple):
    """A result that is no tensor, such as a size."""

    value: Any


def _hollow(tensor: torch.Tensor) -> torch.Tensor:
    """With the same layout, in memory of its own. Export needs no values."""
    if tensor.layout != torch.strided:
        return tensor
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype)


def _described(result: Any) -> _Layout | _Fixed | None:
    if isinstance(result, torch.SymInt | torch.SymFloat | torch.SymBool):
        raise ModelError(f"{calling_line()}: a number that depends on the data leaves the graph; keep it a tensor")
    return _Layout.of(result) if isinstance(result, torch.Tensor) else _Fixed(result)


def _role_of(placeholder: torch.fx.Node, argument: torch.Tensor, operand: CallOperand) -> OperandRole:
    """What a call changes goes to the chip and back each time, since the module must see it."""
    if operand.new_value:
        return OperandRole.INPUT
    if isinstance(argument, torch.nn.Parameter):
        return OperandRole.PARAMETER
    is_buffer = "_dynamo_static_input_type" in placeholder.meta.get("tensor_dict", ())
    return OperandRole.CONSTANT if is_buffer else OperandRole.INPUT


def _same_bits(tensor: torch.Tensor, copy: torch.Tensor) -> bool:
    """Values are compared, since a write through `.data` or NumPy leaves no other trace."""
    if copy.is_complex():
        return _same_bits(torch.view_as_real(tensor.resolve_conj()), torch.view_as_real(copy.resolve_conj()))
    bits = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}[copy.itemsize]
    return bool(torch.equal(tensor.detach().view(bits), copy.view(bits)))


def _require_apart(changed: list[int], tensors: dict[int, torch.Tensor], operands: dict[int, CallOperand]) -> None:
    for place in changed:
        memory = tensors[place].untyped_storage().data_ptr()
        for other, tensor in tensors.items():
            if other != place and tensor.untyped_storage().data_ptr() == memory:
                raise ModelError(
                    f'{calling_line()}: "{operands[place].name}" is changed in place, and shares its memory with '
                    f'"{operands[other].name}"; pass a .clone() of one'
                )


def _write(tensor: torch.Tensor, array: AnyArray) -> None:
    """An axis that `expand` made is written once."""
    once = tuple(slice(None) if stride else slice(1) for stride in tensor.stride())
    tensor[once].copy_(tensor_of(array)[once])

"""A plan as text."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from ipuflow.compiler.plan.buffers import Advance, Buffer, HostTensor, Sharded
from ipuflow.compiler.plan.steps import (
    ComputeStep,
    EntryPlan,
    ExchangeStep,
    HostCopyStep,
    IfStep,
    RepeatStep,
    Step,
    WhileStep,
    blocks,
)


def buffer_lines(buffers: Sequence[Buffer]) -> Iterator[str]:
    for index, buffer in enumerate(buffers):
        line = f"  b{index}: {buffer.size:,} bytes, {buffer.role}"
        if buffer.node is not None:
            line += f" of node {buffer.node}"
        if buffer.persists:
            line += ", state"
        elif buffer.contents:
            line += ", constant"
        yield line


def host_lines(verb: str, tensors: Sequence[HostTensor]) -> list[str]:
    return [f'  {verb} "{tensor.name}" in {_tensor_text(tensor.value)}: {tensor.value.layout}' for tensor in tensors]


def entry_lines(entries: Sequence[EntryPlan], notes: Mapping[int, str]) -> Iterator[str]:
    """A node's note stands before its first step."""
    unprinted = dict(notes)
    for entry in entries:
        yield f'entry "{entry.name}"'
        yield from host_lines("receive", entry.inputs)
        yield from _step_lines(entry.steps, "  ", unprinted)
        yield from host_lines("send", entry.outputs)


def _address_text(buffer: int, offset: int = 0, advance: Advance = ()) -> str:
    """Such as b3+64+32*i0, where i0 counts the passes of the outermost loop."""
    text = f"b{buffer}+{offset}" if offset else f"b{buffer}"
    return text + "".join(f"{stride:+}*i{depth}" for depth, stride in advance)


def _tensor_text(value: Sharded) -> str:
    return _address_text(value.buffer, value.offset, value.advance)


def _step_lines(steps: Sequence[Step], indent: str, unprinted: dict[int, str]) -> Iterator[str]:
    for step in steps:
        yield from (f"{indent}# {line}" for line in unprinted.pop(step.node, "").splitlines())
        cause = f" ({step.cause})" if isinstance(step, ComputeStep | ExchangeStep) and step.cause else ""
        yield f"{indent}{_heading(step)}, for node {step.node}{cause}"
        for number, block in enumerate(blocks(step)):
            if number and block:
                divider = f"do, if {_address_text(*step.predicate)}" if isinstance(step, WhileStep) else "otherwise"
                yield indent + divider
            yield from _step_lines(block, indent + "  ", unprinted)


def _heading(step: Step) -> str:
    match step:
        case ComputeStep():
            operands = (
                _address_text(buffer, advance=step.advance_of(column)) for column, buffer in enumerate(step.buffers)
            )
            return f"{step.kernel}({', '.join(operands)}) on {len(np.unique(step.tiles))} tiles"
        case ExchangeStep():
            moves = (
                f"{_address_text(move.source, advance=move.advance)} -> b{move.target} "
                f"in {len(move.packed):,} transfers"
                for move in step.moves
            )
            return f"exchange {', '.join(moves)}"
        case HostCopyStep():
            return f'{step.kind} "{step.tensor.name}" in {_tensor_text(step.tensor.value)}'
        case RepeatStep():
            return f"repeat {step.count:,} times"
        case WhileStep():
            return "while"
        case IfStep():
            return f"if {_address_text(*step.predicate)}"

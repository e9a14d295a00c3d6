"""A plan as text."""

from collections.abc import Iterator, Sequence

import numpy as np

from ipuflow.compiler.plan.plan import (
    Advance,
    Compute,
    Exchange,
    HostCopy,
    HostTensor,
    If,
    Plan,
    Repeat,
    Sharded,
    Step,
    While,
    Word,
    blocks,
)


def plan_text(plan: Plan) -> str:
    lines = [f"plan for {plan.tiles} tiles"]
    for index, each in enumerate(plan.buffers):
        owner = f" of node {each.node}" * (each.node is not None)
        kept = ", constant" if each.contents and not each.persists else ", state" * each.persists
        lines.append(f"  b{index}: {each.size:,} bytes, {each.role}{owner}{kept}")
    lines += ["once", *_host_lines("receive", plan.parameters)]
    notes = dict(plan.notes)
    for entry in plan.entries:
        lines += [f'entry "{entry.name}"', *_host_lines("receive", entry.inputs)]
        lines += [*_step_lines(entry.steps, "  ", notes), *_host_lines("send", entry.outputs)]
    return "\n".join(lines)


def _host_lines(verb: str, tensors: Sequence[HostTensor]) -> list[str]:
    return [f'  {verb} "{each.name}" in {_place(each.value)}: {each.value.layout}' for each in tensors]


def _place(value: Sharded | Word) -> str:
    advance = value.advance if isinstance(value, Sharded) else ()
    return f"b{value.buffer}{f'+{value.offset}' * bool(value.offset)}{_advance_text(advance)}"


def _advance_text(advance: Advance) -> str:
    return "".join(f"{stride:+}*i{depth}" for depth, stride in advance)


def _step_lines(steps: Sequence[Step], indent: str, notes: dict[int, str]) -> Iterator[str]:
    """A note is taken out of `notes` when it is printed."""
    for step in steps:
        yield from (f"{indent}# {line}" for line in notes.pop(step.node, "").splitlines())
        cause = f" ({step.cause})" if isinstance(step, Compute | Exchange) and step.cause else ""
        yield f"{indent}{_heading(step)}, for node {step.node}{cause}"
        for number, block in enumerate(blocks(step)):
            if number and block:
                yield f"{indent}{f'do, if {_place(step.predicate)}' if isinstance(step, While) else 'otherwise'}"
            yield from _step_lines(block, indent + "  ", notes)


def _heading(step: Step) -> str:
    match step:
        case Compute():
            operands = (
                f"b{buffer}{_advance_text(tuple(each[1:] for each in step.advances if each[0] == column))}"
                for column, buffer in enumerate(step.buffers)
            )
            return f"{step.kernel}({', '.join(operands)}) on {len(np.unique(step.tiles))} tiles"
        case Exchange():
            moves = (
                f"b{move.source}{_advance_text(move.advance)} -> b{move.target} in {len(move.transfers):,} transfers"
                for move in step.moves
            )
            return f"exchange {', '.join(moves)}"
        case HostCopy():
            return f'{step.kind} "{step.tensor.name}" in {_place(step.tensor.value)}'
        case Repeat():
            return f"repeat {step.count:,} times"
        case While():
            return "while"
        case If():
            return f"if {_place(step.predicate)}"

"""What a notebook shows of a plan: its steps, and its buffers."""

from collections.abc import Iterator, Sequence

import numpy as np

from ipuflow.base import markup
from ipuflow.compiler.plan.buffers import Buffer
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
    flattened,
)
from ipuflow.exchange.transfers import Transfers


def entry_tables(entries: Sequence[EntryPlan]) -> list[str]:
    longest = max([1, *(_cycles(step) for entry in entries for step in flattened(entry.steps))])
    columns = ["Node", "Estimated cycles", "", "Cause"]
    return [
        markup.table([f'Entry "{entry.name}"', *columns], list(_rows(entry.steps, "", longest)), (1, 2))
        for entry in entries
    ]


def buffer_table(buffers: Sequence[Buffer]) -> str:
    largest_first = sorted(enumerate(buffers), key=lambda pair: -pair[1].size)
    rows = [
        [f"b{index}", buffer.role, "" if buffer.node is None else buffer.node, f"{buffer.size:,}"]
        for index, buffer in largest_first
    ]
    return markup.folded("Buffers", markup.table(["Buffer", "Holds", "Node", "Bytes a tile"], rows, (2, 3)))


def reasons(notes: Sequence[tuple[int, str]]) -> str:
    text = "\n".join(f"node {node}: {note}" for node, note in notes)
    return markup.folded("Why it was planned so", markup.tag("pre", text)) if text else ""


def _rows(steps: Sequence[Step], indent: str, longest: int) -> Iterator[list[object]]:
    for step in steps:
        cycles = _cycles(step)
        bar = markup.bar(("exchange" if isinstance(step, ExchangeStep) else "compute", cycles / longest))
        cause = step.cause if isinstance(step, ComputeStep | ExchangeStep) else ""
        yield [indent + _title(step), step.node, f"{cycles:,}" if cycles else "", bar, cause]
        for number, block in enumerate(blocks(step)):
            if number and block:
                yield [indent + ("else" if isinstance(step, IfStep) else "do"), "", "", "", ""]
            yield from _rows(block, indent + "    ", longest)


def _title(step: Step) -> str:
    match step:
        case ComputeStep():
            return f"{step.kernel} on {len(np.unique(step.tiles)):,} tiles"
        case ExchangeStep():
            return f"exchange of {sum(len(move.packed) for move in step.moves):,} transfers"
        case HostCopyStep():
            return f'{step.kind} "{step.tensor.name}"'
        case RepeatStep():
            return f"repeat {step.count:,} times"
        case WhileStep():
            return "while"
        case IfStep():
            return "if"


def _cycles(step: Step) -> int:
    """For an exchange, the words that its busiest tile receives."""
    if isinstance(step, ExchangeStep) and step.moves:
        return Transfers.concatenate([move.transfers for move in step.moves]).most_received
    return step.cycles if isinstance(step, ComputeStep) else 0

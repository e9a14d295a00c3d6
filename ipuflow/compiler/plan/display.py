"""What a notebook shows of a plan: its steps, and its buffers."""

from collections.abc import Iterator, Sequence

import numpy as np

from ipuflow.base import markup
from ipuflow.base.markup import tag
from ipuflow.compiler.plan.plan import Compute, Exchange, HostCopy, If, Plan, Repeat, Step, blocks, flat_steps
from ipuflow.exchange.transfers import Transfers


def plan_html(plan: Plan) -> str:
    steps = flat_steps(plan)
    longest = max([1, *map(_cycles, steps)])

    def rows(block: Sequence[Step], indent: str) -> Iterator[list[object]]:
        for step in block:
            kind, cycles = "exchange" if isinstance(step, Exchange) else "compute", _cycles(step)
            cause = step.cause if isinstance(step, Compute | Exchange) else ""
            estimate = f"{cycles:,}" if cycles else ""
            yield [indent + _title(step), step.node, estimate, markup.bar((kind, cycles / longest)), cause]
            for number, inner in enumerate(blocks(step)):
                if number and inner:
                    yield [indent + ("else" if isinstance(step, If) else "do"), "", "", "", ""]
                yield from rows(inner, indent + "    ")

    tables = [
        markup.table(
            [f'Entry "{entry.name}"', "Node", "Estimated cycles", "", "Cause"], list(rows(entry.steps, "")), (1, 2)
        )
        for entry in plan.entries
    ]
    largest = sorted(enumerate(plan.buffers), key=lambda pair: -pair[1].size)
    buffers = [
        [f"b{index}", each.role, "" if each.node is None else each.node, f"{each.size:,}"] for index, each in largest
    ]
    notes = "\n".join(f"node {node}: {text}" for node, text in plan.notes)
    return markup.panel(
        f"Plan of {len(steps):,} steps for {plan.tiles:,} tiles",
        *tables,
        markup.folded("Buffers", markup.table(["Buffer", "Holds", "Node", "Bytes a tile"], buffers, (2, 3))),
        markup.folded("Why it was planned so", tag("pre", notes)) if notes else "",
    )


def _title(step: Step) -> str:
    match step:
        case Compute():
            return f"{step.kernel} on {len(np.unique(step.tiles)):,} tiles"
        case Exchange():
            return f"exchange of {sum(len(move.transfers) for move in step.moves):,} transfers"
        case HostCopy():
            return f'{step.kind} "{step.tensor.name}"'
        case Repeat():
            return f"repeat {step.count:,} times"
    return type(step).__name__.lower()


def _cycles(step: Step) -> int:
    """For an exchange, the words that its busiest tile receives."""
    if isinstance(step, Exchange) and step.moves:
        return Transfers.concatenate([move.transfers for move in step.moves]).most_received
    return step.cycles if isinstance(step, Compute) else 0

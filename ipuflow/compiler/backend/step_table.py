"""What a profile needs to know about a program's steps."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ipuflow.base.arrays import Ints, ints
from ipuflow.compiler.plan import Plan, flat_steps
from ipuflow.compiler.plan.steps import (
    ComputeStep,
    ExchangeStep,
    HostCopyStep,
    IfStep,
    RepeatStep,
    WhileStep,
    blocks,
    step_count,
)
from ipuflow.exchange.rows import Rows
from ipuflow.formats.profile import Step
from ipuflow.ir.nodes import Computation

_KINDS = {
    ComputeStep: "compute",
    ExchangeStep: "exchange",
    HostCopyStep: "host",
    RepeatStep: "repeat",
    WhileStep: "while",
    IfStep: "if",
}


@dataclass(frozen=True)
class StepTable:
    """By step, as `flat_steps` numbers them. A loop stands for its passes after the first."""

    entries: dict[str, range]
    nodes: tuple[int, ...]
    operations: tuple[str, ...]
    kinds: tuple[str, ...]
    kernels: tuple[str, ...]
    causes: tuple[str, ...]
    flops: Ints
    peaks: Ints
    body: Ints  # the first step inside a loop or a branch, and otherwise -1
    host_bytes: Ints  # on each active tile
    active: NDArray[np.bool_]  # by tile and step
    events: NDArray[np.int32]  # by tile and step: how long its exchange row lasts

    @property
    def tiles_used(self) -> int:
        return int(self.active[:, [kind == "compute" for kind in self.kinds]].any(axis=1).sum())

    def describe(self, index: int, is_active: bool) -> Step:
        """As packages do. An exchange is one for every tile, since those that sit it out still wait for its barrier."""
        number = index - next(steps.start for steps in self.entries.values() if index in steps)
        if self.kinds[index] in ("exchange", "host"):
            kind, kernel = "exchange", ""
        elif is_active:
            kind, kernel = "compute", self.kernels[index] or self.kinds[index]
        else:
            kind, kernel = "idle", ""
        events = int(self.events[:, index].max()) if is_active else 0
        return Step(number, number, 0, self.operations[index], kind, kernel, exchange_event_cycles=events)


def operation_names(computation: Computation) -> tuple[str, ...]:
    """By node."""
    return tuple(node.operation or node.op for node in computation.nodes)


def step_table(computation: Computation, plan: Plan, rows: dict[int, Rows]) -> StepTable:
    steps = flat_steps(plan)
    operations = operation_names(computation)
    active = np.zeros((len(steps), plan.tiles), bool)
    events = np.zeros((len(steps), plan.tiles), np.int32)
    body = np.full(len(steps), -1)
    for index, step in enumerate(steps):
        if isinstance(step, ComputeStep):
            active[index, step.tiles] = True
        elif isinstance(step, ExchangeStep):
            events[index] = rows[index].events
            active[index] = rows[index].events > 0
        elif isinstance(step, HostCopyStep):
            holders = step.tensor.value.layout.holders.tiles
            active[index, holders if step.to_tiles else holders[:, 0]] = True
        else:
            body[index] = index - sum(map(step_count, blocks(step)))
            if not isinstance(step, IfStep):  # a loop stands for its later passes, but a branch for nothing
                active[index] = active[body[index] : index].any(axis=0)
    entries = {}
    start = 0
    for entry in plan.entries:
        entries[entry.name] = range(start, start + step_count(entry.steps))
        start = entries[entry.name].stop
    return StepTable(
        entries,
        tuple(step.node for step in steps),
        tuple(operations[step.node] for step in steps),
        tuple(_KINDS[type(step)] for step in steps),
        tuple(step.kernel if isinstance(step, ComputeStep) else "" for step in steps),
        tuple(step.cause if isinstance(step, ComputeStep | ExchangeStep) else "" for step in steps),
        ints([step.flops if isinstance(step, ComputeStep) else 0 for step in steps]),
        ints([step.peak if isinstance(step, ComputeStep) else 0 for step in steps]),
        body,
        ints([step.tensor.value.shard_bytes if isinstance(step, HostCopyStep) else 0 for step in steps]),
        np.ascontiguousarray(active.T),
        np.ascontiguousarray(events.T),
    )

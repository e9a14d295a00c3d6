"""What a profile needs to know about a program's steps."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ipuflow.arrays import Ints, ints
from ipuflow.compiler.plan import Compute
from ipuflow.compiler.straight import Straight
from ipuflow.exchange.rows import Rows
from ipuflow.formats.profile import Step
from ipuflow.graph.nodes import Computation


@dataclass(frozen=True)
class StepTable:
    nodes: tuple[int, ...]
    operations: tuple[str, ...]
    kernels: tuple[str, ...]  # empty for an exchange
    events: Ints  # how long an exchange's longest row lasts
    active: NDArray[np.bool_]  # by tile and step

    @property
    def tiles_used(self) -> int:
        return int(self.active[:, self.events == 0].any(axis=1).sum())

    def describe(self, index: int, is_active: bool) -> Step:
        """An exchange is one for every tile, since those that sit it out still wait for its barrier."""
        kernel, events = self.kernels[index], int(self.events[index])
        kind = "exchange" if events else "compute" if is_active else "idle"
        return Step(
            index, index, 0, self.operations[index], kind, kernel * is_active, exchange_event_cycles=events * is_active
        )

    def by_tile(self) -> list[tuple[Step, ...]]:
        choices = [(self.describe(index, False), self.describe(index, True)) for index in range(len(self.nodes))]
        return [tuple(map(tuple.__getitem__, choices, flags)) for flags in self.active.tolist()]


def step_table(computation: Computation, plan: Straight, rows: dict[int, Rows]) -> StepTable:
    active = np.zeros((plan.tiles, len(plan.steps)), dtype=bool)
    for index, step in enumerate(plan.steps):
        active[step.tiles if isinstance(step, Compute) else rows[index].events > 0, index] = True
    return StepTable(
        tuple(step.node for step in plan.steps),
        tuple(f"{computation.nodes[step.node].op}_{step.node}" for step in plan.steps),
        tuple(step.kernel if isinstance(step, Compute) else "" for step in plan.steps),
        ints([rows[index].horizon if index in rows else 0 for index in range(len(plan.steps))]),
        active,
    )

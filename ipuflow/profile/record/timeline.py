"""When each tile took each step, in the last call of each entry point."""

from dataclasses import dataclass

import numpy as np

from ipuflow.base.arrays import Ints, ints
from ipuflow.compiler.backend.step_table import StepTable
from ipuflow.compiler.plan.stamps import Intervals
from ipuflow.formats.package import RUN
from ipuflow.ir.nodes import Computation
from ipuflow.ir.primitive import Trait
from ipuflow.profile import charges
from ipuflow.profile.graph.descriptions import layers_of


@dataclass(frozen=True)
class Timeline:
    steps: StepTable
    calls: dict[str, Intervals]  # an entry point that was not called, or not stamped, is absent
    simulated: bool

    @property
    def passes(self) -> Ints:
        """By step, how often it was taken."""
        passes = np.zeros(len(self.steps.nodes), np.int64)
        for name, call in self.calls.items():
            passes[self.steps.entries[name]] = call.passes
        return passes


def no_steps(tiles: int) -> StepTable:
    texts = ((), (), (), (), ())
    numbers = (ints([]), ints([]), ints([]), ints([]))
    return StepTable({RUN: range(0)}, *texts, *numbers, np.zeros((tiles, 0), bool), np.zeros((tiles, 0), np.int32))


def controls_of(table: StepTable, optimized: Computation) -> list[str]:
    """By step, what sort of loop or branch it is, or "" if it is neither."""

    def control(kind: str, index: int) -> str:
        node = optimized.nodes[index]
        if kind == "repeat" and not node.has(Trait.LOOP):
            return charges.STAGES
        if kind == "repeat":
            return charges.LAYERS if layers_of(node) else charges.REPEAT
        return {"while": charges.WHILE, "if": charges.BRANCH}.get(kind, "")

    return list(map(control, table.kinds, table.nodes))


def rolled_layers(table: StepTable, optimized: Computation) -> dict[int, dict[str, tuple[str, ...]]]:
    """By the step of each rolled loop and by an operation of its body: that operation's name in each layer."""
    return {
        step: {names[0]: names for names in layers_of(optimized.nodes[table.nodes[step]])}
        for step, control in enumerate(controls_of(table, optimized))
        if control == charges.LAYERS
    }


def operation_passes(passes: Ints, controls: list[str], body: Ints) -> Ints:
    """By step, how often its operation ran. The passes of a loop within one operation do not count."""
    counts = passes.copy()
    for loop, control in enumerate(controls):
        if control == charges.STAGES:
            counts[body[loop] : loop] = passes[loop]
    return counts

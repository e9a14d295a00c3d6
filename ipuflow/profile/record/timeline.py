"""When each tile took each step, in the last call of each entry point."""

from dataclasses import dataclass

import numpy as np

from ipuflow.base.arrays import Ints, ints
from ipuflow.compiler.backend.step_table import StepTable
from ipuflow.formats.package import RUN


@dataclass(frozen=True)
class CallTimes:
    times: Ints  # by tile, from before the first step to after the last; or only those two
    passes: Ints  # how often each step was taken
    is_per_step: bool


@dataclass(frozen=True)
class Timeline:
    steps: StepTable
    calls: dict[str, CallTimes]  # an entry point that was not called, or not stamped, is absent
    simulated: bool


def no_steps(tiles: int) -> StepTable:
    texts = ((), (), (), (), ())
    numbers = (ints([]), ints([]), ints([]), ints([]))
    return StepTable({RUN: range(0)}, *texts, *numbers, np.zeros((tiles, 0), bool), np.zeros((tiles, 0), np.int32))

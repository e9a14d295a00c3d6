"""How much code a plan will take, as far as that is known before it has addresses and rows."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ipuflow.base.arrays import Ints
from ipuflow.compiler.plan import Plan, flat_steps
from ipuflow.compiler.plan.steps import ComputeStep, ExchangeStep, HostCopyStep
from ipuflow.formats.stamps import Profiling

MESSAGE_BYTES = 10  # of a row, for each message that it sends or receives
_INSTRUCTION_BYTES = 4
_STAMP_BYTES = 8
_RUNTIME_BYTES = 4096
_KERNEL_BYTES = 1024
_HOST_COPY_BYTES = 400


class CodeSize(NamedTuple):
    """By tile, in bytes."""

    least: Ints  # that its code certainly takes
    likely: Ints


def code_size(plan: Plan, profiling: Profiling) -> CodeSize:
    steps = flat_steps(plan)
    stamp_bytes = _STAMP_BYTES if profiling == "steps" else 0
    certain = np.zeros(plan.tiles, np.int64)
    guessed = np.full(plan.tiles, _RUNTIME_BYTES)
    certain_stamps = np.zeros(plan.tiles, np.int64)  # inside a loop, a tile stamps only the steps that it takes
    callers: dict[str, NDArray[np.bool_]] = {}  # by kernel and tile
    for step in steps:
        if isinstance(step, ComputeStep):
            calls = np.bincount(step.tiles, minlength=plan.tiles)
            certain += _INSTRUCTION_BYTES * (step.arguments.shape[1] + 1) * calls
            certain_stamps += calls > 0
            callers[step.kernel] = callers.get(step.kernel, False) | (calls > 0)
        elif isinstance(step, ExchangeStep) and any(len(move.packed) for move in step.moves):
            certain += _INSTRUCTION_BYTES
            certain_stamps += 1
            guessed += _INSTRUCTION_BYTES
            for move in step.moves:
                for messages in (move.packed.sent, move.packed.received):
                    guessed[: len(messages)] += MESSAGE_BYTES * messages
        elif isinstance(step, HostCopyStep):
            guessed += _HOST_COPY_BYTES
    guessed += _KERNEL_BYTES * sum(callers.values())
    return CodeSize(certain + stamp_bytes * certain_stamps, certain + guessed + stamp_bytes * len(steps))

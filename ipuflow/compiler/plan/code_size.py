"""How much code a plan will take, as far as that is known before it has addresses and rows."""

import numpy as np

from ipuflow.base.arrays import Ints
from ipuflow.compiler.plan.plan import Compute, Exchange, HostCopy, Plan, flat_steps
from ipuflow.compiler.plan.stamps import Profiling

_STAMP_BYTES = 8
_RUNTIME_BYTES, _KERNEL_BYTES, _HOST_COPY_BYTES = 4096, 1024, 400
MESSAGE_BYTES = 10  # of a row, for each message that it sends or receives


def code_size(plan: Plan, profiling: Profiling) -> tuple[Ints, Ints]:
    """By tile, bytes that its code certainly takes, and a guess at all of them."""
    steps, stamp = flat_steps(plan), _STAMP_BYTES * (profiling == "steps")
    least, more = np.zeros(plan.tiles, np.int64), np.full(plan.tiles, _RUNTIME_BYTES + stamp * len(steps))
    callers: dict[str, Ints] = {}
    for step in steps:
        if isinstance(step, Compute):
            calls = np.bincount(step.tiles, minlength=plan.tiles)
            least += 4 * (step.arguments.shape[1] + 1) * calls + stamp * (calls > 0)
            more -= stamp * (calls > 0)
            callers[step.kernel] = callers.get(step.kernel, 0) + calls
        elif isinstance(step, Exchange) and any(len(move.transfers) for move in step.moves):
            least += 4 + stamp
            more += 4 - stamp
            for tiles in (each for move in step.moves for each in (move.transfers.source, move.transfers.receiver)):
                more += MESSAGE_BYTES * np.bincount(tiles, minlength=plan.tiles)
        elif isinstance(step, HostCopy):
            more += _HOST_COPY_BYTES
    return least, least + more + _KERNEL_BYTES * sum(calls > 0 for calls in callers.values())

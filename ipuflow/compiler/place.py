"""Giving each buffer an address, the same on every tile. Buffers that are never live together share memory."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from ipuflow.arrays import Ints, ints
from ipuflow.compiler import runtime
from ipuflow.compiler.misfit import Consumer, Misfit
from ipuflow.compiler.plan import Exchange
from ipuflow.compiler.straight import Straight
from ipuflow.target import memory

# Keeping an exchange's buffers in different elements is not worth squeezing the code into less than this.
_COMFORTABLE_FLOOR = runtime.DATA.start + 2 * memory.ELEMENT


@dataclass(frozen=True)
class Placement:
    addresses: Ints  # by buffer
    sizes: Ints
    first_step: Ints
    last_step: Ints

    def __repr__(self) -> str:
        rows = sorted(
            zip(self.addresses, self.sizes, self.first_step, self.last_step, range(len(self.sizes)), strict=True)
        )
        return "\n".join(
            f"{address:#x}..{address + size:#x}  b{index}, steps {first} to {last}"
            for address, size, first, last, index in rows
        )

    @property
    def floor(self) -> int:
        return int(self.addresses.min())


def lifetimes(plan: Straight) -> tuple[Ints, Ints]:
    """The first and last step that need each buffer. Inputs arrive at step -1, and outputs leave after the last."""
    end = len(plan.steps)
    first, last = np.full(len(plan.buffers), end), np.full(len(plan.buffers), -1)
    uses = [
        (-1, [tensor.value.buffer for tensor in (*plan.parameters, *plan.inputs, plan.stamps)]),
        *((index, list(step.buffers)) for index, step in enumerate(plan.steps)),
        (end, [tensor.value.buffer for tensor in (*plan.parameters, *plan.outputs)]),
    ]
    for moment, buffers in uses:
        first[buffers], last[buffers] = np.minimum(first[buffers], moment), moment
    return first, last


def place(plan: Straight) -> Placement | Misfit:
    """Tensors fill memory from the top, and leave what they can at the bottom for code."""
    # A tile sends and receives at the same time only from different elements.
    duplex = [
        (sending.source, receiving.target)
        for step in plan.steps
        if isinstance(step, Exchange)
        for sending in step.moves
        for receiving in step.moves
    ]
    addresses = _fit(plan, [*plan.apart, *duplex])
    if addresses.min() < _COMFORTABLE_FLOOR or _misfit(plan, addresses):
        addresses = _fit(plan, plan.apart)
    return _misfit(plan, addresses) or Placement(
        addresses, ints([each.size for each in plan.buffers]), *lifetimes(plan)
    )


def _fit(plan: Straight, apart: Iterable[tuple[int, int]]) -> Ints:
    """Give each buffer the highest free address, even if that is below the bottom of memory."""
    first, last = lifetimes(plan)
    sizes = ints([buffer.size for buffer in plan.buffers])
    addresses, is_placed = np.zeros_like(sizes), np.zeros(len(sizes), dtype=bool)
    rivals = defaultdict(list)
    for one, other in apart:
        rivals[one].append(other)
        rivals[other].append(one)

    def priority(index: int) -> tuple[bool, bool, int]:
        buffer = plan.buffers[index]
        return not buffer.must_interleave, not buffer.is_weights, -buffer.size

    for index in sorted(range(len(sizes)), key=priority):
        live = is_placed & (first <= last[index]) & (last >= first[index])
        taken = list(zip((addresses + sizes)[live].tolist(), addresses[live].tolist(), strict=True))
        for other in rivals[index]:
            if is_placed[other]:
                taken.append(
                    (memory.block_end(addresses[other] + sizes[other] - 1), memory.block_start(addresses[other]))
                )
        top = runtime.DATA.stop
        for end, start in sorted(taken, reverse=True):
            if end <= top - sizes[index]:
                break
            top = min(top, start)
        addresses[index], is_placed[index] = top - sizes[index], True
    return addresses


def _misfit(plan: Straight, addresses: Ints) -> Misfit | None:
    interleaved = np.array([buffer.must_interleave for buffer in plan.buffers])
    for place_, counted, bottom in (
        ("on the fullest tile", np.ones_like(interleaved), runtime.DATA.start),
        ("of interleaved memory on the fullest tile", interleaved, memory.INTERLEAVED),
    ):
        lowest = int(addresses[counted].min(initial=memory.END))
        if lowest < bottom:
            return Misfit(place_, memory.END - lowest, memory.END - bottom, at_peak(plan, counted))
    return None


def at_peak(plan: Straight, counted: np.typing.NDArray[np.bool_] | bool = True) -> tuple[Consumer, ...]:
    """The buffers that are live when the most memory is in use."""
    first, last = lifetimes(plan)
    sizes = ints([buffer.size for buffer in plan.buffers]) * counted
    changes = np.bincount(first + 1, sizes, len(plan.steps) + 3) - np.bincount(last + 2, sizes, len(plan.steps) + 3)
    peak = np.argmax(np.cumsum(changes)) - 1
    live = (plan.buffers[index] for index in np.flatnonzero((first <= peak) & (last >= peak) & counted))
    return tuple(Consumer(buffer.size, buffer.role, buffer.node) for buffer in live)

"""Pairing main and aux instructions into bundles.

A worker sees no latency, and both halves of a bundle read before either writes. So all there is to gain is a partner
for each instruction.
"""

from collections.abc import Sequence
from typing import TypeAlias

from ipuflow.kernels.back.machine import MachineOp, Slot

Bundle: TypeAlias = list[MachineOp | None]  # main, aux
_FILES = {"m": 0, "a": 16, "s": 32}


def _registers(slots: Sequence[Slot]) -> tuple[int, ...]:
    return tuple(_FILES[slot.variable.file] + slot.number + word for slot in slots for word in range(slot.width))


def must_follow(earlier: MachineOp, later: MachineOp, is_next_pass: bool = False, is_independent: bool = False) -> bool:
    assert earlier.place
    assert later.place
    if not earlier.stores:
        return later.stores  # arrays with different names may be one, as long as it is read before it is written
    if is_next_pass:
        shared = earlier.place.arrays & later.place.arrays
        return bool(shared) and (not is_independent or earlier.is_ordered or later.is_ordered)
    return earlier.place.may_overlap(later.place)


def bundle(ops: Sequence[MachineOp]) -> list[Bundle]:
    """Put each instruction in the first bundle that has room and keeps its meaning. A branch stays last."""
    bundles: list[Bundle] = []
    written: dict[int, int] = {}
    read: dict[int, int] = {}
    accesses: list[tuple[MachineOp, int]] = []
    after_ordered = 0
    for op in ops:
        lane = op.lane == "aux"
        writes = _registers(op.writes)
        reads = _registers(op.reads)
        time = after_ordered if op.is_ordered else len(bundles) - 1 if op.role in ("branch", "count_down") else 0
        for register in reads:
            time = max(time, written.get(register, -1) + 1)
        for register in writes:
            time = max(time, written.get(register, -1) + 1, read.get(register, 0))
        if op.place:
            for other, when in reversed(accesses):
                if when >= time and must_follow(other, op):
                    time = when + 1
        time = max(time, 0)
        while time < len(bundles) and bundles[time][lane]:
            time += 1
        if time == len(bundles):
            bundles.append([None, None])
        bundles[time][lane] = op
        for register in reads:
            read[register] = max(time, read.get(register, 0))
        for register in writes:
            written[register] = time
        if op.place:
            accesses.append((op, time))
        if op.is_ordered:
            after_ordered = time + 1
    return bundles

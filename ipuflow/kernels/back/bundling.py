"""Pairing main and aux instructions into bundles.

A worker sees no latency, and both halves of a bundle read before either writes. So all there is to gain is a partner
for each instruction.
"""

from collections.abc import Container, Hashable, Sequence
from typing import TypeAlias

from ipuflow.kernels.back.machine import MachineOp, Slot

Bundle: TypeAlias = list[MachineOp | None]  # main, aux
_FILES = {"m": 0, "a": 16, "e": 32, "s": 33}


def registers_of(slots: Sequence[Slot]) -> list[Hashable]:
    registers: list[Hashable] = []
    for variable, first, width in slots:
        if variable.number is None:
            registers += [(variable, word) for word in range(first, first + width)]
        else:
            start = _FILES[variable.file] + variable.number + first
            registers += range(start, start + width)
    return registers


def must_follow(earlier: MachineOp, later: MachineOp, is_next_pass: bool = False, is_independent: bool = False) -> bool:
    assert earlier.place
    assert later.place
    if not earlier.stores:
        return later.stores  # arrays with different names may be one, as long as it is read before it is written
    if is_next_pass:
        steps = [op.access.cursor.data for op in (earlier, later) if op.access and op.access.cursor]
        if len(steps) == 2 and steps[0] == steps[1] and earlier.place.arrays == later.place.arrays:
            # Whatever else the two addresses differ by is a multiple of `unit`.
            distance = later.place.address.moved(steps[0]).plus(earlier.place.address, -1)
            unit = 1 << min(distance.term_zeros, 32)
            if earlier.place.size <= distance.constant % unit <= unit - later.place.size:
                return False
        shared = earlier.place.arrays & later.place.arrays
        return bool(shared) and (not is_independent or earlier.is_ordered or later.is_ordered)
    return earlier.place.may_overlap(later.place)


def bundle(
    ops: Sequence[MachineOp], next_pass: Container[MachineOp] = (), is_independent: bool = False
) -> list[Bundle]:
    """Put each instruction in the first bundle that has room and keeps its meaning. A branch stays last.

    Those of `next_pass` come at the end, and belong to the following pass of a loop.
    """
    bundles: list[Bundle] = []
    written: dict[Hashable, int] = {}
    read: dict[Hashable, int] = {}
    accesses: list[tuple[MachineOp, int]] = []
    after_ordered = 0
    for op in ops:
        lane = op.lane == "aux"
        writes = registers_of(op.writes)
        reads = registers_of(op.reads)
        time = after_ordered if op.is_ordered else 0
        if op.role in ("branch", "count_down"):
            time = max(len(bundles) - 1, 0)
        for register in reads + writes:
            if written.get(register, -1) >= time:
                time = written[register] + 1
        for register in writes:
            if read.get(register, 0) > time:
                time = read[register]
        if op.place:
            for other, when in reversed(accesses):
                if when < time or not (op.stores or other.stores):
                    continue
                if must_follow(other, op, op in next_pass and other not in next_pass, is_independent):
                    time = when + 1
        while time < len(bundles) and bundles[time][lane]:
            time += 1
        if time == len(bundles):
            bundles.append([None, None])
        bundles[time][lane] = op
        for register in reads:
            if read.get(register, 0) < time:
                read[register] = time
        for register in writes:
            written[register] = time
        if op.place:
            accesses.append((op, time))
        if op.is_ordered:
            after_ordered = time + 1
    return bundles


def one_after_the_other(pair: Bundle) -> list[MachineOp] | None:
    """An order of a bundle's instructions that means the same, unless each writes what the other reads."""
    ops = [op for op in pair if op]
    for first, *rest in (ops, ops[::-1]):
        if set(registers_of(first.writes)).isdisjoint(register for op in rest for register in registers_of(op.reads)):
            return [first, *rest]
    return None

"""Pairing main and aux instructions into bundles, and overlapping the passes of a loop.

A worker sees no latency, and both halves of a bundle read before either writes. So all there is to gain is a partner
for each instruction.
"""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from ipuflow.kernels.back.machine import Op, Slot

Bundle: TypeAlias = list[Op | None]  # main, aux
_FILES = {"m": 0, "a": 16, "s": 32}
_MOST_ROTATIONS = 12


class _Item(NamedTuple):
    op: Op
    lane: int
    writes: tuple[int, ...]
    reads: tuple[int, ...]


def _registers(slots: Sequence[Slot]) -> tuple[int, ...]:
    return tuple(_FILES[slot.variable.file] + slot.number + word for slot in slots for word in range(slot.width))


def _items(ops: Sequence[Op]) -> list[_Item]:
    return [_Item(op, op.lane == "aux", _registers(op.writes), _registers(op.reads)) for op in ops]


def _must_follow(earlier: Op, later: Op, is_next_pass: bool, is_independent: bool) -> bool:
    assert earlier.place
    assert later.place
    if not earlier.stores:
        return later.stores  # arrays with different names may be one, as long as it is read before it is written
    if is_next_pass:
        shared = earlier.place.arrays & later.place.arrays
        return bool(shared) and (not is_independent or earlier.is_ordered or later.is_ordered)
    return earlier.place.may_overlap(later.place)


def _pack(items: Sequence[_Item], next_pass: int = -1, is_independent: bool = False) -> list[Bundle]:
    """Put each instruction in the first bundle that has room and keeps its meaning. A branch stays last."""
    bundles: list[Bundle] = []
    written: dict[int, int] = {}
    read: dict[int, int] = {}
    accesses: list[tuple[Op, int, bool]] = []
    after_ordered = 0
    for position, (op, lane, writes, reads) in enumerate(items):
        time = after_ordered if op.is_ordered else len(bundles) - 1 if op.role in ("branch", "count_down") else 0
        for register in reads:
            time = max(time, written.get(register, -1) + 1)
        for register in writes:
            time = max(time, written.get(register, -1) + 1, read.get(register, 0))
        is_late = 0 <= next_pass <= position
        if op.place:
            for other, when, was_late in reversed(accesses):
                if when >= time and _must_follow(other, op, is_late != was_late, is_independent):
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
            accesses.append((op, time, is_late))
        if op.is_ordered:
            after_ordered = time + 1
    return bundles


def bundle(ops: Sequence[Op]) -> list[Bundle]:
    return _pack(_items(ops))


def overlap(ops: Sequence[Op], is_independent: bool) -> tuple[int, list[Bundle]]:
    """The best place to cut a loop's body, and the bundles of the end of one pass with the start of the next."""
    items, count = _items(ops), len(ops)
    least = max(sum(item.lane == lane for item in items) for lane in (0, 1))
    cuts = sorted(range(count), key=lambda cut: min(cut, 2 * (count - cut)))[:_MOST_ROTATIONS]
    best: tuple[int, list[Bundle]] | None = None
    for cut in cuts:
        bundles = _pack([*items[cut:], *items[:cut]], count - cut, is_independent)
        if best is None or len(bundles) < len(best[1]):
            best = cut, bundles
        if len(bundles) == least:
            break
    return best or (0, [])

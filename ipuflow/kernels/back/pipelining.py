"""Overlapping the end of each pass of a loop with the start of the next.

There are two ways. The simple one cuts a pass in two, and packs its second part with the first part of the next. In the
other, each instruction gets a time in a pass that lasts up to two periods, such that no two want one lane at the same
moment of the period. Then the values that live within a pass get new registers to suit those times.
"""

import math
from collections.abc import Container, Hashable, Sequence
from typing import NamedTuple

from ipuflow.kernels.back.bundling import Bundle, bundle, must_follow
from ipuflow.kernels.back.machine import HardwareLoop, MachineOp, Slot, VirtualRegister

_MOST_PERIODS_TRIED = 6
_MOST_CUTS_TRIED = 6
_MOST_COLOURING_STEPS = 300
_EARLIEST = -1000


class PipelinedLoop(NamedTuple):
    before: list[Bundle]
    body: list[Bundle]  # runs one time fewer than the loop
    after: list[Bundle]


class _Edge(NamedTuple):
    earlier: int
    later: int
    delay: int


def pipeline(ops: Sequence[MachineOp], loop: HardwareLoop, longest: float = math.inf) -> PipelinedLoop:
    """A body of more than `longest` bundles is not worth a search."""
    plain = bundle(ops)
    least = max(sum(op.lane == lane for op in ops) for lane in ("main", "aux"))
    best = PipelinedLoop([], plain, plain)
    cuts = dict.fromkeys((len(plain) // 2, *range(1, len(plain), 1 + len(plain) // _MOST_CUTS_TRIED)))
    for cut in cuts:
        if len(best.body) > least:
            body = turned(ops, {op for pair in plain[:cut] for op in pair if op}, loop)
            best = PipelinedLoop(plain[:cut], body, plain[cut:]) if len(body) < len(best.body) else best
    periods = range(least, int(min(len(best.body), longest + 1)))
    within, across = _dependences(ops, loop) if periods else ([], [])
    for period in periods[:_MOST_PERIODS_TRIED]:
        times = _schedule(ops, within, period)
        if times is None or any(times[e.later] + period < times[e.earlier] + e.delay for e in across):
            continue
        if _choose_registers(ops, times, period, loop):
            placed = list(zip(ops, times, strict=True))
            first, second = ([(op, time) for op, time in placed if time // period == stage] for stage in (0, 1))
            return PipelinedLoop(_bundles(first, period), _bundles(placed, period), _bundles(second, period))
    return best


def turned(ops: Sequence[MachineOp], early: Container[MachineOp], loop: HardwareLoop) -> list[Bundle]:
    """With the registers as they are, let the `early` part of the next pass fill the gaps in the rest of this one."""
    return bundle(
        [*(op for op in ops if op not in early), *(op for op in ops if op in early)], early, loop.is_independent
    )


def _bundles(placed: Sequence[tuple[MachineOp, int]], period: int) -> list[Bundle]:
    bundles: list[Bundle] = [[None, None] for _ in range(period)]
    for op, time in placed:
        bundles[time % period][op.lane == "aux"] = op
    return [bundle for bundle in bundles if any(bundle)]


def _words(slots: Sequence[Slot], loop: HardwareLoop) -> list[Hashable]:
    return [
        (slot.variable, slot.first + word)
        if slot.variable in loop.temporaries or slot.variable.number is None
        else (slot.variable.file, slot.number + word)
        for slot in slots
        for word in range(slot.width)
    ]


def _dependences(ops: Sequence[MachineOp], loop: HardwareLoop) -> tuple[list[_Edge], list[_Edge]]:
    """Those within a pass, and those from one pass to the next. They are found by going through the body twice."""
    count = len(ops)
    edges = list[_Edge]()
    words = [(_words(op.writes, loop), _words(op.reads, loop)) for op in ops]
    writer: dict[Hashable, int] = {}
    readers: dict[Hashable, list[int]] = {}
    ordered = list[int]()
    accesses = list[int]()
    for turn in range(2 * count):
        op = ops[turn % count]
        (writes, reads) = words[turn % count]
        # What the second time through needs from itself is known already.
        edges += [_Edge(writer[word], turn, 1) for word in reads + writes if writer.get(word, count) < count]
        edges += [_Edge(reader, turn, 0) for word in writes for reader in readers.pop(word, ()) if reader < count]
        for word in reads:
            readers.setdefault(word, []).append(turn)
        writer |= dict.fromkeys(writes, turn)
        if op.is_ordered:
            edges += [_Edge(n, turn, 1) for n in ordered[-1:]]
            ordered.append(turn)
        if op.place:
            earlier = (n for n in accesses if op.stores or ops[n].stores)
            edges += [_Edge(n, turn, 1) for n in earlier if must_follow(ops[n], op, turn >= count, loop.is_independent)]
            if turn < count:
                accesses.append(turn)
    across = [_Edge(e.earlier, e.later - count, e.delay) for e in edges if e.earlier < count <= e.later]
    return [edge for edge in edges if edge.later < count], across


def _schedule(ops: Sequence[MachineOp], edges: Sequence[_Edge], period: int) -> list[int] | None:
    """Arithmetic and stores go as early as they can, and what feeds them as late, so that values are short-lived."""
    needs: list[list[_Edge]] = [[] for _ in ops]
    for edge in edges:
        needs[edge.later].append(edge)
    times: dict[int, int] = {}
    taken: dict[str, set[int]] = {"main": set(), "aux": set()}

    def earliest(index: int) -> int:
        return max((times[e.earlier] + e.delay for e in needs[index] if e.earlier in times), default=_EARLIEST)

    def fit_before(feeders: Sequence[int], time: int, busy: set[int]) -> dict[int, int] | None:
        found = {}
        for index in reversed(feeders):
            time = next((t for t in range(time - 1, time - 1 - period, -1) if t % period not in busy), _EARLIEST - 1)
            if time < earliest(index):
                return None
            found[index] = time
            busy.add(time % period)
        return found

    feeders = list[int]()
    previous_aux = -1
    last_needed = max((index for index, op in enumerate(ops) if op.lane == "aux" or op.stores), default=-1)
    for index, op in enumerate(ops):
        if op.lane == "main" and not op.stores and index < last_needed:
            feeders.append(index)
            continue
        start = max(earliest(index), previous_aux + 1 if op.lane == "aux" else min(times.values(), default=0))
        for time in (t for t in range(start, start + 2 * period) if t % period not in taken[op.lane]):
            own = {time % period} if op.lane == "main" else set()
            if (found := fit_before(feeders, time, taken["main"] | own)) is not None:
                break
        else:
            return None
        times |= found | {index: time}
        taken["main"].update(time % period for time in found.values())
        taken[op.lane].add(time % period)
        feeders = []
        previous_aux = time if op.lane == "aux" else previous_aux
    first = min(times.values())
    return [times[index] - first for index in range(len(ops))] if max(times.values()) - first < 2 * period else None


def _choose_registers(ops: Sequence[MachineOp], times: Sequence[int], period: int, loop: HardwareLoop) -> bool:
    moments: dict[tuple[VirtualRegister, int], list[int]] = {}
    for op, time in zip(ops, times, strict=True):
        for slots, moment in ((op.reads, 2 * time), (op.writes, 2 * time + 1)):
            for variable, first, width in (slot for slot in slots if slot.variable in loop.temporaries):
                for word in range(first, first + width):
                    moments.setdefault((variable, word), []).append(moment)
    arcs: dict[VirtualRegister, list[int]] = {}
    for (variable, word), seen in moments.items():
        span = (2 << max(seen)) - (1 << min(seen))
        arcs.setdefault(variable, [0] * variable.width)[word] = (span | span >> 2 * period) & (1 << 2 * period) - 1
    numbers: dict[VirtualRegister, int] = {}
    for file, free in loop.free_registers.items():
        own = [arc for arc in arcs if arc.file == file]
        if _most_at_once([mask for variable in own for mask in arcs[variable]]) > len(free):
            return False
        own.sort(key=lambda variable: (-variable.width, -sum(mask.bit_count() for mask in arcs[variable])))
        if not _colour(own, arcs, [0 if n in free else -1 for n in range(16)], numbers, [_MOST_COLOURING_STEPS]):
            return False
    for variable, number in numbers.items():
        variable.number = number
    return True


def _most_at_once(masks: Sequence[int]) -> int:
    """How many of some masks have one bit in common."""
    levels: list[int] = []  # levels[n] has the bits that are in over n masks
    for mask in masks:
        for level, bits in enumerate(levels):
            levels[level], mask = bits | mask, bits & mask
        levels += [mask] if mask else []
    return len(levels)


def _colour(
    left: Sequence[VirtualRegister],
    arcs: dict[VirtualRegister, list[int]],
    busy: list[int],
    numbers: dict[VirtualRegister, int],
    steps: list[int],
) -> bool:
    """Try each different register for the first variable, and so on for the rest, while there are steps left."""
    if not left:
        return True
    variable = left[0]
    masks = arcs[left[0]]
    tried = set()
    for number in range(0, len(busy), variable.width):
        if busy[number] < 0 or busy[number] & masks[0]:
            continue
        state = (*busy[number : number + variable.width], busy[number ^ 1])
        if state in tried or any(mask & taken or taken < 0 for mask, taken in zip(masks, state, strict=False)):
            continue
        tried.add(state)
        steps[0] -= 1
        if steps[0] < 0:
            return False
        numbers[variable] = number
        taken = [taken | mask for taken, mask in zip(state, masks, strict=False)]
        if _colour(left[1:], arcs, [*busy[:number], *taken, *busy[number + variable.width :]], numbers, steps):
            return True
    return False

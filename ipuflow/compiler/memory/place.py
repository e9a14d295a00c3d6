"""Giving each buffer one address for all its tiles. Buffers share memory unless they are live together on some tile."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache

import numpy as np
from numpy.typing import NDArray

from ipuflow.base.arrays import Ints, ints, round_up
from ipuflow.compiler.memory import runtime
from ipuflow.compiler.memory.liveness import liveness
from ipuflow.compiler.memory.misfit import Consumer, Misfit, code_misfit, consumers_at_peak
from ipuflow.compiler.memory.placement import Placement
from ipuflow.compiler.plan.code_size import code_size
from ipuflow.compiler.plan.plan import UNIT, Buffer, Exchange, Plan, flat_steps
from ipuflow.compiler.plan.stamps import Profiling, stamp_bytes
from ipuflow.formats.frames import LOAD_LIMIT
from ipuflow.target import memory

_LOW_CONSTANTS = runtime.DATA[: 4 * memory.ELEMENT]


def place(plan: Plan, profiling: Profiling = "steps") -> Placement | Misfit:
    """Tensors fill memory from the top, and leave what they can at the bottom for code."""
    buffers = (*plan.buffers, Buffer("cycle stamps", None, stamp_bytes(plan, profiling)))
    unplaced, (least_code, likely_code) = _unplaced(plan, buffers), code_size(plan, profiling)
    interleaved = np.array([buffer.must_interleave for buffer in buffers])
    attempts: list[tuple[int, int, int, Placement]] = []
    for order, apart in _ways(plan, buffers, unplaced):
        attempt = _Packer(buffers, unplaced, apart).pack(order)
        excess = max(0, *(int(each.max()) for each in _excesses(attempt, interleaved)))
        squeeze = max(0, int((np.minimum(likely_code, runtime.MOST_CODE) - attempt.code_room).max()))
        attempts.append((excess, squeeze, len(attempts), attempt))
        fullest = int((attempt.constant_ends - attempt.floors).argmax())
        is_hopeless = sum(each.size for each in consumers_at_peak(attempt, fullest)) > len(runtime.DATA)
        if is_hopeless or not (excess or squeeze):
            break
    excess, _, _, best = min(attempts)
    if excess:
        return _misfit(best, interleaved)
    # What surely cannot be linked is refused now, before its exchanges are scheduled and its code is generated.
    tile = int((least_code - best.code_room).argmax())
    if (needed := int(least_code[tile])) > (available := int(best.code_room[tile])):
        return code_misfit({"calls of kernels and rows, at the least": needed}, needed, available, tile, best)
    return best


def _unplaced(plan: Plan, buffers: Sequence[Buffer]) -> Placement:
    first, last, present = liveness(plan)
    sizes = round_up(ints([buffer.size for buffer in buffers]), UNIT)
    return Placement(
        np.zeros_like(sizes),
        sizes,
        np.append(first, -1),
        np.append(last, len(flat_steps(plan))),
        np.vstack([present, np.ones(plan.tiles, bool)]),
        np.zeros(len(sizes), bool),
        tuple(buffer.role for buffer in buffers),
        tuple(buffer.node for buffer in buffers),
    )


def _ways(plan: Plan, buffers: Sequence[Buffer], unplaced: Placement) -> Iterator[tuple[Ints, list[tuple[int, int]]]]:
    """Orders in which to place the buffers, and pairs to keep apart: the fastest way, and then tighter ones."""
    # A tile sends and receives at the same time only from different elements.
    duplex: Counter[tuple[int, int]] = Counter()
    for moves in (step.moves for step in flat_steps(plan) if isinstance(step, Exchange)):
        for received in moves:
            words = received.transfers.most_received
            duplex.update({(sent.source, received.target): words for sent in moves})
    anywhere = ints([not buffer.must_interleave for buffer in buffers])
    fastest = np.lexsort((-unplaced.sizes, ints([not buffer.is_weights for buffer in buffers]), anywhere))
    yield fastest, [*plan.apart, *duplex]
    heaviest = max(duplex.values(), default=0)
    yield fastest, [*plan.apart, *(pair for pair, words in duplex.items() if 3 * words >= heaviest)]
    yield fastest, list(plan.apart)
    yield np.lexsort((-unplaced.sizes, unplaced.first_step - unplaced.last_step, anywhere)), list(plan.apart)
    yield np.lexsort((-unplaced.sizes, -unplaced.present.sum(axis=1), anywhere)), list(plan.apart)


class _Packer:
    """Gives each buffer the highest free address, even if that is below the bottom of memory."""

    def __init__(self, buffers: Sequence[Buffer], unplaced: Placement, apart: Iterable[tuple[int, int]]) -> None:
        self.buffers, self.unplaced = buffers, unplaced
        self.addresses, self.is_low = unplaced.addresses.copy(), unplaced.is_low.copy()
        self.is_placed = np.zeros(len(buffers), bool)
        self.rivals: defaultdict[int, set[int]] = defaultdict(set)
        for one, other in apart:
            self.rivals[one].add(other)
            self.rivals[other].add(one)
        masks = np.packbits(np.pad(unplaced.present, ((0, 0), (0, -unplaced.present.shape[1] % 64))), axis=1)
        numbers: dict[bytes, int] = {}
        self.tile_set = ints([numbers.setdefault(mask.tobytes(), len(numbers)) for mask in masks])
        tile_sets = np.frombuffer(b"".join(numbers), np.uint64).reshape(len(numbers), -1)
        self.meets = cache(lambda number: np.asarray((tile_sets & tile_sets[number]).any(axis=1)))

    def pack(self, order: Ints) -> Placement:
        sizes = self.unplaced.sizes.tolist()
        constants = [index for index, each in enumerate(self.buffers) if each.contents and not each.must_interleave]
        for index in sorted(constants, key=sizes.__getitem__):
            starts, ends = self._taken(index)
            end = -_highest_gap(-ends, -starts, sizes[index], -_LOW_CONSTANTS.start)
            if end <= _LOW_CONSTANTS.stop:
                self.addresses[index], self.is_placed[index], self.is_low[index] = end - sizes[index], True, True
        for index in order[~self.is_placed[order]].tolist():
            top = LOAD_LIMIT & -UNIT if self.buffers[index].contents else runtime.DATA.stop
            self.addresses[index] = _highest_gap(*self._taken(index), sizes[index], top)
            self.is_placed[index] = sizes[index] > 0
        return replace(self.unplaced, addresses=self.addresses, is_low=self.is_low)

    def _taken(self, index: int) -> tuple[Ints, Ints]:
        """The starts and ends of the memory that a buffer must avoid."""
        first, last, sizes = self.unplaced.first_step, self.unplaced.last_step, self.unplaced.sizes
        meets = self.meets(self.tile_set[index])
        live = np.flatnonzero(self.is_placed & (first <= last[index]) & (last >= first[index]))
        live = live[meets[self.tile_set[live]]]
        starts, ends = self.addresses[live], self.addresses[live] + sizes[live]
        if rivals := [each for each in self.rivals[index] if self.is_placed[each] and meets[self.tile_set[each]]]:
            starts = np.append(starts, [memory.block_start(int(self.addresses[each])) for each in rivals])
            ends = np.append(ends, [memory.block_end(int(self.addresses[each] + sizes[each]) - 1) for each in rivals])
        return starts, ends


def _highest_gap(starts: Ints, ends: Ints, size: int, top: int) -> int:
    """The highest start of `size` bytes that end by `top` and avoid some spans."""
    order = np.argsort(-ends)
    ceilings = np.minimum.accumulate(np.append(top, starts[order]))
    return int(ceilings[np.append(ceilings[:-1] - size >= ends[order], True).argmax()]) - size


def _excesses(placement: Placement, interleaved: NDArray[np.bool_]) -> tuple[Ints, Ints]:
    """By tile, how far the tensors reach below their memory, and how far those that must be interleaved do."""
    only_interleaved = replace(placement, is_low=~interleaved)
    return placement.constant_ends - placement.floors, memory.INTERLEAVED - only_interleaved.floors


def _misfit(placement: Placement, interleaved: NDArray[np.bool_]) -> Misfit:
    overall, special = _excesses(placement, interleaved)
    if overall.max() > 0:
        excess, memory_kind, available, counted = overall, "", len(runtime.DATA), np.ones_like(interleaved)
    else:
        excess, memory_kind, counted = special, "of interleaved memory ", interleaved
        available = memory.END - memory.INTERLEAVED
    tile = int(excess.argmax())
    needed, consumers = available + int(excess[tile]), consumers_at_peak(placement, tile, counted)
    if (gaps := needed - sum(each.size for each in consumers)) > 0:
        consumers += (Consumer(gaps, "gaps, since a buffer has one address on all its tiles for all its life"),)
    return Misfit(f"{memory_kind}on tile {tile}", needed, available, consumers, tile, placement)

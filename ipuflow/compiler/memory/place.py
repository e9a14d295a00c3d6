"""Giving each buffer one address for all its tiles. Buffers share memory unless they are live together on some tile."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from operator import attrgetter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ipuflow.base.arrays import Ints, ints, round_up
from ipuflow.compiler.memory import runtime
from ipuflow.compiler.memory.liveness import liveness
from ipuflow.compiler.memory.out_of_memory import Consumer, OutOfMemory, consumers_at_peak, out_of_code_memory
from ipuflow.compiler.memory.placement import Placement
from ipuflow.compiler.plan import Plan, flat_steps
from ipuflow.compiler.plan.buffers import UNIT, Buffer
from ipuflow.compiler.plan.code_size import code_size
from ipuflow.compiler.plan.stamps import stamp_bytes
from ipuflow.compiler.plan.steps import ExchangeStep
from ipuflow.formats.frames import LOAD_LIMIT
from ipuflow.formats.stamps import Profiling
from ipuflow.target import memory

_LOW_CONSTANTS = runtime.DATA[: 4 * memory.ELEMENT]
_LONG_LIFE = 0.15  # of the plan's steps


class _Way(NamedTuple):
    order: Ints  # in which the buffers are placed
    # Lists of pairs to keep in different memory elements. A buffer heeds the first that keeps it above its floor.
    apart: list[list[tuple[int, int]]]
    floors: Ints | None = None  # by buffer
    has_low_tables: bool = True  # whether constant tables go below the code, where they take a whole element from it


class _Attempt(NamedTuple):
    excess: int  # bytes by which the fullest tile's tensors do not fit
    code_shortage: int  # bytes that some tile's code is likely to lack
    placement: Placement
    way: _Way


def place(plan: Plan, profiling: Profiling = "steps") -> Placement | OutOfMemory:
    """Tensors fill memory from the top, and leave what they can at the bottom for code."""
    buffers = (*plan.buffers, Buffer("cycle stamps", None, stamp_bytes(plan, profiling)))
    unplaced = _unplaced(plan, buffers)
    code = code_size(plan, profiling)
    interleaved = np.array([buffer.must_interleave for buffer in buffers])

    def attempt(way: _Way) -> _Attempt:
        placement = _Packer(buffers, unplaced, way).pack()
        excess = max(0, *(int(by_tile.max()) for by_tile in _excesses(placement, interleaved)))
        code_shortage = max(0, int((np.minimum(code.likely, runtime.MOST_CODE) - placement.code_room).max()))
        return _Attempt(excess, code_shortage, placement, way)

    attempts = []
    for way in _ways_to_pack(plan, buffers, unplaced, runtime.DATA.start + int(code.likely.max())):
        attempts.append(latest := attempt(way))
        if not (latest.excess or latest.code_shortage) or _is_hopeless(latest.placement):
            break
    shortfall = attrgetter("excess", "code_shortage")
    nearest = min(attempts, key=shortfall)
    if nearest.code_shortage and not nearest.excess:
        nearest = min(nearest, attempt(nearest.way._replace(has_low_tables=False)), key=shortfall)
    excess, _, best, _ = nearest
    if excess:
        return _out_of_memory(best, interleaved)
    # What surely cannot be linked is refused now, before its exchanges are scheduled and its code is generated.
    tile = int((code.least - best.code_room).argmax())
    needed, available = int(code.least[tile]), int(best.code_room[tile])
    if needed > available:
        return out_of_code_memory({"calls of kernels and rows, at the least": needed}, needed, available, tile, best)
    return best


def _is_hopeless(placement: Placement) -> bool:
    """Whether the fullest tile's tensors would not fit even with no gaps between them."""
    fullest = int((placement.constant_ends - placement.floors).argmax())
    return sum(consumer.size for consumer in consumers_at_peak(placement, fullest)) > len(runtime.DATA)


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


def _ways_to_pack(plan: Plan, buffers: Sequence[Buffer], unplaced: Placement, code_end: int) -> Iterator[_Way]:
    """The fastest way, and then tighter ones."""
    # A tile sends and receives at the same time only from different elements.
    duplex: Counter[tuple[int, int]] = Counter()
    for moves in (step.moves for step in flat_steps(plan) if isinstance(step, ExchangeStep)):
        for received in moves:
            words = received.packed.most_received
            duplex.update({(sent.source, received.target): words for sent in moves})
    # `lexsort` sorts by its last key first, so buffers that must be interleaved always get the top of memory.
    anywhere = ints([not buffer.must_interleave for buffer in buffers])
    largest_first = -unplaced.sizes
    weights_first = np.lexsort((largest_first, ints([not buffer.is_weights for buffer in buffers]), anywhere))
    heaviest = max(duplex.values(), default=0)
    every, heavy, fairly_heavy = (
        [*plan.apart, *(pair for pair, words in duplex.items() if words >= share * heaviest)]
        for share in (0, 1 / 3, 1 / 24)
    )
    required = list(plan.apart)
    yield _Way(weights_first, [every])
    # What lives long goes last, and so lies lowest. Above that, buffers are kept apart as far as there is room.
    lives_long = (unplaced.last_step - unplaced.first_step > _LONG_LIFE * unplaced.last_step.max()) & (anywhere > 0)
    reserved = int((unplaced.sizes[lives_long] @ unplaced.present[lives_long]).max())
    floors = np.where(lives_long, code_end, np.maximum(code_end + reserved, np.where(anywhere, 0, memory.INTERLEAVED)))
    short_lived_first = weights_first[np.argsort(lives_long[weights_first], stable=True)]
    yield _Way(short_lived_first, [every, fairly_heavy, heavy], ints(floors))
    yield _Way(weights_first, [heavy])
    yield _Way(weights_first, [required])
    longest_lived_first = np.lexsort((largest_first, unplaced.first_step - unplaced.last_step, anywhere))
    yield _Way(longest_lived_first, [required])
    widest_spread_first = np.lexsort((largest_first, -unplaced.present.sum(axis=1), anywhere))
    yield _Way(widest_spread_first, [required])


class _Packer:
    """Gives each buffer the highest free address, even if that is below the bottom of memory."""

    def __init__(self, buffers: Sequence[Buffer], unplaced: Placement, way: _Way) -> None:
        self.way = way
        self.buffers = buffers
        self.unplaced = unplaced
        self.addresses = unplaced.addresses.copy()
        self.is_low = unplaced.is_low.copy()
        self.is_placed = np.zeros(len(buffers), bool)
        self.kept_apart = [_partners(pairs) for pairs in way.apart]
        # Many buffers lie on the same set of tiles, so the sets are numbered, and each pair is compared only once.
        masks = np.packbits(np.pad(unplaced.present, ((0, 0), (0, -unplaced.present.shape[1] % 64))), axis=1)
        numbers: dict[bytes, int] = {}
        self.tile_set = ints([numbers.setdefault(mask.tobytes(), len(numbers)) for mask in masks])
        tile_sets = np.frombuffer(b"".join(numbers), np.uint64).reshape(len(numbers), -1)
        self.overlapping_sets = cache(lambda number: np.asarray((tile_sets & tile_sets[number]).any(axis=1)))

    def pack(self) -> Placement:
        order, _, floors, has_low_tables = self.way
        sizes = self.unplaced.sizes.tolist()
        tables = [index for index, buffer in enumerate(self.buffers) if buffer.contents and not buffer.must_interleave]
        for index in sorted(tables, key=sizes.__getitem__) if has_low_tables else ():
            address = _lowest_gap(*self._taken(index, self.kept_apart[0]), sizes[index], _LOW_CONSTANTS.start)
            if address + sizes[index] <= _LOW_CONSTANTS.stop:
                self.addresses[index] = address
                self.is_placed[index] = self.is_low[index] = True
        for index in order[~self.is_placed[order]].tolist():
            top = LOAD_LIMIT - LOAD_LIMIT % UNIT if self.buffers[index].contents else runtime.DATA.stop
            for partners in self.kept_apart:
                self.addresses[index] = _highest_gap(*self._taken(index, partners), sizes[index], top)
                if floors is None or self.addresses[index] >= floors[index]:
                    break
            self.is_placed[index] = sizes[index] > 0
        return replace(self.unplaced, addresses=self.addresses, is_low=self.is_low)

    def _taken(self, index: int, partners: defaultdict[int, set[int]]) -> tuple[Ints, Ints]:
        """The starts and ends of the memory that a buffer must avoid."""
        first, last = self.unplaced.first_step, self.unplaced.last_step
        overlaps = self.overlapping_sets(self.tile_set[index])
        live = np.flatnonzero(self.is_placed & (first <= last[index]) & (last >= first[index]))
        live = live[overlaps[self.tile_set[live]]]
        starts = self.addresses[live]
        ends = starts + self.unplaced.sizes[live]
        if apart := [other for other in partners[index] if self.is_placed[other] and overlaps[self.tile_set[other]]]:
            addresses, sizes = self.addresses[apart].tolist(), self.unplaced.sizes[apart].tolist()
            starts = np.append(starts, list(map(memory.block_start, addresses)))
            ends = np.append(ends, [memory.block_end(at + size - 1) for at, size in zip(addresses, sizes, strict=True)])
        return starts, ends


def _partners(pairs: Iterable[tuple[int, int]]) -> defaultdict[int, set[int]]:
    partners = defaultdict(set)
    for one, other in pairs:
        partners[one].add(other)
        partners[other].add(one)
    return partners


def _lowest_gap(starts: Ints, ends: Ints, size: int, bottom: int) -> int:
    """The mirror image of `_highest_gap`."""
    return -_highest_gap(-ends, -starts, size, -bottom) - size


def _highest_gap(starts: Ints, ends: Ints, size: int, top: int) -> int:
    """The highest start of `size` bytes that end by `top` and avoid some spans."""
    order = np.argsort(-ends)
    ceilings = np.minimum.accumulate(np.append(top, starts[order]))
    return int(ceilings[np.append(ceilings[:-1] - size >= ends[order], True).argmax()]) - size


def _excesses(placement: Placement, interleaved: NDArray[np.bool_]) -> tuple[Ints, Ints]:
    """By tile, how far the tensors reach below their memory, and how far those that must be interleaved do."""
    only_interleaved = replace(placement, is_low=~interleaved)
    return placement.constant_ends - placement.floors, memory.INTERLEAVED - only_interleaved.floors


def _out_of_memory(placement: Placement, interleaved: NDArray[np.bool_]) -> OutOfMemory:
    overall, of_interleaved = _excesses(placement, interleaved)
    is_overall = overall.max() > 0
    excess = overall if is_overall else of_interleaved
    available = len(runtime.DATA) if is_overall else memory.END - memory.INTERLEAVED
    tile = int(excess.argmax())
    needed = available + int(excess[tile])
    consumers = consumers_at_peak(placement, tile, True if is_overall else interleaved)
    if (gaps := needed - sum(consumer.size for consumer in consumers)) > 0:
        consumers += (Consumer(gaps, "gaps, since a buffer has one address on all its tiles for all its life"),)
    where = f"on tile {tile}" if is_overall else f"of interleaved memory on tile {tile}"
    return OutOfMemory(where, needed, available, consumers, tile, placement)

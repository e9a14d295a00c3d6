"""From a placed plan's exchanges to their rows.

Addresses affect a schedule only where a tile sends from a memory element that it also receives in. Any other phase is
scheduled at stand-in addresses that follow from its transfers alone, and its rows are then relocated. So it is one item
wherever its buffers lie.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import zstandard

from ipuflow.base.arrays import Ints, Words, bounds, ints, round_up
from ipuflow.base.items import cached_items
from ipuflow.compiler.memory.placement import Placement
from ipuflow.compiler.plan import Plan, flat_steps
from ipuflow.compiler.plan.packed import PackedTransfers
from ipuflow.compiler.plan.steps import ExchangeStep, Move
from ipuflow.exchange.phase import schedule_rows
from ipuflow.exchange.relocation import GRANULE, relocate_rows
from ipuflow.exchange.rows import Rows
from ipuflow.exchange.transfers import Transfers, blocks_of
from ipuflow.target import memory
from ipuflow.target.chip import physical_tiles


class PlacedMove(NamedTuple):
    """A move, with addresses in place of the numbers of its buffers, which any edit would change."""

    packed: PackedTransfers
    source: int
    target: int
    other_blocks: int = 0  # the memory elements that it may send from in the later passes of loops

    def transfers(self) -> Transfers:
        """With the addresses that they have in the first pass of every loop."""
        offsets = self.packed.unpacked()
        return replace(offsets, address=offsets.address + self.source, destination=offsets.destination + self.target)


class _PhaseToSchedule(NamedTuple):
    moves: tuple[PlacedMove, ...]
    distances: tuple[tuple[range, int], ...]  # how far each range of their addresses is from the real ones


class CompressedRows(NamedTuple):
    """`Rows` whose words are compressed, since they are most of a build and few stages need them."""

    data: bytes
    edges: Ints
    events: Ints


@dataclass(frozen=True)
class RoutedPhase:
    """A phase's rows as they were scheduled, and how to relocate them."""

    scheduled: CompressedRows
    distances: tuple[tuple[range, int], ...]
    outgoing_bases: Ints

    @cached_property
    def _shown(self) -> Rows:
        return rows_of({0: self})[0]

    def __getitem__(self, tile: int) -> Words:
        return self._shown[tile]

    def __repr__(self) -> str:
        return repr(self._shown)


def route(plan: Plan, placement: Placement) -> dict[int, RoutedPhase]:
    """By step number."""
    steps = {number: step for number, step in enumerate(flat_steps(plan)) if isinstance(step, ExchangeStep)}
    phases = [_to_schedule(step, placement, plan.tiles) for step in steps.values()]
    scheduled = schedule_phase.map((phase.moves, plan.tiles) for phase in phases)
    return {
        number: RoutedPhase(rows, phase.distances, outgoing_bases(step, placement, plan.tiles))
        for (number, step), phase, rows in zip(steps.items(), phases, scheduled, strict=True)
    }


def rows_of(phases: Mapping[int, RoutedPhase]) -> dict[int, Rows]:
    """With their real addresses."""
    edges = bounds(ints([phase.scheduled.edges[-1] for phase in phases.values()]))
    words = np.empty(edges[-1], np.uint32)  # one array, for which NumPy asks for large pages
    decompressor = zstandard.ZstdDecompressor()
    rows = {}
    for (number, phase), (start, end) in zip(phases.items(), pairwise(edges.tolist()), strict=True):
        data, row_edges, events = phase.scheduled
        words[start:end] = np.frombuffer(decompressor.decompress(data), np.uint32)
        rows[number] = Rows(words[start:end], row_edges, events)
        relocate_rows(rows[number], phase.distances, phase.outgoing_bases)
    return rows


@cached_items("exchange phases")
def schedule_phase(moves: tuple[PlacedMove, ...], tiles: int) -> CompressedRows:
    transfers = Transfers.concatenate([move.transfers() for move in moves] or [Transfers.of([])])
    other_blocks = np.zeros(tiles, np.int64)
    for move in moves:
        other_blocks[move.packed.senders] |= move.other_blocks
    rows = schedule_rows(transfers, physical_tiles(tiles), other_blocks=other_blocks)
    return CompressedRows(zstandard.compress(rows.words.data, level=1), rows.edges, rows.events)


def outgoing_bases(step: ExchangeStep, placement: Placement, tiles: int) -> Ints:
    """By tile. One whose source advances takes the lowest address that it sends from as its base, and any other 0.

    The base is then an address in memory in every pass, and the row holds only offsets, as was proven on a card.
    """
    lowest: Ints = np.full(tiles, memory.END)
    for move in step.moves:
        if move.advance:
            transfers = move.transfers
            np.minimum.at(lowest, transfers.source, transfers.address + placement.addresses[move.source])
    aligned = lowest - lowest % 8  # so that 64-bit items have aligned offsets
    return np.where(lowest == memory.END, 0, aligned)


def _to_schedule(step: ExchangeStep, placement: Placement, tiles: int) -> _PhaseToSchedule:
    moves = [move for move in step.moves if len(move.packed)]
    placed = tuple(_placed(move, placement) for move in moves)
    read = _parts_in_use([(move.source, move.packed.read) for move in moves])
    written = _parts_in_use([(move.target, move.packed.written) for move in moves])
    sources, end = _end_to_end(read, 0)
    targets, end = _end_to_end(written, memory.block_end(end))
    if end > memory.END or _shares_an_element(placed, tiles):
        return _PhaseToSchedule(placed, ())
    distances = [
        (range(start + parts[buffer].start, start + parts[buffer].stop), int(placement.addresses[buffer]) - start)
        for starts, parts in ((sources, read), (targets, written))
        for buffer, start in starts.items()
    ]
    stand_ins = tuple(PlacedMove(move.packed, sources[move.source], targets[move.target]) for move in moves)
    return _PhaseToSchedule(stand_ins, tuple(distances))


def _placed(move: Move, placement: Placement) -> PlacedMove:
    source = int(placement.addresses[move.source])
    other_blocks = blocks_of(source, int(placement.sizes[move.source])) if move.advance else 0
    return PlacedMove(move.packed, source, int(placement.addresses[move.target]), other_blocks)


def _shares_an_element(moves: tuple[PlacedMove, ...], tiles: int) -> bool:
    """Whether some tile may send from a memory element that it receives in."""
    sending = np.zeros(tiles, np.int64)
    receiving = np.zeros(tiles, np.int64)
    for packed, source, target, other_blocks in moves:
        sending[packed.senders] |= blocks_of(source + packed.read.start, len(packed.read)) | other_blocks
        receiving[packed.receivers] |= blocks_of(target + packed.written.start, len(packed.written))
    return bool((sending & receiving).any())


def _parts_in_use(uses: list[tuple[int, range]]) -> dict[int, range]:
    """By buffer, the whole granules from the first offset that is used to the last."""
    parts: dict[int, range] = {}
    for buffer, used in uses:
        known = parts.get(buffer, used)
        start = min(known.start, used.start)
        parts[buffer] = range(start - start % GRANULE, round_up(max(known.stop, used.stop), GRANULE))
    return parts


def _end_to_end(parts: dict[int, range], first: int) -> tuple[dict[int, int], int]:
    """An address for each buffer that puts those parts one after another, and where the last ends.

    They have gaps between them, or a row would let one message run on into the next buffer.
    """
    addresses = {}
    end = first
    for buffer, part in parts.items():
        addresses[buffer] = end - part.start
        end += len(part) + GRANULE
    return addresses, end

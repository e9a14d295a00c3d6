"""How bytes cross between the host and the tiles. Both the tiles' code and the package's calls follow from this.

All that a tile moves in one transfer, of however many tensors, is one stream of bytes. Each batch takes the same
share of every tile's stream, so that one row serves all the batches, and they are as few as can be.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from ipuflow.base.arrays import Ints, Words, bounds, ceil_div, expand, ints, round_up
from ipuflow.base.items import cached_items
from ipuflow.compiler.backend.tile_code import FIRST_ARGUMENT, CodeWriter, Opcode, advancing, op, setting
from ipuflow.exchange import host
from ipuflow.formats.package import COMMAND_PAGE, DATA_PAGE, StoredBinding, extent
from ipuflow.target import chip, fabric, packets

SLOT = host.LANDING_SIZE  # each tile has one in the data page, which every batch reuses


@dataclass(frozen=True)
class Transfer:
    """Pieces of tile memory, in order of tiles and addresses, and where each is in the call's data."""

    tiles: Ints
    addresses: Ints
    offsets: Ints
    sizes: Ints
    batches: int
    batch_bytes: Ints  # by tile
    command_offset: int | None = None  # if it uses this place in the command page, and not the tiles' slots

    @staticmethod
    def of(pieces: Ints, tiles: int, command_offset: int | None = None) -> "Transfer":
        """`pieces` has the columns of a binding's slices, with the tiles' numbers in the build."""
        pieces = pieces[np.argsort(pieces[:, 0] << 20 | pieces[:, 1], kind="stable")]
        totals = ints(np.bincount(pieces[:, 0], pieces[:, 3], tiles))
        batches = ceil_div(int(totals.max()), SLOT)
        share = ceil_div(totals, max(1, batches))
        batch_bytes = np.where(share < packets.LONG_UNIT, round_up(share, 4), round_up(share, packets.LONG_UNIT))
        tile, address, offset, size = map(ints, pieces.T)
        return Transfer(tile, address, offset, size, batches, batch_bytes, command_offset)

    @staticmethod
    def of_bindings(bindings: Sequence[StoredBinding], tiles: int) -> "Transfer":
        """Their data lies end to end."""
        numbers = np.argsort(chip.physical_tiles(tiles))
        pieces = np.concatenate([np.zeros((0, 4), np.int64), *(binding.slices for binding in bindings)])
        starts = bounds(ints([extent(binding.slices) for binding in bindings]))[:-1]
        pieces[:, 0] = numbers[pieces[:, 0]]
        pieces[:, 2] += np.repeat(starts, [len(binding.slices) for binding in bindings])
        return Transfer.of(pieces, tiles)

    def slices(self) -> tuple[Ints, tuple[int, ...]]:
        """A call's slices, and where each batch of them ends."""
        before = bounds(self.sizes)[:-1]
        start = before - before[np.searchsorted(self.tiles, self.tiles)]
        share = self.batch_bytes[self.tiles]
        piece, number = expand((start + self.sizes - 1) // share - start // share + 1)
        start = start[piece]
        share = share[piece]
        batch = start // share + number
        first = np.maximum(start, batch * share)
        last = np.minimum(start + self.sizes[piece], (batch + 1) * share)
        place = SLOT * self.tiles[piece] + first - batch * share
        table = np.column_stack(
            [np.full_like(batch, DATA_PAGE), place, self.offsets[piece] + first - start, last - first]
        )
        return table[np.argsort(batch, kind="stable")], tuple(np.cumsum(np.bincount(batch)).tolist())

    def write(self, writer: CodeWriter, reading: bool, advance: Sequence[tuple[int, int]] = ()) -> None:
        """Add the tiles' side of it to their programs. Tiles read what the host sends."""
        if not self.batches:
            return
        row_words, rows = transfer_rows(reading, self.batch_bytes, self.command_offset)
        busy = np.flatnonzero(row_words)
        run_words, runs = self._runs(row_words > 0)
        writer.add_tables(row_words, rows)
        writer.add_tables(run_words, runs)
        writer.add(
            busy,
            op(Opcode.TABLE, row_words[busy], FIRST_ARGUMENT),
            op(Opcode.TABLE, run_words[busy], FIRST_ARGUMENT + 1),
            *setting([0, 0, self.batches, self.batch_bytes[busy], 0])[2:],
            *advancing(4, advance),
            writer.calling("host_read" if reading else "host_write"),
        )
        writer.call(np.flatnonzero(row_words == 0), "sit_out_host", self.batches)

    def _runs(self, takes_part: np.typing.NDArray[np.bool_]) -> tuple[Ints, Words]:
        """How many words of runs each tile has, and all of them, as device/runtime.S describes."""
        same_tile = np.diff(self.tiles) == 0
        starts = _group_starts(same_tile & (np.diff(self.addresses) == self.sizes[:-1]))
        tiles = self.tiles[starts]
        addresses = self.addresses[starts]
        sizes = np.add.reduceat(self.sizes, starts)

        strides = np.diff(addresses)
        is_alike = (np.diff(tiles) == 0) & (np.diff(sizes) == 0)
        changes_stride = np.append(False, is_alike[:-1] & (np.diff(strides) != 0))[: len(strides)]
        starts = _group_starts(is_alike & ~changes_stride)
        pieces = np.diff(np.append(starts, len(tiles)))
        runs = np.column_stack([addresses[starts], sizes[starts], pieces, np.append(strides, 0)[starts] * (pieces > 1)])

        counts = np.bincount(tiles[starts], minlength=len(takes_part))
        ended = np.insert(runs, np.cumsum(counts)[takes_part], 0, axis=0)
        return 4 * (counts + takes_part), ended.astype(np.uint32).ravel()


def _group_starts(joins_next: np.typing.NDArray[np.bool_]) -> Ints:
    return np.flatnonzero(np.append(True, ~joins_next))


@cached_items("host transfers")
def transfer_rows(reading: bool, batch_bytes: Ints, command_offset: int | None) -> tuple[Ints, Words]:
    """How many words each tile's row has, and all of them. A tile needs one if it moves data, or its port does."""
    count = len(batch_bytes)
    physical = chip.physical_tiles(count)
    targets = physical[batch_bytes > 0]
    requests = np.zeros(count, np.int64)
    np.bitwise_or.at(requests, fabric.port_owner(targets), 1 << fabric.port_bit(targets))
    if command_offset is None:
        places = DATA_PAGE * packets.PAGE + SLOT * np.arange(count)
    else:
        places = np.full(count, COMMAND_PAGE * packets.PAGE + command_offset)
    columns = (physical, places, batch_bytes, requests[physical])
    rows = [_row(reading, *values) for values in zip(*(column.tolist() for column in columns), strict=True)]
    return ints([len(row) for row in rows]), np.concatenate(rows)


@lru_cache(maxsize=8192)
def _row(reading: bool, physical: int, place: int, size: int, request: int) -> Words:
    """The length of the table of headers, the table, and the row."""
    if not (size or request):
        return np.zeros(0, np.uint32)
    copy = host.HostShare("read" if reading else "write", host.LANDING, place, size) if size else None
    row, table = host.host_row(physical, copy, request)
    return np.array([len(table), *table, *row], np.uint32)

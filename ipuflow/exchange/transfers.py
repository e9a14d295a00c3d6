"""The transfers of one phase, as columns."""

import operator
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ipuflow.base.arrays import Ints, bounds
from ipuflow.base.errors import Error
from ipuflow.target import chip, memory

Flags: TypeAlias = NDArray[np.bool_]
Transfer: TypeAlias = tuple[int, int, Mapping[int, int], int]  # source, address, {receiver: address}, words


class ExchangeError(Error):
    """A transfer is impossible."""


@dataclass(frozen=True)
class Transfers:
    """Each transfer has `fanout` deliveries, which lie end to end in the last two columns."""

    source: Ints
    address: Ints
    words: Ints
    fanout: Ints
    receiver: Ints
    destination: Ints

    @staticmethod
    def of(transfers: Iterable[Transfer]) -> "Transfers":
        """From tuples that a user wrote, with logical tile numbers."""
        listed = list(transfers) if isinstance(transfers, Iterable) else [transfers]
        try:
            sources, addresses, targets, counts = zip(*listed, strict=True) if listed else ((), (), (), ())
            receivers = [tile for target in targets for tile in target]
            destinations = [start for target in targets for start in target.values()]
            columns = sources, addresses, counts, list(map(len, targets)), receivers, destinations
            table = Transfers(*(np.fromiter(map(operator.index, column), np.int64, len(column)) for column in columns))
        except (TypeError, ValueError, AttributeError, OverflowError):
            raise ExchangeError(
                "give a list in which a transfer is (source, address, {receiver: address}, words), in integers"
            ) from None
        table._check()
        return table

    def _check(self) -> None:
        tiles = np.concatenate([self.source, self.receiver])
        for tile in tiles[(tiles < 0) | (tiles >= chip.TILES)][:1]:
            check_tiles(tile, [])
        for row in np.flatnonzero(self.fanout == 0)[:1]:
            check_tiles(self.source[row], [])
        for row in np.flatnonzero(self.words < 1)[:1]:
            raise ExchangeError(f"tile {self.source[row]} must send at least one word, not {self.words[row]}")
        starts = np.concatenate([self.address, self.destination])
        counts = np.concatenate([self.words, np.repeat(self.words, self.fanout)])
        for row in np.flatnonzero((starts % 4 != 0) | (starts < memory.BASE) | (counts > (memory.END - starts) // 4)):
            raise ExchangeError(
                f"tile {tiles[row]}: {counts[row]} words at {starts[row]:#x} must be 4-byte aligned "
                f"and lie in {memory.BASE:#x}..{memory.END:#x}"
            )

    @property
    def most_received(self) -> int:
        """Words, by the busiest tile."""
        return int(np.bincount(self.receiver, self.words[self.owner]).max(initial=0))

    def check_loopbacks(self) -> None:
        """A sender may be one of several receivers, into other memory elements. No more is proven on hardware."""
        owner = self.owner
        own = np.flatnonzero(self.receiver == self.source[owner])
        rows = owner[own]
        for row in rows[self.fanout[rows] == 1][:1]:
            check_tiles(self.source[row], [self.source[row]])
        read = self.address[rows]
        written = self.destination[own]
        size = 4 * self.words[rows]
        for clash in np.flatnonzero(blocks_of(read, size) & blocks_of(written, size)):
            raise ExchangeError(
                f"tile {self.source[rows[clash]]} receives its own multicast, so {read[clash]:#x} and "
                f"{written[clash]:#x} must lie in different memory elements; move one, or copy within the tile"
            )

    @staticmethod
    def concatenate(parts: Sequence["Transfers"]) -> "Transfers":
        return Transfers(
            *(np.concatenate([getattr(part, column.name) for part in parts]) for column in fields(Transfers))
        )

    def __len__(self) -> int:
        return len(self.source)

    @property
    def owner(self) -> Ints:
        """The transfer that each delivery belongs to."""
        return np.repeat(np.arange(len(self)), self.fanout)

    @property
    def firsts(self) -> Ints:
        """The first delivery of each transfer."""
        return np.cumsum(self.fanout) - self.fanout

    def only(self, deliveries: Flags) -> tuple[Ints, "Transfers"]:
        """The transfers that have some of these deliveries: their rows, and themselves without the others."""
        fanout = np.add.reduceat(deliveries, self.firsts, dtype=np.int64)
        rows = np.flatnonzero(fanout)
        senders = (column[rows] for column in (self.source, self.address, self.words, fanout))
        return rows, Transfers(*senders, *(column[deliveries] for column in (self.receiver, self.destination)))

    def take(self, rows: Ints, skip: Ints | None = None, words: Ints | None = None) -> "Transfers":
        """The given transfers, or `words` words of each after its first `skip`."""
        offset = np.zeros_like(rows) if skip is None else 4 * skip
        fanout = self.fanout[rows]
        deliveries = np.repeat(self.firsts[rows] - bounds(fanout)[:-1], fanout) + np.arange(fanout.sum())
        return Transfers(
            self.source[rows],
            self.address[rows] + offset,
            self.words[rows] if words is None else words,
            fanout,
            self.receiver[deliveries],
            self.destination[deliveries] + np.repeat(offset, fanout),
        )


def check_tiles(sender: int, receivers: Iterable[int]) -> None:
    tiles = [sender, *receivers]
    for tile in tiles:
        if not 0 <= tile < chip.TILES:
            raise ExchangeError(f"there is no tile {tile}; they are numbered 0 to {chip.TILES - 1}")
    if len(tiles) == 1:
        raise ExchangeError(f"tile {sender} sends to nobody; give it a receiver")
    if tiles[1:] == [sender]:
        raise ExchangeError(f"tile {sender} cannot send to itself alone; copy within the tile instead")


def blocks_of(address: Any, size: Any) -> Any:
    """A bit for each 16 KiB of the elements, or interleaved pairs, that some bytes touch. It can be traced."""
    first = memory.block_start(address)
    end = memory.block_end(address + size - 1)
    return (1 << end // memory.ELEMENT) - (1 << first // memory.ELEMENT)

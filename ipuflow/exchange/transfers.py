"""The transfers of one phase, as columns."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import TypeAlias

import numpy as np

from ipuflow.arrays import Ints, bounds, expand, ints
from ipuflow.errors import Error
from ipuflow.target import chip, memory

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
        listed = list(transfers)
        for source, address, destinations, words in listed:
            check_tiles(source, destinations)
            if words < 1:
                raise ExchangeError(f"tile {source} must send at least one word, not {words}")
            for tile, start in [(source, address), *destinations.items()]:
                if start % 4 or not memory.BASE <= start <= memory.END - 4 * words:
                    raise ExchangeError(
                        f"tile {tile}: {words} words at {start:#x} must be 4-byte aligned "
                        f"and lie in {memory.BASE:#x}..{memory.END:#x}"
                    )
        sources, addresses, targets, counts = zip(*listed, strict=True) if listed else ((), (), (), ())
        receivers = [tile for each in targets for tile in each]
        destinations_ = [start for each in targets for start in each.values()]
        return Transfers(*map(ints, (sources, addresses, counts, list(map(len, targets)), receivers, destinations_)))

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
        return expand(self.fanout)[0]

    def take(self, rows: Ints, skip: Ints | None = None, words: Ints | None = None) -> "Transfers":
        """The given transfers, or `words` words of each after its first `skip`."""
        offset = np.zeros_like(rows) if skip is None else 4 * skip
        parent, number = expand(self.fanout[rows])
        deliveries = bounds(self.fanout)[rows][parent] + number
        return Transfers(
            self.source[rows],
            self.address[rows] + offset,
            self.words[rows] if words is None else words,
            self.fanout[rows],
            self.receiver[deliveries],
            self.destination[deliveries] + offset[parent],
        )


def check_tiles(sender: int, receivers: Iterable[int]) -> None:
    tiles = [sender, *receivers]
    for tile in tiles:
        if not 0 <= tile < chip.TILES:
            raise ExchangeError(f"there is no tile {tile}; they are numbered 0 to {chip.TILES - 1}")
    if len(tiles) == 1:
        raise ExchangeError(f"tile {sender} sends to nobody; give it a receiver")
    if sender in tiles[1:]:
        raise ExchangeError(f"tile {sender} cannot send to itself; copy within the tile instead")

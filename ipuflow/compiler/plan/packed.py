"""The form in which a plan keeps transfers. As columns they would be most of it, and few stages need them all."""

from dataclasses import dataclass, fields

import numpy as np
import zstandard
from numpy.typing import NDArray

from ipuflow.base.arrays import Ints
from ipuflow.exchange.transfers import Transfers


@dataclass(frozen=True)
class PackedTransfers:
    """Compressed columns, and beside them all that placing and checking need to know."""

    data: bytes  # the steps from each number of the columns to the next, which repeat far more than the numbers do
    count: int
    sent: NDArray[np.int32]  # messages, by tile, up to the last that sends
    received: NDArray[np.int32]
    most_received: int  # words, by the busiest tile
    read: range  # from the first address that is read to the last
    written: range
    is_aligned: bool  # whether all addresses are those of words

    @staticmethod
    def of(transfers: Transfers) -> "PackedTransfers":
        columns = [getattr(transfers, column.name) for column in fields(Transfers)]
        steps = np.concatenate(columns, dtype=np.int32)
        steps[1:] = np.diff(steps)
        delivered = np.repeat(transfers.words, transfers.fanout)
        return PackedTransfers(
            data=zstandard.compress(steps.data, level=1),
            count=len(transfers),
            sent=np.bincount(transfers.source).astype(np.int32),
            received=np.bincount(transfers.receiver).astype(np.int32),
            most_received=int(np.bincount(transfers.receiver, delivered).max(initial=0)),
            read=_span(transfers.address, transfers.words),
            written=_span(transfers.destination, delivered),
            is_aligned=not (np.bitwise_or.reduce(transfers.address) | np.bitwise_or.reduce(transfers.destination)) % 4,
        )

    def unpacked(self) -> Transfers:
        numbers = np.cumsum(np.frombuffer(zstandard.decompress(self.data), np.int32), dtype=np.int64)
        by_transfer, by_delivery = np.split(numbers, [4 * self.count])
        return Transfers(*np.split(by_transfer, 4), *np.split(by_delivery, 2))

    def __len__(self) -> int:
        return self.count

    @property
    def senders(self) -> Ints:
        return np.flatnonzero(self.sent)

    @property
    def receivers(self) -> Ints:
        return np.flatnonzero(self.received)


def _span(addresses: Ints, words: Ints) -> range:
    return range(int(addresses.min()), int((addresses + 4 * words).max())) if len(addresses) else range(0)

"""Packed transfers, against the columns that they were made from."""

from collections import Counter
from dataclasses import astuple

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from ipuflow.compiler.plan.packed import PackedTransfers
from ipuflow.exchange.transfers import Transfers


def random_transfers(rng, count):
    fanout = rng.integers(1, 4, count)
    return Transfers(
        source=rng.integers(0, 1472, count),
        address=4 * rng.integers(0, 150_000, count),
        words=rng.integers(1, 5000, count),
        fanout=fanout,
        receiver=rng.integers(0, 20, fanout.sum()),
        destination=4 * rng.integers(0, 150_000, fanout.sum()),
    )


@pytest.mark.parametrize("count", [0, 1, 300])
def test_they_unpack_to_the_same_columns(rng, count):
    transfers = random_transfers(rng, count)
    for unpacked, column in zip(astuple(PackedTransfers.of(transfers).unpacked()), astuple(transfers), strict=True):
        assert_array_equal(unpacked, column, strict=True)


def test_the_summaries(rng):
    transfers = random_transfers(rng, 300)
    packed = PackedTransfers.of(transfers)
    words = transfers.words[transfers.owner]
    received = Counter()
    for tile, count in zip(transfers.receiver, words, strict=True):
        received[tile] += count
    assert packed.most_received == max(received.values())
    assert list(packed.receivers) == sorted(received)
    assert {tile: packed.sent[tile] for tile in packed.senders} == Counter(transfers.source)
    assert packed.read == range(min(transfers.address), max(transfers.address + 4 * transfers.words))
    assert packed.written == range(min(transfers.destination), max(transfers.destination + 4 * words))
    assert packed.is_aligned
    transfers.destination[np.argmax(words)] += 2
    assert not PackedTransfers.of(transfers).is_aligned

"""Relocated rows, against the verifier, which reads only their words."""

import numpy as np
import pytest

from ipuflow import exchange
from ipuflow.exchange.phase import schedule_rows
from ipuflow.exchange.relocation import relocate_rows
from ipuflow.exchange.transfers import Transfers
from ipuflow.target.chip import physical_tiles

TILES = 24
SIZE = 0x4000
SCHEDULED = (0x4C000, 0x54000, 0x60000, 0x68000)  # two buffers to send from, and two to receive in


def random_transfers(rng):
    """With each address as a buffer and an offset. Some go to whole pairs, so that they may be 64 bits wide."""
    filled = np.zeros((TILES, 4), int)
    for _ in range(120):
        sender = int(rng.integers(TILES))
        words = int(rng.choice([1, 3, 52, 64, 70, 130]))
        pairs = [pair for pair in rng.choice(TILES // 2, rng.integers(1, 4), replace=False) if pair != sender // 2]
        receivers = [int(2 * pair + member) for pair in pairs for member in range(rng.integers(1, 3))]
        target = int(rng.integers(2, 4))
        places = {receiver: (target, int(filled[receiver, target])) for receiver in receivers}
        filled[receivers, target] += 8 * (words // 2 + rng.integers(1, 3))
        if places:
            yield sender, (int(rng.integers(2)), 8 * int(rng.integers(1000))), places, words


def at(addresses, transfers):
    return [
        (sender, addresses[source] + start, {tile: addresses[to] + end for tile, (to, end) in places.items()}, words)
        for sender, (source, start), places, words in transfers
    ]


@pytest.mark.parametrize("seed", range(12))
def test_relocated_rows_make_the_moved_transfers(seed):
    rng = np.random.default_rng(seed)
    transfers = list(random_transfers(rng))
    rows = schedule_rows(Transfers.of(at(SCHEDULED, transfers)), physical_tiles())
    real = (0x80000 + 0x8000 * rng.permutation(12)[:4] + 32 * rng.integers(256, size=4)).tolist()
    bases = rng.choice([0, min(real[:2])], len(rows.events))
    distances = [(range(old, old + SIZE), new - old) for old, new in zip(SCHEDULED, real, strict=True)]

    with pytest.raises(exchange.ExchangeError):
        exchange.verify(rows.by_tile(), at(real, transfers))
    relocate_rows(rows, distances, bases)
    exchange.verify(rows.by_tile(), at(real, transfers), outgoing_base=dict(enumerate(bases.tolist())))

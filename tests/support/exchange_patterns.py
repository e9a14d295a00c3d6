"""Sets of transfers for the scheduler's tests and benchmarks."""

from collections import Counter

import numpy as np

SOURCE, TARGET = 0x60000, 0x90000
TILES = np.arange(1472)


def permutation(words, seed=0):
    tiles = np.random.default_rng(seed).permutation(TILES).tolist()
    return [(tile, SOURCE, {tiles[place - 1]: TARGET}, words) for place, tile in enumerate(tiles)]


def all_to_all(words, groups):
    return [
        (sender, SOURCE + 4 * words * j, {receiver: TARGET + 4 * words * i}, words)
        for group in groups.tolist()
        for i, sender in enumerate(group)
        for j, receiver in enumerate(group)
        if i != j
    ]


def all_gather(words, groups, target=TARGET, loopback=False):
    return [
        (sender, SOURCE, {tile: target + 4 * words * i for tile in group if loopback or tile != sender}, words)
        for group in groups.tolist()
        for i, sender in enumerate(group)
    ]


def rows_and_columns(words, grid):
    return all_gather(words, grid) + all_gather(words, grid.T, TARGET + 4 * words * grid.shape[1])


def halo(words, grid):
    sides = [(grid[:-1], grid[1:]), (grid[1:], grid[:-1]), (grid.T[:-1], grid.T[1:]), (grid.T[1:], grid.T[:-1])]
    return [
        (sender, SOURCE + 4 * words * side, {receiver: TARGET + 4 * words * side}, words)
        for side, (senders, receivers) in enumerate(sides)
        for sender, receiver in zip(senders.ravel().tolist(), receivers.ravel().tolist(), strict=True)
    ]


def scattered(count, seed=0):
    """Independent transfers of 1 to 300 words between random tiles."""
    rng, filled, transfers = np.random.default_rng(seed), Counter(), []
    for sender, step, words in rng.integers([0, 1, 1], [1472, 1472, 301], (count, 3)).tolist():
        receiver = (sender + step) % 1472
        transfers.append((sender, SOURCE, {receiver: TARGET + filled[receiver]}, words))
        filled[receiver] += 4 * words
    return transfers


def busiest(transfers):
    """The most words that any tile sends, or receives."""
    loads = Counter()
    for sender, _, destinations, words in transfers:
        loads["sends", sender] += words
        for receiver in destinations:
            loads["receives", receiver] += words
    return max(loads.values())


def random_transfers(seed, in_pairs=False):
    """A few tiles with much to do: awkward lengths, shared elements, loopbacks and, for even seeds, shared bytes."""
    rng = np.random.default_rng(seed)
    pairs = (2 * rng.choice(736, rng.integers(2, 7), replace=False)[:, None] + [0, 1]).tolist()
    longest, unit, filled, transfers = rng.choice([3, 30, 100, 200]), 1 + in_pairs, 0, []
    for number in range(rng.integers(1, 70)):
        words = int(rng.choice([1, 52, 65, 4500 * (number < 2) + 7, *rng.integers(1, longest, 12)]))
        words *= unit if rng.random() < 0.9 else 1
        source = int(rng.choice(np.ravel(pairs)))
        chosen = rng.permutation(pairs)[: rng.integers(1, len(pairs) + 1)].ravel().tolist()
        receivers = [tile for tile in chosen if rng.random() < (0.95 if in_pairs else 0.4)]
        read, written = (0x90000 + 4 * unit * int(rng.integers(9000 if seed % 4 else 300)) for _ in range(2))
        if seed % 2:
            read, written = 0x88000 - 0x20000 * (seed % 4 // 2) + 8 * int(rng.integers(200)), 0x8E000 + filled
            filled += (4 * words + 7) // 8 * 8
        if seed % 4 != 3 or receivers == [source]:
            receivers = [tile for tile in receivers if tile != source]
        transfers.append((source, read, dict.fromkeys(receivers or [source ^ 1], written), words))
    return transfers

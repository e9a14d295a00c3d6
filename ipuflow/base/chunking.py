"""Cutting large data into chunks, and hashing those. One pass serves both its digest and the store.

A chunk ends after any 8-byte word that has a certain hash, so an insertion of whole words moves the later ends along
with their data.
"""

import hashlib
from bisect import bisect_left
from itertools import pairwise

import numpy as np

from ipuflow.base.arrays import Bytes

WORD = 8  # bytes
LONGEST = 1 << 17
_SHORTEST = 1 << 12
_BLOCK = 1 << 15  # words that are searched at once, which is quickest within the processor's cache
_MIXER = np.uint64(0x9E3779B97F4A7C15)
_LEAST_HASH = np.uint64(2**64 - 2**64 // 2048)  # of a word that may end a chunk


def hashed_chunks(data: Bytes) -> list[tuple[bytes, memoryview]]:
    """The SHA-256 of each chunk, and the chunk."""
    possible = _possible_ends(data)
    ends = [0]
    while ends[-1] < len(data):
        following = bisect_left(possible, ends[-1] + _SHORTEST)
        end = possible[following] if following < len(possible) else len(data)
        ends.append(min(end, ends[-1] + LONGEST))
    view = data.data
    return [(hashlib.sha256(chunk := view[start:end]).digest(), chunk) for start, end in pairwise(ends)]


def _possible_ends(data: Bytes) -> list[int]:
    words = data[: len(data) - len(data) % WORD].view("<u8")
    ends: list[int] = []
    for first in range(0, len(words), _BLOCK):
        (places,) = (words[first : first + _BLOCK] * _MIXER >= _LEAST_HASH).nonzero()
        ends += (WORD * (first + 1 + places)).tolist()
    return ends

"""Large values as chunks, so that the values of successive builds share what they have in common.

A chunk ends wherever the bytes have a certain hash, so an insertion moves the later ends along with their data. A
value is then a list of places in packs. That list is long, so it is a small pack of its own, and the entry names it.
"""

import hashlib
import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from ipuflow.base.arrays import Bytes
from ipuflow.cache.problems import DamageError
from ipuflow.cache.storage.packs import Index, Pack, Place, pack_file
from ipuflow.cache.storage.store import Record, Store

_KIND = "chunks"
_KEYS_PER_PACK = 64
_SHORTEST = 1 << 10
_LONGEST = 1 << 16
_BLOCK = 1 << 18  # of the search for ends, which is quickest within the processor's cache
_WINDOW = 16  # the bytes that decide whether a chunk ends
_MIXER = np.uint64(0x9E3779B97F4A7C15)


def _possible_ends(data: Bytes) -> Iterator[int]:
    """About one place in 2,048. A cheap test of bytes keeps one in 256, and a hash of the window one in 8 of those."""
    for first in range(0, len(data) - _WINDOW, _BLOCK):
        block = data[first : first + _BLOCK + _WINDOW]
        count = len(block) - _WINDOW
        mixed = block[:count] * np.uint8(37)
        mixed += block[5 : 5 + count]
        mixed *= np.uint8(101)
        mixed += block[11 : 11 + count]
        places = np.flatnonzero(mixed == 167)
        words = np.ndarray(count + 8, "<u8", block, strides=(1,))  # one at each byte
        hashes = (words[places] * _MIXER + words[places + 8]) * _MIXER
        yield from (first + places[hashes >> np.uint64(61) == 0]).tolist()


def split(data: Bytes) -> list[memoryview]:
    ends = [0]
    for end in _possible_ends(data):
        if end - ends[-1] >= _SHORTEST:
            ends += [*range(ends[-1] + _LONGEST, end, _LONGEST), end]
    ends += [*range(ends[-1] + _LONGEST, len(data), _LONGEST), len(data)]
    view = data.data
    return [view[start:end] for start, end in pairwise(ends) if start < end]


def write_chunks(store: Store, parts: Sequence[Bytes]) -> tuple[Record, int]:
    """Returns what `read_chunks` needs, and the bytes written. Raises OSError."""
    keyed = [[(hashlib.sha256(chunk).hexdigest()[:32], chunk) for chunk in split(part)] for part in parts]
    chunks = {key: chunk for part in keyed for key, chunk in part}
    index = Index(store, _KIND, _KEYS_PER_PACK)
    places = {key: Place(pack.name, *pack.spans[key]) for key, pack in index.find(chunks).items()}
    places |= index.add({key: chunk for key, chunk in chunks.items() if key not in places})

    packs = sorted({place.pack for place in places.values()})
    numbers = {pack: number for number, pack in enumerate(packs)}
    runs = [
        [(numbers[pack], start, end) for pack, start, end in _joined([places[key] for key, _ in part])]
        for part in keyed
    ]
    listing = Pack.of({"places": json.dumps(runs).encode()})
    store.put(pack_file(listing.name), listing.data)
    return {"packs": [*packs, listing.name]}, index.bytes_written + len(listing.data)


def _joined(places: list[Place]) -> list[Place]:
    """Places that follow each other in a pack become one."""
    runs: list[Place] = []
    for place in places:
        if runs and runs[-1].pack == place.pack and runs[-1].end == place.start:
            runs[-1] = Place(place.pack, runs[-1].start, place.end)
        else:
            runs.append(place)
    return runs


def read_chunks(store: Store, key: str, described: Record) -> list[Bytes]:
    """One pack is in memory at a time. `key` is that of the entry, for a `DamageError`."""
    *packs, listing = described["packs"]
    parts = []
    copies = defaultdict(list)  # by pack: where some of its bytes go, and where they start
    for runs in json.loads(required_pack(store, key, listing).piece("places")):
        parts.append(np.empty(sum(end - start for _, start, end in runs), np.uint8))
        rest = parts[-1].data
        for number, start, end in runs:
            copies[packs[number]].append((rest[: end - start], start))
            rest = rest[end - start :]
    for name, own in copies.items():
        body = memoryview(required_pack(store, key, name).body)
        for target, start in own:
            target[:] = body[start : start + len(target)]
    return parts


def required_pack(store: Store, key: str, name: str) -> Pack:
    try:
        if pack := Pack.read(store, name):
            return pack
    except DamageError as damage:
        raise DamageError(key, damage.reason) from None
    raise DamageError(key, f"{pack_file(name)} in {store.location} is missing")

"""Large values as chunks, so that the values of successive builds share what they have in common.

A value is a list of places in packs. That list is long, so it is a small pack of its own, and the entry names it.
"""

import json
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from ipuflow.base.arrays import Bytes
from ipuflow.cache.problems import DamageError
from ipuflow.cache.storage.packs import Pack, PackIndex, PackSpan, pack_file
from ipuflow.cache.storage.store import Record, Store

_KIND = "chunks"
_KEYS_PER_PACK = 64


def write_chunks(store: Store, parts: Sequence[Sequence[tuple[bytes, memoryview]]]) -> tuple[Record, int]:
    """Each part is as `hashed_chunks` gives it. Returns what `read_chunks` needs, and the bytes written.

    Raises OSError.
    """
    keyed = [[(digest[:16].hex(), chunk) for digest, chunk in part] for part in parts]
    chunks = {key: chunk for part in keyed for key, chunk in part}
    index = PackIndex(store, _KIND, _KEYS_PER_PACK)
    places = {key: PackSpan(pack.name, *pack.spans[key]) for key, pack in index.find(chunks).items()}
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


def _joined(places: list[PackSpan]) -> list[PackSpan]:
    """Places that follow each other in a pack become one."""
    runs: list[PackSpan] = []
    for place in places:
        if runs and runs[-1].pack == place.pack and runs[-1].end == place.start:
            runs[-1] = PackSpan(place.pack, runs[-1].start, place.end)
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

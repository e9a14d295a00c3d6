"""A value's arrays as the files of a zarr group. They are made and read in memory, so that each can be verified."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ipuflow.arrays import AnyArray

_CHUNK_BYTES = 16 << 20
_CODECS = ["bytes", "zstd"]


def to_files(arrays: Mapping[str, AnyArray]) -> Iterator[tuple[str, bytes]]:
    """A chunk at a time, so that a large value is not in memory twice."""
    import zarr
    from zarr.codecs import ZstdCodec

    contents: dict[str, Any] = {}
    group = zarr.create_group(zarr.storage.MemoryStore(contents), zarr_format=3)
    for name, array in arrays.items():
        rows = max(1, min(len(array), _CHUNK_BYTES // (array.nbytes // len(array))))
        stored = group.create_array(
            name,
            shape=array.shape,
            dtype=array.dtype,
            chunks=(rows, *array.shape[1:]),
            compressors=ZstdCodec(level=1),
            config={"write_empty_chunks": True},
        )
        for first in range(0, len(array), rows):
            stored[first : first + rows] = array[first : first + rows]
            for path in sorted(contents):
                yield path, contents.pop(path).to_bytes()


def from_files(files: Mapping[str, bytes], names: list[str]) -> list[AnyArray]:
    import zarr
    from zarr.core.buffer.cpu import Buffer

    for name in names:
        # Other codecs are plug-ins, and one of those unpickles.
        if [codec["name"] for codec in json.loads(files[f"{name}/zarr.json"])["codecs"]] != _CODECS:
            raise ValueError(f"array {name} has codecs that ipuflow does not write")
    store = zarr.storage.MemoryStore({path: Buffer.from_bytes(data) for path, data in files.items()}, read_only=True)
    return [np.asarray(zarr.open_array(store, path=name, mode="r", zarr_format=3)[...]) for name in names]

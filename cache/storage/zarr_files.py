"""A value's arrays as the files of a zarr group. They are made and read in memory, so that each can be verified.

Importing zarr takes half a second, and each array then takes milliseconds, which was most of a small build. So an
array that is one small chunk has its two files made here.
"""

import json
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import zstandard

from ipuflow.base.arrays import AnyArray

_CHUNK_BYTES = 16 << 20
_SMALL_BYTES = 4 << 20
_CODECS = ["bytes", "zstd"]
_LEVEL = 1
_METADATA = "zarr.json"
_GROUP = b'{"zarr_format": 3, "node_type": "group", "attributes": {}}'


def to_files(arrays: Mapping[str, AnyArray]) -> Iterator[tuple[str, bytes]]:
    yield _METADATA, _GROUP
    for name, array in arrays.items():
        if array.nbytes <= _SMALL_BYTES:
            yield f"{name}/{_METADATA}", _small_metadata(array.shape, array.dtype)
            yield _first_chunk(name, array.ndim), zstandard.compress(array.tobytes(), _LEVEL)
        else:
            yield from _large_files(name, array)


def _small_metadata(shape: tuple[int, ...], dtype: np.dtype[Any]) -> bytes:
    return json.dumps(
        {
            "zarr_format": 3,
            "node_type": "array",
            "shape": shape,
            "data_type": dtype.name,
            "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": shape}},
            "chunk_key_encoding": {"name": "default", "configuration": {"separator": "/"}},
            "fill_value": {"b": False, "c": [0, 0]}.get(dtype.kind, 0),
            "codecs": [
                {"name": "bytes", "configuration": {"endian": "little"}},
                {"name": "zstd", "configuration": {"level": _LEVEL, "checksum": False}},
            ],
        }
    ).encode()


def _first_chunk(name: str, rank: int) -> str:
    return f"{name}/c{'/0' * rank}"


def _large_files(name: str, array: AnyArray) -> Iterator[tuple[str, bytes]]:
    """A chunk at a time, so that it is not in memory twice."""
    import zarr
    from zarr.codecs import ZstdCodec

    contents: dict[str, Any] = {}
    rows = max(1, min(len(array), _CHUNK_BYTES // (array.nbytes // len(array))))
    stored = zarr.create_array(
        zarr.storage.MemoryStore(contents),
        shape=array.shape,
        dtype=array.dtype,
        chunks=(rows, *array.shape[1:]),
        compressors=ZstdCodec(level=_LEVEL),
        config={"write_empty_chunks": True},
        zarr_format=3,
    )
    for first in range(0, len(array), rows):
        stored[first : first + rows] = array[first : first + rows]
        for path in sorted(contents):
            yield f"{name}/{path}", contents.pop(path).to_bytes()


def from_files(files: Mapping[str, bytes], names: list[str]) -> list[AnyArray]:
    return [_read(files, name) for name in names]


def _read(files: Mapping[str, bytes], name: str) -> AnyArray:
    metadata = json.loads(text := files[f"{name}/{_METADATA}"])
    # Other codecs are plug-ins, and one of those unpickles.
    if [codec["name"] for codec in metadata["codecs"]] != _CODECS:
        raise ValueError(f"array {name} has codecs that ipuflow does not write")
    shape = tuple(metadata["shape"])
    dtype = np.dtype(str(metadata["data_type"]))
    if 0 <= (size := math.prod(shape) * dtype.itemsize) <= _SMALL_BYTES and text == _small_metadata(shape, dtype):
        try:
            data = zstandard.ZstdDecompressor().stream_reader(files[_first_chunk(name, len(shape))]).read(size)
        except zstandard.ZstdError as error:
            raise ValueError(f"array {name}: {error}") from None
        return np.frombuffer(data, dtype).reshape(shape)

    import zarr
    from zarr.core.buffer.cpu import Buffer

    store = zarr.storage.MemoryStore({path: Buffer.from_bytes(data) for path, data in files.items()}, read_only=True)
    return np.asarray(zarr.open_array(store, path=name, mode="r", zarr_format=3)[...])

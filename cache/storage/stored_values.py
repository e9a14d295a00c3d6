"""The three ways in which a value is stored: in its entry if it is small, as a zarr group, or in chunks."""

import hashlib
import re
from concurrent.futures import Future, ThreadPoolExecutor, wait

import numpy as np

from ipuflow.base.arrays import AnyArray
from ipuflow.cache.problems import DamageError
from ipuflow.cache.storage import chunks, zarr_files
from ipuflow.cache.storage.store import VALUES, Record, Store
from ipuflow.cache.values import Encoded

_INLINE_BYTES = 8192
_REST = "rest"  # the array that holds the tree, and then all that is packed
_FILE_NAME = re.compile(r"[\w/]*(zarr\.json)?")


def write_value(store: Store, value: Encoded, record: Record, in_chunks: bool = False) -> Record:
    """Returns what an entry must hold for the value to be read back. Raises OSError."""
    described = {"classes": value.classes, "arrays": len(value.arrays), "tree_bytes": len(value.tree), "files": {}}
    if not value.arrays and value.nbytes <= _INLINE_BYTES:
        return described | {"inline": (value.tree + value.packed).hex(), "bytes": 0}
    if in_chunks and value.is_worth_chunks:
        return described | _write_chunks(store, value)
    return described | _write_zarr(store, value, record)


def _write_chunks(store: Store, value: Encoded) -> Record:
    described, size = chunks.write_chunks(store, value.chunks)
    return {
        "chunks": described | {"arrays": [(array.dtype.name, array.shape) for array in value.arrays]},
        "bytes": size,
    }


def _write_zarr(store: Store, value: Encoded, record: Record) -> Record:
    def put(name: str, data: bytes) -> str:
        store.put(f"{VALUES}/{value.digest}/{name}", data)
        return hashlib.sha256(data).hexdigest()

    arrays = {_array_name(index, record): array for index, array in enumerate(value.arrays)}
    files = zarr_files.to_files(arrays | {_REST: np.frombuffer(value.tree + value.packed, np.uint8)})
    digests: dict[str, Future[str]] = {}
    size = 0
    # Each file is hashed and written while the next is compressed.
    with ThreadPoolExecutor(1) as writer:
        for name, data in files:
            size += len(data)
            wait(digests.values())
            digests[name] = writer.submit(put, name, data)
    return {"files": {name: digest.result() for name, digest in digests.items()}, "bytes": size}


def _array_name(index: int, record: Record) -> str:
    return "value" if record["array"] else f"array_{index}"


def check_files(store: Store, key: str, record: Record) -> None:
    """Raises `DamageError`."""
    _read_files(store, key, record)
    for pack in record.get("chunks", {}).get("packs", ()):
        chunks.required_pack(store, key, pack)


def _read_files(store: Store, key: str, record: Record) -> dict[str, bytes]:
    files = {}
    for name, digest in record["files"].items():
        is_ours = _FILE_NAME.fullmatch(name) and str(record["digest"]).isalnum()
        data = store.get(f"{VALUES}/{record['digest']}/{name}", record.get("bytes", 0)) if is_ours else None
        if data is None or hashlib.sha256(data).hexdigest() != digest:
            state = "missing" if data is None else "damaged"
            raise DamageError(key, f"{VALUES}/{record['digest']}/{name} in {store.location} is {state}")
        files[name] = data
    return files


def read_value(store: Store, key: str, record: Record) -> Encoded:
    try:
        tree, packed, arrays = _read_parts(store, key, record)
        return Encoded(tree, packed, tuple(arrays), tuple(map(tuple, record["classes"])))
    except (ValueError, LookupError, TypeError) as error:
        raise DamageError(key, f"its value in {store.location} cannot be decoded ({error})") from None


def _read_parts(store: Store, key: str, record: Record) -> tuple[bytes, bytes, list[AnyArray]]:
    """The tree, all that is packed, and the arrays."""
    if "chunks" in record:
        tree, packed, *contents = chunks.read_chunks(store, key, record["chunks"])
        described = zip(contents, record["chunks"]["arrays"], strict=True)
        arrays = [np.frombuffer(content, str(dtype)).reshape(shape) for content, (dtype, shape) in described]
        return tree.tobytes(), packed.tobytes(), arrays
    if "inline" in record:
        arrays = []
        rest = bytes.fromhex(record["inline"])
    else:
        names = [*(_array_name(index, record) for index in range(record["arrays"])), _REST]
        *arrays, last = zarr_files.from_files(_read_files(store, key, record), names)
        rest = last.tobytes()
    return rest[: record["tree_bytes"]], rest[record["tree_bytes"] :], arrays

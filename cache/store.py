"""The store: JSON records and zarr groups on any fsspec file system.

    ipuflow-cache.json    the format's version
    entries/KEY.json      what a stage gave for some inputs: a value's digest, and a digest of each of its files
    values/DIGEST/        that value, as a zarr group, unless it is small enough to lie in the entry
    recent/NAME.json      a stage's latest keys, with the digests of their inputs; only ever a hint

An entry is written last and all at once, and everything is checked when it is read. So a crash, a full disk
or a collection can lose work, but cannot change a result.
"""

import contextlib
import hashlib
import json
import os
import re
import sys
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from ipuflow.base.files import write_atomically
from ipuflow.cache import zarr_files
from ipuflow.cache.problems import CacheError, DamageError
from ipuflow.cache.values import Encoded, text_digest

FORMAT = 1
MARKER, ENTRIES, VALUES, RECENT = "ipuflow-cache.json", "entries", "values", "recent"

Record: TypeAlias = dict[str, Any]

_INLINE_BYTES = 8192
_REST = "rest"  # the array that holds the tree, and then all that is packed
_FILE_NAME = re.compile(r"[\w/]*(zarr\.json)?")


def default_location() -> str:
    if chosen := os.environ.get("IPUFLOW_CACHE"):
        return chosen
    usual = Path.home() / ("Library/Caches" if sys.platform == "darwin" else ".cache")
    return str(Path(os.environ.get("XDG_CACHE_HOME") or usual, "ipuflow"))


def array_name(index: int, record: Record) -> str:
    return "value" if record["array"] else f"array_{index}"


class Store:
    def __init__(self, location: str | os.PathLike[str]) -> None:
        import fsspec

        self.location = os.fspath(location)
        try:
            self.fs, self.root = fsspec.core.url_to_fs(self.location, use_listings_cache=False)
        except (ImportError, ValueError) as error:
            raise CacheError(f"cannot open the cache {self.location}: {error}") from None
        self.is_local = "file" in self.fs.protocol

    def check_format(self, create: bool) -> bool:
        """Whether there is a store here. A marker that is missing or damaged is written anew."""
        text = self.get(MARKER)
        try:
            version = int(json.loads(text or b"")["format"])
        except (ValueError, LookupError, TypeError):
            if create:
                self.put(MARKER, json.dumps({"format": FORMAT}).encode())
            return create or text is not None
        if version != FORMAT:
            raise CacheError(
                f"the cache {self.location} has format {version}, and this ipuflow has {FORMAT}; "
                "upgrade ipuflow, or choose another cache with --cache"
            )
        return True

    def path(self, name: str) -> str:
        return f"{self.root.rstrip('/')}/{name}"

    def get(self, name: str) -> bytes | None:
        try:
            return bytes(self.fs.cat_file(self.path(name)))
        except (FileNotFoundError, IsADirectoryError):
            return None
        except Exception as error:  # each remote file system has errors of its own
            raise CacheError(
                f"cannot read the cache {self.location}: {error}; check it, or choose another with --cache"
            ) from None

    def put(self, name: str, data: bytes) -> None:
        """Raises OSError."""
        if self.is_local:
            path = Path(self.path(name))
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(path, data)
            return
        try:
            self.fs.pipe_file(self.path(name), data)
        except Exception as error:
            raise OSError(str(error)) from error

    def write_warning(self, error: OSError) -> str:
        return f"cannot write to the cache {self.location} ({error.strerror or error}), so some work is not kept"

    def read_record(self, folder: str, name: str) -> Record | None:
        text = self.get(f"{folder}/{name}.json")
        if text is None:
            return None
        with contextlib.suppress(ValueError, LookupError, TypeError, RecursionError):
            sealed = json.loads(text)
            if sealed["checksum"] == text_digest(name, sealed["record"]):
                return dict(sealed["record"])
        raise DamageError(name, f"its record in {self.location} is damaged")

    def write_record(self, folder: str, name: str, record: Record) -> None:
        self.put(
            f"{folder}/{name}.json", json.dumps({"checksum": text_digest(name, record), "record": record}).encode()
        )

    def mark_used(self, key: str) -> None:
        """So that a collection takes the least recently used. Elsewhere it takes the oldest."""
        if self.is_local:
            with contextlib.suppress(OSError):
                os.utime(self.path(f"{ENTRIES}/{key}.json"))

    def write_value(self, value: Encoded, record: Record) -> Record:
        """Returns what an entry must hold for the value to be read back."""
        described = {"classes": value.classes, "arrays": len(value.arrays), "tree_bytes": len(value.tree)}
        if not value.arrays and len(value.tree) + len(value.packed) <= _INLINE_BYTES:
            return described | {"inline": (value.tree + value.packed).hex(), "files": {}}
        arrays = {array_name(index, record): array for index, array in enumerate(value.arrays)}
        files = zarr_files.to_files(arrays | {_REST: np.frombuffer(value.tree + value.packed, np.uint8)})
        digests: dict[str, Future[str]] = {}
        # Each file is hashed and written while the next is compressed.
        with ThreadPoolExecutor(1) as writer:
            for name, data in files:
                wait(digests.values())
                digests[name] = writer.submit(self._put_value_file, f"{VALUES}/{value.digest}/{name}", data)
        return described | {"files": {name: digest.result() for name, digest in digests.items()}}

    def _put_value_file(self, name: str, data: bytes) -> str:
        self.put(name, data)
        return hashlib.sha256(data).hexdigest()

    def read_files(self, key: str, record: Record) -> dict[str, bytes]:
        files = {}
        for name, digest in record["files"].items():
            is_ours = _FILE_NAME.fullmatch(name) and str(record["digest"]).isalnum()
            data = self.get(f"{VALUES}/{record['digest']}/{name}") if is_ours else None
            if data is None or hashlib.sha256(data).hexdigest() != digest:
                state = "missing" if data is None else "damaged"
                raise DamageError(key, f"{VALUES}/{record['digest']}/{name} in {self.location} is {state}")
            files[name] = data
        return files

    def read_value(self, key: str, record: Record) -> Encoded:
        try:
            if "inline" in record:
                arrays, rest = [], bytes.fromhex(record["inline"])
            else:
                names = [*(array_name(index, record) for index in range(record["arrays"])), _REST]
                *arrays, last = zarr_files.from_files(self.read_files(key, record), names)
                rest = last.tobytes()
            split = record["tree_bytes"]
            return Encoded(rest[:split], rest[split:], tuple(arrays), tuple(map(tuple, record["classes"])))
        except (ValueError, LookupError, TypeError) as error:
            raise DamageError(key, f"its value in {self.location} cannot be decoded ({error})") from None

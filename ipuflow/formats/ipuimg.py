"""IPUIMG: an image for a whole chip, as one template and a list of patches for each tile."""

import os
import struct
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ipuflow.base.arguments import path_of, whole_number
from ipuflow.base.arrays import Bytes, bounds, ints
from ipuflow.base.files import read_view
from ipuflow.formats.messages import FormatError, naming
from ipuflow.target import chip, memory

MAGIC = b"IPUIMG1\0"
VERSION = 1

_HEADER = struct.Struct("<8s8I")
_RECORD = np.dtype([("offset", "<u8"), ("length", "<u4"), ("crc", "<u4")])
_RUN = struct.Struct("<II")


class Patches(NamedTuple):
    runs: bytes
    crc: int  # of the tile's finished image


@dataclass(frozen=True)
class Header:
    tile_count: int
    base: int
    size: int  # of every tile's image
    entry: int
    template_tile: int = 0


class ChipImage:
    """Tiles are physical, and are put together when they are asked for."""

    def __init__(self, data: bytes | memoryview, name: str = "the image") -> None:
        self._data = memoryview(data)
        self._name = name
        with naming(name):
            if len(data) < _HEADER.size or data[: len(MAGIC)] != MAGIC:
                raise FormatError("it is not an IPUIMG file")
            _, version, count, base, size, entry, crc, template_tile, reserved = _HEADER.unpack_from(data)
            if version != VERSION or reserved:
                raise FormatError(f"its version is {version}.{reserved}, and only {VERSION}.0 can be read")
            if not template_tile < count <= chip.TILES:
                raise FormatError(
                    f"it must have 1 to {chip.TILES} tiles, one of which is the template, and has {count}"
                )
            if not size or not memory.BASE <= base <= memory.END - size:
                raise FormatError(f"{size:,} bytes at {base:#x} do not lie in a tile's memory")
            start = _HEADER.size + _RECORD.itemsize * count
            self._template = self._data[start : start + size]
            if len(self._template) != size or zlib.crc32(self._template) != crc:
                raise FormatError("its template is cut short, or fails its checksum")
            self._records = np.frombuffer(self._data[_HEADER.size : start], _RECORD).tolist()
            for tile, (offset, length, _) in enumerate(self._records):
                if offset + length > len(data):
                    raise FormatError(f"the patches of tile {tile} leave the file")
            # Lists may be shared, so a small file could otherwise stand for endless work.
            if sum(length for _, length in {record[:2] for record in self._records}) > len(data) + (1 << 20):
                raise FormatError("its lists of patches overlap too much")
        self._header = Header(count, base, size, entry, template_tile)
        self._latest: tuple[tuple[int, int, int], bytes] | None = None

    @property
    def tile_count(self) -> int:
        return self._header.tile_count

    @property
    def base(self) -> int:
        return self._header.base

    @property
    def size(self) -> int:
        return self._header.size

    @property
    def entry(self) -> int:
        return self._header.entry

    def tile(self, n: int) -> bytes:
        """The bytes of tile `n`, from `base` on."""
        with naming(self._name, advice=False):
            if not 0 <= whole_number("a tile", n) < self.tile_count:
                raise FormatError(f"it has no tile {n}; they are numbered 0 to {self.tile_count - 1}")
        record = self._records[n]
        latest = self._latest
        if latest and latest[0] == record:
            return latest[1]
        with naming(self._name):
            image = self._patched(n, self._data[record[0] : record[0] + record[1]])
            if zlib.crc32(image) != record[2]:
                raise FormatError(f"tile {n} fails its checksum")
        self._latest = record, image
        return image

    def _patched(self, tile: int, runs: memoryview) -> bytes:
        image = bytearray(self._template)
        position = 0
        while position < len(runs):
            start, length = _RUN.unpack_from(runs, position) if position + _RUN.size <= len(runs) else (0, 0)
            position += _RUN.size + length
            if position > len(runs) or start + length > len(image):
                raise FormatError(f"a patch of tile {tile} leaves its list or the image")
            image[start : start + length] = runs[position - length : position]
        return bytes(image)

    def _each_tile(self) -> Iterator[tuple[int, bytes]]:
        """Tiles that share their patches come together, so that those are applied once."""
        return ((tile, self.tile(tile)) for tile in sorted(range(self.tile_count), key=self._records.__getitem__))

    def _verified(self) -> "ChipImage":
        for _ in self._each_tile():
            pass
        return self


def read_ipuimg(path: str | os.PathLike[str]) -> ChipImage:
    """Read an IPUIMG file, and check every tile against its checksum."""
    return ChipImage(read_view(path_of("the image", path)), os.fspath(path))._verified()


def difference(template: Bytes, image: Bytes) -> Patches:
    """A run takes in any gap that is no longer than a run's own header. Whole words are compared, for speed."""
    whole = len(image) // 4 * 4
    differs = np.append(
        template[:whole].view("<u4") != image[:whole].view("<u4"), (template[whole:] != image[whole:]).any()
    )
    edges = 4 * np.flatnonzero(np.append(differs, False) != np.append(False, differs))
    starts = edges[0::2]
    stops = np.minimum(edges[1::2], len(image))
    apart = starts[1:] - stops[:-1] > _RUN.size
    runs = zip(
        np.append(starts[:1], starts[1:][apart]).tolist(),
        np.append(stops[:-1][apart], stops[-1:]).tolist(),
        strict=True,
    )
    view = image.data
    parts = (part for start, stop in runs for part in (_RUN.pack(start, stop - start), view[start:stop]))
    return Patches(b"".join(parts), zlib.crc32(view))


def ipuimg_parts(header: Header, template: bytes, patches: Sequence[Patches]) -> Iterator[bytes]:
    """The file, in pieces."""
    fields = (header.tile_count, header.base, header.size, header.entry, zlib.crc32(template), header.template_tile, 0)
    records = np.zeros(len(patches), _RECORD)
    records["length"] = [len(patch.runs) for patch in patches]
    records["crc"] = [patch.crc for patch in patches]
    records["offset"] = _HEADER.size + records.nbytes + len(template) + bounds(ints(records["length"]))[:-1]
    yield from (_HEADER.pack(MAGIC, VERSION, *fields), records.tobytes(), template)
    yield from (patch.runs for patch in patches)

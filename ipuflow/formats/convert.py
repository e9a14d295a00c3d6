"""From any file that holds a chip's program to its tiles. Layers are peeled by content, never by name."""

import re
import warnings
from pathlib import Path

from ipuflow.base.files import read_view
from ipuflow.elf import structures
from ipuflow.formats import ipuimg, messages, popef
from ipuflow.formats.containers import archives, streams
from ipuflow.formats.containers.streams import Stream
from ipuflow.formats.messages import FormatError, FormatWarning
from ipuflow.formats.package import Package
from ipuflow.formats.package_file import is_package, package_of_image, parse_package
from ipuflow.formats.tiles import FlatTiles

MAX_LAYERS = 8
_ONE_FOR_EACH = "a chip needs one for each tile, in a folder as t_N.elf, or joined by baremetal.popef"
_TAR_MAGIC = slice(257, 262)


def read_tiles(path: Path, executable: str | None = None, name: str | None = None) -> FlatTiles:
    """`executable` names one of several in a POPEF file. `name` stands for the path in errors."""
    if path.is_dir():
        with messages.naming(name or str(path)):
            return archives.flatten(archives.in_folder(path), ["folder"])
    return tiles_of(read_view(path), name or str(path), executable)


def tiles_of(data: memoryview, name: str, executable: str | None = None) -> FlatTiles:
    if data[: len(ipuimg.MAGIC)] == ipuimg.MAGIC:
        return FlatTiles.of_image(ipuimg.ChipImage(data, name))
    if structures.kind_of(data):
        raise FormatError(f"{name}: this is one tile's ELF file; {_ONE_FOR_EACH}")
    with messages.naming(name):
        if is_package(data):
            return FlatTiles.of_package(parse_package(data))
        layers: list[str] = []
        try:
            return archives.flatten(_members(data, executable, layers), layers)
        except archives.DAMAGE as error:
            raise FormatError(f"its {layers[-1]} is damaged ({error})") from None


def _members(data: memoryview, wanted: str | None, layers: list[str]) -> archives.Members:
    if bytes(data[:2]) == b"PK":
        layers.append("zip archive")
        return archives.in_zip(data)
    if _kind(bytes(data[: _TAR_MAGIC.stop])):
        return _peel(Stream([data]), layers)
    try:
        executables = popef.executables_in(data)
    except FormatError as error:
        # The container is the least certain layer, so look for its content before giving up.
        found = re.search(popef.EXECUTABLE_MAGIC, data)
        if found is None:
            raise FormatError(f"it is no IPUIMG, package, Poplar executable or archive, and as POPEF {error}") from None
        layers.append("unknown container")
        return _peel(Stream([data[found.start() :]]), layers)

    layers.append("POPEF")
    if wanted not in executables and (wanted is not None or len(executables) != 1):
        raise FormatError(
            f"choose one of its executables by name: {', '.join(map(repr, executables)) or 'it has none'}"
        )
    stored, expanded = executables[wanted] if wanted is not None else next(iter(executables.values()))
    return _peel(Stream([stored]), layers, expanded)


def _kind(start: bytes) -> str | None:
    if start.startswith(archives.AR_MAGIC):
        return "ar archive"
    if start.startswith(popef.EXECUTABLE_MAGIC):
        return "Poplar executable"
    return "tar archive" if start[_TAR_MAGIC] == b"ustar" else streams.codec_of(start)


def _peel(stream: Stream, layers: list[str], expanded: int | None = None) -> archives.Members:
    """`expanded` is the size that the stream is said to decompress to."""
    start = stream.peek(_TAR_MAGIC.stop)
    kind = _kind(start)
    if kind is None or len(layers) >= MAX_LAYERS:
        raise FormatError(
            f"what lies inside its {layers[-1]} is not understood: it starts with {start[:8].hex() or 'nothing'}"
        )
    layers.append(kind)
    if kind == "ar archive":
        yield from archives.in_ar(stream)
    elif kind == "tar archive":
        yield from archives.in_tar(stream)
    elif kind == "Poplar executable":
        version, stored, size = popef.open_executable(stream)
        if version != "3":
            warnings.warn(
                f"a Poplar executable has version {version!r}, and is read as version 3", FormatWarning, stacklevel=2
            )
        yield from _peel(stored, layers, size)
    else:
        whole = streams.decompressed(stream, kind)
        inner = whole if expanded is None else whole.section(expanded, f"its {kind} data")
        yield from _peel(inner, layers)
        inner.drain()  # which checks the checksums
        if whole.take():
            raise FormatError(f"its {kind} data is longer than the stated {expanded:,} bytes")


def as_package(data: memoryview, name: str, manifest: str | None = None, manifest_name: str = "") -> Package:
    """A package as it is, or any program with the calls of a manifest."""
    if manifest is None and is_package(data):
        with messages.naming(name):
            return parse_package(data)
    return parse_package(package_of_image(tiles_of(data, name), manifest, manifest_name))

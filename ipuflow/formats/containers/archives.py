"""Archives of tile executables, each called t_N.elf after its physical tile."""

import re
import tarfile
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any, TypeAlias

from ipuflow.base.files import read_view
from ipuflow.elf import read as elf
from ipuflow.formats.containers import streams
from ipuflow.formats.containers.streams import Stream
from ipuflow.formats.messages import FormatError
from ipuflow.formats.tiles import FlatTiles
from ipuflow.target import chip, memory

AR_MAGIC = b"!<arch>\n"
MAX_MEMBERS = 100_000

# Each member's name and size, and its content, which is only valid until the next is taken.
Members: TypeAlias = Iterator[tuple[str, int, Stream]]

_TILE = re.compile(r"(?:.*/)?t_([0-9]{1,9})\.elf/?")
_AR_HEADER = 60
_TAR_HEADERS = 1 << 20


def flatten(members: Members, layers: list[str]) -> FlatTiles:
    images: dict[int, bytes] = {}
    entries: dict[int, int] = {}  # a tile that has each
    total = 0
    for count, (name, size, content) in enumerate(members):
        total += size
        if count >= MAX_MEMBERS or total > streams.MAX_BYTES:
            raise FormatError(
                f"its archive passes the limit of {MAX_MEMBERS:,} members or {streams.MAX_BYTES >> 30} GiB"
            )
        if found := _TILE.fullmatch(name):
            tile = int(found[1])
            if tile in images or tile >= chip.TILES or size > elf.MAX_BYTES:
                raise FormatError(f"{name} is repeated, is for a second chip, or has over {elf.MAX_BYTES >> 20} MiB")
            try:
                entry, images[tile] = elf.loadable_image(content.read(size), name)
            except elf.ElfError as error:
                raise FormatError(str(error)) from None
            entries.setdefault(entry, tile)
    if not images:
        raise FormatError(f"its {layers[-1]} has no member called t_N.elf")
    if len(entries) > 1:
        (first, one), (second, other), *_ = entries.items()
        raise FormatError(
            f"tile {one} is entered at {first:#x} and tile {other} at {second:#x}, but an image has one entry"
        )
    return FlatTiles.gather(images, memory.LOAD_BASE, next(iter(entries)), tuple(layers))


def in_folder(folder: Path) -> Members:
    for path in sorted(folder.glob("t_*.elf")):
        data = read_view(path, elf.MAX_BYTES)
        yield path.name, len(data), Stream([data])


def in_ar(stream: Stream) -> Members:
    stream.read(len(AR_MAGIC))
    long_names = b""
    while header := stream.read(_AR_HEADER):
        if header[58:] != b"`\n" or not header[48:58].strip().isdigit():
            raise FormatError("its ar archive has a damaged header")
        name = header[:16].rstrip()
        size = int(header[48:58])
        content = stream.section(size, "a member of its ar archive")
        if name == b"//":
            long_names = content.read(1 << 20)
        elif name[:1] == b"/" and name[1:].isdigit():
            name = long_names[int(name[1:]) :][:4096].partition(b"\n")[0]
        elif name[:3] == b"#1/" and name[3:].isdigit():  # BSD puts the name before the content
            name = content.read(min(int(name[3:]), 4096)).rstrip(b"\0")
        yield name.decode(errors="replace"), size, content
        content.drain()
        stream.read(size % 2)


def _stream_of(file: IO[bytes]) -> Stream:
    return Stream(iter(lambda: file.read(streams.PIECE), b""))


class _Rationed:
    """tarfile reads a header of any size into memory, so it is given only so much between members."""

    def __init__(self, stream: Stream) -> None:
        self.stream = stream
        self.allowance = _TAR_HEADERS

    def read(self, size: int) -> bytes:
        self.allowance -= size
        if self.allowance < 0:
            raise FormatError(f"its tar archive has over {_TAR_HEADERS >> 20} MiB of headers for one member")
        return self.stream.read(size)


def in_tar(stream: Stream) -> Members:
    source: Any = _Rationed(stream)
    with tarfile.open(fileobj=source, mode="r|") as archive:
        for member in archive:
            source.allowance = max(0, member.size) + _TAR_HEADERS
            file = archive.extractfile(member) if member.isfile() else None
            content = _stream_of(file) if file else Stream([])
            yield member.name if file else "", max(0, member.size), content
            content.drain()
            source.allowance = _TAR_HEADERS


def in_zip(data: memoryview) -> Members:
    with zipfile.ZipFile(streams.Seekable(data)) as archive:
        for member in archive.infolist():
            # Python does not bound what its other methods expand to at one step.
            if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise FormatError("its zip archive must be stored or deflated")
            with archive.open(member) as content:
                yield member.filename, member.file_size, _stream_of(content)


# All that the standard library raises on a damaged tar or zip archive.
DAMAGE = (tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError, OSError, ValueError, RuntimeError, OverflowError)


def write_ar(executables: Sequence[bytes]) -> Iterator[bytes]:
    yield AR_MAGIC
    for tile, data in enumerate(executables):
        yield (
            f"{f't_{tile}.elf/':<16}{0:<12}{0:<6}{0:<6}{644:<8}{len(data):<10}`\n".encode()
            + data
            + b"\n" * (len(data) % 2)
        )

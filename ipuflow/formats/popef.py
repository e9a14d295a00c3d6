"""POPEF, and the Poplar executable inside it. This follows public descriptions, and has never met a real SDK file."""

import struct
from collections.abc import Iterator, Sequence

from ipuflow.formats import messages
from ipuflow.formats.containers import archives
from ipuflow.formats.containers.streams import Stream
from ipuflow.formats.messages import FormatError

EXECUTABLE_MAGIC = b"GC_EXE_"
MAX_BLOBS = 100_000

_EXECUTABLE_HEADER = struct.Struct("<8s4Q")  # then the sizes of the archive and of the metadata: expanded and stored
_IS_EXECUTABLE = 0
_NOT_COMPRESSED = 2**64 - 1


def executables_in(data: memoryview) -> dict[str, tuple[memoryview, int | None]]:
    """By name: each one's stored bytes, and their expanded size if they are compressed."""
    try:
        return dict(_walk(data, packed=False))
    except FormatError as error:
        try:
            return dict(_walk(data, packed=True))
        except FormatError:
            raise error from None


def _walk(data: memoryview, packed: bool) -> Iterator[tuple[str, tuple[memoryview, int | None]]]:
    schema = messages.schema("poplar.capnp")
    for _ in range(MAX_BLOBS):
        message, used = messages.take_message(data, packed, limit=1 << 12)
        with messages.opened(schema.BlobHeader, message, "a POPEF file") as header:
            kind = header.type
            size = header.size
            _ = header.version
        if not used <= size <= len(data):
            raise FormatError("a POPEF blob leaves the file")
        body = data[used:size]
        data = data[size:]
        if kind == _IS_EXECUTABLE:
            message, used = messages.take_message(body, packed, limit=1 << 16)
            with messages.opened(schema.Executable, message, "a POPEF file") as described:
                name = described.name
                expanded = described.uncompressedSize
            yield name, (body[used:], None if expanded == _NOT_COMPRESSED else expanded)
        if not data:
            return
    raise FormatError(f"it has over {MAX_BLOBS:,} POPEF blobs")


def open_executable(stream: Stream) -> tuple[str, Stream, int]:
    """A Poplar executable's version, its compressed archive, and that archive's expanded size."""
    header = stream.read(_EXECUTABLE_HEADER.size)
    if len(header) < _EXECUTABLE_HEADER.size:
        raise FormatError("its Poplar executable is cut short")
    magic, expanded, stored, _, _ = _EXECUTABLE_HEADER.unpack(header)
    return chr(magic[-1]), stream.section(stored, "its Poplar executable"), expanded


def write_popef(executables: Sequence[bytes], name: str = "executable") -> bytes:
    """A POPEF file around one linked ELF for each physical tile. It has no metadata, so the SDK could not run it."""
    import lz4.frame

    archive = b"".join(archives.write_ar(executables))
    stored = lz4.frame.compress(archive)
    metadata = lz4.frame.compress(b"")
    sizes = _EXECUTABLE_HEADER.pack(EXECUTABLE_MAGIC + b"3", len(archive), len(stored), 0, len(metadata))
    schema = messages.schema("poplar.capnp")
    body = [
        schema.Executable.new_message(name=name, uncompressedSize=_NOT_COMPRESSED).to_bytes(),
        sizes,
        stored,
        metadata,
    ]

    def header(size: int) -> bytes:
        return bytes(schema.BlobHeader.new_message(version="ipuflow", type=_IS_EXECUTABLE, size=size).to_bytes())

    return b"".join([header(len(header(0)) + sum(map(len, body))), *body])

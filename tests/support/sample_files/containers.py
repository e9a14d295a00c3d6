"""The same three tiles in each kind of container that a conversion takes."""

import gzip
import io
import struct
import tarfile
import zipfile
import zlib

import lz4.frame
import zstandard

from ipuflow.elf.link import Image, LinkedSegment
from ipuflow.elf.write import write_executable
from ipuflow.formats import messages
from ipuflow.formats.containers.archives import write_ar
from ipuflow.formats.popef import write_popef

CONTENTS = [bytes([tile + 1]) * (8 + 4 * tile) for tile in range(3)]
EXECUTABLES = [
    write_executable(Image(0x4C010, (LinkedSegment(0x4C000, b"secondary loader" + content),), {}))
    for content in CONTENTS
]
AR = b"".join(write_ar(EXECUTABLES))


def zipped(members):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return buffer.getvalue()


def tarred(members):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        for name, data in members.items():
            (member := tarfile.TarInfo(name)).size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return buffer.getvalue()


def poplar_executable(archive, stated=None):
    stored = lz4.frame.compress(archive[:100]) + lz4.frame.compress(archive[100:])
    return struct.pack("<8s4Q", b"GC_EXE_3", stated or len(archive), len(stored), 0, 0) + stored


def blob(name, content, compress=None, packed=False):
    schema, serialise = messages.schema("poplar.capnp"), "to_bytes_packed" if packed else "to_bytes"
    described = schema.Executable.new_message(name=name, uncompressedSize=len(content) if compress else 2**64 - 1)
    body, header = getattr(described, serialise)() + (compress or bytes)(content), b""
    for _ in range(3):  # a packed header's length depends on the size that it holds
        header = getattr(schema.BlobHeader.new_message(version="1", size=len(header) + len(body)), serialise)()
    return header + body


MEMBERS = {f"some/folder/t_{tile}.elf": EXECUTABLES[tile] for tile in (2, 0, 1)} | {"notes.txt": b"ignored"}
CONTAINERS = {
    "ar": AR,
    "zip": zipped(MEMBERS),
    "tar": tarred(MEMBERS),
    "tar.gz": gzip.compress(tarred(MEMBERS)),
    "executable": poplar_executable(AR),
    "popef": write_popef(EXECUTABLES),
    "packed popef": blob("main", poplar_executable(AR), packed=True),
    "unknown container": b"\x07" * 50 + poplar_executable(AR),
    **{
        f"popef with {compress.__module__}": blob("main", poplar_executable(AR), compress)
        for compress in (zlib.compress, gzip.compress, lz4.frame.compress, zstandard.compress)
    },
}

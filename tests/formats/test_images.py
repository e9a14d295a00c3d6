import gzip
import hashlib
import io
import struct
import tarfile
import zipfile
import zlib

import lz4.frame
import numpy as np
import pytest
import vectors
import zstandard
from hypothesis import given
from hypothesis import strategies as st

from ipuflow.elf.link import Image, Segment
from ipuflow.elf.write import write_executable
from ipuflow.formats import FormatError, messages, read_ipuimg
from ipuflow.formats.archives import write_ar
from ipuflow.formats.convert import tiles_of
from ipuflow.formats.ipuimg import ChipImage
from ipuflow.formats.popef import write_popef
from ipuflow.formats.tiles import FlatTiles

KNOWN = vectors.load("image-expected.json")


def check_against(image, known):
    assert (image.tile_count, image.base, image.entry, image.size) == tuple(
        known[key] for key in ("tileCount", "base", "entry", "imageSize")
    )
    assert hashlib.sha256(b"".join(map(image.tile, range(image.tile_count)))).hexdigest() == known["allTilesSha256"]


def converted(data, executable=None):
    return ChipImage(b"".join(tiles_of(memoryview(data), "in", executable).as_ipuimg()))


@pytest.mark.parametrize("known", KNOWN["files"], ids=lambda known: known["file"])
def test_known_images_are_read_and_survive_being_written(known):
    check_against(read_ipuimg(vectors.FOLDER / known["file"]), known)
    check_against(converted((vectors.FOLDER / known["file"]).read_bytes()), known)


@pytest.mark.parametrize("case", KNOWN["invalid"], ids=lambda case: case["why"])
def test_invalid_images_are_refused_by_name(tmp_path, case):
    (tmp_path / "bad.ipuimg").write_bytes(bytes.fromhex(case["hex"]))
    with pytest.raises(FormatError, match=r"bad\.ipuimg: "):
        read_ipuimg(tmp_path / "bad.ipuimg")


@pytest.mark.parametrize("file", KNOWN["constructed"]["files"])
def test_constructed_sdk_files_convert_to_the_known_image(file):
    check_against(converted((vectors.FOLDER / file).read_bytes()), KNOWN["constructed"])


@given(st.integers(1, 70), st.data())
def test_any_tiles_survive_being_written_as_patches(size, data):
    rows = data.draw(
        st.lists(st.lists(st.sampled_from([0, 0, 0, 0, 0, 7]), min_size=size, max_size=size), min_size=1, max_size=4)
    )
    image = ChipImage(b"".join(FlatTiles(np.array(rows, np.uint8), 0x4C010, 0x4C010).as_ipuimg(len(rows) - 1)))
    assert [list(image.tile(tile)) for tile in range(len(rows))] == rows


CONTENTS = [bytes([tile + 1]) * (8 + 4 * tile) for tile in range(3)]
EXECUTABLES = [
    write_executable(Image(0x4C010, (Segment(0x4C000, b"secondary loader" + each),), {})) for each in CONTENTS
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
        f"popef with {each.__module__}": blob("main", poplar_executable(AR), each)
        for each in (zlib.compress, gzip.compress, lz4.frame.compress, zstandard.compress)
    },
}


@pytest.mark.parametrize("kind", CONTAINERS)
def test_layers_are_peeled_by_content(kind):
    image = converted(CONTAINERS[kind])
    assert list(map(image.tile, range(image.tile_count))) == [each.ljust(16, b"\0") for each in CONTENTS]


def test_one_of_several_executables_is_chosen_by_name():
    both = blob("a", poplar_executable(AR)) + blob("b", poplar_executable(b"".join(write_ar(EXECUTABLES[:1]))))
    assert (converted(both, "a").tile_count, converted(both, "b").tile_count) == (3, 1)
    with pytest.raises(FormatError, match="choose one of its executables by name: 'a', 'b'"):
        converted(both)


def nested(data, depth):
    return nested(gzip.compress(data), depth - 1) if depth else data


@pytest.mark.parametrize(
    ("data", "complaint"),
    [
        (b"", "no IPUIMG, package"),
        (zipped({"t_0.elf": EXECUTABLES[0], "t_2.elf": EXECUTABLES[2]}), "tile 1 is missing"),
        (zipped({"t_0.elf": b"text"}), "t_0.elf is not a Colossus ELF"),
        (zipped({"t_0.elf": bytes(65 << 20)}), "over 64 MiB"),
        (poplar_executable(AR, stated=2**60), "the limit is 4 GiB"),
        (poplar_executable(AR + bytes(50 << 20), stated=len(AR)), "longer than the stated"),
        (poplar_executable(AR, stated=len(AR) + 60), "short of its stated size"),
        (poplar_executable(b"something else" * 30), "inside its LZ4 is not understood"),
        (nested(AR, 30), "not understood"),
        (gzip.compress(tarred({"x" * (50 << 20): b""})), "MiB of headers"),
    ],
    ids=range(10),
)
def test_what_cannot_be_converted_is_refused_with_its_cause(data, complaint):
    with pytest.raises(FormatError, match=f"^in: .*{complaint}"):
        converted(data)

import gzip
import hashlib

import numpy as np
import pytest
import vectors
from hypothesis import given
from hypothesis import strategies as st
from sample_files.containers import AR, CONTAINERS, CONTENTS, EXECUTABLES, blob, poplar_executable, tarred, zipped

from ipuflow.formats import FormatError, read_ipuimg
from ipuflow.formats.containers.archives import write_ar
from ipuflow.formats.convert import tiles_of
from ipuflow.formats.ipuimg import ChipImage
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

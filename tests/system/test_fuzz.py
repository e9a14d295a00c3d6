"""Seeded mutations of a valid file for each parser.

The file itself must be read rightly. Of its mutations some must be read and some refused, only our own errors may
come out, and memory stays bounded.
"""

import random
import tracemalloc
import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pytest
import vectors
from sample_files.containers import CONTAINERS, CONTENTS, EXECUTABLES

import ipuflow as ipu
from ipuflow.asm.assembler import assemble
from ipuflow.asm.listing import listing
from ipuflow.elf.link import Linkage
from ipuflow.elf.reach import Resolver
from ipuflow.elf.read import loadable_image, read_object, summarise
from ipuflow.formats import frames
from ipuflow.formats.codelets import read_objects
from ipuflow.formats.configuration import parse_configuration, write_configuration
from ipuflow.formats.convert import tiles_of
from ipuflow.formats.ipuimg import ChipImage
from ipuflow.formats.manifest import parse_manifest
from ipuflow.formats.package import DebugRegions
from ipuflow.formats.package_file import package_of_image, parse_package, write_package

LINKS = vectors.load("relocations-link.json")
SOURCE = b"""#include <poplar/AvailableVTypes.h>
#define TWICE(x) (2 * (x))
#if defined(__IPU__) && TWICE(1) == 2
.macro STEP register, by=1
  add $\\register, $\\register, \\by  // comment
.endm
.section .text.f, "ax"
.globl f
.align 8
f: .rept TWICE(2) ; STEP m1 3 ; .endr
   { rpt 4, (2f - 1f) / 8 - 1 ; fnop }
1: { ld64step $a0:1, $m0, $m1+=, -1 ; f16v4mul $a2:3, $a4:BL, $a0:1 }
2: ldconst $a0, -1.5h ; call $lr, g + 4
.set n, . - f
.if n > 8 ; .long f@abs18@s2 ; .else ; .ascii "no\\n" ; .endif
.reloc 0, R_COLOSSUS_20, f
.size f, . - f
#endif
"""


class Parser(NamedTuple):
    read: Callable[[bytes], object]  # parses, uses what it found, and gives a few facts of it
    valid: Callable[[], bytes]
    facts: object  # of the valid file


def read_source(data):
    obj = assemble(data.decode(errors="replace"))
    return {symbol.name: symbol.size for symbol in obj.symbols if symbol.name in ("f", "g")}


def read_elf_object(data):
    summary = summarise(data, "fuzz")
    obj = read_object(data, "fuzz")
    listing(obj)
    case = LINKS["cases"][0]
    other = read_object(bytes.fromhex(LINKS["objects"]["b"]["hex"]), "b")
    linkage = Linkage(Resolver([obj, other], case["externals"]), [range(*case["regions"][0])], case["entry"])
    linkage.map_text()
    return summary, linkage.image().entry


def read_codelets(data):
    return sorted(symbol.name for symbol in read_objects(data, "fuzz")[0].symbols if symbol.name)


def read_manifest(data):
    text = data.decode(errors="replace")
    package_of_image(tiles_of(memoryview(file("image-small.ipuimg")), "small"), text, "fuzz")
    return [call.name for call in parse_manifest(text, "fuzz").calls]


def read_image(data):
    image = ChipImage(data)._verified()
    return image.tile_count, image.entry, image.size


def read_container(data):
    return [tile.tobytes().rstrip(b"\0") for tile in tiles_of(memoryview(data), "fuzz").memory]


def read_frames(data):
    transport = np.frombuffer(data.ljust(8, b"\0"), np.uint8)
    return frames.read_frames(transport, 0, *transport[:8].view("<u4").tolist()).tobytes().rstrip(b"\0")


def read_package(data):
    package = parse_package(data)
    shapes = {binding.name: binding.shape for binding in package.bindings}
    for layout in package.ipuflow.layouts:
        if layout.axes:
            layout.as_layout().pack(np.zeros(shapes[layout.name], np.float16))
    for tile in package.tiles:
        tile.flattened()
    return [binding.name for binding in package.inputs]


def own_package():
    """Without its code, so that most mutations fall on its structure."""
    g = ipu.Graph()
    g.output("y", g.input("x", (3, 40), "float16") + 1.0)
    package = parse_package(ipu.Pipeline(g, tiles=2).package.compute())
    tiles = tuple(replace(tile, segments=()) for tile in package.tiles[:2])
    return write_package(replace(package, tiles=tiles, debug_regions=DebugRegions.none()))


def file(name):
    return (vectors.FOLDER / name).read_bytes()


def known(vector, name):
    return next(entry for entry in vectors.load(vector)["files"] if entry["file"] == name)


OBJECT = LINKS["objects"]["a"]
IMAGE = known("image-expected.json", "image-unusual.ipuimg")
PACKAGE = known("package-expected.json", "package-full.ipuexe")
MANIFEST = vectors.load("package-manifest.json")["cases"][0]
WRITES = [(0x2000, 4), (0x30004, 1 << 30)]
PARSERS = {
    # f is 4 additions, 2 bundles, 2 more words and a .long.
    "assembly": Parser(read_source, lambda: SOURCE, {"f": 44, "g": 0}),
    "object": Parser(
        read_elf_object, lambda: bytes.fromhex(OBJECT["hex"]), (OBJECT["summary"], LINKS["cases"][0]["result"]["entry"])
    ),
    "tile executable": Parser(
        lambda data: loadable_image(data, "fuzz"), lambda: EXECUTABLES[0], (0x4C010, CONTENTS[0])
    ),
    "gp": Parser(
        read_codelets,
        lambda: bytes.fromhex(LINKS["gp"]["hex"]),
        sorted(OBJECT["summary"]["defined_symbols"] + OBJECT["summary"]["undefined_symbols"]),
    ),
    "package": Parser(
        read_package, lambda: file(PACKAGE["file"]), [binding["name"] for binding in PACKAGE["contents"]["inputs"]]
    ),
    "own package": Parser(read_package, own_package, ["x"]),
    "ipuimg": Parser(read_image, lambda: file(IMAGE["file"]), (IMAGE["tileCount"], IMAGE["entry"], IMAGE["imageSize"])),
    "manifest": Parser(read_manifest, MANIFEST["text"].encode, [call["name"] for call in MANIFEST["result"]["calls"]]),
    "configuration": Parser(parse_configuration, lambda: write_configuration(WRITES), WRITES),
    "frames": Parser(read_frames, lambda: frames.batch(0, [b"code"]).tobytes(), b"code"),
    **{kind: Parser(read_container, lambda data=data: data, CONTENTS) for kind, data in CONTAINERS.items()},
}
EXTREMES = [
    b"\0" * 4,
    b"\xff" * 4,
    b"\xff\xff\xff\x7f",
    b"\0\0\0\x80",
    b"\xff" * 8,
    b"\0\0\0\x10",
    b"99999999999",
    b"-",
    b"(",
    b"\n",
    b'"',
]


def mutated(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 5])):
        at = rng.randrange(1 + rng.choice([len(data), min(len(data), 128)]))
        match rng.randrange(7):
            case 0 | 1:
                data[at : at + 1] = [rng.randrange(256)]
            case 2:
                data[at : at + 1] = [byte ^ 1 << rng.randrange(8) for byte in data[at : at + 1]]
            case 3 | 4:
                extreme = rng.choice(EXTREMES)
                data[at & -4 : (at & -4) + len(extreme)] = extreme
            case 5:
                del data[at : at + rng.choice([1, 8, len(data)])]
            case 6:
                data[at:at] = data[rng.randrange(len(data) + 1) :][: rng.choice([1, 8, 40])]
    return bytes(data)


@pytest.mark.parametrize("count", [150, pytest.param(10_000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("kind", PARSERS)
def test_a_valid_file_is_read_and_its_mutations_give_only_our_own_errors(kind, count):
    parser = PARSERS[kind]
    rng = random.Random(f"{kind} {count}")
    original = parser.valid()
    mutations = [data for data in (mutated(original, rng) for _ in range(count)) if data != original]
    refused = 0
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        assert parser.read(original) == parser.facts
        tracemalloc.start()
        try:
            for data in mutations:
                try:
                    parser.read(data)
                except ipu.Error:
                    refused += 1
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert 0 < refused < len(mutations)
    assert peak < 200 << 20

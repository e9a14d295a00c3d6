"""Seeded mutations of a valid file for each parser. Only our own errors may come out, and memory stays bounded."""

import contextlib
import random
import runpy
import tracemalloc
import warnings
from dataclasses import replace

import numpy as np
import pytest
import vectors
from helpers import ROOT

import ipuflow as ipu
from ipuflow.asm.assembler import assemble
from ipuflow.asm.listing import listing
from ipuflow.elf.link import Linkage
from ipuflow.elf.read import loadable_image, read_object, summarise
from ipuflow.formats import frames
from ipuflow.formats.codelets import read_objects
from ipuflow.formats.configuration import parse_configuration, write_configuration
from ipuflow.formats.convert import tiles_of
from ipuflow.formats.ipuimg import ChipImage
from ipuflow.formats.manifest import parse_manifest
from ipuflow.formats.package_file import package_of_image, parse_package, write_package

IMAGES = runpy.run_path(str(ROOT / "tests/formats/test_images.py"))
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


def use_object(data):
    summarise(data, "fuzz")
    obj = read_object(data, "fuzz")
    listing(obj)
    linkage = Linkage(
        [obj],
        [range(0x4C010, 0x80000)],
        "start",
        externals=dict.fromkeys(("callee", "counter", "growth", "stack_top"), 0x4C000),
    )
    linkage.map_text()
    linkage.image()


def use_manifest(data):
    text = data.decode(errors="replace")
    parse_manifest(text, "fuzz")
    package_of_image(SMALL, text, "fuzz")


def file(name):
    return (vectors.FOLDER / name).read_bytes()


def convert(data):
    tiles_of(memoryview(data), "fuzz")


def use_frames(data):
    transport = np.frombuffer(data.ljust(8, b"\0"), np.uint8)
    frames.read_frames(transport, 0, *transport[:8].view("<u4").tolist())


def own_package():
    g = ipu.Graph()
    g.output("y", g.input("x", (3, 40), "float16") + 1.0)
    package = parse_package(ipu.Pipeline(g, tiles=2).package.compute())
    return write_package(
        replace(package, tiles=tuple(replace(tile, segments=()) for tile in package.tiles[:2]), debug_regions=())
    )


def use_package(data):
    package = parse_package(data)
    shapes = {binding.name: binding.shape for binding in package.bindings}
    for layout in package.ipuflow.layouts:
        if layout.axes:
            layout.as_layout().pack(np.zeros(shapes[layout.name], np.float16))
    frames.boot_frames(package.tiles)


SMALL = tiles_of(memoryview(file("image-small.ipuimg")), "small")
PARSERS = {
    "assembly": (lambda data: assemble(data.decode(errors="replace")), lambda: SOURCE),
    "object": (use_object, lambda: bytes.fromhex(LINKS["objects"]["a"]["hex"])),
    "executable": (lambda data: loadable_image(data, "fuzz"), lambda: IMAGES["EXECUTABLES"][0]),
    "gp": (lambda data: read_objects(data, "fuzz"), lambda: bytes.fromhex(LINKS["gp"]["hex"])),
    "package": (use_package, lambda: file("package-full.ipuexe")),
    "own package": (use_package, own_package),
    "ipuimg": (lambda data: ChipImage(data)._verified(), lambda: file("image-unusual.ipuimg")),
    "manifest": (use_manifest, lambda: vectors.load("package-manifest.json")["cases"][0]["text"].encode()),
    "configuration": (parse_configuration, lambda: write_configuration([(0x2000, 4), (0x30004, 1 << 30)])),
    "frames": (use_frames, lambda: frames.batch(0, [b"code"]).tobytes()),
    **{kind: (convert, lambda data=data: data) for kind, data in IMAGES["CONTAINERS"].items()},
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
def test_mutations_give_only_our_own_errors(kind, count):
    (parse, make), rng, refused = PARSERS[kind], random.Random(f"{kind} {count}"), 0
    original = make()
    with contextlib.suppress(ipu.Error):  # so that what it imports is not counted
        parse(original)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        tracemalloc.start()
        try:
            for _ in range(count):
                try:
                    parse(mutated(original, rng))
                except ipu.Error:
                    refused += 1
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert refused > 0
    assert peak < 200 << 20

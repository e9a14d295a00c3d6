import itertools
import shutil
import subprocess

import numpy as np
import pytest
import vectors

from ipuflow.asm.assembler import assemble
from ipuflow.elf.link import Linkage, link
from ipuflow.elf.objects import ObjectFile, Symbol
from ipuflow.elf.reach import LinkError, Resolver
from ipuflow.elf.read import read_object, summarise
from ipuflow.elf.relocations import RelocationError, relocate
from ipuflow.elf.write import write_object

LINKS = vectors.load("relocations-link.json")
SOURCE = """
.section .text.start
.globl start
.type start, @function
start: setzi $m0, table + 4
       call $lr, helper
.size start, . - start
.section .text.helper
helper: br $lr
.section .text.unused
.globl unused
unused: bri nowhere
.section .rodata.table
table: .long start, 7
"""


def test_relocations_match_the_known_results():
    for case in vectors.load("relocations.json")["cases"]:
        data = bytearray.fromhex(case["before"])
        if case["after"] is None:
            with pytest.raises(RelocationError):
                relocate(data, case["offset"], case["type"], case["value"])
        else:
            relocate(data, case["offset"], case["type"], case["value"])
            assert data.hex() == case["after"]


@pytest.mark.parametrize("case", LINKS["cases"], ids=lambda case: case["name"])
def test_links_match_the_known_results(case):
    objects = [read_object(bytes.fromhex(LINKS["objects"][name]["hex"]), name) for name in case["objects"]]
    arguments = [range(*region) for region in case["regions"]], case["entry"], case["retained"]
    if case["result"] is None:
        with pytest.raises(LinkError):
            Linkage(Resolver(objects, case["externals"]), *arguments).image()
        return
    linkage = Linkage(Resolver(objects, case["externals"]), *arguments)
    image, expected = linkage.image(), bytes.fromhex(case["result"]["bytes"])
    assert image.entry == case["result"]["entry"]
    assert {name: address for name, (address, _) in image.symbols.items()} | linkage.constants() == case["result"][
        "symbols"
    ]
    memory = {segment.address + at: byte for segment in image.segments for at, byte in enumerate(segment.data)}
    for each in case["result"]["segments"]:
        linked = bytes(memory[each["address"] + at] for at in range(each["size"]))
        assert linked == expected[each["offset"] : each["offset"] + each["size"]]


@pytest.mark.parametrize("known", LINKS["objects"].values())
def test_summaries_match_the_known_ones(known):
    assert summarise(bytes.fromhex(known["hex"]), "k.o") == known["summary"]


def test_weak_and_local_symbols():
    weak = assemble(
        ".weak hook, absent\n.globl start\nstart: .long hook, absent, own\nown: .long 1\nhook: .long 2", "weak.o"
    )
    strong = assemble(".globl hook\nown: .long 3\nhook: .long own", "strong.o")

    def words(*objects):
        return np.frombuffer(link(objects, [range(0x50000, 0x60000)], "start").segments[0].data, "<u4").tolist()

    assert words(weak) == [0x50010, 0, 0x5000C, 1, 2]
    assert words(weak, strong) == [0x50018, 0, 0x5000C, 1, 2, 3, 0x50014]


def common(size, alignment):
    """What a C compiler makes of a tentative `char buffer[size];`: the section number SHN_COMMON."""
    data = write_object(ObjectFile("", (), (Symbol("buffer", 0xFFF2 - 1, alignment, size),)))
    return read_object(data, "common.o")


def test_common_symbols_in_every_order():
    start = assemble(".globl start\nstart: .long buffer")
    weak = assemble(".data\n.weak buffer\nbuffer: .long 7")
    strong = assemble(".data\n.globl buffer\nbuffer: .long 8\n.size buffer, 4")
    for objects in itertools.permutations([common(64, 4), common(4, 32), weak]):
        assert link([start, *objects], [range(0x50000, 0x51000)], "start").symbols["buffer"] == (0x50020, 64)
        assert link([start, *objects, strong], [range(0x50000, 0x51000)], "start").symbols["buffer"] == (0x50004, 4)


def test_compact_pointers_in_data():
    obj = assemble(".globl start\nstart: .short (start + 8)@relative@16@s2, 0\n.long start@abs18@s2, (start)@abs19@s2")
    assert np.frombuffer(linked(obj).segments[0].data, "<u4").tolist() == [6, 0x13004, 0x13004]


def linked(obj):
    return link([obj], [range(0x4C010, 0x50000)], "start")


def test_an_object_links_the_same_after_a_trip_through_a_file():
    obj = assemble(SOURCE)
    assert linked(obj).symbols == {"start": (0x4C010, 8), "helper": (0x4C018, 0), "table": (0x4C01C, 0)}
    assert linked(obj).segments[0].data.hex(" ", 4) == "20c00419 0630a118 0000a043 10c00400 07000000"
    assert linked(read_object(write_object(obj), "k.o")) == linked(obj)


@pytest.mark.skipif(not shutil.which("readelf"), reason="needs binutils")
def test_readelf_accepts_an_object(tmp_path):
    (tmp_path / "k.o").write_bytes(write_object(assemble(SOURCE)))
    report = subprocess.run(["readelf", "-hSsW", tmp_path / "k.o"], capture_output=True, text=True, check=True)
    assert report.stderr == ""
    assert "8 FUNC    GLOBAL DEFAULT    2 start" in report.stdout

import shutil
import subprocess

import pytest
import vectors

from ipuflow.asm import assemble
from ipuflow.elf.file import read_object, write_object
from ipuflow.elf.link import LinkError, link, prune
from ipuflow.elf.relocations import RelocationError, relocate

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
    arguments = (
        objects,
        [range(*region) for region in case["regions"]],
        case["entry"],
        case["retained"],
        case["externals"],
    )
    if case["result"] is None:
        with pytest.raises(LinkError):
            link(*arguments)
        return
    image, expected = link(*arguments), bytes.fromhex(case["result"]["bytes"])
    assert image.entry == case["result"]["entry"]
    memory = {segment.address + at: byte for segment in image.segments for at, byte in enumerate(segment.data)}
    for each in case["result"]["segments"]:
        linked = bytes(memory[each["address"] + at] for at in range(each["size"]))
        assert linked == expected[each["offset"] : each["offset"] + each["size"]]


def linked(obj):
    return link([obj], [range(0x4C010, 0x50000)], "start")


def test_an_object_links_the_same_after_a_trip_through_a_file_or_pruning():
    obj = assemble(SOURCE)
    assert linked(obj).symbols == {"start": (0x4C010, 8), "helper": (0x4C018, 0), "table": (0x4C01C, 0)}
    assert linked(obj).segments[0].data.hex(" ", 4) == "20c00419 0630a118 0000a043 10c00400 07000000"
    assert linked(read_object(write_object(obj), "k.o")) == linked(obj)
    assert linked(*prune([obj], ["start"])) == linked(obj)


def test_pruning_hides_edits_to_what_is_not_reached():
    edited = SOURCE.replace("unused: bri nowhere", "unused: nop\nalso: bri somewhere")
    assert prune([assemble(edited)], ["start"]) == prune([assemble(SOURCE)], ["start"])


@pytest.mark.skipif(not shutil.which("readelf"), reason="needs binutils")
def test_readelf_accepts_an_object(tmp_path):
    (tmp_path / "k.o").write_bytes(write_object(assemble(SOURCE)))
    report = subprocess.run(["readelf", "-hSsW", tmp_path / "k.o"], capture_output=True, text=True, check=True)
    assert report.stderr == ""
    assert "8 FUNC    GLOBAL DEFAULT    2 start" in report.stdout

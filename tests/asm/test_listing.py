"""A listing assembles to what it was made from."""

import numpy as np
import pytest
import vectors

from ipuflow.asm.assembler import assemble
from ipuflow.asm.listing import listing
from ipuflow.compiler.memory.runtime import assemble_device
from ipuflow.elf.objects import ObjectFile, Section
from ipuflow.elf.read import read_object
from ipuflow.elf.write import write_object
from ipuflow.stages.build.assemble import device_files
from ipuflow.target.isa.forms import all_forms


def essence(obj):
    def target(entry):
        symbol = obj.symbols[entry.symbol]
        if symbol.section < 0 or symbol.binding == "weak":
            return symbol.name, entry.addend
        return obj.sections[symbol.section].name, symbol.value + entry.addend

    sections = {
        each.name: (
            each.data,
            each.flags,
            sorted((entry.offset, entry.type, target(entry)) for entry in each.relocations if entry.type),
        )
        for each in obj.sections
        if each.data
    }
    return sections, {
        (each.name, each.value, each.size, each.binding)
        for each in obj.symbols
        if each.binding != "local" and each.section != -1
    }


def objects():
    yield from assemble_device(device_files())
    for name, known in vectors.load("relocations-link.json")["objects"].items():
        yield read_object(bytes.fromhex(known["hex"]), name)


@pytest.mark.parametrize("obj", list(objects()), ids=lambda obj: obj.name)
def test_objects(obj):
    assert essence(assemble(listing(read_object(write_object(obj), "k.o")))) == essence(obj)


def test_any_bytes(rng):
    forms = rng.choice(all_forms(), 4000)
    valid = [form.match | int(rng.integers(2**32)) & ~form.mask for form in forms]
    data = np.array(valid, "<u4").tobytes() + bytes(100) + rng.bytes(4003)
    text = listing(ObjectFile("k.o", (Section(".text", data),), ()))
    assert assemble(text).sections[0].data == data
    assert text.count("{") > 100

"""The report after a fault or a hang, on the simulator and through a card's debug interface."""

import struct
from dataclasses import replace

import fake_kernel
import numpy as np
import pytest
from helpers import normal

import ipuflow as ipu
from ipuflow.asm import encode
from ipuflow.formats.package_file import parse_package
from ipuflow.session import Session, devices
from ipuflow.target.isa.forms import form_of


@pytest.fixture(scope="module")
def product():
    rng, g = np.random.default_rng(0), ipu.Graph()
    inputs = {"a": normal(rng, (96, 128)), "b": normal(rng, (128, 96))}
    g.output("c", g.input("a", (96, 128), "float16") @ g.input("b", (128, 96), "float16"))
    with devices.using(devices.Device(amp_flags=fake_kernel.FLAGS)):
        return parse_package(ipu.Pipeline(g, tiles=12).package.compute()), inputs


def with_exits_replaced(package, number, text):
    """In one tile's matrix product."""
    tile = next(each for each in package.tiles if each.physical_tile == package.ipuflow.tiles[number])
    segments = []
    for segment in tile.segments:
        data = bytearray(segment.data)
        for index, (word,) in enumerate(struct.iter_unpack("<I", data)):
            name = package.name_of(tile.physical_tile, segment.address + 4 * index) or ""
            if name.startswith("gemm") and (form := form_of(word)) and form.mnemonic == "exitz":
                source = text.format(here=segment.address // 4 + index)
                struct.pack_into("<I", data, 4 * index, encode(source, "worker")[0] | word & 1 << 31)
        segments.append(replace(segment, data=bytes(data)))
    edited = replace(tile, segments=tuple(segments))
    return replace(package, tiles=tuple(edited if each is tile else each for each in package.tiles))


@pytest.mark.parametrize("on_card", [False, True], ids=["simulator", "card"])
@pytest.mark.parametrize(
    ("instruction", "reason"), [("ld32 $m0, $mzero, 0", "bad address"), ("bri {here}", "is running")]
)
def test_it_names_tiles_symbols_and_operations(product, monkeypatch, tmp_path, on_card, instruction, reason):
    device = devices.Device()
    if on_card:
        fake_kernel.Kernel(monkeypatch)
        device = devices.Device.named(fake_kernel.NODE, **fake_kernel.write_sdk(tmp_path))
    with Session(with_exits_replaced(product[0], 3, instruction), {}, device) as session:  # noqa: SIM117
        with pytest.raises(ipu.Error) as raised:
            session.run(product[1])
    _, culprit, *others = str(raised.value).split("\n  ")
    assert culprit.startswith("tile 3 (physical tile ")
    assert all(each in culprit for each in ("worker", "(gemm", reason))
    assert ("in or after " if on_card else "in matmul_0") in culprit
    assert any("waits" in line and "likewise tiles" in line for line in others)

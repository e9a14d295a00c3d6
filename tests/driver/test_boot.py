"""The driver against a trace of one that runs on a C600, and the simulated card against a careless driver."""

import hashlib
import io
import struct

import numpy as np
import pytest
import vectors
from elftools.elf.elffile import ELFFile

from ipuflow.driver import boot
from ipuflow.driver.card import CardError, Ioctl, Register
from ipuflow.formats import frames
from ipuflow.sim.card import STAND_IN_BOOTLOADER, STAND_IN_CONFIGURATION, SimulatedCard


class Recorder:
    """Its marks and its GO bit read as 0. It records writes and ioctls as the trace does."""

    patience = 1

    def __init__(self):
        self.registers, self.buffers, self.trace = {}, {}, []

    def clock(self):
        return 0

    def read32(self, offset):
        value = self.registers.get(offset, 0)
        return 0 if offset in (0x302C, 0x3030) else value & ~0x100 if offset == 0x2068 else value

    def write32(self, offset, value):
        self.registers[offset] = value
        is_release = offset == 0x302C and value
        hashes = (
            [{str(index): hashlib.sha256(each).hexdigest() for index, each in self.buffers.items()}]
            if is_release
            else []
        )
        self.trace.append(["w", offset, value, *hashes])

    def ioctl(self, request, argument=0):
        if request == Ioctl.BUFFER_ATTACH:
            self.buffers[argument[0]] = argument[1]
        self.trace.append(["ioctl", request])
        return argument


def expected_boot(trace):
    """The writes and ioctls up to the end of the load. The exchange blocks are restored once rather than twice."""
    entries = []
    for entry in trace[: trace.index(["ioctl", Ioctl.BUFFER_DETACH, 0]) + 1]:
        if entry[0] == "data":
            entries += [["w", entry[1], word] for (word,) in struct.iter_unpack("<I", bytes.fromhex(entry[2]))]
        elif entry[0] in ("w", "ioctl"):
            entries.append(entry if entry[0] == "w" else entry[:2])
    assert entries[-35:-18] == entries[-18:-1]
    return entries[:-18] + entries[-1:]


@pytest.mark.parametrize("case", vectors.load("frames-boot.json")["cases"], ids=lambda case: case["name"])
def test_reset_and_load_follow_the_known_trace(case):
    images = [
        vectors.pattern(f"{case['seed']}:{tile}", case["sizeBase"] + tile * case["sizeStep"] % case["sizeModulus"])
        for tile in range(case["tileCount"])
    ]
    segments = ELFFile(io.BytesIO(bytes.fromhex(case["bootloaderElf"]))).iter_segments("PT_LOAD")
    card = Recorder()
    boot.reset(card, struct.iter_unpack("<II", bytes.fromhex(case["configuration"])[12:]))
    batches = [frames.batch(first, images[first : first + 64]) for first in range(0, len(images), 64)]
    boot.load(card, b"".join(segment.data() for segment in segments), batches, case["finalMark"])
    assert card.trace == expected_boot(case["trace"])


def configured_card():
    card = SimulatedCard(64)
    boot.reset(card, STAND_IN_CONFIGURATION)
    return card


def test_a_real_configuration_replays_on_a_small_card():
    card = SimulatedCard(64)
    boot.reset(card, struct.iter_unpack("<II", vectors.outside("c600-init.ipucfg").read_bytes()[12:]))
    boot.load(card, STAND_IN_BOOTLOADER, [frames.batch(0, [b"code"] * 64)])
    assert card.machine.memory[63, 16:20].tobytes() == b"code"


def test_the_simulated_bootloader_checks_its_frames():
    batch = frames.batch(0, [b"code"] * 64)
    batch[frames.FIRST_FRAME + 17 * 1024 * 5 + 4] = 9
    with pytest.raises(CardError, match="physical tile 5 traps: a frame has a wrong header"):
        boot.load(configured_card(), STAND_IN_BOOTLOADER, [batch])


def test_a_wait_that_cannot_end_fails_at_once():
    with pytest.raises(CardError, match="timeout: BOOT_MARK"):
        boot.load(configured_card(), bytes(4), [frames.batch(0, [b"code"] * 64)])


def test_the_simulated_card_refuses_what_a_real_one_would_hang_on():
    with pytest.raises(CardError, match="before ATTACH"):
        SimulatedCard(64).read32(Register.CCSR)
    with pytest.raises(CardError, match="only once"):
        configured_card().ioctl(Ioctl.ATTACH)
    with pytest.raises(CardError, match="no register"):
        configured_card().write32(0x80000, 0)
    with pytest.raises(CardError, match="WINDOW"):
        configured_card().ioctl(Ioctl.BUFFER_ATTACH, (0, np.zeros(4096, np.uint8)))

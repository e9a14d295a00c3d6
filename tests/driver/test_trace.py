"""The driver against the recorded trace of one that runs on a C600."""

import hashlib
import struct
from itertools import groupby

import numpy as np
import pytest
import vectors

from ipuflow.base.arrays import ints
from ipuflow.driver import boot, sdk
from ipuflow.driver.calls import Program
from ipuflow.driver.card import Ioctl
from ipuflow.formats import frames
from ipuflow.formats.configuration import parse_configuration
from ipuflow.formats.package import HostCall, HostExchange, StoredHostPage

CCSR, AUTOLOAD_CSR, AUTOLOAD_DATA, GS1, GS2 = 0x2000, 0x2068, 0x2070, 0x302C, 0x3030
CASES = vectors.load("frames-boot.json")["cases"]


class Recorder:
    """The card that the trace was taken on: its marks and its GO bit read as 0, and it scribbles on buffer 1."""

    patience = 1

    def __init__(self):
        self.registers, self.buffers, self.trace, self.releases = {}, {}, [], None

    def clock(self):
        return 0

    def read32(self, offset):
        value = 0 if offset in (GS1, GS2) else self.registers.get(offset, 0)
        self.trace.append(["r", offset, value & ~0x100 if offset == AUTOLOAD_CSR else value])
        return self.trace[-1][2]

    def write32(self, offset, value):
        self.registers[offset] = value
        if offset == AUTOLOAD_DATA:
            if self.trace[-1][0] != "data":
                self.trace.append(["data", offset, ""])
            self.trace[-1][2] += struct.pack("<I", value).hex()
            return
        self.trace.append(["w", offset, value])
        if offset in (GS1, GS2) and value and self.buffers:
            self.trace[-1].append({str(i): hashlib.sha256(each).hexdigest() for i, each in self.buffers.items()})
        if offset == GS2 and value and self.releases is not None:
            self.releases += 1
            self.buffers[1] += self.releases

    def ioctl(self, request, argument=0):
        shown = {Ioctl.MAILBOX: {"words": argument}, Ioctl.SET_SECONDARY_ID: {"u32": argument}}.get(request, argument)
        if request == Ioctl.BUFFER_ATTACH:
            self.buffers[argument[0]], shown = argument[1], {"index": argument[0], "size": len(argument[1])}
        elif request == Ioctl.BUFFER_DETACH:
            del self.buffers[argument]
        self.trace.append(["ioctl", request, shown])
        return argument

    def taken(self):
        trace, self.trace = self.trace, []
        return trace


def sections(trace):
    starts = [index for index, entry in enumerate(trace) if entry[0] == "step"]
    return [trace[start + 1 : end] for start, end in zip(starts, [*starts[1:], len(trace)], strict=True)]


def host_exchange(described):
    def slices(listed):
        return ints([[each[key] for key in ("page", "pageOffset", "fileOffset", "size")] for each in listed])

    calls = [
        HostCall(
            *(each[key] for key in ("name", "command", "phases")),
            *(slices(each[key]) for key in ("inputs", "outputs")),
            1,
            *(tuple(each[key]) for key in ("inputBatchEnds", "outputBatchEnds")),
        )
        for each in described["calls"]
    ]
    numbers = (described[key] for key in ("startupMark", "commandPage", "commandOffset"))
    pages = tuple(StoredHostPage(**each) for each in described["pages"])
    return HostExchange(*numbers, pages, tuple(described["attachOrder"]), tuple(calls))


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_every_access_of_a_reset_and_a_load(case, tmp_path):
    opening, loading, *_ = sections(case["trace"])
    card = Recorder()
    boot.reset(card)
    boot.configure(card, parse_configuration(bytes.fromhex(case["configuration"])))
    # We also read CCSR after each replayed write.
    expected, ccsr = [], 0
    for entry in opening:
        expected.append(entry)
        if entry[0] == "w" and entry[1] not in (GS1, GS2):
            ccsr = entry[2] if entry[1] == CCSR else ccsr
            expected.append(["r", CCSR, ccsr])
    assert card.taken() == expected

    images = [
        vectors.pattern(f"{case['seed']}:{tile}", case["sizeBase"] + tile * case["sizeStep"] % case["sizeModulus"])
        for tile in range(case["tileCount"])
    ]
    (tmp_path / "bootloader.elf").write_bytes(bytes.fromhex(case["bootloaderElf"]))
    batches = [frames.batch(first, images[first : first + 64]) for first in range(0, len(images), 64)]
    boot.load(card, sdk.read_bootloader(tmp_path / "bootloader.elf"), batches)
    # We restore the exchange blocks once, rather than twice.
    end = loading.index(["ioctl", Ioctl.BUFFER_DETACH, 0])
    assert loading[end - 36 : end - 18] == loading[end - 18 : end]
    assert card.taken() == [*loading[: end - 18], loading[end]]


def without_repeated_polls(trace):
    return [entry for entry, _ in groupby(trace)]


def test_every_access_of_a_start_and_of_plain_and_streamed_calls():
    case, card = CASES[0], Recorder()
    _, _, starting, plain, streamed, _ = sections(case["trace"])
    program = Program(card, host_exchange(case["hostExchange"]))
    # We set the application's mark before the start-up mark, and so take no step once the pages are attached.
    assert card.taken() == [starting[0], ["w", GS2, 1], ["r", GS2, 0], *starting[1:-3]]

    card.releases = 0
    outputs = []
    for call, given, expected in zip(program.host.calls, case["calls"], (plain, streamed), strict=True):
        outputs.append(program.call(call, np.frombuffer(bytes.fromhex(given["input"]), np.uint8)))
        made = without_repeated_polls(card.taken())
        # A call with outputs and an odd number of phases takes one more step.
        assert made[: -2 if call.phases % 2 else None] == without_repeated_polls(expected[:-1])
    assert outputs[0].tobytes().hex() == plain[-1][1]
    early, last_batch = np.frombuffer(bytes.fromhex(streamed[-1][1]), np.uint8).copy(), call.output_batch_ends[-2]
    for _, _, offset, size in call.outputs[last_batch:]:
        early[offset : offset + size] += 10
    assert outputs[1].tolist() == early.tolist()

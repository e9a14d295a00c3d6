"""Graphcore's kernel module, faked at the system calls, with a simulated card behind it. No node is ever opened."""

import ctypes
import errno
import os
import struct
import threading
import time
from types import SimpleNamespace

import numpy as np

from ipuflow.driver import linux
from ipuflow.driver.card import CardError
from ipuflow.formats.configuration import write_configuration
from ipuflow.sim.card.simulated import SimulatedCard
from ipuflow.target import amp

NODE, DESCRIPTOR = "/dev/ipu7", 77
ATTACH, BUFFER_ATTACH, BUFFER_DETACH, MAILBOX, SET_SECONDARY_ID = (
    0xC008ED0A,
    0xC008ED0B,
    0xC008ED0C,
    0xC008ED1F,
    0x4008ED2F,
)

# Nothing like the placeholders, and nothing to do with the real ones.
FLAGS = tuple(63 - value for value in amp.flag_names().values())


def memory_at(address, size):
    return np.frombuffer((ctypes.c_uint8 * size).from_address(address), np.uint8)


class Kernel:
    """Time is the simulated card's. `on_write` is called with each register write, so that a test can interfere."""

    def __init__(self, monkeypatch, flags=FLAGS):
        self.card, self.requests, self.is_open, self.opened = SimulatedCard(1472, flags), [], False, 0
        self.failing, self.on_write = {}, lambda offset, value: None
        constants = {name: getattr(os, name) for name in ("O_RDWR", "O_CLOEXEC")}
        paths = SimpleNamespace(exists=lambda path: path == NODE)
        monkeypatch.setattr(linux, "os", SimpleNamespace(open=self.open, close=self.close, path=paths, **constants))
        monkeypatch.setattr(linux, "fcntl", SimpleNamespace(ioctl=self.ioctl))
        monkeypatch.setattr(linux, "time", SimpleNamespace(monotonic=self.card.clock, sleep=time.sleep))
        monkeypatch.setattr(linux, "_map_registers", lambda descriptor, stack: self)
        monkeypatch.setattr(linux.LinuxCard, "pause", lambda _, deadline: self.card.pause(deadline))
        monkeypatch.setattr(linux.LinuxCard, "patience", self.card.patience)

    def open(self, path, flags):
        assert (path, flags & os.O_ACCMODE) == (NODE, os.O_RDWR)
        if self.is_open or "open" in self.failing:
            code = self.failing.get("open", errno.EBUSY)
            raise OSError(code, os.strerror(code))
        self.is_open, self.opened = True, self.opened + 1
        return DESCRIPTOR

    def close(self, descriptor):
        assert (descriptor, self.is_open) == (DESCRIPTOR, True)
        self.is_open, self.attached_at_close, self.registers_at_close = (
            False,
            list(self.card.buffers),
            self.card.registers,
        )
        self.card.close()

    def ioctl(self, descriptor, request, argument):
        assert (descriptor, self.is_open) == (DESCRIPTOR, True)
        self.requests.append((request, argument if isinstance(argument, int) else bytes(argument)))
        if request in self.failing:
            raise OSError(self.failing[request], os.strerror(self.failing[request]))
        try:
            if request == MAILBOX:
                sent, reply = (memory_at(address, 20).view("<u4") for address in struct.unpack("<QQ", argument))
                reply[:] = self.card.ioctl(request, sent.tolist())
            elif request == BUFFER_ATTACH:
                index, size, address = struct.unpack("<IIQ", argument)
                assert address % 4096 == 0
                self.card.ioctl(request, (index, memory_at(address, size)))
            else:
                assert argument == bytes(8) if request == SET_SECONDARY_ID else isinstance(argument, int)
                self.card.ioctl(request, argument if request == BUFFER_DETACH else 0)
        except CardError:
            raise OSError(errno.EINVAL, os.strerror(errno.EINVAL)) from None
        return 0

    def __getitem__(self, index):
        return self.card.read32(4 * index)

    def __setitem__(self, index, value):
        self.on_write(4 * index, value)
        self.card.write32(4 * index, value)


def several(monkeypatch, nodes):
    """A `Kernel` for each node. Every card is driven by a thread of its own, which tells whose call it is."""
    kernels = {node: Kernel(monkeypatch) for node in nodes}
    own = threading.local()

    def open_node(path, flags):
        own.kernel = kernels[path]
        return own.kernel.open(NODE, flags)

    linux.os.open = open_node
    linux.os.close = lambda descriptor: own.kernel.close(descriptor)
    linux.os.path.exists = kernels.__contains__
    linux.fcntl.ioctl = lambda *arguments: own.kernel.ioctl(*arguments)
    linux.time.monotonic = lambda: own.kernel.card.clock() if hasattr(own, "kernel") else 0.0
    monkeypatch.setattr(linux, "_map_registers", lambda descriptor, stack: own.kernel)
    monkeypatch.setattr(linux.LinuxCard, "pause", lambda _, deadline: own.kernel.card.pause(deadline))
    return list(kernels.values())


def bootloader_elf(code=b"\x01\x02\x03\x04", address=0x4C000):
    header = struct.pack(
        "<16sHHIIIIIHHHHHH", b"\x7fELF\x01\x01\x01", 2, 248, 1, address, 52, 0, 0x21, 52, 32, 1, 40, 0, 0
    )
    return header + struct.pack("<8I", 1, 84, address, address, len(code), len(code), 5, 4) + code


def write_sdk(folder, flags=FLAGS):
    """A stand-in, whose header is C in a style that ours is not. Returns the keywords that name its files."""
    arch = folder / "sdk/lib/graphcore/include/arch"
    arch.mkdir(parents=True)
    (arch / "gc_tile_defines.h").write_text(
        "#ifndef GUARD\n#define GUARD\ntypedef enum { A, B } kind;\n"
        '#if __IPU_ARCH_VERSION__ == 21\n#include "arch/21.h"\n#else\n#define TAMP_F32_E4_P0 1\n#endif\n#endif\n'
    )
    lines = [
        f"#define {name}\t(({value >> 3:#x}U << SHIFT) | {value & 7}) /* */"
        for name, value in zip(amp.NAMES, flags, strict=True)
    ]
    (arch / "21.h").write_text("\r\n".join(["#define SHIFT 3", *lines]))
    (folder / "sdk/bin/ipu").mkdir(parents=True)
    (folder / "sdk/bin/ipu/tile_bootloader_cc_ipu21.elf").write_bytes(bootloader_elf())
    (folder / "card.ipucfg").write_bytes(write_configuration([(0x5400, 4), (0x3030, 1), (0x2000, 0x406)]))
    return {"sdk": folder / "sdk", "config": folder / "card.ipucfg"}

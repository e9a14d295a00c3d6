"""The Linux back end, with the system calls faked."""

import contextlib
import errno
import os
import struct
import threading

import fake_kernel
import numpy as np
import programs
import pytest
from fake_kernel import ATTACH, BUFFER_ATTACH, BUFFER_DETACH, MAILBOX, NODE

import ipuflow as ipu
from ipuflow.driver import linux
from ipuflow.driver.card import EXCHANGE_BLOCKS
from ipuflow.session import booting, devices

GS1, GS2 = 0x302C, 0x3030


@pytest.fixture
def kernel(monkeypatch):
    return fake_kernel.Kernel(monkeypatch)


@pytest.fixture
def card(tmp_path, kernel):
    return devices.Device.named(NODE, **fake_kernel.write_sdk(tmp_path))


def test_a_register_is_one_aligned_word_of_a_shared_mapping(tmp_path):
    (tmp_path / "bar").write_bytes(b"\xee" * 0x80000)
    with contextlib.closing(linux.LinuxCard(str(tmp_path / "bar"))) as card:
        assert (card._registers.format, card._registers.itemsize, card._registers.nbytes) == ("I", 4, 0x80000)
        card.write32(0x7FFF8, 0x89ABCDEF)
        assert (tmp_path / "bar").read_bytes()[0x7FFF4:] == b"\xee" * 4 + b"\xef\xcd\xab\x89" + b"\xee" * 4
        assert (card.read32(0x7FFF8), card.read32(0)) == (0x89ABCDEF, 0xEEEEEEEE)
        for offset in (2, -4, 0x80000):
            with pytest.raises(ipu.Error, match="no register"):
                card.write32(offset, 0)
    with pytest.raises(ipu.Error, match="closed"):
        card.read32(0)


def test_a_node_that_cannot_be_mapped_is_closed_again(tmp_path):
    (tmp_path / "short").write_bytes(b"1234")
    before = os.listdir("/dev/fd")
    with pytest.raises(ipu.Error, match=r"cannot open .*short.*--device sim"):
        linux.LinuxCard(str(tmp_path / "short"))
    assert len(os.listdir("/dev/fd")) == len(before)


def test_the_modules_signals_kill_no_thread(project):
    (project.folder / "bar").write_bytes(bytes(0x80000))
    project.write(
        "signalled.py",
        """
        import os, signal, threading, time
        from ipuflow.driver.linux import LinuxCard

        older = threading.Thread(target=time.sleep, args=(60,), daemon=True)
        older.start()
        opener = threading.Thread(target=LinuxCard, args=("bar",))
        opener.start()
        opener.join()
        for number in range(44, 50):
            os.kill(os.getpid(), number)
            signal.pthread_kill(older.ident, number)
        time.sleep(0.05)
        print("alive")
        """,
    )
    assert project.python("signalled.py").stdout == "alive\n"


def test_a_small_program_runs_on_a_whole_card_through_the_known_requests(kernel, card):
    with booting.start(card, programs.echo()) as running:
        assert running.call("echo", bytes(range(64))) == bytes(range(64))
        running.finish()
    numbers = [request & 0xFF for request, _ in kernel.requests]
    assert numbers == [0x0A, 0x0E, 0x22, 0x1F, 0x23, 0x24, 0x2D, 0x2F, 0x0B, 0x0C, 0x12, 0x0B, 0x0C]
    attached = [struct.unpack("<IIQ", each)[:2] for request, each in kernel.requests if request == BUFFER_ATTACH]
    assert attached == [(0, 0x2842000), (0, 4096)]
    assert not kernel.is_open


@pytest.mark.parametrize(
    ("failing", "code", "complaint"),
    [
        ("open", errno.EACCES, "cannot open /dev/ipu7: Permission denied; give this user"),
        (ATTACH, errno.EBUSY, "ATTACH of /dev/ipu7: .*close the other"),
        (MAILBOX, errno.EIO, "MAILBOX .*dmesg"),
        (BUFFER_ATTACH, errno.ENOMEM, "BUFFER_ATTACH .*ulimit"),
    ],
)
def test_a_refusal_names_its_fix_and_closes_the_node(kernel, card, failing, code, complaint):
    kernel.failing[failing] = code
    with pytest.raises(ipu.Error, match=complaint + ".*--device sim"):
        booting.start(card, programs.echo())
    assert not kernel.is_open


def interrupt_at(kernel, register, count, action):
    def on_write(offset, value):
        nonlocal count
        count -= offset == register and value > 0
        if count == 0:
            count = -1
            action()

    kernel.on_write = on_write


def assert_cleaned_up(kernel):
    assert (kernel.is_open, kernel.attached_at_close) == (False, [])
    assert {block: kernel.registers_at_close[block] for block in EXCHANGE_BLOCKS} == EXCHANGE_BLOCKS
    assert kernel.registers_at_close[0x2000] == 0x406


@pytest.mark.parametrize(("register", "count"), [(GS1, 2), (GS2, 1), (GS2, 3)], ids=["load", "start", "call"])
def test_ctrl_c_leaves_nothing_behind(kernel, card, register, count):
    def press():
        raise KeyboardInterrupt

    interrupt_at(kernel, register, count, press)
    with pytest.raises(KeyboardInterrupt):
        booting.start(card, programs.echo()).call("echo", bytes(64))
    assert_cleaned_up(kernel)


def test_ctrl_c_in_another_thread_waits_for_the_clean_up(kernel, card):
    pressing = threading.Thread(target=linux.abandon_cards)

    def press():
        pressing.start()
        while not linux._open_cards[0]._abandoned:
            pressing.join(0.001)

    interrupt_at(kernel, GS1, 2, press)
    with pytest.raises(ipu.Error, match="interrupted"):
        booting.start(card, programs.echo())
    pressing.join()
    assert_cleaned_up(kernel)


def test_an_error_in_detaching_is_ignored(kernel, card):
    running = booting.start(card, programs.echo())
    kernel.failing[BUFFER_DETACH] = errno.EINVAL
    running.close()
    assert not kernel.is_open


def test_a_real_cards_report_comes_from_the_debug_interface_alone(kernel, card):
    source = """
        get $m0, $TILE_ID
        brz $m0, halt
        add $m0, $m0, -1
        brz $m0, spin
        add $m0, $m0, -1
        brz $m0, trap
        sync 3
    halt: br $mzero
    spin: bri spin
    trap: trap 3
    """
    with pytest.raises(ipu.Error) as raised:
        booting.start(card, programs.package(source)).finish()
    assert str(raised.value).split("\n  ") == [
        "/dev/ipu7: the program has faulted or stopped on 1 of the tiles",
        "physical tile 2, supervisor, PC 0x4c034: trap, with an odd number",
        "physical tile 0, supervisor, PC 0x4c02c: has halted",
        "physical tile 1, supervisor, PC 0x4c030: is running",
        "physical tile 3, supervisor: waits at a barrier, or for an exchange; "
        "likewise physical tiles 4, 5, 6, 7, 8 and 55 more",
    ]
    assert_cleaned_up(kernel)


def test_a_second_image_finds_none_of_the_first(kernel, card):
    for source, word in (("STORE 0x90000, 6912\n br $mzero", 6912), ("br $mzero", 0)):
        with booting.start(card, programs.package(source)) as running:
            running.finish()
            assert running.tile(63).read(0x90000, 4) == struct.pack("<I", word)


def test_an_error_of_the_tiles_is_read_through_the_debug_interface_alone(kernel, tmp_path):
    g = ipu.Graph()
    g.output("y", g.input("x", (4,), "float32")[g.input("i", (1,), "int32")])
    session = ipu.Pipeline(g, tiles=1).load(device=NODE, **fake_kernel.write_sdk(tmp_path))
    with session, pytest.raises(ipu.Error, match=r"test_linux.py:\d+: take_0: index -7 is out of range"):
        session.run({"x": np.zeros(4, np.float32), "i": np.int32([-7])})

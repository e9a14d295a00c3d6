"""The model of a card: what it refuses, and the race at start-up."""

import numpy as np
import programs
import pytest
import vectors

from ipuflow.driver import boot
from ipuflow.driver.calls import Program
from ipuflow.driver.card import CardError, Ioctl, Register
from ipuflow.driver.faults import ChipError
from ipuflow.driver.marks import set_mark, step, wait
from ipuflow.formats import frames
from ipuflow.formats.configuration import parse_configuration
from ipuflow.session.devices import Device
from ipuflow.sim.card.simulated import SimulatedCard

BATCH = frames.batch(0, [b"code"] * 64)


def configured_card(configuration=Device.configuration, **how):
    card = SimulatedCard(64, **how)
    boot.reset(card)
    boot.configure(card, configuration)
    return card


def test_a_real_configuration_replays_on_a_small_card():
    card = configured_card(parse_configuration(vectors.outside("c600-init.ipucfg").read_bytes()))
    boot.load(card, Device.bootloader, [BATCH])
    assert card.machine.memory[63, 16:20].tobytes() == b"code"


def test_the_bootloader_checks_its_frames():
    batch = BATCH.copy()
    batch[frames.FIRST_FRAME + 17 * 1024 * 5 + 4] = 9
    with pytest.raises(CardError, match="physical tile 5 traps: a frame has a wrong header"):
        boot.load(configured_card(), Device.bootloader, [batch])


def test_a_wait_that_cannot_end_fails_at_once():
    with pytest.raises(CardError, match="timeout: the bootloader did not take its frames"):
        boot.load(configured_card(), bytes(4), [BATCH])


def test_it_refuses_what_a_real_one_would_hang_on():
    with pytest.raises(CardError, match="before ATTACH"):
        SimulatedCard(64).read32(Register.CCSR)
    with pytest.raises(CardError, match="only once"):
        configured_card().ioctl(Ioctl.ATTACH)
    with pytest.raises(CardError, match="no register"):
        configured_card().write32(0x80000, 0)
    with pytest.raises(CardError, match="WINDOW"):
        configured_card().ioctl(Ioctl.BUFFER_ATTACH, (0, np.zeros(4096, np.uint8)))
    with pytest.raises(CardError, match="not configured"):
        boot.load(configured_card(()), Device.bootloader, [BATCH])


def start_with_the_marks_the_other_way_round(card):
    card.write32(Register.WINDOW, 0x800)
    set_mark(card, Register.BOOT_MARK, 1)
    wait(card, Register.HOST_MARK)
    step(card, Register.HOST_MARK)


def echo(fast_start):
    package, card = programs.echo(), configured_card(fast_start=fast_start)
    boot.load(card, Device.bootloader, frames.boot_frames(package.tiles).batches)
    data = np.arange(64, dtype=np.uint8)
    assert Program(card, package.host_exchange).call(package.host_exchange.calls[0], data).tolist() == data.tolist()


@pytest.mark.parametrize("fast_start", [False, True])
def test_our_start_works_however_soon_the_tiles_begin(fast_start):
    echo(fast_start)


def test_setting_the_applications_mark_last_works_only_if_they_are_slow(monkeypatch):
    monkeypatch.setattr("ipuflow.driver.calls.start", start_with_the_marks_the_other_way_round)
    echo(fast_start=False)
    with pytest.raises(ChipError):
        echo(fast_start=True)

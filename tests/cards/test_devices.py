"""Several real devices, with the system calls faked."""

import errno

import fake_kernel
import pytest
from card_models import inputs_with, two_cards
from numpy.testing import assert_array_equal

import ipuflow as ipu
from ipuflow import ops
from ipuflow.driver.card import Register

BOTH = "/dev/ipu3,/dev/ipu1"


@pytest.fixture
def kernels(monkeypatch):
    return fake_kernel.several(monkeypatch, BOTH.split(","))


@pytest.fixture
def load(kernels, tmp_path):
    pipeline = ipu.Pipeline(two_cards(lambda g, x, i: ops.take(x, i, 0)), tiles=2, cards=2)
    files = fake_kernel.write_sdk(tmp_path)
    return lambda device=BOTH: pipeline.load(device=device, **files)


def test_each_card_has_its_own_device_and_one_that_stops_answering_is_named(kernels, load):
    session = load()
    assert not session.simulated
    assert_array_equal([outputs["y"] for outputs in session.map(map(inputs_with, [1, 5]))], [[2], [10]])
    assert [kernel.opened for kernel in kernels] == [1, 1]

    def freeze(offset, value):
        kernels[1].card.has_crashed |= offset == Register.HOST_MARK

    kernels[1].on_write = freeze
    with pytest.raises(ipu.Error, match=r"^card 1 \(/dev/ipu1\): .*timeout"):
        session.run(inputs_with(0), timeout=1e-3)
    assert [(kernel.is_open, kernel.attached_at_close) for kernel in kernels] == [(False, [])] * 2


def test_a_busy_card_releases_the_others(kernels, load):
    kernels[1].failing["open"] = errno.EBUSY
    with pytest.raises(ipu.Error, match=r"card 1 \(/dev/ipu1\): cannot open /dev/ipu1.*close the other session"):
        load()
    assert not kernels[0].is_open


@pytest.mark.parametrize(
    ("device", "complaint"),
    [
        ("/dev/ipu3", "needs 2 cards, and is given /dev/ipu3"),
        ("/dev/ipu3,/dev/ipu3", "has one card twice"),
        ("/dev/ipu3,/dev/ipu2", "the node /dev/ipu2"),
        ("/dev/ipu3,sim", "there is no device"),
    ],
)
def test_wrong_devices_are_refused_before_any_is_opened(kernels, load, device, complaint):
    with pytest.raises(ipu.Error, match=complaint):
        load(device)
    assert not any(kernel.opened for kernel in kernels)

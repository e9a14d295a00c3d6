"""From a device and a package to a card that is running it."""

import contextlib
from collections.abc import Sequence

from ipuflow.base.arrays import Bytes
from ipuflow.driver import boot, linux
from ipuflow.driver.card import Card, CardError
from ipuflow.driver.placeholders import refuse_placeholders
from ipuflow.driver.running import Running
from ipuflow.formats import frames
from ipuflow.formats.package import Package
from ipuflow.session.devices import SIMULATORS, STRICT_SIMULATOR, Device, checked_name, require_all
from ipuflow.target import amp, chip

_ROWS = chip.TILES // chip.ROW


def load(device: Device, package: Package, batches: Sequence[Bytes] | None = None, final_mark: int = 0) -> Card:
    """Reset, configure and load. The tiles are then held in the bootloader."""
    batches = frames.boot_frames(package.tiles).batches if batches is None else batches
    mark = final_mark or package.host_exchange.startup_mark
    if mark not in (0, len(batches), _ROWS):
        raise CardError(
            f"the final mark is {mark}, but it must be the number of rows of tiles; "
            f"make it {len(batches)}, on the command line or in the manifest's startup-mark line"
        )
    if not device.is_simulated:
        refuse_placeholders(package, device.amp_flags)
    if not device.is_simulated or mark == _ROWS:
        batches = boot.with_idle_rows(batches)
    flags = package.ipuflow.amp_flags if package.ipuflow.version else device.amp_flags
    with contextlib.ExitStack() as on_failure:
        card = _open(device.name, chip.ROW * len(batches), flags)
        on_failure.callback(card.close)
        boot.reset(card)
        boot.configure(card, device.configuration)
        boot.load(card, device.bootloader, batches)
        for write in package.device_config_writes:
            card.write32(write.offset, write.value)
        on_failure.pop_all()
    return card


def start(
    device: Device, package: Package, batches: Sequence[Bytes] | None = None, final_mark: int = 0, ahead: bool = False
) -> Running:
    return Running(load(device, package, batches, final_mark), package, ahead, device.timeout)


def open_card(device: str) -> Card:
    """Only open it, which needs no files and sends it nothing."""
    if (name := checked_name(device)) not in SIMULATORS:
        require_all(name)
    return _open(name, chip.ROW, ())


def probe(device: str) -> None:
    """Attach and reset, which needs no files."""
    with contextlib.closing(open_card(device)) as card:
        boot.reset(card)


def _open(name: str, tiles: int, flags: amp.Flags) -> Card:
    if name not in SIMULATORS:
        return linux.LinuxCard(name.partition(",")[0])  # a program of one card takes the first
    from ipuflow.sim.card.simulated import SimulatedCard

    return SimulatedCard(tiles, flags, strict_reads=name == STRICT_SIMULATOR)

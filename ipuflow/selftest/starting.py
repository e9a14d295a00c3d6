"""The first steps: from the device node to tiles that run code and talk to the host."""

import secrets
import warnings

import numpy as np

from ipuflow import baremetal
from ipuflow.base.text import counted
from ipuflow.program import Binding, TileProgram
from ipuflow.selftest.card import CardUnderTest, require_equal, run, source, start
from ipuflow.session import booting, devices
from ipuflow.target import chip

_SIGNATURES = 0x58000
# Addresses and sizes: less than one short packet, several long ones, and more than a batch.
_TRANSFERS = {"small": (0x60000, 12), "medium": (0x64000, 1280), "large": (0x90000, 4096 + 64)}


def open_node(card: CardUnderTest) -> str:
    booting.open_card(card.name).close()
    return f"{card.name} opens"


def reset(card: CardUnderTest) -> str:
    booting.probe(card.name)
    return "the controller answers a reset"


def read_files(card: CardUnderTest) -> str:
    with warnings.catch_warnings(action="ignore", category=devices.DeviceWarning):  # a later step finds the flags
        card.device = devices.Device.named(card.name, card.sdk, card.bootloader, card.config)
    device = card.device
    return (
        f"a bootloader of {len(device.bootloader):,} bytes, and {counted(len(device.configuration), 'register write')}"
    )


def boot(card: CardUnderTest) -> str:
    """The signatures are new each time, so those of an earlier run cannot pass."""
    signature = 1 + secrets.randbelow(1 << 19)
    program = baremetal.assemble(source("signatures"), defines={"SIGNATURES": _SIGNATURES})
    executable = baremetal.link([program], symbols={"SIGNATURE": signature})
    with start(card.device, [executable] * chip.TILES) as running:
        running.finish()
        sums = np.frombuffer(b"".join(running.tile(tile).read(_SIGNATURES, 4) for tile in range(chip.TILES)), "<u4")
    expected = np.full(chip.TILES, sum(signature << worker for worker in range(chip.WORKERS)))
    require_equal("the sums of the workers' signatures", sums, expected, "physical tile")
    return f"the supervisors and workers of all {chip.TILES:,} tiles start and halt"


def host_transfers(card: CardUnderTest) -> str:
    rng = np.random.default_rng(0)
    sent = {
        name: rng.integers(1 << 32, size=(chip.TILES, size // 4), dtype=np.uint32)
        for name, (_, size) in _TRANSFERS.items()
    }
    program = TileProgram(
        {tile: [] for tile in range(chip.TILES)},
        inputs=[row_on_each_tile(name, address, size // 4) for name, (address, size) in _TRANSFERS.items()],
        outputs=[row_on_each_tile(f"{name}_back", address, size // 4) for name, (address, size) in _TRANSFERS.items()],
    )
    returned = run(card.device, program, sent)
    for name, words in sent.items():
        require_equal(f"the {name} transfer", returned[f"{name}_back"], words)
    return f"{sum(words.nbytes for words in sent.values()):,} bytes go to the tiles and come back"


def row_on_each_tile(name: str, address: int, words: int, tiles: int = chip.TILES) -> Binding:
    """An array of `tiles` x `words`, whose row n lies at `address` of tile n."""
    return Binding(
        name, "uint32", (tiles, words), [(tile, address, 4 * words * tile, 4 * words) for tile in range(tiles)]
    )

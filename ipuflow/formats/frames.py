"""Boot frames: how the tile bootloader takes images from the host. There is no checksum anywhere."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ipuflow.base.arrays import Bytes, bounds, ceil_div, ints
from ipuflow.formats.messages import FormatError
from ipuflow.target import chip, memory

if TYPE_CHECKING:
    from ipuflow.formats.package import StoredTile

PAYLOAD = 992
FRAME = np.dtype(
    [
        ("number", "<u4"),
        ("tile", "<u4"),
        ("flags", "<u4"),
        ("zero", "<u4"),
        ("payload", "u1", PAYLOAD),
        ("trailer", "u1", 16),
    ]
)
LAST_FRAME = 0x08000000
FRAME_COUNTS = range(17, 644)
LOAD_LIMIT = memory.LOAD_BASE + FRAME_COUNTS[-1] * PAYLOAD

# A batch is a descriptor (offset, frame count) for each tile of a row, and then their frames.
FIRST_FRAME = 4096
TRANSPORT_BYTES = 0x2842000


class BootFrames(NamedTuple):
    batches: tuple[Bytes, ...]  # one for each row of tiles

    def __repr__(self) -> str:
        counts = [(len(batch) - FIRST_FRAME) // FRAME.itemsize for batch in self.batches]
        return "\n".join(
            f"tiles {chip.ROW * row} to {chip.ROW * (row + 1) - 1}: {count:,} frames"
            for row, count in enumerate(counts)
        )


def frame(tile: int, image: bytes, at_least: int = 1) -> Bytes:
    count = max(at_least, ceil_div(len(image), PAYLOAD))
    frames = np.zeros(count, FRAME)
    frames["number"] = np.arange(count)
    frames["tile"] = tile
    frames["trailer"] = 0xFF
    frames["flags"][-1] = LAST_FRAME
    frames["payload"] = np.frombuffer(image.ljust(count * PAYLOAD, b"\0"), np.uint8).reshape(count, PAYLOAD)
    return frames.view(np.uint8)


def batch(first_tile: int, images: Sequence[bytes]) -> Bytes:
    """What goes in the transport buffer for one row of tiles. Zeros fill the rest of it."""
    framed = [frame(tile, image, FRAME_COUNTS.start) for tile, image in enumerate(images, first_tile)]
    sizes = ints([len(frames_of_tile) for frames_of_tile in framed])
    descriptors = np.zeros((FIRST_FRAME // 8, 2), "<u4")
    descriptors[: len(framed)] = np.stack([FIRST_FRAME + bounds(sizes)[:-1], sizes // FRAME.itemsize], axis=1)
    return np.concatenate([descriptors.view(np.uint8).ravel(), *framed])


def require_loadable(tiles: int, base: int, size: int) -> None:
    if tiles % chip.ROW or tiles > chip.TILES:
        raise FormatError(
            f"it cannot be loaded: it has {tiles} tiles, and a card has up to 23 whole rows of {chip.ROW}"
        )
    if base != memory.LOAD_BASE or not base < base + size <= LOAD_LIMIT:
        raise FormatError(
            f"it cannot be loaded: an image lies at {base:#x}..{base + size:#x}, "
            f"and must start at {memory.LOAD_BASE:#x} and end by {LOAD_LIMIT:#x}"
        )


def boot_frames(tiles: Sequence[StoredTile]) -> BootFrames:
    ordered = sorted(tiles, key=lambda tile: tile.physical_tile)
    if ordered[-1].physical_tile != len(ordered) - 1:
        raise FormatError("it cannot be loaded: its tiles are not numbered from 0 without gaps")
    for tile in ordered:
        require_loadable(len(ordered), tile.base, tile.size)
    rows = range(0, len(ordered), chip.ROW)
    return BootFrames(tuple(batch(first, [tile.flattened() for tile in ordered[first:][: chip.ROW]]) for first in rows))


def read_frames(transport: Bytes, tile: int, offset: int, count: int) -> Bytes:
    """What the bootloader of `tile` loads, given its descriptor. It checks all that the bootloader checks."""
    end = offset + count * FRAME.itemsize
    if offset >> 27 or count not in FRAME_COUNTS or end > len(transport):
        raise FormatError(f"it is offered {count} frames at {offset:#x}")
    offered = transport[offset:end].view(FRAME)
    last = np.flatnonzero(offered["flags"] & LAST_FRAME)
    taken = offered[: last[0] + 1] if len(last) else offered
    wrong = (taken["number"] != np.arange(len(taken))) | (taken["tile"] & 0xFFFF != tile)
    if (wrong | taken["flags"] >> 28 | taken["zero"]).any():
        raise FormatError("a frame has a wrong header")
    payload: Bytes = taken["payload"].ravel()
    return payload

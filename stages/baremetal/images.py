"""The stages that take a chip's program from any file to an IPUIMG, to boot frames, and to a package."""

from itertools import chain
from pathlib import Path

import numpy as np

from ipuflow.base.arrays import Bytes
from ipuflow.base.files import read_text
from ipuflow.base.items import cached_items
from ipuflow.cache.artifacts import building_stage, stage
from ipuflow.formats import frames as framing
from ipuflow.formats import manifest as manifests
from ipuflow.formats.convert import read_tiles, tiles_of
from ipuflow.formats.ipuimg import Patches, difference, ipuimg_parts
from ipuflow.formats.messages import naming
from ipuflow.formats.package_file import package_of_image
from ipuflow.formats.tiles import FlatTiles
from ipuflow.target import chip


@stage
def unpack(file: Path | bytes, executable: str | None) -> FlatTiles:
    name = "the file to convert"
    return (
        read_tiles(file, executable, name) if isinstance(file, Path) else tiles_of(memoryview(file), name, executable)
    )


@stage
def redirect(tiles: FlatTiles, first: int, second: int) -> FlatTiles:
    with naming("the image to redirect", advice=False):
        return tiles.redirected(first, second)


@cached_items("tiles' patches")
def tile_patches(template: Bytes, image: Bytes) -> Patches:
    return difference(template, image)


@building_stage(counts=tile_patches.noun)
def convert(tiles: FlatTiles, row: int) -> tuple[Patches, ...]:
    template = tiles.memory[0]
    return tuple(tile_patches.map((template, image) for image in tiles.memory[chip.ROW * row :][: chip.ROW]))


@stage
def ipuimg(tiles: FlatTiles, patches: list[tuple[Patches, ...]]) -> bytes:
    return b"".join(ipuimg_parts(tiles.header(), tiles.memory[0].tobytes(), list(chain(*patches))))


@stage
def frames(tiles: FlatTiles, row: int) -> Bytes:
    """Empty for a row that the chip does not have."""
    with naming("the image to load", advice=False):
        framing.require_loadable(len(tiles.memory), tiles.base, tiles.memory.shape[1])
    images = [image.tobytes() for image in tiles.memory[chip.ROW * row :][: chip.ROW]]
    return framing.batch(chip.ROW * row, images) if images else np.zeros(0, np.uint8)


@stage
def package(tiles: FlatTiles, manifest: Path | str | None) -> bytes:
    text = read_text(manifest, manifests.MAX_BYTES) if isinstance(manifest, Path) else manifest
    return package_of_image(tiles, text, "the manifest")

"""Every tile's memory at one size: the form that all conversions pass through."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from ipuflow.base.arrays import Bytes, round_up
from ipuflow.formats import package as packages
from ipuflow.formats.ipuimg import ChipImage, Header, difference, ipuimg_parts
from ipuflow.formats.messages import FormatError
from ipuflow.target import chip, memory

_ALL_ACCESS = 7
_JUMP = 0x40800000  # bri, with a word address


@dataclass(frozen=True)
class FlatTiles:
    memory: Bytes  # by physical tile, from `base`
    base: int
    entry: int
    layers: tuple[str, ...] = ()  # what they were found in, outermost first

    def __repr__(self) -> str:
        found_in = " in ".join(self.layers[::-1])
        return f"<{len(self.memory)} tiles of {self.memory.shape[1]:,} bytes at {self.base:#x}, from {found_in}>"

    @staticmethod
    def gather(images: dict[int, bytes], base: int, entry: int, layers: tuple[str, ...]) -> "FlatTiles":
        """Empties `images` as it goes, so that they are not in memory twice."""
        missing = set(range(len(images))) - set(images)
        if missing or not 0 < len(images) <= chip.TILES:
            raise FormatError(
                f"its tiles must be numbered from 0 with no gaps, but tile {min(missing, default=0)} is missing"
            )
        size = min(round_up(max(map(len, images.values())), 4), memory.END - base)
        if not size:
            raise FormatError("its tiles are all empty")
        flat = np.zeros((len(images), size), np.uint8)
        while images:
            tile, image = images.popitem()
            flat[tile, : len(image)] = np.frombuffer(image, np.uint8)
        return FlatTiles(flat, base, entry, layers)

    @staticmethod
    def of_image(image: ChipImage) -> "FlatTiles":
        flat = np.empty((image.tile_count, image.size), np.uint8)
        for tile, data in image._each_tile():
            flat[tile] = np.frombuffer(data, np.uint8)
        return FlatTiles(flat, image.base, image.entry, ("IPUIMG",))

    @staticmethod
    def of_package(package: packages.Package) -> "FlatTiles":
        if len({(tile.base, tile.entry_point) for tile in package.tiles}) > 1 or not package.tiles[0].segments:
            raise FormatError("its tiles differ in where they start or are entered, which an IPUIMG cannot express")
        if len(package.tiles) > chip.TILES:
            raise FormatError(f"it has more than {chip.TILES} tiles")
        images = {tile.physical_tile: tile.flattened() for tile in package.tiles}
        return FlatTiles.gather(images, package.tiles[0].base, package.tiles[0].entry_point, ("package",))

    def header(self, template_tile: int = 0) -> Header:
        if not 0 <= template_tile < len(self.memory):
            raise FormatError(f"it has no tile {template_tile} to be the template; it has {len(self.memory)}")
        return Header(len(self.memory), self.base, self.memory.shape[1], self.entry, template_tile)

    def as_ipuimg(self, template_tile: int = 0) -> Iterator[bytes]:
        header = self.header(template_tile)
        template = self.memory[template_tile]
        return ipuimg_parts(header, template.tobytes(), [difference(template, row) for row in self.memory])

    def as_package(self, producer: str, host: packages.HostExchange) -> packages.Package:
        segments = (packages.StoredSegment(self.base, len(row), row.tobytes(), _ALL_ACCESS) for row in self.memory)
        tiles = tuple(packages.StoredTile(tile, self.entry, (segment,)) for tile, segment in enumerate(segments))
        entries = tuple(packages.EntryPoint(call.name, call.command, call.phases) for call in host.calls)
        return packages.Package(producer, tiles, (), (), (), host, entries)

    def redirected(self, first: int, second: int) -> "FlatTiles":
        """Make each tile start at the one place where two signature words follow each other."""
        if self.base % 4:
            raise FormatError(f"its base, {self.base:#x}, cannot hold an instruction")
        flat = self.memory.copy()
        count = min(self.memory.shape[1], max(0, memory.INTERLEAVED - self.base)) // 4
        for tile, row in enumerate(flat):
            words = row[: 4 * count].view("<u4")
            places = 1 + np.flatnonzero((words[1:-1] == first) & (words[2:] == second))
            if len(places) != 1:
                raise FormatError(
                    f"tile {tile} has {first:#x} and then {second:#x} in {len(places)} places, and needs them in one"
                )
            words[0] = _JUMP | self.base // 4 + places[0]
        return replace(self, memory=flat, entry=self.base)

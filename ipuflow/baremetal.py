"""The toolchain below graphs, as artifacts. For a file's content, give an `ipu.File` or an artifact."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from ipuflow.asm.headers import for_flags
from ipuflow.asm.includes import device_headers
from ipuflow.base.callers import user_line
from ipuflow.cache.artifacts import Artifact, File
from ipuflow.driver.running import Running
from ipuflow.session import devices
from ipuflow.stages.baremetal import driving, images, objects, probe
from ipuflow.target import chip, memory
from ipuflow.target.dtypes import DataError

__all__ = ["assemble", "convert", "drive", "link", "popef", "start"]

Program: TypeAlias = "bytes | str | os.PathLike[str] | Artifact | Conversion"
Manifest: TypeAlias = str | os.PathLike[str] | Artifact | None

_ROWS = range(chip.TILES // chip.ROW)


def assemble(
    source: str | Artifact,
    includes: Mapping[str, str | Artifact] | None = None,
    defines: Mapping[str, object] | None = None,
) -> Artifact:
    """The bytes of an ELF object. It may include kernel.inc, the SDK's headers, and `includes` by their keys."""
    source = _content("source", source, str)
    name = source._name.rpartition("/")[2] if isinstance(source, File) else "<source>"
    files = {**device_headers(), **for_flags(devices.current().amp_flags), **(includes or {})}
    return objects.assemble(source, name, files, {key: str(value) for key, value in (defines or {}).items()})


def link(
    parts: Sequence[bytes | Artifact],
    entry: str = "_start",
    regions: Sequence[range] = (range(memory.LOAD_BASE, memory.INTERLEAVED),),
    symbols: Mapping[str, int] | None = None,
) -> Artifact:
    """The bytes of one tile's ELF executable, from objects and .gp archives. A tile starts at its first byte."""
    if not all(isinstance(region, range) for region in regions):
        raise DataError(f"{user_line()}: regions must be a list of ranges, such as [range(0x4c010, 0x80000)]")
    return objects.link(_contents("parts", parts), entry, list(regions), dict(symbols or {}))


def popef(executables: Sequence[bytes | Artifact]) -> Artifact:
    """The bytes of a POPEF file, from an executable for each physical tile."""
    return objects.popef(_contents("executables", executables))


def convert(source: bytes | Artifact, executable: str | None = None) -> "Conversion":
    """From a POPEF file, a Poplar executable, an archive of tile ELFs, an IPUIMG or a package."""
    return Conversion(images.unpack(_content("source", source, bytes), executable))


def start(
    program: Program,
    manifest: Manifest = None,
    *,
    device: devices.Place = None,
    sdk: devices.Place = None,
    bootloader: devices.Place = None,
    config: devices.Place = None,
) -> Running:
    """Load and start a package, or anything that `convert` takes. A manifest is its text, or its path."""
    where = devices.chosen(device, sdk, bootloader, config)
    return driving.start(_at_once(_as_program(program)), _at_once(_as_manifest(manifest)), where)


def drive(function: Callable[..., Any], program: Program, *arguments: Any, manifest: Manifest = None) -> Artifact:
    """What `function(running, *arguments)` returns, once `program` is started on the command line's device."""
    if not callable(function):
        raise DataError(f"{user_line()}: drive takes a function first, and then the program")
    device = devices.current()
    return driving.load(
        function, _as_program(program), list(arguments), _as_manifest(manifest), device, device.occasion()
    )


def _content(what: str, value: Any, kind: type) -> Any:
    if not isinstance(value, kind | Artifact):
        fix = "for a file, give ipu.File(path)"
        raise DataError(f"{user_line()}: {what} must be {kind.__name__} or an artifact, not {value!r:.40}; {fix}")
    return value


def _contents(what: str, values: Any) -> list[bytes | Artifact]:
    if isinstance(values, bytes | str) or not isinstance(values, Iterable):
        raise DataError(f"{user_line()}: {what} must be a list, even of one")
    return [_content(f"each of {what}", value, bytes) for value in values]


def _as_program(program: object) -> bytes | Artifact:
    if isinstance(program, str | os.PathLike):
        return File(program)
    if isinstance(program, Conversion):
        return program.ipuimg
    if not isinstance(program, bytes | Artifact):
        kind = type(program).__name__
        raise DataError(
            f"{user_line()}: a program is bytes, a path or an artifact such as pipeline.package, not {kind}"
        )
    return program


def _as_manifest(manifest: Manifest) -> str | Artifact | None:
    if isinstance(manifest, os.PathLike) or (isinstance(manifest, str) and "\n" not in manifest):
        return File(manifest)
    return manifest


def _at_once(value: Any) -> Any:
    """A local file is read where it is, so that it needs no cache and errors name it."""
    if isinstance(value, File) and "://" not in value._url:
        return Path(value._name).expanduser()
    if isinstance(value, File):
        raise DataError(f"{user_line()}: start takes a local file; download {value._name}, or use drive")
    return value.compute() if isinstance(value, Artifact) else value


class Conversion:
    """A program for a whole chip. The work on its tiles is shared out a row of 64 at a time."""

    def __init__(self, tiles: Artifact) -> None:
        self._tiles = tiles

    def redirect(self, word1: int, word2: int) -> "Conversion":
        """The same, entered at the one place in each tile where two words follow each other."""
        return Conversion(images.redirect(self._tiles, word1, word2))

    @property
    def ipuimg(self) -> Artifact:
        """The bytes of an IPUIMG file."""
        return images.ipuimg(self._tiles, [images.convert._part(row, self._tiles, row) for row in _ROWS])

    def package(self, manifest: Manifest = None) -> Artifact:
        """The bytes of an .ipuexe file, with the calls of an .ipuhsp manifest."""
        return images.package(self._tiles, _as_manifest(manifest))

    @property
    def frames(self) -> list[Artifact]:
        """The boot frames of each of the 23 rows of tiles."""
        return [images.frames._part(row, self._tiles, row) for row in _ROWS]

    def result(self, address: int, cycles: int = 1_000_000) -> Artifact:
        """Run until the tiles halt, or for about `cycles`. Gives each tile's word at `address`."""
        device = devices.current()
        return probe.load(self._tiles, self.frames, address, cycles, device, device.occasion())

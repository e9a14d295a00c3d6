"""The stages that take a user's own assembly to ELF files, and those to a POPEF file."""

from pathlib import Path

from ipuflow.asm import assembler
from ipuflow.base.files import decode_text
from ipuflow.cache.artifacts import stage
from ipuflow.elf.link import Linkage
from ipuflow.elf.write import write_executable, write_object
from ipuflow.formats.codelets import read_objects
from ipuflow.formats.popef import write_popef


def _text(source: Path | str) -> str:
    return decode_text(source.read_bytes()) if isinstance(source, Path) else source


@stage
def assemble(source: Path | str, name: str, includes: dict[str, Path | str], defines: dict[str, str]) -> bytes:
    return write_object(
        assembler.assemble(_text(source), name, {path: _text(each) for path, each in includes.items()}, defines)
    )


@stage
def link(objects: list[Path | bytes], entry: str, regions: list[range], symbols: dict[str, int]) -> bytes:
    contents = (each.read_bytes() if isinstance(each, Path) else each for each in objects)
    parsed = [obj for index, data in enumerate(contents) for obj in read_objects(data, f"object {index}")]
    return write_executable(Linkage(parsed, regions, entry, externals=symbols).image())


@stage
def popef(executables: list[Path | bytes]) -> bytes:
    return write_popef([each.read_bytes() if isinstance(each, Path) else each for each in executables])

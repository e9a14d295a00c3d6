"""The stages that take a user's own assembly to ELF files, and those to a POPEF file."""

from pathlib import Path

from ipuflow.asm import assembler
from ipuflow.base.files import decode_text
from ipuflow.cache.artifacts import stage
from ipuflow.elf.link import Linkage
from ipuflow.elf.reach import Resolver
from ipuflow.elf.write import write_executable, write_object
from ipuflow.formats.codelets import read_objects
from ipuflow.formats.popef import write_popef


def _text(source: Path | str, name: str) -> str:
    return decode_text(source.read_bytes(), name) if isinstance(source, Path) else source


def _bytes(content: Path | bytes) -> bytes:
    return content.read_bytes() if isinstance(content, Path) else content


@stage
def assemble(source: Path | str, name: str, includes: dict[str, Path | str], defines: dict[str, str]) -> bytes:
    texts = {path: _text(content, path) for path, content in includes.items()}
    return write_object(assembler.assemble(_text(source, name), name, texts, defines))


@stage
def link(objects: list[Path | bytes], entry: str, regions: list[range], symbols: dict[str, int]) -> bytes:
    parsed = [obj for index, content in enumerate(objects) for obj in read_objects(_bytes(content), f"object {index}")]
    return write_executable(Linkage(Resolver(parsed, symbols), regions, entry).image())


@stage
def popef(executables: list[Path | bytes]) -> bytes:
    return write_popef([_bytes(executable) for executable in executables])

"""Telling a user who gives a command the wrong kind of file what that file is, and what takes it."""

from enum import Enum
from pathlib import Path

from ipuflow.base.files import FileError, read_view
from ipuflow.cli.arguments import UsageError


class FileKind(Enum):
    PYTHON = "a Python file", "`ipuflow run FILE --out DIR` builds its package"
    PACKAGE = "a package", "`ipuflow run` and `ipuflow package-inspect` take that"
    CARD_SET = "a set of cards", "`ipuflow run` takes that, and unzip gives each card's package"
    MODEL = "an ONNX model", "`ipuflow run` and ipu.from_onnx take that"
    IMAGE = "an IPUIMG", "`ipuflow image-inspect`, `host-exchange` and `load-bare-result` take that"
    ELF = "an ELF file", "`ipuflow object-inspect` and `ipuflow disassemble` take that"
    CODELETS = "a .gp archive", "`ipuflow object-inspect`, `disassemble` and `object-link` take that"
    ASSEMBLY = "assembly source", "`ipuflow kernel-compile` makes an object of it"
    ARRAYS = "a file of arrays", "give it to `ipuflow run PACKAGE` as --input"
    MANIFEST = "a manifest", "`ipuflow host-exchange` takes that after IMAGE BOOTLOADER CONFIG"
    CONFIGURATION = "a card's configuration", "give it as CONFIG, or as --config"


_BY_SUFFIX = {
    ".py": FileKind.PYTHON,
    ".s": FileKind.ASSEMBLY,
    ".gp": FileKind.CODELETS,
    ".npz": FileKind.ARRAYS,
    ".ipuexe": FileKind.PACKAGE,
    ".ipucards": FileKind.CARD_SET,
    ".onnx": FileKind.MODEL,
}


def kind_of(path: Path) -> FileKind | None:
    """By its content where that tells, and otherwise by its name."""
    try:
        data = read_view(path)
    except FileError:
        return None
    by_name = _BY_SUFFIX.get(path.suffix.lower())
    # This saves importing every format.
    if by_name == FileKind.PYTHON and data[:16].tobytes().isascii() and 0 not in data[:16]:
        return by_name
    return _by_content(data) or by_name


def _by_content(data: memoryview) -> FileKind | None:
    from ipuflow.elf import structures
    from ipuflow.formats import configuration, ipuimg, manifest
    from ipuflow.formats.cards.card_set import is_card_set
    from ipuflow.formats.package_file import is_package

    if is_card_set(data):
        return FileKind.CARD_SET
    starts = {
        ipuimg.MAGIC: FileKind.IMAGE,
        structures.MAGIC: FileKind.ELF,
        configuration.MAGIC: FileKind.CONFIGURATION,
        manifest.FIRST_LINE.encode(): FileKind.MANIFEST,
        b"\x93NUMPY": FileKind.ARRAYS,
    }
    by_start = next((kind for start, kind in starts.items() if data[: len(start)] == start), None)
    return by_start or (FileKind.PACKAGE if is_package(data) else None)


def expect(path: Path, *kinds: FileKind) -> None:
    """A file of no known kind is left to the command's own reader."""
    if (found := kind_of(path)) and found not in kinds:
        what, use = found.value
        raise UsageError(f"{path} is {what}, not {' or '.join(kind.value[0] for kind in kinds)}; {use}")

"""The two things that a card needs from Graphcore's SDK: the tile bootloader, and the matrix unit's flags."""

import re
from pathlib import Path

import platformdirs

from ipuflow.asm import expressions, headers
from ipuflow.asm.includes import MAX_SOURCE_BYTES, on_disk
from ipuflow.asm.preprocessor import preprocess
from ipuflow.asm.source import AsmError, SourceMistakeError
from ipuflow.base.errors import Error
from ipuflow.base.files import read_text, read_view, write_atomically
from ipuflow.elf import structures as elf
from ipuflow.target import amp, memory

BOOTLOADERS = ("bin/ipu/tile_bootloader_cc_ipu21.elf", "bin/ipu/tile_bootloader_ipu2.elf")
HEADER = "gc_tile_defines.h"

_MAX_BOOTLOADER_BYTES = 4096
_MAX_ELF_BYTES = 64 << 20


class SdkError(Error):
    """A file of the SDK is missing, or is not understood."""


def find_bootloader(sdk: Path) -> Path | None:
    return next((sdk / name for name in BOOTLOADERS if (sdk / name).is_file()), None)


def read_bootloader(path: Path) -> bytes:
    """The bytes of its one segment at the base of memory."""
    data = read_view(path, _MAX_ELF_BYTES)
    fix = f"give the SDK's {BOOTLOADERS[0]}"
    if len(data) < elf.HEADER.size or data[: len(elf.MAGIC)] != elf.MAGIC:
        raise SdkError(f"{path}: a bootloader is a 32-bit ELF file, and this is not; {fix}")
    _, _, _, _, _, table, _, _, _, size, count, *_ = elf.HEADER.unpack_from(data)
    is_sound = size == elf.SEGMENT.size and table + size * count <= len(data)
    segments = elf.SEGMENT.iter_unpack(data[table : table + size * count]) if is_sound else ()
    found = [
        (offset, stored)
        for kind, offset, address, _, stored, *_ in segments
        if kind == elf.LOAD and stored and address == memory.BASE
    ]
    if len(found) != 1 or found[0][1] > _MAX_BOOTLOADER_BYTES or sum(found[0]) > len(data):
        raise SdkError(
            f"{path}: a bootloader has one segment at {memory.BASE:#x}, of at most {_MAX_BOOTLOADER_BYTES:,} bytes, "
            f"and this does not; {fix}"
        )
    return bytes(data[found[0][0] : sum(found[0])])


def read_flags(sdk: Path) -> amp.Flags:
    """From the first of its headers of that name which, preprocessed for the IPU21, defines them."""
    found = [path for path in sdk.rglob(HEADER) if not re.search(r"ipu[12]\b", str(path.relative_to(sdk)))]
    if not found:
        raise SdkError(f"{sdk} has no {HEADER}, which defines the matrix unit's flags; give the SDK's poplar folder")
    problems = []
    for path in sorted(found, key=lambda path: ("ipu21" not in str(path), path)):
        try:
            return _flags_in(path)
        except (SdkError, AsmError) as error:
            problems.append(error)
    raise problems[0]


def kept_folder() -> Path:
    """Where the flags that a self-test found are kept. It has them as the SDK does, so it can stand for the SDK."""
    return platformdirs.user_config_path("ipuflow") / "matrix-flags-1"


def keep_flags(flags: amp.Flags) -> None:
    path = kept_folder() / HEADER
    text = "// The matrix unit's flags, as `ipuflow device-selftest` found them.\n" + headers.header(
        amp.flag_names(flags)
    )
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, text.encode())
    except OSError as error:
        raise SdkError(
            f"cannot keep the flags in {path}: {error.strerror}; set $XDG_CONFIG_HOME to another folder"
        ) from None


def kept_flags() -> amp.Flags:
    """Nothing, if no self-test has found any."""
    path = kept_folder() / HEADER
    if not path.exists():
        return ()
    try:
        return _flags_in(path)
    except (SdkError, AsmError):
        raise SdkError(f"{path} is damaged; delete it, and run `ipuflow device-selftest` again") from None


def _flags_in(path: Path) -> amp.Flags:
    """A line is added for each name, so that the preprocessor expands it. The header's own C is ignored."""
    questions = "".join(f'\n#ifdef {name}\n"{name}" {name}\n#endif' for name in amp.NAMES)
    text = read_text(path, MAX_SOURCE_BYTES) + questions
    lines = preprocess(text, str(path), [on_disk(path.parents[:3])], headers.PREDEFINED)
    values = {}
    for name, expression in re.findall(r'^"(\w+)" (.*)', "\n".join(line.text for line in lines), re.MULTILINE):
        try:
            value = expressions.parse(expression, _undefined, expressions.C)
        except SourceMistakeError as mistake:
            raise SdkError(f"{path}: cannot evaluate {name}, which is {expression[:80]}: {mistake.message}") from None
        if not isinstance(value, int) or value not in amp.FLAG_VALUES:
            raise SdkError(f"{path}: {name} is {value}, which does not fit the 6 bits of a flag; check the SDK")
        values[name] = value
    if missing := [name for name in amp.NEEDED if name not in values]:
        raise SdkError(f"{path} does not define {missing[0]} for the IPU21; use an SDK that supports the C600")
    for kind in amp.PHASES:
        of_kind = [value for name, value in values.items() if name.startswith(f"TAMP_{kind}_")]
        if len(set(of_kind)) < len(of_kind):
            raise SdkError(f"{path} gives two of the TAMP_{kind} flags one value; check the SDK")
    return tuple(values.get(name, amp.UNDEFINED) for name in amp.NAMES)


def _undefined(name: str) -> int:
    raise SourceMistakeError(f"{name} is not defined")

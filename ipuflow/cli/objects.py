"""The commands on sources and objects."""

import hashlib
import json
import shutil
import subprocess
import tempfile
from pathlib import Path

from ipuflow.asm.assembler import assemble
from ipuflow.asm.includes import MAX_SOURCE_BYTES, on_disk
from ipuflow.base.files import read_text, read_view
from ipuflow.cli.arguments import UsageError, number, write_output
from ipuflow.cli.display import show
from ipuflow.cli.kinds import FileKind, expect, kind_of
from ipuflow.elf import read as elf
from ipuflow.elf.link import Linkage
from ipuflow.elf.reach import Resolver
from ipuflow.elf.write import write_executable, write_object
from ipuflow.formats.codelets import Codelets, NoSuchTargetError, read_codelets, read_objects
from ipuflow.target import memory

_ASSEMBLY = (".S", ".s", ".asm")


def compile_kernel(source: Path, folder: Path, name: str | None, sdk: Path | None, flags: list[str]) -> None:
    expect(source, FileKind.ASSEMBLY)
    stem = name or source.stem
    if Path(stem).name != stem:
        raise UsageError(f'--name takes a plain file name, not "{stem}"')
    data, metadata = _assemble(source, flags) if source.suffix in _ASSEMBLY else _compile(source, sdk, flags)
    summary = elf.summarise(data, str(source))
    paths = folder / f"{stem}.o", folder / f"{stem}.json"
    write_output(paths[0], [data])
    write_output(paths[1], [metadata or json.dumps(summary, indent=2).encode()])
    show(f"object={paths[0]}\nmetadata={paths[1]}\nsha256={hashlib.sha256(data).hexdigest()}")
    show(
        f"defined={','.join(summary['defined_symbols'])}\nrelocations={','.join(map(str, summary['relocation_types']))}"
    )


def _assemble(source: Path, flags: list[str]) -> tuple[bytes, bytes]:
    folders = []
    defines = {}
    remaining = iter(flags)
    for flag in remaining:
        if flag[:2] == "-I":
            folders.append(Path(flag[2:] or next(remaining, ".")))
        elif flag[:2] == "-D":
            name, equals, value = (flag[2:] or next(remaining, "")).partition("=")
            defines[name] = value if equals else "1"
        elif flag[:2] not in ("-O", "-g", "-W"):
            raise UsageError(f'the assembler takes the flags -I FOLDER and -D NAME=VALUE, not "{flag}"')
    return write_object(assemble(read_text(source, MAX_SOURCE_BYTES), str(source), on_disk(folders), defines)), b""


def _compile(source: Path, sdk: Path | None, flags: list[str]) -> tuple[bytes, bytes]:
    if sdk is None:
        raise UsageError(f"{source}: only assembly ({', '.join(_ASSEMBLY)}) needs no SDK; for C++ give --sdk DIR")

    def tool(name: str, *arguments: str | Path) -> bytes:
        program = shutil.which(name, path=sdk / "bin")
        if program is None:
            raise UsageError(f"{sdk} has no bin/{name}; give --sdk the folder that holds Poplar's bin")
        result = subprocess.run([program, *arguments], capture_output=True, stdin=subprocess.DEVNULL, check=False)
        if result.returncode:
            raise UsageError(f"{source}: {name} failed:\n{result.stderr.decode(errors='replace').rstrip()}")
        return result.stdout

    with tempfile.TemporaryDirectory() as scratch:
        archive = Path(scratch, "kernel.gp")
        tool("popc", "--target", "ipu21", "-O2", *flags, source.absolute(), "-o", archive)
        return tool("pop-objdump", "extract", "ipu21", archive), tool("pop-objdump", "metadata", "ipu21", archive)


def inspect_object(path: Path, target: str | None) -> None:
    expect(path, FileKind.ELF, FileKind.CODELETS)
    summary: dict[str, object]
    if codelets := codelets_in(path, target):
        objects = [elf.summarise(member, f"{path}({index})") for index, member in enumerate(codelets.objects)]
        summary = {"targets": codelets.targets, "target": codelets.target, "objects": objects}
    else:
        summary = elf.summarise(bytes(read_view(path, elf.MAX_BYTES)), str(path))
    print(json.dumps(summary, indent=2))


def codelets_in(path: Path, target: str | None) -> Codelets | None:
    """None if it is another kind of file. An archive has no mark of its own, so its name or `target` must tell."""
    kind = kind_of(path)
    if kind == FileKind.CODELETS or (target and kind is None):
        try:
            return read_codelets(read_view(path, elf.MAX_BYTES), str(path), target)
        except NoSuchTargetError as error:
            raise UsageError(f"{error}; choose one with --target") from None
    if target:
        raise UsageError(f"{path} is no .gp archive, so it has only one target; leave out --target")
    return None


def link_objects(
    paths: list[Path], entry: str, base: str, symbols: list[str], regions: list[str], retained: list[str]
) -> Linkage:
    spans = [range(*_pair(region, "..", "--region", "START..END")) for region in regions]
    externals = {}
    for symbol in symbols:
        name, _, value = symbol.partition("=")
        externals[name] = number(value, f"the value of --symbol {name}")
    objects = [obj for path in paths for obj in read_objects(bytes(read_view(path, elf.MAX_BYTES)), str(path))]
    regions_used = spans or [range(number(base, "--base"), memory.INTERLEAVED)]
    return Linkage(Resolver(objects, externals), regions_used, entry, retained)


def _pair(text: str, separator: str, flag: str, form: str) -> list[int]:
    if text.count(separator) != 1:
        raise UsageError(f'{flag} takes {form}, not "{text}"')
    return [number(part, flag) for part in text.split(separator)]


def write_linked(linkage: Linkage, output: Path, elf_path: Path | None, map_path: Path | None) -> None:
    image = linkage.image()
    first = linkage.regions[0]
    start = image.segments[0].address if image.segments else first.start
    padding = start - first.start if start in first else 0
    flat = bytes(padding) + b"".join(segment.data for segment in image.segments)
    write_output(output, [flat])
    if elf_path:
        write_output(elf_path, [write_executable(image)])
    if map_path:
        write_output(map_path, [linkage.map_text().encode()])
    symbols = len({*image.symbols, *linkage.constants()})
    show(f"base={first.start:#x} entry={image.entry:#x} bytes={len(flat)} symbols={symbols}")


def build_id(folder: Path) -> None:
    if not folder.is_dir():
        raise UsageError(f"{folder}: there is no such folder")
    digest = hashlib.sha256()
    for path in sorted(filter(Path.is_file, folder.rglob("*"))):
        for part in (bytes(path.relative_to(folder)), read_view(path)):
            digest.update(part)
            digest.update(b"\0")
    show(digest.hexdigest())

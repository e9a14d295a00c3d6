"""The commands on images and packages."""

import json
from pathlib import Path

from ipuflow.asm.listing import listing
from ipuflow.base.files import read_text, read_view
from ipuflow.cli.arguments import UsageError, number, write_output
from ipuflow.cli.display import show
from ipuflow.cli.kinds import FileKind, expect
from ipuflow.cli.objects import codelets_in
from ipuflow.elf import read as elf
from ipuflow.elf import structures
from ipuflow.elf.objects import ObjectFile, Section, Symbol
from ipuflow.formats import frames, ipuimg, manifest
from ipuflow.formats.convert import read_tiles
from ipuflow.formats.messages import naming
from ipuflow.formats.package import Package, StoredTile
from ipuflow.formats.package_file import package_of_image, read_package
from ipuflow.formats.tiles import FlatTiles
from ipuflow.target import chip, memory


def _tile_of(package: Package, path: Path, tile: int | None) -> StoredTile:
    found = next((image for image in package.tiles if tile in (None, image.physical_tile)), None)
    if found is None:
        raise UsageError(f"{path} has no physical tile {tile}; `ipuflow package-inspect` counts them")
    return found


def inspect_package(path: Path, bindings: bool, tile: int | None) -> None:
    expect(path, FileKind.PACKAGE)
    package = read_package(path)
    chosen = None if tile is None else _tile_of(package, path, tile)
    stored = sum(len(segment.data) for image in package.tiles for segment in image.segments)
    show(
        f"producer={package.compiler_version} tiles={len(package.tiles)} storedBytes={stored} "
        f"inputs={len(package.inputs)} outputs={len(package.outputs)} weights={len(package.weights)} "
        f"entries={len(package.entry_points)} calls={len(package.host_exchange.calls)}"
    )
    if bindings:
        for kind, listed in (("input", package.inputs), ("output", package.outputs), ("weight", package.weights)):
            for binding in listed:
                show(
                    f"binding kind={kind} name={json.dumps(binding.name, ensure_ascii=False)} dtype={binding.dtype} "
                    f"shape={list(binding.shape)} slices={len(binding.slices)}"
                )
    if chosen:
        show(
            f"tile={tile} entry={chosen.entry_point:#x} command={chosen.command_address:#x} "
            f"diagnostic={chosen.diagnostic_address:#x} segments={len(chosen.segments)}"
        )
        for segment in chosen.segments:
            show(
                f"segment address={segment.address:#x} memorySize={segment.memory_size} "
                f"dataBytes={len(segment.data)} flags={segment.flags:#x}"
            )


def extract_tile(path: Path, tile: int, output: Path) -> None:
    expect(path, FileKind.PACKAGE)
    image = _tile_of(read_package(path), path, tile)
    data = image.flattened()
    write_output(output, [data])
    show(f"tile={tile} base={image.base:#x} bytes={len(data)} output={output}")


def _describe(header: ipuimg.Header) -> str:
    return (
        f"tiles={header.tile_count} base={header.base:#x} entry={header.entry:#x} "
        f"imageSize={header.size} templateTile={header.template_tile}"
    )


def inspect_image(path: Path) -> None:
    expect(path, FileKind.IMAGE)
    show(f"{_describe(ipuimg.read_ipuimg(path)._header)} fileBytes={path.stat().st_size}")


def verify_image(path: Path) -> None:
    expect(path, FileKind.IMAGE)
    show(f"tiles={ipuimg.read_ipuimg(path).tile_count} imageVerify=PASS")


def _write_image(tiles: FlatTiles, source: Path, output: Path, template_tile: int = 0) -> None:
    with naming(str(source), advice=False):
        write_output(output, tiles.as_ipuimg(template_tile))
    show(f"layers={','.join(tiles.layers).replace(' ', '-')} {_describe(tiles.header(template_tile))} output={output}")


def to_ipuimg(source: Path, output: Path, template_tile: int, executable: str | None) -> None:
    _write_image(read_tiles(source, executable), source, output, template_tile)


def package_to_ipuimg(source: Path, output: Path, manifest_path: Path | None) -> None:
    expect(source, FileKind.PACKAGE)
    package = read_package(source)
    with naming(str(source), advice=False):
        tiles = FlatTiles.of_package(package)
        text = manifest.write_manifest(package.host_exchange) if manifest_path else ""
    _write_image(tiles, source, output)
    if manifest_path:
        write_output(manifest_path, [text.encode()])


def redirect(source: Path, output: Path, first: str, second: str) -> None:
    expect(source, FileKind.IMAGE)
    words = (number(first, "WORD1"), number(second, "WORD2"))
    image = ipuimg.ChipImage(read_view(source), str(source))
    tiles = FlatTiles.of_image(image)
    with naming(str(source), advice=False):
        tiles = tiles.redirected(*words)
    _write_image(tiles, source, output, image._header.template_tile)


def to_package(source: Path, manifest_path: Path | None, output: Path) -> None:
    text = read_text(manifest_path, manifest.MAX_BYTES) if manifest_path else None
    tiles = read_tiles(source)
    write_output(output, [package_of_image(tiles, text, str(manifest_path))])
    show(f"tiles={len(tiles.memory)} output={output}")


def write_frames(source: Path, first: int, count: int, output: Path) -> None:
    expect(source, FileKind.IMAGE)
    image = ipuimg.ChipImage(read_view(source), str(source))
    if not (1 <= count <= chip.ROW and 0 <= first <= image.tile_count - count):
        raise UsageError(
            f"a batch is 1 to {chip.ROW} of the {image.tile_count} tiles of {source}, not {count} from tile {first}"
        )
    with naming(str(source), advice=False):
        frames.require_loadable(chip.ROW, image.base, image.size)
    batch = frames.batch(first, [image.tile(tile) for tile in range(first, first + count)])
    write_output(output, [batch.tobytes()])
    show(f"firstTile={first} tiles={count} bytes={len(batch)} output={output}")


def disassemble(path: Path, tile: int | None, target: str | None, output: Path | None) -> None:
    expect(path, FileKind.ELF, FileKind.CODELETS, FileKind.IMAGE, FileKind.PACKAGE)
    data = read_view(path)
    if codelets := codelets_in(path, target):
        text = "\n".join(
            f"// object {index}\n{listing(elf.read_object(member, f'{path}({index})'))}"
            for index, member in enumerate(codelets.objects)
        )
    elif structures.kind_of(data) == structures.RELOCATABLE:
        text = listing(elf.read_object(bytes(data), str(path)))
    else:
        base, entry, image, names = _one_tile(path, data, tile)
        labels = {name: address for name, address in names if 0 <= address - base < len(image)} | {"_start": entry}
        symbols = [
            Symbol(name, 0, at - base, binding="global" if name == "_start" else "local") for name, at in labels.items()
        ]
        text = listing(ObjectFile(str(path), (Section(".text", image),), tuple(symbols)), base)
    if output:
        write_output(output, [text.encode()])
    else:
        show(text, end="")


def _one_tile(path: Path, data: memoryview, tile: int | None) -> tuple[int, int, bytes, list[tuple[str, int]]]:
    """Its base, its entry, its bytes, and the names of some of its addresses."""
    if structures.kind_of(data):
        return memory.LOAD_BASE, *elf.loadable_image(bytes(data), str(path)), []
    if data[: len(ipuimg.MAGIC)] == ipuimg.MAGIC:
        image = ipuimg.ChipImage(data, str(path))
        return image.base, image.entry, image.tile(tile or 0), []
    package = read_package(path)
    chosen = _tile_of(package, path, tile)
    regions = package.debug_regions
    starts = [(regions.name[row], int(regions.address[row])) for row in regions.rows_of(chosen.physical_tile)]
    names = [(name, start) for name, start in starts if package.name_of(chosen.physical_tile, start) == f"{name}+0x0"]
    return chosen.base, chosen.entry_point, chosen.flattened(), names

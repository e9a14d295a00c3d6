"""The commands on sources, objects, images and packages."""

from collections.abc import Sequence
from pathlib import Path

import click

from ipuflow.cli.commands import options

group = click.Group()

_tile = click.option("--tile", type=int, help="A physical tile.")
_target = click.option("--target", metavar="NAME", help="Of a .gp archive [default: its only one, or else ipu21].")


@group.command()
@click.argument("source", type=options.PATH)
@click.argument("rest", nargs=-1, metavar="[OUTDIR] [-- FLAGS]")
@click.option("--name", help="Of the output files [default: the source's].")
@click.option("--sdk", type=options.PATH, envvar="POPLAR_SDK_ENABLED", help="Needed only for C++.")
def kernel_compile(source: Path, rest: Sequence[str], name: str | None, sdk: Path | None) -> None:
    """Assemble a kernel, or compile C++ with the SDK, to an ELF object."""
    from ipuflow.cli import objects

    flags = list(rest)
    folder = Path(flags.pop(0) if flags and not flags[0].startswith("-") else ".")
    objects.compile_kernel(source, folder, name, sdk, flags)


@group.command()
@click.argument("folder", type=options.PATH)
def kernel_build_id(folder: Path) -> None:
    """Print a digest of all the files in a folder."""
    from ipuflow.cli import objects

    objects.build_id(folder)


@group.command()
@click.argument("file", type=options.PATH)
@_target
def object_inspect(file: Path, target: str | None) -> None:
    """Summarise an ELF object, or those of a .gp archive, as JSON."""
    from ipuflow.cli import objects

    objects.inspect_object(file, target)


@group.command()
@click.argument("files", type=options.PATH, nargs=-1, required=True, help="ELF objects and .gp archives.")
@options.output
@click.option("--entry", required=True, metavar="SYMBOL")
@click.option("--base", default="0x4c000", show_default=True, metavar="ADDRESS")
@click.option("--symbol", multiple=True, metavar="NAME=VALUE")
@click.option("--region", multiple=True, metavar="START..END", help="Instead of BASE..0x80000.")
@click.option("--retain", multiple=True, metavar="SYMBOL", help="Keep this too.")
@click.option("--elf", type=options.PATH, help="Also write an ELF executable.")
@click.option("--map", "map_file", type=options.PATH, help="Also write where everything went.")
def object_link(
    files: Sequence[Path],
    output: Path,
    entry: str,
    base: str,
    symbol: Sequence[str],
    region: Sequence[str],
    retain: Sequence[str],
    elf: Path | None,
    map_file: Path | None,
) -> None:
    """Link objects to flat bytes."""
    from ipuflow.cli import objects

    linkage = objects.link_objects(list(files), entry, base, list(symbol), list(region), list(retain))
    objects.write_linked(linkage, output, elf, map_file)


@group.command()
@click.argument("file", type=options.PATH)
@_tile
@_target
@click.option("--output", "-o", type=options.PATH)
def disassemble(file: Path, tile: int | None, target: str | None, output: Path | None) -> None:
    """List an object, a .gp archive, or one tile of an image or package, as source."""
    from ipuflow.cli import images

    images.disassemble(file, tile, target, output)


@group.command()
@click.argument("package", type=options.PATH)
@click.option("--bindings", is_flag=True)
@_tile
def package_inspect(package: Path, bindings: bool, tile: int | None) -> None:
    """Describe an .ipuexe package."""
    from ipuflow.cli import images

    images.inspect_package(package, bindings, tile)


@group.command()
@click.argument("package", type=options.PATH)
@click.argument("tile", type=int)
@options.output
def package_extract_tile(package: Path, tile: int, output: Path) -> None:
    """Write one physical tile's memory."""
    from ipuflow.cli import images

    images.extract_tile(package, tile, output)


@group.command()
@click.argument("image", type=options.PATH)
@click.argument("manifest", type=options.PATH)
@options.output
def package_import_ipuimg(image: Path, manifest: Path, output: Path) -> None:
    """Make a package from an IPUIMG and an .ipuhsp manifest."""
    from ipuflow.cli import images

    images.to_package(image, manifest, output)


@group.command()
@click.argument("folder", type=options.PATH)
@options.output
def package_elf_directory(folder: Path, output: Path) -> None:
    """Make a package, with no calls, from a folder of t_N.elf files."""
    from ipuflow.cli import images

    images.to_package(folder, None, output)


@group.command()
@click.argument("package", type=options.PATH)
@click.argument("output", type=options.PATH)
@click.option("--manifest", type=options.PATH, help="Also write its calls.")
def package_to_ipuimg(package: Path, output: Path, manifest: Path | None) -> None:
    """Write a package's tiles as an IPUIMG."""
    from ipuflow.cli import images

    images.package_to_ipuimg(package, output, manifest)


@group.command()
@click.argument("source", type=options.PATH)
@click.argument("output", type=options.PATH)
@click.argument("template_tile", type=int, default=0)
@click.option("--executable", metavar="NAME", help="One of several in a POPEF file.")
def popef_to_ipuimg(source: Path, output: Path, template_tile: int, executable: str | None) -> None:
    """Convert a POPEF file, a Poplar executable, or a folder or archive of tile ELFs."""
    from ipuflow.cli import images

    images.to_ipuimg(source, output, template_tile, executable)


@group.command()
@click.argument("image", type=options.PATH)
def image_inspect(image: Path) -> None:
    """Describe an IPUIMG."""
    from ipuflow.cli import images

    images.inspect_image(image)


@group.command()
@click.argument("image", type=options.PATH)
def image_verify(image: Path) -> None:
    """Check every tile of an IPUIMG."""
    from ipuflow.cli import images

    images.verify_image(image)


@group.command()
@click.argument("source", type=options.PATH)
@click.argument("output", type=options.PATH)
@click.argument("word1")
@click.argument("word2")
def image_redirect(source: Path, output: Path, word1: str, word2: str) -> None:
    """Make each tile start where two signature words follow each other."""
    from ipuflow.cli import images

    images.redirect(source, output, word1, word2)


@group.command()
@click.argument("image", type=options.PATH)
@click.argument("first_tile", type=int)
@click.argument("tile_count", type=int)
@click.argument("output", type=options.PATH)
def bootloader_frames(image: Path, first_tile: int, tile_count: int, output: Path) -> None:
    """Write one batch of boot frames."""
    from ipuflow.cli import images

    images.write_frames(image, first_tile, tile_count, output)

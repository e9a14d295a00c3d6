"""The commands on sources, objects, images and packages."""

from pathlib import Path
from typing import Annotated

import typer

from ipuflow.cli.commands.options import OutputOption

app = typer.Typer()

TileOption = Annotated[int | None, typer.Option(help="A physical tile.")]


@app.command()
def kernel_compile(
    source: Path,
    rest: Annotated[list[str] | None, typer.Argument(metavar="[OUTDIR] [-- FLAGS]")] = None,
    name: Annotated[str | None, typer.Option(help="Of the output files [default: the source's].")] = None,
    sdk: Annotated[Path | None, typer.Option(envvar="POPLAR_SDK_ENABLED", help="Needed only for C++.")] = None,
) -> None:
    """Assemble a kernel, or compile C++ with the SDK, to an ELF object."""
    from ipuflow.cli import objects

    flags = list(rest or [])
    folder = Path(flags.pop(0) if flags and not flags[0].startswith("-") else ".")
    objects.compile_kernel(source, folder, name, sdk, flags)


@app.command()
def kernel_build_id(folder: Path) -> None:
    """Print a digest of all the files in a folder."""
    from ipuflow.cli import objects

    objects.build_id(folder)


@app.command()
def object_inspect(file: Path) -> None:
    """Summarise an ELF object as JSON."""
    from ipuflow.cli import objects

    objects.inspect_object(file)


@app.command()
def object_link(
    files: Annotated[list[Path], typer.Argument(help="ELF objects and .gp archives.")],
    output: OutputOption,
    entry: Annotated[str, typer.Option(metavar="SYMBOL")],
    base: Annotated[str, typer.Option(metavar="ADDRESS")] = "0x4c000",
    symbol: Annotated[list[str] | None, typer.Option(metavar="NAME=VALUE")] = None,
    region: Annotated[list[str] | None, typer.Option(metavar="START..END", help="Instead of BASE..0x80000.")] = None,
    retain: Annotated[list[str] | None, typer.Option(metavar="SYMBOL", help="Keep this too.")] = None,
    elf: Annotated[Path | None, typer.Option(help="Also write an ELF executable.")] = None,
    map_file: Annotated[Path | None, typer.Option("--map", help="Also write where everything went.")] = None,
) -> None:
    """Link objects to flat bytes."""
    from ipuflow.cli import objects

    linkage = objects.link_objects(files, entry, base, symbol or [], region or [], retain or [])
    objects.write_linked(linkage, output, elf, map_file)


@app.command()
def disassemble(
    file: Path, tile: TileOption = None, output: Annotated[Path | None, typer.Option("--output", "-o")] = None
) -> None:
    """List an object, or one tile of an image or package, as source."""
    from ipuflow.cli import images

    images.disassemble(file, tile, output)


@app.command()
def package_inspect(
    package: Path, bindings: Annotated[bool, typer.Option("--bindings")] = False, tile: TileOption = None
) -> None:
    """Describe an .ipuexe package."""
    from ipuflow.cli import images

    images.inspect_package(package, bindings, tile)


@app.command()
def package_extract_tile(package: Path, tile: int, output: OutputOption) -> None:
    """Write one physical tile's memory."""
    from ipuflow.cli import images

    images.extract_tile(package, tile, output)


@app.command()
def package_import_ipuimg(image: Path, manifest: Path, output: OutputOption) -> None:
    """Make a package from an IPUIMG and an .ipuhsp manifest."""
    from ipuflow.cli import images

    images.to_package(image, manifest, output)


@app.command()
def package_elf_directory(folder: Path, output: OutputOption) -> None:
    """Make a package, with no calls, from a folder of t_N.elf files."""
    from ipuflow.cli import images

    images.to_package(folder, None, output)


@app.command()
def package_to_ipuimg(
    package: Path, output: Path, manifest: Annotated[Path | None, typer.Option(help="Also write its calls.")] = None
) -> None:
    """Write a package's tiles as an IPUIMG."""
    from ipuflow.cli import images

    images.package_to_ipuimg(package, output, manifest)


@app.command()
def popef_to_ipuimg(
    source: Path,
    output: Path,
    template_tile: Annotated[int, typer.Argument()] = 0,
    executable: Annotated[str | None, typer.Option(metavar="NAME", help="One of several in a POPEF file.")] = None,
) -> None:
    """Convert a POPEF file, a Poplar executable, or a folder or archive of tile ELFs."""
    from ipuflow.cli import images

    images.to_ipuimg(source, output, template_tile, executable)


@app.command()
def image_inspect(image: Path) -> None:
    """Describe an IPUIMG."""
    from ipuflow.cli import images

    images.inspect_image(image)


@app.command()
def image_verify(image: Path) -> None:
    """Check every tile of an IPUIMG."""
    from ipuflow.cli import images

    images.verify_image(image)


@app.command()
def image_redirect(source: Path, output: Path, word1: str, word2: str) -> None:
    """Make each tile start where two signature words follow each other."""
    from ipuflow.cli import images

    images.redirect(source, output, word1, word2)


@app.command()
def bootloader_frames(image: Path, first_tile: int, tile_count: int, output: Path) -> None:
    """Write one batch of boot frames."""
    from ipuflow.cli import images

    images.write_frames(image, first_tile, tile_count, output)

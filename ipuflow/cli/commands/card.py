"""The commands that drive a card."""

from collections.abc import Sequence
from pathlib import Path

import click

from ipuflow.cli.commands import options

group = click.Group()

_bootloader = click.argument("bootloader", help="The tile bootloader's ELF file, or - for the SDK's, or on sim none.")
_config = click.argument("config", help="An IPUCFG1 file, or - for $IPU_CONFIG, or on sim none.")


@group.command()
@options.card
def device_probe(device: str) -> None:
    """Attach to a card, and reset it."""
    from ipuflow.session import booting

    booting.probe(device)
    print("deviceProbe=PASS")


@group.command()
@options.card
@options.sdk
@click.option("--bootloader", type=options.PATH, metavar="FILE", help="The tile bootloader [default: the SDK's].")
@click.option("--config", type=options.PATH, metavar="FILE", help="An IPUCFG1 file [default, on a card: $IPU_CONFIG].")
@click.option(
    "--output",
    "-o",
    type=options.PATH,
    default="ipuflow-selftest.json",
    show_default=True,
    help="The file to attach to a bug report.",
)
@options.as_json
def device_selftest(
    device: str, sdk: Path | None, bootloader: Path | None, config: Path | None, output: Path, as_json: bool
) -> None:
    """Test a card, from the safest step to the boldest, and find its matrix flags."""
    from ipuflow.cli import selftest

    selftest.run(device, sdk, bootloader, config, output, as_json)


@group.command()
@click.argument("package", type=options.PATH, help="An .ipuexe package or an IPUIMG.")
@_bootloader
@_config
@click.option(
    "--final-mark", type=click.IntRange(min=0), default=0, show_default=True, help="0 stands for the package's own."
)
@options.card
@options.sdk
def load(package: Path, bootloader: str, config: str, final_mark: int, device: str, sdk: Path | None) -> None:
    """Reset, configure and load a card, without starting the program."""
    from ipuflow.cli import card

    card.load(card.named(device, sdk, bootloader, config), package, final_mark)


@group.command()
@click.argument("package", type=options.PATH, help="An .ipuexe package.")
@_bootloader
@_config
@click.argument("calls", nargs=-1, required=True, help="The names of the calls to make.")
@click.option("--input", "inputs", multiple=True, metavar="CALL=PATH")
@click.option("--output", "outputs", multiple=True, metavar="CALL=PATH")
@click.option("--sdk-image", is_flag=True, help="The package's calls came from a manifest: count them as the SDK does.")
@options.timeout
@options.card
@options.sdk
def host_run(
    package: Path,
    bootloader: str,
    config: str,
    calls: Sequence[str],
    inputs: Sequence[str],
    outputs: Sequence[str],
    sdk_image: bool,
    timeout: float | None,
    device: str,
    sdk: Path | None,
) -> None:
    """Load and start a package, and make its calls in order, with raw bytes."""
    from ipuflow.cli import card

    where = card.named(device, sdk, bootloader, config, timeout)
    requests = card.by_name(list(calls), list(inputs), list(outputs))
    card.make_calls(where, package, None, requests, sdk_image)
    print(f"calls={len(requests)} hostRun=PASS")


@group.command()
@click.argument("image", type=options.PATH, help="An .ipuexe package or an IPUIMG.")
@_bootloader
@_config
@click.argument("manifest", type=options.PATH, help="An .ipuhsp file.")
@click.argument("calls", nargs=-1, required=True, metavar="(CALL INPUT OUTPUT)...", help="- stands for no file.")
@options.timeout
@options.card
@options.sdk
def host_exchange(
    image: Path,
    bootloader: str,
    config: str,
    manifest: Path,
    calls: Sequence[str],
    timeout: float | None,
    device: str,
    sdk: Path | None,
) -> None:
    """Load and start an image, and make the calls of a manifest in order."""
    from ipuflow.cli import card

    where = card.named(device, sdk, bootloader, config, timeout)
    requests = card.in_threes(list(calls))
    card.make_calls(where, image, manifest, requests, ahead=True)
    print(f"calls={len(requests)} hostExchange=PASS")


@group.command()
@click.argument("image", type=options.PATH, help="An .ipuexe package or an IPUIMG.")
@_bootloader
@_config
@click.argument("final_mark", help="23, or 0.")
@click.argument("tile", help="A physical tile.")
@click.argument("address")
@click.argument("expected")
@options.timeout
@options.card
@options.sdk
def load_bare_result(
    image: Path,
    bootloader: str,
    config: str,
    final_mark: str,
    tile: str,
    address: str,
    expected: str,
    timeout: float | None,
    device: str,
    sdk: Path | None,
) -> None:
    """Load and start an image, and compare a word of one tile, read through the debug interface."""
    from ipuflow.cli import card

    where = card.named(device, sdk, bootloader, config, timeout)
    card.bare_result(where, image, (final_mark, tile, address, expected))

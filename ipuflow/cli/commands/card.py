"""The commands that drive a card."""

from pathlib import Path
from typing import Annotated

import typer

from ipuflow.cli.commands.options import DeviceOption, SdkOption, TimeoutOption

app = typer.Typer()

_FIRST_CARD = "/dev/ipu0"
ImageArgument = Annotated[Path, typer.Argument(help="An .ipuexe package or an IPUIMG.")]
BootloaderArgument = Annotated[
    str, typer.Argument(help="The tile bootloader's ELF file, or - for the SDK's, or on sim none.")
]
ConfigArgument = Annotated[str, typer.Argument(help="An IPUCFG1 file, or - for $IPU_CONFIG, or on sim none.")]


@app.command()
def device_probe(device: DeviceOption = _FIRST_CARD) -> None:
    """Attach to a card, and reset it."""
    from ipuflow.session import devices

    devices.probe(device)
    print("deviceProbe=PASS")


@app.command()
def load(
    package: ImageArgument,
    bootloader: BootloaderArgument,
    config: ConfigArgument,
    final_mark: Annotated[int, typer.Option(min=0, help="0 stands for the package's own.")] = 0,
    device: DeviceOption = _FIRST_CARD,
    sdk: SdkOption = None,
) -> None:
    """Reset, configure and load a card, without starting the program."""
    from ipuflow.cli import card

    card.load(card.named(device, sdk, bootloader, config), package, final_mark)


@app.command()
def host_run(
    package: Annotated[Path, typer.Argument(help="An .ipuexe package.")],
    bootloader: BootloaderArgument,
    config: ConfigArgument,
    calls: Annotated[list[str], typer.Argument(help="The names of the calls to make.")],
    inputs: Annotated[list[str] | None, typer.Option("--input", metavar="CALL=PATH")] = None,
    outputs: Annotated[list[str] | None, typer.Option("--output", metavar="CALL=PATH")] = None,
    sdk_image: Annotated[
        bool, typer.Option("--sdk-image", help="The package's calls came from a manifest: count them as the SDK does.")
    ] = False,
    timeout: TimeoutOption = None,
    device: DeviceOption = _FIRST_CARD,
    sdk: SdkOption = None,
) -> None:
    """Load and start a package, and make its calls in order, with raw bytes."""
    from ipuflow.cli import card

    where = card.named(device, sdk, bootloader, config, timeout)
    requests = card.by_name(calls, inputs or [], outputs or [])
    card.make_calls(where, package, None, requests, sdk_image)
    print(f"calls={len(requests)} hostRun=PASS")


@app.command()
def host_exchange(
    image: ImageArgument,
    bootloader: BootloaderArgument,
    config: ConfigArgument,
    manifest: Annotated[Path, typer.Argument(help="An .ipuhsp file.")],
    calls: Annotated[list[str], typer.Argument(metavar="(CALL INPUT OUTPUT)...", help="- stands for no file.")],
    timeout: TimeoutOption = None,
    device: DeviceOption = _FIRST_CARD,
    sdk: SdkOption = None,
) -> None:
    """Load and start an image, and make the calls of a manifest in order."""
    from ipuflow.cli import card

    where = card.named(device, sdk, bootloader, config, timeout)
    requests = card.in_threes(calls)
    card.make_calls(where, image, manifest, requests, ahead=True)
    print(f"calls={len(requests)} hostExchange=PASS")


@app.command()
def load_bare_result(
    image: ImageArgument,
    bootloader: BootloaderArgument,
    config: ConfigArgument,
    final_mark: Annotated[str, typer.Argument(help="23, or 0.")],
    tile: Annotated[str, typer.Argument(help="A physical tile.")],
    address: str,
    expected: str,
    timeout: TimeoutOption = None,
    device: DeviceOption = _FIRST_CARD,
    sdk: SdkOption = None,
) -> None:
    """Load and start an image, and compare a word of one tile, read through the debug interface."""
    from ipuflow.cli import card

    where = card.named(device, sdk, bootloader, config, timeout)
    card.bare_result(where, image, (final_mark, tile, address, expected))

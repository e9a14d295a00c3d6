"""The commands that drive a card, and their arguments. Those that ipu-stack has keep its names and output."""

from pathlib import Path
from typing import Annotated

import typer

from ipuflow.cli.arguments import reporting

app = typer.Typer()

_FIRST_CARD = "/dev/ipu0"
DeviceOption = Annotated[str, typer.Option("--device", metavar="sim|/dev/ipuN", help="The simulator, or a card.")]
SdkOption = Annotated[
    Path | None,
    typer.Option(
        "--sdk", metavar="DIR", help="For the bootloader and matrix flags [default, on a card: $POPLAR_SDK_ENABLED]."
    ),
]
Image = Annotated[Path, typer.Argument(help="An .ipuexe package or an IPUIMG.")]
Bootloader = Annotated[str, typer.Argument(help="The tile bootloader's ELF file, or - for the SDK's, or on sim none.")]
Config = Annotated[str, typer.Argument(help="An IPUCFG1 file, or - for $IPU_CONFIG, or on sim none.")]
Timeout = Annotated[
    float | None,
    typer.Option(metavar="SECONDS", help="How long the program may compute at a stretch, in the card's time."),
]


@app.command()
def device_probe(device: DeviceOption = _FIRST_CARD) -> None:
    """Attach to a card, and reset it."""
    with reporting():
        from ipuflow.session import devices

        devices.probe(device)
        print("deviceProbe=PASS")


@app.command()
def load(
    package: Image,
    bootloader: Bootloader,
    config: Config,
    final_mark: Annotated[int, typer.Option(min=0, help="0 stands for the package's own.")] = 0,
    device: DeviceOption = _FIRST_CARD,
    sdk: SdkOption = None,
) -> None:
    """Reset, configure and load a card, without starting the program."""
    with reporting():
        from ipuflow.cli.card import card

        card.load(card.named(device, sdk, bootloader, config), package, final_mark)


@app.command()
def host_run(
    package: Annotated[Path, typer.Argument(help="An .ipuexe package.")],
    bootloader: Bootloader,
    config: Config,
    calls: Annotated[list[str], typer.Argument(help="The names of the calls to make.")],
    inputs: Annotated[list[str] | None, typer.Option("--input", metavar="CALL=PATH")] = None,
    outputs: Annotated[list[str] | None, typer.Option("--output", metavar="CALL=PATH")] = None,
    sdk_image: Annotated[
        bool, typer.Option("--sdk-image", help="The package's calls came from a manifest: count them as the SDK does.")
    ] = False,
    timeout: Timeout = None,
    device: DeviceOption = _FIRST_CARD,
    sdk: SdkOption = None,
) -> None:
    """Load and start a package, and make its calls in order, with raw bytes."""
    with reporting():
        from ipuflow.cli.card import card

        where = card.named(device, sdk, bootloader, config, timeout)
        requests = card.by_name(calls, inputs or [], outputs or [])
        card.make_calls(where, package, None, requests, sdk_image)
        print(f"calls={len(requests)} hostRun=PASS")


@app.command()
def host_exchange(
    image: Image,
    bootloader: Bootloader,
    config: Config,
    manifest: Annotated[Path, typer.Argument(help="An .ipuhsp file.")],
    calls: Annotated[list[str], typer.Argument(metavar="(CALL INPUT OUTPUT)...", help="- stands for no file.")],
    timeout: Timeout = None,
    device: DeviceOption = _FIRST_CARD,
    sdk: SdkOption = None,
) -> None:
    """Load and start an image, and make the calls of a manifest in order."""
    with reporting():
        from ipuflow.cli.card import card

        where = card.named(device, sdk, bootloader, config, timeout)
        requests = card.in_threes(calls)
        card.make_calls(where, image, manifest, requests, True)
        print(f"calls={len(requests)} hostExchange=PASS")


@app.command()
def load_bare_result(
    image: Image,
    bootloader: Bootloader,
    config: Config,
    final_mark: Annotated[str, typer.Argument(help="23, or 0.")],
    tile: Annotated[str, typer.Argument(help="A physical tile.")],
    address: str,
    expected: str,
    timeout: Timeout = None,
    device: DeviceOption = _FIRST_CARD,
    sdk: SdkOption = None,
) -> None:
    """Load and start an image, and compare a word of one tile, read through the debug interface."""
    with reporting():
        from ipuflow.cli.card import card

        where = card.named(device, sdk, bootloader, config, timeout)
        card.bare_result(where, image, (final_mark, tile, address, expected))

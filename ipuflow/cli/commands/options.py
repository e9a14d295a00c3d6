"""The options that commands of several groups take."""

from pathlib import Path
from typing import Annotated

import typer

AsJson = Annotated[bool, typer.Option("--json", help="Print only a JSON object on standard output.")]
OutputOption = Annotated[Path, typer.Option("--output", "-o")]
CacheOption = Annotated[
    str | None,
    typer.Option(
        "--cache", metavar="URL", help="A folder or fsspec URL [default: $IPUFLOW_CACHE, or the user's cache folder]."
    ),
]
DeviceOption = Annotated[str, typer.Option("--device", metavar="sim|/dev/ipuN", help="The simulator, or a card.")]
SdkOption = Annotated[
    Path | None,
    typer.Option(
        "--sdk", metavar="DIR", help="For the bootloader and matrix flags [default, on a card: $POPLAR_SDK_ENABLED]."
    ),
]
TimeoutOption = Annotated[
    float | None,
    typer.Option(metavar="SECONDS", help="How long the program may compute at a stretch, in the card's time."),
]

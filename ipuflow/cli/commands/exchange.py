"""The command that shows exchange rows."""

from typing import Annotated

import typer

app = typer.Typer()


@app.command()
def exchange_plan(
    sender: Annotated[int, typer.Argument(help="A logical tile.")],
    receivers: Annotated[str, typer.Argument(help="Logical tiles, such as 1286, or 0,2,100-131.")],
    count: Annotated[int, typer.Argument(help="Of 32-bit words.")],
    method: Annotated[str | None, typer.Option(metavar="NAME", help="multicast, serialized or tree.")] = None,
    paired: Annotated[bool, typer.Option("--paired", help="Use 64-bit items where that is faster.")] = False,
    source: Annotated[str | None, typer.Option(metavar="ADDRESS", help="[default: 0x50000]")] = None,
    destination: Annotated[str | None, typer.Option(metavar="ADDRESS", help="[default: 0x80000]")] = None,
) -> None:
    """Print the rows of a transfer, disassembled, with their timeline."""
    from ipuflow.cli import rows

    rows.show_plan(sender, rows.tiles_in(receivers), count, method, paired, source, destination)

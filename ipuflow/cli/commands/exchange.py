"""The command that shows exchange rows."""

import click

group = click.Group()


@group.command()
@click.argument("sender", type=int, help="A logical tile.")
@click.argument("receivers", help="Logical tiles, such as 1286, or 0,2,100-131.")
@click.argument("count", type=int, help="Of 32-bit words.")
@click.option("--method", metavar="NAME", help="multicast, serialized or tree.")
@click.option("--paired", is_flag=True, help="Use 64-bit items where that is faster.")
@click.option("--source", metavar="ADDRESS", help="[default: 0x50000]")
@click.option("--destination", metavar="ADDRESS", help="[default: 0x80000]")
def exchange_plan(
    sender: int,
    receivers: str,
    count: int,
    method: str | None,
    paired: bool,
    source: str | None,
    destination: str | None,
) -> None:
    """Print the rows of a transfer, disassembled, with their timeline."""
    from ipuflow.cli import rows

    rows.show_plan(sender, rows.tiles_in(receivers), count, method, paired, source, destination)

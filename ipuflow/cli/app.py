"""The `ipuflow` command, put together from its groups of commands."""

import gc
from typing import Any

import click

from ipuflow.base.process import tune_allocation
from ipuflow.cli.commands import cache, card, exchange, files, generate, profile, run
from ipuflow.cli.reporting import reporting


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        """Have the list of commands wrap a long summary, which it would otherwise cut short."""
        if (command := super().get_command(ctx, cmd_name)) and command.help:
            command.short_help = command.help.partition("\n\n")[0]
        return command

    def invoke(self, ctx: click.Context) -> Any:
        with reporting():
            return super().invoke(ctx)

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        if args[0].endswith((".py", ".ipuexe", ".ipucards", ".onnx")):
            ctx.fail(f"{args[0]} is not a command. Did you mean: ipuflow run {args[0]}")
        return super().resolve_command(ctx, args)


@click.group(cls=_Commands)
@click.version_option(package_name="ipuflow", message="ipuflow %(version)s")
def app() -> None:
    """Compile and run programs for the Graphcore IPU21."""


for _module in (run, generate, card, exchange, files, profile):
    app.commands.update(_module.group.commands)
app.add_command(_Commands("cache", cache.group.commands, help="Look after the build cache."))


def main() -> None:
    tune_allocation()
    try:
        app(prog_name="ipuflow")
    finally:
        gc.freeze()  # so that the exit does not search for cycles

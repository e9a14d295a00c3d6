"""The `ipuflow` command, put together from its groups of commands."""

import gc
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from ipuflow.cli.commands import cache, card, exchange, files, profile, run
from ipuflow.cli.reporting import reporting


class _Commands(TyperGroup):
    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        """Have the list of commands wrap a long summary, which it would otherwise cut short."""
        if (command := super().get_command(ctx, cmd_name)) and command.help:
            command.short_help = command.help.partition("\n\n")[0]
        return command

    def invoke(self, ctx: Any) -> Any:
        with reporting():
            return super().invoke(ctx)

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        if args[0].endswith((".py", ".ipuexe", ".onnx")):
            ctx.fail(f"{args[0]} is not a command. Did you mean: ipuflow run {args[0]}")
        return super().resolve_command(ctx, args)


app = typer.Typer(
    cls=_Commands,
    help="Compile and run programs for the Graphcore IPU21.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for _group in (run, card, exchange, files, profile):
    app.add_typer(_group.app)
app.add_typer(cache.app, name="cache", cls=_Commands, help="Look after the build cache.", no_args_is_help=True)


def _print_version(is_asked_for: bool) -> None:
    if is_asked_for:
        from importlib import metadata

        print(f"ipuflow {metadata.version('ipuflow')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


def main() -> None:
    gc.set_threshold(10_000)  # the default makes a tenth of start-up a search for cycles that are not there
    try:
        app(prog_name="ipuflow")
    finally:
        gc.freeze()  # and the same of the exit

"""The `ipuflow` command, put together from its groups of commands."""

import gc
import sys
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from ipuflow.cli.commands import cache, card, exchange, files, profile, run
from ipuflow.cli.reporting import reporting

_ALLOCATIONS_BETWEEN_COLLECTIONS = 200_000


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


def _print_version(is_asked_for: bool) -> None:
    if is_asked_for:
        from importlib import metadata

        print(f"ipuflow {metadata.version('ipuflow')}")
        raise typer.Exit


def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


def _application(*groups: typer.Typer) -> typer.Typer:
    application = typer.Typer(
        cls=_Commands,
        callback=_options,
        help="Compile and run programs for the Graphcore IPU21.",
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
    )
    for group in groups:
        application.add_typer(group)
    return application


app = _application(run.app, card.app, exchange.app, files.app, profile.app)
app.add_typer(cache.app, name="cache", cls=_Commands, help="Look after the build cache.", no_args_is_help=True)


def main() -> None:
    # The default makes a tenth of start-up a search for cycles that are not there.
    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
    # Typer prepares every command that it is given, which would be a twentieth of a run that changes nothing.
    chosen = _application(run.app) if sys.argv[1:2] == ["run"] else app
    try:
        chosen(prog_name="ipuflow")
    finally:
        gc.freeze()  # so that the exit does not search either

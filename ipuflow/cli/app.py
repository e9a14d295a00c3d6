"""The commands and their arguments. Each imports what it needs when it runs, so that `--help` is quick."""

import functools
import gc
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from ipuflow.cli.arguments import UsageError, chosen_device, reporting
from ipuflow.cli.card import commands as card_commands
from ipuflow.cli.exchange import commands as exchange_commands
from ipuflow.cli.files import commands as file_commands
from ipuflow.cli.profile import commands as profile_commands


class _Commands(TyperGroup):
    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        """Its summary is wrapped, where it would be cut short."""
        if (command := super().get_command(ctx, cmd_name)) and command.help:
            command.short_help = command.help.partition("\n\n")[0]
        return command

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        if args[0].endswith((".py", ".ipuexe", ".onnx")):
            ctx.fail(f"{args[0]} is not a command. Did you mean: ipuflow run {args[0]}")
        return super().resolve_command(ctx, args)


_SETTINGS: dict[str, Any] = {
    "cls": _Commands,
    "no_args_is_help": True,
    "add_completion": False,
    "rich_markup_mode": None,
}
app = typer.Typer(help="Compile and run programs for the Graphcore IPU21.", pretty_exceptions_enable=False, **_SETTINGS)
cache_app = typer.Typer(help="Look after the build cache.", **_SETTINGS)
app.add_typer(card_commands.app)
app.add_typer(exchange_commands.app)
app.add_typer(file_commands.app)
app.add_typer(profile_commands.app)
app.add_typer(cache_app, name="cache")

FileArgument = Annotated[Path, typer.Argument(metavar="FILE", help="A Python file that defines `pipeline`.")]
CacheOption = Annotated[
    str | None,
    typer.Option(
        "--cache", metavar="URL", help="A folder or fsspec URL [default: $IPUFLOW_CACHE, or the user's cache folder]."
    ),
]
TeamCacheOption = Annotated[
    str | None,
    typer.Option("--team-cache", metavar="URL", help="A read-only cache beneath it [default: $IPUFLOW_TEAM_CACHE]."),
]
SetOption = Annotated[list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="Set an ipu.option.")]
UntilOption = Annotated[str | None, typer.Option("--until", metavar="STAGE", help="Stop after this stage.")]
NoCheckOption = Annotated[bool, typer.Option("--no-check", help="Do not compare the outputs with NumPy's.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print only a JSON object on standard output.")]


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


@app.command()
def run(
    file: Annotated[
        Path,
        typer.Argument(
            metavar="FILE", help="A Python file that defines `pipeline`, a .onnx model or a .ipuexe package."
        ),
    ],
    arrays: Annotated[list[str] | None, typer.Argument(help="The same as --input.")] = None,
    inputs: Annotated[
        list[str] | None,
        typer.Option(
            "--input", "--inputs", metavar="[NAME=]FILE", help="A model's or a package's inputs, as .npy or .npz."
        ),
    ] = None,
    parameters: Annotated[
        list[str] | None,
        typer.Option(
            "--parameters",
            "--parameter",
            metavar="[NAME=]FILE",
            help="A package's parameters, likewise [default: parameters.npz beside it].",
        ),
    ] = None,
    entry: Annotated[str | None, typer.Option(metavar="NAME", help="Which entry point of a package to run.")] = None,
    shapes: Annotated[
        list[str] | None, typer.Option("--shape", metavar="NAME=1,128", help="Fix the dynamic axes of a model's input.")
    ] = None,
    dtype: Annotated[
        str | None, typer.Option(metavar="TYPE", help="A model's floats: float16 (the default) or float32.")
    ] = None,
    cache: CacheOption = None,
    team_cache: TeamCacheOption = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write the outputs, package and profile here.")
    ] = None,
    settings: SetOption = None,
    until: UntilOption = None,
    scheduler: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="threads (the default), processes, sync, or a Dask scheduler's address."),
    ] = None,
    device: card_commands.DeviceOption = "sim",
    sdk: card_commands.SdkOption = None,
    bootloader: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A card's tile bootloader [default: the SDK's].")
    ] = None,
    config: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A card's IPUCFG1 capture [default: $IPU_CONFIG].")
    ] = None,
    timeout: card_commands.Timeout = None,
    checkpoints: Annotated[
        bool, typer.Option("--checkpoints", help="Check every operator's result, and name the first that is wrong.")
    ] = False,
    tolerance: Annotated[
        float | None, typer.Option(metavar="X", help="Of --checkpoints: an RMS error, over the reference's RMS.")
    ] = None,
    no_check: NoCheckOption = False,
    as_json: JsonOption = False,
) -> None:
    """Build what has changed, run it, and check the outputs against NumPy."""
    with reporting():
        from ipuflow.cli.kinds import Kind, kind_of
        from ipuflow.session import devices

        inputs, kind = [*(arrays or []), *(inputs or [])], kind_of(file)
        kind = kind or (Kind.MODEL if file.suffix.lower() == ".onnx" else None)  # so that its reader says it is missing
        if (shapes or dtype) and kind != Kind.MODEL:
            raise UsageError(f"{file} has its own shapes and dtypes; --shape and --dtype are for a .onnx model")
        if tolerance is not None and not (checkpoints and tolerance >= 0):
            raise UsageError("--tolerance goes with --checkpoints, and is at least 0")
        if checkpoints and (out or until or no_check or kind == Kind.PACKAGE):
            raise UsageError("--checkpoints only checks a graph; give it no package, --out, --until or --no-check")
        with devices.using(chosen_device(device, sdk, bootloader, config, timeout)):
            if kind == Kind.PACKAGE:
                from ipuflow.cli.run.saved import run_package

                if settings or until:
                    raise UsageError(f"{file} is built already, so --set and --until do not apply; leave them off")
                return run_package(file, entry, inputs, parameters or [], out, as_json)
            from ipuflow.cli.run.models import model_pipeline
            from ipuflow.cli.run.run import check_operators, run_file
            from ipuflow.cli.run.script import open_script

            if entry:
                raise UsageError(f"--entry is for a saved package; in {file}, call session.run from a drive function")
            model = functools.partial(model_pipeline, file, inputs, shapes or [], dtype) if kind == Kind.MODEL else None
            if model and parameters:
                raise UsageError(f"{file} holds its own weights; leave --parameters off")
            if (inputs or parameters) and not model:
                raise UsageError(f"{file} names its own arrays; to set one of its options, use --set NAME=VALUE")
            with open_script(file, cache, team_cache, scheduler, settings or [], as_json, model) as script:
                if checkpoints:
                    passed = check_operators(script, tolerance, as_json)
                else:
                    passed = run_file(script, until, not no_check, out, as_json)
    raise typer.Exit(0 if passed else 1)


@app.command()
def explain(
    file: FileArgument,
    cache: CacheOption = None,
    team_cache: TeamCacheOption = None,
    settings: SetOption = None,
    until: UntilOption = None,
    no_check: NoCheckOption = False,
    graph: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Draw the stages, as .svg or as Graphviz .dot.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Say which stages will or may run, and which input of each has changed."""
    with reporting():
        from ipuflow.cli.run.explain import explain_file
        from ipuflow.cli.run.script import open_script

        with open_script(file, cache, team_cache, None, settings or [], as_json) as script:
            explain_file(script, until, not no_check, graph, as_json)


@cache_app.command("ls")
def list_cache(cache: CacheOption = None, as_json: JsonOption = False) -> None:
    """Show what the cache holds, by stage."""
    with reporting():
        from ipuflow.cli import cache as upkeep

        upkeep.list_entries(cache, as_json)


@cache_app.command()
def verify(cache: CacheOption = None) -> None:
    """Check every entry against its digests, and drop those that are damaged."""
    with reporting():
        from ipuflow.cli import cache as upkeep

        is_sound = upkeep.verify(cache)
    raise typer.Exit(0 if is_sound else 1)


@cache_app.command("gc")
def collect(
    cache: CacheOption = None,
    max_size: Annotated[str | None, typer.Option(metavar="SIZE", help="Shrink to this, such as 500MB or 2GiB.")] = None,
) -> None:
    """Delete what no entry uses, and the least recently used entries beyond --max-size."""
    with reporting():
        from ipuflow.cli import cache as upkeep

        upkeep.collect(cache, max_size)


def main() -> None:
    gc.set_threshold(10_000)  # the default makes a tenth of start-up a search for cycles that are not there
    try:
        app(prog_name="ipuflow")
    finally:
        gc.freeze()  # and the same of the exit

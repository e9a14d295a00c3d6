"""`ipuflow run` and `ipuflow explain`."""

import functools
from pathlib import Path
from typing import Annotated

import typer

from ipuflow.cli.arguments import UsageError, chosen_device
from ipuflow.cli.commands.options import AsJson, CacheOption, DeviceOption, SdkOption, TimeoutOption

app = typer.Typer()

TeamCacheOption = Annotated[
    str | None,
    typer.Option("--team-cache", metavar="URL", help="A read-only cache beneath it [default: $IPUFLOW_TEAM_CACHE]."),
]
SetOption = Annotated[list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="Set an ipu.option.")]
UntilOption = Annotated[str | None, typer.Option("--until", metavar="STAGE", help="Stop after this stage.")]
SeedOption = Annotated[
    int | None,
    typer.Option("--seed", metavar="N", help="Of the tiles' random numbers [default: 0, but fresh for a package]."),
]
NoCheckOption = Annotated[bool, typer.Option("--no-check", help="Do not compare the outputs with NumPy's.")]


@app.command("explain", help="Say what has changed and what `run` would redo, given the same arguments.")
@app.command("run", help="Build what has changed, run it, and check the outputs against NumPy.")
def run_or_explain(
    context: typer.Context,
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
        str | None,
        typer.Option(metavar="TYPE", help="A model's floats: float16 (mixed) or float32 [default: its own]."),
    ] = None,
    partials: Annotated[
        str | None, typer.Option(metavar="TYPE", help="The sums in a model's float16 products [default: float32].")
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
        typer.Option(
            metavar="NAME", help="auto (the default), threads, processes, sync, or a Dask scheduler's address."
        ),
    ] = None,
    verify_hits: Annotated[
        bool, typer.Option("--verify-hits", help="Make again all that is cached, and fail if any of it differs.")
    ] = False,
    device: DeviceOption = "sim",
    sdk: SdkOption = None,
    bootloader: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A card's tile bootloader [default: the SDK's].")
    ] = None,
    config: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A card's IPUCFG1 capture [default: $IPU_CONFIG].")
    ] = None,
    timeout: TimeoutOption = None,
    seed: SeedOption = None,
    checkpoints: Annotated[
        bool, typer.Option("--checkpoints", help="Check every operator's result, and name the first that is wrong.")
    ] = False,
    tolerance: Annotated[
        float | None, typer.Option(metavar="X", help="Of --checkpoints: an RMS error, over the reference's RMS.")
    ] = None,
    no_check: NoCheckOption = False,
    graph: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Of explain: draw the stages, as .svg or as Graphviz .dot.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    from ipuflow.cli.kinds import FileKind, kind_of
    from ipuflow.session import devices

    explains = context.info_name == "explain"
    if graph and not explains:
        raise UsageError("--graph draws what a run would do; use it with `ipuflow explain`")
    if explains and (checkpoints or verify_hits):
        raise UsageError("explain forecasts an ordinary run; leave off --checkpoints and --verify-hits")
    inputs = [*(arrays or []), *(inputs or [])]
    kind = kind_of(file)
    if kind is None and file.suffix.lower() == ".onnx":
        kind = FileKind.MODEL  # so that its reader says that it is missing
    if (shapes or dtype or partials) and kind != FileKind.MODEL:
        raise UsageError(f"{file} has its own shapes and dtypes; --shape, --dtype and --partials are for a .onnx model")
    if tolerance is not None and not (checkpoints and tolerance >= 0):
        raise UsageError("--tolerance goes with --checkpoints, and is at least 0")
    if checkpoints and (out or until or no_check or kind == FileKind.PACKAGE):
        raise UsageError("--checkpoints only checks a graph; give it no package, --out, --until or --no-check")
    with devices.using(chosen_device(device, sdk, bootloader, config, timeout)):
        if kind == FileKind.PACKAGE:
            from ipuflow.cli.run.packages import explain_package, run_package

            if settings or until:
                raise UsageError(f"{file} is built already, so --set and --until do not apply; leave them off")
            if explains:
                return explain_package(file, as_json)
            return run_package(file, entry, inputs, parameters or [], seed, out, as_json)
        from ipuflow.cli.run.models import model_pipeline
        from ipuflow.cli.run.pipelines import check_operators, run_file
        from ipuflow.cli.run.script import open_script

        if entry:
            raise UsageError(f"--entry is for a saved package; in {file}, call session.run from a drive function")
        model = None
        if kind == FileKind.MODEL:
            model = functools.partial(model_pipeline, file, inputs, shapes or [], dtype, partials)
        if model and parameters:
            raise UsageError(f"{file} holds its own weights; leave --parameters off")
        if (inputs or parameters) and not model:
            raise UsageError(f"{file} names its own arrays; to set one of its options, use --set NAME=VALUE")
        with open_script(
            file, cache, team_cache, scheduler, settings or [], as_json, model, seed or 0, verify_hits
        ) as script:
            if explains:
                from ipuflow.cli.run.explain import explain_file

                return explain_file(script, until, not no_check, graph, as_json)
            if checkpoints:
                passed = check_operators(script, tolerance, as_json)
            else:
                passed = run_file(script, until, not no_check, out, as_json)
    raise typer.Exit(0 if passed else 1)

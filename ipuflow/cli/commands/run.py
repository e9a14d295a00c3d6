"""`ipuflow run` and `ipuflow explain`."""

import functools
from collections.abc import Sequence
from pathlib import Path

import click

from ipuflow.cli.arguments import UsageError, chosen_device
from ipuflow.cli.commands import options

group = click.Group()


@group.command("run", help="Build what has changed, run it, and check the outputs against NumPy.")
@click.pass_context
@click.argument(
    "file",
    type=options.PATH,
    metavar="FILE",
    help="A Python file that defines `pipeline`, a .onnx model, a .ipuexe package or a .ipucards set of cards.",
)
@click.argument("arrays", nargs=-1, help="The same as --input.")
@click.option(
    "--input",
    "--inputs",
    "inputs",
    multiple=True,
    metavar="[NAME=]FILE",
    help="A model's or a package's inputs, as .npy or .npz.",
)
@click.option(
    "--parameters",
    "--parameter",
    multiple=True,
    metavar="[NAME=]FILE",
    help="A package's parameters, likewise [default: parameters.npz beside it].",
)
@click.option("--entry", metavar="NAME", help="Which entry point of a package to run.")
@click.option("--shape", "shapes", multiple=True, metavar="NAME=1,128", help="Fix the dynamic axes of a model's input.")
@click.option("--dtype", metavar="TYPE", help="A model's floats: float16 (mixed) or float32 [default: its own].")
@click.option("--partials", metavar="TYPE", help="The sums in a model's float16 products [default: float32].")
@click.option("--weights", metavar="TYPE", help="Quantise a model's weights to float8, int8 or int4.")
@click.option("--activations", metavar="TYPE", help="Quantise its activations to float8, calibrated on its inputs.")
@click.option("--stop-at", multiple=True, metavar="NAME", help="A value of a model, as an output in place of its own.")
@options.cache
@options.team_cache
@click.option("--out", type=options.PATH, metavar="DIR", help="Write the outputs, package and profile here.")
@click.option("--set", "settings", multiple=True, metavar="NAME=VALUE", help="Set an ipu.option.")
@click.option("--until", metavar="STAGE", help="Stop after this stage.")
@options.scheduler
@options.verify_hits
@options.device
@options.sdk
@options.bootloader
@options.config
@options.timeout
@click.option(
    "--seed", type=int, metavar="N", help="Of the tiles' random numbers [default: 0, but fresh for a package]."
)
@click.option("--checkpoints", is_flag=True, help="Check every operator's result, and name the first that is wrong.")
@click.option("--tolerance", type=float, metavar="X", help="Of --checkpoints: an RMS error, over the reference's RMS.")
@click.option("--no-check", is_flag=True, help="Do not compare the outputs with NumPy's.")
@click.option(
    "--graph", type=options.PATH, metavar="FILE", help="Of explain: draw the stages, as .svg or as Graphviz .dot."
)
@options.as_json
def run_or_explain(
    context: click.Context,
    file: Path,
    arrays: Sequence[str],
    inputs: Sequence[str],
    parameters: Sequence[str],
    entry: str | None,
    shapes: Sequence[str],
    dtype: str | None,
    partials: str | None,
    weights: str | None,
    activations: str | None,
    stop_at: tuple[str, ...],
    cache: str | None,
    team_cache: str | None,
    out: Path | None,
    settings: Sequence[str],
    until: str | None,
    scheduler: str | None,
    verify_hits: bool,
    device: str,
    sdk: Path | None,
    bootloader: Path | None,
    config: Path | None,
    timeout: float | None,
    seed: int | None,
    checkpoints: bool,
    tolerance: float | None,
    no_check: bool,
    graph: Path | None,
    as_json: bool,
) -> None:
    from ipuflow.cli.kinds import FileKind, kind_of
    from ipuflow.session import devices

    explains = context.info_name == "explain"
    if graph and not explains:
        raise UsageError("--graph draws what a run would do; use it with `ipuflow explain`")
    if explains and (checkpoints or verify_hits):
        raise UsageError("explain forecasts an ordinary run; leave off --checkpoints and --verify-hits")
    inputs = [*arrays, *inputs]
    kind = kind_of(file)
    if kind is None and file.suffix.lower() == ".onnx":
        kind = FileKind.MODEL  # so that its reader says that it is missing
    if (shapes or dtype or partials) and kind != FileKind.MODEL:
        raise UsageError(f"{file} has its own shapes and dtypes; --shape, --dtype and --partials are for a .onnx model")
    if (weights is not None or activations is not None) and kind != FileKind.MODEL:
        raise UsageError(
            f"--weights and --activations are for a .onnx model; for {file}, call ipu.quantize on its graph"
        )
    if stop_at and kind != FileKind.MODEL:
        raise UsageError(f"--stop-at is for a .onnx model; in {file}, name the outputs with g.output")
    if tolerance is not None and not (checkpoints and tolerance >= 0):
        raise UsageError("--tolerance goes with --checkpoints, and is at least 0")
    is_built = kind in (FileKind.PACKAGE, FileKind.CARD_SET)
    if checkpoints and (out or until or no_check or is_built):
        raise UsageError("--checkpoints only checks a graph; give it no package, --out, --until or --no-check")
    with devices.using(chosen_device(device, sdk, bootloader, config, timeout)):
        if is_built:
            from ipuflow.cli.run.packages import explain_package, run_package

            if settings or until:
                raise UsageError(f"{file} is built already, so --set and --until do not apply; leave them off")
            if explains:
                return explain_package(file, as_json)
            return run_package(file, entry, inputs, list(parameters), seed, scheduler, out, as_json)
        from ipuflow.cli.run.pipelines import check_operators, run_file
        from ipuflow.cli.run.script import open_script

        if entry:
            raise UsageError(f"--entry is for a saved package; in {file}, call session.run from a drive function")
        model = None
        if kind == FileKind.MODEL:
            from ipuflow.cli.run.models import model_pipeline

            model = functools.partial(
                model_pipeline, file, inputs, list(shapes), dtype, partials, list(stop_at) or None, weights, activations
            )
        if model and parameters:
            raise UsageError(f"{file} holds its own weights; leave --parameters off")
        if (inputs or parameters) and not model:
            raise UsageError(f"{file} names its own arrays; to set one of its options, use --set NAME=VALUE")
        with open_script(
            file, cache, team_cache, scheduler, list(settings), as_json, model, seed or 0, verify_hits
        ) as script:
            if explains:
                from ipuflow.cli.run.explain import explain_file

                return explain_file(script, until, not no_check, graph, as_json)
            if checkpoints:
                passed = check_operators(script, tolerance, as_json)
            else:
                passed = run_file(script, until, not no_check, out, as_json)
    raise SystemExit(0 if passed else 1)


group.add_command(
    click.Command(
        "explain",
        callback=run_or_explain.callback,
        params=run_or_explain.params,
        help="Say what has changed and what `run` would redo, given the same arguments.",
    )
)

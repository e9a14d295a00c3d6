"""`ipuflow run` and `ipuflow explain`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from ipuflow.cli.arguments import chosen_device
from ipuflow.cli.commands import options
from ipuflow.cli.run.request import RunRequest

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
    /,
    arrays: Sequence[str],
    inputs: Sequence[str],
    device: str,
    sdk: Path | None,
    bootloader: Path | None,
    config: Path | None,
    timeout: float | None,
    **flags: Any,
) -> None:
    from ipuflow.session import devices

    request = RunRequest(explains=context.info_name == "explain", inputs=[*arrays, *inputs], **flags)
    request.check()
    with devices.using(chosen_device(device, sdk, bootloader, config, timeout)):
        if request.is_built:
            _run_built(request)
        elif not _run_source(request):
            raise SystemExit(1)


def _run_built(request: RunRequest) -> None:
    from ipuflow.cli.run.packages import explain_package, run_package

    if request.explains:
        explain_package(request.file, request.as_json)
    else:
        run_package(request)


def _run_source(request: RunRequest) -> bool:
    """A Python file or a model. Returns whether no check failed."""
    from ipuflow.cli.run.pipelines import check_operators, run_file
    from ipuflow.cli.run.script import open_script

    with open_script(request) as script:
        if request.explains:
            from ipuflow.cli.run.explain import explain_file

            explain_file(script, request.until, not request.no_check, request.graph, request.as_json)
            return True
        if request.checkpoints:
            return check_operators(script, request.tolerance, request.as_json)
        return run_file(script, request.until, not request.no_check, request.out, request.as_json)


group.add_command(
    click.Command(
        "explain",
        callback=run_or_explain.callback,
        params=run_or_explain.params,
        help="Say what has changed and what `run` would redo, given the same arguments.",
    )
)

"""`ipuflow run model.onnx`."""

from collections.abc import Iterable

from ipuflow.base.arrays import AnyArray
from ipuflow.base.text import counted
from ipuflow.cache.options import option
from ipuflow.cli.arguments import UsageError
from ipuflow.cli.display import show
from ipuflow.cli.run.array_files import read_arrays
from ipuflow.cli.run.request import RunRequest
from ipuflow.formats.cards.wiring import MOST_CARDS
from ipuflow.graph.graph import Graph
from ipuflow.importers.onnx import require_onnx
from ipuflow.stages.pipeline import Pipeline
from ipuflow.target import chip
from ipuflow.target.packing import BITS


def model_pipeline(request: RunRequest) -> Pipeline:
    path = request.file
    weights = request.weights
    activations = request.activations
    if weights not in (None, *BITS):
        raise UsageError(f'--weights takes {" or ".join(BITS)}, not "{weights}"')
    if activations not in (None, "float8"):
        raise UsageError(f'--activations takes float8, not "{activations}"')
    weights = weights or activations
    require_onnx()
    from ipuflow.importers.onnx.importing import import_model
    from ipuflow.importers.onnx.random_inputs import random_inputs
    from ipuflow.importers.onnx.reading import read_model
    from ipuflow.importers.onnx.running import ModelPipeline, graph_inputs

    seed = _whole("seed", 0, range(2**63))
    tiles = _whole("tiles", chip.TILES, range(1, chip.TILES + 1))
    cards = _whole("cards", 1, range(1, MOST_CARDS + 1))
    sizes = dict(map(_shape, request.shapes))
    model = read_model(path, list(request.stop_at) or None)
    arrays = read_arrays(request.inputs, model.inputs)
    if stray := [name for name in arrays if name not in model.inputs]:
        raise UsageError(
            f'{path} has no input "{stray[0]}"; its inputs are {_listed(model.inputs)}. Give --input NAME=FILE.npy'
        )
    # An input that is given a size of 0, such as an empty past, needs no values.
    missing = [name for name in model.inputs if name not in arrays and 0 not in sizes.get(name, ())]
    if request.inputs and missing:
        raise UsageError(
            f"{path} also needs a value for {_listed(missing)}; add --input {missing[0]}=FILE.npy. "
            "Inputs are random only if none is given"
        )

    sizes = {name: array.shape for name, array in arrays.items()} | sizes
    imported = import_model(model, sizes, request.dtype, request.partials or "float32")
    if not request.inputs and model.inputs:
        arrays = random_inputs(model, seed)
        show(f"no --input was given, so {_listed(model.inputs)} got random values, from seed {seed}")
    if weights:
        inputs_of_graph = graph_inputs(model, imported, arrays)
        imported = imported._replace(graph=_quantized(imported.graph, weights, activations, inputs_of_graph))
    return ModelPipeline(model, imported, arrays, tiles, weights, cards)


def _quantized(graph: Graph, weights: str, activations: str | None, inputs: dict[str, AnyArray]) -> Graph:
    from ipuflow.stages.quantize import quantize

    quantized = quantize(graph, weights, activations, calibration=[inputs])
    errors = quantized.errors
    done = errors[errors.left_because == ""]
    worst = f"; the largest error of one is {done.error.max():.2g}" if len(done) else ""
    show(f"quantised {len(done):,} of {counted(len(errors), 'layer')}, calibrated on this run's inputs{worst}")
    for reason, count in errors.left_because[errors.left_because != ""].value_counts().items():
        show(f"  {count:,} left as before: {reason}")
    return quantized


def _listed(names: Iterable[str]) -> str:
    return ", ".join(f'"{name}"' for name in names)


def _whole(name: str, default: int, allowed: range) -> int:
    text = option(name, str(default)).strip()
    if not text.isdecimal() or int(text[:32]) not in allowed:
        raise UsageError(f"--set {name}={text} must be a whole number from {allowed[0]} to {allowed[-1]}")
    return int(text)


def _shape(argument: str) -> tuple[str, tuple[int, ...]]:
    name, _, text = argument.rpartition("=")
    sizes = text.strip("()[] ").replace("x", " ").replace(",", " ").split()
    if not name or not all(size.isdecimal() and len(size) < 32 for size in sizes):
        raise UsageError(f'--shape takes NAME=SIZES, such as input_ids=1,128, not "{argument}"')
    return name.strip(), tuple(map(int, sizes))

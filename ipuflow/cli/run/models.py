"""`ipuflow run model.onnx`."""

from pathlib import Path

from ipuflow.cache.options import option
from ipuflow.cli.arguments import UsageError
from ipuflow.cli.run.array_files import read_arrays
from ipuflow.importers.onnx import require_onnx
from ipuflow.stages.pipeline import Pipeline
from ipuflow.target import chip


def model_pipeline(path: Path, inputs: list[str], shapes: list[str], dtype: str | None) -> Pipeline:
    require_onnx()
    from ipuflow.importers.onnx.reading import read_model
    from ipuflow.importers.onnx.running import pipeline_for

    seed, tiles = _whole("seed", 0, range(2**63)), _whole("tiles", chip.TILES, range(1, chip.TILES + 1))
    sizes, file = dict(map(_shape, shapes)), read_model(path)
    arrays = read_arrays(inputs, file.inputs)
    if stray := [name for name in arrays if name not in file.inputs]:
        known = ", ".join(f'"{name}"' for name in file.inputs)
        raise UsageError(f'{path} has no input "{stray[0]}"; its inputs are {known}. Give --input NAME=FILE.npy')
    return pipeline_for(file, arrays, sizes, dtype or "float16", seed, tiles)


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

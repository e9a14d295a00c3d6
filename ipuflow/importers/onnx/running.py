"""A pipeline for a model alone, whose check also asks ONNX Runtime what the model means."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from ipuflow.base.arrays import AnyArray
from ipuflow.cache.artifacts import Artifact, File, Given, stage
from ipuflow.importers.common.refusals import UnsupportedError
from ipuflow.importers.onnx.importing import Imported
from ipuflow.importers.onnx.model import Model, type_of
from ipuflow.importers.onnx.onnx_runtime import run_with_onnx_runtime
from ipuflow.importers.onnx.reading import read_proto
from ipuflow.ir.compare import Check, compare
from ipuflow.ir.nodes import Computation
from ipuflow.ir.primitives.host import INPUT
from ipuflow.session.narrowing import narrowed
from ipuflow.stages.pipeline import Pipeline
from ipuflow.stages.run.load import Run
from ipuflow.target.dtypes import checked_array, from_file

# What lowered precision may cost an output, as RMS error over RMS, by the format that the weights are quantised to.
# These are cosines of 0.999, 0.995, 0.98 and 0.9.
_TOLERANCES = {None: 0.045, "int8": 0.1, "float8": 0.2, "int4": 0.45}


def graph_inputs(model: Model, imported: Imported, arrays: Mapping[str, AnyArray]) -> dict[str, AnyArray]:
    """`arrays` has a value for each of the folded model's inputs, in the model's own dtype or in the graph's."""
    inputs = {}
    for name, node in imported.graph.traced().computation.named(INPUT).items():
        what = f'{model.path}: input "{name}"'
        array = narrowed(what, arrays[name], node.options.accepts, node.dtype)
        inputs[name] = checked_array(what, array, node.shape, node.dtype)
    return inputs


class ModelPipeline(Pipeline):
    """`weights` is the format that the graph has been quantised to, if any."""

    def __init__(
        self,
        model: Model,
        imported: Imported,
        arrays: Mapping[str, AnyArray],
        tiles: int,
        weights: str | None = None,
        cards: int = 1,
    ) -> None:
        super().__init__(imported.graph, graph_inputs(model, imported, arrays), tiles=tiles, cards=cards)
        self._weights = weights
        self._model_path = model.path
        self._outputs = model.chosen_outputs
        self._imported = imported
        self._own_inputs = {
            name: from_file(arrays[name], dtype.name).astype(dtype) if name in arrays else np.zeros(shape, dtype)
            for name, (shape, dtype) in zip(model.inputs, map(type_of, model.inputs.values()), strict=True)
        }

    def _verdict(self, run: Artifact, inputs: dict[str, Artifact]) -> Artifact:
        exact = self._imported.exact.traced()
        parameters = {name: Given(value, f'array "{name}"') for name, value in exact.parameters.items()}
        own_inputs = {name: Given(value, f'array "{name}"') for name, value in self._own_inputs.items()}
        is_lowered = self._imported.graph is not self._imported.exact
        against_numpy = super()._verdict(run, inputs)
        return check_import(
            against_numpy,
            File(self._model_path),
            str(self._model_path.parent),
            self._outputs,
            own_inputs,
            exact.computation,
            parameters,
            run,
            is_lowered,
            self._weights,
        )


@stage
def check_import(
    against_numpy: Check,
    file: Path,
    folder: str,
    outputs: list[str] | None,
    inputs: dict[str, AnyArray],
    exact: Computation,
    parameters: dict[str, AnyArray],
    run: Run,
    is_lowered: bool,
    weights: str | None,
) -> Check:
    """NumPy's evaluation of the graph would share any misreading of the model, so ONNX Runtime must agree with it.

    `file` is a copy of the model, and `folder` holds its external data.
    """
    if against_numpy.passed is False:
        return against_numpy
    try:
        expected = run_with_onnx_runtime(read_proto(file, outputs), inputs, Path(folder))
    except UnsupportedError as refusal:
        return Check(None, reason=f"ONNX Runtime cannot run this model, so its import cannot be checked: {refusal}")

    held = {name: inputs[name].astype(node.dtype) for name, node in exact.named(INPUT).items()}
    reading = compare(exact, parameters | held, expected, rounds_as_written=False)
    if reading.passed is False:
        return Check(False, reading.max_error, f"ONNX Runtime reads the model otherwise. In its run, {reading.reason}")
    if is_lowered:
        for name, array in expected.items():
            error = _relative_rms(run.outputs[name], array) if array.dtype.kind == "f" else 0
            if not error <= _TOLERANCES[weights]:
                problem = f'output "{name}" differs from ONNX Runtime\'s by {error:.2g} of its RMS'
                fix = "use more bits, or leave --weights off" if weights else "leave --dtype and --partials off"
                return Check(False, error, f"in {weights or 'float16'}, {problem}; {fix}")
    return against_numpy if reading.passed else reading


def _relative_rms(actual: AnyArray, expected: AnyArray) -> float:
    """An infinity or a NaN counts for nothing where both have it."""
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    differs = (actual != expected) & ~(np.isnan(actual) & np.isnan(expected))
    size = np.linalg.norm(expected[np.isfinite(expected)])
    with np.errstate(all="ignore"):
        return float(np.linalg.norm((actual - expected)[differs]) / size) if differs.any() else 0.0

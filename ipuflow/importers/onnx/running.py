"""A pipeline for a model alone, with inputs that are given or drawn at random."""

from collections.abc import Mapping, Sequence

import numpy as np

from ipuflow.base.arrays import AnyArray
from ipuflow.importers.onnx.conversion import convert
from ipuflow.importers.onnx.reading import ModelFile
from ipuflow.ir.nodes import Computation
from ipuflow.ir.primitive import Trait
from ipuflow.ir.primitives.host import INPUT
from ipuflow.ir.primitives.indexing import TAKE
from ipuflow.session.narrowing import narrowed
from ipuflow.stages.pipeline import Pipeline
from ipuflow.target.dtypes import DataError, checked_arrays

_SMALL_INTEGERS = (1, 10)


def pipeline_for(
    file: ModelFile,
    arrays: Mapping[str, AnyArray],
    shapes: Mapping[str, Sequence[int]],
    dtype: str,
    seed: int,
    tiles: int,
) -> Pipeline:
    graph = convert(file, {name: array.shape for name, array in arrays.items()} | dict(shapes), dtype)
    computation, rng = graph.traced().computation, np.random.default_rng(seed)
    numbers = {node.name: index for index, node in enumerate(computation.nodes) if node.primitive is INPUT}
    declared = {name: (node.shape, node.dtype) for name, node in computation.named(INPUT).items()}
    try:
        inputs = {
            name: narrowed(
                f'input "{name}"', arrays[name], computation.nodes[numbers[name]].options.accepts, declared[name][1]
            )
            if name in arrays
            else _drawn(computation, numbers[name], rng)
            for name in declared
        }
        return Pipeline(graph, checked_arrays("input", inputs, declared), tiles=tiles)
    except DataError as error:
        raise DataError(f"{file.path}: {error}") from None


def _drawn(computation: Computation, index: int, rng: np.random.Generator) -> AnyArray:
    """A mask hides nothing, and indices lie within what they index."""
    node = computation.nodes[index]
    if node.nbytes > 1 << 30:
        raise DataError(f'input "{node.name}" of shape {node.shape} is more than the chip holds; use a smaller shape')
    if "mask" in node.name.lower():
        return np.ones(node.shape, node.dtype)
    if node.dtype == "int32":
        size = _indexed_size(computation, index)
        return rng.integers(*((0, size) if size else _SMALL_INTEGERS), node.shape, dtype=np.int32)
    values = rng.standard_normal(node.shape, dtype=np.float32)
    return np.asarray(values > 0 if node.dtype == "bool" else values, node.dtype)


def _indexed_size(computation: Computation, index: int) -> int | None:
    sizes, waiting = [], {index}
    while waiting:
        waiting.remove(source := min(waiting))
        for each in computation.consumers[source]:
            node = computation.nodes[each]
            if node.has(Trait.VIEW):
                waiting.add(each)
            elif node.primitive is TAKE and node.inputs[1] == source:
                sizes.append(computation.nodes[node.inputs[0]].shape[node.options.axis])
    return min(sizes, default=None)

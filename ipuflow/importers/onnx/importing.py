"""The importer's steps, in order."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from ipuflow.graph.graph import Graph
from ipuflow.importers.onnx.conversion import convert
from ipuflow.importers.onnx.folding import fold
from ipuflow.importers.onnx.model import Model, ModelError
from ipuflow.importers.onnx.recognition import recognise
from ipuflow.passes.precision import mixed_precision, with_partials
from ipuflow.target.dtypes import FLOATS


class Imported(NamedTuple):
    graph: Graph  # in the precision that was asked for
    exact: Graph  # before any precision was lowered


def import_model(model: Model, shapes: Mapping[str, Sequence[int]], dtype: DTypeLike | None, partials: str) -> Imported:
    """`model` is left folded, with the type of every value."""
    floats = None if dtype is None else _float_name(model, "dtype", dtype)
    partials = _float_name(model, "partials", partials)
    fold(model, shapes)
    if not model.problems:  # patterns need every value's type
        recognise(model)
    exact = convert(model, widen_float16=floats == "float32")
    if floats == "float16":
        return Imported(Graph.from_traced(mixed_precision(exact.traced(), partials)), exact)
    if partials == "float16":
        return Imported(Graph.from_traced(with_partials(exact.traced(), partials)), exact)
    return Imported(exact, exact)


def _float_name(model: Model, argument: str, dtype: DTypeLike) -> str:
    for name in FLOATS:
        if dtype in (name, np.dtype(name), np.dtype(name).type):
            return name
    raise ModelError(f'{model.path}: {argument} must be "float16" or "float32", not {dtype!r}')

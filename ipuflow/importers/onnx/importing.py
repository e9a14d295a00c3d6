"""The importer's steps, in order."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from numpy.typing import DTypeLike

from ipuflow.graph.graph import Graph
from ipuflow.importers.common.precision import Precision
from ipuflow.importers.onnx.conversion import convert
from ipuflow.importers.onnx.folding.graphs import fold
from ipuflow.importers.onnx.model import Model, operator_of
from ipuflow.importers.onnx.recognition import recognise
from ipuflow.importers.onnx.rules import MATMUL_N_BITS


class Imported(NamedTuple):
    graph: Graph  # in the precision that was asked for
    exact: Graph  # before any precision was lowered


def import_model(model: Model, shapes: Mapping[str, Sequence[int]], dtype: DTypeLike | None, partials: str) -> Imported:
    """`model` is left folded, with the type of every value."""
    precision = Precision.checked(model.path, dtype, partials)
    fold(model, shapes)
    if not model.problems:  # patterns need every value's type
        recognise(model.graph, has_half_sums=precision.partials == "float16")
    exact = convert(model, precision.widens_float16)
    has_packed_weights = any(operator_of(node) == MATMUL_N_BITS for node in model.graph.all_nodes())
    # Their kernel takes only float16, so the rule must choose it before the pass for mixed precision runs.
    graph = convert(model, may_round=True) if has_packed_weights and precision.floats == "float16" else exact
    return Imported(precision.applied_to(graph), exact)

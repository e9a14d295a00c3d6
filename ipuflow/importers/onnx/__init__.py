"""ONNX models as graphs: read, fold, recognise, convert."""

import importlib.util
import os
from collections.abc import Mapping, Sequence

from numpy.typing import DTypeLike

from ipuflow.base.arguments import path_of
from ipuflow.base.errors import Error
from ipuflow.graph.graph import Graph

_PACKAGES = ("onnx", "onnx_ir", "onnxscript", "onnxruntime")


def from_onnx(
    path: str | os.PathLike[str],
    shapes: Mapping[str, Sequence[int]] | None = None,
    dtype: DTypeLike | None = None,
    partials: str = "float32",
    *,
    outputs: Sequence[str] | None = None,
) -> Graph:
    """The graph of an ONNX model, with its weights as parameters.

    `shapes` fixes the dynamic axes of inputs. The model is computed in its own types, unless `dtype` is "float16",
    which is mixed precision, or "float32". `partials` is the type of the sums in its float16 products.
    `outputs` names values of the model to have as outputs in place of its own, and what follows them is left out.
    """
    require_onnx()
    from ipuflow.importers.onnx.importing import import_model
    from ipuflow.importers.onnx.reading import read_model

    model = read_model(path_of("the model of from_onnx", path, fix="write a model to a file with onnx.save"), outputs)
    return import_model(model, {} if shapes is None else shapes, dtype, partials).graph


def require_onnx() -> None:
    for package in _PACKAGES:
        if not importlib.util.find_spec(package):
            fix = 'in the checkout, run: pip install ".[models]"'
            raise Error(f"reading an ONNX model needs the {package} package; {fix}")

"""ONNX models as graphs: read, fold, recognise, convert."""

import importlib.util
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from numpy.typing import DTypeLike

from ipuflow.base.errors import Error
from ipuflow.graph.graph import Graph


def from_onnx(
    path: str | os.PathLike[str], shapes: Mapping[str, Sequence[int]] | None = None, dtype: DTypeLike = "float16"
) -> Graph:
    """The graph of an ONNX model, with its weights as parameters.

    `shapes` fixes the dynamic axes of inputs. Floats become `dtype`, and integers int32.
    """
    require_onnx()
    from ipuflow.importers.onnx.conversion import convert
    from ipuflow.importers.onnx.reading import read_model

    if not isinstance(path, str | os.PathLike):
        raise Error(f"from_onnx needs the path of a file, not a {type(path).__name__}; write a model with onnx.save")
    return convert(read_model(Path(path)), {} if shapes is None else shapes, dtype)


def require_onnx() -> None:
    if not importlib.util.find_spec("onnx"):
        raise Error('reading an ONNX model needs the onnx package; in the checkout, run: pip install ".[models]"')

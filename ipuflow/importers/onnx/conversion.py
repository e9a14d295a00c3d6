"""Building the graph of a folded model, in the model's own types."""

import contextlib
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx_ir

from ipuflow.base.arrays import AnyArray
from ipuflow.base.text import one_line
from ipuflow.graph.graph import Graph
from ipuflow.graph.tensor import Tensor
from ipuflow.importers.common.constants import Names, constant_tensor
from ipuflow.importers.common.dtypes import chip_dtype
from ipuflow.importers.common.refusals import ModelError, UnsupportedError, reason_of
from ipuflow.importers.onnx.advice import raise_problems
from ipuflow.importers.onnx.model import Model, has_type, type_of
from ipuflow.importers.onnx.nodes import NodeConverter
from ipuflow.ir.errors import GraphError


def convert(model: Model, widen_float16: bool = False, may_round: bool = False) -> Graph:
    """With `widen_float16`, the model's float16 values become float32. `Site` explains `may_round`."""
    converter = _ModelConverter(model, widen_float16, may_round)
    try:
        with converter.placed("inputs"):
            converter.add_inputs()
        converter.add_graph(model.graph)
        raise_problems(model)
        with converter.placed("outputs"):
            converter.add_outputs()
    except (GraphError, UnsupportedError) as error:
        raise_problems(model)
        raise ModelError(f"{model.path}: {reason_of(error)}") from None
    return converter.graph


def _scope_of(node: onnx_ir.Node) -> str:
    """The module that a node came from, such as "encoder.layer.3.attention", if the exporter has said."""
    # PyTorch's newer exporter lists the modules round the node, each by its full name, and then the node itself.
    listed = re.findall(r"'([^']*)'", str(node.metadata_props.get("pkg.torch.onnx.name_scopes", "")))
    if len(listed) >= 2:
        return str(listed[-2])
    *modules, _ = str(node.name).split("/")
    return ".".join(filter(None, modules))


class _ModelConverter(NodeConverter):
    def __init__(self, model: Model, widen_float16: bool, may_round: bool) -> None:
        super().__init__(Graph(), may_round)
        self.model = model
        self.widen_float16 = widen_float16
        self.names = Names([*model.inputs, *(str(value.name) for value in model.graph.outputs)])

    def chip_dtype(self, dtype: np.dtype[Any]) -> str:
        return chip_dtype(dtype, self.widen_float16)

    @contextlib.contextmanager
    def placed(self, place: str, scope: str = "") -> Iterator[None]:
        """Profiles and errors name the model's node, where they would name a line."""
        inner = one_line(scope).removeprefix(".".join(self.graph.builder.scopes)).lstrip(".")  # within a loop's scope
        in_scope = self.graph.scope(inner) if inner else contextlib.nullcontext()
        with self.graph.source(f"{self.model.path.name}:{place}"), in_scope:
            yield

    def add_inputs(self) -> None:
        for name, value in self.model.inputs.items():
            if has_type(value) and (type_ := type_of(value)).size:
                dtype = self.chip_dtype(type_.dtype)
                self.tensors[value] = self.graph.input(name, type_.shape, dtype, accepts=type_.dtype)

    def add(self, node: onnx_ir.Node) -> None:
        try:
            with self.placed(str(node.name), _scope_of(node)):
                super().add(node)
        except (GraphError, UnsupportedError) as error:
            self.model.refuse(node, reason_of(error))

    def add_outputs(self) -> None:
        for name, value in {str(value.name): value for value in self.model.graph.outputs}.items():
            if not type_of(value).size:
                raise UnsupportedError(f'its output "{name}" is empty, and a tensor has at least one element')
            self.graph.output(name, self.tensor(value))

    def constant(self, name: str, array: AnyArray, dtype: str, is_data: bool = False) -> Tensor:
        return constant_tensor(self.graph, self.names, name, array, dtype, is_data)

"""What an optimiser keeps on the chip between calls."""

import itertools

import numpy as np

from ipuflow import ops
from ipuflow.graph.graph import Graph
from ipuflow.graph.tensor import Tensor
from ipuflow.graph.tracer import Tracer
from ipuflow.ir.nodes import ROOT
from ipuflow.ir.primitives.control import STATE, State
from ipuflow.ir.primitives.host import PARAMETER, Parameter
from ipuflow.ir.types import Shape


class States:
    """Each is made when it is first asked for, and starts as zeros. Several entry points may share them."""

    def __init__(self, tracer: Tracer) -> None:
        self._graph = Graph.around(tracer)
        self._states: dict[str, Tensor] = {}
        prefixes = (f"optimizer {number}" for number in itertools.count())
        self._prefix = next(prefix for prefix in prefixes if prefix not in tracer.name_sources)
        tracer.claim(self._prefix)

    def get(self, name: str, shape: Shape = (), dtype: str = "float32") -> Tensor:
        if name not in self._states:
            self._states[name] = self._graph.state(f"{self._prefix}: {name}", shape, dtype)
        return self._states[name]

    def update(self, state: Tensor, value: Tensor, condition: Tensor | None = None) -> None:
        """The state keeps its value in a call in which the condition is false."""
        self._graph.update(state, value if condition is None else ops.where(condition, value, state))


def master_of(tracer: Tracer, parameter: Tensor) -> Tensor:
    """The float32 state that holds a trained parameter. `graph.masters` has the model read it."""
    name = parameter.node.name
    for index, node in enumerate(tracer.nodes):
        if node.primitive is STATE and node.name == name:
            return tracer.value(index)
    if parameter.dtype != np.float32:
        value = tracer.notes.unrounded.get(name, tracer.parameters[name])
        tracer.parameters[name] = np.asarray(value if isinstance(value, np.ndarray) else value.compute(), np.float32)
    first = tracer.emit(PARAMETER, (), Parameter(name, parameter.shape, "float32"), ROOT)
    return tracer.emit(STATE, [first], State(name, parameter.shape, "float32"), ROOT)

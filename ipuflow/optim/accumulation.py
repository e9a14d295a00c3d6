"""Summing the gradients of several calls, of which only the last takes a step."""

from ipuflow import ops
from ipuflow.graph.tensor import Tensor
from ipuflow.optim.states import States


class Accumulator:
    """It counts the calls. `is_last` says whether this one ends a step."""

    def __init__(self, states: States, calls: int) -> None:
        self._states = states
        earlier_calls = states.get("calls since the last step", dtype="int32")
        self._is_first = earlier_calls == 0
        self.is_last = earlier_calls + 1 >= calls
        states.update(earlier_calls, ops.where(self.is_last, 0, earlier_calls + 1))

    def add(self, parameter: Tensor, gradient: Tensor) -> Tensor:
        """The sum over the step's calls so far. A step's first call clears it, so it can be kept in place."""
        stored = self._states.get(f"gradient of {parameter.node.name}", parameter.shape)
        total = ops.where(self._is_first, 0, stored) + gradient
        self._states.update(stored, total)
        return total

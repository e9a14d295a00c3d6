"""What a profile calls a buffer."""

from collections.abc import Sequence
from dataclasses import replace

from ipuflow.compiler.backend.step_table import operation_names
from ipuflow.compiler.plan import Plan, flat_steps
from ipuflow.compiler.plan.steps import ExchangeStep
from ipuflow.ir.nodes import Computation
from ipuflow.ir.primitives.control import ITERATED
from ipuflow.ir.traced import Label, TracedGraph

_COPY = "operand"  # the role of a buffer that holds what another operation made


class BufferNames:
    def __init__(self, written: TracedGraph | None, optimized: Computation) -> None:
        """A tile program has no graph."""
        self._nodes = optimized.nodes
        self._operations = operation_names(optimized)
        self._labels = replace(written, computation=optimized).node_labels if written else ()

    def columns(
        self, roles: Sequence[str], nodes: Sequence[int | None], plan: Plan | None = None
    ) -> dict[str, list[str]]:
        """With the plan that the buffers are of, a copy is named after its original."""
        names = [self.of(role, node) for role, node in zip(roles, nodes, strict=True)]
        for copy, original in _originals(plan).items() if plan else ():
            if (reader := nodes[copy]) is not None and not self._given(reader):
                purpose = "gathered" if nodes[original] == reader else f"copied for {self._operations[reader]}"
                names[copy] = f"{self.of(roles[original], nodes[original])}, {purpose}"
        labels = [Label() if node is None else self._labels[self._origin(node)] for node in nodes]
        return {
            "name": names,
            "operation": ["" if node is None else self._operations[node] for node in nodes],
            "source": [label.source for label in labels],
            "scope": [label.scope for label in labels],
        }

    def of(self, role: str, node: int | None) -> str:
        """The user's name for it, or else such as "partial sums of matmul_0"."""
        if node is None:
            return role
        return self._given(node) or f"{role} of {self._operations[node]}"

    def _given(self, index: int) -> str:
        name = self._nodes[self._origin(index)].name
        others = len(self._nodes[index].inputs) - 1 if self._origin(index) != index else 0
        return f"{name} and {others:,} more like it" if name and others else name

    def _origin(self, index: int) -> int:
        """The tensors that a loop takes in turn lie in one buffer, which is described by the first."""
        node = self._nodes[index]
        return node.inputs[0] if node.primitive is ITERATED else index


def _originals(plan: Plan) -> dict[int, int]:
    """By buffer that an exchange fills for an operation to read, where it was first filled from."""
    originals: dict[int, int] = {}
    for step in flat_steps(plan):
        for move in step.moves if isinstance(step, ExchangeStep) else ():
            if plan.buffers[move.target].role == _COPY and move.source != move.target:
                originals.setdefault(move.target, originals.get(move.source, move.source))
    return originals

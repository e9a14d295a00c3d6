"""What a profile calls a buffer."""

from collections.abc import Sequence

from ipuflow.compiler.backend.step_table import operation_names
from ipuflow.ir.nodes import Computation
from ipuflow.ir.traced import TracedGraph


class Names:
    def __init__(self, traced: TracedGraph | None) -> None:
        computation, sources = (traced.computation, traced.sources) if traced else (Computation(()), ())
        self._nodes = computation.nodes
        self._operations = operation_names(computation)
        self._sources = sources

    def columns(self, roles: Sequence[str], nodes: Sequence[int | None]) -> dict[str, list[str]]:
        return {
            "name": [self._given(node) or role for role, node in zip(roles, nodes, strict=True)],
            "operation": ["" if node is None else self._operations[node] for node in nodes],
            "source": ["" if node is None else self._sources[node] for node in nodes],
        }

    def in_full(self, role: str, node: int | None) -> str:
        return self._given(node) or (role if node is None else f"{role} of {self._operations[node]}")

    def _given(self, node: int | None) -> str:
        return "" if node is None else self._nodes[node].name

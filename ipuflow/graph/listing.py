"""The printer and the checker of a graph."""

import numpy as np

from ipuflow.base.errors import Error
from ipuflow.graph.nodes import EVERYWHERE, REGIONS, TOP, Computation


def listing(computation: Computation) -> str:
    def lines(scope: int, indent: str) -> list[str]:
        found = []
        for index in computation.children[scope]:
            node = computation.nodes[index]
            arguments = [f"%{each}" for each in node.inputs]
            arguments += [f"{name}={_brief(value)}" for name, value in node.options.items()]
            text = f"{node.op}({', '.join(arguments)})"
            if node.dtype:
                text = f"%{index} = {text}: {node.dtype}{list(node.shape)}"
            found.append(indent + text + (":" if node.op in REGIONS else f"  # {node.operation}"))
            found += lines(index, indent + "  ")
        return found

    return "\n".join(lines(EVERYWHERE, "") + lines(TOP, ""))


def _brief(value: object) -> str:
    return f"array{list(value.shape)}" if isinstance(value, np.ndarray) else repr(value)


def check_graph(computation: Computation) -> None:
    """Raise if a pass has broken the rules of nodes.py."""
    nodes = computation.nodes
    enclosing = {EVERYWHERE: {EVERYWHERE}, TOP: {EVERYWHERE, TOP}}
    for index, node in enumerate(nodes):
        problem = ""
        if node.scope not in enclosing:
            problem = "its scope is no earlier region"
        elif any(not 0 <= each < index for each in node.inputs):
            problem = "it reads a later node"
        elif any(nodes[each].scope not in enclosing[node.scope] for each in node.inputs):
            problem = "it reads a node of another region"
        elif node.op in ("assign", "read") and nodes[node.inputs[0]].op not in ("variable", "state"):
            problem = "its first input is no variable"
        elif node.op in ("assign", "iterated") and len({(nodes[i].shape, nodes[i].dtype) for i in node.inputs}) > 1:
            problem = "its inputs differ in shape or dtype"
        if problem:
            raise Error(f"node %{index}, {node}, is malformed: {problem}; this is a fault in ipuflow")
        if node.op in REGIONS:
            enclosing[index] = enclosing[node.scope] | {index}

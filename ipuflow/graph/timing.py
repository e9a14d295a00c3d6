"""Timing a part of a graph on the tiles."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from ipuflow.graph.control import traced
from ipuflow.graph.mistakes import mistake
from ipuflow.graph.nodes import Node
from ipuflow.graph.tensor import Tensor

if TYPE_CHECKING:
    from ipuflow.graph.graph import Graph


def timed(graph: "Graph", function: Callable[..., Any], arguments: Sequence[Any]) -> tuple[Any, Tensor]:
    """The clocks read what goes in and what comes out, so that no work is fused across them or put off past them."""
    if not callable(function):
        raise mistake(f"timed needs a function that builds what is to be timed, not {function!r:.40}")
    start = graph._add(Node("start_clock", ()))._index
    result = traced("what is timed", function, arguments)
    results = [] if result is None else result if isinstance(result, list | tuple) else [result]
    outputs = graph._indices("the result of a timed function", *results)
    read = {each for node in graph._nodes[start:] for each in node.inputs} | {*outputs}
    earlier = tuple(sorted(each for each in read if each < start and not graph._nodes[each].from_host))
    graph._nodes[start] = replace(graph._nodes[start], inputs=earlier)
    return result, graph._add(Node("stop_clock", (start, *outputs), (), "int32"))

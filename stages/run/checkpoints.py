"""Finding the first operator whose result leaves the NumPy reference, by building graphs that give out every result."""

from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache

from ipuflow.base.arrays import AnyArray
from ipuflow.compiler.memory.misfit import DoesNotFitError
from ipuflow.graph.graph import Graph
from ipuflow.ir.compare import Check, judge
from ipuflow.ir.evaluate import NoReferenceError, evaluate
from ipuflow.ir.nodes import DEFAULT_ENTRY
from ipuflow.ir.primitives.control import REPEAT
from ipuflow.ir.traced import TracedGraph
from ipuflow.passes.watch import operator_results, watching

_BATCH = 64  # results that one build gives out, if they fit


def first_mismatch(
    traced: TracedGraph,
    arrays: Mapping[str, AnyArray],
    run: Callable[[Graph], Mapping[str, AnyArray]],
    tolerance: float | None,
) -> Check:
    """`arrays` are the inputs and the parameters. With loops, it also finds the first pass that goes wrong."""
    nodes = traced.computation.nodes
    entry = traced.computation.entries[DEFAULT_ENTRY]

    def search(watched: Sequence[int], passes: int) -> Check | None:
        graph = Graph.from_traced(replace(traced, computation=watching(traced.computation, entry, watched, passes)))
        try:
            outputs = run(graph)
        except DoesNotFitError:
            if len(watched) == 1:
                raise
            return search(watched[: len(watched) // 2], passes) or search(watched[len(watched) // 2 :], passes)
        expected = evaluate(graph.traced().computation, arrays, references=traced.references)
        for index in watched:
            name, value = nodes[index].operation, expected[nodes[index].operation]
            what = f"{traced.sources[index]}: {name}" + f", in pass {passes}," * _is_repeated(traced, index)
            check = judge(
                what, outputs[name], value if tolerance is None else value._replace(tolerance=tolerance, depth=0)
            )
            if check.passed is False:
                return check
        return None

    @cache
    def within(passes: int) -> Check | None:
        results = operator_results(traced.computation, entry)
        found = (search(results[first : first + _BATCH], passes) for first in range(0, len(results), _BATCH))
        return next(filter(None, found), None)

    most = max((node.options.count for node in nodes if node.primitive is REPEAT), default=1)
    try:
        if not within(most):
            return Check(True)
        first = 1 + bisect_left(range(1, most), True, key=lambda passes: bool(within(passes)))
        return within(first) or Check(True)
    except NoReferenceError as error:
        return Check(None, reason=str(error))


def _is_repeated(traced: TracedGraph, index: int) -> bool:
    while (index := traced.computation.nodes[index].region) >= 0:
        if traced.computation.nodes[index].primitive is REPEAT:
            return True
    return False

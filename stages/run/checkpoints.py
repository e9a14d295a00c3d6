"""Finding the first operator whose result leaves the NumPy reference, by building graphs that give out every result."""

from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from ipuflow.base.arrays import AnyArray
from ipuflow.compiler.memory.out_of_memory import DoesNotFitError
from ipuflow.graph.graph import Graph
from ipuflow.ir.compare import Check, combined, verdicts
from ipuflow.ir.evaluate import NEVER_COMPUTED, Evaluation, FirstCall, NoReferenceError, ReferenceValue
from ipuflow.ir.nodes import DEFAULT_ENTRY
from ipuflow.ir.primitives.control import REPEAT
from ipuflow.ir.traced import TracedGraph
from ipuflow.passes.watch import operator_results, watching
from ipuflow.stages.run.functions import reporting

_BATCH = 64  # results that one build gives out, if they fit


def first_mismatch(
    traced: TracedGraph,
    arrays: Mapping[str, AnyArray],
    run: Callable[[Graph], Mapping[str, AnyArray]],
    tolerance: float | None,
    saturates: bool,
) -> Check:
    """`arrays` are the inputs and the parameters. With loops, it also finds the first pass that goes wrong."""
    nodes = traced.computation.nodes
    entry = traced.computation.entries[DEFAULT_ENTRY]
    operators = operator_results(traced.computation, entry)

    def label(index: int, passes: int) -> str:
        place = f"{traced.sources[index]}: {nodes[index].operation}"
        return f"{place}, in pass {passes}," if _is_repeated(traced, index) else place

    def compare_batch(watched: Sequence[int], passes: int) -> list[Check]:
        graph = Graph.from_traced(replace(traced, computation=watching(traced.computation, entry, watched, passes)))
        try:
            outputs = run(graph)
        except DoesNotFitError:
            if len(watched) == 1:
                raise
            half = len(watched) // 2
            return compare_batch(watched[:half], passes) + compare_batch(watched[half:], passes)
        call = FirstCall(graph.traced().computation, arrays, references=traced.references, saturates=saturates)
        labels = {nodes[index].operation: label(index, passes) for index in watched}
        with reporting("reference"):
            return _operator_checks(call, outputs, labels, tolerance)

    @cache
    def within(passes: int) -> Check:
        """The first failure; or else the first operator that cannot be checked."""
        checks = []
        for first in range(0, len(operators), _BATCH):
            checks += compare_batch(operators[first : first + _BATCH], passes)
            if failure := next((check for check in checks if check.passed is False), None):
                return failure
        return next((check for check in checks if check.passed is None), None) or combined(checks)

    most = max((node.options.count for node in nodes if node.primitive is REPEAT), default=1)
    try:
        if within(most).passed is not False:
            return within(most)
        return within(1 + bisect_left(range(1, most), True, key=lambda passes: within(passes).passed is False))
    except NoReferenceError as error:
        return Check(None, reason=str(error))


def _operator_checks(
    call: FirstCall, outputs: Mapping[str, AnyArray], labels: Mapping[str, str], tolerance: float | None
) -> list[Check]:
    """Of the operators that ran. A tolerance is for finding where errors have built up, so there they are kept."""
    if tolerance is None:
        call = replace(call, observed=outputs)
    expected = Evaluation(call)
    labels = {name: label for name, label in labels.items() if expected.results[name] is not NEVER_COMPUTED}
    if tolerance is None:
        return list(verdicts(call, expected, outputs, labels).values())
    return [
        _within_tolerance(label, outputs[name], expected.results[name], tolerance) for name, label in labels.items()
    ]


def _within_tolerance(label: str, actual: AnyArray, value: ReferenceValue, tolerance: float) -> Check:
    if value.array is None:
        return Check(None, reason=f"{label} cannot be checked: {value.why_unknown}")
    found = actual.astype(np.float64)
    wanted = value.array.astype(np.float64)
    finite = np.isfinite(found) & np.isfinite(wanted)
    if not np.array_equal(found[~finite], wanted[~finite], equal_nan=True):
        return Check(False, reason=f"{label} and NumPy disagree about which values are NaN or infinite")
    error = np.linalg.norm(found[finite] - wanted[finite])
    share = error / max(np.linalg.norm(wanted[finite]), np.finfo(np.float32).smallest_normal)
    allowed = tolerance if actual.dtype.kind == "f" else 0
    if share <= allowed:
        return Check(True)
    return Check(False, reason=f"{label} differs from NumPy by {share:.2g} of its RMS, and {allowed:.2g} is allowed")


def _is_repeated(traced: TracedGraph, index: int) -> bool:
    while (index := traced.computation.nodes[index].region) >= 0:
        if traced.computation.nodes[index].primitive is REPEAT:
            return True
    return False

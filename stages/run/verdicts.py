"""Choosing how a run is checked: by the user's function, against NumPy, or not at all."""

import inspect
from collections.abc import Callable
from typing import Any

from ipuflow.cache.artifacts import Artifact, Given, Live, can_be_hashed
from ipuflow.ir.compare import Check
from ipuflow.ir.traced import TracedGraph
from ipuflow.stages.run import early_check, own_check
from ipuflow.stages.run.check import check


def by_function(
    function: Callable[..., Any], run: Artifact, arrays: dict[str, dict[str, Artifact]], is_driven: bool
) -> Artifact:
    """`arrays` has the inputs and the parameters, which the function is given if it has arguments of those names."""
    wanted = {name: arrays[name] for name in _argument_names(function)[1:] if name in arrays}
    is_cacheable = not is_driven and can_be_hashed(function)
    return own_check.check(function if is_cacheable else Live(function, "check"), run, wanted)


def against_numpy(
    traced: TracedGraph, graph: Artifact, run: Artifact, arrays: dict[str, dict[str, Artifact]], saturates: bool
) -> Artifact:
    references = traced.references
    given = references if can_be_hashed(references) else Live(references, "references")
    data = graph, arrays["parameters"], arrays["inputs"]
    is_early = not references and early_check.is_worthwhile(traced.computation)
    known = early_check.check(*data, saturates) if is_early else ()
    return check(*data, run, given, saturates, known)


def unchecked(what: str) -> Artifact:
    return Given(Check(None, reason=f"NumPy has no reference for {what}; give Pipeline a check function"), "check")


def _argument_names(function: Callable[..., Any]) -> list[str]:
    try:
        return list(inspect.signature(function).parameters)
    except ValueError:
        return []

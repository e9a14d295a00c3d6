"""Comparing a run's outputs with a NumPy evaluation of its graph."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

import ipuflow.ops  # noqa: F401  (defining the operators fills REFERENCES)
from ipuflow.arrays import AnyArray
from ipuflow.graph.nodes import Computation
from ipuflow.ops.definition import REFERENCES
from ipuflow.tensors import saturate

# Of the RMS error over the reference's RMS, for chains of up to this many operators. Independent rounding
# errors add in quadrature, so a longer chain is allowed the square root of its extra length.
_TOLERANCES = {"float32": 1e-5, "float16": 2e-3}
_HALF_PARTIALS_TOLERANCE = 1e-2
_CHAIN = 5


@dataclass(frozen=True)
class Check:
    passed: bool | None
    max_error: float | None = None  # the largest error, over the largest magnitude in the reference
    reason: str = ""


def evaluate(computation: Computation, arrays: Mapping[str, AnyArray]) -> dict[str, AnyArray]:
    """Each operator is computed in float64, and rounded once to its dtype."""
    values: dict[int, AnyArray] = {}
    last_use = {each: index for index, node in enumerate(computation.nodes) for each in node.inputs}
    for index, node in enumerate(computation.nodes):
        if node.from_host:
            values[index] = arrays[node.name]
            continue
        with np.errstate(all="ignore"):
            exact = REFERENCES[node.op](*(values[each].astype(np.float64) for each in node.inputs), **node.options)
        values[index] = saturate(exact, node.dtype)
        for each in set(node.inputs) - set(computation.outputs.values()):
            if last_use[each] == index:
                del values[each]
    return {name: values[index] for name, index in computation.outputs.items()}


def tolerances(computation: Computation) -> dict[str, float]:
    loosest: list[float] = []
    depth: list[int] = []
    for node in computation.nodes:
        own = _HALF_PARTIALS_TOLERANCE if node.options.get("partials") == "float16" else _TOLERANCES[node.dtype]
        loosest.append(max([own * bool(node.inputs), *(loosest[each] for each in node.inputs)]))
        depth.append(max((depth[each] + 1 for each in node.inputs), default=0))
    return {
        name: loosest[index] * math.sqrt(max(1, depth[index] / _CHAIN)) for name, index in computation.outputs.items()
    }


def _rms(values: AnyArray) -> float:
    return float(np.linalg.norm(values)) / math.sqrt(max(1, values.size))


def compare(computation: Computation, arrays: Mapping[str, AnyArray], outputs: Mapping[str, AnyArray]) -> Check:
    allowed, largest, failures = tolerances(computation), 0.0, []
    for name, expected in evaluate(computation, arrays).items():
        finite = np.isfinite(expected) & np.isfinite(outputs[name])
        if not np.array_equal(expected[~finite], outputs[name][~finite], equal_nan=True):
            failures.append(f'output "{name}" and NumPy disagree about which values are NaN or infinite')
        reference = expected[finite].astype(np.float64)
        error = np.abs(outputs[name][finite] - reference)
        # Below the smallest normal number, precision is absolute rather than relative.
        floor = float(np.finfo(expected.dtype).smallest_normal)
        largest = max(largest, error.max(initial=0) / np.abs(reference).max(initial=floor))
        rms = _rms(error) / max(_rms(reference), floor)
        if rms > allowed[name]:
            failures.append(
                f'output "{name}" differs from NumPy by {rms:.2g} of its RMS, and {allowed[name]:.2g} is allowed'
            )
    return Check(not failures, float(largest), "; ".join(failures))

"""The one error that lists everything that cannot be imported, and what the user can do about it."""

import re
import shlex

from ipuflow.importers.common.dtypes import is_numeric
from ipuflow.importers.common.refusals import Refusals
from ipuflow.importers.onnx.model import Model, has_type, type_of

_MOST_OUTPUTS_NAMED = 24
# A pattern for "operator: reason", and what helps then.
_HINTS = {
    r"^com\.microsoft": "do not pass the model through ONNX Runtime's optimiser, and quantise it as QDQ",
    r"(float8|float4|int4|int2)\w* values are not": "use the model as it was before it was quantised",
    r"training is not supported": "export the model in eval mode",
    r"must be known from constants": "export the model with constants, and not inputs, for its sizes, axes and counts",
    r"it cannot take": "check `shapes`",
}


def raise_problems(model: Model) -> None:
    refusals = Refusals()
    for problem in model.problems:
        refusals.add(problem.operator, problem.reason, problem.place)
    texts = [f"{problem.operator}: {problem.reason}" for problem in model.problems]
    hints = [hint for pattern, hint in _HINTS.items() if any(re.search(pattern, text) for text in texts)]
    if model.problems and 0 < len(names := _last_good_values(model)) <= _MOST_OUTPUTS_NAMED:
        listed = ", ".join(f'"{name}"' for name in names)
        flags = " ".join(f"--stop-at {shlex.quote(name)}" for name in names)
        hints.append(
            f"import the part before these nodes, with from_onnx(..., outputs=[{listed}]) or {flags}, "
            "and do the rest on the host"
        )
    hints.append("export the model without these; docs/reference/onnx.md lists what is supported")
    refusals.raise_any(f"{model.path} has nodes that cannot be imported:", "\n  or:  ".join(hints))


def _last_good_values(model: Model) -> list[str]:
    """What the model computes before the refused nodes: the values that those and their successors read."""
    refused = {problem.origin for problem in model.problems}
    spoilt = {name for name in model.inputs if name in refused}
    wanted = []
    for number, (reads, writes) in enumerate(model.wiring):
        if number in refused or not spoilt.isdisjoint(reads):
            spoilt.update(writes)
            wanted += reads
    wanted += [str(value.name) for value in model.graph.outputs]
    computed = {
        value.name
        for node in model.graph
        for value in node.outputs
        if has_type(value) and value.const_value is None and is_numeric(type_of(value).dtype)
    }
    return [name for name in dict.fromkeys(wanted) if name in computed and name not in spoilt]

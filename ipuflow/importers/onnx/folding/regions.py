"""Folding If, Loop and Scan. What is known on import is settled then, and the rest stays a region with fixed shapes.

Each function here returns whether its node stays in the graph.
"""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
import onnx_ir

from ipuflow.importers.common.refusals import UnsupportedError, require
from ipuflow.importers.onnx.folding.folder import Argument, Draft, Folder
from ipuflow.importers.onnx.folding.trip_count import trip_count
from ipuflow.importers.onnx.model import (
    ValueType,
    attributes_of,
    constant_of,
    has_type,
    inputs_of,
    is_settled,
    is_used,
    items_of,
    opset_of,
    outer_values,
    type_of,
)
from ipuflow.importers.onnx.rules.definition import require_axis
from ipuflow.ir.types import resized

_MOST_UNROLLED = 1024  # passes
_COUNTER = ValueType((), np.dtype(np.int64))
_TRUTH = ValueType((), np.dtype(bool))


def _graph(node: onnx_ir.Node, name: str) -> onnx_ir.Graph:
    attribute = node.attributes.get(name)
    require(attribute and attribute.type == onnx_ir.AttributeType.GRAPH, f"it has no {name}")
    return node.attributes[name].as_graph()


def _type_or_none(value: onnx_ir.Value | None) -> ValueType | None:
    return type_of(value) if value is not None and has_type(value) else None


def _text(type_: ValueType) -> str:
    return f"{type_.dtype}{list(type_.shape)}"


def _stacked(type_: ValueType, count: int, axis: int = 0) -> ValueType:
    require_axis((*type_.shape, count), axis)
    axis %= len(type_.shape) + 1
    return ValueType((*type_.shape[:axis], count, *type_.shape[axis:]), type_.dtype)


def _known(value: onnx_ir.Value) -> int:
    """A condition, or a limit on the number of passes."""
    array = constant_of(value)
    if array is None:
        raise UnsupportedError("how often it runs must be known from constants and shapes")
    require(array.size == 1 and array.dtype.kind in "bi", f'"{value.name}" must be one bool or one integer')
    return int(array.item())


def _changes(before: Sequence[onnx_ir.Value], after: Sequence[onnx_ir.Value]) -> str:
    """What a pass does to the first carried value whose type it changes, if there is one."""
    for old, new in zip(before, after, strict=False):
        if type_of(old) != type_of(new):
            return f'a pass changes "{old.name}" from {_text(type_of(old))} to {_text(type_of(new))}'
    return ""


def _refuse_sequences(values: Iterable[onnx_ir.Value]) -> None:
    require(all(items_of(value) is None for value in values), "a region on the tiles cannot take or give a sequence")


def _fold_if(folder: Folder, node: onnx_ir.Node) -> bool:
    branches = [_graph(node, "then_branch"), _graph(node, "else_branch")]
    require(len(inputs_of(node)) == 1, "it needs one condition")
    require(
        {len(branch.outputs) for branch in branches} == {len(node.outputs)}, "its branches do not match its outputs"
    )
    (condition,) = inputs_of(node)
    if condition in folder.static:
        if has_type(condition):
            folder.replace(node, folder.inline(node, branches[0] if _known(condition) else branches[1], []))
        return False

    for branch in branches:
        folder.fold_body(node, branch, [])
    _refuse_sequences([*branches[0].outputs, *branches[1].outputs])
    if not all(map(has_type, [condition, *branches[0].outputs, *branches[1].outputs])):
        return False
    then, otherwise = ([type_of(result) for result in branch.outputs] for branch in branches)
    for first, second in zip(then, otherwise, strict=True):
        require(first == second, f"its branches give {_text(first)} and {_text(second)}, so a shape depends on data")
    folder.define_results(node, then)
    return True


def _fold_scan(folder: Folder, node: onnx_ir.Node) -> bool:
    require(opset_of(node) >= 9, "its form before opset 9 is not supported")
    body = _graph(node, "body")
    attributes = attributes_of(node)
    operands = inputs_of(node)
    scanned = attributes.get("num_scan_inputs")
    require(isinstance(scanned, int) and 1 <= scanned <= len(operands), "its num_scan_inputs does not fit its inputs")
    states = len(operands) - attributes["num_scan_inputs"]
    require(len(body.outputs) == len(node.outputs) >= states, "its body does not match its outputs")
    _refuse_sequences(operands)
    if not all(map(has_type, operands)):
        folder.fold_body(node, body, [None] * len(operands))
        return False

    counts = set()
    arguments: list[Argument] = [type_of(state) for state in operands[:states]]
    for value, axis in zip(operands[states:], _axes(node, "scan_input_axes", len(operands) - states), strict=True):
        shape, dtype = type_of(value)
        require_axis(shape, axis)
        counts.add(shape[axis])
        arguments.append(ValueType(resized(shape, axis % len(shape)), dtype))
    require(len(counts) == 1, f"the axes that it scans differ in size: {sorted(counts)}")
    folder.fold_body(node, body, arguments)
    _refuse_sequences(body.outputs)
    if not all(map(has_type, body.outputs)):
        return False
    change = _changes(operands[:states], list(body.outputs))
    require(not change, f"{change}, and shapes must be fixed")
    types = [type_of(result) for result in body.outputs]
    axes = _axes(node, "scan_output_axes", len(types) - states)
    stacks = [_stacked(type_, min(counts), axis) for type_, axis in zip(types[states:], axes, strict=True)]
    folder.define_results(node, [*types[:states], *stacks])
    return True


def _axes(node: onnx_ir.Node, name: str, count: int) -> list[int]:
    axes = attributes_of(node).get(name, [0] * count)
    require(np.shape(axes) == (count,), f"it needs {count} numbers as its {name}")
    return list(axes)


def _fold_loop(folder: Folder, node: onnx_ir.Node) -> bool:
    """It stays a loop if it carries only tensors, of the same shapes in every pass. Otherwise it is unrolled."""
    written = _graph(node, "body")
    initial = [value for value in node.inputs[2:] if value is not None]
    fits = len(written.inputs) == len(node.inputs) == 2 + len(initial) <= len(written.outputs) + 1
    require(fits and len(written.outputs) == 1 + len(node.outputs), "its body does not match its inputs and outputs")

    if any(items_of(value) is not None for value in initial):
        _unroll(folder, node, written, None)
        return False

    body = written.clone(allow_outer_scope_values=True)
    arguments: list[Argument] = [_COUNTER, _type_or_none(node.inputs[1]) or _TRUTH]
    for value, taken, given in zip(initial, body.inputs[2:], body.outputs[1:], strict=False):
        arguments.append(value if _source_of(given) is taken else _type_or_none(value))
    problems = folder.model.problems
    earlier = len(problems)
    folder.fold_body(node, body, arguments)
    if not all(map(is_settled, [*inputs_of(node), *outer_values(written)])):
        return False

    is_typed = all(map(has_type, body.outputs))
    change = _changes(initial, body.outputs[1:]) if is_typed else ""
    is_uniform = is_typed and not change and len(problems) == earlier
    count = trip_count(node, body) if is_uniform else None
    is_constant = folder.static.issuperset([*inputs_of(node), *outer_values(written)])
    is_wanted_now = count == 0 or (is_constant and count is not None and count <= _MOST_UNROLLED)
    if is_uniform and not is_wanted_now:
        _keep_loop(folder, node, body, count)
        return True

    as_a_loop = problems[earlier:]
    del problems[earlier:]
    try:
        _unroll(folder, node, written, [type_of(result) for result in body.outputs] if is_uniform else None)
    except UnsupportedError as error:
        problems[earlier:] = as_a_loop
        if not as_a_loop:
            raise UnsupportedError(f"{change}, so {error}" if change else str(error)) from None
    return False


def _source_of(value: onnx_ir.Value) -> onnx_ir.Value:
    while (node := value.producer()) and node.op_type == "Identity" and inputs_of(node):
        value = inputs_of(node)[0]
    return value


def _keep_loop(folder: Folder, node: onnx_ir.Node, body: onnx_ir.Graph, count: int | None) -> None:
    carried = len(node.inputs) - 2
    condition, *types = map(type_of, body.outputs)
    require(condition.size == 1 and condition.dtype == bool, "its condition must be one bool")
    node.attributes["body"] = onnx_ir.AttrGraph("body", body)
    if count is None:
        require(
            not any(map(is_used, node.outputs[carried:])),
            "it stacks the results of its passes, so how often it runs must be known from constants and shapes",
        )
        folder.define_results(node, [*types[:carried], *[None] * (len(types) - carried)])
    else:
        node.attributes["passes"] = onnx_ir.AttrInt64("passes", count)
        folder.define_results(node, [*types[:carried], *(_stacked(type_, count) for type_ in types[carried:])])


def _unroll(folder: Folder, node: onnx_ir.Node, body: onnx_ir.Graph, types: list[ValueType] | None) -> None:
    """`types` are those of the body's outputs, if all passes agree on them."""
    limit, condition = node.inputs[:2]
    carried = [value for value in node.inputs[2:] if value is not None]
    rows: list[list[onnx_ir.Value]] = []
    for number in range(_MOST_UNROLLED + 1 if limit is None else _known(limit)):
        if condition is not None and not _known(condition):
            break
        require(number < _MOST_UNROLLED, f"it would be unrolled, which is done for at most {_MOST_UNROLLED:,} passes")
        arguments = [np.array(number, np.int64), np.array(True) if condition is None else condition, *carried]
        condition, *results = folder.inline(node, body.clone(allow_outer_scope_values=True), arguments)
        if not all(map(is_settled, [condition, *results])):
            return
        rows.append(results[len(carried) :])
        carried = results[: len(carried)]

    draft = Draft()
    finals = [draft.op("Identity", [value]) for value in carried]
    for position in range(len(node.outputs) - len(carried)):
        if rows:
            finals.append(draft.stack([row[position] for row in rows], 0))
        elif types:
            finals.append(draft.constant(np.zeros(*_stacked(types[1 + len(carried) + position], 0))))
        else:
            raise UnsupportedError("it never runs, so the shapes of what it stacks are not known")
    folder.replace(node, draft.inlined(folder, node, finals))


CONTROL_FLOW: dict[str, Callable[[Folder, onnx_ir.Node], bool]] = {
    "If": _fold_if,
    "Loop": _fold_loop,
    "Scan": _fold_scan,
}

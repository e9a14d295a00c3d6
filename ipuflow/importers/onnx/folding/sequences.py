"""A sequence whose length, and the positions at which it is used, are known on import.

Exporters write Python's lists so. Here it is only a list of values, and its operators become ones on tensors.
"""

from collections.abc import Callable

import onnx_ir

from ipuflow.importers.common.refusals import UnsupportedError, require
from ipuflow.importers.onnx.folding.folder import Draft, Folder
from ipuflow.importers.onnx.model import (
    attributes_of,
    constant_of,
    has_type,
    inputs_of,
    is_settled,
    items_of,
    operator_of,
    set_items,
    type_of,
)
from ipuflow.importers.onnx.rules.definition import integers, require_axis

_MOST_PARTS = 4096


def fold_sequences(folder: Folder, node: onnx_ir.Node) -> bool:
    """Returns whether it is a node that makes or reads a sequence. Such a node is not needed afterwards."""
    operator = operator_of(node)
    reads_one = any(items_of(value) is not None for value in inputs_of(node))
    if not reads_one and (operator == "Identity" or operator not in _OPERATORS):
        return False
    require(operator in _OPERATORS, "it is not supported")
    require(len(node.outputs) == 1 and isinstance(attributes_of(node).get("axis", 0), int), "it is malformed")
    if all(map(is_settled, inputs_of(node))):
        _OPERATORS[operator](folder, node)
    return True


def _operand(node: onnx_ir.Node, position: int) -> onnx_ir.Value | None:
    return node.inputs[position] if position < len(node.inputs) else None


def _tensor(value: onnx_ir.Value | None) -> onnx_ir.Value:
    if value is None or not has_type(value):
        raise UnsupportedError("it is given something other than a tensor")
    return value


def _items(node: onnx_ir.Node) -> list[onnx_ir.Value]:
    """Those of its first input."""
    sequence = _operand(node, 0)
    if sequence is None or (items := items_of(sequence)) is None:
        raise UnsupportedError("its first input must be a sequence")
    return list(items)


def _known(value: onnx_ir.Value) -> list[int]:
    array = constant_of(value)
    require(array is not None, f'its input "{value.name}" must be known from constants and shapes')
    return integers(array)


def _position(value: onnx_ir.Value | None, count: int, last: int) -> int:
    """In a sequence of `count` items, counted from the start. It is `last` by default, and may be no more."""
    given = [last] if value is None else _known(value)
    require(len(given) == 1 and -count <= given[0] <= last and last >= 0, f"a sequence of {count} has no place {given}")
    return given[0] + count if given[0] < 0 else given[0]


def _construct(folder: Folder, node: onnx_ir.Node) -> None:
    set_items(node.outputs[0], [_tensor(value) for value in node.inputs])


def _insert(folder: Folder, node: onnx_ir.Node) -> None:
    items = _items(node)
    items.insert(_position(_operand(node, 2), len(items), len(items)), _tensor(_operand(node, 1)))
    set_items(node.outputs[0], items)


def _erase(folder: Folder, node: onnx_ir.Node) -> None:
    items = _items(node)
    del items[_position(_operand(node, 1), len(items), len(items) - 1)]
    set_items(node.outputs[0], items)


def _split(folder: Folder, node: onnx_ir.Node) -> None:
    x = _tensor(_operand(node, 0))
    attributes = attributes_of(node)
    axis = attributes.get("axis", 0)
    require_axis(type_of(x).shape, axis)
    size = type_of(x).shape[axis]
    split = _operand(node, 1)
    sizes = [1] if split is None else _known(split)
    if split is None or not type_of(split).shape:  # the size of every part, but perhaps the last
        require(sizes[0] >= 1 and size <= _MOST_PARTS * sizes[0], f"it may make from 1 to {_MOST_PARTS:,} parts")
        sizes = [min(sizes[0], size - start) for start in range(0, size, sizes[0])]
    require(sizes, "it splits an empty axis")
    draft = Draft()
    parts = draft.op_multi_out("Split", [x, draft.constant(sizes)], {"axis": axis}, num_outputs=len(sizes))
    if split is None and not attributes.get("keepdims", 1):
        parts = [draft.op("Squeeze", [part, draft.constant([axis])]) for part in parts]
    set_items(node.outputs[0], draft.inlined(folder, node, parts))


def _at(folder: Folder, node: onnx_ir.Node) -> None:
    items = _items(node)
    draft = Draft()
    item = draft.op("Identity", [items[_position(_operand(node, 1), len(items), len(items) - 1)]])
    folder.replace(node, draft.inlined(folder, node, [item]))


def _length(folder: Folder, node: onnx_ir.Node) -> None:
    draft = Draft()
    folder.replace(node, draft.inlined(folder, node, [draft.constant(len(_items(node)))]))


def _concatenate(folder: Folder, node: onnx_ir.Node) -> None:
    attributes = attributes_of(node)
    axis = attributes.get("axis", 0)
    items = _items(node)
    require(items, "its sequence is empty")
    draft = Draft()
    joined = draft.stack(items, axis) if attributes.get("new_axis") else draft.op("Concat", items, {"axis": axis})
    folder.replace(node, draft.inlined(folder, node, [joined]))


def _copy(folder: Folder, node: onnx_ir.Node) -> None:
    set_items(node.outputs[0], _items(node))


_OPERATORS: dict[str, Callable[[Folder, onnx_ir.Node], None]] = {
    "ConcatFromSequence": _concatenate,
    "Identity": _copy,
    "SequenceAt": _at,
    "SequenceConstruct": _construct,
    "SequenceEmpty": _construct,
    "SequenceErase": _erase,
    "SequenceInsert": _insert,
    "SequenceLength": _length,
    "SplitToSequence": _split,
}

"""Doing the dense layers that read one value as a single one, such as those of queries, keys and values."""

from collections import Counter, defaultdict
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ipuflow.importers.onnx.model import Model, Operation, Type, unused
from ipuflow.target.layout import LINE


class _Dense(NamedTuple):
    product: Operation
    last: Operation  # the addition of its bias, or else the product again
    constants: tuple[str, ...]  # its weight, and its bias if it has one


def joined(model: Model, operations: list[Operation]) -> list[Operation]:
    """The weights are set side by side, and the result is split. That takes fewer steps, and less code."""
    groups = defaultdict(list)
    for dense in _dense_layers(model, operations):
        groups[dense.product.inputs[0], len(dense.constants)].append(dense)
    replacements: dict[int, list[Operation]] = {}
    for group in groups.values():
        if len(group) > 1:
            replacements |= {id(each): [] for dense in group for each in (dense.product, dense.last)}
            replacements[id(group[0].product)] = _as_one(model, group)
    return [new for old in operations for new in replacements.get(id(old), [old])]


def _dense_layers(model: Model, operations: list[Operation]) -> list[_Dense]:
    """Those that have their weight to themselves, and whose result can be cut off between two lines."""
    uses = Counter([*model.outputs, *(name for operation in operations for name in operation.inputs)])
    readers = {name: operation for operation in operations for name in operation.inputs}
    found = []
    for product in (operation for operation in operations if operation.kind == "MatMul"):
        weight, result = product.inputs[1], product.outputs[0]
        shape = model.types[weight].shape
        if weight not in model.constants or uses[weight] > 1 or len(shape) != 2 or shape[1] % LINE or not all(shape):
            continue
        reader = readers.get(result) if uses[result] == 1 else None
        added = reader.inputs if reader and reader.kind == "Add" else ()
        biases = [name for name in added if name in model.constants and model.types[name].shape == shape[1:]]
        found.append(_Dense(product, reader if reader and biases else product, (weight, *biases)))
    return found


def _as_one(model: Model, group: list[_Dense]) -> list[Operation]:
    first, results = group[0], tuple(dense.last.outputs[0] for dense in group)
    shape, dtype = model.types[results[0]]
    whole = Type((*shape[:-1], sum(model.types[name].shape[-1] for name in results)), dtype)
    operations, value = [], first.product.inputs[0]
    by_step = zip(*(dense.constants for dense in group), strict=True)
    for operation, names in zip((first.product, first.last), by_step, strict=False):
        constant, result = unused("+".join(names), model.types), unused(f"{operation.outputs[0]}+", model.types)
        model.constants[constant] = np.concatenate([model.constants[name] for name in names], axis=-1)
        model.types |= {constant: Type(model.constants[constant].shape, dtype), result: whole}
        operations.append(replace(operation, inputs=(value, constant), outputs=(result,)))
        value = result
    return [*operations, Operation("Split", first.product.name, (value,), results, {"axis": -1})]

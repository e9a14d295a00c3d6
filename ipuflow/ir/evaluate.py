"""Running a graph with NumPy. Each node is computed in float64, and rounded once to its dtype."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ipuflow.base.arrays import AnyArray
from ipuflow.ir.nodes import DEFAULT_ENTRY, ROOT, Computation, Node
from ipuflow.ir.primitive import Trait
from ipuflow.ir.primitives import control
from ipuflow.ir.primitives.host import OUTPUT
from ipuflow.ir.primitives.tiles import MAP
from ipuflow.target.dtypes import FLOATS, DataError, saturate

# Of the RMS error over the reference's RMS.
_TOLERANCES = {"float32": 1e-5, "float16": 2e-3}
_HALF_PARTIALS_TOLERANCE = 1e-2
_MAX_WHILE_PASSES = 1_000_000
_WIDE = {"f": np.float64, "i": np.int64, "b": np.bool_}

# What users say their kernels give, by the number of a `map` node.
References: TypeAlias = Mapping[int, Callable[..., Any]]


class NoReferenceError(Exception):
    """NumPy cannot say which way the program goes."""


class Value(NamedTuple):
    array: AnyArray | None  # None if it has no reference
    tolerance: float = 0.0  # the loosest of any operator before it
    depth: int = 0  # the longest chain of operators before it
    doubt: str = ""  # why it has no reference, or why the chip may rightly differ by more than rounding


def _reference_of(node: Node, inputs: list[AnyArray]) -> AnyArray:
    reference = node.primitive.reference
    assert reference is not None
    if node.has(Trait.COPIES):
        return np.broadcast_to(reference(node.options, *inputs), node.shape)
    with np.errstate(all="ignore"):
        exact = reference(node.options, *(array.astype(_WIDE[array.dtype.kind]) for array in inputs))
    return np.broadcast_to(saturate(exact, node.dtype), node.shape)


def _tolerance_of(node: Node) -> float:
    if node.has(Trait.PRODUCT) and node.options.partials == "float16":
        return _HALF_PARTIALS_TOLERANCE
    return _TOLERANCES.get(node.dtype, 0.0)


def _referenced(node: Node, reference: Callable[..., Any], operands: Sequence[AnyArray]) -> list[AnyArray]:
    """A kernel's reference takes its arguments, whole and without the `Out` ones, and returns what it writes."""
    arrays, arguments = iter(operands), node.options.arguments
    given = [next(arrays).reshape(a.shape) if a.access else a.values[()] for a in arguments if a.access != "Out"]
    written = [each for each in arguments if each.is_written]
    with np.errstate(all="ignore"):
        returned = reference(*given)
    results = [np.asarray(each) for each in (returned if len(written) > 1 and np.iterable(returned) else [returned])]
    shapes, wanted = [each.shape for each in results], [each.shape for each in written]
    if shapes != wanted or any(each.dtype.kind not in "biuf" for each in results):
        raise DataError(f"the reference of {node} gives shapes {shapes}; it must return numbers of shapes {wanted}")
    return [saturate(result, each.dtype).reshape(each.matrix) for result, each in zip(results, written, strict=True)]


def evaluate(
    computation: Computation,
    arrays: Mapping[str, AnyArray],
    entry: str = DEFAULT_ENTRY,
    references: References | None = None,
) -> dict[str, Value]:
    """The outputs of the first call after loading."""
    run = _Run(computation, arrays, references or {})
    for index in computation.children[ROOT]:
        if computation.nodes[index].primitive is not control.ENTRY:
            run.step(index)
    run.region(computation.entries[entry])
    return run.outputs


class _Run:
    def __init__(self, computation: Computation, arrays: Mapping[str, AnyArray], references: References) -> None:
        self.computation, self.nodes, self.arrays = computation, computation.nodes, arrays
        self.references = references
        self.values: dict[int, Value] = {}
        self.outputs: dict[str, Value] = {}
        self.doubt = ""  # about a branch that has been taken

    def region(self, scope: int, turn: int = 0) -> bool:
        """One pass. False if it was left at a test."""
        assigned, consumers = {}, self.computation.consumers
        for index in self.computation.children[scope]:
            node = self.nodes[index]
            if node.primitive is control.ASSIGN_ROW:
                self.assign_row(node, turn)
            elif node.has(Trait.ASSIGNMENT):
                assigned[node.inputs[0]] = self.values[node.inputs[1]]
            elif node.primitive is control.TEST:
                if not self.truth(node):
                    return False
            else:
                self.step(index, turn)
            for each in set(node.inputs):
                if consumers[each][-1] == index and self.nodes[each].region == scope:
                    self.values.pop(each, None)
        self.values |= assigned
        return True

    def assign_row(self, node: Node, turn: int) -> None:
        variable, row = node.inputs[0], self.values[node.inputs[1]]
        rows = self.values[variable].array if turn else np.zeros(self.nodes[variable].shape, self.nodes[variable].dtype)
        if rows is None or row.array is None:
            self.values[variable] = Value(None, doubt=row.doubt or self.values[variable].doubt)
        else:
            rows[turn] = row.array
            self.values[variable] = row._replace(array=rows)

    def truth(self, node: Node) -> bool:
        predicate = self.values[node.inputs[0]]
        if predicate.array is None:
            raise NoReferenceError(predicate.doubt)
        self.doubt = self.doubt or predicate.doubt
        return bool(predicate.array.item())

    def step(self, index: int, turn: int = 0) -> None:
        node = self.nodes[index]
        match node.primitive:
            case control.REPEAT:
                for each in range(node.options.count):
                    self.region(index, each)
            case control.WHILE:
                if all(self.region(index) for _ in range(_MAX_WHILE_PASSES)):
                    raise NoReferenceError(f"with NumPy, a loop has not ended after {_MAX_WHILE_PASSES:,} passes")
            case control.IF:
                if self.truth(node) == node.options.when:
                    self.region(index)
            case _ if node.primitive is OUTPUT:
                value = self.values[node.inputs[0]]
                self.outputs[node.name] = value._replace(doubt=value.doubt or self.doubt)
            case _ if node.primitive is MAP:
                self.mapped(index)
            case control.CALL:
                self.region(index)
            case control.RETURN:
                for result in self.computation.consumers[node.region]:
                    self.values[result] = self.values[node.inputs[self.nodes[result].options.position]]
            case control.RESULT:
                pass
            case control.VARIABLE if not node.inputs:
                self.values.setdefault(index, Value(None, doubt="it was never computed"))
            case _:
                self.values[index] = self.value_of(node, turn)

    def mapped(self, index: int) -> None:
        node, arrays = self.nodes[index], [self.values[each].array for each in self.nodes[index].inputs]
        known: list[AnyArray] = [each.astype(_WIDE[each.dtype.kind]) for each in arrays if each is not None]
        reference = self.references.get(node.options.number)
        results = _referenced(node, reference, known) if reference and len(known) == len(arrays) else None
        for each in self.computation.consumers[index]:
            result = replace(self.nodes[each], inputs=node.inputs)
            self.values[each] = self.derived(result, results[result.options.position] if results else None)

    def value_of(self, node: Node, turn: int) -> Value:
        if node.has(Trait.FROM_HOST):
            return Value(self.arrays[node.name])
        if node.primitive is control.ROW:
            rows = self.values[node.inputs[0]]
            return rows if rows.array is None else rows._replace(array=np.asarray(rows.array[turn]))
        if node.has(Trait.STORAGE | Trait.CARRIER):
            chosen = turn if node.primitive is control.ITERATED else 0
            return self.values[node.inputs[chosen]] if node.inputs else Value(np.zeros(node.shape, node.dtype))

        arrays = [array for each in node.inputs if (array := self.values[each].array) is not None]
        is_known = node.primitive.reference is not None and len(arrays) == len(node.inputs)
        return self.derived(node, _reference_of(node, arrays) if is_known else None)

    def derived(self, node: Node, array: AnyArray | None) -> Value:
        inputs = [self.values[each] for each in node.inputs]
        if array is None:
            return Value(
                None, doubt=next((e.doubt for e in inputs if e.array is None), f"{node} has no NumPy reference")
            )
        inherited = max((each.tolerance for each in inputs), default=0.0)
        depths = (
            value.depth + (self.nodes[each].operation != node.operation)
            for each, value in zip(node.inputs, inputs, strict=True)
        )
        doubt = next((each.doubt for each in inputs if each.doubt), "")
        if not doubt and inherited and self.is_a_step_function(node):
            doubt = f"{node} can turn a rounding error into a whole step"
        own = _tolerance_of(node) if inputs or node.primitive is control.RESULT else 0.0
        return Value(array, max(own, inherited), max(depths, default=0), doubt)

    def is_a_step_function(self, node: Node) -> bool:
        from_floats = any(self.nodes[each].dtype in FLOATS for each in node.inputs)
        return from_floats and (node.dtype not in FLOATS or node.has(Trait.ROUNDS_TO_STEPS))

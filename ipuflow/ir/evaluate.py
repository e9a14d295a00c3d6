"""Running a graph with NumPy. Each node is computed in float64, and rounded once to its dtype."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from ipuflow.base.arrays import AnyArray
from ipuflow.ir import accuracy
from ipuflow.ir.coarse import coarse_version
from ipuflow.ir.nodes import DEFAULT_ENTRY, ROOT, Computation, Node
from ipuflow.ir.noise import Noise, smallest_number
from ipuflow.ir.primitive import Trait
from ipuflow.ir.primitives import control, host, tiles
from ipuflow.ir.primitives.reductions import CUMSUM, SUM
from ipuflow.target.dtypes import DTYPES, FLOAT8S, FLOATS, DataError, cast_array, from_file, numpy_dtype

_MAX_WHILE_PASSES = 1_000_000

# What users say their kernels give, by the number of a `map` node.
References: TypeAlias = Mapping[int, Callable[..., Any]]


class NoReferenceError(Exception):
    """NumPy cannot say which way the program goes."""


class ReferenceValue(NamedTuple):
    array: AnyArray | None  # None if it has no reference
    is_inexact: bool = False  # whether a trial has put errors into anything that it depends on
    why_unknown: str = ""


NEVER_COMPUTED = ReferenceValue(None, why_unknown="it was never computed")


@dataclass(frozen=True)
class FirstCall:
    """The first call of an entry point after loading."""

    computation: Computation
    arrays: Mapping[str, AnyArray]  # the inputs and the parameters
    entry: str = DEFAULT_ENTRY
    references: References = field(default_factory=dict)
    saturates: bool = False  # whether the caller has asked for FP16 overflow to saturate, and integers to wrap
    rounds_as_written: bool = True  # false for another runtime, which may fuse steps and so round elsewhere
    # The chip's values for some outputs. Later nodes read those, so that each node answers only for its own errors.
    observed: Mapping[str, AnyArray] = field(default_factory=dict)


def evaluate(
    computation: Computation,
    arrays: Mapping[str, AnyArray],
    entry: str = DEFAULT_ENTRY,
    references: References | None = None,
) -> dict[str, ReferenceValue]:
    """The results of the first call after loading."""
    return Evaluation(FirstCall(computation, arrays, entry, references or {})).results


class Evaluation:
    """`results` holds the outputs, the updated states, the sent streams and the written host buffers, by name.

    With `noise` it is a trial, which makes the errors that the chip may make. Those can keep a `while` from ever
    converging, so a trial leaves one after twice the `passes` that the evaluation without noise needed.
    """

    def __init__(self, call: FirstCall, noise: Noise | None = None, passes: Mapping[int, int] | None = None) -> None:
        self._call = call
        self._nodes = call.computation.nodes
        self._noise = noise
        self._usual_passes = passes
        self._values: dict[int, ReferenceValue] = {}
        self._tuples: dict[int, list[ReferenceValue]] = {}  # the values of the nodes that give several
        self._sent: dict[str, list[ReferenceValue]] = defaultdict(list)
        self._rows: dict[int, list[ReferenceValue]] = defaultdict(list)
        outputs = call.computation.named_in(call.entry, host.OUTPUT)
        self._observed = {outputs[name].inputs[0]: array for name, array in call.observed.items()}
        self._before_observing: dict[int, ReferenceValue] = {}
        self.results: dict[str, ReferenceValue] = {}
        self.passes: dict[int, int] = defaultdict(int)  # the most that each `while` has made
        self.made_errors = False

        with np.errstate(all="ignore"):
            for index in call.computation.children[ROOT]:
                if self._nodes[index].primitive is not control.ENTRY:
                    self._step(index, 0)
            self._run(call.computation.entries[call.entry])
        self.results |= {name: _stacked(items) for name, items in self._sent.items()}

    def _run(self, region: int, turn: int = 0) -> bool:
        """One pass. False if it was left at a test."""
        computation = self._call.computation
        assigned = {}
        for index in computation.children[region]:
            node = self._nodes[index]
            if node.primitive is control.ASSIGN:
                variable, value = node.inputs
                assigned[variable] = self._values[value]
            elif node.primitive is control.TEST:
                if not self._is_true(node.inputs[0]):
                    return False
            else:
                self._step(index, turn)
            for source in node.inputs:
                if computation.consumers[source][-1] == index and self._nodes[source].region == region:
                    self._values.pop(source, None)
        self._values |= assigned
        return True

    def _is_true(self, index: int) -> bool:
        predicate = self._values[index]
        if predicate.array is None:
            raise NoReferenceError(predicate.why_unknown)
        return bool(predicate.array.item())

    def _run_while(self, index: int) -> None:
        limit = _MAX_WHILE_PASSES if self._usual_passes is None else 2 * self._usual_passes.get(index, 0) + 16
        passes = 0
        while passes < limit and self._run(index):
            passes += 1
        if passes == _MAX_WHILE_PASSES:
            raise NoReferenceError(f"with NumPy, a loop has not ended after {_MAX_WHILE_PASSES:,} passes")
        self.passes[index] = max(self.passes[index], passes)

    def _step(self, index: int, turn: int) -> None:
        node = self._nodes[index]
        match node.primitive:
            case control.REPEAT:
                for number in range(node.options.count):
                    self._run(index, number)
            case control.WHILE:
                self._run_while(index)
            case control.IF:
                if self._is_true(node.inputs[0]) == node.options.when:
                    self._run(index)
            case control.CALL:
                self._run(index)
            case control.RETURN:
                self._tuples[node.region] = [self._values[source] for source in node.inputs]
            case tiles.MAP:
                self._tuples[index] = self._map(index)
            case control.ASSIGN_ROW:
                variable, value = node.inputs
                self._rows[variable].append(self._values[value])
                if turn == self._nodes[node.region].options.count - 1:
                    self._values[variable] = _stacked(self._rows.pop(variable))
            case control.UPDATE:
                state, value = node.inputs
                self.results[self._nodes[state].name] = self._values[value]
            case host.OUTPUT:
                (source,) = node.inputs
                self.results[node.name] = self._before_observing.get(source) or self._values[source]
            case host.SEND:
                self._sent[node.name].append(self._values[node.inputs[0]])
            case host.WRITE_ROWS:
                self.results[node.name] = ReferenceValue(None, why_unknown="it stays with the session")
            case _ if node.dtype:
                self._values[index] = self._value_of(index, turn)
                if index in self._observed and self._values[index] is not NEVER_COMPUTED:
                    self._before_observing[index] = self._values[index]
                    self._values[index] = ReferenceValue(self._observed[index])

    def _value_of(self, index: int, turn: int) -> ReferenceValue:
        node = self._nodes[index]
        match node.primitive:
            case host.PARAMETER if node.options.parts:
                parts = [self._call.arrays[name] for name, _ in node.options.parts]
                return ReferenceValue(np.concatenate(parts, node.options.parts_axis))
            case host.INPUT | host.PARAMETER:
                return ReferenceValue(from_file(self._call.arrays[node.name], node.dtype))
            case control.VARIABLE if not node.inputs:
                return NEVER_COMPUTED
            case control.STATE if not node.inputs:
                return ReferenceValue(np.zeros(node.shape, numpy_dtype(node.dtype)))
            case control.VARIABLE | control.STATE | control.READ:
                return self._values[node.inputs[0]]
            case control.ITERATED:
                return self._values[node.inputs[turn]]
            case control.ROW:
                rows = self._values[node.inputs[0]]
                return rows if rows.array is None else rows._replace(array=rows.array[turn, ...])
            case control.RESULT:
                position: int = node.options.position
                return self._tuples[node.inputs[0]][position]
        if node.primitive.reference is None:
            return _without_reference(node)
        operands = [self._values[source] for source in node.inputs]
        return _first_unknown(operands) or self._computed(index, operands)

    def _computed(self, index: int, operands: Sequence[ReferenceValue]) -> ReferenceValue:
        node = self._nodes[index]
        assert node.primitive.reference
        exact = partial(node.primitive.reference, node.options)
        arrays = [operand.array for operand in operands if operand.array is not None]
        is_inexact = any(operand.is_inexact for operand in operands)
        if node.has(Trait.VIEW) or (node.has(Trait.COPIES) and not node.has(Trait.REDUCTION)):
            return ReferenceValue(np.broadcast_to(exact(*arrays), node.shape), is_inexact)

        noise, rule = self._noise, (coarse_version(self._nodes, index) or node.primitive).accuracy
        # Trials are many, and FP32 is wide enough for one that works in FP16.
        in_halves = node.dtype == "float16" and all(x.dtype in (np.float16, np.bool_) for x in arrays)
        wide = [self._widened(x, np.float32 if noise and in_halves else np.float64) for x in arrays]
        if node.dtype == "int32":
            return ReferenceValue(self._integers(index, np.asarray(exact(*wide)), arrays), is_inexact)
        if not noise or node.dtype not in FLOATS or not operands:
            return ReferenceValue(self._rounded(exact(*wide), node.dtype), is_inexact)

        noise.begin(index)
        if rule:
            result = rule(accuracy.Application(exact, node.options, self._nodes[node.inputs[0]].dtype, wide), noise)
        else:
            result = exact(*wide)
        return self._with_noise(np.asarray(result), node.dtype, is_inexact or not self._call.rounds_as_written)

    def _integers(self, index: int, exact: AnyArray, operands: Sequence[AnyArray]) -> AnyArray:
        """An int32 node's result, which wraps only where NumPy's would.

        NumPy sums int32 as int64, and so holds what is computed from a sum too. A model marks what it holds so.
        """
        narrow = self._rounded(exact, "int32")
        if self._call.saturates:
            return narrow
        if self._nodes[index].primitive in (SUM, CUMSUM) or any(x.dtype == np.int64 for x in operands):
            return exact.astype(np.int64)
        is_marked = any(self._nodes[reader].has(Trait.ASSERTS) for reader in self._call.computation.consumers[index])
        if is_marked and not np.array_equal(narrow, wide := exact.astype(np.int64)):
            return wide
        return narrow

    def _with_noise(self, result: AnyArray, dtype: str, has_inexact_operands: bool) -> ReferenceValue:
        """If the chip may have another value to round, it may round the other way. Else it must round the same way."""
        assert self._noise
        if self._noise.errors_made:
            result = self._noise.rounding(result.astype(np.result_type(result, np.float32), copy=False), dtype)
        elif has_inexact_operands and (is_rounded := result != result.astype(dtype)).any():
            result = np.where(is_rounded, self._noise.rounding(result.astype(np.float64, copy=False), dtype), result)
        self.made_errors |= bool(self._noise.errors_made)
        is_inexact = has_inexact_operands or bool(self._noise.errors_made)
        return ReferenceValue(self._flushed(self._rounded(result, dtype)), is_inexact)

    def _widened(self, array: AnyArray, floats: type) -> AnyArray:
        if array.dtype.kind == "f" or array.dtype.name in FLOAT8S:
            return self._flushed(array).astype(floats)
        return array.astype(np.int64) if array.dtype.kind in "iu" else array

    def _flushed(self, array: AnyArray) -> AnyArray:
        """The chip takes FP32 subnormals as zero, and so does a trial."""
        if not self._noise or array.dtype != np.float32:
            return array
        is_tiny = np.abs(array) < smallest_number("float32")
        return np.where(is_tiny, array * 0, array) if is_tiny.any() else array

    def _rounded(self, exact: ArrayLike, dtype: str) -> AnyArray:
        values: AnyArray = np.asarray(exact)
        if dtype == "float16" and self._call.saturates and values.dtype != bool:
            largest = float(np.finfo(np.float16).max)
            values = np.clip(values, -largest, largest)
        return cast_array(values, dtype)

    def _map(self, index: int) -> list[ReferenceValue]:
        node = self._nodes[index]
        operands = [self._values[source] for source in node.inputs]
        written = [argument for argument in node.options.arguments if argument.is_written]
        reference = self._call.references.get(node.options.number)
        if unknown := _first_unknown(operands) if reference else _without_reference(node):
            return [unknown] * len(written)

        exact = partial(_kernel_results, node, reference)
        wide = [self._widened(operand.array, np.float64) for operand in operands if operand.array is not None]
        floats = [argument.dtype for argument in node.options.arguments if argument.dtype in FLOATS]
        if self._noise and floats:
            self._noise.begin(index)
            narrowest = min(floats, key=lambda dtype: DTYPES[dtype].bits)
            terms = max((x.size for x in wide), default=1) // min(math.prod(argument.shape) for argument in written)
            application = accuracy.Application(exact, node.options, narrowest, wide)
            results = accuracy.users_kernel(application, self._noise, terms)
            self.made_errors = True
        else:
            results = exact(*wide)
        is_inexact = bool(floats) or any(operand.is_inexact for operand in operands)
        return [
            ReferenceValue(self._flushed(self._rounded(result, argument.dtype)), is_inexact)
            for result, argument in zip(results, written, strict=True)
        ]


def _without_reference(node: Node) -> ReferenceValue:
    return ReferenceValue(None, why_unknown=f"{node} has no NumPy reference")


def _first_unknown(values: Sequence[ReferenceValue]) -> ReferenceValue | None:
    return next((value for value in values if value.array is None), None)


def _stacked(values: Sequence[ReferenceValue]) -> ReferenceValue:
    arrays = [value.array for value in values if value.array is not None]
    return _first_unknown(values) or ReferenceValue(np.stack(arrays), any(value.is_inexact for value in values))


def _kernel_results(node: Node, reference: Any, *operands: AnyArray) -> list[AnyArray]:
    """The reference takes the kernel's arguments, whole and without the `Out` ones, and returns what it writes."""
    arrays = iter(operands)
    given = [
        next(arrays).reshape(argument.shape) if argument.is_read else argument.values[()]
        for argument in node.options.arguments
        if argument.access != "Out"
    ]
    written = [argument for argument in node.options.arguments if argument.is_written]
    returned = reference(*given)
    results = [
        np.asarray(result) for result in (returned if len(written) > 1 and np.iterable(returned) else [returned])
    ]
    shapes = [result.shape for result in results]
    wanted = [argument.shape for argument in written]
    if shapes != wanted or any(
        result.dtype.kind not in "biuf" and result.dtype.name not in FLOAT8S for result in results
    ):
        raise DataError(f"the reference of {node} gives shapes {shapes}; it must return numbers of shapes {wanted}")
    return [
        result.reshape(argument.matrix).astype(np.float64 if argument.dtype in FLOATS else result.dtype)
        for result, argument in zip(results, written, strict=True)
    ]

"""Mixed precision: products and the tensors between them in FP16, and whatever FP16 would spoil in FP32.

Everything starts in FP32, and is narrowed only where that is known to be harmless. One sweep forwards finds the nodes
that could work in FP16. One sweep backwards keeps those of them whose readers would round their result anyway. So an
epsilon that guards a division, a mask on its way to a softmax, or a square that is averaged is never rounded.

This pass changes the dtypes of inputs, parameters and outputs, so importers run it, and not the build.
"""

from dataclasses import replace

import numpy as np

from ipuflow.base.arrays import AnyArray
from ipuflow.ir.builder import Value
from ipuflow.ir.nodes import Computation, Node
from ipuflow.ir.primitive import Trait
from ipuflow.ir.primitives.creation import CONSTANT
from ipuflow.ir.primitives.elementwise import CAST, DIVIDE, MULTIPLY
from ipuflow.ir.primitives.host import INPUT, OUTPUT, PARAMETER
from ipuflow.ir.primitives.products import ATTENTION, MATMUL
from ipuflow.ir.rewrite import Rewriter, rewrite
from ipuflow.ir.traced import TracedGraph
from ipuflow.ops.operands import constant, converted
from ipuflow.passes.magnitudes import LARGEST_HALF, fixed_values, magnitudes

HALF, SINGLE = "float16", "float32"

_SMALLEST = 2.0**-13  # below this magnitude, FP16's subnormal numbers lose digits
_LARGEST_ADDEND = 2.0**8  # a larger one, such as a mask's -10,000, would leave no digits for what it is added to
_CHOOSES_DTYPE = Trait.FROM_HOST | Trait.PRODUCT
_MASK = 3  # the position of attention's mask among its inputs


def mixed_precision(traced: TracedGraph, partials: str = SINGLE) -> TracedGraph:
    """A model with FP16 inputs, weights, products or outputs has chosen where it needs FP32, and keeps its dtypes."""
    computation = traced.computation
    if any(node.dtype == HALF and (node.primitive is OUTPUT or node.has(_CHOOSES_DTYPE)) for node in computation.nodes):
        return with_partials(traced, partials)
    arrays = {name: value for name, value in traced.parameters.items() if isinstance(value, np.ndarray)}
    narrowed = _narrowed(computation, _Analysis(computation, arrays), partials)
    parameters = dict(traced.parameters)
    for name, node in narrowed.named(PARAMETER).items():
        if node.dtype == HALF:
            parameters[name] = arrays[name].astype(HALF)
    unrounded = {name: array for name, array in arrays.items() if parameters[name] is not array}
    return replace(
        traced, computation=narrowed, parameters=parameters, notes=replace(traced.notes, unrounded=unrounded)
    )


def with_partials(traced: TracedGraph, partials: str) -> TracedGraph:
    """Every FP16 product keeps its sums in `partials`."""

    def rule(rewriter: Rewriter[Value], index: int) -> Value | None:
        node = traced.computation.nodes[index]
        if node.has(Trait.PRODUCT) and node.dtype == HALF:
            return rewriter.copy(index, options=replace(node.options, partials=partials))
        return None

    return replace(traced, computation=rewrite(traced.computation, Value, rule))


class _Analysis:
    def __init__(self, computation: Computation, parameters: dict[str, AnyArray]) -> None:
        self._nodes = computation.nodes
        self._consumers = computation.consumers
        fixed = fixed_values(computation, parameters)
        self._magnitudes = magnitudes(computation, fixed)
        self._angles = _angles(computation)

        self._candidates: set[int] = set()  # could work in FP16
        # The values whose magnitude is known: those that depend on no input, and the candidates that follow from a
        # product or a norm. What follows only from an input is rounded for a product, but for no other arithmetic.
        self._known = {index for index in fixed.keys() - self._angles if self._magnitudes[index] <= LARGEST_HALF}
        for index, node in enumerate(self._nodes):
            if index not in self._angles and self._could_be_half(index):
                self._candidates.add(index)
                if self._is_known(node):
                    self._known.add(index)

        self.halves: set[int] = set()
        for index in sorted(self._candidates, reverse=True):
            if self._should_be_half(index):
                self.halves.add(index)

    def _floats(self, node: Node) -> list[int]:
        return [source for source in node.inputs if self._nodes[source].dtype == SINGLE]

    def _fits(self, index: int) -> bool:
        magnitude = self._magnitudes[index]
        return magnitude == 0 or _SMALLEST <= magnitude <= LARGEST_HALF

    def _could_be_half(self, index: int) -> bool:
        node = self._nodes[index]
        operands = self._floats(node)
        if node.primitive in (CONSTANT, PARAMETER, INPUT):
            return node.dtype == SINGLE and self._magnitudes[index] <= LARGEST_HALF
        if node.primitive is CAST:
            return node.dtype == SINGLE and self._nodes[node.inputs[0]].dtype == "bool"
        if not operands or not self._fits(index):
            return False
        if node.has(Trait.PRODUCT):
            return all(map(self._fits, node.inputs[:_MASK]))
        if node.has(Trait.HAS_STATISTICS):
            return True
        if node.has(Trait.COMPOSITE):  # it works in FP32 whatever its first operand is
            return self._known.issuperset(operands[1:])
        if node.has(Trait.COPIES | Trait.AVERAGES) and not node.has(Trait.PINNED):
            return all(self._magnitudes[operand] <= LARGEST_HALF for operand in operands)
        return node.has(Trait.ELEMENTWISE) and self._is_safe_arithmetic(node, operands)

    def _is_safe_arithmetic(self, node: Node, operands: list[int]) -> bool:
        if not all(operand in self._known and self._magnitudes[operand] <= _LARGEST_ADDEND for operand in operands):
            return False
        if node.dtype != SINGLE:  # a comparison, which rounding one side could turn, unless that is 0 or the like
            return all(_is_exact_constant(self._nodes[i]) for i in operands[1:])
        is_scaling = node.primitive is DIVIDE and self._nodes[node.inputs[1]].primitive is CONSTANT
        if is_scaling or node.primitive is MULTIPLY:
            return len(set(operands)) == 2 and all(map(self._fits, operands))
        return not node.has(Trait.WIDE_RANGE)

    def _is_known(self, node: Node) -> bool:
        if node.primitive is INPUT:
            return False
        return node.has(Trait.PRODUCT | Trait.COMPOSITE) or self._known.issuperset(self._floats(node))

    def _should_be_half(self, index: int) -> bool:
        node = self._nodes[index]
        readers = self._consumers[index]
        takers = [reader for reader in readers if self.takes_half(reader, index)]
        if node.has(Trait.PRODUCT) or node.dtype == "bool":
            return True
        if node.has(Trait.HAS_STATISTICS) and node.inputs[0] in self._known:  # so that it can be folded into a product
            return True
        if node.primitive is PARAMETER and any(self._is_for_product(reader) for reader in takers):
            return True
        # Rounding a sum of FP16 values loses no more than rounding its terms did, so one taker is reason enough.
        is_plain_sum = (
            node.has(Trait.ELEMENTWISE)
            and not node.has(Trait.BOUNDED | Trait.WIDE_RANGE | Trait.COPIES)
            and node.primitive is not MULTIPLY
            and all(map(self._fits, self._floats(node)))
        )
        return bool(takers) and (is_plain_sum or len(takers) == len(readers))

    def _is_for_product(self, index: int) -> bool:
        """Whether it is a product, or a view of a weight for one."""
        while self._nodes[index].has(Trait.VIEW):
            index = self._consumers[index][0]
        return self._nodes[index].has(Trait.PRODUCT)

    def takes_half(self, reader: int, operand: int) -> bool:
        node = self._nodes[reader]
        if operand in node.inputs[_first_wide_input(node) :]:
            return False
        is_as_given = node.has(Trait.COMPOSITE) and not node.has(Trait.PRODUCT) and operand == node.inputs[0]
        if is_as_given or node.primitive is OUTPUT:
            return operand in self._known and self._fits(operand) and reader not in self._angles
        return reader in self.halves

    def has_half_reader(self, index: int) -> bool:
        return any(self.takes_half(reader, index) for reader in self._consumers[index])


def _first_wide_input(node: Node) -> int:
    """The position from which on its inputs stay in FP32, whatever it works in."""
    if node.primitive is ATTENTION:
        return _MASK
    return 1 if node.has(Trait.HAS_STATISTICS) else len(node.inputs)


def _is_exact_constant(node: Node) -> bool:
    with np.errstate(over="ignore"):
        return node.primitive is CONSTANT and float(np.float16(node.options.value)) == node.options.value


def _angles(computation: Computation) -> set[int]:
    """The values that reach a periodic function with no norm between. Their error counts whatever their size."""
    angles: set[int] = set()
    for index, node in reversed(list(enumerate(computation.nodes))):
        is_normalised = node.primitive is ATTENTION or (node.has(Trait.COMPOSITE) and not node.has(Trait.PRODUCT))
        if node.has(Trait.PERIODIC) or (index in angles and not is_normalised):
            angles.update((index, *node.inputs))
    return angles


def _narrowed(computation: Computation, analysis: _Analysis, partials: str) -> Computation:
    nodes = computation.nodes
    casts: dict[tuple[int, str, int], Value] = {}  # by operand, dtype and region, so that readers share them

    def operand(rewriter: Rewriter[Value], source: int, dtype: str) -> Value:
        value = rewriter.values[source]
        if nodes[source].dtype != SINGLE or value.dtype == dtype:
            return value
        if nodes[source].primitive is CONSTANT:
            return constant(rewriter, nodes[source].options.value, dtype, value.shape)
        key = source, dtype, rewriter.open_regions[-1]
        if key not in casts:
            casts[key] = converted(value, dtype)
        return casts[key]

    def moves_halves(rewriter: Rewriter[Value], node: Node) -> bool:
        """Widening values before they are moved would only double the traffic."""
        sources = [source for source in node.inputs if nodes[source].dtype == SINGLE]
        moved = [rewriter.values[source] for source in sources if not _is_exact_constant(nodes[source])]
        return node.has(Trait.VIEW) and bool(moved) and all(value.dtype == HALF for value in moved)

    def rule(rewriter: Rewriter[Value], index: int) -> Value:
        node = nodes[index]
        is_half = index in analysis.halves or moves_halves(rewriter, node)
        dtype = HALF if is_half else SINGLE
        options = node.options
        if node.primitive is OUTPUT:
            return rewriter.copy(index)
        if node.primitive is CONSTANT:
            return constant(rewriter, options.value, dtype if node.dtype == SINGLE else node.dtype, node.shape)
        if node.primitive is INPUT and node.dtype == SINGLE:
            other = SINGLE if is_half else HALF
            options = replace(options, accepts=other if options.accepts in (None, SINGLE) else options.accepts)
        if is_half and hasattr(options, "dtype"):
            options = replace(options, dtype=HALF)
        if is_half and node.has(Trait.PRODUCT):
            options = replace(options, partials=partials)
            if node.primitive is MATMUL and partials == SINGLE and not analysis.has_half_reader(index):
                options = replace(options, dtype=SINGLE)

        operand_dtypes = [dtype] * len(node.inputs)
        if node.has(Trait.REDUCTION):
            operand_dtypes = [SINGLE]
        elif is_half and node.has(Trait.COMPOSITE) and not node.has(Trait.PRODUCT):
            operand_dtypes[0] = rewriter.inputs(index)[0].dtype.name
        for position in range(_first_wide_input(node), len(node.inputs)):
            operand_dtypes[position] = SINGLE
        inputs = [operand(rewriter, *wanted) for wanted in zip(node.inputs, operand_dtypes, strict=True)]
        result = rewriter.copy(index, inputs, options)
        works_in_single = node.has(Trait.REDUCTION | Trait.COMPOSITE)
        return converted(result, HALF) if is_half and works_in_single else result

    return rewrite(computation, Value, rule)

"""Finding out, in 32 bits, whether an integer result has wrapped."""

import math
import operator
from collections.abc import Callable
from functools import reduce
from itertools import pairwise

from ipuflow import ops
from ipuflow.base.arrays import ceil_div
from ipuflow.graph.tensor import Tensor
from ipuflow.ir.nodes import Computation
from ipuflow.ir.primitive import NoOptions, Primitive, Trait
from ipuflow.ir.primitives.elementwise import CAST, FLOOR_DIVIDE, INTEGER_POWER, LEFT_SHIFT, POWER
from ipuflow.ir.primitives.integers import REQUIRE_FIT
from ipuflow.ir.primitives.reductions import SUM
from ipuflow.ir.rewrite import Rewriter, rewrite
from ipuflow.ops.operands import emit, exact

_LEAST = -(2**31)


def without_assertions(computation: Computation) -> Computation:
    """For `overflow="saturate"`, under which every int32 wraps."""

    def rule(rewriter: Rewriter[Tensor], index: int) -> Tensor | None:
        return rewriter.inputs(index)[0] if computation.nodes[index].has(Trait.ASSERTS) else None

    has_any = any(node.has(Trait.ASSERTS) for node in computation.nodes)
    return rewrite(computation, Tensor, rule) if has_any else computation


def spread_exactness(computation: Computation) -> Computation:
    """NumPy holds a sum of integers in 64 bits, and so whatever is computed from it too."""
    nodes = computation.nodes
    wide: set[int] = set()
    for index, node in enumerate(nodes):
        inherits = (
            node.dtype == "int32" and node.has(Trait.VIEW | Trait.ELEMENTWISE) and not wide.isdisjoint(node.inputs)
        )
        if inherits or node.has(Trait.ASSERTS):
            wide.add(index)

    def rule(rewriter: Rewriter[Tensor], index: int) -> Tensor | None:
        is_marked = any(nodes[reader].has(Trait.ASSERTS) for reader in computation.consumers[index])
        return exact(rewriter.copy(index)) if index in wide and not is_marked else None

    return rewrite(computation, Tensor, rule) if wide else computation


def decompose_exact(options: NoOptions, result: Tensor) -> Tensor:
    node = result.node
    operands = [result.builder.value(index) for index in node.inputs]
    if not node.has(Trait.WRAPS) or all(map(_is_zero_or_one, operands)):
        return result
    fits = _TESTS.get(node.primitive, _agrees_with_floats)(result, *operands)
    return emit(REQUIRE_FIT, [result, ops.broadcast_to(fits, result.shape)])


def _is_zero_or_one(x: Tensor) -> bool:
    if x.node.primitive is CAST:
        x = x.builder.value(x.node.inputs[0])
    return x.node.dtype == "bool"


def _agrees_with_floats(result: Tensor, *operands: Tensor) -> Tensor:
    """A result that has wrapped is out by 2**32 or more, and the same work in float32 by far less."""
    node = result.node
    floats = [operand.astype("float32") for operand in operands]
    if node.has(Trait.INDEXED):  # the positions stay as they are, and come just before the updates
        floats[-2] = operands[-2]
    estimate = emit(POWER if node.primitive is INTEGER_POWER else node.primitive, floats, node.options)
    return ops.abs(estimate - result.astype("float32")) < 2.0**31


def _cast_fits(result: Tensor, x: Tensor) -> Tensor:
    wide = x.astype("float32")
    return (wide >= _LEAST) & (wide < -_LEAST)


def _quotient_fits(result: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return (a != _LEAST) | (b != -1)


def _shift_fits(result: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return ops.right_shift(result, b) == a


def _sum_fits(total: Tensor, x: Tensor) -> Tensor:
    """Exact, even if partial sums wrap and the total comes back into range.

    The terms are summed again without their lowest bits, `step` more each time, until a sum is too small to wrap.
    Dropping bits loses less than 1 a term, so each sum, shifted down, exceeds the next by less than the number of
    terms. One that has wrapped is out by 2**(32 - step) there, which is more.
    """
    axes = total.node.options.axes
    terms = math.prod(x.shape[axis] for axis in axes)
    count_bits = (terms - 1).bit_length()
    step = min(16, 32 - count_bits)
    sums = [total]
    for _ in range(ceil_div(count_bits, step)):
        x = x // 2**step
        sums.append(emit(SUM, [x], total.node.options))
    excesses = [fine // 2**step - coarse for fine, coarse in pairwise(sums)]
    fits: list[Tensor] = [(excess >= 0) & (excess < terms) for excess in excesses]
    return reduce(operator.and_, fits)


_TESTS: dict[Primitive, Callable[..., Tensor]] = {
    CAST: _cast_fits,
    FLOOR_DIVIDE: _quotient_fits,
    LEFT_SHIFT: _shift_fits,
    SUM: _sum_fits,
}

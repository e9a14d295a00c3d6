"""The checked version of an expression, which raises an error where a result does not fit, and keeps infinities.

The chip's float16 arithmetic gives 65,504 both for a number that is too large and for an infinity, and raises a flag.
A kernel's quick version only watches that flag. If it was raised, the checked version does the work again in float32,
rounding as float16 would. Beside each value it carries the code of the first error that the value depends on, or
infinity for none. So an overflow in a lane that `where` does not choose is dropped with that lane. In a
training step an overflow is no error, and the checked version only gives the infinity.
"""

from collections.abc import Iterator, Mapping, Sequence

from ipuflow.compiler.kernelgen import fusion
from ipuflow.compiler.kernelgen.expressions import Expression, Walk
from ipuflow.compiler.kernelgen.fragments import Fragment
from ipuflow.compiler.kernelgen.kernel_writer import KernelWriter
from ipuflow.compiler.kernelgen.padding import elements_source, last_places
from ipuflow.compiler.plan.buffers import Sharded
from ipuflow.formats.error_codes import ErrorCode
from ipuflow.ir.nodes import Node
from ipuflow.ir.primitive import Trait
from ipuflow.ir.primitives.elementwise import WHERE
from ipuflow.target.dtypes import FLOAT8S
from ipuflow.target.isa.registers import Condition

_CHECK_CYCLES = 15  # for two elements of each member
_FITS_FLOAT16 = ("bool", "int8", "uint8", "int16", *FLOAT8S)

# From float32 to float16. A value that does not fit becomes an infinity.
NARROWED = """
def narrowed(x):
    return where(abs(x) >= 65520, where(x > 0, float16(inf), -inf), float16(x))
"""

_HELPERS = """
def is_finite_overflow(x):
    return (abs(x) >= 65520) & (abs(x) < inf)


def is_overflow(x, operands):
    # An infinity is right if it comes from an infinity, or from a zero as in log(0).
    return is_finite_overflow(x) | ((abs(x) == inf) & (operands != 0) & (abs(operands) < inf))


def rounded(x):
    return where(abs(x) >= 65520, x * inf, float32(float16(x)))


def report(codes, place, last):
    if min(f32v2(codes)) < inf:
        code = min(where(i32v2(0, 1) + (place & 15) < elements_in(place >> 4, last), codes, inf))
        if code < inf:
            _raise_error(int32(code))
"""


def versions(kernel: KernelWriter, fragment: Fragment, may_redo: bool = True) -> Iterator[type[Expression]]:
    """The caller writes the kernel's loops once for each kind of expression that this gives.

    With `may_redo`, the operands outlast the kernel, so that a quick version can be tried first.
    """
    rounds = any(_may_overflow(node, fragment) for node in fragment.members)
    may_overflow = rounds and kernel.builder.checks_overflow
    asserts = any(node.has(Trait.ASSERTS) for node in fragment.members)
    is_random = any(node.has(Trait.RANDOM) for node in fragment.members)
    if not may_overflow and not asserts:
        yield Expression
        return
    if may_redo and not asserts and not is_random:
        yield QuickExpression
        formulas = (node.primitive.formula for node in fragment.members)
        drops_nan = any(formula and formula.without_nan for formula in formulas)
        kernel.end_quick_version(Condition.OVERFLOW | Condition.INVALID if drops_nan else Condition.OVERFLOW)
    yield CheckedExpression


def estimated_cycles(expressions: Sequence[Expression]) -> int:
    """Of a kernel with these versions. Timeouts follow from it, and with their margin must cover the checked one."""
    return max(expressions[0].cycles, expressions[-1].cycles // 4)


def _may_overflow(node: Node, fragment: Fragment) -> bool:
    """Even `negative` counts, since it would saturate an infinity."""
    is_computed = node.has(Trait.ELEMENTWISE) and not node.has(Trait.COPIES)
    return is_computed and node.dtype == "float16" and fragment.dtype(node.inputs[0]) not in _FITS_FLOAT16


class QuickExpression(Expression):
    """It is right unless it raises a flag."""

    assumes_no_nan = True


class CheckedExpression(Expression):
    """Its walk must have two lanes."""

    function = "checked_element"

    def __init__(self, walk: Walk, fragment: Fragment, operands: Sequence[Sharded]) -> None:
        walk.count_places()
        walk.kernel.helpers += [elements_source(walk.layout), NARROWED, _HELPERS]
        super().__init__(walk, fragment, operands)

    def held_as(self, dtype: str) -> str:
        return "float32" if dtype == "float16" and self.walk.kernel.builder.checks_overflow else dtype

    def parameters(self) -> list[str]:
        return [*super().parameters(), "place", "last"]

    def arguments(self, indices: Mapping[str, str]) -> list[str]:
        last = self.walk.kernel.scalar(last_places(self.walk.layout))
        return [*super().arguments(indices), indices["place"], last]

    def body(self) -> Iterator[str]:
        first = len(self.fragment.operands)
        codes: dict[int, str] = {}  # by the number of a value that may depend on an error
        for number, statement in enumerate(self.statements()):
            yield statement
            if number < first:
                continue
            node = self.fragment.members[number - first]
            inherited = [codes[source] for source in node.inputs if source in codes]
            if node.primitive is WHERE and inherited:
                condition, chosen, other = (codes.get(source, "inf") for source in node.inputs)
                inherited = [condition, f"where(v{node.inputs[0]}, {chosen}, {other})"]
            if causes := inherited + self._own_errors(node, number, place=number - first + 1):
                codes[number] = f"codes{number}"
                yield f"codes{number} = min(({', '.join(causes)},))"
            if self._is_rounded(node):
                yield f"v{number} = rounded(v{number})"
        if number in codes:
            yield f"report({codes[number]}, place, last)"
        is_widened = self.held_as(self.fragment.result_dtype) != self.fragment.result_dtype
        yield f"return narrowed(v{number})" if is_widened else f"return v{number}"

    def _is_rounded(self, node: Node) -> bool:
        return self.held_as(node.dtype) != node.dtype and _may_overflow(node, self.fragment)

    def _own_errors(self, node: Node, number: int, place: int) -> list[str]:
        if node.has(Trait.ASSERTS):
            return [f"where(v{node.inputs[1]}, inf, {ErrorCode.INTEGER_OVERFLOW.with_place(place)}.0)"]
        if not self._is_rounded(node) or not self.walk.kernel.builder.overflow_is_error:
            return []
        test = f"is_finite_overflow(v{number})"
        # What is more than a sum or a product may overflow float32 too.
        if fusion.cycles(node) > 1 and not node.has(Trait.NEVER_OVERFLOWS):
            test = f"is_overflow(v{number}, {' * '.join(f'v{source}' for source in node.inputs)})"
        return [f"where({test}, {ErrorCode.FLOAT16_OVERFLOW.with_place(place)}.0, inf)"]

    @property
    def cycles(self) -> int:
        checks = _CHECK_CYCLES * len(self.fragment.members)
        return super().cycles + checks * self.walk.vectors_in_shard

"""What is known about the integers in two different passes of a loop, as polynomials and inequalities."""

from collections.abc import Hashable, Iterable
from typing import NamedTuple

from ipuflow.kernels.front.analysis.inequalities import System, at_least, equal
from ipuflow.kernels.front.analysis.polynomials import Polynomial
from ipuflow.kernels.front.analysis.sharing import may_differ
from ipuflow.kernels.front.context import Division, TraceContext
from ipuflow.kernels.ir import Affine, SsaLoop, SsaNode

_LARGEST_FACTOR = 1 << 20  # a product with a larger one, as in a hash, is likely to wrap
_LARGEST_BOUND = 1 << 24
_HIGHEST_DEGREE = 4
_DEEPEST = 24
_COMPARISONS = ("cmpeq", "cmpne", "cmpslt")


class Fact(NamedTuple):
    cases: tuple[System, ...]  # one of which holds
    divisor: Polynomial | None = None  # the fact holds only if this is positive


class RowBounds(NamedTuple):
    """The loads of starts[i] and starts[i + 1], from an array that is taken never to fall."""

    start: SsaNode
    end: SsaNode


class Facts:
    """A value that changes from pass to pass is one variable on side 0, and another on side 1."""

    def __init__(self, c: TraceContext, loop: SsaLoop, rows: RowBounds | None) -> None:
        self.rows = rows
        self.c = c
        self.loop = loop
        self.invariants: dict[int, SsaNode] = {}  # the variables that both sides share
        self._numbers: dict[Hashable, int] = {}
        self._facts: dict[int, list[Fact]] = {}
        self._depth = 0

    def about(self, polynomials: Iterable[Polynomial]) -> list[Fact]:
        """The facts about their variables, about the variables of those facts, and so on."""
        pending = sorted({variable for polynomial in polynomials for variable in polynomial.variables})
        found = []
        for variable in pending:
            found += (own := self._facts[variable])
            named = {other for polynomial in polynomials_in(own) for other in polynomial.variables}
            pending += sorted(named.difference(pending))
        return found

    def of_sum(self, form: Affine, side: int) -> Polynomial:
        return sum((self.of(node, side) * factor for node, factor in form.terms), Polynomial.of(form.constant))

    def of(self, node: SsaNode, side: int) -> Polynomial:
        if node.op == "constant":
            return Polynomial.of(node.low)
        if self._depth > _DEEPEST:
            return self._variable(node, side)
        self._depth += 1
        try:
            return self._expanded(node, side) or self._variable(node, side)
        finally:
            self._depth -= 1

    def _expanded(self, node: SsaNode, side: int) -> Polynomial | None:
        if node.affine:
            is_modest = all(abs(factor) <= _LARGEST_FACTOR for _, factor in node.affine.terms)
            return self.of_sum(node.affine, side) if is_modest else None
        if node.op == "copy" and node not in self.c.divisions:
            return self.of(node.args[0], side)
        if node.op == "mul" and node.args[1].op != "constant":
            product = self.of(node.args[0], side) * self.of(node.args[1], side)
            return product if product.degree <= _HIGHEST_DEGREE else None
        return None

    def _is_invariant(self, node: SsaNode) -> bool:
        is_shared = self.loop.index in self.c.shared_indices
        return not node.varies & self.loop.bit and not (is_shared and may_differ(self.c, [node]))

    def _number(self, key: Hashable) -> int:
        number = self._numbers.setdefault(key, len(self._numbers))
        self._facts.setdefault(number, [])
        return number

    def _variable(self, node: SsaNode, side: int) -> Polynomial:
        is_invariant = self._is_invariant(node)
        key = node if is_invariant else (node, side)
        is_new = key not in self._numbers
        number = self._number(key)
        variable = Polynomial.variable(number)
        if is_invariant:
            self.invariants[number] = node
        if is_new and self._depth <= _DEEPEST:
            self._facts[number] = [Fact((_range_of(node, variable),)), *self._meaning(node, variable, side)]
        return variable

    def _meaning(self, node: SsaNode, variable: Polynomial, side: int) -> list[Fact]:
        if node in self.c.limits:
            return [Fact((at_least(self.of_sum(self.c.limits[node], side) - 1, variable),))]
        if node.op in ("min", "max"):
            x, y = (self.of(argument, side) for argument in node.args)
            beyond = (variable - x, variable - y) if node.op == "max" else (x - variable, y - variable)
            return [Fact((System(not_negative=beyond),)), Fact((equal(variable, x), equal(variable, y)))]
        if node.op == "select":
            return [Fact(tuple(equal(variable, self.of(choice, side)) for choice in node.args[1:]))]
        division = self.c.divisions.get(node) or self._division_by_bits(node)
        if division is None or division.divisor.high < 1 or not self._is_invariant(division.divisor):
            return []
        dividend = self.of(division.dividend, side)
        divisor = self.of(division.divisor, side)
        quotient = Polynomial.variable(self._number((dividend, divisor)))
        remainder = dividend - quotient * divisor
        result = equal(variable, remainder) if division.is_remainder else equal(variable, quotient)
        if not division.is_remainder:
            result &= equal(variable * divisor, quotient * divisor)
        return [Fact((result & at_least(remainder, 0) & at_least(divisor - 1, remainder),), divisor)]

    def _division_by_bits(self, node: SsaNode) -> Division | None:
        if node.op not in ("and", "shr", "shrs") or node.args[1].op != "constant":
            return None
        dividend, constant = node.args
        divisor = constant.low + 1 if node.op == "and" else 1 << (constant.low & 31)
        if not 0 < divisor <= _LARGEST_BOUND or divisor.bit_count() > 1 or (node.op == "shr" and dividend.low < 0):
            return None
        return Division(dividend, self.c.b.constant(divisor), is_remainder=node.op == "and")

    def of_test(self, test: SsaNode, side: int, holds: bool = True) -> list[Fact]:
        """What follows from a word's being other than 0, or with `holds` false, from its being 0."""
        if test.file != "m" or test.op == "atom":
            return []
        if test.op == "cmpeq" and test.args[1].op == "constant" and test.args[1].data == 0:
            return self.of_test(test.args[0], side, not holds)
        if test.op == ("and" if holds else "or") and all(part.low >= 0 and part.high <= 1 for part in test.args):
            return [fact for part in test.args for fact in self.of_test(part, side, holds)]
        if test.op in _COMPARISONS:
            x, y = (self.of(argument, side) for argument in test.args)
        else:
            x = self.of(test, side)
            y = Polynomial()
        if test.op == "cmpslt":
            return [Fact((at_least(y - 1, x) if holds else at_least(x, y),))]
        if holds == (test.op == "cmpeq"):
            return [Fact((equal(x, y),))]
        if test.op not in _COMPARISONS and test.low >= 0 and test.high <= 1:
            return [Fact((equal(x, 1),))]
        return [Fact((at_least(x - 1, y), at_least(y - 1, x)))]


def polynomials_in(facts: Iterable[Fact]) -> list[Polynomial]:
    return [polynomial for fact in facts for case in fact.cases for polynomial in (*case.zero, *case.not_negative)]


def _range_of(node: SsaNode, variable: Polynomial) -> System:
    known = System()
    if abs(node.low) < _LARGEST_BOUND:
        known &= at_least(variable, node.low)
    if abs(node.high) < _LARGEST_BOUND:
        known &= at_least(-variable, -node.high)
    return known

"""When two passes of a loop can use one element, as a condition on the values that the loop does not change.

The two addresses are set equal, beside all that is known about the indices. If that has no solution, the passes keep
apart. Otherwise the indices are eliminated, and what remains can be tested when the loop starts. For `y[i * n + j]`
with `j` in `range(m)`, that is `m > n`.

A product such as `i * n` is one unknown. To bound it, what is known about `i` is multiplied by the stride `n`.
"""

import math
from collections.abc import Iterator, Sequence
from functools import reduce
from operator import and_
from typing import TypeAlias

from ipuflow.kernels.front.analysis.facts import Fact, Facts, polynomials_in
from ipuflow.kernels.front.analysis.inequalities import System, at_least, equal, projection
from ipuflow.kernels.front.analysis.polynomials import Polynomial
from ipuflow.kernels.front.memory import Touch

# Passes can meet only if none of these polynomials is negative. So with none, they always may.
Conflict: TypeAlias = tuple[Polynomial, ...]

_MOST_STRIDES = 3
_MOST_CASE_SPLITS = 4


class AccessPair:
    """Two accesses that different passes make."""

    def __init__(self, facts: Facts, first: Touch, second: Touch) -> None:
        assert facts.loop.index
        self.facts = facts
        self.distance = facts.of_sum(first.place.address, 0) - facts.of_sum(second.place.address, 1)
        self.indices = [facts.of(facts.loop.index, side) for side in (0, 1)]
        self.is_symmetric = first is second
        unit = min(first.place.size, second.place.size, 4)
        self.overlap = at_least(self.distance, unit - first.place.size)
        self.overlap &= at_least(-self.distance, unit - second.place.size)
        if first.place.size == second.place.size == unit:
            self.overlap = equal(self.distance, 0)
        tests = [
            fact
            for side, touch in enumerate((first, second))
            for test in touch.guards
            if test not in facts.c.loop_counts
            for fact in facts.of_test(test, side)
        ]
        self.known: list[Fact] = [*tests, *facts.about([self.distance, *self.indices, *polynomials_in(tests)])]
        self.strides = self._strides()

    def _strides(self) -> dict[int, Polynomial]:
        """By variable, what the distance moves by when it does."""
        strides = {}
        for variable in sorted(self.distance.variables.difference(self.facts.invariants)):
            stride = self.distance.coefficient_of(variable)
            if stride.variables.issubset(self.facts.invariants):
                divisor = math.gcd(*(factor for _, factor in stride.terms)) if stride.degree else 1
                divisor = divisor if stride.leading_term[1] > 0 else -divisor
                strides[variable] = Polynomial.sum_of((term, factor // divisor) for term, factor in stride.terms)
        return strides

    @property
    def has_unrelated_offset(self) -> bool:
        """As between x[i] and x[plane + i], where nothing else depends on `plane`."""
        related = [*polynomials_in(self.known), *self.strides.values()]
        return bool(self.distance.variables.difference(*(polynomial.variables for polynomial in related)))

    def _with_products(self, system: System) -> System:
        def products(polynomials: Sequence[Polynomial]) -> Iterator[Polynomial]:
            for polynomial in (polynomial for polynomial in polynomials if polynomial.degree == 1):
                strides = {self.strides[variable] for variable in polynomial.variables if variable in self.strides}
                yield from (polynomial * stride for stride in sorted(strides) if stride.degree)

        return system & System(tuple(products(system.zero)), tuple(products(system.not_negative)))

    def _orders(self) -> Iterator[System]:
        """One pass or the other is the later. The indices multiply that too, for the sake of packed triangles."""
        has_square = any(len(set(term)) < len(term) for row in polynomials_in(self.known) for term, _ in row.terms)
        for side in (0,) if self.is_symmetric else (0, 1):
            earlier = self.indices[side]
            later = self.indices[1 - side]
            order = at_least(later - 1, earlier)
            if rows := self.facts.rows:
                order &= at_least(self.facts.of(rows.start, 1 - side), self.facts.of(rows.end, side))
            order = self._with_products(order)
            yield order & at_least((later - earlier - 1) * (later + earlier), 0) if has_square else order

    def _row_splits(self) -> list[Sequence[System]]:
        """For each long stride, the two are in the same row of that length, or the first's is earlier, or later."""
        strides = sorted(set(self.strides.values()), key=lambda stride: (stride.degree, stride.leading_term[1]))
        if strides and not strides[0].degree:
            del strides[0]
        splits: list[Sequence[System]] = []
        divisors = sorted({fact.divisor for fact in self.known if fact.divisor and fact.divisor.degree})
        rest = self.distance
        for stride in reversed(strides[-_MOST_STRIDES:]):
            rows = rest.rough_quotient(stride)
            rest -= rows * stride
            same = System(zero=(rows, *(rows * factor for factor in (stride, *divisors))))
            apart = ((signed - 1).tightened() for signed in (rows, -rows))
            splits.append([same, *(System(not_negative=(gap, gap * stride)) for gap in apart)])
        return splits

    def conflicts(self, testable: frozenset[int], by_rows: bool = True) -> Iterator[Conflict]:
        """In terms of the `testable` variables. Without `by_rows`, there are fewer, and they hold more often."""
        sure = reduce(and_, (fact.cases[0] for fact in self.known if not fact.cases[1:] and not fact.divisor), System())
        divisions = [(fact.cases[0], fact.divisor) for fact in self.known if fact.divisor]
        sure = reduce(and_, (system for system, divisor in divisions if not divisor.degree), sure)
        assumed = {stride for stride in self.strides.values() if stride.degree}
        assumed |= {divisor - 1 for _, divisor in divisions if divisor.degree}
        choices = [fact.cases for fact in self.known if fact.cases[1:]][:_MOST_CASE_SPLITS]
        for earlier, later in (self.indices, self.indices[::-1]):
            domain = sure & at_least(later - 1, earlier)
            for assumption in sorted(assumed):
                yield from _conflicts(domain, domain & at_least(-assumption, 1), [], choices, testable)
        known = reduce(and_, (system for system, divisor in divisions if divisor.degree), sure)
        known = self._with_products(known) & System(not_negative=tuple(sorted(assumed)))
        splits = self._row_splits() if by_rows else []
        for order in self._orders():
            yield from _conflicts(known & order, known & order & self.overlap, splits, choices, testable)


def _conflicts(
    domain: System,
    system: System,
    splits: Sequence[Sequence[System]],
    choices: Sequence[Sequence[System]],
    testable: frozenset[int],
) -> Iterator[Conflict]:
    if not system.is_possible():
        return
    if splits:
        for case in splits[0]:
            yield from _conflicts(domain, system & case, splits[1:], choices, testable)
    elif _is_possible_with(system, choices):
        conditions = projection(system, testable) if testable else ()
        if conditions is not None:
            yield _essential(domain, conditions)


def _is_possible_with(system: System, choices: Sequence[Sequence[System]]) -> bool:
    cases = (system & case for case in choices[0]) if choices else ()
    return not choices or any(case.is_possible() and _is_possible_with(case, choices[1:]) for case in cases)


def _essential(domain: System, conditions: Conflict) -> Conflict:
    """Those that do not follow from the others, or from there being two passes at all."""
    kept = list(conditions)
    for condition in sorted(conditions, key=lambda polynomial: -len(polynomial.terms)):
        others = tuple(other for other in kept if other != condition)
        if (domain & System(not_negative=others)).implies(condition):
            kept.remove(condition)
    return tuple(sorted(kept))

"""Polynomials with integer coefficients, in variables that are numbered."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeAlias

Monomial: TypeAlias = tuple[int, ...]  # the variables that are multiplied, in order. The constant term has none


@dataclass(frozen=True, order=True, slots=True)
class Polynomial:
    terms: tuple[tuple[Monomial, int], ...] = ()

    @staticmethod
    def sum_of(terms: Iterable[tuple[Monomial, int]]) -> "Polynomial":
        factors: dict[Monomial, int] = {}
        for monomial, factor in terms:
            factors[monomial] = factors.get(monomial, 0) + factor
        return Polynomial(tuple(sorted(term for term in factors.items() if term[1])))

    @staticmethod
    def of(value: "Polynomial | int") -> "Polynomial":
        return value if isinstance(value, Polynomial) else Polynomial.sum_of([((), value)])

    @staticmethod
    def variable(number: int) -> "Polynomial":
        return Polynomial((((number,), 1),))

    def __add__(self, other: "Polynomial | int") -> "Polynomial":
        return Polynomial.sum_of((*self.terms, *Polynomial.of(other).terms))

    def __neg__(self) -> "Polynomial":
        return Polynomial(tuple((monomial, -factor) for monomial, factor in self.terms))

    def __sub__(self, other: "Polynomial | int") -> "Polynomial":
        return self + -other

    def __mul__(self, other: "Polynomial | int") -> "Polynomial":
        return Polynomial.sum_of(
            (tuple(sorted(left + right)), left_factor * right_factor)
            for left, left_factor in self.terms
            for right, right_factor in Polynomial.of(other).terms
        )

    @property
    def variables(self) -> set[int]:
        return {variable for monomial, _ in self.terms for variable in monomial}

    @property
    def degree(self) -> int:
        return max((len(monomial) for monomial, _ in self.terms), default=0)

    @property
    def leading_term(self) -> tuple[Monomial, int]:
        return max(self.terms, key=lambda term: (len(term[0]), term[0]))

    def coefficient_of(self, variable: int) -> "Polynomial":
        return Polynomial.sum_of(
            (rest, factor) for monomial, factor in self.terms if (rest := _without(monomial, (variable,))) is not None
        )

    def tightened(self) -> "Polynomial":
        """The inequality `self >= 0` in its lowest terms. For integers, 2x - 1 >= 0 is x - 1 >= 0."""
        divisor = math.gcd(*(factor for monomial, factor in self.terms if monomial)) or 1
        return Polynomial.sum_of((monomial, factor // divisor) for monomial, factor in self.terms)

    def rough_quotient(self, divisor: "Polynomial") -> "Polynomial":
        """The terms that the divisor's leading term divides, divided by it. A constant is rounded."""
        leading, size = divisor.leading_term
        return Polynomial.sum_of(
            (rest, round(factor / size))
            for monomial, factor in self.terms
            if (rest := _without(monomial, leading)) is not None and (factor % size == 0 or not monomial)
        )


def _without(monomial: Monomial, part: Monomial) -> Monomial | None:
    rest = list(monomial)
    for variable in part:
        if variable not in rest:
            return None
        rest.remove(variable)
    return tuple(rest)

"""Systems of equations and inequalities over the integers, in which each monomial counts as one unknown.

Equations are solved exactly, and inequalities by Fourier-Motzkin elimination. A system that is called impossible has no
solution. One that is called possible may have none.
"""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import TypeAlias

from ipuflow.kernels.front.analysis.polynomials import Monomial, Polynomial

_MOST_ROWS = 120  # forgetting the others only makes a system seem possible

_Row: TypeAlias = dict[Monomial, int]


class _ImpossibleError(Exception):
    pass


@dataclass(frozen=True, slots=True)
class System:
    zero: tuple[Polynomial, ...] = ()
    not_negative: tuple[Polynomial, ...] = ()

    def __and__(self, other: "System") -> "System":
        return System(self.zero + other.zero, self.not_negative + other.not_negative)

    def is_possible(self) -> bool:
        return projection(self, frozenset()) is not None

    def implies(self, not_negative: Polynomial) -> bool:
        return not (self & at_least(-not_negative, 1)).is_possible()


def equal(left: Polynomial, right: Polynomial | int) -> System:
    return System(zero=(left - right,))


def at_least(left: Polynomial, right: Polynomial | int) -> System:
    return System(not_negative=((left - right).tightened(),))


@lru_cache(maxsize=4096)
def projection(system: System, kept: frozenset[int]) -> tuple[Polynomial, ...] | None:
    """Polynomials in the `kept` variables that no solution makes negative, or None if there is no solution."""
    try:
        rows = _without_equations(system, kept)
        while unknowns := Counter((monomial, row[monomial] > 0) for row in rows for monomial in _free(row, kept)):
            cheapest, _ = min(unknowns, key=lambda key: unknowns[key[0], True] * unknowns[key[0], False])
            rows = _eliminated(rows, cheapest)
    except _ImpossibleError:
        return None
    return tuple(Polynomial.sum_of(row.items()) for row in rows)


def _free(row: _Row, kept: frozenset[int]) -> list[Monomial]:
    return [monomial for monomial in row if not kept.issuperset(monomial)]


def _combined(first: _Row, times: int, second: _Row, second_times: int) -> _Row:
    row = {monomial: factor * times for monomial, factor in first.items()}
    for monomial, factor in second.items():
        row[monomial] = row.get(monomial, 0) + factor * second_times
    return {monomial: factor for monomial, factor in row.items() if factor}


def _without_equations(system: System, kept: frozenset[int]) -> list[_Row]:
    equations = [dict(polynomial.terms) for polynomial in system.zero]
    rows = [dict(polynomial.terms) for polynomial in system.not_negative]
    while equations:
        equation = _in_lowest_terms(equations.pop())
        free = _free(equation, kept)
        pivot = min(free, key=lambda monomial: abs(equation[monomial]), default=())
        if not free or (len(free) == 1 and abs(equation[pivot]) > 1):
            rows += [equation, _combined({}, 0, equation, -1)]
            continue
        # A step of Euclid's algorithm, as a change of variable. With a factor of 1, it removes the pivot.
        change = {monomial: factor // equation[pivot] for monomial, factor in equation.items()}
        if abs(equation[pivot]) > 1:
            del change[pivot]
            equations.append(equation)
        for group in (equations, rows):
            group[:] = [_combined(row, 1, change, -row[pivot]) if pivot in row else row for row in group]
    return _simplified(rows)


def _in_lowest_terms(equation: _Row) -> _Row:
    divisor = math.gcd(*(factor for monomial, factor in equation.items() if monomial))
    constant = equation.get((), 0)
    if constant and (divisor == 0 or constant % divisor):
        raise _ImpossibleError
    return {monomial: factor // divisor for monomial, factor in equation.items()}


def _eliminated(rows: list[_Row], unknown: Monomial) -> list[_Row]:
    lower = [row for row in rows if row.get(unknown, 0) > 0]
    upper = [row for row in rows if row.get(unknown, 0) < 0]
    joined = _simplified(_combined(low, -high[unknown], high, low[unknown]) for low in lower for high in upper)
    rest = [row for row in rows if unknown not in row]
    return _strongest([*rest, *joined])[:_MOST_ROWS]


def _simplified(rows: Iterable[_Row]) -> list[_Row]:
    tightened = []
    for row in rows:
        divisor = math.gcd(*(factor for monomial, factor in row.items() if monomial))
        if divisor:
            tightened.append({monomial: factor // divisor for monomial, factor in row.items()})
        elif row.get((), 0) < 0:
            raise _ImpossibleError
    return _strongest(tightened)


def _strongest(rows: list[_Row]) -> list[_Row]:
    """Of the rows that differ only in their constants, one says it all."""
    found: dict[frozenset[tuple[Monomial, int]], _Row] = {}
    for row in rows:
        key = frozenset(term for term in row.items() if term[0])
        if key not in found or row.get((), 0) < found[key].get((), 0):
            found[key] = row
    return list(found.values())

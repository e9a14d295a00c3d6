"""Comparing every element of a run's results with a NumPy evaluation of its graph.

An element that differs needs an explanation. So the graph is evaluated again in *trials*, in which each node makes
errors as large as its `accuracy` allows, with random signs. The element's bound is twice the furthest that a trial
moves it. This is Monte Carlo arithmetic.

Worst-case bounds, carried from node to node, would grow thirtyfold with each product of a thousand terms, since they
must assume that no errors cancel. In a trial they cancel, add up and decide branches as the chip's own errors do.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ipuflow.base.arrays import AnyArray
from ipuflow.ir.evaluate import Evaluation, FirstCall, NoReferenceError, References, ReferenceValue
from ipuflow.ir.nodes import DEFAULT_ENTRY, Computation
from ipuflow.ir.noise import Noise
from ipuflow.ir.primitives import control, host
from ipuflow.ir.types import Shape
from ipuflow.target.dtypes import FLOAT8S

# Trials stop as soon as every element is explained, which takes a few. It takes them all to fail one.
_TRIALS = 32
_MARGIN = 2.0
# A trial leaves some elements of a large result nearly still, by chance. Their bound then comes from their like.
_LARGE_RESULT = 4096
_SHORTEST_LINE = 16
# A difference of more than this share of the largest value is no match, even if rounding explains it.
_LARGEST_MATCH = 1 / 16

_KINDS = {host.OUTPUT: "output", control.STATE: "state", host.SEND: "stream", host.WRITE_ROWS: "host buffer"}
_NO_ITEMS = np.zeros(0)  # a stream to which nothing was sent


@dataclass(frozen=True)
class Check:
    """The verdict on a run's outputs.

    Attributes:
        passed: True or False, or None if something could not be compared.
        max_error: The largest error, over the largest magnitude in the reference.
        reason: What failed, or what could not be compared.
    """

    passed: bool | None
    max_error: float | None = None
    reason: str = ""


class Evaluated(NamedTuple):
    """What is kept of an `Evaluation`."""

    results: dict[str, ReferenceValue]
    passes: dict[int, int]
    made_errors: bool


def first_evaluations(call: FirstCall) -> tuple[Evaluated, ...]:
    """The exact one and the first trial, which need nothing from the chip. If they fail, `compare` will say so."""
    try:
        exact = Evaluation(call)
        trial = Evaluation(call, Noise(0), exact.passes)
    except (IndexError, ValueError, NoReferenceError):
        return ()
    return tuple(Evaluated(done.results, dict(done.passes), done.made_errors) for done in (exact, trial))


def compare(
    computation: Computation,
    arrays: Mapping[str, AnyArray],
    results: Mapping[str, AnyArray],
    entry: str = DEFAULT_ENTRY,
    references: References | None = None,
    *,
    saturates: bool = False,
    rounds_as_written: bool = True,
    known: Sequence[Evaluated] = (),
) -> Check:
    """`results` holds the outputs, the sent streams and the updated states of the first call, by name.

    `known` is what `first_evaluations` gave, if that was called ahead of time.
    """
    call = FirstCall(computation, arrays, entry, references or {}, saturates, rounds_as_written)
    labels = {name: f'{kind} "{name}"' for primitive, kind in _KINDS.items() for name in computation.named(primitive)}
    try:
        expected = known[0] if known else Evaluation(call)
    except NoReferenceError as error:
        return Check(None, reason=str(error))
    except IndexError as error:
        return Check(False, reason=f"the run gave results, but NumPy finds an index out of range: {error}")
    streams = {name: _NO_ITEMS for name in computation.named(host.SEND) if name in expected.results}
    return combined(verdicts(call, expected, {**streams, **results}, labels, known[1:]).values())


def combined(checks: Iterable[Check]) -> Check:
    """It passes only if there is a check, and all pass."""
    checks = list(checks)
    if not checks:
        return Check(None, reason="the call has no result to compare")
    outcomes = {check.passed for check in checks}
    passed = False if False in outcomes else None if None in outcomes else True
    errors = [check.max_error for check in checks if check.max_error is not None]
    return Check(passed, max(errors, default=None), "; ".join(check.reason for check in checks if check.reason))


@np.errstate(invalid="ignore", over="ignore")
def verdicts(
    call: FirstCall,
    expected: Evaluation | Evaluated,
    actual: Mapping[str, AnyArray],
    labels: Mapping[str, str],
    trials: Sequence[Evaluated] = (),
) -> dict[str, Check]:
    """For each result, by name. `labels` says what to call each in a reason. `trials` are those already made."""
    comparisons = {
        name: _comparison(labels[name], actual.get(name), expected.results.get(name, ReferenceValue(_NO_ITEMS)))
        for name in labels
        if name in expected.results or name in actual
    }
    for number in range(_TRIALS):
        unsettled = [name for name, comparison in comparisons.items() if not comparison.is_settled]
        if not unsettled:
            break
        try:
            trial = trials[number] if number < len(trials) else Evaluation(call, Noise(number), expected.passes)
        except (IndexError, ValueError, NoReferenceError):  # its errors have led where the chip did not go
            continue
        for name in unsettled:
            comparisons[name].explain(trial.results.get(name, ReferenceValue(_NO_ITEMS)))
        if not trial.made_errors:  # so all trials are the same
            break
    return {name: comparison.verdict() for name, comparison in comparisons.items()}


class _NotCompared:
    is_settled = True

    def __init__(self, label: str, cause: str) -> None:
        self._reason = f"{label} cannot be checked: {cause}"

    def explain(self, trial: ReferenceValue) -> None:
        pass

    def verdict(self) -> Check:
        return Check(None, reason=self._reason)


class _Shapes:
    """A result with another shape than NumPy's, such as a stream with more items."""

    def __init__(self, label: str, actual: Shape, expected: Shape) -> None:
        self._reason = f"{label} has shape {actual}, and NumPy's has {expected}"
        self._expected = expected
        self.is_settled = False

    def explain(self, trial: ReferenceValue) -> None:
        self.is_settled = trial.array is not None and trial.array.shape != self._expected

    def verdict(self) -> Check:
        if self.is_settled:
            return Check(None, reason=f"{self._reason}, but rounding can change that")
        return Check(False, reason=self._reason)


class _Elements:
    """The elements of one result that differ from NumPy's, and that no trial has yet moved as far."""

    def __init__(self, label: str, actual: AnyArray, expected: AnyArray) -> None:
        self._label = label
        self._expected = expected
        self._dtype = actual.dtype
        found, wanted = _flat(actual), _flat(expected)
        self._positions = np.flatnonzero((found != wanted) & ~(np.isnan(found) & np.isnan(wanted)))
        self._found = found[self._positions]
        self._wanted = wanted[self._positions]
        self._bounds = np.zeros(len(self._positions))
        # Whether a trial has made a NaN or an infinity of a number, or the reverse.
        self._is_unstable = np.zeros(len(self._positions), bool)

        errors = np.abs(self._found - self._wanted)
        is_float = expected.dtype.kind == "f"
        # Below the smallest normal number, precision is absolute rather than relative.
        least = float(np.finfo(expected.dtype).smallest_normal) if is_float else 1.0
        scale = np.abs(wanted).max(initial=least, where=np.isfinite(wanted))
        self._max_error = float(errors.max(initial=0, where=np.isfinite(errors)) / scale)
        largest_match = max(_LARGEST_MATCH * scale, least) if is_float else 0
        self._far = np.count_nonzero(~(errors <= largest_match))

    @property
    def is_settled(self) -> bool:
        return not len(self._positions)

    def explain(self, trial: ReferenceValue) -> None:
        if trial.array is None or trial.array.shape != self._expected.shape:
            return
        tried = _flat(trial.array.reshape(-1)[self._positions])
        moves = np.abs(tried - self._wanted)
        is_number = np.isfinite(moves)
        is_same = (tried == self._wanted) | (np.isnan(tried) & np.isnan(self._wanted))
        self._is_unstable |= ~is_number & ~is_same
        self._bounds = np.maximum(self._bounds, np.where(is_number, _MARGIN * moves, 0))
        if self._expected.size >= _LARGE_RESULT and self._expected.dtype.kind == "f":
            # Twice the median is about what a second or a third trial would have found.
            usual = _usual_moves(self._expected, trial.array).reshape(-1)[self._positions]
            self._bounds = np.maximum(self._bounds, 2 * _MARGIN * usual)
        left = ~(np.abs(self._found - self._wanted) <= self._bounds)
        self._positions = self._positions[left]
        self._found = self._found[left]
        self._wanted = self._wanted[left]
        self._bounds = self._bounds[left]
        self._is_unstable = self._is_unstable[left]

    def verdict(self) -> Check:
        size = self._expected.size
        if len(wrong := np.flatnonzero(~self._is_unstable)):
            reason = f"{self._label} differs from NumPy in {len(wrong):,} of {size:,} elements: {self._worst(wrong)}"
            return Check(False, self._max_error, reason)
        if doubtful := max(self._far, len(self._positions)):
            reason = (
                f"{self._label} cannot be checked in {doubtful:,} of {size:,} elements, which are far from NumPy's, "
                "but which rounding alone can move as far"
            )
            return Check(None, self._max_error, reason)
        return Check(True, self._max_error)

    def _worst(self, wrong: AnyArray) -> str:
        worst = wrong[np.argmax(np.abs(self._found - self._wanted)[wrong])]
        index = ", ".join(str(position) for position in np.unravel_index(self._positions[worst], self._expected.shape))
        found, wanted, bound = self._found[worst], self._wanted[worst], self._bounds[worst]
        digits = np.finfo(self._dtype).precision + 2 if self._dtype.kind == "f" else 19
        allowed = f"{wanted:.{digits}g} ± {bound:.2g}" if bound else f"{wanted:.{digits}g}"
        return f"{f'[{index}]' if index else 'it'} is {found:.{digits}g}, and should be {allowed}"


def _usual_moves(expected: AnyArray, tried: AnyArray) -> AnyArray:
    """For each element, the least median move: of those of its magnitude, or of those in line with it along an axis.

    So an element that is small, or is in a row or a column of accurate ones, gains nothing from the others.
    """
    moves = np.nan_to_num(np.abs(tried.astype(np.float32) - expected), posinf=0)
    _, exponents = np.frexp(np.maximum(np.abs(expected.astype(np.float32)), np.finfo(np.float32).smallest_normal))
    magnitudes = (exponents - exponents.min()).astype(np.uint8).reshape(-1)
    by_magnitude = moves.reshape(-1)[np.argsort(magnitudes, kind="stable")]
    groups = np.split(by_magnitude, np.cumsum(np.bincount(magnitudes))[:-1])
    medians = np.array([np.median(group) if len(group) else 0 for group in groups])
    usual: AnyArray = medians[magnitudes].reshape(expected.shape)
    for axis, size in enumerate(expected.shape):
        if size >= _SHORTEST_LINE:
            usual = np.minimum(usual, np.median(moves, axis, keepdims=True))
    return usual


def _flat(array: AnyArray) -> AnyArray:
    return array.astype(np.float64).reshape(-1)


def _comparison(label: str, actual: AnyArray | None, expected: ReferenceValue) -> _NotCompared | _Shapes | _Elements:
    if expected.array is None:
        return _NotCompared(label, expected.why_unknown)
    if actual is None:
        return _NotCompared(label, "it was not read back")
    if actual.shape != expected.array.shape:
        return _Shapes(label, actual.shape, expected.array.shape)
    if actual.dtype.name in FLOAT8S:  # NumPy has no `finfo` for them
        return _Elements(label, actual.astype(np.float16), expected.array.astype(np.float16))
    return _Elements(label, actual, expected.array)

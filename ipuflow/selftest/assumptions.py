"""What the emitted code relies on at the edges of floating point, and in errors, which no source proves."""

from collections.abc import Sequence

import numpy as np

from ipuflow.base.arrays import AnyArray
from ipuflow.base.errors import Error
from ipuflow.graph.graph import Graph
from ipuflow.selftest.card import CardUnderTest, MismatchError, require_equal, run
from ipuflow.selftest.harness import FIRST_AUX, TRIALS, Case, blank_state, run_cases
from ipuflow.target.isa.registers import NAN_ON_OVERFLOW, Condition

_LARGEST_HALF = 65504
_CLEAR_STATUS = [f"setzi $a7, {sum(Condition):d}", "uput $FP_CLR, $a7"]


def conversion_saturates(card: CardUnderTest) -> str:
    values = np.array([3e9, -3e9, np.inf, -np.inf, np.nan], np.float32)
    (integers, _) = _evaluate(card, ["f32toi32 $a2, $a0"], values)
    expected = np.array([2**31 - 1, -(2**31), 2**31 - 1, -(2**31), 0])
    require_equal("f32toi32 of 3e9, -3e9, inf, -inf and NaN", integers.view(np.int32), expected, "case")
    return "f32toi32 saturates, and takes NaN to 0"


def maximum_ignores_nan(card: CardUnderTest) -> str:
    left = np.array([np.nan, -2], np.float32)
    (largest, least) = _evaluate(card, ["f32max $a2, $a0, $a1", "f32min $a3, $a0, $a1"], left, left[::-1])
    for name, result in (("f32max", largest), ("f32min", least)):
        require_equal(f"{name} of NaN and -2", result.view(np.float32), np.array([-2, -2]), "case")
    return "f32max and f32min prefer a number to a NaN"


def half_saturates(card: CardUnderTest) -> str:
    halves = _pairs([60000, -60000])
    singles = np.array([1e6, -1e6], np.float32)
    results = _evaluate(card, ["f16v2add $a2, $a0, $a0", "f32tof16 $a3, $a1"], halves, singles)
    for name, result in zip(("a sum", "a conversion"), results, strict=True):
        require_equal(f"{name} that overflows", _low_halves(result), np.array([_LARGEST_HALF, -_LARGEST_HALF]), "case")
    return "an FP16 result that overflows is 65,504"


def status_flags(card: CardUnderTest) -> str:
    lines = [*_CLEAR_STATUS, "f16v2add $a2, $a0, $a1", "uget $a3, $FP_STS"]
    left = _pairs([1, 60000, np.inf, np.inf])
    right = _pairs([1, 60000, 1, -np.inf])
    _, status = _evaluate(card, lines, left, right)
    expected = np.array([0, Condition.OVERFLOW, Condition.OVERFLOW, Condition.INVALID])
    noted = status & (Condition.OVERFLOW | Condition.INVALID)
    require_equal("$FP_STS after 1 + 1, 60000 + 60000, inf + 1 and inf - inf", noted, expected, "case")
    return "$FP_STS notes overflows and invalid results"


def nan_on_overflow(card: CardUnderTest) -> str:
    lines = [f"ldconst $a7, {NAN_ON_OVERFLOW}", "uput $FP_CTL, $a7", "f16v2add $a2, $a0, $a0"]
    sums, _ = _evaluate(card, lines, _pairs([1, 60000]))
    require_equal(
        "whether 1 + 1 and 60000 + 60000 are NaN", np.isnan(_low_halves(sums)), np.array([False, True]), "case"
    )
    return "$FP_CTL can make an overflow NaN"


def errors_reach_the_host(card: CardUnderTest) -> str:
    g = Graph()
    g.output("y", g.input("x", (8,), "float32")[g.input("index", (1,), "int32")])
    try:
        run(card.device, g, {"x": np.zeros(8, np.float32), "index": np.array([1234], np.int32)}, tiles=1)
    except Error as error:
        if "1234" not in str(error).replace(",", ""):
            raise
        return "an index out of range is reported"
    raise MismatchError("index 1234 of 8 values raised no error")


def _pairs(values: Sequence[float]) -> AnyArray:
    """Each value as both halves of a word."""
    return np.repeat(np.array(values, np.float16), 2).view(np.uint32)


def _low_halves(words: AnyArray) -> AnyArray:
    return words.view(np.float16)[::2]


def _evaluate(card: CardUnderTest, lines: Sequence[str], *operands: AnyArray) -> tuple[AnyArray, AnyArray]:
    """$a2 and $a3 after `lines`, for each of the words that `operands` have for $a0 and $a1."""
    count = len(operands[0])
    state = blank_state()
    for register, words in enumerate(operands):
        state[:, 0, FIRST_AUX + register] = np.resize(words.copy().view(np.uint32), TRIALS)
    (after,) = run_cases(card.device, [Case("assumption", lines, state)])
    return after[:count, 0, FIRST_AUX + 2].copy(), after[:count, 0, FIRST_AUX + 3].copy()

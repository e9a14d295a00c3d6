"""Each instruction that we emit, on the card and on the simulator."""

import re

import numpy as np

from ipuflow.selftest.card import SIMULATOR, CardUnderTest, MismatchError
from ipuflow.selftest.cases import instruction_cases
from ipuflow.selftest.harness import FIRST_AUX, Case, State, run_cases

# The simulator rounds these correctly. A card's may be this many units in the last place away, as the check against
# NumPy allows, and for the sigmoid as the chip's manual does.
_APPROXIMATIONS = {
    re.compile(r"f32(exp|exp2|ln|log2|tanh|oox|oorx)"): (np.int32, 6),
    re.compile(r"f32sigm"): (np.int32, 17),
    re.compile(r"f16v2(exp|exp2|ln|log2|tanh)"): (np.int16, 1),
}
_FIRST_RESULT = FIRST_AUX + 4  # cases write to $a4 and up
_MOST_SHOWN = 8


def instructions(card: CardUnderTest) -> str:
    by_mnemonic = instruction_cases()
    named = [(mnemonic, case) for mnemonic, cases in by_mnemonic.items() for case in cases]
    cases = [case for _, case in named]
    results = zip(named, run_cases(card.device, cases), run_cases(SIMULATOR, cases), strict=True)
    complaints = {}
    for (mnemonic, case), actual, simulated in results:
        if complaint := _complaint(mnemonic, case, actual, simulated):
            complaints[mnemonic] = complaint
    if complaints:
        shown = list(complaints.values())[:_MOST_SHOWN]
        raise MismatchError("\n".join([f"these differ from the simulator: {', '.join(complaints)}", *shown]))
    return f"{len(by_mnemonic)} instructions, in {len(cases)} forms, agree with the simulator"


def _complaint(mnemonic: str, case: Case, actual: State, simulated: State) -> str | None:
    if mnemonic.startswith("urand"):
        return None if _looks_random(actual[:, 0, _FIRST_RESULT]) else f"{mnemonic} does not give random bits"
    differs = actual != simulated
    for pattern, (bits, units) in _APPROXIMATIONS.items():
        if pattern.fullmatch(mnemonic):
            given, exact = (state[:, 0, _FIRST_RESULT, None].copy().view(bits) for state in (actual, simulated))
            differs[:, 0, _FIRST_RESULT] = (abs(given.astype(np.int64) - exact) > units).any(axis=1)
    if not differs.any():
        return None
    trial, plane, word = where = tuple(np.argwhere(differs)[0].tolist())
    place = f"word {word} of its memory" if plane else f"${'ma'[word // FIRST_AUX]}{word % FIRST_AUX}"
    operands = " ".join(f"{value:x}" for value in case.state[trial, 0])
    return (
        f"{'; '.join(case.lines)} leaves {actual[where]:#x} in {place}, and not {simulated[where]:#x}, "
        f"when $m0 to $m7 and $a0 to $a7 are {operands}"
    )


def _looks_random(words: State) -> bool:
    """The generator is not public, so its bits cannot be compared. A sound one hardly ever fails this."""
    return len(set(words.tolist())) == len(words) and 0.35 < np.unpackbits(words.copy().view(np.uint8)).mean() < 0.65

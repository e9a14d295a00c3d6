"""The flag operand of the matrix instructions.

What each flag means is known, but we have not seen the numbers. They come from the SDK's header, or from a card's
self-test. Until then the assembler and the simulator share the placeholders here, which no card is sent.
"""

from typing import NamedTuple, TypeAlias


class AmpStep(NamedTuple):
    engines: int
    phase: int


PHASES = {"F16V4": 4, "F8V8": 4, "F32": 8}

# The SDK's value for each of NAMES in turn, or nothing for the placeholders. Packages store it, so NAMES only grows.
Flags: TypeAlias = tuple[int, ...]
FLAG_VALUES = range(64)
UNDEFINED = 0xFF  # in place of a value that the SDK does not have


def name_of(operand_type: str, step: AmpStep) -> str:
    return f"TAMP_{operand_type}_E{step.engines}_P{step.phase}"


_STEPS = {
    name_of(operand_type, AmpStep(engines, phase)): (operand_type, AmpStep(engines, phase))
    for operand_type, phases in PHASES.items()
    for engines in (1, 2, 4)
    for phase in range(phases)
}
_PLACEHOLDERS = {name: 8 * (step.engines - 1) + step.phase for name, (_, step) in _STEPS.items()}
_PLACEHOLDERS |= {"TSLIC_F16V4_1x4_W0": 0, "TSLIC_F16V4_1x4_W1": 1}
NAMES = tuple(_PLACEHOLDERS)
NEEDED = tuple(name for name, (kind, step) in _STEPS.items() if kind != "F8V8" and step.engines == 4)  # of any SDK


def flag_names(flags: Flags = ()) -> dict[str, int]:
    """The flags by the names that the SDK's headers give them."""
    values = dict(zip(NAMES, flags, strict=False)) or _PLACEHOLDERS
    defined = {name: value for name, value in values.items() if value in FLAG_VALUES}
    if not any("F8V8" in name for name in defined):  # then FP16's serve FP8 too
        defined |= {name.replace("F16V4", "F8V8"): value for name, value in defined.items() if "AMP_F16V4" in name}
    return defined


def steps(operand_type: str, flags: Flags = ()) -> dict[int, AmpStep]:
    """What each valid flag value means for one type of operand."""
    values = flag_names(flags)
    return {
        values[name]: step for name, (operands, step) in _STEPS.items() if operands == operand_type and name in values
    }

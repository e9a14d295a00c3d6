"""The flag operand of the matrix instructions.

What each flag means is known, but Graphcore has not published the numbers. These are placeholders, shared
by the assembler and the simulator. Code that uses them is right on the simulator only.
"""

from typing import NamedTuple


class AmpStep(NamedTuple):
    engines: int
    phase: int


PHASES = {"F16V4": 4, "F8V8": 4, "F32": 8}


def steps(operand_type: str) -> dict[int, AmpStep]:
    """What each valid flag value means for one type of operand."""
    return {
        8 * (engines - 1) + phase: AmpStep(engines, phase)
        for engines in (1, 2, 4)
        for phase in range(PHASES[operand_type])
    }


def flag_names() -> dict[str, int]:
    """The flags by the names that the SDK's headers give them."""
    return {
        f"TAMP_{operand_type}_E{step.engines}_P{step.phase}": value
        for operand_type in PHASES
        for value, step in steps(operand_type).items()
    }

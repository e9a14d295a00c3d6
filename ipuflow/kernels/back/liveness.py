"""Where each variable is alive, as a bit mask over the program: instruction k reads at bit 2k and writes at 2k + 1."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from ipuflow.kernels.back.machine import Code, Slot, VirtualRegister


@dataclass(slots=True)
class Life:
    alive: list[int]  # for each word
    touched: list[int]  # where an instruction names it, and so needs it in a register even if it is spilled
    cost: float = 0  # of spilling it
    base: int = 0  # of its words' bits, in sets of words


@dataclass
class Lives:
    of: dict[VirtualRegister, Life] = field(default_factory=dict)
    spans: dict[Code, range] = field(default_factory=dict)
    planned: list[int] = field(default_factory=list)  # where the planner has filled each $a register, if it has any


def find_lives(codes: Sequence[Code]) -> Lives:
    lives = Lives()
    words = list[tuple[Life, int]]()

    def units(slots: Sequence[Slot], position: int, cost: float, is_write: bool) -> int:
        found = 0
        for variable, first, width in slots:
            if (life := lives.of.get(variable)) is None:
                life = lives.of[variable] = Life([0] * variable.width, [0] * variable.width, 0, len(words))
                words.extend((life, word) for word in range(variable.width))
            life.cost += 0 if is_write and variable.remake else cost
            for word in range(first, first + width):
                life.touched[word] |= 1 << position
            found |= (1 << width) - 1 << life.base + first
        return found

    effects = {}
    needs = {}
    kills = {}
    position = 0
    for code in codes:
        cost = code.weight
        needed = 0
        killed = 0
        start = position
        effects[code] = listed = list[tuple[int, int]]()
        for op in code.ops:
            read = units(op.reads, position, cost, False)
            written = units(op.writes, position + 1, cost, True)
            needed |= read & ~killed
            killed |= written
            listed.append((read, written))
            position += 2
        position += 2  # so that even an empty block has a place
        needs[code] = needed
        kills[code] = killed
        lives.spans[code] = range(start, position)

    outs: dict[Code, int] = defaultdict(int)
    is_changing = True
    while is_changing:
        is_changing = False
        for code in reversed(codes):
            out = 0
            for successor in code.successors:
                out |= needs[successor]
            if out != outs[code]:
                outs[code] = out
                is_changing = True
                needs[code] |= out & ~kills[code]

    for code in codes:
        span = lives.spans[code]
        ends = dict.fromkeys(_bits(outs[code]), span.stop)
        position = span.stop - 2
        for read, written in reversed(effects[code]):
            position -= 2
            for unit in _bits(written):
                life, word = words[unit]
                life.alive[word] |= (1 << ends.pop(unit, position + 2)) - (2 << position)
            for unit in _bits(read):
                ends.setdefault(unit, position + 1)
        for unit, end in ends.items():
            life, word = words[unit]
            life.alive[word] |= (1 << end) - (1 << span.start)
    return lives


def _bits(mask: int) -> list[int]:
    found = []
    while mask:
        lowest = mask & -mask
        found.append(lowest.bit_length() - 1)
        mask ^= lowest
    return found

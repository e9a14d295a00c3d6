"""Choosing registers: merge the two sides of copies, spill what cannot fit, and colour the rest."""

import math
from collections.abc import Sequence
from functools import reduce
from operator import or_
from typing import TypeAlias

from ipuflow.kernels.back.liveness import Life, Lives, find_lives
from ipuflow.kernels.back.machine import A_REGISTERS, Code, Slot, VirtualRegister, copy
from ipuflow.kernels.back.spilling import spill

_SCRATCH_WORDS = 4096
_SPARE = 2  # words that a loop does well to leave free, so that its passes can overlap
_IDLE_TIME = 3  # instructions for which a register is best left alone, so that others can move past

# A variable that has become part of another, and where in it.
Within: TypeAlias = dict[VirtualRegister, tuple[VirtualRegister, int]]


def coalesce(codes: Sequence[Code]) -> Lives:
    """Make one variable of the two sides of each copy, where they are as wide and can share a register."""
    lives = _lives_to_place(codes)
    _merge(codes, lives, *_groups(codes, lives.of, same_width=True))
    return lives


def _lives_to_place(codes: Sequence[Code]) -> Lives:
    lives = find_lives(codes)
    for variable, life in lives.of.items():
        if variable.file == "a" and variable.number == 0:
            lives.planned = life.alive
    lives.of = {variable: life for variable, life in lives.of.items() if variable.number is None}
    return lives


def allocate(codes: Sequence[Code], m_registers: int) -> int:
    """Gives the number of words of scratch memory that it used."""
    sizes = {"a": A_REGISTERS, "m": m_registers}
    lives = coalesce(codes)
    while True:
        # Lanes join their pairs only for as long as that works, so that one lane can be spilled without the other.
        within, groups = _groups(codes, lives.of, same_width=False)
        numbers: dict[VirtualRegister, int] = {}
        victims = [
            victim for file, size in sizes.items() for victim in _assign(codes, lives, groups, file, size, numbers)
        ]
        if not victims:
            break
        spill(codes, set(victims))
        lives = _lives_to_place(codes)
    _merge(codes, lives, within, groups)
    for variable, number in numbers.items():
        variable.number = number
    _describe_loops(codes, lives, sizes)
    if _save_at_barriers(codes, lives):
        lives = find_lives(codes)
    scratch = {variable: life for variable, life in lives.of.items() if variable.file == "s"}
    numbers, _ = _colour(scratch, _SCRATCH_WORDS, spreads=True)
    for variable, number in numbers.items():
        variable.number = number
    return max((number + variable.width for variable, number in numbers.items()), default=0)


def _final(within: Within, slot: Slot) -> Slot:
    while slot.variable in within:
        host, offset = within[slot.variable]
        slot = Slot(host, slot.first + offset, slot.width)
    return slot


def _groups(
    codes: Sequence[Code], lives: dict[VirtualRegister, Life], same_width: bool
) -> tuple[Within, dict[VirtualRegister, Life]]:
    """Put the two sides of each copy in one place, if they are never alive together. Inner loops choose first."""
    within = Within()
    groups = dict(lives)
    for code in sorted(codes, key=lambda block_code: -block_code.depth):
        for op in (op for op in code.ops if op.role == "copy"):
            wide, narrow = sorted((_final(within, op.writes[0]), _final(within, op.reads[0])), key=_narrowness)
            host = wide.variable
            guest = narrow.variable
            offset = wide.first - narrow.first
            if host is guest or host not in groups or guest not in groups or host.file != guest.file:
                continue
            if host.remake or guest.remake or (same_width and host.width != guest.width):
                continue
            if offset % guest.width or not 0 <= offset <= host.width - guest.width:
                continue
            home = groups[host]
            life = groups[guest]
            if not any(home.alive[offset + word] & mask for word, mask in enumerate(life.alive)):
                groups[host] = home = Life(list(home.alive), list(home.touched), home.cost + life.cost)
                for word in range(guest.width):
                    home.alive[offset + word] |= life.alive[word]
                    home.touched[offset + word] |= life.touched[word]
                within[guest] = host, offset
                del groups[guest]
    return within, groups


def _narrowness(slot: Slot) -> int:
    return -slot.variable.width


def _merge(codes: Sequence[Code], lives: Lives, within: Within, groups: dict[VirtualRegister, Life]) -> None:
    lives.of = groups
    for guest in within:
        _final(within, guest.whole).variable.is_pinned |= guest.is_pinned
    for op in (op for code in codes for op in code.ops) if within else ():
        op.writes = [_final(within, write) for write in op.writes]
        op.reads = [_final(within, read) for read in op.reads]


def _assign(
    codes: Sequence[Code],
    lives: Lives,
    groups: dict[VirtualRegister, Life],
    file: str,
    size: int,
    numbers: dict[VirtualRegister, int],
) -> list[VirtualRegister]:
    """Number the variables of one file, or say which to spill first."""
    own = {variable: life for variable, life in lives.of.items() if variable.file == file}
    taken = lives.planned if file == "a" else []
    if victims := _excess(own, size, _with_idle_loads(codes, lives) if file == "a" else 0, taken):
        return victims
    for spreads in (True, False):
        found, stuck = _colour(
            {variable: life for variable, life in groups.items() if variable.file == file}, size, spreads, taken
        )
        if stuck is None:
            numbers |= found
            return []
    assert stuck
    where = _anywhere(groups[stuck])
    rivals = [variable for variable, life in own.items() if not variable.is_pinned and _anywhere(life) & where]
    idle = [rival for rival in rivals if _anywhere(own[rival]) & ~reduce(or_, own[rival].touched) & where]
    return [min(idle or rivals, key=lambda candidate: _worth(own[candidate]))]


def _with_idle_loads(codes: Sequence[Code], lives: Lives) -> int:
    """The loops that could load their constants in every pass at no cost."""
    found = 0
    for code in (code for code in codes if code.repeat and code.repeat.is_overlapped):
        ops = [op for op in code.ops if op.text and op.role != "copy"]
        constants = sum(
            slot.variable.remake is not None and not slot.variable.is_pinned
            for op in ops
            if op.lane == "aux"
            for slot in op.reads
        )
        if 2 * sum(op.lane == "aux" for op in ops) >= len(ops) + constants:
            found |= _mask(lives.spans[code])
    return found


def _mask(span: range) -> int:
    return (1 << span.stop) - (1 << span.start)


def _anywhere(life: Life) -> int:
    return reduce(or_, life.alive)


def _worth(life: Life) -> float:
    """What spilling costs, weighed against how much it frees."""
    freed = sum((alive & ~touched).bit_count() for alive, touched in zip(life.alive, life.touched, strict=True))
    return life.cost / math.sqrt(1 + freed)


def _excess(own: dict[VirtualRegister, Life], size: int, roomy: int, taken: Sequence[int]) -> list[VirtualRegister]:
    """Admit variables, the dearest first, while no more words are alive anywhere than there are registers."""

    def with_more(levels: list[int], masks: Sequence[int]) -> list[int]:
        levels = list(levels)  # levels[n] is where over n words are alive
        for mask in masks:
            for level in range(size + 1):
                levels[level], mask = levels[level] | mask, levels[level] & mask
                if not mask:
                    break
        return levels

    levels = with_more([0] * (size + 1), [*taken, *(mask for life in own.values() for mask in life.alive)])
    if not levels[size] and not levels[size - _SPARE] & roomy:
        return []
    needed = [mask for variable, life in own.items() for mask in (life.alive if variable.is_pinned else life.touched)]
    levels = with_more([0] * (size + 1), [*taken, *needed])
    victims = []
    candidates = (variable for variable in own if not variable.is_pinned)
    for variable in sorted(
        candidates,
        key=lambda variable: (bool(variable.remake and _anywhere(own[variable]) & roomy), -_worth(own[variable])),
    ):
        idle = [alive & ~touched for alive, touched in zip(own[variable].alive, own[variable].touched, strict=True)]
        trial = with_more(levels, idle)
        if trial[size] & ~levels[size] or (variable.remake and trial[size - _SPARE] & roomy & idle[0]):
            victims.append(variable)
        else:
            levels = trial
    return victims


def _colour(
    own: dict[VirtualRegister, Life], size: int, spreads: bool, taken: Sequence[int] = ()
) -> tuple[dict[VirtualRegister, int], VirtualRegister | None]:
    """Gives the numbers, and the variable for which there was none, if any."""
    busy = list(taken) or [0] * min(size, 4 + 2 * sum(variable.width for variable in own))
    numbers = dict[VirtualRegister, int]()
    wheres = {variable: _anywhere(life) for variable, life in own.items()}

    def turn(variable: VirtualRegister) -> tuple[int, int]:
        where = wheres[variable]
        return (-variable.width, (where & -where).bit_length()) if spreads else (-variable.width, -where.bit_count())

    for variable in sorted(own, key=turn):
        alive = own[variable].alive
        width = variable.width
        where = wheres[variable]
        halo = where
        for _ in range(_IDLE_TIME * spreads):
            halo |= halo >> 1 | halo >> 2 | halo << 1 | halo << 2
        best = None
        for number in range(0, len(busy) - width + 1, width):
            held = busy[number : number + width]
            if not any(map(int.__and__, held, alive)):
                best = number if best is None else best
                if not reduce(or_, held) & halo:
                    best = number
                    break
        if best is None:
            return numbers, variable
        numbers[variable] = best
        for word, mask in enumerate(alive):
            busy[best + word] |= mask
    return numbers, None


def _describe_loops(codes: Sequence[Code], lives: Lives, sizes: dict[str, int]) -> None:
    """Say which variables live within one pass of each loop, and which registers they may have."""
    for code in codes:
        if code.repeat and code.repeat.is_overlapped:
            span = lives.spans[code]
            whole = _mask(span)
            inner = _mask(span[1:-1])
            code.repeat.free_registers = {file: set(range(size)) for file, size in sizes.items()}
            code.repeat.free_registers["a"] -= {number for number, mask in enumerate(lives.planned) if mask & whole}
            for variable, life in lives.of.items():
                if variable.number is None or not (where := _anywhere(life)) & whole:
                    continue
                if not where & ~inner:
                    code.repeat.temporaries.add(variable)
                else:
                    used = (variable.number + word for word, mask in enumerate(life.alive) if mask & whole)
                    code.repeat.free_registers[variable.file].difference_update(used)


def _save_at_barriers(codes: Sequence[Code], lives: Lives) -> bool:
    """Only the $m registers are known to survive from one launch of a worker to the next."""
    floats = [(variable, life) for variable, life in lives.of.items() if variable.file == "a"]
    has_saved = False
    for code in (code for code in codes if any(op.role == "barrier" for op in code.ops)):
        ops = []
        for position, op in zip(lives.spans[code][::2], code.ops, strict=False):
            words = (
                (variable, w) for variable, life in floats for w, mask in enumerate(life.alive) if mask >> position & 1
            )
            saved = (
                [(Slot(word, w, 1), VirtualRegister("s").whole) for word, w in words] if op.role == "barrier" else []
            )
            ops += [*(copy(home, slot) for slot, home in saved), op, *(copy(slot, home) for slot, home in saved)]
            has_saved |= bool(saved)
        code.ops = ops
    return has_saved

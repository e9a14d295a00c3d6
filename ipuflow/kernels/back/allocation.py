"""Choosing registers: merge the two sides of copies, spill what cannot fit, and colour the rest."""

import math
from collections.abc import Sequence
from functools import reduce
from operator import or_

from ipuflow.kernels.back.liveness import Life, Lives, find_lives
from ipuflow.kernels.back.machine import Code, Op, Slot, Variable, copy

A_REGISTERS, M_REGISTERS = 8, 12
_SCRATCH_WORDS = 4096
# How many positions a register would best stay idle around a value, so that instructions can move past each other.
_MARGINS = (12, 6, 2)


def allocate(codes: Sequence[Code], m_registers: int) -> int:
    """Gives the number of words of scratch memory that it used."""
    sizes = {"a": A_REGISTERS, "m": m_registers}
    lives = _coalesce(codes, find_lives(codes))
    while victims := [each for file, size in sizes.items() for each in _assign(codes, lives, file, size)]:
        _spill(codes, set(victims))
        lives = find_lives(codes)
    if _save_at_barriers(codes, lives):
        lives.of |= {variable: life for variable, life in find_lives(codes).of.items() if variable.file == "s"}
    scratch = {variable: life for variable, life in lives.of.items() if variable.file == "s"}
    numbers, _ = _colour(scratch, _SCRATCH_WORDS, [])
    for variable, number in numbers.items():
        variable.number = number
    return max((number + variable.width for variable, number in numbers.items()), default=0)


def _is_fixed(variable: Variable, size: int) -> bool:
    return variable.number is not None and variable.number >= size


def _coalesce(codes: Sequence[Code], lives: Lives) -> Lives:
    within: dict[Variable, tuple[Variable, int]] = {}

    def final(slot: Slot) -> Slot:
        variable, first, width = slot
        while variable in within:
            variable, offset = within[variable]
            first += offset
        return Slot(variable, first, width)

    for code in sorted(codes, key=lambda each: -each.depth):
        for op in (each for each in code.ops if each.role == "copy"):
            wide, narrow = sorted(map(final, (*op.writes, *op.reads)), key=lambda slot: -slot.variable.width)
            host, guest, offset = wide.variable, narrow.variable, wide.first - narrow.first
            if host is guest or any(each.number is not None or each.remake for each in (host, guest)):
                continue
            if offset % guest.width or not 0 <= offset <= host.width - guest.width:
                continue
            home, life = lives.of[host], lives.of[guest]
            if not any(home.alive[offset + word] & mask for word, mask in enumerate(life.alive)):
                for word, mask in enumerate(life.alive):
                    home.alive[offset + word] |= mask
                within[guest] = host, offset
                host.is_pinned |= guest.is_pinned
    if not within:
        return lives
    for code in codes:
        for op in code.ops:
            op.writes, op.reads = list(map(final, op.writes)), list(map(final, op.reads))
        code.ops = [op for op in code.ops if op.role != "copy" or op.writes != op.reads]
    return find_lives(codes)


def _assign(codes: Sequence[Code], lives: Lives, file: str, size: int) -> list[Variable]:
    """Number the variables of one file, or say which to spill first."""
    own = {each: life for each, life in lives.of.items() if each.file == file and not _is_fixed(each, size)}
    if victims := _excess(own, size):
        return victims
    loops = [lives.spans[code] for code in codes if code.repeat]
    for margins in (_MARGINS, ()):
        numbers, stuck = _colour(own, size, loops, margins)
        if stuck is None:
            for variable, number in numbers.items():
                variable.number = number
            return []
    assert stuck
    where = _anywhere(own[stuck])
    rivals = [each for each, life in own.items() if not each.is_pinned and _anywhere(life, between=True) & where]
    rivals = rivals or [each for each, life in own.items() if not each.is_pinned and _anywhere(life) & where]
    return [min(rivals, key=lambda each: _worth(own[each]))]


def _anywhere(life: Life, between: bool = False) -> int:
    return reduce(or_, life.alive) & ~(reduce(or_, life.touched) if between else 0)


def _worth(life: Life) -> float:
    """What spilling costs, weighed against how much it frees."""
    freed = sum((alive & ~touched).bit_count() for alive, touched in zip(life.alive, life.touched, strict=True))
    return life.cost / math.sqrt(1 + freed)


def _excess(own: dict[Variable, Life], size: int) -> list[Variable]:
    """Admit variables, the dearest first, while no more words are alive anywhere than there are registers."""

    def with_more(levels: list[int], masks: Sequence[int]) -> list[int]:
        levels = list(levels)  # levels[n] is where over n words are alive
        for mask in masks:
            for level in range(size + 1):
                levels[level], mask = levels[level] | mask, levels[level] & mask
                if not mask:
                    break
        return levels

    if not with_more([0] * (size + 1), [mask for life in own.values() for mask in life.alive])[size]:
        return []
    needed = [mask for each, life in own.items() for mask in (life.alive if each.is_pinned else life.touched)]
    levels, victims = with_more([0] * (size + 1), needed), []
    for variable in sorted((each for each in own if not each.is_pinned), key=lambda each: -_worth(own[each])):
        life = own[variable]
        trial = with_more(levels, [alive & ~touched for alive, touched in zip(life.alive, life.touched, strict=True)])
        if trial[size] & ~levels[size]:
            victims.append(variable)
        else:
            levels = trial
    return victims


def _colour(
    own: dict[Variable, Life], size: int, loops: Sequence[range], margins: Sequence[int] = ()
) -> tuple[dict[Variable, int], Variable | None]:
    """Gives the numbers, and the variable for which there was none, if any."""
    busy, numbers = [0] * min(size, 4 + sum(each.width + 1 for each in own)), dict[Variable, int]()
    wholes = [(1 << loop.stop) - (1 << loop.start) for loop in loops]

    def turn(variable: Variable) -> tuple[int, int, int]:
        where = _anywhere(own[variable])
        spans_a_loop = any(where & whole == whole for whole in wholes)
        return -variable.width, -spans_a_loop, (where & -where).bit_length()

    for variable in sorted(own, key=turn):
        alive, width = own[variable].alive, variable.width
        free = [
            n for n in range(0, len(busy) - width + 1, width) if not any(busy[n + w] & alive[w] for w in range(width))
        ]
        if not free:
            return numbers, variable
        where = _anywhere(own[variable])
        loop = next((loop for loop, whole in zip(loops, wholes, strict=True) if where & whole not in (0, whole)), None)
        for margin in margins if len(free) > 1 else ():
            halo = _halo(where, margin, loop)
            if idle := [n for n in free if not any(busy[n + w] & halo for w in range(width))]:
                free = idle
                break
        numbers[variable] = free[0]
        for word, mask in enumerate(alive):
            busy[free[0] + word] |= mask
    return numbers, None


def _halo(where: int, margin: int, loop: range | None) -> int:
    """A life, and a margin either side of it that wraps round a loop."""
    if loop:
        whole = (1 << loop.stop) - (1 << loop.start)
        period, inside = len(loop) - 4, where & whole  # the rpt and the block's end take no time
        where |= inside << period | inside >> period
    for _ in range(margin // 2):
        where |= where << 1 | where << 2 | where >> 1 | where >> 2
    return where & whole if loop else where


def _spill(codes: Sequence[Code], victims: set[Variable]) -> None:
    homes = {each: Variable("s", each.width) for each in victims if not each.remake}
    for code in codes:
        ops = []
        for op in code.ops:
            named = any(slot.variable in victims for slot in (*op.writes, *op.reads))
            ops += _through_memory(op, victims, homes) if named else [op]
        code.ops = ops


def _through_memory(op: Op, victims: set[Variable], homes: dict[Variable, Variable]) -> list[Op]:
    def fill(target: Slot, slot: Slot) -> list[Op]:
        if slot.variable.remake:
            return slot.variable.remake(target)
        return _moves(target, slot._replace(variable=homes[slot.variable]))

    if any(slot.variable in victims and slot.variable.remake for slot in op.writes):
        return []
    if op.role == "copy" and (op.writes[0].variable in victims) != (op.reads[0].variable in victims):
        (target,), (source,) = op.writes, op.reads
        return (
            fill(target, source)
            if source.variable in victims
            else _moves(target._replace(variable=homes[target.variable]), source)
        )
    spilled = dict.fromkeys(slot for slot in (*op.writes, *op.reads) if slot.variable in victims)
    stand_ins = {slot: Variable(slot.variable.file, slot.width, is_pinned=True).whole for slot in spilled}
    before = [each for slot in spilled if slot in op.reads for each in fill(stand_ins[slot], slot)]
    written = (slot for slot in spilled if slot in op.writes)
    after = [each for slot in written for each in _moves(slot._replace(variable=homes[slot.variable]), stand_ins[slot])]
    op.writes, op.reads = ([stand_ins.get(slot, slot) for slot in slots] for slots in (op.writes, op.reads))
    if op.role == "count_down":
        decrement = Op("add {0}, {1}, -1", op.writes, op.reads)
        return [*before, decrement, *after, Op("brpos", (), op.reads, role="branch", can_repeat=False)]
    return [*before, op, *after]


def _moves(target: Slot, source: Slot) -> list[Op]:
    width = min(target.width, 2)
    return [copy(target.part(first, width), source.part(first, width)) for first in range(0, target.width, width)]


def _save_at_barriers(codes: Sequence[Code], lives: Lives) -> bool:
    """Only the $m registers are known to survive from one launch of a worker to the next."""
    floats = [(variable, life) for variable, life in lives.of.items() if variable.file == "a"]
    has_saved = False
    for code in (each for each in codes if any(op.role == "barrier" for op in each.ops)):
        ops = []
        for position, op in zip(lives.spans[code][::2], code.ops, strict=False):
            words = [(each, w) for each, life in floats for w, mask in enumerate(life.alive) if mask >> position & 1]
            slots = [Slot(each, word, 1) for each, word in words if not _is_fixed(each, A_REGISTERS)]
            saved = [(slot, Variable("s").whole) for slot in slots] if op.role == "barrier" else []
            ops += [*(copy(home, slot) for slot, home in saved), op, *(copy(slot, home) for slot, home in saved)]
            has_saved |= bool(saved)
        code.ops = ops
    return has_saved

"""The worker code that can be reached from one place, cut into chunks that have no branches inside."""

from functools import lru_cache
from typing import NamedTuple, TypeAlias

from ipuflow.base.arrays import Words
from ipuflow.sim import meanings  # noqa: F401  # it fills MEANINGS
from ipuflow.sim.core.cpu import MEANINGS
from ipuflow.target import memory
from ipuflow.target.isa.forms import BUNDLED, Form, Operand, form_of

_MOST_INSTRUCTIONS = 200
_LONGEST_CHUNK = 16
_REACH = 2048  # bytes from the entry, either way
_LEFT_TO_THE_INTERPRETER = ("put", "trap")

_form_of = lru_cache(maxsize=4096)(form_of)

Body: TypeAlias = tuple[int, int] | None  # the offsets of the start and the end of the `rpt` body that is under way


class CodePosition(NamedTuple):
    offset: int  # from the entry
    body: Body


class Half(NamedTuple):
    """An instruction, or one of a bundle's two. An address in it is left out, and is read when the code runs."""

    form: Form
    word: int
    offset: int
    address: Operand | None


class Chunk(NamedTuple):
    start: CodePosition
    issues: tuple[tuple[Half, ...], ...]  # each with its aux half first
    end: int
    successors: tuple[CodePosition, ...]


Region: TypeAlias = tuple[Chunk, ...]  # the first is the entry. It does not depend on where the code lies


def find_region(code: Words, pc: int, body: Body) -> Region:
    """`code` is a tile's memory. A region that starts in a `rpt` body stays in it."""
    entry = CodePosition(0, body)
    found: dict[CodePosition, tuple[tuple[Half, ...], tuple[CodePosition, ...]]] = {}
    pending = [entry]
    while pending and len(found) < _MOST_INSTRUCTIONS:
        place = pending.pop()
        if place not in found and (place.body or not body) and (issue := _issue_at(code, pc, place)):
            found[place] = issue, _successors(code, pc, place, issue)
            pending += reversed(found[place][1])

    def goes_straight_on(place: CodePosition) -> bool:
        issue, successors = found[place]
        return all(half.form.can_repeat or "system" in half.form.issue for half in issue) and len(successors) == 1

    starts = [entry, *(successor for place in found if not goes_straight_on(place) for successor in found[place][1])]
    starts += (place for place, (issue, _) in found.items() if is_exit(issue))
    chunks: dict[CodePosition, Chunk] = {}
    for start in starts:
        if start in chunks or start not in found:
            continue
        places = [start]
        while goes_straight_on(places[-1]) and (following := found[places[-1]][1][0]) in found:
            if following in starts or len(places) == _LONGEST_CHUNK:
                starts.append(following)
                break
            places.append(following)
        last, successors = found[places[-1]]
        issues = tuple(found[place][0] for place in places)
        chunks[start] = Chunk(start, issues, places[-1].offset + 4 * len(last), successors)
    return tuple(chunks.values()) or (Chunk(entry, (), 0, ()),)


def is_exit(issue: tuple[Half, ...]) -> bool:
    return issue[-1].form.mnemonic.startswith("exit")


def _word_at(code: Words, address: int) -> int:
    return int(code[address - memory.BASE >> 2])


def _half_at(code: Words, pc: int, offset: int) -> Half | None:
    if abs(offset) > _REACH or not memory.BASE <= pc + offset < memory.INTERLEAVED:
        return None
    word = _word_at(code, pc + offset)
    form = _form_of(word)
    if not (form and form.runs_in("worker") and form.mnemonic in MEANINGS) or form.mnemonic in _LEFT_TO_THE_INTERPRETER:
        return None
    last = form.operands[-1] if form.operands else None
    is_address = last and (
        (last.name == "target" and not last.is_register)
        or (form.mnemonic == "setzi" and memory.BASE <= last.unpack(word) < memory.END)
    )
    return Half(form, word & ~last.pack(-1), offset, last) if last and is_address else Half(form, word, offset, None)


def _issue_at(code: Words, pc: int, place: CodePosition) -> tuple[Half, ...]:
    """Nothing, if the interpreter must deal with it."""
    main = _half_at(code, pc, place.offset)
    if main is None or not main.word & BUNDLED:
        return (main,) if main and not place.body else ()
    aux = _half_at(code, pc, place.offset + 4)
    if not (aux and aux.word & BUNDLED and aux.form.is_aux) or main.form.is_aux:
        return ()
    return (aux, main) if not place.body or (aux.form.can_repeat and main.form.can_repeat) else ()


def _successors(code: Words, pc: int, place: CodePosition, issue: tuple[Half, ...]) -> tuple[CodePosition, ...]:
    """Where it is likely to go. Translated code checks, and leaves if it goes elsewhere."""
    main = issue[-1]
    following = place.offset + 4 * len(issue)
    if place.body:
        is_last = following == place.body[1]
        return (
            (CodePosition(place.body[0], place.body), CodePosition(following, None))
            if is_last
            else (CodePosition(following, place.body),)
        )
    if main.form.mnemonic == "rpt":
        end = following + 8 * (main.form.decode(main.word)["length"] + 1)
        return CodePosition(following, (following, end)), CodePosition(end, None)
    if main.form.mnemonic == "br" or is_exit(issue):
        return ()
    if main.address and main.address.name == "target":
        target = CodePosition(4 * main.address.unpack(_word_at(code, pc + main.offset)) - pc, None)
        return (target,) if main.form.mnemonic in ("bri", "call") else (CodePosition(following, None), target)
    return (CodePosition(following, None),)

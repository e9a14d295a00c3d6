"""Copies of single words, as a few strided moves."""

from ipuflow.jit import U8, Array, counting, native, switch
from ipuflow.jit.integers import choose
from ipuflow.jit.records import address_of, at_address
from ipuflow.jit.vectors import WORD, Vector
from ipuflow.sim.core.matrix_runs import BLOCK, MatrixRuns, Move, WordCopy
from ipuflow.target import memory

_SIZES = BLOCK, 8, 4


def _is_in_tile(place: int) -> bool:
    return place >= memory.BASE


def at_place(runs: MatrixRuns, data: Array[U8], place: int) -> Array[U8]:
    """The bytes from a place on. `data` is the tile's memory."""
    start = choose(_is_in_tile(place), address_of(data, -memory.BASE), address_of(runs.buffer, 0))
    found: Array[U8] = at_address(start + place, U8)
    return found


@native
def append_moves(runs: MatrixRuns, copies: Array[WordCopy], count: int) -> int:
    """They do the same as the copies, in the same order. Returns the index of the one with the most items."""
    first = longest = runs.move_count
    index = 0
    while index < count:
        copy = copies[index]
        size = _size_at(copies, index, count)
        if runs.move_count == first or not _extend(runs.moves[runs.move_count - 1], copy, size):
            move = runs.moves[runs.move_count]
            move.source = copy.source
            move.target = copy.target
            move.count = 1
            move.size = size
            runs.move_count += 1
        if runs.moves[runs.move_count - 1].count > runs.moves[longest].count:
            longest = runs.move_count - 1
        index += size >> 2
    return longest


@native
def _size_at(copies: Array[WordCopy], first: int, end: int) -> int:
    """The most bytes that one item of a move can take from there."""
    size = 4
    for index in range(first + 1, min(end, first + BLOCK // 4)):
        if copies[index].source != copies[first].source + size or copies[index].target != copies[first].target + size:
            break
        size += 4
    return BLOCK if size == BLOCK else min(size, 8)


@native
def _extend(move: Move, copy: WordCopy, size: int) -> bool:
    """Make a copy the next item of a move, if it can be."""
    if size != move.size or _is_in_tile(copy.source) != _is_in_tile(move.source):
        return False
    if move.count == 1:
        move.source_step = copy.source - move.source
        move.target_step = copy.target - move.target
    follows = copy.source == move.source + move.count * move.source_step
    if follows and copy.target == move.target + move.count * move.target_step:
        move.count += 1
        return True
    return False


def make_moves(runs: MatrixRuns, data: Array[U8], first: int, end: int) -> None:
    for index in counting(first, end):
        move = runs.moves[index]
        source = at_place(runs, data, move.source)
        target = at_place(runs, data, move.target)
        source_step = move.source_step
        target_step = move.target_step
        count = move.count
        for size in switch(move.size, _SIZES):
            if size:
                for item in counting(0, count):
                    Vector.load(source, item * source_step, WORD, size // 4).store(target, item * target_step)

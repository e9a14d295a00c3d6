"""Copies of single words, as a few strided moves."""

from collections.abc import Iterator

from ipuflow.jit import I64, U8, U32, Array, Record, counting, native, record, switch
from ipuflow.jit.integers import choose
from ipuflow.jit.records import address_of, at_address, local, view
from ipuflow.jit.vectors import WORD, Vector
from ipuflow.sim.core.matrix_runs import BLOCK, MatrixRuns, StridedCopy, WordCopy
from ipuflow.target import memory

_SIZES = BLOCK, 8, 4


@record
class _Counter(Record):
    rounds: I64


def _is_in_tile(place: int) -> bool:
    return place >= memory.BASE


def at_place(runs: MatrixRuns, data: Array[U8], place: int) -> Array[U8]:
    """The bytes from a place on. `data` is the tile's memory."""
    start = choose(_is_in_tile(place), address_of(data, -memory.BASE), address_of(runs.buffer, 0))
    found: Array[U8] = at_address(start + place, U8)
    return found


@native
def append_moves(runs: MatrixRuns, copies: Array[WordCopy], count: int) -> None:
    """They do the same as the copies, in the same order."""
    first = runs.move_count
    index = 0
    while index < count:
        copy = copies[index]
        size = _bytes_in_a_row(copies, index, min(count, index + BLOCK // 4))
        size = BLOCK if size == BLOCK else min(size, 8)
        _append(runs, first, copy.source, copy.target, size)
        index += size >> 2


@native
def append_gathers(runs: MatrixRuns, copies: Array[WordCopy], words: int, rounds: int, sources: Array[U32]) -> None:
    """Gather only those rounds, of `words` copies each, that cannot be read where they are. Note where each is read."""
    kept = 0
    for index in range(rounds):
        first = words * index
        sources[index] = copies[first].source
        if _bytes_in_a_row(copies, first, first + words) < 4 * words:
            sources[index] = copies[first].target
            for word in range(first, first + words):
                copies[kept].source = copies[word].source
                copies[kept].target = copies[word].target
                kept += 1
    append_moves(runs, copies, kept)


@native
def append_rounds(runs: MatrixRuns, inputs: Array[U32], partials: Array[U32], rounds: int) -> int:
    """As moves whose source is a round's inputs, and whose target is the partials that it adds to.

    Returns the index of the move with the most rounds.
    """
    first = longest = runs.move_count
    for index in range(rounds):
        _append(runs, first, inputs[index], partials[index], 0)
        if runs.moves[runs.move_count - 1].count > runs.moves[longest].count:
            longest = runs.move_count - 1
    return longest


@native
def _bytes_in_a_row(copies: Array[WordCopy], first: int, end: int) -> int:
    size = 4
    for index in range(first + 1, end):
        if copies[index].source != copies[first].source + size or copies[index].target != copies[first].target + size:
            break
        size += 4
    return size


@native
def _append(runs: MatrixRuns, first: int, source: int, target: int, size: int) -> None:
    """To the list of moves that starts at `first`."""
    if runs.move_count == first or not _extend(runs.moves[runs.move_count - 1], source, target, size):
        move = runs.moves[runs.move_count]
        move.source = source
        move.target = target
        move.count = 1
        move.size = size
        runs.move_count += 1


@native
def _extend(move: StridedCopy, source: int, target: int, size: int) -> bool:
    """Make a copy the next item of a move, if it can be."""
    if size != move.size:
        return False
    if _is_in_tile(source) != _is_in_tile(move.source) or _is_in_tile(target) != _is_in_tile(move.target):
        return False
    if move.count == 1:
        move.source_step = source - move.source
        move.target_step = target - move.target
    follows = source == move.source + move.count * move.source_step
    if follows and target == move.target + move.count * move.target_step:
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


def each_round(runs: MatrixRuns, data: Array[U8], first: int, end: int) -> Iterator[tuple[int, Array[U8], Array[U8]]]:
    """Trace a `for` body as a loop over what `append_rounds` listed. It gets a round's number, inputs and partials."""
    counter = local(_Counter)
    for index in counting(first, end):
        move = runs.moves[index]
        inputs = at_place(runs, data, move.source)
        partials = at_place(runs, data, move.target)
        input_step = move.source_step
        partial_step = move.target_step
        done = counter.rounds
        count = move.count
        counter.rounds = done + count
        for item in counting(0, count):
            yield done + item, view(inputs, item * input_step, U8), view(partials, item * partial_step, U8)

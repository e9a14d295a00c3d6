"""Watching a user's kernel for accesses outside its arguments, and for races between its workers.

ipuflow/formats/watch_tables.py describes what the tile's code says about itself. Each load and store that is listed
there gets a *window*: the part of memory that it may use. To find races, each word of memory has a *shadow*, which says
which worker has used it since the workers last waited for each other. Code that announces no table is not watched.
"""

from enum import IntEnum

from ipuflow.formats import watch_tables as tables
from ipuflow.formats.watch_tables import AccessKind
from ipuflow.jit import native
from ipuflow.jit.integers import choose
from ipuflow.sim.core.causes import Cause
from ipuflow.sim.core.state import CODE_WORDS, MOST_PRINTED, MOST_WINDOWS, SUPERVISOR, AccessWindow, TileState, Watch
from ipuflow.target import memory
from ipuflow.target.isa.registers import LINK, STACK, WORKER_BASE

_UNLISTED = 3  # the first windows are those of any instruction that is not listed, which makes up to three accesses
_EVERYWHERE = 1 << 40

# A shadow has, from the top: the launch, the PC of the access, the worker's context, and these two flags.
_WRITTEN = 1
_READ_BY_SEVERAL = 2
_CONTEXT_SHIFT = 2
_PC_SHIFT = 5
_LAUNCH_SHIFT = 25


class Watching(IntEnum):
    NOTHING = 0
    BOUNDS = 1
    EVERYTHING = 2  # races and prints too


@native
def _word_at(tile: TileState, address: int) -> int:
    """Zero outside the tile's memory, since a table may say anything."""
    if address < memory.BASE or address > memory.END - 4:
        return 0
    at = address - memory.BASE
    return tile.memory[at] | tile.memory[at + 1] << 8 | tile.memory[at + 2] << 16 | tile.memory[at + 3] << 24


@native
def _clear_windows(watch: Watch, unlisted_kind: int) -> None:
    for number in range(_UNLISTED, watch.window_count):
        watch.first_window[watch.windows[number].code_word] = 0
    watch.window_count = _UNLISTED
    watch.kernel_table = 0
    for number in range(_UNLISTED):
        watch.windows[number].size = _EVERYWHERE
        watch.windows[number].kind = unlisted_kind


@native
def begin_call(tile: TileState, return_address: int) -> None:
    """Until the kernel announces a table of its own, as one in assembly never does, any access may race."""
    watch = tile.watch[0]
    _clear_windows(watch, AccessKind.SHARED)
    watch.argument_count = 0
    watch.has_aliases = False
    watch.return_address = return_address
    tile.watching = Watching.EVERYTHING


@native
def add_argument(tile: TileState, extent: int) -> None:
    """Note where the call's next argument lies."""
    watch = tile.watch[0]
    number = watch.argument_count
    registers = tile.contexts[SUPERVISOR].m
    if number < tables.REGISTER_ARGUMENTS:
        watch.starts[number] = registers[tables.FIRST_ARGUMENT + number]
    else:
        watch.starts[number] = _word_at(tile, registers[STACK] + tables.stack_offset(number))
    watch.extents[number] = extent
    watch.argument_count = number + 1
    for other in range(number):
        if (
            extent != tables.NO_EXTENT
            and watch.extents[other] == extent
            and watch.starts[other] == watch.starts[number]
        ):
            watch.has_aliases = True


@native
def _aim(watch: Watch, window: AccessWindow, argument: int) -> None:
    if argument >= watch.argument_count or watch.extents[argument] == tables.NO_EXTENT:
        window.start = 0
        window.size = _EVERYWHERE
    else:
        window.start = watch.starts[argument]
        window.size = watch.extents[argument]


@native
def _begin_kernel(tile: TileState, table: int) -> None:
    watch = tile.watch[0]
    if not tile.watching:
        begin_call(tile, tile.contexts[SUPERVISOR].m[LINK])
    _clear_windows(watch, AccessKind.APART)
    watch.kernel_table = table
    tile.watching = Watching.BOUNDS
    first_word = _word_at(tile, table + 4) - memory.BASE >> 2
    # Windows are left over at the end, so that an instruction may make more accesses than its table admits.
    for number in range(min(_word_at(tile, table + 8), MOST_WINDOWS - 2 * _UNLISTED)):
        entry = table + 4 * (tables.KERNEL_HEADER_WORDS + 2 * number)
        described = _word_at(tile, entry)
        window = watch.windows[watch.window_count]
        window.code_word = min(max(first_word + (described & 0xFFFF), 0), CODE_WORDS - 1)
        window.kind = described >> tables.KIND_SHIFT & 7
        if window.kind == AccessKind.APART and watch.has_aliases:  # the compiler took its arrays to be different
            window.kind = AccessKind.SHARED
        window.line = described >> tables.LINE_SHIFT
        window.subject = _word_at(tile, entry + 4)
        if window.kind == AccessKind.PRINT or window.kind == AccessKind.LOCAL:
            window.size = 0  # so that `check_access` sees its first use
        else:
            _aim(watch, window, (window.subject >> 1).bit_length())
        if window.kind != AccessKind.APART and window.kind != AccessKind.LOCAL:
            tile.watching = Watching.EVERYTHING
        if not watch.first_window[window.code_word]:
            watch.first_window[window.code_word] = watch.window_count
        watch.window_count += 1


@native
def take_hint(tile: TileState, value: int, pc: int) -> None:
    """The supervisor has met `setzi $m14, value` at `pc`."""
    if value == tables.STOP_WATCHING:
        tile.watching = Watching.NOTHING
    elif _word_at(tile, value) == tables.KERNEL_TABLE:
        _begin_kernel(tile, value)
    elif _word_at(tile, value) == tables.CALL_TABLE:
        begin_call(tile, pc + 8)
        for number in range(min(_word_at(tile, value + 4), tables.MOST_ARGUMENTS)):
            add_argument(tile, _word_at(tile, value + 4 * (tables.CALL_HEADER_WORDS + number)))


def window_of(watch: Watch, pc: int, access: int) -> AccessWindow:
    """`access` counts those of one instruction."""
    return watch.windows[watch.first_window[pc - memory.BASE >> 2] + access]


def is_outside(window: AccessWindow, address: int, size: int) -> bool:
    return (address - window.start & 0xFFFFFFFF) + size > window.size


@native
def _holds(window: AccessWindow, address: int, size: int, changes: int) -> bool:
    """To store the last half or byte of an array, a kernel must rewrite the rest of its word as it was."""
    room = window.start + window.size - address
    if size == 4 and changes >= 0 and room > 0 and room < 4:
        return changes >> 8 * room == 0
    return not is_outside(window, address, size)


@native
def _finds_array(tile: TileState, context: int, window: AccessWindow, address: int, size: int, changes: int) -> bool:
    """Aim the window at the array that holds the address. Failing that, note the nearest argument."""
    watch = tile.watch[0]
    if window.kind == AccessKind.LOCAL:
        offset, window.size, _ = tables.local_fields(window.subject)
        window.start = tile.contexts[context].m[WORKER_BASE] + offset
        return _holds(window, address, size, changes)
    nearest = _EVERYWHERE
    for argument in range(tables.MOST_ARGUMENTS):
        if window.subject >> argument & 1:
            _aim(watch, window, argument)
            if _holds(window, address, size, changes):
                return True
            distance = min(abs(window.start + window.size - address), abs(window.start - address))
            if distance < nearest:
                nearest = distance
                watch.fault_argument = argument
    return False


def may_race(watch: Watch, window: AccessWindow, size: int, changes: int) -> bool:
    """Pipelined assembly reads ahead with its wide loads, into other workers' parts, and ignores what it gets."""
    is_read_ahead = (changes < 0) & (size >= 8) & (watch.kernel_table == 0)
    return ((window.kind == AccessKind.SHARED) | (window.kind == AccessKind.AGREED)) & (is_read_ahead == 0)


def races(watch: Watch, window: AccessWindow, context: int, pc: int, address: int, changes: int) -> bool:
    """Whether another worker has used a word since the launch, and either of the two has changed it. If not, mark it.

    `changes` is 0 for a store of what was there already, positive for any other store, and negative for a load.
    """
    word = address - memory.BASE >> 2
    shadow = watch.shadows[word]
    own = watch.launch << _LAUNCH_SHIFT | pc << _PC_SHIFT | context << _CONTEXT_SHIFT
    is_write = (changes > 0) & (window.kind == AccessKind.SHARED)
    is_fresh = shadow >> _LAUNCH_SHIFT != watch.launch
    is_own = is_fresh | (shadow & (1 << _PC_SHIFT) - 1 & ~_WRITTEN == context << _CONTEXT_SHIFT)
    is_race = (is_own == 0) & (is_write | (changes != 0) & (shadow & _WRITTEN != 0))
    if_own = choose(is_write, own | _WRITTEN, choose(is_fresh, own, shadow))
    if_others = choose(is_write | shadow & (_WRITTEN | _READ_BY_SEVERAL), shadow, own | _READ_BY_SEVERAL)
    watch.shadows[word] = choose(is_own, if_own, if_others)
    return is_race


@native
def check_access(
    tile: TileState, context: int, pc: int, access: int, address: int, size: int, changes: int, value: int
) -> int:
    """Gives the cause of a fault, or 0. `changes` is as for `races`, with a bit for each that a store flips."""
    watch = tile.watch[0]
    window = window_of(watch, pc, access)
    watch.fault_access = access
    if window.kind == AccessKind.PRINT:
        if tile.printed_count < MOST_PRINTED:
            printed = watch.printed[tile.printed_count]
            printed.kernel_table = watch.kernel_table
            printed.piece = window.subject
            printed.context = context
            printed.bits = value
        tile.printed_count += 1
    elif is_outside(window, address, size) and not _finds_array(tile, context, window, address, size, changes):
        return Cause.OUTSIDE_ARGUMENT
    elif may_race(watch, window, size, changes):
        for word in range(address >> 2, address + size + 3 >> 2):
            if races(watch, window, context, pc, 4 * word, changes):
                shadow = watch.shadows[word - memory.BASE // 4]
                watch.fault_other_pc = shadow >> _PC_SHIFT & (1 << _LAUNCH_SHIFT - _PC_SHIFT) - 1
                return Cause.RACE
    return 0

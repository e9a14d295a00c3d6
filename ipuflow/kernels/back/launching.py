"""The supervisor's part of a kernel: it fills a frame on its stack, starts the workers, and waits for them."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ipuflow.formats.watch_tables import FIRST_ARGUMENT, REGISTER_ARGUMENTS, stack_offset
from ipuflow.kernels.back import special
from ipuflow.kernels.ir import SsaBuilder
from ipuflow.target.isa.registers import Zone

_FREE_REGISTERS = range(1, 10)


class FlagWatch(NamedTuple):
    """Before a worker exits, it sets a word of the frame if it has raised any of some floating-point flags."""

    offset: int
    conditions: int


def workers_label(name: str) -> str:
    return f".L{name}_workers"


def launch(b: SsaBuilder, entry: str, arguments: int, resume: int | None, watch: FlagWatch | None = None) -> list[str]:
    """Arguments and constants go in a frame on the stack. At a barrier, workers leave there where to resume.

    If a worker sets the word of `watch`, the code does not return, but runs on with the arguments as they were.
    """
    in_registers = min(arguments, REGISTER_ARGUMENTS)
    frame = b.frame_size + 4 * (arguments - in_registers)  # the other arguments lie at its top already
    frame += -frame % 8
    stores = [f"st32 $m{FIRST_ARGUMENT + at}, $sp, {at}" for at in range(in_registers)]
    if b.caller_at is not None:
        stores.append(f"st32 $lr, $sp, {b.caller_at // 4}")
    if watch:
        stores.append(f"st32 $mzero, $sp, {watch.offset // 4}")
    words = {offset: _making(word) for offset, word in b.frame_words.items()}
    for at in range(in_registers, arguments):
        words[4 * at] = [f"ld32 {{0}}, $sp, {(frame + stack_offset(at)) // 4}"]
    lines = [f"add $sp, $sp, {-frame}"] if frame else []
    lines += [f"setzi $m0, {entry}", *_filling(list(words.items()), stores, in_registers), *special.float8_setup(b)]
    run = ["runall $m0, $sp, 0", f"sync {Zone.WORKERS.value}"]
    if resume is not None:
        again = f"{entry}_again"
        word = resume // 4
        run = [f"{again}:", f"st32 $mzero, $sp, {word}", *run, f"ld32 $m0, $sp, {word}", f"brnz $m0, {again}"]
    pop = [f"add $sp, $sp, {frame}"] if frame else []
    if not watch:
        return [*lines, *run, *pop, "br $lr"]
    test = [f"ld32 $m0, $sp, {watch.offset // 4}", "brnz $m0, .Lflagged"]
    reloads = [f"ld32 $m{FIRST_ARGUMENT + at}, $sp, {at}" for at in range(arguments)]
    return [*lines, *run, *test, *pop, "br $lr", ".Lflagged:", *reloads, *pop]


def _making(word: int | None) -> list[str]:
    """The one or two instructions that put a word of the frame in the register {0}."""
    if word is None:
        return ["get {0}, $TILE_ID"]
    low = word & 0xFFFFF
    if low == word:
        return [f"setzi {{0}}, {low:#x}"]
    high = f"or {{0}}, {'{0}' if low else '$mzero'}, {word - low:#x}"
    return [f"setzi {{0}}, {low:#x}", high] if low else [high]


def _filling(words: Sequence[tuple[int, list[str]]], stores: Sequence[str], arguments: int) -> Iterator[str]:
    """A result takes six cycles, so several words are built side by side, the first while `$sp` is not yet ready."""
    spare = [number for number in _FREE_REGISTERS if not FIRST_ARGUMENT <= number < FIRST_ARGUMENT + arguments]
    numbers = [*spare, *(number for number in _FREE_REGISTERS if number not in spare)]
    for start in range(0, max(len(words), 1), len(numbers)):
        batch = [(f"$m{number}", *word) for number, word in zip(numbers, words[start:], strict=False)]
        first_halves = [making[0].format(register) for register, _, making in batch]
        yield from first_halves[: len(spare)]
        yield from () if start else stores
        yield from first_halves[len(spare) :]
        yield from (line.format(register) for register, _, making in batch for line in making[1:])
        yield from (f"st32 {register}, $sp, {offset // 4}" for register, offset, _ in batch)

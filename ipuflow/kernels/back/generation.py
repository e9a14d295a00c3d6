"""The passes that take a kernel from its nodes to its listing, in order."""

import copy
from dataclasses import replace
from typing import NamedTuple

from ipuflow.kernels.back import allocation, arranging, launching, special, stepping
from ipuflow.kernels.back.listing import Listing
from ipuflow.kernels.back.machine import M_REGISTERS, Code, MachineOp, VirtualRegister
from ipuflow.kernels.back.planning import search
from ipuflow.kernels.back.repeats import TooLongError, expand_repeats
from ipuflow.kernels.back.selection import Selector
from ipuflow.kernels.back.writing import AssemblyWriter, FrameWords
from ipuflow.kernels.errors import MistakeError
from ipuflow.kernels.front.builtins import MOST_LOCAL_BYTES
from ipuflow.kernels.ir import SsaBuilder
from ipuflow.kernels.overflow import rounds_to_half
from ipuflow.target.chip import WORKERS

# Of the supervisor's stack, for arguments, constants, and spills that do not fit in the workers' own scratch memory.
MOST_FRAME_BYTES = 4096


class CodeOptions(NamedTuple):
    is_users: bool
    checks_overflow: bool
    effort: int | None = None  # of the planner of registers, if it is to be used
    conditions: int = 0  # the floating-point flags after which a quick version gives way to the kernel itself


def generate(b: SsaBuilder, name: str, arguments: int, options: CodeOptions) -> Listing:
    b = _with_own_frame(b)
    nodes = [node for block in b.blocks for node in block.nodes]
    # A conversion to FP8 is meant to saturate, and raises the same flag.
    can_check = any(map(rounds_to_half, nodes)) and not any(node.op.endswith("tof8") for node in nodes)
    frame = FrameWords(
        resume=b.reserve(4) if any(node.op == "barrier" for node in nodes) else None,
        watch=launching.FlagWatch(b.reserve(4), options.conditions) if options.conditions else None,
        overflow_caller=b.reserve_caller() if options.checks_overflow and can_check else None,
    )
    try:
        listing = _worker_code(b, name, arguments, frame, options, may_repeat=True)
    except TooLongError:
        listing = _worker_code(b, name, arguments, frame, options, may_repeat=False)
    return replace(listing, notes=sorted(set(b.notes)), pieces=list(b.printed))


def _with_own_frame(b: SsaBuilder) -> SsaBuilder:
    """The back end adds to the frame, and changes nothing else. So it can try again with the same nodes."""
    attempt = copy.copy(b)
    attempt.frame_words = dict(b.frame_words)
    return attempt


def _instructions(b: SsaBuilder, options: CodeOptions, may_repeat: bool) -> tuple[list[Code], bool]:
    """The blocks, and whether any is crowded."""
    selector = Selector(b, may_repeat, options.is_users)
    codes = selector.select()
    is_crowded = options.is_users and any(map(search.is_worth_planning, codes))
    if is_crowded and options.effort is not None:
        allocation.coalesce(codes)
        search.plan_registers(codes, options.effort)
    stepping.fold_steps(selector.cursor_loops, may_add_bases=options.is_users)
    return codes, is_crowded


def _worker_code(
    kernel: SsaBuilder, name: str, arguments: int, frame: FrameWords, options: CodeOptions, may_repeat: bool
) -> Listing:
    b = _with_own_frame(kernel)
    codes, is_crowded = _instructions(b, options, may_repeat)
    if b.local_size + 4 * allocation.allocate(codes, M_REGISTERS) <= MOST_LOCAL_BYTES:
        writer = AssemblyWriter(name, frame, "$mworker_base", b.local_size // 4)
    else:  # the last register is given up, to point at this worker's part of the frame
        b = _with_own_frame(kernel)
        codes, _ = _instructions(b, options, may_repeat)
        last = M_REGISTERS - 1
        size = -(-allocation.allocate(codes, last) // 2) * 8
        base = VirtualRegister("m", 1, last).whole
        steps = [f"mul {{0}}, {{0}}, {size}", "add {0}, {0}, $mvertex_base"]
        setup = [*special.worker_number(base), *(MachineOp(text, [base], [base]) for text in steps)]
        codes[0].ops[:0] = [replace(op, lane="alone") for op in setup]
        writer = AssemblyWriter(name, frame, f"$m{last}", b.reserve(size * WORKERS) // 4)
    if b.frame_size > MOST_FRAME_BYTES:
        message = f"{name} needs {b.frame_size:,} bytes for constants and values alive at once"
        raise MistakeError(f"{message}, and {MOST_FRAME_BYTES:,} is the limit; keep some in an array")
    for code in codes:
        code.ops = [op for op in code.ops if _does_something(op)]
    codes = arranging.in_order(expand_repeats(codes))
    writer.write(arranging.rearranged(codes) if options.is_users else codes)
    supervisor = launching.launch(b, launching.workers_label(name), arguments, frame.resume, frame.watch)
    return Listing(name, supervisor, writer.lines, WORKERS * writer.slots, is_crowded=is_crowded)


def _does_something(op: MachineOp) -> bool:
    if op.text == "mov {0}, {1}" and not op.is_ordered:
        return op.writes[0].number != op.reads[0].number
    return bool(op.text or op.role)

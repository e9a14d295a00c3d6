"""The passes that take a traced kernel to its listing, in order."""

from dataclasses import replace
from typing import NamedTuple

from ipuflow.kernels.back import addresses, allocation, forwarding, launching, ordering, special, stepping, tidy
from ipuflow.kernels.back.listing import Listing
from ipuflow.kernels.back.machine import M_REGISTERS, Code, MachineOp, VirtualRegister
from ipuflow.kernels.back.planning import search
from ipuflow.kernels.back.selection import Selector
from ipuflow.kernels.back.writing import AssemblyWriter, FrameWords, TooLongError
from ipuflow.kernels.errors import MistakeError
from ipuflow.kernels.front.builtins import MOST_LOCAL_BYTES
from ipuflow.kernels.ir import SsaBuilder
from ipuflow.kernels.overflow import rounds_to_half
from ipuflow.kernels.tactics import Tactic, Tactics
from ipuflow.target.chip import WORKERS

# Of the supervisor's stack, for arguments, constants, and spills that do not fit in the workers' own scratch memory.
MOST_FRAME_BYTES = 4096


class Options(NamedTuple):
    is_users: bool
    checks_overflow: bool
    tactics: Tactics
    effort: int  # of the planner of registers
    conditions: int  # the floating-point flags after which a quick version gives way to the kernel itself


def generate(b: SsaBuilder, name: str, arguments: int, options: Options) -> Listing:
    tidy.simplify_tests(b)
    tidy.sweep(b)
    tidy.hoist(b)
    if options.is_users:
        forwarding.forward_loads(b, options.tactics)
        forwarding.shift_lanes(b, options.tactics)
    addresses.split_addresses(b, spares_cursors=options.is_users)
    tidy.sweep(b)
    tidy.hoist(b)
    ordering.order_nodes(b)
    nodes = [node for block in b.blocks for node in block.nodes]
    # A conversion to FP8 is meant to saturate, and raises the same flag.
    can_check = any(map(rounds_to_half, nodes)) and not any(node.op.endswith("tof8") for node in nodes)
    frame = FrameWords(
        resume=b.reserve(4) if any(node.op == "barrier" for node in nodes) else None,
        watch=launching.FlagWatch(b.reserve(4), options.conditions) if options.conditions else None,
        overflow_caller=b.reserve_caller() if options.checks_overflow and can_check else None,
    )
    try:
        writer = _worker_code(b, name, frame, options, may_repeat=True)
    except TooLongError:
        writer = _worker_code(b, name, frame, options, may_repeat=False)
    if b.frame_size > MOST_FRAME_BYTES:
        message = f"{name} needs {b.frame_size:,} bytes for constants and values alive at once"
        raise MistakeError(f"{message}, and {MOST_FRAME_BYTES:,} is the limit; keep some in an array")
    supervisor = launching.launch(b, launching.workers_label(name), arguments, frame.resume, frame.watch)
    notes = sorted(set(b.notes))
    return Listing(name, supervisor, writer.lines, WORKERS * writer.slots, notes, list(b.printed))


def _instructions(b: SsaBuilder, options: Options, may_repeat: bool) -> list[Code]:
    selector = Selector(b, may_repeat, options.is_users)
    codes = selector.select()
    if options.is_users and any(map(search.is_worth_planning, codes)) and options.tactics.uses(Tactic.PLAN_REGISTERS):
        allocation.coalesce(codes)
        search.plan_registers(codes, options.effort)
    stepping.fold_steps(selector.cursor_loops, may_add_bases=options.is_users)
    return codes


def _worker_code(b: SsaBuilder, name: str, frame: FrameWords, options: Options, may_repeat: bool) -> AssemblyWriter:
    frame_size = b.frame_size
    frame_words = dict(b.frame_words)

    def start_again() -> None:
        b.frame_size = frame_size
        b.frame_words = dict(frame_words)

    codes = _instructions(b, options, may_repeat)
    if b.local_size + 4 * allocation.allocate(codes, M_REGISTERS) <= MOST_LOCAL_BYTES:
        writer = AssemblyWriter(name, frame, "$mworker_base", b.local_size // 4)
    else:  # the last register is given up, to point at this worker's part of the frame
        start_again()
        codes = _instructions(b, options, may_repeat)
        last = M_REGISTERS - 1
        size = -(-allocation.allocate(codes, last) // 2) * 8
        base = VirtualRegister("m", 1, last).whole
        steps = [f"mul {{0}}, {{0}}, {size}", "add {0}, {0}, $mvertex_base"]
        setup = [*special.worker_number(base), *(MachineOp(text, [base], [base]) for text in steps)]
        codes[0].ops[:0] = [replace(op, lane="alone") for op in setup]
        writer = AssemblyWriter(name, frame, f"$m{last}", b.reserve(size * WORKERS) // 4)
    try:
        writer.write(codes)
    except TooLongError:
        start_again()
        raise
    return writer

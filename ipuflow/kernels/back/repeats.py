"""Writing out each loop that `rpt` runs: the start of its first pass, the `rpt`, and the end of its last pass."""

from collections.abc import Sequence

from ipuflow.kernels.back.bundling import Bundle, bundle, one_after_the_other
from ipuflow.kernels.back.machine import Code, HardwareLoop, MachineOp, RepeatedBundles, VirtualRegister
from ipuflow.kernels.back.pipelining import PipelinedLoop, pipeline
from ipuflow.kernels.back.selection import LONGEST_REPEAT
from ipuflow.kernels.errors import MistakeError
from ipuflow.target.isa.registers import ZERO


class TooLongError(Exception):
    """Spills have made the body of a rpt longer than it can be."""


def expand_repeats(codes: Sequence[Code]) -> list[Code]:
    expanded = []
    for code in codes:
        expanded.append(code)
        if loop := code.repeat:
            code.repeat = None
            code.successors = code.successors[1:]
            code.runs /= loop.passes
            expanded += _expand(code, loop)
    return expanded


def _expand(code: Code, loop: HardwareLoop) -> list[Code]:
    """Gives any further blocks that it takes."""
    *ops, closing = code.ops
    if not ops:
        code.ops = []
        return []
    parts = pipeline(ops, loop) if loop.is_overlapped else PipelinedLoop([], bundle(ops), [])
    if len(parts.body) > LONGEST_REPEAT:
        raise TooLongError
    if loop.has_lagging_store:
        return _expand_with_lag(code, loop, parts)
    count = loop.count
    if count is not None and not parts.before:  # nothing was gained, so the last pass need not be a copy
        count = count + 1 if loop.is_overlapped else count
        parts = parts._replace(after=[])
    repeat = _repeat(closing, RepeatedBundles(parts.body, count, loop.passes - 1 if parts.after else loop.passes))
    code.ops = [*_loosened(parts.before), repeat, *_loosened(parts.after)]
    return []


def _repeat(closing: MachineOp, repeat: RepeatedBundles) -> MachineOp:
    return MachineOp("", closing.writes, closing.reads, "alone", role="repeat", repeat=repeat)


def _loosened(bundles: Sequence[Bundle]) -> list[MachineOp]:
    """The start and the end of a pipelined loop have gaps, which the code around the loop may fill."""
    ops = []
    for pair in filter(any, bundles):
        in_turn = one_after_the_other(pair)
        ops += [MachineOp("", lane="alone", repeat=RepeatedBundles([pair], 1, 1))] if in_turn is None else in_turn
    return ops


def _expand_with_lag(code: Code, loop: HardwareLoop, parts: PipelinedLoop) -> list[Code]:
    """Each pass stores the sum of the one before. So the first store is left out, and one more is made at the end."""
    *ops, closing = code.ops
    store, reader = _lagging_store(ops, loop)
    zero = VirtualRegister("a", 2, ZERO - 1).whole
    last = [reader.with_slots(reader.writes, [zero, zero, *reader.reads[2:]]), store]

    def with_no_store(bundles: Sequence[Bundle], instead: MachineOp | None = None) -> list[MachineOp]:
        return _loosened([[instead if main is store else main, aux] for main, aux in bundles])

    after = _loosened(parts.after)
    if any(main is store for main, _ in parts.before):
        repeat = _repeat(closing, RepeatedBundles(parts.body, loop.count, loop.passes - 1))
        code.ops = [*with_no_store(parts.before), repeat, *after, *last]
        return []
    repeat = _repeat(closing, RepeatedBundles(parts.body, loop.count and loop.count - 1, loop.passes - 2))
    if loop.count is not None:
        code.ops = [*_loosened(parts.before), *with_no_store(parts.body), repeat, *after, *last]
        return []
    counter = closing.reads[:1]
    count_down = MachineOp("add {0}, {1}, -1", counter, counter)
    several = Code(code.depth, [*with_no_store(parts.body, count_down), repeat, *after, *last], code.successors)
    several.runs = code.runs
    single = Code(code.depth, [*with_no_store(parts.after), *last], list(code.successors), runs=0, is_rare=True)
    code.ops = [*_loosened(parts.before), MachineOp("brnz", (), counter, role="branch")]
    code.successors = [several, single]
    return [several, single]


def _lagging_store(ops: Sequence[MachineOp], loop: HardwareLoop) -> tuple[MachineOp, MachineOp]:
    """The store, and the instruction that gives it its value. No other may have a part in it, as after a spill."""
    (store,) = (op for op in ops if op.stores)
    (reader,) = (op for op in ops if op.text.startswith("f32v2axpy"))
    value, *address = ((slot.variable.file, slot.number) for slot in store.reads)
    written = {(slot.variable.file, slot.number) for op in ops if op is not store for slot in op.writes}
    is_direct = value == ("a", reader.writes[0].number) and not any(
        slot.variable.file == "a" and slot.number // 2 == value[1] // 2
        for op in ops[ops.index(reader) + 1 : ops.index(store)]
        for slot in op.writes
    )
    if not (loop.is_overlapped and is_direct and written.isdisjoint(address)):
        raise MistakeError("this loop has too few registers to use the accumulators")
    return store, reader

"""What a legal plan, placement and set of tile programs are. A failure here is a fault of the compiler's."""

from collections.abc import Sequence

import numpy as np

from ipuflow.base.arrays import Ints, Words
from ipuflow.base.errors import Error
from ipuflow.compiler.backend.tile_code import ChipCode, Opcode, TileCode, fields
from ipuflow.compiler.memory import runtime
from ipuflow.compiler.memory.liveness import liveness
from ipuflow.compiler.memory.placement import Placement
from ipuflow.compiler.plan import Plan
from ipuflow.compiler.plan.buffers import UNIT, Advance, HostTensor, Word
from ipuflow.compiler.plan.steps import (
    MAX_LOOP_DEPTH,
    ComputeStep,
    ExchangeStep,
    HostCopyStep,
    IfStep,
    RepeatStep,
    Step,
    WhileStep,
    blocks,
    may_share_phase,
)
from ipuflow.exchange import words
from ipuflow.formats.frames import LOAD_LIMIT
from ipuflow.formats.package import INITIALIZE
from ipuflow.formats.watch_tables import MOST_ARGUMENTS
from ipuflow.target import memory


class CompilerError(Error):
    """One of the compiler's own results is wrong."""


def _require(holds: object, complaint: str) -> None:
    if not holds:
        raise CompilerError(f"ipuflow has made a mistake, which is no fault of the program's: {complaint}")


def check_plan(plan: Plan) -> None:
    names = [INITIALIZE, *(entry.name for entry in plan.entries)]
    _require(len(set(names)) == len(names) > 1, f"the calls {names} need names of their own")
    for index, buffer in enumerate(plan.buffers):
        if table := buffer.contents:
            is_whole = table.data.ndim == 2 and len(table.data) == len(np.unique(table.tiles)) == len(table.tiles)
            _require(is_whole and table.data[:1].nbytes <= buffer.size, f"b{index} cannot hold its contents")
    for tensor in plan.parameters:
        _check_tensor(plan, tensor, ())
    for entry in plan.entries:
        for tensor in (*entry.inputs, *entry.outputs):
            _check_tensor(plan, tensor, ())
        _check_steps(plan, entry.steps, ())


def _check_steps(plan: Plan, steps: Sequence[Step], loops: tuple[int, ...]) -> None:
    """`loops` has the count of each loop around the steps, which for a `WhileStep` is taken to be 1."""
    for step in steps:
        what = f"a step of node {step.node}"
        match step:
            case ComputeStep():
                _check_compute(plan, step, loops)
            case ExchangeStep():
                _check_exchange(plan, step, loops)
            case HostCopyStep():
                _check_tensor(plan, step.tensor, loops)
                _reach(what, step.index.advance, loops)
                is_known = any(buffer.name == step.tensor.name for buffer in plan.host_buffers)
                _require(is_known or step.kind not in ("read", "write"), f"{what} uses no host buffer of the plan")
                _check_word(plan, what, step.index.word)
            case RepeatStep():
                _require(0 < step.count < 2**32, f"{what} repeats {step.count} times")
            case WhileStep() | IfStep():
                _check_word(plan, what, step.predicate)
        inner = loops
        if isinstance(step, RepeatStep | WhileStep):
            inner += (step.count if isinstance(step, RepeatStep) else 1,)
        _require(len(inner) <= MAX_LOOP_DEPTH, f"{what} lies in more than {MAX_LOOP_DEPTH} loops")
        for block in blocks(step):
            _check_steps(plan, block, inner)


def _check_compute(plan: Plan, step: ComputeStep, loops: tuple[int, ...]) -> None:
    what = f"the call of {step.kernel} for node {step.node}"
    calls, columns = step.arguments.shape
    _require(calls == len(step.tiles) and len(step.buffers) <= columns <= MOST_ARGUMENTS, f"{what} has wrong arguments")
    _require(((step.arguments >= -(2**31)) & (step.arguments < 2**32)).all(), f"{what} has an argument over 32 bits")
    _require(all(0 <= column < columns for column, _, _ in step.advances), f"{what} advances no argument")
    for column in range(columns):
        low, high = _reach(what, step.advance_of(column), loops)
        if column < len(step.buffers):
            _check_spans(plan, what, step.buffers[column], step.tiles, step.arguments[:, column] + low, high - low, 1)


def _check_exchange(plan: Plan, step: ExchangeStep, loops: tuple[int, ...]) -> None:
    what = f"an exchange of node {step.node}"
    _require(may_share_phase(step.moves, step.moves), f"{what} needs two base addresses on one tile")
    targets = {move.target for move in step.moves}
    for move in step.moves:
        packed = move.packed
        low, high = _reach(what, move.advance, loops)
        _check_spans(plan, what, move.source, packed.senders, packed.read.start + low, high - low + len(packed.read))
        _check_spans(plan, what, move.target, packed.receivers, packed.written.start, len(packed.written))
        _require(packed.is_aligned, f"{what} moves a word that is misaligned")
        _require(all(stride % 8 == 0 for _, stride in move.advance), f"{what} advances by part of a 64-bit item")
        _require(not move.advance or move.source not in targets, f"{what} writes to a buffer that it advances through")


def _check_tensor(plan: Plan, tensor: HostTensor, loops: tuple[int, ...]) -> None:
    what = f'the tensor "{tensor.name}"'
    value = tensor.value
    low, high = _reach(what, value.advance, loops)
    tiles = value.layout.holders.tiles.ravel()
    _check_spans(plan, what, value.buffer, tiles, value.offset + low, high - low + value.shard_bytes)


def _check_word(plan: Plan, what: str, word: Word | None) -> None:
    if word:
        _check_spans(plan, what, word.buffer, np.zeros(0, np.int64), word.offset, 4)


def _reach(what: str, advance: Advance, loops: tuple[int, ...]) -> tuple[int, int]:
    """The least and the most that the loops add."""
    _require(all(0 <= depth < len(loops) for depth, _ in advance), f"{what} advances with a loop that is not around it")
    totals = [stride * (loops[depth] - 1) for depth, stride in advance]
    return sum(min(0, total) for total in totals), sum(max(0, total) for total in totals)


def _check_spans(
    plan: Plan, what: str, buffer: int, tiles: Ints, starts: Ints | int, sizes: Ints | int, alignment: int = 4
) -> None:
    _require(0 <= buffer < len(plan.buffers), f"{what} names no buffer")
    _require(not len(tiles) or 0 <= tiles.min() <= tiles.max() < plan.tiles, f"{what} is on a tile outside the plan")
    is_inside = (starts >= 0) & (starts % alignment == 0) & (starts + sizes <= plan.buffers[buffer].size)
    _require(np.all(is_inside), f"{what} is misaligned, or reaches outside b{buffer}")


def check_placement(plan: Plan, placement: Placement) -> None:
    starts, ends = placement.addresses, placement.addresses + placement.sizes
    present = placement.present
    first, last, needed = liveness(plan)
    covers = (placement.first_step[:-1] <= first) & (placement.last_step[:-1] >= last)
    _require(covers.all() and (present[:-1] >= needed).all(), "a buffer is not kept when or where it is needed")
    first, last = placement.first_step, placement.last_step
    for index, buffer in enumerate(plan.buffers):
        bottom = memory.INTERLEAVED if buffer.must_interleave else runtime.DATA.start
        top = LOAD_LIMIT if buffer.contents else runtime.DATA.stop
        is_inside = starts[index] % UNIT == 0 and bottom <= starts[index] <= min(top, ends[index]) - buffer.size
        _require(is_inside or not present[index].any(), f"b{index} lies outside its memory")
        clashes = (first <= last[index]) & (last >= first[index]) & (starts < ends[index]) & (ends > starts[index])
        clashes[index] = False
        _require(not (present[clashes] & present[index]).any(), f"b{index} overlaps a live buffer")
    for one, other in plan.apart:
        low, high = sorted((one, other), key=starts.__getitem__)
        is_apart = memory.block_end(int(ends[low]) - 1) <= starts[high]
        _require(is_apart or one == other or not (present[one] & present[other]).any(), f"b{one} is beside b{other}")


def check_code(code: ChipCode) -> None:
    """The last is that of the spare tiles, which sit out any barriers."""
    barriers = [_checked_barriers(tile, code[tile]) for tile in range(len(code))]
    pools = [np.frombuffer(bytes(pool), "<u4") for pool in code.pools.contents()]
    for tile in range(len(code)):
        _check_pools(tile, code, *pools[tile :: len(code)])
    _require(len(set(barriers[:-1])) == 1, "the tiles disagree about their barriers")


def _checked_barriers(tile: int, tile_code: TileCode) -> tuple[str, ...]:
    """The tile's barriers, in the order in which they are written."""
    kinds, values, _, tags = fields(tile_code.ops)
    labels = tags[kinds == Opcode.LABEL]
    jumps = tags[np.isin(kinds, [Opcode.JUMP, Opcode.UNLESS, Opcode.SELECT, Opcode.UNTIL])]
    _require(len(set(labels)) == len(labels) and np.isin(jumps, labels).all(), f"tile {tile} has a wrong label")
    _require(kinds[-1] == Opcode.JUMP, f"tile {tile} runs off the end of its program")
    zones = {"exchange": "chip", "sit_out": "chip", "host_read": "host", "host_write": "host", "sit_out_host": "host"}
    callees = (tile_code.callees[number] for number in values[kinds == Opcode.CALL])
    return tuple(zones[callee] for callee in callees if callee in zones)


def _check_pools(tile: int, code: ChipCode, rows: Words, tables: Words) -> None:
    kinds, offsets, _, lengths = fields(code.ops_of(tile))
    ends = offsets // 4 + lengths
    for kind, pool in ((Opcode.ROW, rows), (Opcode.TABLE, tables)):
        is_inside = (ends <= len(pool)) & (offsets % 8 == 0)
        _require(is_inside[kinds == kind].all(), f"tile {tile} has the wrong tables")
    _require((rows[ends[kinds == Opcode.ROW] - 1] == words.RETURN).all(), f"tile {tile} has a row that does not return")
